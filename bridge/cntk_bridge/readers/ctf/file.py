"""A CTF file, as chunks of whole sequences that are parsed when they are needed."""

from __future__ import annotations

import codecs
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

from cntk_bridge.readers.chunks import Chunk, Errors
from cntk_bridge.readers.ctf import parser
from cntk_bridge.readers.ctf.scanner import NO_FAULT, PADDING
from cntk_bridge.readers.samples import join, stored
from cntk_bridge.readers.streams import StreamInformation
from cntk_bridge.readers.window import Column
from cntk_bridge.values.types import StorageFormat, dtype_name

CHUNK_BYTES = 32 * 2**20
_ID = re.compile(rb"[ \t]*0*(\d+)")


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
            file.seek(self._edges[0])
            self._use_ids = self._begins_with_id(file)
            while self._edges[-1] < self._version[0]:
                self._edges.append(self._edge_after(file, self._edges[-1] + CHUNK_BYTES))
        self.chunks = len(self._edges) - 1

    def _lines(self, file: BinaryIO) -> Iterator[bytes]:
        while line := file.readline(parser.LONGEST_LINE + 2):
            if len(line) > parser.LONGEST_LINE and len(line.rstrip(b"\r\n")) > parser.LONGEST_LINE:
                raise ValueError(self._message(file.tell() - len(line), parser.too_long()))
            yield line

    def _begins_with_id(self, file: BinaryIO) -> bool:
        for line in self._lines(file):
            for part in line.split(b"\r"):
                head, *fields = part.split(b"|")
                if any(not x.startswith(b"#") for x in fields) or (
                    head.strip() and not head.strip().isdigit()
                ):
                    return bool(_ID.match(head))
        raise ValueError(f"{self.name} holds no samples.")

    def _edge_after(self, file: BinaryIO, position: int) -> int:
        """The start of a sequence soon after a position, or the end of the file."""
        if position >= self._version[0]:
            return self._version[0]
        file.seek(position)
        lines, current = self._lines(file), None
        next(lines, None)
        for line in lines:
            found = _ID.match(line)
            if not self._use_ids or (found and current not in (None, found[1])):
                return file.tell() - len(line)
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
        return parsed

    def _message(self, position: int, problem: str) -> str:
        # Lines are counted only when there is something to report. Latin-1 makes a character of each byte.
        line = 1
        with self._path.open(encoding="latin-1", newline="") as file:
            while position > 0 and (text := file.readline(parser.LONGEST_LINE + 2)):
                position -= len(text)
                line += position >= 0 and text.endswith(("\r", "\n"))
        return f"{self.name}, line {line}{problem}."


def _version(file: BinaryIO) -> tuple[int, int]:
    status = os.fstat(file.fileno())
    return status.st_size, status.st_mtime_ns
