"""NDShape: the static dimensions of a tensor."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable, Mapping, Sequence, Set
from enum import Enum
from typing import ClassVar, SupportsIndex

from cntk_bridge.compiler.ir.symbolic import Size
from cntk_bridge.values.arguments import checked

INFERRED, _UNKNOWN, FREE = -1, -2, -3
_UNSIGNED = 2**32
_FIRST_WRAPPED = _UNSIGNED + FREE  # C# passes the negative dimensions as unsigned numbers
_SYMBOLS = {INFERRED: "?", _UNKNOWN: "???", FREE: "*"}
_NOT_SHAPES = (bool, Enum, str, bytes, Mapping, Set)  # these would pass for a rank or a list


class NDShape(tuple[int, ...]):
    """The dimensions of an array or a sample, in column-major order: axis 0 varies fastest.

    In Python it is a tuple, and any list of integers can stand for it.

    Attributes:
        InferredDimension: A dimension that the first operation on the variable works out.
        FreeDimension: A dimension that may differ on every call.
    """

    __slots__ = ()
    InferredDimension: ClassVar[int] = INFERRED
    FreeDimension: ClassVar[int] = FREE

    def __new__(cls, dimensions: Iterable[int] | int = (), dimension: int = INFERRED) -> NDShape:
        """A shape from its dimensions, or from a number of axes and one dimension for them all."""
        if dimension != INFERRED and isinstance(dimensions, Iterable):
            raise TypeError(f"NDShape takes a list of dimensions alone, without {dimension!r}.")
        if type(dimensions) is list or type(dimensions) is tuple:
            for length in dimensions:
                if type(length) is not int or not 0 <= length < _FIRST_WRAPPED:
                    break
            else:  # plain lengths, as nearly all are, need no conversion
                return tuple.__new__(cls, dimensions)
        elif isinstance(dimensions, NDShape):
            return dimensions
        elif isinstance(dimensions, _NOT_SHAPES) or not isinstance(dimensions, Iterable | SupportsIndex):
            raise TypeError(f"A shape is a list of dimensions, not {dimensions!r}.")
        elif not isinstance(dimensions, Iterable):
            if dimensions < 0:
                raise ValueError(f"A shape cannot have {dimensions} axes.")
            dimensions = [dimension] * dimensions
        shape = tuple.__new__(cls, map(_dimension, dimensions))
        if _UNKNOWN in shape and len(shape) > 1:
            raise ValueError(f"{_UNKNOWN} is not a valid dimension.")
        return shape

    @staticmethod
    def CreateNDShape(dimensions: Iterable[int]) -> NDShape:
        """The shape with these dimensions."""
        if not hasattr(dimensions, "__iter__"):  # a number alone would be taken for a rank
            raise TypeError(f"A shape is a list of dimensions, not {dimensions!r}.")
        return NDShape(dimensions)

    @staticmethod
    @checked
    def CSharp_SizeTVector_AddExt(vectorSizeT: list[int], dim: int) -> None:
        """Append a dimension to a vector of unsigned numbers, where -1, -2 and -3 are the largest ones."""
        vectorSizeT.append(dim % _UNSIGNED)

    @staticmethod
    def Unknown() -> NDShape:
        """A shape of which not even the rank is known yet."""
        return UNKNOWN_SHAPE

    @property
    def Rank(self) -> int:
        """The number of axes."""
        return len(self)

    @property
    def Dimensions(self) -> list[int]:
        """The length of each axis."""
        return list(self)

    @property
    def IsUnknown(self) -> bool:
        """Whether this is `NDShape.Unknown()`."""
        return self == (_UNKNOWN,)

    @property
    def HasInferredDimension(self) -> bool:
        """Whether a dimension is still to be worked out."""
        return INFERRED in self

    @property
    def HasFreeDimension(self) -> bool:
        """Whether a dimension may differ on every call."""
        return FREE in self

    @property
    def HasUnboundDimension(self) -> bool:
        """Whether a dimension is inferred or free."""
        return INFERRED in self or FREE in self

    @property
    def TotalSize(self) -> int:
        """The number of elements.

        Raises:
            RuntimeError: A dimension is inferred or free, or the shape is unknown.
        """
        if self and min(self) < 0:
            raise RuntimeError(f"The size of shape {self} is not known.")
        return math.prod(self)

    def IsScalar(self) -> bool:
        """Whether the shape is [] or [1]."""
        return self in ((), (1,))

    def AppendShape(self, shape: Iterable[int]) -> NDShape:
        """This shape's axes, followed by another's."""
        return NDShape((*self, *NDShape.CreateNDShape(shape)))

    @checked
    def SubShape(self, beginAxisId: int = 0, endAxisId: int | None = None) -> NDShape:
        """The axes from `beginAxisId` up to, but not including, `endAxisId`.

        Raises:
            ValueError: They are not a range of this shape's axes.
        """
        end = len(self) if endAxisId is None else endAxisId
        if not 0 <= beginAxisId <= end <= len(self):
            raise ValueError(f"Axes {beginAxisId} to {end} are not within shape {self}.")
        return NDShape(self[beginAxisId:end])

    def AsString(self) -> str:
        """The dimensions as text, such as "[300 x 6000]"."""
        return f"[{' x '.join('*' if isinstance(n, Size) else _SYMBOLS.get(n, str(n)) for n in self)}]"

    __str__ = AsString

    def __repr__(self) -> str:
        return f"NDShape({list(self)})"


def _dimension(value: SupportsIndex) -> int:
    if isinstance(value, Size):  # a free dimension, while a graph is being lowered
        return value
    if isinstance(value, bool | Enum) or not hasattr(value, "__index__"):
        raise TypeError(f"A dimension must be a whole number, not {value!r}.")
    length = operator.index(value)
    if length < FREE:
        raise ValueError(f"{length} is not a valid dimension.")
    return length - _UNSIGNED if _FIRST_WRAPPED <= length < _UNSIGNED else length


UNKNOWN_SHAPE = NDShape([_UNKNOWN])


_MOST_AXES = 32


def checked_shape(dimensions: Sequence[int]) -> NDShape:
    """A shape that was read from a file, which is refused if it has too many axes."""
    if len(dimensions) > _MOST_AXES:
        raise ValueError(f"it has a shape of {len(dimensions)} axes")
    return NDShape(dimensions)
