"""An ONNX tensor during import: known beforehand, or computed by the graph.

ONNX has no dynamic axes, and exporters move the batch from axis to axis and merge it with others. So a tensor
records the `Place` of each dynamic axis in its ONNX shape. Its operand has that shape reversed, with the
dynamic lengths divided out, and without the axes that were nothing else.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cntk_bridge.api.functions import lengths
from cntk_bridge.api.functions.lengths import Length, Polynomial, Symbol
from cntk_bridge.api.functions.operands import shape_of
from cntk_bridge.api.functions.shaping import Reshape, Splice, UnpackBatch
from cntk_bridge.api.parameter import Constant, Parameter
from cntk_bridge.api.variable import Operand, Variable
from cntk_bridge.values.axis import Axis
from cntk_bridge.values.device import DeviceDescriptor
from cntk_bridge.values.types import DataType, dtype_name
from cntk_bridge.values.view import NDArrayView

BOOL, INT64 = np.dtype(bool), np.dtype(np.int64)
# Exporters write these and beyond for "no limit", where rounding does no harm.
_NO_LIMIT = 2**31 - 1


class AlongDynamicAxis(NotImplementedError):
    """A node does not treat the samples apart from each other, so it needs the axis to be a static one."""

    def __init__(self, what: str = "working along the batch or a sequence") -> None:
        super().__init__(f"{what} is not supported")


class DynamicLength(Symbol):
    """The batch size of an operand, or its number of time steps if it has a sequence axis."""

    def source(self) -> tuple[Operand, int]:
        if len(self.operand.var.signature.axes) > 1:
            raise AlongDynamicAxis("computing with the size of a batch of sequences")
        return UnpackBatch(self.operand), len(shape_of(self.operand))


class BatchSize(DynamicLength):
    pass


class Place(NamedTuple):
    """Where a dynamic axis lies. That ONNX axis has a length of something * `length` * `inner`."""

    sequence: bool
    length: Length
    axis: int
    inner: Length = 1


@dataclass(frozen=True)
class ImportContext:
    """What all tensors of one model share."""

    opset: int
    device: DeviceDescriptor
    dtype: DataType  # also of truth values and indices, which CNTK has no types for
    producer: str
    # The numbers that the file has for dynamic axes, which take any length all the same.
    declared: dict[Symbol, int] = field(default_factory=dict)

    def as_declared(self, n: Length) -> Length:
        return lengths.substituted(n, self.declared)

    def type_for(self, dtype: np.dtype[Any]) -> DataType:
        """The type of the operands that stand for ONNX tensors of this one."""
        return self.dtype if is_whole(dtype) else DataType.Double if dtype == np.float64 else DataType.Float

    def known(self, array: Any, name: str = "", trainable: bool = False) -> ImportedTensor:
        """A tensor of known values. An array of objects holds whole numbers and Polynomials."""
        array = np.asarray(array)
        if array.dtype == object and not any(isinstance(n, Polynomial) for n in array.flat):
            array = array.astype(np.int64)
        dtype = INT64 if array.dtype == object else array.dtype
        return ImportedTensor(self, list(array.shape), dtype, array=array, name=name, trainable=trainable)

    def positions(self, n: Length, dtype: np.dtype[Any] = INT64) -> ImportedTensor:
        """The numbers from 0 to below n."""
        if isinstance(n, int):
            return self.known(np.arange(checked_size([n])[0], dtype=dtype))
        return ImportedTensor(self, [n], dtype, lengths.positions(n, self.type_for(dtype)))


@dataclass(eq=False)
class ImportedTensor:
    """An ONNX tensor, which has either a constant `array` or an operand that the graph has `computed`.

    An operand may have a dynamic axis that has no place. The tensor is then that of one sample: one time step
    in the body of a Scan, or all of a batch that the file declares to be of 1.
    """

    context: ImportContext
    shape: list[Length]
    dtype: np.dtype[Any]
    computed: Operand | None = None
    places: tuple[Place, ...] = ()
    array: NDArray[Any] | None = None
    name: str = ""
    trainable: bool = False
    # What it was made from, where a later node can use that. Without an operand, only such a node can use it.
    origin: Any = None

    @cached_property
    def operand(self) -> Operand:
        if self.computed is None and self.array is None:
            raise self.origin.refusal()
        return self.computed or self._stored()

    def _stored(self) -> Operand:
        array = constant_of(self)
        kind = self.context.type_for(self.dtype)
        require(array.size, f"the empty tensor {self.name!r}")
        if array.dtype == object:
            scalars = [self.context.known(n).operand if isinstance(n, int) else lengths.as_number(n, kind)
                       for n in array.flat]  # fmt: skip
            return Reshape(Splice(scalars, Axis(0)), array.shape[::-1]) if array.ndim else scalars[0]
        data = array.astype(dtype_name(kind)).ravel()
        if array.dtype.kind in "iu":
            rounded = (data.astype(np.float64) != array.ravel()) & (abs(data) < _NO_LIMIT)
            require(not rounded.any(), f"{self.name!r}, with whole numbers that a {kind.name} cannot hold,")
        view = NDArrayView(array.shape[::-1], data, self.context.device, dataType=kind)
        stored: Variable = (Parameter if self.trainable else Constant)(view, self.name)
        return stored

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def integer(self) -> bool:
        return self.dtype.kind in "iu"

    @property
    def constant(self) -> bool:
        """Whether its values are known numbers, which training does not change."""
        return self.array is not None and self.array.dtype != object and not self.trainable

    @property
    def dynamic(self) -> bool:
        return bool(self.places or (self.computed and self.computed.var.signature.axes))

    @property
    def batch(self) -> Place | None:
        return next((place for place in self.places if not place.sequence), None)

    @property
    def steps(self) -> Place | None:
        return next((place for place in self.places if place.sequence), None)

    @cached_property
    def static(self) -> dict[int, Length]:
        """The ONNX axes that the operand has, each with its length there."""
        return static_axes(self.shape, self.places)

    @property
    def lengths(self) -> list[Length]:
        """Of the operand's axes, in ONNX's order."""
        return list(self.static.values())

    def index(self, axis: int, rank: int | None = None) -> int:
        """An ONNX axis, counted from the front."""
        rank = self.rank if rank is None else rank
        if not -rank <= axis < rank:
            raise ValueError(f"axis {axis} is not among the {rank} axes")
        return axis % rank

    def axis(self, axis: int) -> Axis:
        """CNTK's static axis for one of ONNX's."""
        index = self.index(axis)
        if any(place.axis == index for place in self.places):
            raise AlongDynamicAxis
        return Axis(sum(i > index for i in self.static))

    def is_whole_axis(self, place: Place | None, axis: int) -> bool:
        """Whether an ONNX axis is that dynamic axis, and nothing more."""
        return place is not None and place.axis == self.index(axis) and self.shape[axis] == place.length

    def fixed_length(self, axis: int) -> int:
        self.axis(axis)
        n = self.shape[axis]
        require(isinstance(n, int), "a free dimension in this place")
        assert isinstance(n, int)
        return n

    def then(self, function: Callable[..., Operand], *arguments: Any, **named: Any) -> ImportedTensor:
        """The result of a function that keeps the shape."""
        return self.with_operand(function(self.operand, *arguments, **named))

    def with_operand(
        self,
        operand: Operand,
        shape: Sequence[Length | None] | None = None,
        places: Sequence[Place] | None = None,
        dtype: Any = None,
    ) -> ImportedTensor:
        """A tensor like this one but for what is given. A length of None is read from the operand."""
        found = list(self.shape if shape is None else shape)
        places = tuple(sorted(self.places if places is None else places, key=lambda place: place.sequence))
        static = static_axes([1 if n is None else n for n in found], places)
        own = lengths.lengths_of(operand)
        for k, (axis, n) in enumerate(reversed(static.items())):
            plain = all(place.axis != axis for place in places)
            if found[axis] is None or (plain and isinstance(own[k], int)):
                found[axis] = own[k]
            elif isinstance(n, int) and n != own[k]:
                operand = Reshape(operand, [n], Axis(k), Axis(k + 1))
        known = [n for n in found if n is not None]
        return ImportedTensor(self.context, known, np.dtype(dtype or self.dtype), operand, places)

    def resized(self, operand: Operand, axis: int, n: Length | None = None) -> ImportedTensor:
        """With another length of one axis."""
        shape: list[Length | None] = list(self.shape)
        shape[axis] = n
        return self.with_operand(operand, shape)

    def typed(self, dtype: Any) -> ImportedTensor:
        return self.with_operand(self.operand, dtype=dtype)

    def number(self, value: Any) -> ImportedTensor:
        """A constant of the type of this tensor's operand."""
        return self.context.known(np.asarray(value, dtype_name(self.context.type_for(self.dtype))))


def static_axes(shape: Sequence[Length], places: Sequence[Place]) -> dict[int, Length]:
    static = dict(enumerate(shape))
    for place in places:
        static[place.axis] = static[place.axis] // place.length
    return {axis: n for axis, n in static.items() if n != 1 or all(place.axis != axis for place in places)}


def is_whole(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "biu"


# Keeps a few bytes of a file from making a constant of gigabytes.
_MOST_ELEMENTS = 1 << 24


def checked_size(shape: Sequence[int]) -> list[int]:
    if lengths.lowest(lengths.product(shape)) > _MOST_ELEMENTS:
        raise ValueError(
            f"it makes a constant of shape {list(shape)}, with more than {_MOST_ELEMENTS} elements"
        )
    return list(shape)


def constant_of(x: Any) -> NDArray[Any]:
    """The value of an attribute, or of the constant input that took its place in a later opset."""
    if not isinstance(x, ImportedTensor):
        return np.asarray(x)
    if x.array is None:
        raise NotImplementedError("one of its settings is computed from the model's inputs")
    return x.array


def lengths_in(x: Any) -> list[Length]:
    return [n if isinstance(n, Polynomial) else int(n) for n in constant_of(x).ravel()]


def integers_of(x: Any) -> list[int]:
    if any(isinstance(n, Polynomial) for n in constant_of(x).flat):
        raise NotImplementedError("one of its settings depends on the batch size or a free dimension")
    return [int(n) for n in constant_of(x).ravel()]


def require(condition: object, what: str) -> None:
    if not condition:
        raise NotImplementedError(f"{what} is not supported")
