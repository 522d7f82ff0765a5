import pytest

from cntk_bridge import Axis, CNTKLib, DataType, Variable
from tests.support.scenarios import BATCH, SEQUENCE, STATIC, Operand, operation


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
    "axis", [Axis(2), Axis(-3), Axis.DefaultDynamicAxis(), Axis.DefaultBatchAxis(), 0], ids=str
)
def test_a_bad_axis_names_the_operation_and_the_operand(axis):
    with pytest.raises(ValueError, match=r"'total'.*'x'.*\[3 x 2\]"):
        CNTKLib.ReduceSum(Variable.InputVariable([3, 2], DataType.Float, "x"), axis, "total")
