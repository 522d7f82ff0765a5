"""A CTF file, as chunks of whole sequences that are parsed when they are needed."""

from __future__ import annotations

import re
import warnings
from codecs import BOM_UTF8
from collections.abc import Callable, Iterator, Sequence
from copy import copy
from functools import partial
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from cntk_bridge.readers.chunks import CHUNK_BYTES, Chunk, DataFile, Deserializer, ErrorBudget, counts_among
from cntk_bridge.readers.ctf import parser
from cntk_bridge.readers.ctf.scanner import NO_FAULT, PADDING
from cntk_bridge.readers.deferred import DeferredChunks
from cntk_bridge.readers.samples import Data, join, stored
from cntk_bridge.readers.shuffle import ChunkSizes
from cntk_bridge.readers.streams import StreamInformation
from cntk_bridge.readers.text_files import lines_from
from cntk_bridge.readers.window import Column
from cntk_bridge.values.types import StorageFormat, dtype_name

# What CNTK takes for spacing, a line's sequence id, and a line with no more than an id and comments.
_GAP = rb"[\0- \x80-\xff]*+"
_ID = re.compile(_GAP + rb"0*(\d+)")
_NO_SAMPLE = re.compile(_GAP + rb"\d*+" + _GAP + rb"(?:\|#[^|]*+)*+")
_FIRST_LOOK_BACK = 1024
Result = TypeVar("Result")


class TextFile(Deserializer):
    """Opening reads only a few lines at each chunk's edge. `chunk_bytes` is 0 for the usual size."""

    def __init__(
        self,
        path: str,
        streams: Sequence[StreamInformation],
        aliases: Sequence[str],
        errors: ErrorBudget,
        skip_ids: bool,
        chunk_bytes: int,
    ) -> None:
        self.name = path
        self.streams = streams
        self._errors = errors
        self._file = DataFile(path)
        self._dtype = dtype_name(streams[0].m_elementType)
        self._fields = [
            parser.Field(
                alias, x.m_sampleLayout.TotalSize, x.m_storageFormat != StorageFormat.Dense, x.m_definesMbSize
            )
            for alias, x in zip(aliases, streams, strict=True)
        ]
        begin, line = self._first_sample()
        self._use_ids = bool(_ID.match(line)) and not skip_ids
        size = chunk_bytes or CHUNK_BYTES
        self._cut(begin, lambda edge: self._last_start(edge, edge + size))
        self.group = max(CHUNK_BYTES // size, 1)
        self._warned: set[parser.Field] = set()

    def with_long_chunks(self) -> TextFile:
        """The same file in the chunks of `Version1Order`, which end just after their size, not before."""
        other = copy(self)
        mark = len(BOM_UTF8) if next(self._lines(0))[1].startswith(BOM_UTF8) else 0
        other._cut(mark, lambda edge: next(self._starts(edge + CHUNK_BYTES)))
        return other

    def _cut(self, begin: int, end_from: Callable[[int], int]) -> None:
        self._edges = [begin]
        while self._edges[-1] < self._file.size:
            self._edges.append(end_from(self._edges[-1]))
        self.chunks = len(self._edges) - 1
        self._chunk_sizes: ChunkSizes | None = None
        # For a worker: the two chunks that were scanned last, as their numbers are often parsed next, and the
        # size of each chunk whose sequences are single samples, which need not be scanned again.
        self._scanned: dict[int, tuple[NDArray[np.uint8], parser.Split]] = {}
        self._sample_counts: dict[int, int] = {}

    def _lines(self, position: int) -> Iterator[tuple[int, bytes]]:
        """Each line from a position on, and where it begins."""
        for line in lines_from(self._file.path, position, parser.LONGEST_LINE + 2):
            if len(line.rstrip(b"\r\n")) > parser.LONGEST_LINE:
                raise ValueError(self._message(position, parser.too_long()))
            yield position, line
            position += len(line)

    def _first_sample(self) -> tuple[int, bytes]:
        for position, line in self._lines(0):
            if not _NO_SAMPLE.fullmatch(line):
                return position + len(line) - len(line.removeprefix(BOM_UTF8).lstrip()), line
        raise ValueError(f"{self.name} holds no samples.")

    def _starts(self, position: int, whole_line: bool = False) -> Iterator[int]:
        """Where sequences are seen to begin after a position, and then the end of the file."""
        lines = self._lines(position)
        first = _ID.match(next(lines, (0, b""))[1])
        current = first[1] if first and whole_line else None
        for begin, line in lines:
            found = _ID.match(line)
            if not self._use_ids or (found and current not in (None, found[1])):
                yield begin
            current = found[1] if found else current
        yield self._file.size

    def _last_start(self, begin: int, limit: int) -> int:
        """The end of a chunk as CNTK cuts it: after as many sequences as fit, but at least one."""
        if limit >= self._file.size:
            return self._file.size
        back = _FIRST_LOOK_BACK
        while True:
            position = max(limit - back, begin)
            last = 0
            for start in self._starts(position, position == begin):
                if start > limit:
                    break
                last = start
            if last or position == begin:
                return last or start
            back *= 4

    def _map_chunks(
        self, chunks: Sequence[int], work: Callable[[int, NDArray[np.uint8]], Result]
    ) -> list[Result]:
        """Call `work` with each chunk's number and text. All the texts share one buffer."""
        buffer = parser.new_text(max(self._edges[x + 1] - self._edges[x] for x in chunks))
        results = []
        for chunk in chunks:
            begin, end = self._edges[chunk : chunk + 2]
            text = buffer[-(end - begin + PADDING) :]
            self._file.read_into(text[:-PADDING], begin)
            results.append(work(chunk, text))
        return results

    def chunk_sizes(self) -> ChunkSizes:
        if self._chunk_sizes is None:
            counts = self._map_chunks(
                range(self.chunks), lambda _, x: parser.count(x, self._fields, self._use_ids)
            )
            self._chunk_sizes = ChunkSizes(*np.array(counts).T)
        return self._chunk_sizes

    def load(self, chunks: Sequence[int]) -> Chunk:
        """The sequences that have a valid sample of each stream. Without ids, their keys count from 0."""
        defers = self.defers
        parts = self._outlines(chunks) if defers else self._map_chunks(chunks, self._parse)
        counts = np.array([len(part.ids) for part in parts])
        keys = np.concatenate([part.ids for part in parts]) if self._use_ids else np.arange(counts.sum())
        complete = np.ones(len(keys), bool)
        columns = []
        all_lengths = []
        for _ in self._fields:
            lengths = np.concatenate([part.lengths.pop(0) for part in parts])
            complete &= lengths > 0
            if defers:
                all_lengths.append(lengths)
            else:
                columns.append(Column(stored(join([part.data.pop(0) for part in parts])), lengths))
        if defers:
            columns = DeferredChunks(counts, all_lengths, partial(self._parse_chosen, chunks)).columns()
        if complete.all():
            return Chunk(keys, columns, counts)
        kept = np.flatnonzero(complete)
        return Chunk(keys[kept], [column.reordered(kept) for column in columns], counts_among(kept, counts))

    def expect_workers(self) -> None:
        # A malformed sequence that is skipped moves all later ones, so then every worker must see them all.
        self.defers = not self._errors.allows_errors

    def _outlines(self, chunks: Sequence[int]) -> list[parser.Parsed]:
        def scan(chunk: int, text: NDArray[np.uint8]) -> parser.Parsed:
            split = parser.split_text(text, self._fields, self._use_ids)
            found = parser.outline(split, self._fields)
            if (found.faults != NO_FAULT).any():
                self._parse(chunk, text, split)  # raises the first error, which may be in a number
            if not self._use_ids and all((lengths == 1).all() for lengths in found.lengths):
                self._sample_counts[chunk] = len(found.ids)
            if len(chunks) == 1:  # else the next text overwrites this one
                self._scanned = {**dict(list(self._scanned.items())[-1:]), chunk: (text, split)}
            return found

        unknown = [chunk for chunk in chunks if chunk not in self._sample_counts]
        scanned = dict(zip(unknown, self._map_chunks(unknown, scan), strict=True)) if unknown else {}
        return [scanned.get(chunk) or self._single_samples(chunk) for chunk in chunks]

    def _single_samples(self, chunk: int) -> parser.Parsed:
        ones = np.ones(self._sample_counts[chunk], np.int64)
        return parser.Parsed(ones, ones * NO_FAULT, [], [ones] * len(self._fields), [])

    def _parse_chosen(self, chunks: Sequence[int], index: int, chosen: NDArray[np.bool_]) -> list[Data]:
        chunk = chunks[index]
        if scanned := self._scanned.pop(chunk, None):
            return self._parse(chunk, *scanned, chosen=chosen).data
        return self._map_chunks([chunk], partial(self._parse, chosen=chosen))[0].data

    def _parse(
        self,
        chunk: int,
        text: NDArray[np.uint8],
        split: parser.Split | None = None,
        *,
        chosen: NDArray[np.bool_] | None = None,
    ) -> parser.Parsed:
        begin = self._edges[chunk]
        split = split or parser.split_text(text, self._fields, self._use_ids)
        parsed = parser.parse(text, split, self._fields, self._dtype, chosen)
        faulty = np.flatnonzero(parsed.faults != NO_FAULT)

        def describe(number: int) -> str:
            at, problem = parser.explain(text, self._fields, parsed, faulty[number])
            return self._message(begin + at, problem)

        self._errors.note((self.name, begin), len(faulty), describe)
        for field, at in zip(self._fields, parsed.short_rows, strict=True):
            if at and field not in self._warned:
                self._warned.add(field)
                problem = (
                    f", stream '{field.alias}': fewer than {field.dimension} values; the rest are taken as 0"
                )
                warnings.warn(self._message(begin + at, problem), stacklevel=1)
        return parsed

    def _message(self, position: int, problem: str) -> str:
        # Lines are counted only when there is something to report.
        line = 1
        for text in lines_from(self._file.path, 0, parser.LONGEST_LINE + 2):
            position -= len(text)
            if position < 0:
                break
            line += text.endswith((b"\r", b"\n"))
        return f"{self.name}, line {line}{problem}."
