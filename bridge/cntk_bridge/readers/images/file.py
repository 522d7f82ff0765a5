"""A map file, whose images are decoded when a minibatch needs them."""

from __future__ import annotations

import base64
import codecs
import io
import os
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from functools import lru_cache
from pathlib import Path
from threading import Lock
from typing import Any, NamedTuple
from zipfile import BadZipFile, ZipFile

import numpy as np

from cntk_bridge.readers.ahead import side_by_side
from cntk_bridge.readers.chunks import Chunk, Errors
from cntk_bridge.readers.ctf.kernels import LARGEST_ID
from cntk_bridge.readers.images.decoding import decode
from cntk_bridge.readers.images.resampling import Pixels
from cntk_bridge.readers.images.transforms import VIEWS, Chance, size_text, transform_of
from cntk_bridge.readers.lines import lines_from
from cntk_bridge.readers.samples import Data, Rows, Samples, Sparse
from cntk_bridge.readers.streams import StreamInformation
from cntk_bridge.readers.window import Column
from cntk_bridge.values.shape import NDShape
from cntk_bridge.values.sparse import SparseData
from cntk_bridge.values.types import StorageFormat

# A small image's time goes to Python, where a second thread would only compete for the GIL. So large images
# are decoded side by side, and small ones only once, until they fill KEPT_BYTES.
LARGE_PIXELS = 128 * 128
KEPT_BYTES = 2**28
_SMALL_AT_ONCE = 32


class _Entry(NamedTuple):
    line: int
    key: int
    label: int
    place: str | int  # a path, or where the line with the Base64 text begins


class ImageFile:
    """Each line is `[id] path label`, or for Base64 `[id] label data`, separated by tabs."""

    chunks, slow = 1, True

    def __init__(self, settings: Mapping[str, Any], embedded: bool, errors: Errors) -> None:
        self.name: str = settings["file"]
        self._folder, self._embedded, self._labels = Path.cwd(), embedded, int(settings["labelDim"])
        self._path = self._folder / self.name
        self._archive, self._archive_lock = lru_cache(maxsize=16)(ZipFile), Lock()
        transforms = settings["transforms"]
        self._transforms = [*map(transform_of, transforms)]
        self._views = VIEWS if any(x.get("cropType") == "multiview10" for x in transforms) else 1
        self._grey = any(x.get("channels") == 1 for x in transforms)
        problems: list[str] = []
        self._entries = list(self._read_lines(problems))
        errors.note(self.name, len(problems), problems.__getitem__)
        if not self._entries:
            raise ValueError(f"{self.name} lists no images.")
        self._kept: dict[int, Pixels] = {}
        self._room = KEPT_BYTES
        self.large = False  # whether the last image decoded was
        self.shape: tuple[int, ...] = ()
        self.shape = height, width, channels = self.images([0], 0)[0].shape
        self.streams: Sequence[StreamInformation] = [
            StreamInformation(settings["imageStream"], m_sampleLayout=NDShape([width, height, channels])),
            StreamInformation(
                settings["labelStream"], 1, StorageFormat.SparseCSC, m_sampleLayout=NDShape([self._labels])
            ),
        ]

    def _read_lines(self, problems: list[str]) -> Iterator[_Entry]:
        position, count = 0, 0
        for number, line in enumerate(lines_from(self._path, 0), 1):
            if any(cells := _cells(line)):
                try:
                    yield self._entry(cells, number, count, position)
                except ValueError as error:
                    problems.append(f"{self.name}, line {number}: {error}.")
                count += 1
            position += len(line)

    def _entry(self, cells: list[bytes], number: int, count: int, position: int) -> _Entry:
        if len(cells) not in (2, 3):
            form = "a label and Base64 data" if self._embedded else "a path and a label"
            found = _shown(b"\t".join(cells))
            raise ValueError(f"expected an optional id, {form}, separated by tabs, found {found}")
        key = _whole(cells[0], "an id", LARGEST_ID) if len(cells) == 3 else count
        label = _whole(cells[-2 if self._embedded else -1], "a label", self._labels - 1)
        return _Entry(number, key, label, position if self._embedded else os.fsdecode(cells[-2]))

    def load(self, chunks: Sequence[int]) -> Chunk:
        keys, labels = np.array([(x.key, x.label) for x in self._entries]).repeat(self._views, 0).T
        one_hot = SparseData.one_hot(self._labels, labels, np.float32)
        return Chunk(keys, [Column(_Images(self, 0)), Column(Sparse(one_hot))])

    def images(self, samples: Sequence[int], seed: int) -> list[Pixels]:
        """Samples after the transforms, whose random choices depend on nothing but the sample and the seed.

        All go through one stage before the next, so that its code stays in the processor's cache.
        """
        numbers = [sample // self._views for sample in samples]
        pixels = {number: self._kept[number] for number in numbers if number in self._kept}
        files, number = {}, 0
        try:
            for number in numbers:
                if number not in pixels:
                    files[number] = self._bytes(self._entries[number].place)
            for number, data in files.items():
                pixels[number] = self._decoded(number, data)
            images, chances = [pixels[x] for x in numbers], [Chance(seed, x) for x in samples]
            for transform in (*self._transforms, self._checked):
                for i, sample in enumerate(samples):
                    number, view = divmod(sample, self._views)
                    images[i] = transform(images[i], chances[i], view)
        except (OSError, ValueError, KeyError, SyntaxError, BadZipFile, zlib.error) as error:
            entry = self._entries[number]
            kind = FileNotFoundError if isinstance(error, FileNotFoundError) else ValueError
            what = "the image" if self._embedded else repr(entry.place)
            raise kind(f"{self.name}, line {entry.line}: cannot use {what}: {error}.") from None
        return images

    def _decoded(self, number: int, data: bytes) -> Pixels:
        image = decode(data, self._grey)
        self.large = large = image.shape[0] * image.shape[1] >= LARGE_PIXELS
        if not large and image.nbytes <= self._room:
            self._kept[number], self._room = image, self._room - image.nbytes
        return image

    def _checked(self, image: Pixels, random: Chance, view: int) -> Pixels:
        if self.shape and image.shape != self.shape:
            sizes = f"{size_text(self.shape)}, found {size_text(image.shape)}"
            raise ValueError(f"expected the first image's size, {sizes}; add ReaderScale to the transforms")
        return image

    def _bytes(self, place: str | int) -> bytes:
        if isinstance(place, int):
            return base64.b64decode(_cells(next(lines_from(self._path, place), b""))[-1], validate=True)
        folder = self._folder
        if place.startswith("..."):  # three dots stand for the map file's folder
            folder, place = self._path.parent, place[3:].lstrip("/\\")
        # Making a Path would take longer than reading a small file.
        path = os.path.join(folder, place)  # noqa: PTH118
        archive, marker, member = path.partition(".zip@")
        if marker:
            with self._archive_lock:  # a ZipFile does not promise to serve several threads
                return self._archive(archive + ".zip").read(member.replace("\\", "/").lstrip("/"))
        with io.FileIO(path) as file:
            return file.readall()


class _Images(Samples):
    def __init__(self, file: ImageFile, seed: int) -> None:
        self._file, self._seed = file, seed

    def read(self, rows: Rows) -> Data:
        samples = range(rows.start, rows.stop) if isinstance(rows, slice) else rows.tolist()
        height, width, channels = self._file.shape
        planes = np.empty((len(samples), channels, height, width), np.float32)

        def fill(first: int, count: int = 1) -> None:
            for place, image in enumerate(
                self._file.images(samples[first : first + count], self._seed), first
            ):
                planes[place] = image.transpose(2, 0, 1)

        done = 0
        while done < len(samples) and not self._file.large:
            fill(done, _SMALL_AT_ONCE)
            done += _SMALL_AT_ONCE
        side_by_side(fill, range(done, len(samples)))
        return planes

    def in_sweep(self, seed: int) -> Samples:
        return _Images(self._file, seed)


def _cells(line: bytes) -> list[bytes]:
    return [cell.strip(b' "') for cell in line.removeprefix(codecs.BOM_UTF8).strip().split(b"\t")]


def _whole(cell: bytes, what: str, most: int) -> int:
    """Spreadsheets and data frames may have written it as 3.0."""
    with suppress(InvalidOperation):
        number = int(cell) if cell.isdigit() and len(cell) < 20 else Decimal(cell.decode(errors="replace"))
        if 0 <= number <= most and number == int(number):
            return int(number)
    raise ValueError(f"expected {what} from 0 to {most}, found {_shown(cell)}")


def _shown(text: bytes) -> str:
    return repr(text[:60].decode(errors="replace"))
