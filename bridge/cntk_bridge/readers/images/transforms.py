"""What the dictionaries of ReaderCrop, ReaderScale, ReaderMean and ReaderColor do to an image."""

from __future__ import annotations

import math
import struct
from collections.abc import Callable, Mapping
from functools import partial
from hashlib import blake2b
from typing import Any
from xml.etree import ElementTree

import numpy as np

from cntk_bridge.readers.images.resampling import Pixels, resize

VIEWS = 10  # of "multiview10": four corners and the centre, and then those mirrored
_ATTEMPTS = 10
Settings = Mapping[str, Any]


class Chance:
    """Random numbers that depend only on a seed and a sample. NumPy's take longer to seed than to use."""

    def __init__(self, seed: int, sample: int) -> None:
        self._state = b"%d %d" % (seed, sample)
        self._words: list[int] = []

    def uniform(self, low: float, high: float) -> float:
        if not self._words:
            self._state = blake2b(self._state).digest()
            self._words += struct.unpack("<16I", self._state)
        return low + (high - low) * self._words.pop() / 2**32

    def below(self, count: int) -> int:
        return int(self.uniform(0, count))


Transform = Callable[[Pixels, Chance, int], Pixels]  # the number is the view


def transform_of(settings: Settings) -> Transform:
    """The function that a dictionary describes."""
    if settings["type"] == "Mean":
        if not settings["meanFile"]:
            return lambda image, random, view: image
        return partial(_subtract, _read_mean(settings["meanFile"]))
    return partial({"Crop": _crop, "Scale": _scale, "Color": _color}[settings["type"]], settings)


def _crop(settings: Settings, image: Pixels, random: Chance, view: int) -> Pixels:
    height, width = _crop_size(settings, image.shape[0], image.shape[1], random)
    down, across = image.shape[0] - height, image.shape[1] - width
    top, left, mirrored = down // 2, across // 2, False
    if settings["cropType"] == "multiview10":
        top, left = [(0, 0), (0, across), (down, 0), (down, across), (top, left)][view % 5]
        mirrored = view >= 5
    elif settings["cropType"] != "center":
        top, left, mirrored = random.below(down + 1), random.below(across + 1), random.below(2) == 1
    return image[top : top + height, left : left + width][:, :: -1 if mirrored else 1]


def _crop_size(settings: Settings, rows: int, columns: int, random: Chance) -> tuple[int, int]:
    if all(settings["cropSize"]):
        return min(settings["cropSize"][1], rows), min(settings["cropSize"][0], columns)

    def ratio(name: str) -> float:
        low, high = settings[name]
        return (
            random.uniform(low, high) if low < high and settings["jitterType"] == "uniratio" else float(low)
        )

    for _ in range(_ATTEMPTS):
        side = min(rows, columns) * ratio("sideRatio") or math.sqrt(rows * columns * ratio("areaRatio"))
        height, width = [_rounded(side)] * 2 if side else (rows, columns)
        if (aspect := ratio("aspectRatio")) != 1:
            aspect, area = 1 / aspect if random.below(2) else aspect, height * width
            height, width = int(math.sqrt(area * aspect)), int(math.sqrt(area / aspect))
        if 0 < height <= rows and 0 < width <= columns:
            return height, width
    return rows, columns


def _scale(settings: Settings, image: Pixels, random: Chance, view: int) -> Pixels:
    width, height, mode = settings["width"], settings["height"], settings["scaleMode"]
    if mode == "fill":
        return resize(image, width, height, settings["interpolations"])
    rows, columns = image.shape[:2]
    factor = (max if mode == "crop" else min)(width / columns, height / rows)
    rows, columns = _rounded(rows * factor), _rounded(columns * factor)
    image = resize(image, columns, rows, settings["interpolations"])
    top, left = abs(rows - height) // 2, abs(columns - width) // 2
    if mode == "crop":
        return image[top : top + height, left : left + width]
    margins = (top, height - rows - top), (left, width - columns - left), (0, 0)
    if settings["padValue"] < 0:
        return np.pad(image, margins, "edge")
    return np.pad(image, margins, constant_values=settings["padValue"])


def _rounded(size: float) -> int:
    return max(int(size + 0.5), 1)


def _color(settings: Settings, image: Pixels, random: Chance, view: int) -> Pixels:
    radii = [settings[f"{name}Radius"] for name in ("brightness", "contrast", "saturation")]
    brightness, contrast, saturation = (random.uniform(-x, x) for x in radii)
    image = image.astype(np.float32)
    if brightness or contrast:
        image = (image * (1 + contrast) + brightness * image.mean()).clip(0, 255)
    if saturation and image.shape[2] == 3:
        # Scaling HSV's saturation moves each channel from the brightest, until the darkest reaches 0.
        brightest = image.max(2, keepdims=True)
        most = brightest / np.maximum(brightest - image.min(2, keepdims=True), 1e-6)
        image = brightest + (image - brightest) * most.clip(0, 1 + saturation)
    return image


def _subtract(mean: Pixels, image: Pixels, random: Chance, view: int) -> Pixels:
    if mean.shape != image.shape:
        raise ValueError(
            f"expected the mean image's size, {size_text(mean.shape)}, found {size_text(image.shape)}"
        )
    return np.subtract(image, mean, dtype=np.float32)


def size_text(shape: tuple[int, ...]) -> str:
    """Width x height x channels."""
    return f"{shape[1]} x {shape[0]} x {shape[2]}"


def _read_mean(path: str) -> Pixels:
    try:
        root = ElementTree.parse(path)
        shape = [int(root.findtext(name, "")) for name in ("Row", "Col", "Channel")]
        mean = np.fromstring(root.findtext("MeanImg/data", ""), np.float32, sep=" ").reshape(shape)
        return mean.transpose(2, 0, 1).copy().transpose(1, 2, 0)  # laid out as a resized image is
    except (ElementTree.ParseError, ValueError) as error:
        raise ValueError(
            f"{path} is not a mean image in OpenCV's XML, with Channel, Row, Col and MeanImg: {error}."
        ) from None
