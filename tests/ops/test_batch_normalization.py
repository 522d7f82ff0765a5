from math import inf, prod

import numpy as np
import pytest

import cntk_bridge
from cntk_bridge import CNTKLib, Constant, DataType, Parameter, Variable
from tests.support.scenarios import evaluate, numbers, view
from tools.record.answers import DOUBLE_TOLERANCE


def training(
    shape, spatial, *constants, seen=0, dtype=np.float32, kind="Constant", sizes=(3, 5, 2), twice=False
):
    """After each step: the loss, all that is stored, and an evaluation."""

    def scenario(api, device):
        def values(shape, seed, low=-2):
            return view(api, device, shape, numbers(prod(shape), seed, low), dtype)

        lib, features = api.CNTKLib, [shape[-1] if spatial else prod(shape)]
        x = api.Variable.InputVariable(shape, values([1], 0).DataType)
        gain, scale, bias = (api.Parameter(values(s, i)) for i, s in enumerate([shape, features, features]))
        running = [getattr(api, kind)(values(features, i, 0.5)) for i in (3, 4)]
        running.append(api.Constant(view(api, device, [], [seen], dtype)))
        y = lib.ElementTimes(x, gain)
        for _ in range(1 + twice):
            y = lib.BatchNormalization(y, scale, bias, *running, spatial, *constants)
        loss = lib.ElementTimes(y, x)
        learner = lib.SGDLearner(loss.Parameters(), api.TrainingParameterScheduleDouble(0.01, 1))
        trainer, answer = lib.CreateTrainer(y, loss, [learner]), []
        for size in sizes:
            batch = {x: api.Value.CreateBatch(shape, numbers(prod(shape) * size, size).astype(dtype), device)}
            trainer.TrainMinibatch(batch, False, device)
            stored = [np.array(p.Value()) for p in (gain, scale, bias, *running)]
            answer.append([trainer.PreviousMinibatchLossAverage(), stored, evaluate(y, batch, device)])
        return answer

    return scenario


@pytest.mark.parametrize("seen", [0, 5])
@pytest.mark.parametrize("constants", [(), (10.0,), (-1.0,), (inf,), (10.0, 5.0, 0.1), (inf, inf)], ids=str)
def test_time_constants(same_as_cntk, constants, seen):
    same_as_cntk(training([3, 2, 4], True, *constants, seen=seen))


@pytest.mark.parametrize(
    ("shape", "spatial"),
    [([3, 2, 2], False), ([5], False), ([5], True), ([3, 5], True), ([2, 2, 3, 2], True)],
    ids=str,
)
def test_shapes(same_as_cntk, shape, spatial):
    same_as_cntk(training(shape, spatial, 10.0, sizes=(6, 5)))


def test_doubles(same_as_cntk):
    same_as_cntk(training([3, 2, 4], True, 10.0, dtype=np.float64), DOUBLE_TOLERANCE)  # for the losses too


def test_two_layers_that_share_their_statistics(same_as_cntk):
    same_as_cntk(training([3, 2, 4], True, 10.0, twice=True))


def test_running_values_that_a_learner_was_given(same_as_cntk):
    same_as_cntk(training([3, 2, 4], True, 10.0, kind="Parameter"))


def test_one_sample_has_no_variance(device):
    ((_, stored, outputs),) = training([5], False, sizes=[1])(cntk_bridge, device)
    assert np.array_equal(stored[4], np.zeros(5))
    assert np.isfinite(outputs).all()


@pytest.mark.parametrize("spatial", [True, False])
def test_inferred_shapes(same_as_cntk, spatial):
    def scenario(api, device):
        x = api.Variable.InputVariable([3, 2, 4], api.DataType.Float)
        kinds = api.Parameter, api.Parameter, api.Constant, api.Constant
        stored = [kind([-1], api.DataType.Float, 1.0, device) for kind in kinds]
        y = api.CNTKLib.BatchNormalization(
            x, *stored, api.Constant([], api.DataType.Float, 0.0, device), spatial
        )
        return [y.Output.Shape, *(p.Shape for p in stored)]

    same_as_cntk(scenario)


@pytest.mark.parametrize(
    ("position", "wrong", "problem"),
    [
        (0, lambda: Parameter([3], DataType.Float, 1.0), "scale must have 4 elements"),
        (1, lambda: Variable.InputVariable([4], DataType.Float), "bias must be without dynamic axes"),
        (2, lambda: CNTKLib.Negate(Constant([4], DataType.Float, 0.0)), "mean must be a Constant or a"),
        (4, lambda: Constant([4], DataType.Float, 0.0), "count must have 1 element"),
    ],
)
def test_bad_operands_are_named(position, wrong, problem):
    stored = [Constant(shape, DataType.Float, 1.0) for shape in ([4], [4], [4], [4], [])]
    stored[position] = wrong()
    with pytest.raises(ValueError, match=rf"BatchNormalization: .*{problem}.*'x'.*\[3 x 2 x 4\]"):
        CNTKLib.BatchNormalization(Variable.InputVariable([3, 2, 4], DataType.Float, "x"), *stored, True)


@pytest.mark.parametrize("features", [1, 2])
def test_a_short_scale_normalises_equal_runs_of_the_sample(device, features):
    """Microsoft's C# ResNet has such a layer, which CNTK runs only on a GPU."""

    def trained(layer_shape):
        x = Variable.InputVariable([4, 4, 6], DataType.Float)
        scale, bias = (Parameter([features], DataType.Float, value, device) for value in (1.5, 0.25))
        running = [Constant(shape, DataType.Float, 0, device) for shape in ([features], [features], [])]
        y = CNTKLib.BatchNormalization(
            CNTKLib.Reshape(x, layer_shape), scale, bias, *running, True, 0, 0, 1e-5, False
        )
        loss = CNTKLib.Square(y)
        learner = CNTKLib.SGDLearner([scale, bias], cntk_bridge.TrainingParameterScheduleDouble(1e-3))
        batch = {x: cntk_bridge.Value.CreateBatch([4, 4, 6], numbers(96 * 3), device)}
        CNTKLib.CreateTrainer(y, loss, [learner]).TrainMinibatch(batch, False, device)
        return np.concatenate(evaluate(y, batch, device))

    np.testing.assert_allclose(trained([4, 4, 6]), trained([4, 24 // features, features]), atol=1e-5)
