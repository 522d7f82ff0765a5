"""A CTF file, as chunks of whole sequences that are parsed when they are needed."""

from __future__ import annotations

import codecs
import os
import re
import warnings
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

from cntk_bridge.readers.chunks import Chunk, Errors
from cntk_bridge.readers.ctf import parser
from cntk_bridge.readers.ctf.scanner import NO_FAULT, PADDING
from cntk_bridge.readers.lines import lines_from
from cntk_bridge.readers.samples import join, stored
from cntk_bridge.readers.streams import StreamInformation
from cntk_bridge.readers.window import Column
from cntk_bridge.values.types import StorageFormat, dtype_name

CHUNK_BYTES = 32 * 2**20
_ID = re.compile(rb"[ \t]*0*(\d+)")
_NO_SAMPLE = re.compile(rb"[ \t]*+\d*+\s*+(?:\|#[^|]*+)*+")


class TextFile:
    """Opening reads only a few lines at each chunk's edge."""

    slow = False

    def __init__(
        self, path: str, streams: Sequence[StreamInformation], aliases: Sequence[str], errors: Errors
    ) -> None:
        self.name, self.streams, self._errors = path, streams, errors
        self._path = Path(path).absolute()
        self._dtype = dtype_name(streams[0].m_elementType)
        self._fields = [
            parser.Field(
                alias, stream.m_sampleLayout.TotalSize, stream.m_storageFormat != StorageFormat.Dense
            )
            for alias, stream in zip(aliases, streams, strict=True)
        ]
        with self._path.open("rb") as file:
            self._version = _version(file)
            self._edges = [len(codecs.BOM_UTF8) * (file.read(3) == codecs.BOM_UTF8)]
        self._use_ids = self._begins_with_id()
        while self._edges[-1] < self._version[0]:
            self._edges.append(self._edge_after(self._edges[-1] + CHUNK_BYTES))
        self.chunks = len(self._edges) - 1
        self._warned: set[parser.Field] = set()

    def _lines(self, position: int) -> Iterator[tuple[int, bytes]]:
        """Each line from a position on, and where it begins."""
        for line in lines_from(self._path, position, parser.LONGEST_LINE + 2):
            if len(line.rstrip(b"\r\n")) > parser.LONGEST_LINE:
                raise ValueError(self._message(position, parser.too_long()))
            yield position, line
            position += len(line)

    def _begins_with_id(self) -> bool:
        for _, line in self._lines(self._edges[0]):
            if not _NO_SAMPLE.fullmatch(line):
                return bool(_ID.match(line))
        raise ValueError(f"{self.name} holds no samples.")

    def _edge_after(self, position: int) -> int:
        """The start of a sequence soon after a position, or the end of the file."""
        current = None
        for begin, line in islice(self._lines(position), 1, None):
            found = _ID.match(line)
            if not self._use_ids or (found and current not in (None, found[1])):
                return begin
            current = found[1] if found else current
        return self._version[0]

    def load(self, chunks: Sequence[int]) -> Chunk:
        """The well-formed sequences of some chunks. Without ids, their keys count from 0."""
        room = parser.new_text(max(self._edges[x + 1] - self._edges[x] for x in chunks))
        parts = [self._parse(chunk, room) for chunk in chunks]
        del room
        columns = []
        for _ in self._fields:
            lengths = np.concatenate([part.lengths.pop(0) for part in parts])
            columns.append(Column(stored(join([part.data.pop(0) for part in parts])), lengths))
        sound = np.concatenate([part.faults == NO_FAULT for part in parts])
        keys = np.concatenate([part.ids for part in parts]) if self._use_ids else np.arange(len(sound))
        if sound.all():
            return Chunk(keys, columns)
        return Chunk(keys[sound], [column.reordered(np.flatnonzero(sound)) for column in columns])

    def _parse(self, chunk: int, room: NDArray[np.uint8]) -> parser.Parsed:
        begin, end = self._edges[chunk : chunk + 2]
        text = room[-(end - begin + PADDING) :]
        with self._path.open("rb") as file:
            file.seek(begin)
            if file.readinto(text.data[:-PADDING]) != end - begin or _version(file) != self._version:
                raise OSError(f"{self.name} has changed since it was opened.")
        parsed = parser.parse(text, self._fields, self._use_ids, self._dtype)
        faulty = np.flatnonzero(parsed.faults != NO_FAULT)

        def describe(number: int) -> str:
            at, problem = parser.explain(text, self._fields, parsed, faulty[number])
            return self._message(begin + at, problem)

        self._errors.note((self.name, chunk), len(faulty), describe)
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
        for text in lines_from(self._path, 0, parser.LONGEST_LINE + 2):
            if (position := position - len(text)) < 0:
                break
            line += text.endswith((b"\r", b"\n"))
        return f"{self.name}, line {line}{problem}."


def _version(file: BinaryIO) -> tuple[int, int]:
    status = os.fstat(file.fileno())
    return status.st_size, status.st_mtime_ns
