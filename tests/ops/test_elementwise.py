import math

import numpy as np
import pytest

from tests.support.scenarios import BATCH, SEQUENCE, STATIC, Operand, operation, throws

INF, NAN = math.inf, math.nan
EDGES = [0, -0.0, 1, -1, 2, -2, 0.5, -1.5, 3, 1e-30, 1e18, INF, -INF, NAN]


def op(name):
    return lambda api, *operands: getattr(api.CNTKLib, name)(*operands)


@pytest.mark.parametrize("name", ["Negate", "Log", "Reciprocal", "Square", "Alias"])
def test_unary_at_the_edges(same_as_cntk, name):
    x = Operand([len(EDGES)], data=EDGES)
    same_as_cntk(operation(op(name), x, lengths=[1]), elementwise=True)


@pytest.mark.parametrize(
    "name", ["Plus", "Minus", "ElementTimes", "ElementDivide", "Pow", "ElementMin", "ElementMax"]
)
def test_binary_at_the_edges(same_as_cntk, name):
    edges = [0, 1, -1, -2, 0.5, 3, INF, NAN]
    left, right = np.repeat(edges, len(edges)), np.tile(edges, len(edges))
    operands = (Operand([len(x)], data=x) for x in (left, right))
    same_as_cntk(operation(op(name), *operands, lengths=[1]), elementwise=True)


@pytest.mark.parametrize("name", ["Less", "Greater"])
def test_comparisons(same_as_cntk, name):
    edges = [0, -0.0, 1, -INF, NAN]
    left, right = (Operand(shape, data=edges, gradient=False) for shape in ([5, 1], [1, 5]))
    same_as_cntk(operation(op(name), left, right, lengths=[1]), tolerance=0)


@pytest.mark.parametrize(
    ("left", "right"),
    [([3], [3, 2]), ([3, 1, 2], [1, 5]), ([], [17]), ([1, 1], []), ([2, 1, 3, 1], [1, 2, 1, 2])],
    ids=str,
)
def test_broadcasting(same_as_cntk, left, right):
    same_as_cntk(operation(op("ElementTimes"), left, right))


@pytest.mark.parametrize(
    "axes",
    [(SEQUENCE, BATCH), (BATCH, SEQUENCE), (STATIC, SEQUENCE), (BATCH, STATIC), (STATIC, STATIC)],
    ids=str,
)
def test_mixed_dynamic_axes(same_as_cntk, axes):
    left, right = Operand([3, 2], axes[0]), Operand([3], axes[1], low=0.5)
    same_as_cntk(operation(op("Pow"), right, left, lengths=[3, 3]))


@pytest.mark.parametrize("name", ["Pow", "ElementDivide"])
def test_double(same_as_cntk, name):
    def build(api, a, b):
        return api.CNTKLib.Log(op(name)(api, a, b))

    operands = Operand([5, 1], low=0.1), Operand([5, 2], low=0.1)
    same_as_cntk(operation(build, *operands, dtype=np.float64), tolerance=1e-12)


def test_select(same_as_cntk):
    condition = Operand([5], data=[0, 1, -2, NAN, -0.0, 0, 1e-30], gradient=False)
    same_as_cntk(operation(op("ElementSelect"), condition, [5, 2], Operand([1, 2], STATIC)))


def test_no_gradient_passes_a_stop_or_a_comparison(same_as_cntk):
    def build(api, x, y):
        lib = api.CNTKLib
        return lib.ElementTimes(lib.StopGradient(x), lib.Plus(lib.Plus(x, y), lib.Less(x, y)))

    same_as_cntk(operation(build, [3], [3]))


def test_shapes_that_do_not_broadcast(same_as_cntk):
    def scenario(api, device):
        def add(left, right):
            return api.CNTKLib.Plus(
                *(api.Variable.InputVariable(x, api.DataType.Float) for x in (left, right))
            )

        pairs = ([2], [3, 2]), ([3], [3, 2]), ([2, 3], [2, 2])
        return [throws(lambda pair=pair: add(*pair).Output.Shape) for pair in pairs]

    assert same_as_cntk(scenario) == [True, False, True]
