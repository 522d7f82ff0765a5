"""The readers' workloads: CTF and CBF files, images and word co-occurrences, and the files that they read."""

import gzip
import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.random import Generator
from PIL import Image

from tools.bench.cbf import Record, Stream, cbf, record
from tools.bench.workload import Sizes

CLASSES = 10
Details = dict[str, Any]


@dataclass(frozen=True)
class Reading:
    """One shuffled sweep over some files. Unless it is a `later` one, opening them is part of it."""

    name: str
    data: str  # what the files hold
    kind: str  # ctf, cbf, images or words
    batch_size: int
    write: Callable[[Path], Details]  # writes the files to a folder, and returns the reader's settings
    later: bool = False
    tolerance: float = 1e-4

    @property
    def summary(self) -> str:
        sweep = "a later sweep" if self.later else "opening and the first sweep"
        return f"{self.data}; {sweep}, {self.batch_size:,} samples a minibatch"

    def write_job(self, folder: Path) -> None:
        job = {"task": "read", "kind": self.kind, "batch_size": self.batch_size, "later": self.later}
        (folder / "job.json").write_text(json.dumps(job | self.write(folder)))


def all_readings(seed: int | None, corpus: Path) -> dict[str, Reading]:
    """Return them at their standard sizes, or at sizes drawn from a seed."""
    found = [
        *(
            reading
            for form in (ctf, binary)
            for name in TEXTS
            for reading in _first_and_later(form, name, seed)
        ),
        # CIFAR's and ImageNet's sizes.
        images("images-small-first", seed, "png", 4096, (32, 32), 32),
        images("images-small-later", seed, "png", 4096, (32, 32), 32, later=True),
        images("images-large-first", seed, "jpg", 256, (500, 375), 224),
        words("cooccurrences-small", seed, corpus, 0.05),
        words("cooccurrences-large", seed, corpus, 1),
    ]
    return {reading.name: reading for reading in found}


def scaling_readings(seed: int | None) -> Iterator[Reading]:
    """Files far larger than the window, whose peak memory should not follow their size."""
    for name in ("reals", "words"):
        for megabytes in (100, 1000):
            yield ctf(f"{name}-{megabytes}MB", TEXTS[name](Sizes(name, seed)), megabytes, 4096, window=2)


@dataclass(frozen=True)
class Text:
    """What a file holds. `sequence` gives the CTF lines of the sequence with a number."""

    summary: str
    streams: list[Stream]
    sequence: Callable[[Generator, int], str]


def _pixels(sizes: Sizes) -> Text:
    (size,) = sizes(784)

    def sequence(random: Generator, number: int) -> str:
        pixels = random.integers(256, size=size) * (random.random(size) < 0.2)
        return f"|y {_spaced(np.arange(CLASSES) == number % CLASSES, 'd')} |x {_spaced(pixels, 'd')}\n"

    return Text(f"dense, {size} pixels", [("x", size, False), ("y", CLASSES, False)], sequence)


def _reals(sizes: Sizes) -> Text:
    (size,) = sizes(50)

    def sequence(random: Generator, number: int) -> str:
        return f"|x {_spaced(random.normal(1, size=size), '.6g')} |y {number % 2}\n"

    return Text(f"dense, {size} reals", [("x", size, False), ("y", 1, False)], sequence)


def _words(sizes: Sizes) -> Text:
    size, longest = sizes(50_000, 19)

    def sequence(random: Generator, number: int) -> str:
        first, *others = random.integers(size, size=random.integers(longest) + 1)
        return f"{number} |x {first}:1 |y {number % 5}:1\n" + "".join(f"{number} |x {x}:1\n" for x in others)

    return Text(f"sequences of 1 to {longest} one-hot words", [("x", size, True), ("y", 5, True)], sequence)


def _bags(sizes: Sizes) -> Text:
    size, count = sizes(100_000, 30)

    def sequence(random: Generator, number: int) -> str:
        indices = np.unique(random.integers(size, size=count))
        return f"|x {' '.join(f'{i}:{random.random():.4f}' for i in indices)} |y {number % 2}\n"

    return Text(f"sparse, {count} reals of {size:,}", [("x", size, True), ("y", 1, False)], sequence)


TEXTS = {"pixels": _pixels, "reals": _reals, "words": _words, "bags": _bags}


def _first_and_later(form: Callable[..., Reading], name: str, seed: int | None) -> Iterator[Reading]:
    """The first shows the cost of parsing, and the second that of each minibatch."""
    sizes = Sizes(name, seed)
    text, (large, many, small, few) = TEXTS[name](sizes), sizes(30, 4096, 3, 32)
    yield form(f"{name}-first", text, large, many)
    yield form(f"{name}-later", text, small, few, later=True)


def ctf(
    name: str, text: Text, megabytes: int, batch_size: int, later: bool = False, window: int = 128
) -> Reading:
    def write(folder: Path) -> Details:
        # Formatting is slow, so the file repeats one megabyte.
        random, block, number = np.random.default_rng(0), bytearray(), 0
        while len(block) < 10**6:
            block += text.sequence(random, number).encode()
            number += 1
        with (folder / "data.ctf").open("wb") as file:
            file.writelines([block] * megabytes)
        return {"path": str(folder / "data.ctf"), "streams": text.streams, "window": window}

    summary = f"{megabytes:,} MB of CTF, {text.summary}"
    return Reading(f"ctf-{name}", summary, "ctf", batch_size, write, later)


def binary(name: str, text: Text, megabytes: int, batch_size: int, later: bool = False) -> Reading:
    """The same kind of data as a CBF file of that size, in chunks of 10 MB."""

    def write(folder: Path) -> Details:
        random, size = np.random.default_rng(0), 0
        block: list[Record] = []
        while size < 10**6:
            block.append(_record_of(text.sequence(random, len(block)), text.streams))
            size += sum(map(len, block[-1].parts)) + 4
        chunks = [block * min(megabytes - done, 10) for done in range(0, megabytes, 10)]
        (folder / "data.cbf").write_bytes(cbf(text.streams, chunks))
        return {"path": str(folder / "data.cbf"), "streams": text.streams}

    return Reading(f"cbf-{name}", f"{megabytes:,} MB of CBF, {text.summary}", "cbf", batch_size, write, later)


def _record_of(lines: str, streams: list[Stream]) -> Record:
    def sample(field: str, sparse: bool) -> Any:
        if sparse:
            return {int(index): float(value) for index, value in re.findall(r"(\d+):(\S+)", field)}
        return [*map(float, field.split())]

    return record(
        [
            [sample(x, sparse) for x in re.findall(rf"\|{name} ([^|\n]*)", lines)]
            for name, _, sparse in streams
        ]
    )


def images(
    name: str,
    seed: int | None,
    suffix: str,
    count: int,
    size: tuple[int, int],
    side: int,
    later: bool = False,
) -> Reading:
    count, width, height, side, batch_size = Sizes(name, seed)(count, *size, side, 32)

    def write(folder: Path) -> Details:
        random = np.random.default_rng(0)
        with (folder / "map.txt").open("w") as listing:
            for number in range(count):
                _picture(random, width, height, number % CLASSES).save(
                    folder / f"{number}.{suffix}", quality=90
                )
                print(folder / f"{number}.{suffix}", number % CLASSES, sep="\t", file=listing)
        mean = _spaced(random.uniform(0, 50, side * side * 3), ".3f")
        (folder / "mean.xml").write_text(
            f'<?xml version="1.0"?>\n<opencv_storage><Channel>3</Channel><Row>{side}</Row><Col>{side}</Col>'
            f'<MeanImg type_id="opencv-matrix"><rows>1</rows><cols>{side * side * 3}</cols><dt>f</dt>'
            f"<data>{mean.replace(' ', chr(10))}</data></MeanImg></opencv_storage>\n"
        )
        streams = [("x", side * side * 3, False), ("y", CLASSES, True)]
        return {
            "path": str(folder / "map.txt"),
            "streams": streams,
            "mean": str(folder / "mean.xml"),
            "side": side,
        }

    summary = (
        f"{count:,} {suffix.upper()} files of {width}x{height}, cropped at random, scaled to {side}x{side}, "
        "less a mean"
    )
    # Each reader rounds the scaled pixels in its own way.
    return Reading(name, summary, "images", batch_size, write, later, tolerance=5e-3)


def _picture(random: Generator, width: int, height: int, label: int) -> Image.Image:
    """Patches and grain, which compress as a photograph does. Its colour shows the channels and label."""
    patches = Image.fromarray(random.integers(80, size=(height // 8, width // 8, 3), dtype=np.uint8))
    grain = random.integers(20, size=(height, width, 1), dtype=np.uint8)
    return Image.fromarray(patches.resize((width, height)) + grain + np.uint8([0, 40, 60]) + 9 * label)


def words(name: str, seed: int | None, corpus: Path, share: float) -> Reading:
    sizes = Sizes(name, seed)
    min_count, window, batch_size, percent = sizes(5, 15, 65_536, round(100 * share))
    summary = (
        f"the pairs in {min(percent, 100)}% of {corpus.name}, minimum count {min_count}, window {window}"
    )
    settings = {"min_count": min_count, "window": window}
    return Reading(name, summary, "words", batch_size, partial(_write_words, corpus, percent, settings))


def _write_words(corpus: Path, percent: int, settings: Details, folder: Path) -> Details:
    """Stanford's programs split at white space only, so everyone gets clean words."""
    text = (gzip.decompress if corpus.suffix == ".gz" else bytes)(corpus.read_bytes())
    clean = re.sub(rb"[^a-z0-9\n]+", b" ", text[: len(text) * percent // 100].lower())
    (folder / "corpus.txt").write_bytes(clean + b"\n")
    streams = [(name, 1, False) for name in ("row", "column", "count")]
    return {"path": str(folder / "corpus.txt"), "streams": streams, **settings}


def _spaced(numbers: np.ndarray, form: str) -> str:
    return " ".join(format(x, form) for x in numbers.tolist())
