import math

import numpy as np
import pytest

import cntk_bridge
from tests.support.formulas import Short, cases, fixed, scenario_of, variable
from tests.support.scenarios import (
    SEQUENCE,
    STATIC,
    Operand,
    numbers,
    parameter,
)

INDICES = fixed([2], [0, 3, 1, 1, 2.7, 3])


@cases(
    gather=(lambda c, *x: c.GatherOp(*x), INDICES, Operand([9, 4], STATIC)),
    gather_by_step=(lambda c, *x: c.GatherOp(*x), fixed([], [3, 0, 3], SEQUENCE), Operand([3, 2, 4], STATIC)),
    gather_along_axis=(lambda c, *x: c.GatherOp(*x, c.Axis(0)), INDICES, Operand([4, 3, 2], STATIC)),
    gather_a_matrix=(
        lambda c, *x: c.GatherOp(*x, c.Axis(1)),
        fixed([2, 3], [0, 1, 2, 1]),
        Operand([4, 3, 2], STATIC),
    ),
    top=(lambda c, x: c.TopK(x, 3), Operand([9, 2], SEQUENCE)),
    top_along_axis=(lambda c, x: c.TopK(x, 2, c.Axis(1)), [3, 5, 2]),
    top_one=(lambda c, x: c.TopK(x, 1, "best"), Operand([4], STATIC)),
    sorted=(lambda c, x: c.TopK(x, 40), [40]),
    tall_eye=(lambda c, x: c.EyeLike(x, False), fixed([4, 2], axes=STATIC)),
    wide_eye=(lambda c, x: c.EyeLike(x, False), fixed([2, 4], axes=STATIC)),
    batch_eye=(lambda c, x: c.EyeLike(x, True), fixed([2])),
)
def test_values_and_gradients(same_as_cntk, case):
    same_as_cntk(scenario_of(*case, lengths=[2, 1, 3]))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_top_k_of_a_long_axis_takes_the_first_of_equals(device, dtype):
    data = np.floor(numbers(3 * 50_000, low=0, high=500)).reshape(3, -1)
    scenario = scenario_of(lambda c, x: c.TopK(x, 300), fixed([50_000], data), dtype=dtype)
    values, indices = scenario(cntk_bridge, device)["outputs"]
    expected = np.argsort(-data, 1, kind="stable")[:, :300]
    assert np.array_equal(indices, expected.ravel())
    assert np.array_equal(values, np.take_along_axis(data, expected, 1).ravel())


def test_top_k_among_nans_gives_distinct_indices(device):
    scenario = scenario_of(lambda c, x: c.TopK(x, 4), Operand([7], data=[1, math.nan, 2]), lengths=[1])
    indices = scenario(cntk_bridge, device)["outputs"][1]
    assert len(set(indices) & set(range(7))) == 4


def test_a_lookup_trains_with_dense_numbers(same_as_cntk):
    def scenario(api, device):
        lib, table = api.CNTKLib, parameter(api, device, [8, 6])
        index = api.Variable.InputVariable([], api.DataType.Float)
        loss = lib.Square(lib.GatherOp(index, table))
        rate, momentum = (api.TrainingParameterScheduleDouble(x) for x in (0.1, 0.9))
        trainer = lib.CreateTrainer(loss, loss, [lib.MomentumSGDLearner([table], rate, momentum)])
        for batch in ([0, 5, 0], [1, 1, 2]):
            trainer.TrainMinibatch(
                {index: api.Value.CreateBatch([], np.float32(batch), device)}, False, device
            )
        return table.Value()

    same_as_cntk(scenario)


@cases(
    too_many=("TopK", lambda c, x: c.TopK(x, 4)),
    none=("TopK", lambda c, x: c.TopK(x, 0, c.Axis(1))),
    dynamic_table=("Gather", lambda c, x: c.GatherOp(variable([1], "i"), x)),
    three_axes=("EyeLike", lambda c, x: c.EyeLike(x, False)),
)
def test_errors_name_the_operation_and_the_operand(case):
    with pytest.raises(ValueError, match=case[0] + r".*'x'.*\[3 x 2\]"):
        case[1](Short(cntk_bridge), variable([3, 2]))
