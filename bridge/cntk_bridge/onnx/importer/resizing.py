"""ONNX's Resize, and Upsample, which came before it."""

from __future__ import annotations

from typing import Any

from cntk_bridge.api.functions.lengths import Length
from cntk_bridge.api.functions.resizing import COORDINATES, ROUNDINGS, Interpolation, resized, scaled_length
from cntk_bridge.onnx.importer.elementwise import Rule
from cntk_bridge.onnx.importer.layout import expand, reshape, unsqueeze
from cntk_bridge.onnx.importer.tensors import ImportedTensor, constant_of, integers_of, lengths_in, require

# Enlarging by a whole factor with these repeats each cell, which needs no lookup.
_REPEATING = {
    ("asymmetric", "floor"),
    ("half_pixel", "round_prefer_floor"),
    ("half_pixel", "round_prefer_ceil"),
}


def _along(
    x: ImportedTensor, axis: int, m: Length, scale: float | None, how: Interpolation
) -> ImportedTensor:
    n = x.shape[axis]
    if x.context.as_declared(m) == x.context.as_declared(n) and scale in (None, 1):
        return x
    along = x.axis(axis).StaticAxisIndex()
    count = m // n
    repeats = how.mode == "nearest" and (how.coordinates, how.rounding) in _REPEATING
    if repeats and isinstance(count, int) and count * n == m and scale in (None, count):
        copies = expand(unsqueeze(x, [axis + 1]), [count, *[1] * (x.rank - axis - 1)])
        return reshape(copies, [*x.shape[:axis], m, *x.shape[axis + 1 :]])
    require(not x.integer or how.mode == "nearest", "interpolating whole numbers")
    return x.resized(resized(x.operand, along, n, m, scale, how, x.context.type_for(x.dtype)), axis, m)


def _by_scales(x: ImportedTensor, axes: list[int], scales: Any, how: Interpolation) -> ImportedTensor:
    factors = constant_of(scales).tolist()
    if len(factors) != len(axes) or not all(0 < scale < 2**31 for scale in factors):
        raise ValueError(f"{factors} is not a scale for each of {len(axes)} axes")
    for axis, scale in reversed([*zip(axes, factors, strict=True)]):
        x = _along(x, axis, scaled_length(x.shape[axis], scale), scale, how)
    return x


def _upsample(x: ImportedTensor, scales: Any, mode: str = "nearest") -> ImportedTensor:
    require(mode in ("nearest", "linear", "bilinear"), f"mode={mode!r}")
    shrinks = constant_of(scales).min() < 1
    how = Interpolation(mode.removeprefix("bi"), "asymmetric", "ceil" if shrinks else "floor")
    require(
        mode != "nearest" or not shrinks or constant_of(scales).max() <= 1, "enlarging and shrinking at once"
    )
    return _by_scales(x, [*range(x.rank)], scales, how)


def _resize(
    x: ImportedTensor,
    roi: Any = None,
    scales: Any = None,
    sizes: Any = None,
    mode: str = "nearest",
    coordinate_transformation_mode: str = "half_pixel",
    nearest_mode: str = "round_prefer_floor",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0,
    antialias: int = 0,
    axes: Any = None,
    keep_aspect_ratio_policy: str = "stretch",
) -> ImportedTensor:
    if x.context.opset < 11:
        return _upsample(x, roi, mode)
    coordinates = coordinate_transformation_mode
    require(mode in ("nearest", "linear", "cubic"), f"mode={mode!r}")
    require(coordinates in COORDINATES, f"coordinate_transformation_mode={coordinates!r}")
    require(nearest_mode in ROUNDINGS, f"nearest_mode={nearest_mode!r}")
    require(not antialias, "antialias=1")
    how = Interpolation(mode, coordinates, nearest_mode, cubic_coeff_a, bool(exclude_outside))
    along = [*range(x.rank)] if axes is None else [*map(x.index, integers_of(axes))]
    if sizes is None or not constant_of(sizes).size:
        return _by_scales(x, along, scales, how)
    require(keep_aspect_ratio_policy == "stretch", f"keep_aspect_ratio_policy={keep_aspect_ratio_policy!r}")
    for axis, m in reversed([*zip(along, lengths_in(sizes), strict=True)]):
        x = _along(x, axis, m, None, how)
    return x


RULES: dict[str, Rule] = {"Resize": _resize, "Upsample": _upsample}
