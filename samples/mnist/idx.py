"""Images and labels in MNIST's IDX files. Idx.cs is the same in C#."""

import gzip
import math
import zlib
from pathlib import Path
from typing import NamedTuple

import numpy as np


class Images(NamedTuple):
    shape: list[int]  # width, height and one channel
    pixels: np.ndarray  # from 0 to 1, image after image
    labels: np.ndarray


def read_images(folder: str, part: str) -> Images:
    """Read the part "train" or "t10k"."""
    (count, height, width), pixels = read_file(Path(folder, f"{part}-images-idx3-ubyte"), 3)
    _, labels = read_file(Path(folder, f"{part}-labels-idx1-ubyte"), 1)
    if len(labels) != count:
        raise ValueError(f"{folder} has {count} {part} images but {len(labels)} labels")
    return Images([width, height, 1], pixels / np.float32(255), labels.astype(np.int32))


def read_file(path: Path, rank: int) -> tuple[list[int], np.ndarray]:
    """A file is 0, 0, 8 (for bytes) and its rank, then a big-endian size for each axis, then the data."""
    data, start = read_plain_or_gzip(path), 4 + 4 * rank
    if len(data) < start or data[:4] != bytes([0, 0, 8, rank]):
        raise ValueError(f"{path} is not an IDX file of bytes with rank {rank}")
    sizes = [int.from_bytes(data[4 + 4 * axis : 8 + 4 * axis], signed=True) for axis in range(rank)]
    if min(sizes) < 1 or math.prod(sizes) != len(data) - start:
        raise ValueError(f"{path} declares {' x '.join(map(str, sizes))} bytes but has {len(data) - start}")
    return sizes, np.frombuffer(data, np.uint8, offset=start)


def read_plain_or_gzip(path: Path) -> bytes:
    if path.exists():
        return path.read_bytes()
    if not Path(f"{path}.gz").exists():
        raise FileNotFoundError(f"there is no {path}, with or without .gz")
    try:
        return gzip.decompress(Path(f"{path}.gz").read_bytes())
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise ValueError(f"{path}.gz is not a whole gzip file") from error
