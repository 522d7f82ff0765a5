import math

import numpy as np
import pytest

import cntk_bridge
from cntk_bridge import Axis, CNTKLib, DataType, Variable
from tests.support.formulas import cases, fixed, scenario_of, short, variable
from tests.support.scenarios import BATCH, SEQUENCE, STATIC, Operand, operation
from tests.support.slopes import agree, slopes


@pytest.mark.parametrize(
    ("shape", "axis"), [([2, 3, 4], 0), ([2, 3, 4], 1), ([2, 3, 4], -1), ([1, 1], 1), ([131], 0)], ids=str
)
def test_static_axis(same_as_cntk, shape, axis):
    same_as_cntk(operation(lambda api, x: api.CNTKLib.ReduceSum(x, api.Axis(axis)), shape))


@pytest.mark.parametrize(
    ("axis", "axes"),
    [
        ("AllStaticAxes", SEQUENCE),
        ("AllStaticAxes", STATIC),
        ("AllAxes", SEQUENCE),
        ("DefaultBatchAxis", BATCH),
    ],
)
def test_special_axis(same_as_cntk, axis, axes):
    def build(api, x):
        return api.CNTKLib.ReduceSum(x, getattr(api.Axis, axis)())

    same_as_cntk(operation(build, Operand([3, 2], axes)))


def test_a_sum_over_the_batch_feeds_back_into_each_sample(same_as_cntk):
    def build(api, x):
        return api.CNTKLib.ElementTimes(x, api.CNTKLib.ReduceSum(x, api.Axis.DefaultBatchAxis()))

    same_as_cntk(operation(build, [3], lengths=[1] * 5))


@pytest.mark.parametrize(
    "axis", [Axis(2), Axis(-3), Axis.DefaultDynamicAxis(), Axis.DefaultBatchAxis()], ids=str
)
def test_a_bad_axis_names_the_operation_and_the_operand(axis):
    with pytest.raises(ValueError, match=r"'total'.*'x'.*\[3 x 2\]"):
        CNTKLib.ReduceSum(Variable.InputVariable([3, 2], DataType.Float, "x"), axis, "total")


KINDS = ["Sum", "Mean", "Max", "Min", "Prod", "LogSum"]


@pytest.mark.parametrize("kind", KINDS[1:])
def test_each_kind_along_every_sort_of_axis(same_as_cntk, kind):
    def formula(c, x):
        axes = [*c.axes(0, -1), c.AllStaticAxes, c.DefaultBatchAxis, c.AllAxes]
        results = [getattr(c, f"Reduce{kind}")(x, axis) for axis in axes]
        return c.Combine([c.Sum(results), *results])

    same_as_cntk(scenario_of(formula, Operand([5, 2], low=0.5, high=1.5)))


@pytest.mark.parametrize("kind", [*KINDS, "L1", "L2", "SumSquare"])
def test_several_axes_without_keeping_them(same_as_cntk, kind):
    def formula(c, x):
        return getattr(c, f"Reduce{kind}")(x, c.axes(-1, 0), False)

    same_as_cntk(
        scenario_of(formula, Operand([3, 1, 2, 2], SEQUENCE), lengths=[1, 3], dtype=np.float64), 1e-10
    )


@cases(
    with_the_batch=(lambda c, x: c.ReduceMean(x, [c.Axis(0), c.DefaultBatchAxis]), [3, 2]),
    kept=(lambda c, x: c.ReduceL2(x, c.axes(1)), [3, 2]),
    listed_special_axis=(lambda c, x: c.ReduceMax(x, [c.AllStaticAxes]), [3, 2]),
    ragged_mean=(lambda c, x: c.ReduceMean(x, c.AllAxes), Operand([3], SEQUENCE)),
    tied_maxima=(lambda c, x: c.ReduceMax(x, c.Axis(0)), Operand([4], data=[1, 3, 3, 0])),
    large_log_sum=(
        lambda c, x: c.ReduceLogSum(x, c.Axis(0)),
        Operand([3], data=[100, 101, -math.inf, -99, -100]),
    ),
)
def test_special_cases(same_as_cntk, case):
    same_as_cntk(scenario_of(*case, lengths=[2, 1, 3]))


@pytest.mark.parametrize("name", ["Argmax", "Argmin"])
def test_the_first_extreme_is_chosen(same_as_cntk, name):
    def formula(c, x):
        return c.Combine([getattr(c, name)(x, axis) for axis in (*c.axes(0, 1), c.AllStaticAxes)])

    same_as_cntk(scenario_of(formula, fixed([19, 3], [0, 2, -1, 2, 1, -1, 0])), tolerance=0)


def test_argmax_over_the_batch(device):
    scenario = scenario_of(lambda c, x: c.Argmax(x, c.DefaultBatchAxis), fixed([2], [0, 5, 1, 2, 7, 5]))
    assert scenario(cntk_bridge, device)["outputs"][0].tolist() == [2, 0]


def test_the_gradient_of_a_product_at_zero(device):
    build = short(lambda c, x: c.ReduceProd(x, c.Axis(0)))
    assert agree(slopes(build, Operand([3], data=[0, 2, 3, 0, 0, 1, 1, 2, 3]), device=device))


def test_dropping_axes_beside_a_free_one():
    assert CNTKLib.ReduceSum(variable([-3, 2, -3]), [Axis(1)], False).Output.Shape == (-3, -3)
    assert CNTKLib.ReduceSum(variable([4, 2]), Axis(1), False).Output.Shape == (4,)


@pytest.mark.parametrize("keep", [True, False])
def test_a_bad_axis_in_a_list(keep):
    with pytest.raises(ValueError, match=r"ReduceL1.*'x'.*\[3 x 2\].*axis 4"):
        CNTKLib.ReduceL1(variable([3, 2]), [Axis(0), Axis(4)], keep)
