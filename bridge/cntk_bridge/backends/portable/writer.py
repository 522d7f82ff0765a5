"""Routines whose loops depend on their data. Each is written once, and printed by every back end."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol

from cntk_bridge.compiler.ir.dtypes import INT64, DType
from cntk_bridge.compiler.ir.extents import Extent
from cntk_bridge.compiler.ir.kernel import Call
from cntk_bridge.compiler.ir.opcodes import Opcode


class PortableWriter(Protocol):
    """Prints the work on one item. Values have Python's operators, `eq`, `ne`, `min`, `max` and `to`.

    Both operands of an operator have one type, and loop counters are int64. An array's elements are read
    and written by index; a cell's value by `get` and `set`.
    """

    @property
    def operands(self) -> list[Any]: ...

    @property
    def results(self) -> list[Any]: ...

    def length(self, extent: Extent) -> Any: ...

    def const(self, value: float, dtype: DType) -> Any: ...

    def cell(self, initial: Any) -> Any: ...

    def select(self, condition: Any, yes: Any, no: Any) -> Any: ...

    def function(self, op: Opcode, x: Any) -> Any:
        """exp, log or abs."""

    def when(self, condition: Any) -> AbstractContextManager[None]: ...

    def while_(self, condition: Callable[[], Any]) -> AbstractContextManager[None]: ...

    def loop(self, begin: Any, end: Any) -> AbstractContextManager[Any]: ...

    def spread(self, begin: Any, end: Any) -> AbstractContextManager[Any]:
        """A loop whose turns are dealt out to the item's team. Only there may a team write to arrays."""

    def meet(self) -> None:
        """Wait until the whole team has come this far, and can see what it wrote."""


class PortableRoutine(NamedTuple):
    """`write` prints the work on one item; there is an item for each row of the first operand.

    `cost` is the work for each element of its largest array, in elements of a simple loop.
    """

    write: Callable[[PortableWriter, Call, Any], None]
    cost: int
    team: bool = False


def whole(x: Any) -> Any:
    return x.to(INT64)
