"""CNTK's vectors, pairs and maps, so that a port from C# can keep its lines.

They are lists and dicts with C#'s members added. Plain lists, tuples and dicts serve just as well, and
are what the package returns.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, MutableSequence
from typing import Any, ClassVar, Generic, Self, TypeVar, overload

from numpy.typing import NDArray

from cntk_bridge.api.function import Function
from cntk_bridge.api.parameter import Constant, Parameter
from cntk_bridge.api.variable import Variable
from cntk_bridge.readers.config import StreamConfiguration
from cntk_bridge.readers.streams import MinibatchData, StreamInformation
from cntk_bridge.readers.unsupported import HTKFeatureConfiguration
from cntk_bridge.training.learners.base import Learner
from cntk_bridge.training.progress_writer import ProgressWriter
from cntk_bridge.values.arguments import checked, dispatched
from cntk_bridge.values.axis import Axis
from cntk_bridge.values.device import DeviceDescriptor
from cntk_bridge.values.dictionary.types import CNTKDictionary, DictionaryValue
from cntk_bridge.values.value import Value
from cntk_bridge.values.view import NDArrayView

__all__ = [
    "AxisVector",
    "BoolVector",
    "CharVector",
    "ConstantVector",
    "DeviceDescriptorVector",
    "DictionaryVector",
    "DoubleVector",
    "DoubleVectorVector",
    "FloatVector",
    "FloatVectorVector",
    "FunctionPtrVector",
    "HTKFeatureConfigurationVector",
    "IntVector",
    "LearnerVector",
    "NDArrayViewPtrVector",
    "PairDoubleDouble",
    "PairFloatFloat",
    "PairIntInt",
    "PairNDArrayViewPtrNDArrayViewPtr",
    "PairSizeTDouble",
    "PairSizeTInt",
    "PairSizeTSizeT",
    "ParameterVector",
    "ProgressWriterVector",
    "SizeTVector",
    "SizeTVectorVector",
    "StreamConfigurationVector",
    "StringVector",
    "UnorderedMapParameterNDArrayViewPtr",
    "UnorderedMapStreamInformationMinibatchData",
    "UnorderedMapStreamInformationPairNDArrayViewPtrNDArrayViewPtr",
    "UnorderedMapStringDictionaryValue",
    "UnorderedMapVariableMinibatchData",
    "UnorderedMapVariableValuePtr",
    "UnorderedMapVariableVariable",
    "UnsignedCharVector",
    "VariablePair",
    "VariablePairVector",
    "VariableVector",
    "VectorPairSizeTDouble",
]

_T = TypeVar("_T")
_U = TypeVar("_U")


def _span(index: int, count: int, size: int) -> slice:
    if index < 0 or count < 0 or index + count > size:
        raise IndexError(f"{count} element(s) from position {index} on are not within a length of {size}.")
    return slice(index, index + count)


def _two_elements(arguments: tuple[Any, ...], subject: str) -> tuple[Any, Any]:
    match arguments:
        case (first, second) | ((first, second),):
            return first, second
    raise TypeError(f"{subject} two arguments, or one pair of them, not {arguments!r}.")


class _Vector(list[_T]):
    """A list with the members of CNTK's vectors. It is made from elements, or empty from a capacity."""

    IsFixedSize = IsReadOnly = IsSynchronized = False
    Capacity = 0  # may be set, and means nothing to a list

    @checked
    def __init__(self, c: Iterable[_T] | int = ()) -> None:
        super().__init__(c if isinstance(c, Iterable) else ())

    @property
    def Count(self) -> int:
        """The number of elements."""
        return len(self)

    @classmethod
    def Repeat(cls, value: _T, count: int) -> Self:
        """A vector that holds one element several times."""
        _span(0, count, count)  # refuses a negative count
        return cls([value] * count)

    def Add(self, x: _T) -> None:
        """Append an element."""
        self.append(x)

    @checked
    def AddRange(self, values: Iterable[_T]) -> None:
        """Append elements."""
        self.extend(values)

    def Insert(self, index: int, x: _T) -> None:
        """Insert an element before a position."""
        self.InsertRange(index, [x])

    @checked
    def InsertRange(self, index: int, values: Iterable[_T]) -> None:
        """Insert elements before a position."""
        self[_span(index, 0, len(self))] = values

    @checked
    def GetRange(self, index: int, count: int) -> Self:
        """A copy of a range."""
        return type(self)(self[_span(index, count, len(self))])

    def SetRange(self, index: int, values: list[_T]) -> None:
        """Overwrite the elements from a position on. The vector does not grow."""
        self[_span(index, len(values), len(self))] = values

    def RemoveAt(self, index: int) -> None:
        """Remove the element at a position."""
        self.RemoveRange(index, 1)

    @checked
    def RemoveRange(self, index: int, count: int) -> None:
        """Remove a range."""
        del self[_span(index, count, len(self))]

    def Remove(self, value: _T) -> bool:
        """Remove the first equal element, and say whether there was one."""
        found = value in self
        if found:
            self.remove(value)
        return found

    def Clear(self) -> None:
        """Remove every element."""
        self.clear()

    @checked
    def Reverse(self, index: int = 0, count: int | None = None) -> None:
        """Reverse the vector, or a range of it, in place."""
        span = _span(index, len(self) - index if count is None else count, len(self))
        self[span] = self[span][::-1]

    def Contains(self, value: _T) -> bool:
        """Whether an equal element is present."""
        return value in self

    def IndexOf(self, value: _T) -> int:
        """The position of the first equal element, or -1."""
        return self.index(value) if value in self else -1

    def LastIndexOf(self, value: _T) -> int:
        """The position of the last equal element, or -1."""
        return max((i for i, element in enumerate(self) if element == value), default=-1)

    @overload
    def CopyTo(self, array: MutableSequence[_T] | NDArray[Any], arrayIndex: int = 0) -> None:
        self.CopyTo(0, array, arrayIndex, len(self))

    @overload
    def CopyTo(
        self, index: int, array: MutableSequence[_T] | NDArray[Any], arrayIndex: int, count: int
    ) -> None:
        array[_span(arrayIndex, count, len(array))] = self.GetRange(index, count)

    @dispatched
    def CopyTo(self, *arguments: Any, **named: Any) -> Any:
        """Copy all the elements, or a range of them, to a position in a list or an array."""

    def GetEnumerator(self) -> Iterator[_T]:
        """An iterator over the elements."""
        return iter(self)


class _Pair(list[Any], Generic[_T, _U]):
    """Two elements, which can be changed. It is made from both, from another pair, or from nothing."""

    _zero: ClassVar[int | None] = 0

    @overload
    def __init__(self) -> None: ...

    @overload
    def __init__(self, first: _T, second: _U, /) -> None: ...

    @overload
    def __init__(self, pair: tuple[_T, _U] | _Pair[_T, _U], /) -> None: ...

    def __init__(self, *elements: Any) -> None:
        super().__init__(
            _two_elements(elements, "A pair is made from") if elements else [self._zero, self._zero]
        )

    @property
    def first(self) -> _T:
        """The first element."""
        element: _T = self[0]
        return element

    @first.setter
    def first(self, element: _T) -> None:
        self[0] = element

    @property
    def second(self) -> _U:
        """The second element."""
        element: _U = self[1]
        return element

    @second.setter
    def second(self, element: _U) -> None:
        self[1] = element


class _ObjectPair(_Pair[_T | None, _T | None]):
    """Two objects, each None unless it is given."""

    _zero = None


class _Map(dict[_T, _U]):
    """A dict with the members of CNTK's maps. An entry is a tuple of key and value."""

    IsReadOnly = False

    @property
    def Count(self) -> int:
        """The number of entries."""
        return len(self)

    @property
    def Keys(self) -> list[_T]:
        """A copy of the keys."""
        return list(self)

    @property
    def Values(self) -> list[_U]:
        """A copy of the values."""
        return list(self.values())

    @overload
    def Add(self, key: _T, val: _U, /) -> None: ...

    @overload
    def Add(self, entry: tuple[_T, _U], /) -> None: ...

    def Add(self, *entry: Any) -> None:
        """Add an entry.

        Raises:
            ValueError: The map has the key already.
        """
        key, value = _two_elements(entry, "Add takes")
        if key in self:
            raise ValueError(f"The map already has the key {key!r}.")
        self[key] = value

    def ContainsKey(self, key: _T) -> bool:
        """Whether the key is present."""
        return key in self

    def Contains(self, item: tuple[_T, _U]) -> bool:
        """Whether the key is present with this value."""
        return item in self.items()

    def TryGetValue(self, key: _T) -> tuple[bool, _U | None]:
        """Whether the key is present, and its value."""
        return key in self, self.get(key)

    def Remove(self, key: _T | tuple[_T, _U]) -> bool:
        """Remove a key, or an entry, and say whether it was present."""
        if isinstance(key, tuple):
            return self.Contains(key) and self.Remove(key[0])
        found = key in self
        self.pop(key, None)
        return found

    def Clear(self) -> None:
        """Remove every entry."""
        self.clear()

    def empty(self) -> bool:
        """Whether there are no entries."""
        return not self

    def CopyTo(self, array: MutableSequence[tuple[_T, _U]], arrayIndex: int = 0) -> None:
        """Copy the entries to a position in a list."""
        array[_span(arrayIndex, len(self), len(array))] = self.items()

    def GetEnumerator(self) -> Iterator[tuple[_T, _U]]:
        """An iterator over the entries."""
        return iter(self.items())


# Like C#'s, these names fix only the types of the elements.
PairDoubleDouble = _Pair[float, float]
PairFloatFloat = _Pair[float, float]
PairIntInt = _Pair[int, int]
PairNDArrayViewPtrNDArrayViewPtr = _ObjectPair[NDArrayView]
PairSizeTDouble = _Pair[int, float]
PairSizeTInt = _Pair[int, int]
PairSizeTSizeT = _Pair[int, int]
VariablePair = _ObjectPair[Variable]

AxisVector = _Vector[Axis]
BoolVector = _Vector[bool]
CharVector = _Vector[str]
ConstantVector = _Vector[Constant]
DeviceDescriptorVector = _Vector[DeviceDescriptor]
DictionaryVector = _Vector[CNTKDictionary]
DoubleVector = _Vector[float]
DoubleVectorVector = _Vector[DoubleVector]
FloatVector = _Vector[float]
FloatVectorVector = _Vector[FloatVector]
FunctionPtrVector = _Vector[Function]
HTKFeatureConfigurationVector = _Vector[HTKFeatureConfiguration]
IntVector = _Vector[int]
LearnerVector = _Vector[Learner]
NDArrayViewPtrVector = _Vector[NDArrayView]
ParameterVector = _Vector[Parameter]
ProgressWriterVector = _Vector[ProgressWriter]
SizeTVector = _Vector[int]
SizeTVectorVector = _Vector[SizeTVector]
StreamConfigurationVector = _Vector[StreamConfiguration]
StringVector = _Vector[str]
UnsignedCharVector = _Vector[int]
VariablePairVector = _Vector[VariablePair]
VariableVector = _Vector[Variable | Function]
VectorPairSizeTDouble = _Vector[PairSizeTDouble]

UnorderedMapParameterNDArrayViewPtr = _Map[Parameter, NDArrayView]
UnorderedMapStreamInformationMinibatchData = _Map[StreamInformation, MinibatchData]
UnorderedMapStreamInformationPairNDArrayViewPtrNDArrayViewPtr = _Map[
    StreamInformation, PairNDArrayViewPtrNDArrayViewPtr | None
]
UnorderedMapStringDictionaryValue = _Map[str, DictionaryValue]
UnorderedMapVariableMinibatchData = _Map[Variable, MinibatchData]
UnorderedMapVariableValuePtr = _Map[Variable, Value | None]
UnorderedMapVariableVariable = _Map[Variable, Variable]
