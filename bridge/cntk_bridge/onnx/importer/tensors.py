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


class Open(Enum):
    """A length that only the data tells. Shapes may hold it, but nothing can be worked out from it."""

    BATCH = "batch"
    FREE = "free"

    def __repr__(self) -> str:
        return self.value


@dataclass(frozen=True)
class Setting:
    """What all tensors of one model share."""

    opset: int
    device: DeviceDescriptor
    dtype: DataType  # also of truth values and indices, which CNTK has no types for
    batch: int | None  # the size that the file declares, if it is a number
    batched: list[ImportedTensor] = field(default_factory=list)  # the inputs that have the batch axis


@dataclass(eq=False)
class ImportedTensor:
    """`lead` counts the first axes, which stand for CNTK's dynamic ones. The others are reversed."""

    setting: Setting
    computed: Operand | None = None
    lead: int = 0
    array: NDArray[Any] | None = None
    name: str = ""
    trainable: bool = False
    integer: bool = False

    @cached_property
    def operand(self) -> Operand:
        return self.computed or self.stored(self.trainable)

    def stored(self, trainable: bool) -> Variable:
        array, setting = known(self), self.setting
        if array.dtype == object:
            raise NotImplementedError("it computes with the batch size or a free dimension")
        if not array.size:
            raise NotImplementedError(f"the tensor {self.name!r} is empty")
        kind = type_of(array) if array.dtype.kind == "f" else setting.dtype
        view = NDArrayView(
            array.shape[::-1], array.astype(dtype_name(kind)).ravel(), setting.device, dataType=kind
        )
        return (Parameter if trainable else Constant)(view, self.name)

    @property
    def lengths(self) -> list[int]:
        """Of the static axes, in ONNX's order. A free one is negative."""
        return list(self.array.shape if self.array is not None else self.operand.var.signature.shape[::-1])

    @property
    def shape(self) -> list[Any]:
        lead = [Open.BATCH, 1][: self.lead]
        return lead + [n if n >= 0 else Open.FREE for n in self.lengths]

    @property
    def rank(self) -> int:
        return self.lead + len(self.lengths)

    def index(self, axis: int, rank: int | None = None) -> int:
        rank = self.rank if rank is None else rank
        if not -rank <= axis < rank:
            raise ValueError(f"axis {axis} is not among the {rank} axes")
        return axis % rank

    def axis(self, axis: int) -> Axis:
        """CNTK's static axis for one of ONNX's."""
        if (index := self.index(axis)) < self.lead:
            raise NotImplementedError("it works along the batch axis")
        return Axis(self.rank - 1 - index)

    def then(self, function: Callable[..., Operand], *arguments: Any, **named: Any) -> ImportedTensor:
        """The result of a function that keeps the dynamic axes."""
        return self.becomes(function(self.operand, *arguments, **named))

    def becomes(self, operand: Operand) -> ImportedTensor:
        return ImportedTensor(self.setting, operand, self.lead, integer=self.integer)

    def reshaped(self, lengths: Iterable[int]) -> ImportedTensor:
        """With these static axes, in ONNX's order."""
        wanted = [max(n, -1) for n in lengths]
        return self if wanted == [max(n, -1) for n in self.lengths] else self.then(Reshape, wanted[::-1])

    def number(self, value: Any) -> ImportedTensor:
        """A constant of this tensor's type."""
        return ImportedTensor(
            self.setting, array=np.asarray(value, dtype_name(self.operand.var.signature.dtype))
        )

    def typed(self, integer: bool) -> ImportedTensor:
        return replace(self.becomes(self.operand), integer=integer)


def known(x: Any) -> NDArray[Any]:
    """An attribute, or the input that took its place in a later opset."""
    if not isinstance(x, ImportedTensor):
        return np.asarray(x)
    if x.array is None:
        raise NotImplementedError("one of its settings is computed from the model's inputs")
    return x.array


def whole(x: Any) -> list[int]:
    if (array := known(x)).dtype == object:
        raise NotImplementedError("one of its settings depends on the batch size or a free dimension")
    return [int(n) for n in array.ravel()]


def require(condition: object, what: str) -> None:
    if not condition:
        raise NotImplementedError(f"{what} is not supported")
