"""Resizes images as OpenCV does, and so CNTK. Pillow smooths when it shrinks, which gives other numbers."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

Pixels = NDArray[Any]  # rows, columns, channels
INTERPOLATIONS = ("nearest", "linear", "cubic", "lanczos")
_REACH = {"linear": 1, "cubic": 2, "lanczos": 4}
_CUBIC = -0.75


def resize(image: Pixels, width: int, height: int, interpolation: str) -> Pixels:
    """Bytes stay bytes."""
    resized = image
    for axis, size in enumerate((height, width)):
        if size != image.shape[axis]:
            places, weights = _taps(image.shape[axis], size, interpolation)
            spread = weights[:, :, None, None] if axis == 0 else weights[:, :, None]
            parts = (resized.take(at, axis) * weight for at, weight in zip(places, spread, strict=True))
            resized = sum(parts, next(parts))
    return resized if resized.dtype == image.dtype else (resized + 0.5).clip(0, 255).astype(np.uint8)


@lru_cache(maxsize=256)
def _taps(old: int, new: int, interpolation: str) -> tuple[NDArray[Any], NDArray[np.float32]]:
    """For each tap, the old place and the weight that it gives each new place."""
    if interpolation == "nearest":
        return np.arange(new)[None] * old // new, np.ones((1, new), np.float32)
    reach, centres = _REACH[interpolation], (np.arange(new) + 0.5) * old / new - 0.5
    places = np.floor(centres).astype(int) + np.arange(1 - reach, reach + 1)[:, None]
    x = abs(places - centres)
    if interpolation == "linear":
        weights = 1 - x
    elif interpolation == "cubic":
        weights = (x - 1) * np.where(x < 1, (_CUBIC + 2) * x * x - x - 1, _CUBIC * (x - 2) ** 2)
    else:
        weights = np.sinc(x) * np.sinc(x / reach)
    return places.clip(0, old - 1), (weights / weights.sum(0)).astype(np.float32)
