"""Short forms for testing operations."""

import pytest

from cntk_bridge import DataType, Variable
from tests.support.scenarios import BATCH, Operand, operation


class Short:
    """CNTKLib's functions, `Axis` and the special axes of either implementation, as one namespace."""

    def __init__(self, api):
        self.api = api

    def __getattr__(self, name):
        if name.endswith(("Axes", "BatchAxis", "StaticAxis")) and name != "TransposeAxes":
            return getattr(self.api.Axis, name)()
        return getattr(self.api if name in ("Axis", "DataType", "PaddingMode") else self.api.CNTKLib, name)

    def axes(self, *indices):
        return [*map(self.api.Axis, indices)]


def short(formula):
    """A `build` for `operation`, from a function of a `Short` and the operands."""
    return lambda api, *operands: formula(Short(api), *operands)


def scenario_of(formula, *operands, **settings):
    return operation(short(formula), *operands, **settings)


def cases(**named):
    """Runs a test for each named (formula, operand, ...), which it gets as `case`."""
    return pytest.mark.parametrize("case", named.values(), ids=named.keys())


def fixed(shape, data=None, axes=BATCH, **settings):
    """An operand that gets no gradient."""
    return Operand(shape, axes, data, gradient=False, **settings)


def variable(shape, name="x"):
    return Variable.InputVariable(shape, DataType.Float, name)
