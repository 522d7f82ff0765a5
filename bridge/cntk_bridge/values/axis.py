"""Axis: a static axis by its index, or a dynamic one by its name."""

from __future__ import annotations

import itertools
import operator
from collections import defaultdict
from collections.abc import Iterator

from cntk_bridge.values.arguments import checked

_DYNAMIC, _ALL_STATIC, _UNKNOWN, _END_STATIC, _ALL = (2**31 - i for i in range(1, 6))
_SPECIAL = {_ALL_STATIC: "AllStaticAxes", _UNKNOWN: "UnknownAxes", _ALL: "AllAxes"}
_names_in_use: set[str] = set()
_suffixes: dict[str, Iterator[int]] = defaultdict(lambda: itertools.count(1))


class Axis:
    """A static axis, which is one of a sample's, or a dynamic axis: the batch or a sequence."""

    __slots__ = ("_index", "_name", "_ordered")

    @checked
    def __init__(self, which: int | str | None = None, isOrderedDynamicAxis: bool = True) -> None:
        """A static axis by its index, or a dynamic axis by its name.

        Args:
            which: An index, where 0 is the first axis and -1 the last; or a name. Dynamic axes of the same
                name are the same axis.
            isOrderedDynamicAxis: True for a sequence axis, and false for a batch axis.
        """
        if which is None:
            self._index = _DYNAMIC
            self._name = ""
            self._ordered = False
        elif isinstance(which, str):
            self._index = _DYNAMIC
            self._name = which
            self._ordered = bool(isOrderedDynamicAxis)
            _names_in_use.add(which)
        else:
            self._index = operator.index(which)
            self._name = _SPECIAL.get(self._index, f"staticAxisIdx={self._index}")
            self._ordered = self._index not in _SPECIAL

    @staticmethod
    def DefaultDynamicAxis() -> Axis:
        """The sequence axis that inputs have unless told otherwise."""
        return SEQUENCE

    @staticmethod
    def DefaultBatchAxis() -> Axis:
        """The axis along the sequences of a minibatch."""
        return BATCH

    @staticmethod
    def OperandSequenceAxis() -> Axis:
        """Stands for whichever sequence axis the operand has."""
        return OPERAND_SEQUENCE

    @staticmethod
    def AllStaticAxes() -> Axis:
        """All the axes of a sample."""
        return ALL_STATIC

    @staticmethod
    def AllAxes() -> Axis:
        """All static and dynamic axes."""
        return ALL

    @staticmethod
    def EndStaticAxis() -> Axis:
        """One beyond the last static axis."""
        return END_STATIC

    @staticmethod
    def DefaultInputVariableDynamicAxes() -> list[Axis]:
        """The sequence axis and the batch axis."""
        return [SEQUENCE, BATCH]

    @staticmethod
    def UnknownDynamicAxes() -> list[Axis]:
        """The dynamic axes of a placeholder that leaves them open."""
        return list(UNKNOWN_AXES)

    @staticmethod
    @checked
    def NewUniqueDynamicAxis(axisNamePrefix: str, isOrderedDynamicAxis: bool = True) -> Axis:
        """A dynamic axis with a name that no other has."""
        name = axisNamePrefix
        while name in _names_in_use:
            name = f"{axisNamePrefix}{next(_suffixes[axisNamePrefix])}"
        return Axis(name, isOrderedDynamicAxis)

    @property
    def key(self) -> tuple[int, str, bool]:
        """The three fields that a file holds. As in CNTK, equality ignores the last."""
        return self._index, self._name, self._ordered

    @property
    def Name(self) -> str:
        """The axis's name."""
        return self._name

    @property
    def IsStatic(self) -> bool:
        """Whether it is one axis of a sample."""
        return self._index != _DYNAMIC and self._index not in _SPECIAL

    @property
    def IsDynamic(self) -> bool:
        """Whether it is a batch or sequence axis."""
        return self._index == _DYNAMIC

    @property
    def IsOrdered(self) -> bool:
        """Whether positions along it have an order."""
        return self._ordered

    def IsBatchAxis(self) -> bool:
        """Whether it is a dynamic axis without an order, as the batch axis is."""
        return self.IsDynamic and not self._ordered

    def IsSequenceAxis(self) -> bool:
        """Whether it is a sequence axis."""
        return self.IsDynamic and self._ordered

    @checked
    def StaticAxisIndex(self, checkStaticAxis: bool = True) -> int:
        """The index of a static axis.

        Args:
            checkStaticAxis: If false, another kind of axis gives CNTK's code for that kind.

        Raises:
            ValueError: The axis is not static, and that is checked.
        """
        if checkStaticAxis and not self.IsStatic:
            raise ValueError(f"{self} is not a static axis.")
        return self._index

    def AsString(self) -> str:
        """A description, such as "Axis('defaultBatchAxis')"."""
        return f"Axis('{self._name}')"

    __repr__ = AsString

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Axis) and self._name == other._name and self._index == other._index

    def __hash__(self) -> int:
        return hash(self._name)


SEQUENCE = Axis("defaultDynamicAxis")
BATCH = Axis("defaultBatchAxis", False)
# A BrainScript model's sequence axis has no name, unless the model has several.
USUAL_SEQUENCES = (SEQUENCE, Axis(""))
OPERAND_SEQUENCE = Axis("__operandSequenceAxis")
ALL_STATIC, ALL, END_STATIC = Axis(_ALL_STATIC), Axis(_ALL), Axis(_END_STATIC)
UNKNOWN_AXES = (Axis(_UNKNOWN),)
