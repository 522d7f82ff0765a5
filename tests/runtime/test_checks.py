import math

import numpy as np
import pytest

import cntk_bridge
from cntk_bridge import (
    Axis,
    CNTKLib,
    Constant,
    DataType,
    NDArrayView,
    Parameter,
    TrainingParameterScheduleDouble,
    Value,
    Variable,
)
from cntk_bridge.values.device import CPU
from tests.support.formulas import variable
from tests.support.scenarios import evaluate, parameter


def batch(ids, device, dtype=np.float32):
    return Value.CreateBatch([1], np.array(ids, dtype), device)


@pytest.mark.parametrize(
    ("bad", "text"),
    [(10, "id 10 "), (-1, "id -1 "), (1e12, "id 9.9+"), (math.nan, "NaN"), (-math.inf, "infinite")],
)
def test_an_id_outside_the_table_is_named(device, bad, text):
    ids, table = variable([1]), Constant(NDArrayView([1, 10], np.arange(10, dtype="f"), device))
    found = CNTKLib.GatherOp(ids, table, "words")
    with pytest.raises(ValueError, match=f"Gather 'words'.*{text}.* 10 entries"):
        evaluate(found, {ids: batch([3, bad, 4], device)}, device)
    assert np.ravel(evaluate(found, {ids: batch([9.5, -0.5, 4], device)}, device)).tolist() == [9, 0, 4]


@pytest.mark.parametrize("subdivisions", [1, 2])
@pytest.mark.parametrize("adam", [False, True])
@pytest.mark.parametrize("width", [2, 80])
def test_a_bad_id_changes_nothing(device, width, adam, subdivisions):
    def make():
        table, dense = (parameter(cntk_bridge, device, shape) for shape in ([width, 5], [90, width]))
        ids = variable([1])
        rows = CNTKLib.GatherOp(ids, table)
        # The zeros that stand in for the missing row make every gradient NaN.
        loss = CNTKLib.Square(CNTKLib.Times(dense, CNTKLib.Sqrt(CNTKLib.Square(rows))))
        rate, momentum = TrainingParameterScheduleDouble(1e-4), TrainingParameterScheduleDouble(0.9)
        weights = [table, dense]
        learner = CNTKLib.AdamLearner(weights, rate, momentum) if adam else CNTKLib.SGDLearner(weights, rate)
        trainer = CNTKLib.CreateTrainer(loss, loss, [learner])
        trainer.Subdivisions = subdivisions

        def step(*data):
            trainer.TrainMinibatch({ids: batch(data, device)}, False, device)
            return trainer.PreviousMinibatchLossAverage()

        return trainer, step, lambda: [np.array(x.Value()).tolist() for x in weights]

    (trainer, step, state), (_, other_step, other_state) = make(), make()
    assert step(0, 1, 2) == other_step(0, 1, 2)
    with pytest.raises(ValueError, match="id 5 is outside the table, which has 5 entries"):
        step(0, 1, 5)
    assert state() == other_state()
    if device is CPU:  # A GPU's step has been counted by the time that its error is found.
        assert trainer.TotalNumberOfSamplesSeen() == 3
        assert step(4, 1) == other_step(4, 1)
        assert state() == other_state()


def test_no_step_after_a_bad_id_is_made_before_the_error_is_seen(device):
    ids, table = variable([1]), Parameter([2, 5], DataType.Float, 1, device)
    loss = CNTKLib.GatherOp(ids, table)
    trainer = CNTKLib.CreateTrainer(
        loss, loss, [CNTKLib.SGDLearner([table], TrainingParameterScheduleDouble(1))]
    )
    with pytest.raises(ValueError, match="id 7"):
        for number in (7, 1, 2):
            trainer.TrainMinibatch({ids: batch([number], device)}, False, device)
        np.array(table.Value())
    assert (np.array(table.Value()) == 1).all()


def test_an_id_that_a_loop_computes(device):
    x, before = variable([]), CNTKLib.PlaceholderVariable([], variable([]).DynamicAxes)
    table = Constant(NDArrayView([3], np.float32([1, 2, 3]), device))
    state = CNTKLib.GatherOp(CNTKLib.Plus(x, CNTKLib.PastValue(before)), table)
    state.ReplacePlaceholders({before: state.Output})
    assert evaluate(state, {x: Value.CreateSequence([], [0, 0, 0], device)}, device)[0].tolist() == [1, 2, 3]
    with pytest.raises(ValueError, match="id 3 "):
        evaluate(state, {x: Value.CreateSequence([], [0, 0, 0, 0], device)}, device)


@pytest.mark.parametrize("one_hot", [False, True])
def test_float_ids_that_may_have_been_rounded(one_hot):
    size = 2**24 + 10
    table = Constant(
        NDArrayView([1, size], np.arange(size, dtype=np.int32) % 1000, CPU, dataType=DataType.Float)
    )

    def look_up(number, kind, dtype):
        ids = Variable.InputVariable([1], kind)
        if one_hot:
            found = CNTKLib.Times(table, CNTKLib.OneHotOp(ids, size, True, Axis(0)))
        else:
            found = CNTKLib.GatherOp(ids, table)
        return evaluate(found, {ids: batch([number], CPU, dtype)}, CPU)[0].item()

    assert look_up(2**24 - 1, DataType.Float, np.float32) == 215
    assert look_up(2**24 + 1, DataType.Double, np.float64) == 217
    with pytest.raises(ValueError, match=f"id 16777216 may have been rounded.*{size} entries.*Double"):
        look_up(2**24 + 1, DataType.Float, np.float32)
    if one_hot:
        assert look_up(2**25, DataType.Float, np.float32) == 0
