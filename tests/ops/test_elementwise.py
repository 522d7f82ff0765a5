import math

import numpy as np
import pytest

from cntk_bridge import CNTKLib, DataType
from tests.support.formulas import cases, fixed, scenario_of, variable
from tests.support.scenarios import BATCH, SEQUENCE, STATIC, Operand, operation, throws
from tests.support.slopes import agree, slopes

INF, NAN = math.inf, math.nan
EDGES = [0, -0.0, 1, -1, 2, -2, 0.5, -1.5, 3, 1e-30, 1e18, INF, -INF, NAN]


def op(name):
    return lambda api, *operands: getattr(api.CNTKLib, name)(*operands)


@pytest.mark.parametrize("name", ["Negate", "Log", "Reciprocal", "Square", "Alias", "Exp", "Sqrt", "Abs"])
def test_unary_at_the_edges(same_as_cntk, name):
    x = Operand([len(EDGES)], data=EDGES)
    same_as_cntk(operation(op(name), x, lengths=[1]), absolute=0)


@pytest.mark.parametrize(
    "name", ["Plus", "Minus", "ElementTimes", "ElementDivide", "Pow", "ElementMin", "ElementMax"]
)
def test_binary_at_the_edges(same_as_cntk, name):
    edges = [0, 1, -1, -2, 0.5, 3, INF, NAN]
    left, right = np.repeat(edges, len(edges)), np.tile(edges, len(edges))
    operands = (Operand([len(x)], data=x) for x in (left, right))
    same_as_cntk(operation(op(name), *operands, lengths=[1]), absolute=0)


@pytest.mark.parametrize(
    "name",
    [
        "Less",
        "Greater",
        "LessEqual",
        "GreaterEqual",
        "Equal",
        "NotEqual",
        "ElementAnd",
        "ElementOr",
        "ElementXor",
    ],
)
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
    same_as_cntk(operation(build, *operands, dtype=np.float64))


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


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("names", "limit"),
    [("Sin Cos Atan Sinh Cosh Asinh Exp", 7), ("Asin Acos Atanh", 0.99)],
    ids=["wide", "unit"],
)
def test_smooth_functions(same_as_cntk, names, limit, dtype):
    def formula(c, *operands):
        return c.Splice(
            [getattr(c, name)(x) for name, x in zip(names.split(), operands, strict=True)], c.Axis(0)
        )

    operands = [Operand([9], low=-limit, high=limit) for _ in names.split()]
    same_as_cntk(scenario_of(formula, *operands, lengths=[1], dtype=dtype), absolute=0)


def test_tan_has_cntks_values_and_the_true_gradient(same_as_cntk, device):
    same_as_cntk(operation(op("Tan"), fixed([9], low=-7, high=7)), absolute=0)
    assert agree(slopes(op("Tan"), Operand([9], low=-1.2, high=1.2), device=device))


@pytest.mark.parametrize("name", ["Floor", "Ceil", "Round", "ElementNot", "ZerosLike", "OnesLike"])
def test_steps_at_the_edges(same_as_cntk, name):
    edges = [*EDGES, -0.5, 1.5, 2.5, 0.49]
    same_as_cntk(operation(op(name), fixed([len(edges)], edges), lengths=[1]), tolerance=0)


def test_log_add_exp_neither_overflows_nor_drops_a_small_term(same_as_cntk):
    left, right = [0, 1000, -1000, 0, 0, -INF, 3, 0], [0, 999, -1000, -20, -5, 2, 3.5, -4]
    scenario = operation(op("LogAddExp"), Operand([8], data=left), Operand([8], data=right), lengths=[1])
    same_as_cntk(scenario, absolute=0)


@cases(
    clip=(
        lambda c, *x: c.Clip(*x),
        Operand([5, 2], data=[-2, -1, 0, 1, 2]),
        fixed([], [-1]),
        fixed([1, 2], [1, 0], STATIC),
    ),
    clip_broadcasts=(lambda c, *x: c.Clip(*x), [3], Operand([3, 2], high=0), Operand([1], STATIC, low=0)),
    log_add_exp=(lambda c, *x: c.LogAddExp(*x), Operand([3, 1], SEQUENCE), Operand([1, 2], STATIC)),
    sum=(lambda c, x, y: c.Sum([x, y, x]), [3], [3, 2]),
    sum_of_one=(lambda c, x: c.Sum([x]), [3]),
    mean=(lambda c, *x: c.Mean(x), [3], [3, 2], Operand([1], STATIC)),
    constant_like=(lambda c, x: c.ElementTimes(x, c.ConstantLike(x, 2.5)), Operand([2, 3], SEQUENCE)),
    cast=(lambda c, x: c.Cast(c.Sin(c.Cast(x, c.DataType.Double)), c.DataType.Float), [3]),
    widened=(lambda c, x: c.Cast(x, c.DataType.Double), fixed([3])),
)
def test_several_operands_and_conversions(same_as_cntk, case):
    same_as_cntk(scenario_of(*case, lengths=[2, 1, 3]))


def test_bad_lists_and_types():
    with pytest.raises(ValueError, match=r"Sum.*empty"):
        CNTKLib.Sum([])
    with pytest.raises(TypeError, match="Mean: operands must be a list"):
        CNTKLib.Mean(variable([2]))
    with pytest.raises(ValueError, match=r"Mean.*'a'.*\[2\].*'b'.*\[3\]"):
        CNTKLib.Mean([variable([2], "a"), variable([3], "b")])
    with pytest.raises(NotImplementedError, match="Float16"):
        CNTKLib.Cast(variable([2]), DataType.Float16)
