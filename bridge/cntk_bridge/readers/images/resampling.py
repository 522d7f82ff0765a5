"""Resizes images as OpenCV does, and so CNTK. Pillow smooths when it shrinks, which gives other numbers."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, lru_cache, reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cntk_bridge.compiler.ir.dtypes import FLOAT32, INT32, INT64, PTR
from cntk_bridge.jit.llvm import LlvmFunction, Memory, Val
from cntk_bridge.jit.loader import compiled

Pixels = NDArray[Any]  # rows, columns, channels
INTERPOLATIONS = ("linear", "nearest", "cubic", "lanczos")
_REACH = {"linear": 1, "cubic": 2, "lanczos": 4}
_CUBIC = -0.75
_LANES = 16
_PIXEL_LANES = 4
_TAP = np.dtype([("index", np.int32), ("weight", np.float32)])


def resize(image: Pixels, width: int, height: int, interpolation: str) -> Pixels:
    """Bytes stay bytes. In memory the result is a plane for each channel, as a sample is."""
    rows, columns, channels = image.shape
    mirrored = image.strides[1] < 0
    if mirrored:
        image = image[:, ::-1]
    if image.strides[1:] != (channels * image.itemsize, image.itemsize):
        image = np.ascontiguousarray(image)
    planes = np.empty((channels, height, width), image.dtype)
    if interpolation == "linear" and image.dtype == np.uint8:
        down, across = _fixed_taps(rows, height, False, False), _fixed_taps(columns, width, True, mirrored)
        _fixed_point_resizer(channels)(image, image.strides[0], down, across, planes, height, width)
        return planes.transpose(1, 2, 0)
    down, across = _taps(rows, height, interpolation, False), _taps(columns, width, interpolation, mirrored)
    line = np.zeros(columns * channels + _PIXEL_LANES, np.float32)
    kernel = _resizer(image.dtype == np.uint8, channels, len(down) // height // _TAP.itemsize)
    kernel(image, image.strides[0], columns, down, across, line, planes, height, width)
    return planes.transpose(1, 2, 0)


@cache
def _resizer(of_bytes: bool, channels: int, taps: int) -> Callable[..., None]:
    """Compile a separable resize: for each new row, blend old rows into a line, then blend along that.

    Its parameters are the image, its row stride in bytes, its width, the vertical and horizontal taps, a
    buffer for the line, the planes to fill, and their height and width.
    """
    f = LlvmFunction(PTR, INT64, INT64, *[PTR] * 4, INT64, INT64)
    image, stride, columns, down, across, line_buffer, planes, height, width = f.parameters
    line = Memory(line_buffer, FLOAT32)
    length = columns * channels

    def taps_of(table: Val, new: Val) -> list[tuple[Val, Val]]:
        indices = Memory(table, INT32)
        weights = Memory(table, FLOAT32)
        first = new * (2 * taps)
        return [(indices[first + 2 * k].to(INT64), weights[first + (2 * k + 1)]) for k in range(taps)]

    def load(row: Val, at: Val, lanes: int) -> Val:
        if not of_bytes:
            return Memory(row, FLOAT32).load(at, lanes)
        kind = "i8" if lanes == 1 else f"<{lanes} x i8>"
        loaded = f.define(f"load {kind}, {_byte_at(row, at)}, align 1", INT32).text
        return f.define(f"uitofp {kind} {loaded} to {f.const(0, FLOAT32, lanes).type}", FLOAT32, lanes)

    def store(at: Val, value: Val) -> None:
        if of_bytes:
            _store_byte(planes, at, value)
        else:
            Memory(planes, FLOAT32)[at] = value

    with f.loop(0, height) as y:
        rows = [(_byte_at(image, place * stride), weight) for place, weight in taps_of(down, y)]
        whole = length - length % _LANES
        for begin, end, lanes in (0, whole, _LANES), (whole, length, 1):
            with f.loop(begin, end, lanes) as at:
                line.store(at, reduce(Val.__add__, (load(row, at, lanes) * weight for row, weight in rows)))
        with f.loop(0, width) as x:
            parts = (line.load(at * channels, _PIXEL_LANES) * weight for at, weight in taps_of(across, x))
            pixel = reduce(Val.__add__, parts)
            if of_bytes:
                pixel = (pixel + 0.5).max(0).min(255).to(INT32)
            for channel in range(channels):
                store((height * channel + y) * width + x, pixel.lane(channel))
    return compiled(f)


@cache
def _fixed_point_resizer(channels: int) -> Callable[..., None]:
    """Compile OpenCV's fixed-point linear interpolation of bytes, step by step, as each step drops low bits.

    Its parameters are the image, its row stride in bytes, the vertical and horizontal taps, the planes to
    fill, and their height and width.
    """
    f = LlvmFunction(PTR, INT64, *[PTR] * 3, INT64, INT64)
    image, stride, down, across, planes, height, width = f.parameters

    def taps_of(table: Val, new: Val) -> list[tuple[Val, Val]]:
        numbers = Memory(table, INT32).offset(new * 4)
        return [(numbers[k].to(INT64), numbers[k + 2]) for k in range(2)]

    def pixel(row: Val, column: Val) -> Val:
        kind = "i8" if channels == 1 else f"<{channels} x i8>"
        loaded = f.define(f"load {kind}, {_byte_at(row, column * channels)}, align 1", INT32).text
        return f.define(f"zext {kind} {loaded} to {f.const(0, INT32, channels).type}", INT32, channels)

    with f.loop(0, height) as y:
        rows = [(_byte_at(image, place * stride), weight) for place, weight in taps_of(down, y)]
        with f.loop(0, width) as x:
            (left, to_left), (right, to_right) = taps_of(across, x)
            upper, lower = (
                ((pixel(row, left) * to_left + pixel(row, right) * to_right) >> 4) * weight >> 16
                for row, weight in rows
            )
            blend = (upper + lower + 2) >> 2
            for channel in range(channels):
                _store_byte(planes, (height * channel + y) * width + x, blend.lane(channel))
    return compiled(f)


def _byte_at(pointer: Val, offset: Val) -> Val:
    return pointer.f.define(f"getelementptr i8, {pointer}, {offset}", PTR)


def _store_byte(pointer: Val, offset: Val, value: Val) -> None:
    f = pointer.f
    f.line(f"store i8 {f.define(f'trunc {value} to i8', INT32).text}, {_byte_at(pointer, offset)}")


@lru_cache(maxsize=2048)
def _fixed_taps(old: int, new: int, across: bool, mirrored: bool) -> bytes:
    """For each new pixel, the indices of its two old pixels, then their weights in 11 bits."""
    centres = ((np.arange(new) + 0.5) * (1 / (new / old)) - 0.5).astype(np.float32)
    if across:  # only along a row does OpenCV move the centres into the image
        centres = centres.clip(0, old - 1)
    first = np.floor(centres)
    indices = np.clip([first, first + 1], 0, old - 1)
    share = centres - first
    weights = np.rint([(1 - share) * 2048, share * 2048])
    return np.vstack([old - 1 - indices if mirrored else indices, weights]).T.astype(np.int32).tobytes()


@lru_cache(maxsize=2048)
def _taps(old: int, new: int, interpolation: str, mirrored: bool) -> bytes:
    """For each new pixel, the indices of the old pixels that it blends, and their weights."""
    indices, weights = _weights(old, new, interpolation)
    taps = np.empty(indices.shape, _TAP)
    taps["index"] = old - 1 - indices if mirrored else indices
    taps["weight"] = weights
    return taps.T.tobytes()


def _weights(old: int, new: int, interpolation: str) -> tuple[NDArray[Any], NDArray[Any]]:
    if interpolation == "nearest":
        # OpenCV's rounding of this quotient decides which pixel is taken.
        return (np.arange(new)[None] * (1 / (new / old))).astype(int), np.ones((1, new))
    reach = _REACH[interpolation]
    centres = (np.arange(new) + 0.5) * old / new - 0.5
    indices = np.floor(centres).astype(int) + np.arange(1 - reach, reach + 1)[:, None]
    x = abs(indices - centres)
    if interpolation == "linear":
        weights = 1 - x
    elif interpolation == "cubic":
        weights = (x - 1) * np.where(x < 1, (_CUBIC + 2) * x * x - x - 1, _CUBIC * (x - 2) ** 2)
    else:
        weights = np.sinc(x) * np.sinc(x / reach)
    return indices.clip(0, old - 1), weights / weights.sum(0)
