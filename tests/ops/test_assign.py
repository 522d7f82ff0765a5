import numpy as np
import pytest

import cntk_bridge
from cntk_bridge import CNTKLib, Constant, DataType, Parameter
from tests.support.formulas import Short, variable
from tests.support.scenarios import (
    BATCH,
    dynamic_axes,
    evaluate,
    evaluate_all,
    numbers,
    parameter,
    view,
)


def test_every_read_sees_the_old_value(same_as_cntk):
    def scenario(api, device):
        lib, a, b = (
            api.CNTKLib,
            parameter(api, device, [3, 2]),
            api.Constant(view(api, device, [3, 2], range(6))),
        )
        f = lib.Combine([lib.Assign(a, lib.Plus(a, b)), lib.Assign(b, lib.Sin(a)), lib.ElementTimes(a, b)])
        return [(evaluate_all(f, {}, device), np.array(a.Value()), np.array(b.Value())) for _ in range(3)]

    same_as_cntk(scenario)


def test_a_learner_starts_from_the_assigned_value(same_as_cntk):
    def scenario(api, device):
        lib, w = api.CNTKLib, parameter(api, device, [2])
        x, steps = (
            api.Variable.InputVariable([2], api.DataType.Float),
            api.Constant([], api.DataType.Float, 0.0),
        )
        counted = lib.Assign(steps, lib.Plus(steps, lib.OnesLike(steps)))
        loss = lib.ElementTimes(lib.Sum([lib.Assign(w, lib.Square(w)), w, counted]), x)
        trainer = lib.CreateTrainer(
            loss, loss, [lib.SGDLearner([w], api.TrainingParameterScheduleDouble(0.1, 1))]
        )
        for seed in range(3):
            trainer.TrainMinibatch({x: api.Value.CreateBatch([2], numbers(4, seed), device)}, False, device)
        return w.Value(), steps.Value(), trainer.PreviousMinibatchLossAverage()

    same_as_cntk(scenario)


def test_a_running_mean_of_minibatches(same_as_cntk):
    def scenario(api, device):
        c, mean = Short(api), api.Constant([2], api.DataType.Float, 0.0)
        x = api.Variable.InputVariable([2], api.DataType.Float, "x", dynamic_axes(api, BATCH))
        f = c.Assign(mean, c.Mean([mean, c.ReduceMean(x, c.DefaultBatchAxis)]))
        for count in (3, 1, 5):
            evaluate(f, {x: api.Value.CreateBatch([2], numbers(2 * count), device)}, device)
        return mean.Value()

    same_as_cntk(scenario)


def test_a_swap_and_a_transposition_in_place(device):
    a, b, square = (parameter(cntk_bridge, device, [40, 40], seed) for seed in range(3))
    before = [np.array(x.Value()) for x in (a, b, square)]
    moves = CNTKLib.Assign(a, b), CNTKLib.Assign(b, a), CNTKLib.Assign(square, CNTKLib.Transpose(square))
    outputs = evaluate_all(CNTKLib.Combine(moves), {}, device)
    for x, (output,), expected in zip(
        (a, b, square), outputs, (before[1], before[0], before[2].T), strict=True
    ):
        assert np.array_equal(x.Value(), expected)
        assert np.array_equal(output, expected.ravel())


def test_errors_name_the_operands():
    w = Parameter([2], DataType.Float, 0.0, None, "w")
    for target, value, problem in [
        (variable([2]), w, "only a Parameter or a Constant"),
        (w, variable([2]), "dynamic axes"),
        (w, Constant([3], DataType.Float, 0.0), "shapes must be equal"),
    ]:
        with pytest.raises(ValueError, match=rf"Assign.*{problem}.*'w'.*\[2\]"):
            CNTKLib.Assign(target, value)
