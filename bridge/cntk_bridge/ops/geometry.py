"""Where CNTK puts the windows of a convolution or a pooling, and the layout that they are computed in."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, cast

from cntk_bridge.compiler.ir.extents import ceil_div
from cntk_bridge.compiler.ir.symbolic import pinned
from cntk_bridge.compiler.ir.tensor import Tensor, reshape
from cntk_bridge.compiler.ir.views import permute
from cntk_bridge.compiler.ir.windows import Window
from cntk_bridge.graph.op_context import OpContext

# The per-axis attributes in the order of Slide's fields, and their values on axes that they leave out.
_DEFAULTS = {"strides": 1, "dilation": 1, "autoPadding": False, "lowerPad": 0, "upperPad": 0}


@dataclass(frozen=True)
class Slide:
    """A sliding window along one axis, independent of the axis's length."""

    size: int
    stride: int
    dilation: int
    auto_pad: bool
    lower_pad: int
    upper_pad: int
    ceil_mode: bool = False

    @property
    def span(self) -> int:
        return (self.size - 1) * self.dilation + 1

    @property
    def padding(self) -> int:
        return self.span - 1 if self.auto_pad else self.lower_pad + self.upper_pad

    def count(self, length: int) -> int:
        """The number of windows. A free or inferred length is returned as it is."""
        return length if length < 0 else cast(int, self.windows_along(length))

    def windows_along(self, length: Any) -> Any:
        """The number of windows for a length, or for an array of them."""
        travel = length + self.padding - self.span
        return 1 + (ceil_div(travel, self.stride) if self.ceil_mode else travel // self.stride)

    def shortest(self, count: int) -> int:
        """The shortest input that has this many windows."""
        return count if count < 0 else (count - 1) * self.stride + self.span - self.padding

    def window(self, length: int) -> Window:
        count = self.count(length)
        before = self.lower_pad
        if self.auto_pad:  # the middle cells of the windows are centred on the axis
            spare = length - 1 - (count - 1) * self.stride
            before = (self.span - 1) // 2 - pinned(spare // 2 if spare >= 0 else (spare + 1) // 2)
        # A single window's stride has no effect, and the gradient is cheapest when windows do not overlap.
        stride = self.span if count == 1 else self.stride
        return Window(count, self.size, stride, before, self.dilation)


def per_axis(op: OpContext, name: str, repeated: int, defaults: Sequence[Any]) -> list[Any]:
    """An attribute for every axis: its last entry is repeated over `repeated` axes, then come defaults."""
    given = list(op.node.attributes.get(name, defaults))
    if len(given) > max(len(defaults), 1) or (defaults and not given):
        raise op.error(f"{name} must have from 1 to {len(defaults)} entries, not {given}")
    given += given[-1:] * (repeated - len(given))
    return [*given, *defaults[len(given) :]][: len(defaults)]


def read_slides(
    op: OpContext, sizes: Sequence[int], repeated: int, strides: Sequence[int] = ()
) -> list[Slide]:
    """The node's attributes, axis by axis. `strides` replaces their default."""
    defaults = {name: [value] * len(sizes) for name, value in _DEFAULTS.items()}
    defaults["strides"] = list(strides) or defaults["strides"]
    columns = [per_axis(op, name, repeated, values) for name, values in defaults.items()]
    ceil_mode = bool(op.node.attributes.get("ceilOutDim"))
    found = [
        Slide(size, stride, dilation, auto_pad, lower_pad, upper_pad, ceil_mode)
        for size, stride, dilation, auto_pad, lower_pad, upper_pad in zip(sizes, *columns, strict=True)
    ]
    for axis, x in enumerate(found):
        if any(n < 1 for n in (x.size, x.stride, x.dilation)) or min(x.lower_pad, x.upper_pad) < 0:
            raise op.error(
                f"on axis {axis}, the window ({x.size}), stride ({x.stride}) and dilation ({x.dilation}) "
                f"must be positive, and the padding ({x.lower_pad}, {x.upper_pad}) must not be negative"
            )
    return found


def window_counts(op: OpContext, slides: Sequence[Slide], shape: Sequence[int]) -> list[int]:
    """The number of windows along each axis of an image, which they must fit."""
    for axis, (x, length) in enumerate(zip(slides, shape, strict=True)):
        fits = x.size <= length if x.auto_pad else x.span <= length + x.padding
        if length >= 0 and not fits:
            raise op.error(f"on axis {axis}, a window of {x.span} does not fit in a length of {length}")
    return [x.count(length) for x, length in zip(slides, shape, strict=True)]


def windows_of(slides: Sequence[Slide], shape: Sequence[int]) -> list[Window]:
    """The windows in the order of a tensor's axes, so channels first."""
    return [x.window(length) for x, length in zip(slides, shape, strict=True)][::-1]


def channels_last(x: Tensor, has_channels: bool = True) -> Tensor:
    """Move the channel axis to the end, or add one of length 1 there."""
    return permute(x, [0, *range(2, len(x.shape)), 1]) if has_channels else reshape(x, (*x.shape, 1))


def channels_first(x: Tensor, has_channels: bool = True) -> Tensor:
    """The inverse of `channels_last`. The two cancel when one follows the other."""
    last = len(x.shape) - 1
    return permute(x, [0, last, *range(1, last)]) if has_channels else reshape(x, x.shape[:-1])
