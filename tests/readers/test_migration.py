"""States of version 1, as commit 102ad5a saved them within a sweep, and the samples that it gave next."""

import pytest

from cntk_bridge import CNTKLib
from cntk_bridge.readers.ctf import file
from tests.support.reading import numbers_of, source_of, text_source


def text(**settings):
    return lambda folder: text_source(folder / "a.ctf", [("x", 1)], **settings)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    (folder / "a.ctf").write_text(
        "\ufeff" + "".join(f"{i // 3} |x {i}\n" for i in range(40)), "utf-8", newline=""
    )
    for i in range(30):
        (folder / f"{i}.pgm").write_bytes(b"P5 1 1 255\n%c" % i)
    (folder / "map.txt").write_text("".join(f".../{i}.pgm\t0\n" for i in range(30)))
    return folder


def images(folder):
    grey = CNTKLib.ReaderScale(1, 1, 1)
    return source_of([CNTKLib.ImageDeserializer(folder / "map.txt", "y", 1, "x", [grey])], True)


def rest_of(source):
    return numbers_of(source, "x", 4).astype(int).tolist()


SOURCES = {
    "file order": text(),
    "within the window": text(randomize=True, randomizationSeed=3),
    "beyond the window": text(randomizationWindowInChunks=2),
    "window in samples": text(randomizationWindowInSamples=25),
    "lanes": text(randomizationWindowInChunks=2, truncationLength=2),
    "images": images,
}
SAVED = {
    "file order": (
        [0, 1, 2, 21, 7],
        [],
        [21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31, 32, 33, 34, 35, 36, 37, 38, 39],
    ),
    "within the window": (
        [0, 0, 8, 22, 8],
        [],
        [24, 25, 26, 27, 28, 29, 0, 1, 2, 18, 19, 20, 15, 16, 17, 6, 7, 8],
    ),
    "beyond the window": (
        [0, 1, 2, 21, 7],
        [],
        [24, 25, 26, 27, 28, 29, 21, 22, 23, 30, 31, 32, 36, 37, 38, 39, 33, 34, 35],
    ),
    "window in samples": (
        [0, 1, 2, 21, 7],
        [],
        [24, 25, 26, 27, 28, 29, 21, 22, 23, 30, 31, 32, 36, 37, 38, 39, 33, 34, 35],
    ),
    "lanes": (
        [0, 1, 3, 24, 8],
        [[[0, 1, 1, 18, 6, 1, 0, 1, 0]], [[0, 1, 2, 21, 7, 1, 0, 1, 0]], []],
        [16, 17, 25, 26, 27, 28, 21, 22, 29, 30, 23, 36, 31, 32, 37, 38, 39, 33, 34, 35],
    ),
    "images": ([0, 0, 22, 22, 22], [], [12, 1, 11, 0, 14, 22, 25, 7]),
}


@pytest.mark.parametrize("name", SOURCES)
def test_the_sweep_goes_on_as_it_would_have(folder, monkeypatch, name):
    monkeypatch.setattr(file, "CHUNK_BYTES", 100)
    (place, lanes, rest), source, later = SAVED[name], SOURCES[name](folder), SOURCES[name](folder)
    start = source.GetCheckpointState()
    source.RestoreFromCheckpoint({"minibatchSourcePosition": place[3], "place": place, "lanes": lanes})
    later.RestoreFromCheckpoint(source.GetCheckpointState())
    assert rest_of(source) == rest_of(later) == rest
    source.RestoreFromCheckpoint(start)
    assert rest_of(source) == rest_of(SOURCES[name](folder))
