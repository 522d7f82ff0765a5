"""Function.Gradients gives what a Trainer would descend on, and its results feed Learner.Update."""

import numpy as np
import pytest

import cntk_bridge
from cntk_bridge import (
    Axis,
    CNTKLib,
    Constant,
    DataType,
    DeviceDescriptor,
    Function,
    NDArrayView,
    NDShape,
    Parameter,
    TrainingParameterScheduleDouble,
    Value,
)
from cntk_bridge.runtime.plan import Plan
from tests.support import networks
from tests.support.sequences import batch

CPU = DeviceDescriptor.CPUDevice
W = np.arange(6.0).reshape(3, 2) / 5 - 0.4  # a row for each input


def layer(device):
    x = CNTKLib.InputVariable([3], DataType.Double, True, "x")
    w = Parameter(NDArrayView([2, 3], W.ravel(), device), "w")
    return x, w, CNTKLib.Tanh(CNTKLib.Times(w, x))


def gradients_of(function, variables, arguments, device, *root, **options):
    found = dict.fromkeys(variables)
    function.Gradients(arguments, *root, found, {}, device, **options)
    return [*found.values()]


@pytest.mark.parametrize("weighted", [False, True])
def test_parameters_and_ragged_inputs(device, weighted, monkeypatch):
    x, w, y = layer(device)
    random = np.random.default_rng(0)
    for lengths in (3, 1, 2), (5, 7):
        data, seed = ([random.normal(size=(n, size)) for n in lengths] for size in (3, 2))
        root = [batch(y.Output, seed, device, dtype=np.float64)] if weighted else []
        gradients, outputs = {w: None, x: None}, {y.Output: None}
        y.Gradients({x: batch(x, data, device, dtype=np.float64)}, *root, gradients, outputs, device)
        values = np.tanh(np.concatenate(data) @ W)
        inner = (1 - values**2) * (np.concatenate(seed) if weighted else 1)
        np.testing.assert_allclose(np.concatenate(outputs[y.Output].GetDenseData(y)), values.ravel())
        np.testing.assert_allclose(gradients[w], np.concatenate(data).T @ inner)
        by_sequence = gradients[x].GetDenseData(x)
        assert [len(each) // 3 for each in by_sequence] == [*lengths]
        np.testing.assert_allclose(np.concatenate(by_sequence), (inner @ W.T).ravel())
        monkeypatch.setattr(Plan, "__init__", None)  # other lengths compile nothing
    np.testing.assert_array_equal(w.Value(), W)


def test_one_root_of_several_and_existing_values(device):
    x, w, y = layer(device)
    unused = Parameter([2], DataType.Double, 1.0, device)
    product = y.RootFunction.Inputs[0]
    both = Function.Combine([CNTKLib.Plus(y, unused), product])
    data = {x: Value.CreateBatch([3], np.arange(6.0), device)}
    with pytest.raises(ValueError, match="has 2 outputs"):
        gradients_of(both, [w], data, device)
    existing = Value(NDArrayView(DataType.Double, [2, 3], device))
    gradients = {w: existing, unused: None}
    both.Gradients(data, product, gradients, {}, device)
    assert gradients[w] is existing
    np.testing.assert_array_equal(existing, [[3, 3], [5, 5], [7, 7]])
    np.testing.assert_array_equal(gradients[unused], [0, 0])


def test_an_input_that_is_fed_sparse_data(device):
    x, _, y = layer(device)
    sparse = Value.CreateBatch(3, [2, 0], device, dataType=DataType.Double)
    (found,) = gradients_of(y, [x], {x: sparse}, device)
    np.testing.assert_allclose(np.ravel(found), ((1 - np.tanh(W[[2, 0]]) ** 2) @ W.T).ravel())


def test_free_dimensions(device):
    x = CNTKLib.InputVariable([NDShape.FreeDimension], DataType.Float, True, "x")
    y = CNTKLib.Square(x)
    for size in 2, 5:
        data, seed = (
            Value.CreateBatch([size], np.arange(2 * size, dtype=np.float32) + i, device) for i in (0, 1)
        )
        (found,) = gradients_of(y, [x], {x: data}, device, seed)
        np.testing.assert_array_equal(np.array(found), 2 * np.array(data) * np.array(seed))
    with pytest.raises(ValueError, match=r"rootGradient has samples of shape \[4\]"):
        gradients_of(y, [x], {x: data}, device, Value.CreateBatch([4], np.ones(8, np.float32), device))


def embedding(device):
    words = CNTKLib.InputVariable([50], True, DataType.Float, "words")
    table = Parameter([4, 50], DataType.Float, CNTKLib.UniformInitializer(0.5, 1), device)
    state = CNTKLib.PlaceholderVariable([4], words.DynamicAxes)
    recurrent = Parameter([4, 4], DataType.Float, CNTKLib.UniformInitializer(0.5, 2), device)
    hidden = CNTKLib.Tanh(CNTKLib.Plus(CNTKLib.Times(table, words), CNTKLib.Times(recurrent, state)))
    return CNTKLib.Square(hidden.ReplacePlaceholder(CNTKLib.PastValue(hidden)))


def words(loss, step, device):
    indices = np.random.default_rng(step).integers(50, size=7).tolist()
    starts = [step == 0] * 2  # the sequences go on from one minibatch to the next
    return {loss.Arguments[0]: Value.CreateBatchOfSequences(50, [indices[:3], indices[3:]], starts, device)}


def convolutional(device):
    CNTKLib.ResetRandomSeed(1)
    return CNTKLib.Square(networks.convolutional(cntk_bridge, device))


def images(loss, step, device):
    pixels = np.random.default_rng(step).random(7 * 32, np.float32)
    return {loss.Arguments[0]: Value.CreateBatch([4, 4, 2], pixels, device)}


@pytest.mark.parametrize(("network", "data"), [(embedding, words), (convolutional, images)])
def test_with_update_it_trains_as_a_trainer_does(device, network, data):
    def train(by_hand):
        loss = network(device)
        rate, momentum = TrainingParameterScheduleDouble(0.1), TrainingParameterScheduleDouble(0.9)
        learner = CNTKLib.MomentumSGDLearner(loss.Parameters(), rate, momentum)
        trainer = CNTKLib.CreateTrainer(loss, loss, [learner])
        for step in range(3):
            if by_hand:
                gradients = dict.fromkeys(loss.Parameters())
                loss.Gradients(data(loss, step, device), gradients, {}, device)
                assert sum(x.IsSparse for x in gradients.values()) == (network is embedding)
                learner.Update(gradients, 7)
            else:
                trainer.TrainMinibatch(data(loss, step, device), device)
        return np.concatenate([np.ravel(x.GetValue()) for x in loss.Inputs if not x.IsInput])

    np.testing.assert_allclose(train(True), train(False), atol=1e-5)


def test_without_training_it_differentiates_what_evaluate_computes(device):
    x = CNTKLib.InputVariable([2], DataType.Float, True, "x")
    scale, bias = (Parameter([2], DataType.Float, start, device) for start in (3.0, 0.0))
    running = [Constant(shape, DataType.Float, x, device) for shape, x in [([2], 1.0), ([2], 4.0), ([], 9.0)]]
    y = CNTKLib.Dropout(CNTKLib.BatchNormalization(x, scale, bias, *running, False, 50.0), 0.5)
    (found,) = gradients_of(y, [x], {x: Value.CreateBatch([2], [5, 6, 7, 8], device)}, device, training=False)
    np.testing.assert_allclose(np.ravel(found), 1.5, rtol=1e-5)
    assert [np.ravel(x.Value())[0] for x in running] == [1, 4, 9]


def test_a_hidden_layer_through_a_clone(device):
    x, _, hidden = layer(device)
    data, outputs = {x: Value.CreateBatch([3], np.arange(6.0), device)}, {hidden.Output: None}
    hidden.Evaluate(data, outputs, device)
    stand_in = CNTKLib.InputVariable([2], DataType.Double, True, "hidden")
    head = CNTKLib.Square(hidden).Clone(replacements={hidden.Output: stand_in})
    (found,) = gradients_of(head, [stand_in], {stand_in: outputs[hidden.Output]}, device)
    np.testing.assert_allclose(found, 2 * np.array(outputs[hidden.Output]))


def test_mistakes_are_named():
    x, w, y = layer(CPU)
    plain = CNTKLib.InputVariable([2], DataType.Double, "plain")
    root = CNTKLib.ReduceSum(CNTKLib.Plus(y, plain), Axis(0))
    data = {x: Value.CreateBatch([3], np.ones(6), CPU), plain: Value.CreateBatch([2], np.ones(4), CPU)}
    for variables, message in [
        ([], "at least one variable"),
        ([plain], "'plain'.* has no gradient.*needsGradient"),
        ([y.Output], "has no gradient"),
        ([layer(CPU)[1]], "not part of this graph"),
    ]:
        with pytest.raises(ValueError, match=message):
            gradients_of(root, variables, data, CPU)
    with pytest.raises(ValueError, match=r"rootGradient.*3 sequence"):
        gradients_of(root, [w], data, CPU, Value.CreateBatch([1], np.ones(3), CPU))
    with pytest.raises(ValueError, match=r"No Value is given for Input\(.plain"):
        gradients_of(root, [w], {x: data[x]}, CPU)
