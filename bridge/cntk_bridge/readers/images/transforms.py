"""What the dictionaries of transforms do to an image. Random ones draw in CNTK's order."""

from __future__ import annotations

import math
import re
import warnings
from abc import ABC, abstractmethod
from pathlib import Path

import numpy as np

from cntk_bridge.readers.images.resampling import INTERPOLATIONS, Pixels, resize
from cntk_bridge.readers.random_stream import RandomStream
from cntk_bridge.readers.settings import Settings
from cntk_bridge.values.arguments import whole_number

VIEWS = 10  # of "multiview10": four corners and the centre, and then those mirrored
LARGEST = 2**31 - 1
_ATTEMPTS = 10
_LONGEST_SIDE = 2**14


class Transform(ABC):
    """A step that is set up from its dictionary."""

    random = False

    def __init__(self, settings: Settings) -> None:
        self.seed = settings.whole("seed", 0, default=0)

    @abstractmethod
    def __call__(self, image: Pixels, rng: RandomStream, view: int) -> Pixels:
        """The new image. The old one may be in use elsewhere."""


class Crop(Transform):
    """Cuts out a rectangle, and may mirror it."""

    random = True

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.kind = settings.choice("cropType", ("center", "randomside", "randomarea", "multiview10"))
        self._jitter = settings.choice("jitterType", ("none", "uniratio")) == "uniratio"
        self._width, self._height = (
            whole_number("cropSize", x, 0, LARGEST) for x in settings.pair("cropSize", 0)
        )
        self._side = _ratios(settings, "sideRatio", 0, 1)
        self._area = _ratios(settings, "areaRatio", 0, 1)
        self._aspect = _ratios(settings, "aspectRatio", 1, _LONGEST_SIDE)
        if any(self._side) and any(self._area):
            raise ValueError("Give a sideRatio or an areaRatio, not both.")
        self._flips = settings.flag("hflip", self.kind.startswith("random"))

    def __call__(self, image: Pixels, rng: RandomStream, view: int) -> Pixels:
        height, width = self._size(image.shape[0], image.shape[1], rng)
        down, across = image.shape[0] - height, image.shape[1] - width
        top, left = down // 2, across // 2
        if self.kind == "multiview10":
            top, left = [(0, 0), (0, across), (down, 0), (down, across), (top, left)][view % 5]
            mirrored = view >= 5
        else:
            if self.kind != "center":
                left, top = rng.up_to(across), rng.up_to(down)
            mirrored = self._flips and rng.coin()
        cropped = image[top : top + height, left : left + width]
        return cropped[:, ::-1] if mirrored else cropped

    def _size(self, rows: int, columns: int, rng: RandomStream) -> tuple[int, int]:
        if self._width and self._height:
            return min(self._height, rows), min(self._width, columns)

        def ratio(low: float, high: float) -> float:
            return rng.uniform(low, high) if low < high and self._jitter else low

        height, width = rows, columns
        for _ in range(_ATTEMPTS):
            side = min(rows, columns) * ratio(*self._side) or math.sqrt(rows * columns * ratio(*self._area))
            if side:
                height = width = _rounded(side)
            aspect = ratio(*self._aspect)
            if aspect != 1:
                sides = int(math.sqrt(height * width * aspect)), int(math.sqrt(height * width / aspect))
                height, width = sides[::-1] if rng.coin() else sides
            if 0 < height <= rows and 0 < width <= columns:
                return height, width
        return rows, columns


def _ratios(settings: Settings, key: str, default: int, most: int) -> tuple[float, float]:
    low, high = settings.pair(key, default)
    if not 0 < low <= high <= most and (low, high) != (default, default):
        raise ValueError(f"{key} must be a range, low then high, above 0 and up to {most}, not {low, high}.")
    return float(np.float32(low)), float(np.float32(high))


def _rounded(size: float) -> int:
    return max(int(size + 0.5), 1)


class Scale(Transform):
    """Resizes to a fixed size."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._width, self._height = (settings.whole(key, 1, _LONGEST_SIDE) for key in ("width", "height"))
        self.channels = settings.number("channels")
        if self.channels not in (1, 3):
            raise ValueError(f"channels must be 1 or 3, not {self.channels}.")
        self._interpolation = settings.choice("interpolations", INTERPOLATIONS)
        self._mode = settings.choice("scaleMode", ("fill", "crop", "pad"))
        self._pad = min(settings.whole("padValue", -1, default=-1), 255)

    def __call__(self, image: Pixels, rng: RandomStream, view: int) -> Pixels:
        width = self._width
        height = self._height
        (rows, columns, _) = image.shape
        if self._mode == "fill":
            return resize(image, width, height, self._interpolation)
        if (width * rows > height * columns) == (self._mode == "crop"):
            rows, columns = _rounded(rows * width / columns), width
        else:
            rows, columns = height, _rounded(columns * height / rows)
        image = resize(image, columns, rows, self._interpolation)
        top, left = abs(rows - height) // 2, abs(columns - width) // 2
        if self._mode == "crop":
            return image[top : top + height, left : left + width]
        margins = (top, height - rows - top), (left, width - columns - left), (0, 0)
        if self._pad < 0:
            return np.pad(image, margins, "edge")
        return np.pad(image, margins, constant_values=self._pad)


class Color(Transform):
    """Changes brightness, contrast and saturation by random fractions."""

    random = True

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._radii = []
        for key in "brightnessRadius", "contrastRadius", "saturationRadius":
            radius = settings.number(key, 0)
            self._radii.append(radius)
            if not 0 <= radius <= 1:
                raise ValueError(f"{key} must be from 0 to 1, not {radius}.")

    def __call__(self, image: Pixels, rng: RandomStream, view: int) -> Pixels:
        radii = self._radii if image.shape[2] == 3 else [*self._radii[:2], 0]
        if not any(radii):
            return image
        brightness, contrast, saturation = (rng.uniform(-x, x) if x else 0 for x in radii)
        image = image.astype(np.float32)
        if brightness or contrast:
            image = (image * (1 + contrast) + brightness * image.mean()).clip(0, 255)
        if saturation:
            # Scaling HSV's saturation moves each channel from the brightest, until the darkest reaches 0.
            brightest = image.max(2, keepdims=True)
            most = brightest / np.maximum(brightest - image.min(2, keepdims=True), 1e-6)
            image = brightest + (image - brightest) * most.clip(0, 1 + saturation)
        return image


class Intensity(Transform):
    """Shifts the colours along their principal components, by normal amounts."""

    random = True

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._deviation = settings.number("intensityStdDev", 0)
        self._components = None
        if path := settings.text("intensityFile", ""):
            stored = _OpenCvFile(path, "a file of principal components, with EigVal and EigVec")
            self._components = stored.matrix("EigVec", (3, 3)) * stored.matrix("EigVal", (3,))

    def __call__(self, image: Pixels, rng: RandomStream, view: int) -> Pixels:
        if self._components is None or not self._deviation:
            return image
        shifts = self._components @ [rng.normal() * self._deviation for _ in range(3)]  # red first
        shifted: Pixels = np.add(image, shifts[image.shape[2] - 1 :: -1], dtype=np.float32)
        return shifted.clip(0, 255)


class Mean(Transform):
    """Subtracts an image."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._path = settings.text("meanFile", "")
        self._mean = None
        self._warned = False
        if self._path:
            stored = _OpenCvFile(self._path, "a mean image, with Channel, Row, Col and MeanImg")
            mean = stored.matrix(
                "MeanImg", (stored.whole("Row"), stored.whole("Col"), stored.whole("Channel"))
            )
            self._mean = mean.transpose(2, 0, 1).copy().transpose(1, 2, 0)  # laid out as a resized image is

    def __call__(self, image: Pixels, rng: RandomStream, view: int) -> Pixels:
        if self._mean is None:
            return image
        if self._mean.shape == image.shape:
            return np.subtract(image, self._mean, dtype=np.float32)
        problem = (
            f"expected the mean image's size, {size_text(self._mean.shape)}, found {size_text(image.shape)}"
        )
        if self._mean.shape[:2] == image.shape[:2]:
            raise ValueError(problem)
        if not self._warned:
            self._warned = True
            warnings.warn(
                f"{self._path} is not subtracted from images of another size: {problem}.", stacklevel=1
            )
        return image


def size_text(shape: tuple[int, ...]) -> str:
    """Width x height x channels."""
    return f"{shape[1]} x {shape[0]} x {shape[2]}"


class _OpenCvFile:
    """The named numbers and matrices of a file in OpenCV's XML or YAML."""

    def __init__(self, path: str, expected: str) -> None:
        self._text = re.sub(r"<!--.*?-->", "", Path(path).read_text("latin-1"), flags=re.DOTALL)
        self._complaint = f"{path} is not {expected}, in OpenCV's XML or YAML"

    def _find(self, name: str, pattern: str) -> str:
        if not (found := re.search(rf"\b{name}\b{pattern}", self._text, re.DOTALL)):
            raise ValueError(f"{self._complaint}: it has no {name}.")
        return found[1]

    def whole(self, name: str) -> int:
        return int(self._find(name, r"[>:]\s*(\d{1,9})"))

    def matrix(self, name: str, shape: tuple[int, ...]) -> Pixels:
        numbers = self._find(name, r".*?\bdata[>:][\s\[]*([^<\]]*)").replace(",", " ")
        try:
            return np.fromstring(numbers, np.float32, sep=" ").reshape(shape)
        except ValueError as error:
            raise ValueError(f"{self._complaint}: in {name}, {error}.") from None
