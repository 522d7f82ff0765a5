"""Python's operators on an operand, for blocks whose formula is shared with NumPy or with `ops/`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from cntk_bridge.api.function import Function, as_function
from cntk_bridge.api.functions import elementwise as lib
from cntk_bridge.api.parameter import Constant
from cntk_bridge.api.variable import Operand
from cntk_bridge.values.device import CPU
from cntk_bridge.values.types import DataType


@dataclass(frozen=True)
class Formula:
    """Every operator works on each element. A number becomes a constant of the type `dtype`."""

    operand: Operand
    dtype: DataType

    @property
    def function(self) -> Function:
        return as_function(self.operand)

    def then(self, function: Callable[..., Operand], *others: Formula | float) -> Formula:
        operands = (x.operand if isinstance(x, Formula) else Constant((), self.dtype, x, CPU) for x in others)
        return Formula(function(self.operand, *operands), self.dtype)

    def __add__(self, other: Formula | float) -> Formula:
        return self.then(lib.Plus, other)

    def __sub__(self, other: Formula | float) -> Formula:
        return self.then(lib.Minus, other)

    def __rsub__(self, other: float) -> Formula:
        return -self + other

    def __mul__(self, other: Formula | float) -> Formula:
        return self.then(lib.ElementTimes, other)

    def __truediv__(self, other: Formula | float) -> Formula:
        return self * (1 / other)

    def __rtruediv__(self, other: float) -> Formula:
        inverse = self.then(lib.Reciprocal)
        return inverse if other == 1 else inverse * other

    def __floordiv__(self, other: float) -> Formula:
        return (self if other == 1 else self / other).then(lib.Floor)

    def __neg__(self) -> Formula:
        return self.then(lib.Negate)

    def __abs__(self) -> Formula:
        return self.then(lib.Abs)

    def __lt__(self, other: Formula | float) -> Formula:
        return self.then(lib.Less, other)

    def __gt__(self, other: Formula | float) -> Formula:
        return self.then(lib.Greater, other)

    def clip(self, low: Formula | float, high: Formula | float) -> Formula:
        return self.then(lib.Clip, low, high)

    __radd__ = __add__
    __rmul__ = __mul__
