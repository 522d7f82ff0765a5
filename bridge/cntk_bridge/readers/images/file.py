"""A map file, whose images are decoded when a minibatch needs them."""

from __future__ import annotations

import base64
import io
import os
import warnings
import zlib
from bisect import bisect_right
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from threading import Lock
from typing import Any, NamedTuple
from zipfile import BadZipFile, ZipFile

import numpy as np
from numpy.typing import NDArray

from cntk_bridge.readers.chance import Chance, Draws
from cntk_bridge.readers.chunks import CHUNK_BYTES, Chunk, Deserializer, Errors
from cntk_bridge.readers.images.decoding import decode
from cntk_bridge.readers.images.listing import Listing
from cntk_bridge.readers.images.resampling import Pixels
from cntk_bridge.readers.images.transforms import Transform, size_text
from cntk_bridge.readers.prefetch import side_by_side
from cntk_bridge.readers.samples import Dense, Indices, Sparse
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


class Description(NamedTuple):
    """What a deserializer's dictionary says."""

    file: str
    embedded: bool  # whether the file holds the images, as Base64
    image_stream: str
    label_stream: str
    labels: int
    transforms: list[Transform]
    planar: bool  # whether a sample has a plane for each channel
    grey: bool
    views: int  # the samples made of each image


class _Skipped(Exception):
    """An image has just been found unreadable, and maxErrors allows for it."""


class ImageFile(Deserializer):
    """Its first column holds the samples' numbers, which `decode` turns into pixels."""

    def __init__(self, description: Description, errors: Errors) -> None:
        self.name, self._description, self._errors = description.file, description, errors
        self._folder = Path.cwd()
        self._path = self._folder / self.name
        self._archive, self._archive_lock = lru_cache(maxsize=16)(ZipFile), Lock()
        self._listing = Listing(self.name, self._path, description.embedded, description.labels)
        problems: list[str] = []
        self._entries = list(self._listing.entries(problems))
        errors.note(self.name, len(problems), problems.__getitem__)
        self._kept: dict[int, Pixels] = {}
        self._room = KEPT_BYTES
        self._large = False  # whether the last image decoded was
        self._unreadable: set[int] = set()
        self._cut_short: set[int] = set()
        self._order = (2, 0, 1) if description.planar else (0, 1, 2)
        self._shape: tuple[int, ...] = ()
        self._shape = self._first_image().shape
        self._sample_shape = [self._shape[axis] for axis in self._order]
        self.streams = [
            StreamInformation(description.image_stream, m_sampleLayout=NDShape(self._sample_shape[::-1])),
            StreamInformation(
                description.label_stream,
                1,
                StorageFormat.SparseCSC,
                m_sampleLayout=NDShape([description.labels]),
            ),
        ]

    @property
    def decoders(self) -> dict[int, ImageFile]:
        return {0: self}

    def _first_image(self) -> Pixels:
        for number in range(len(self._entries)):
            with suppress(_Skipped):
                return self._images([number * self._description.views], 0, {})[0]
        raise ValueError(f"{self.name} lists no images that can be read.")

    def load(self, chunks: Sequence[int]) -> Chunk:
        views = self._description.views
        keys, labels = (
            np.array([(x.key, x.label) for x in self._entries], np.uint64).repeat(views, 0).view(np.int64).T
        )
        one_hot = SparseData.one_hot(self._description.labels, labels, np.float32)
        counts = self._base64_chunks() * views if self._description.embedded else np.ones(len(keys), np.int64)
        return Chunk(keys, [Column(Dense(np.arange(len(keys)))), Column(Sparse(one_hot))], counts)

    def _base64_chunks(self) -> Indices:
        """How many lines each of CNTK's chunks has: as many as fit, but at least one."""
        starts, edges = [*(x.position for x in self._entries), self._path.stat().st_size], [0]
        while edges[-1] < len(self._entries):
            edges.append(max(bisect_right(starts, starts[edges[-1]] + CHUNK_BYTES) - 1, edges[-1] + 1))
        return np.diff(edges)

    def decode(self, numbers: Sequence[int], draws: Draws) -> tuple[NDArray[Any], list[int], Draws]:
        def readable() -> list[int]:
            return [i for i, x in enumerate(numbers) if x // self._description.views not in self._unreadable]

        kept = readable()
        while True:
            samples, after = self._samples([numbers[i] for i in kept], draws)
            tried, kept = kept, readable()
            # A skipped image moves the later ones to other places in the minibatch, and so to other draws.
            if kept == tried:
                return samples, kept, after

    def _samples(self, numbers: list[int], before: Draws) -> tuple[NDArray[Any], Draws]:
        samples, draws = np.empty((len(numbers), *self._sample_shape), np.float32), dict(before)

        def fill(first: int, count: int = 1) -> None:
            with suppress(_Skipped):
                images = self._images(numbers[first : first + count], first, draws)
                for slot, image in enumerate(images, first):
                    samples[slot] = image.transpose(self._order)

        done = 0
        while done < len(numbers) and not self._large:
            fill(done, _SMALL_AT_ONCE)
            done += _SMALL_AT_ONCE
        side_by_side(fill, range(done, len(numbers)))
        return samples, draws

    def _images(
        self, samples: list[int], first_slot: int, draws: dict[tuple[int, int], Chance]
    ) -> list[Pixels]:
        """All go through one stage before the next, so that its code stays in the processor's cache."""
        views = self._description.views
        numbers = [sample // views for sample in samples]
        pixels = {number: self._kept[number] for number in numbers if number in self._kept}
        files, number = {}, 0
        try:
            for number in numbers:
                if number not in pixels:
                    files[number] = self._bytes(number)
            for number, (data, loose) in files.items():
                pixels[number] = self._decoded(number, data, loose)
        except FileNotFoundError as error:
            raise FileNotFoundError(self._message(number, error)) from None
        except (OSError, ValueError, KeyError, SyntaxError, BadZipFile, zlib.error) as error:
            message = self._message(number, error)
        else:
            return self._transformed([pixels[x] for x in numbers], samples, first_slot, draws)
        self._errors.note((self.name, number), 1, lambda _: message)
        self._unreadable.add(number)
        raise _Skipped

    def _transformed(
        self, images: list[Pixels], samples: list[int], first_slot: int, draws: dict[tuple[int, int], Chance]
    ) -> list[Pixels]:
        unused = Chance(0)
        for step, transform in enumerate(self._description.transforms):
            for i, sample in enumerate(samples):
                chance, slot = unused, first_slot + i
                if transform.random:
                    before = draws.get((step, slot))
                    chance = draws[step, slot] = before.copy() if before else Chance(transform.seed + slot)
                number, view = divmod(sample, self._description.views)
                try:
                    images[i] = transform(images[i], chance, view)
                except ValueError as error:
                    raise ValueError(self._message(number, error)) from None
        for sample, image in zip(samples, images, strict=True):
            if self._shape and image.shape != self._shape:
                sizes = f"{size_text(self._shape)}, found {size_text(image.shape)}"
                problem = f"expected the first image's size, {sizes}; add ReaderScale to the transforms"
                raise ValueError(self._message(sample // self._description.views, problem))
        return images

    def _message(self, number: int, problem: object, verb: str = "cannot use") -> str:
        entry = self._entries[number]
        image = repr(entry.path) if entry.path else "the image"
        return f"{self.name}, line {entry.line}: {verb} {image}: {problem}."

    def _decoded(self, number: int, data: bytes, loose: bool) -> Pixels:
        # OpenCV looks for a JPEG's orientation only in a file of its own.
        image, ends_early = decode(data, self._description.grey, upright=loose)
        if ends_early and number not in self._cut_short:
            self._cut_short.add(number)
            warnings.warn(
                self._message(number, "the JPEG ends early", "using what there is of"), stacklevel=1
            )
        self._large = large = image.shape[0] * image.shape[1] >= LARGE_PIXELS
        if not large and image.nbytes <= self._room:
            self._kept[number], self._room = image, self._room - image.nbytes
        return image

    # Making a Path would take longer than reading a small file.
    # ruff: noqa: PTH113, PTH118
    def _bytes(self, number: int) -> tuple[bytes, bool]:
        """An image's file, and whether that is a file of its own."""
        entry, folder = self._entries[number], self._folder
        if not (place := entry.path):
            return base64.b64decode(self._listing.base64_at(entry.position), validate=True), False
        if place.startswith("..."):  # three dots stand for the map file's folder
            folder, place = self._path.parent, place[3:].lstrip("/\\")
        path = os.path.join(folder, place)
        if "\\" in place and not os.path.isfile(path):
            path = os.path.join(folder, place.replace("\\", "/"))
        archive = path
        while "@" in archive and not os.path.isfile(archive):
            archive = archive.rpartition("@")[0]
        if archive != path and os.path.isfile(archive):
            with self._archive_lock:  # a ZipFile does not promise to serve several threads
                return self._archive(archive).read(path[len(archive) + 1 :].lstrip("/")), False
        with io.FileIO(path) as file:
            return file.readall(), True
