"""A map file, whose images are decoded when a minibatch needs them."""

from __future__ import annotations

import base64
import codecs
import io
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import BadZipFile, ZipFile

import numpy as np

from cntk_bridge.readers.chunks import Chunk, Errors
from cntk_bridge.readers.ctf.kernels import LARGEST_ID
from cntk_bridge.readers.images.resampling import Pixels
from cntk_bridge.readers.images.transforms import VIEWS, size_text, transform_of
from cntk_bridge.readers.lines import lines_from
from cntk_bridge.readers.samples import Data, Rows, Samples, Sparse
from cntk_bridge.readers.streams import StreamInformation
from cntk_bridge.readers.window import Column
from cntk_bridge.values.shape import NDShape
from cntk_bridge.values.sparse import SparseData
from cntk_bridge.values.types import StorageFormat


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
        self._archive = lru_cache(maxsize=16)(ZipFile)
        transforms = settings["transforms"]
        self._transforms = [*map(transform_of, transforms)]
        self._views = VIEWS if any(x.get("cropType") == "multiview10" for x in transforms) else 1
        self._grey = any(x.get("channels") == 1 for x in transforms)
        problems: list[str] = []
        self._entries = list(self._read_lines(problems))
        errors.note(self.name, len(problems), problems.__getitem__)
        if not self._entries:
            raise ValueError(f"{self.name} lists no images.")
        self.shape: tuple[int, ...] = ()
        self.shape = height, width, channels = self.image(0, 0).shape
        self.streams: Sequence[StreamInformation] = [
            StreamInformation(settings["imageStream"], m_sampleLayout=NDShape([width, height, channels])),
            StreamInformation(
                settings["labelStream"], 1, StorageFormat.SparseCSC, m_sampleLayout=NDShape([self._labels])
            ),
        ]

    def _read_lines(self, problems: list[str]) -> Iterator[_Entry]:
        position, count = 0, 0
        for number, line in enumerate(lines_from(self._folder / self.name, 0), 1):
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

    def image(self, sample: int, seed: int) -> Pixels:
        """A sample after the transforms, whose random choices depend on nothing but the arguments."""
        entry, view = self._entries[sample // self._views], sample % self._views
        random = np.random.default_rng([seed, sample])
        try:
            image = _decode(self._bytes(entry.place), self._grey)
            for transform in self._transforms:
                image = transform(image, random, view)
            if self.shape and image.shape != self.shape:
                sizes = f"{size_text(self.shape)}, found {size_text(image.shape)}"
                raise ValueError(
                    f"expected the first image's size, {sizes}; add ReaderScale to the transforms"
                )
        except (OSError, ValueError, KeyError, SyntaxError, BadZipFile) as error:
            kind = FileNotFoundError if isinstance(error, FileNotFoundError) else ValueError
            what = "the image" if self._embedded else repr(entry.place)
            raise kind(f"{self.name}, line {entry.line}: cannot use {what}: {error}.") from None
        return image

    def _bytes(self, place: str | int) -> bytes:
        if isinstance(place, int):
            return base64.b64decode(
                _cells(next(lines_from(self._folder / self.name, place), b""))[-1], validate=True
            )
        own = self._folder / self.name
        # Three dots stand for the map file's folder.
        path = own.parent / place[3:].lstrip("/\\") if place.startswith("...") else self._folder / place
        archive, marker, member = str(path).partition(".zip@")
        if marker:
            return self._archive(archive + ".zip").read(member.replace("\\", "/").lstrip("/"))
        return path.read_bytes()


class _Images(Samples):
    def __init__(self, file: ImageFile, seed: int) -> None:
        self._file, self._seed = file, seed

    def read(self, rows: Rows) -> Data:
        samples = range(rows.start, rows.stop) if isinstance(rows, slice) else rows.tolist()
        height, width, channels = self._file.shape
        planes = np.empty((len(samples), channels, height, width), np.float32)
        for place, sample in enumerate(samples):
            planes[place] = self._file.image(sample, self._seed).transpose(2, 0, 1)
        return planes

    def in_sweep(self, seed: int) -> Samples:
        return _Images(self._file, seed)


def _decode(data: bytes, grey: bool) -> Pixels:
    """Bytes from 0 to 255 with the channels in OpenCV's order: blue, green, red."""
    from PIL import Image, ImageOps, UnidentifiedImageError

    try:
        image: Image.Image = Image.open(io.BytesIO(data))
    except UnidentifiedImageError:
        raise ValueError("it is in no image format that Pillow knows") from None
    except Image.DecompressionBombError as error:
        raise ValueError(error) from None
    ImageOps.exif_transpose(image, in_place=True)
    if image.mode.startswith("I;16"):  # Pillow would clip these at 255
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    return np.atleast_3d(np.asarray(image.convert("L" if grey else "RGB")))[:, :, ::-1]


def _cells(line: bytes) -> list[bytes]:
    return [cell.strip(b' "') for cell in line.removeprefix(codecs.BOM_UTF8).strip().split(b"\t")]


def _whole(cell: bytes, what: str, most: int) -> int:
    """Spreadsheets and data frames may have written it as 3.0."""
    with suppress(InvalidOperation):
        number = Decimal(cell.decode(errors="replace"))
        if 0 <= number <= most and number == int(number):
            return int(number)
    raise ValueError(f"expected {what} from 0 to {most}, found {_shown(cell)}")


def _shown(text: bytes) -> str:
    return repr(text[:60].decode(errors="replace"))
