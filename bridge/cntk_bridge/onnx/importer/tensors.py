"""An ONNX tensor during import: known beforehand, or computed by the graph."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from enum import Enum
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cntk_bridge.api.functions.shaping import Reshape
from cntk_bridge.api.parameter import Constant, Parameter
from cntk_bridge.api.variable import Operand, Variable
from cntk_bridge.values.axis import Axis
from cntk_bridge.values.device import DeviceDescriptor
from cntk_bridge.values.types import DataType, dtype_name, type_of
from cntk_bridge.values.view import NDArrayView


class OpenLength(Enum):
    """A length that is known only at run time. A shape may hold it, but it cannot be computed with."""

    BATCH = "batch"
    FREE = "free"

    def __repr__(self) -> str:
        return self.value


@dataclass(frozen=True)
class ImportContext:
    """What all tensors of one model share."""

    opset: int
    device: DeviceDescriptor
    dtype: DataType  # also of truth values and indices, which CNTK has no types for
    batch: int | None  # the size that the file declares, if it is a number
    batched: list[ImportedTensor] = field(default_factory=list)  # the inputs that have the batch axis


@dataclass(eq=False)
class ImportedTensor:
    """An ONNX tensor, which has either a constant `array` or an operand that the graph has `computed`.

    Its first `dynamic_rank` axes stand for CNTK's dynamic axes. The others are its static axes, reversed.
    """

    context: ImportContext
    computed: Operand | None = None
    dynamic_rank: int = 0
    array: NDArray[Any] | None = None
    name: str = ""
    trainable: bool = False
    integer: bool = False

    @cached_property
    def operand(self) -> Operand:
        return self.computed or self.stored(self.trainable)

    def stored(self, trainable: bool) -> Variable:
        array = constant_of(self)
        context = self.context
        if array.dtype == object:
            raise NotImplementedError("it computes with the batch size or a free dimension")
        if not array.size:
            raise NotImplementedError(f"the tensor {self.name!r} is empty")
        kind = type_of(array) if array.dtype.kind == "f" else context.dtype
        view = NDArrayView(
            array.shape[::-1], array.astype(dtype_name(kind)).ravel(), context.device, dataType=kind
        )
        return (Parameter if trainable else Constant)(view, self.name)

    @property
    def lengths(self) -> list[int]:
        """Of the static axes, in ONNX's order. A free one is negative."""
        return list(self.array.shape if self.array is not None else self.operand.var.signature.shape[::-1])

    @property
    def shape(self) -> list[Any]:
        dynamic = [OpenLength.BATCH, 1][: self.dynamic_rank]
        return dynamic + [n if n >= 0 else OpenLength.FREE for n in self.lengths]

    @property
    def rank(self) -> int:
        return self.dynamic_rank + len(self.lengths)

    def index(self, axis: int, rank: int | None = None) -> int:
        """An ONNX axis, counted from the front."""
        rank = self.rank if rank is None else rank
        if not -rank <= axis < rank:
            raise ValueError(f"axis {axis} is not among the {rank} axes")
        return axis % rank

    def axis(self, axis: int) -> Axis:
        """CNTK's static axis for one of ONNX's."""
        index = self.index(axis)
        if index < self.dynamic_rank:
            raise NotImplementedError("it works along the batch axis")
        return Axis(self.rank - 1 - index)

    def then(self, function: Callable[..., Operand], *arguments: Any, **named: Any) -> ImportedTensor:
        """The result of a function that keeps the dynamic axes."""
        return self.with_operand(function(self.operand, *arguments, **named))

    def with_operand(self, operand: Operand) -> ImportedTensor:
        return ImportedTensor(self.context, operand, self.dynamic_rank, integer=self.integer)

    def reshaped(self, lengths: Iterable[int]) -> ImportedTensor:
        """With these static axes, in ONNX's order."""
        wanted = [max(n, -1) for n in lengths]
        return self if wanted == [max(n, -1) for n in self.lengths] else self.then(Reshape, wanted[::-1])

    def number(self, value: Any) -> ImportedTensor:
        """A constant of this tensor's type."""
        return ImportedTensor(
            self.context, array=np.asarray(value, dtype_name(self.operand.var.signature.dtype))
        )

    def with_integer(self, integer: bool) -> ImportedTensor:
        return replace(self.with_operand(self.operand), integer=integer)


def constant_of(x: Any) -> NDArray[Any]:
    """The value of an attribute, or of the constant input that took its place in a later opset."""
    if not isinstance(x, ImportedTensor):
        return np.asarray(x)
    if x.array is None:
        raise NotImplementedError("one of its settings is computed from the model's inputs")
    return x.array


def integers_of(x: Any) -> list[int]:
    array = constant_of(x)
    if array.dtype == object:
        raise NotImplementedError("one of its settings depends on the batch size or a free dimension")
    return [int(n) for n in array.ravel()]


def require(condition: object, what: str) -> None:
    if not condition:
        raise NotImplementedError(f"{what} is not supported")
