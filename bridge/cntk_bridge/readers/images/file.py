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

from cntk_bridge.readers.chunks import CHUNK_BYTES, Chunk, Deserializer, ErrorBudget
from cntk_bridge.readers.images.decoding import decode
from cntk_bridge.readers.images.map_file import MapFile
from cntk_bridge.readers.images.resampling import Pixels
from cntk_bridge.readers.images.transforms import Transform, size_text
from cntk_bridge.readers.prefetch import parallel_map
from cntk_bridge.readers.random_stream import RandomStream, RandomStreams
from cntk_bridge.readers.samples import Dense, Indices, Sparse
from cntk_bridge.readers.streams import StreamInformation
from cntk_bridge.readers.window import Column
from cntk_bridge.values.shape import NDShape
from cntk_bridge.values.sparse import SparseData
from cntk_bridge.values.types import StorageFormat

# A small image's time goes to Python, where a second thread would only compete for the GIL. So large images
# are decoded in parallel, and small ones only once, until they fill KEPT_BYTES.
LARGE_PIXELS = 128 * 128
KEPT_BYTES = 2**28
_SMALL_AT_ONCE = 32


class ImageSettings(NamedTuple):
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

    def __init__(self, description: ImageSettings, errors: ErrorBudget) -> None:
        self.name = description.file
        self._settings = description
        self._errors = errors
        self._folder = Path.cwd()
        self._path = self._folder / self.name
        self._archive = lru_cache(maxsize=16)(ZipFile)
        self._archive_lock = Lock()
        self._map_file = MapFile(self.name, self._path, description.embedded, description.labels)
        problems: list[str] = []
        self._entries = list(self._map_file.entries(problems))
        errors.note(self.name, len(problems), problems.__getitem__)
        self._cache: dict[int, Pixels] = {}
        self._cache_bytes_left = KEPT_BYTES
        self._last_was_large = False
        self._unreadable: set[int] = set()
        self._truncated: set[int] = set()
        self._order = (2, 0, 1) if description.planar else (0, 1, 2)
        self._shape: tuple[int, ...] = ()  # empty while the first image, which sets it, is read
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
                return self._images([number * self._settings.views], 0, {})[0]
        raise ValueError(f"{self.name} lists no images that can be read.")

    def load(self, chunks: Sequence[int]) -> Chunk:
        views = self._settings.views
        pairs = np.array([(entry.key, entry.label) for entry in self._entries], np.uint64)
        keys, labels = pairs.repeat(views, 0).view(np.int64).T
        one_hot = SparseData.one_hot(self._settings.labels, labels, np.float32)
        counts = self._base64_chunks() * views if self._settings.embedded else np.ones(len(keys), np.int64)
        return Chunk(keys, [Column(Dense(np.arange(len(keys)))), Column(Sparse(one_hot))], counts)

    def _base64_chunks(self) -> Indices:
        """How many lines each of CNTK's chunks has: as many as fit, but at least one."""
        starts = [*(x.position for x in self._entries), self._path.stat().st_size]
        edges = [0]
        while edges[-1] < len(self._entries):
            edges.append(max(bisect_right(starts, starts[edges[-1]] + CHUNK_BYTES) - 1, edges[-1] + 1))
        return np.diff(edges)

    def decode(
        self, numbers: Sequence[int], draws: RandomStreams
    ) -> tuple[NDArray[Any], list[int], RandomStreams]:
        def readable() -> list[int]:
            return [i for i, x in enumerate(numbers) if x // self._settings.views not in self._unreadable]

        kept = readable()
        while True:
            samples, after = self._samples([numbers[i] for i in kept], draws)
            tried = kept
            kept = readable()
            # A skipped image moves the later ones to other slots of the minibatch, and so to other draws.
            if kept == tried:
                return samples, kept, after

    def _samples(self, numbers: list[int], before: RandomStreams) -> tuple[NDArray[Any], RandomStreams]:
        samples = np.empty((len(numbers), *self._sample_shape), np.float32)
        draws = dict(before)

        def fill(first: int, count: int = 1) -> None:
            with suppress(_Skipped):
                images = self._images(numbers[first : first + count], first, draws)
                for slot, image in enumerate(images, first):
                    samples[slot] = image.transpose(self._order)

        done = 0
        while done < len(numbers) and not self._last_was_large:
            fill(done, _SMALL_AT_ONCE)
            done += _SMALL_AT_ONCE
        parallel_map(fill, range(done, len(numbers)))
        return samples, draws

    def _images(
        self, samples: list[int], first_slot: int, draws: dict[tuple[int, int], RandomStream]
    ) -> list[Pixels]:
        """Read, decode and transform images, a stage at a time so that its code stays in the CPU's cache."""
        views = self._settings.views
        numbers = [sample // views for sample in samples]
        pixels = {number: self._cache[number] for number in numbers if number in self._cache}
        files = {}
        number = 0
        try:
            for number in numbers:
                if number not in pixels:
                    files[number] = self._bytes(number)
            for number, (data, standalone) in files.items():
                pixels[number] = self._decoded(number, data, standalone)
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
        self,
        images: list[Pixels],
        samples: list[int],
        first_slot: int,
        draws: dict[tuple[int, int], RandomStream],
    ) -> list[Pixels]:
        unused = RandomStream(0)
        for step, transform in enumerate(self._settings.transforms):
            for i, sample in enumerate(samples):
                rng = unused
                slot = first_slot + i
                if transform.random:
                    before = draws.get((step, slot))
                    rng = draws[step, slot] = before.copy() if before else RandomStream(transform.seed + slot)
                number, view = divmod(sample, self._settings.views)
                try:
                    images[i] = transform(images[i], rng, view)
                except ValueError as error:
                    raise ValueError(self._message(number, error)) from None
        for sample, image in zip(samples, images, strict=True):
            if self._shape and image.shape != self._shape:
                sizes = f"{size_text(self._shape)}, found {size_text(image.shape)}"
                problem = f"expected the first image's size, {sizes}; add ReaderScale to the transforms"
                raise ValueError(self._message(sample // self._settings.views, problem))
        return images

    def _message(self, number: int, problem: object, verb: str = "cannot use") -> str:
        entry = self._entries[number]
        # Control characters stay escaped, but a Windows path is shown as it was written.
        image = repr(entry.path).replace("\\\\", "\\") if entry.path else "the image"
        problem = getattr(problem, "strerror", None) or problem
        return f"{self.name}, line {entry.line}: {verb} {image}: {problem}."

    def _decoded(self, number: int, data: bytes, standalone: bool) -> Pixels:
        # OpenCV looks for a JPEG's orientation only in a file of its own.
        image, ends_early = decode(data, self._settings.grey, upright=standalone)
        if ends_early and number not in self._truncated:
            self._truncated.add(number)
            warnings.warn(
                self._message(number, "the JPEG ends early", "using what there is of"), stacklevel=1
            )
        self._last_was_large = large = image.shape[0] * image.shape[1] >= LARGE_PIXELS
        if not large and image.nbytes <= self._cache_bytes_left:
            self._cache[number] = image
            self._cache_bytes_left -= image.nbytes
        return image

    # Making a Path would take longer than reading a small file.
    # ruff: noqa: PTH113, PTH118
    def _bytes(self, number: int) -> tuple[bytes, bool]:
        """An image's file, and whether that is a file of its own."""
        entry = self._entries[number]
        folder = self._folder
        listed = entry.path
        if not listed:
            return base64.b64decode(self._map_file.base64_at(entry.position), validate=True), False
        if listed.startswith("..."):  # three dots stand for the map file's folder
            folder = self._path.parent
            listed = listed[3:].lstrip("/\\")
        path = os.path.join(folder, listed)
        if "\\" in listed and not os.path.isfile(path):
            path = os.path.join(folder, listed.replace("\\", "/"))
        archive = path
        while "@" in archive and not os.path.isfile(archive):
            archive = archive.rpartition("@")[0]
        if archive != path and os.path.isfile(archive):
            with self._archive_lock:  # a ZipFile does not promise to serve several threads
                return self._archive(archive).read(path[len(archive) + 1 :].lstrip("/")), False
        with io.FileIO(path) as file:
            return file.readall(), True
