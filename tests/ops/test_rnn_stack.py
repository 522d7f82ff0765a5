import numpy as np
import pytest

import cntk_bridge
from cntk_bridge import CNTKLib, DataType, Function, NDArrayView, Parameter, Variable
from tests.support.scenarios import evaluate, numbers
from tests.support.sequences import RAGGED, assert_same_sequences, batch, fed, made_with_layers, train

GATES = {"lstm": 4, "gru": 3, "rnnTanh": 1, "rnnReLU": 1}


@pytest.mark.parametrize("settings", ["lstm 1 False", "lstm 2 True", "rnnTanh 3 False", "rnnReLU 2 True"])
def test_same_as_the_layers_that_cntk_converts_it_to(from_cntk, request, tmp_path, device, settings):
    saved, data, expected, _ = made_with_layers(from_cntk, request, tmp_path, f"stack {settings}")
    model = Function.Load(saved, device)
    assert_same_sequences(evaluate(model, fed(cntk_bridge, model, data, device), device), expected)


@pytest.mark.parametrize("kind", GATES)
def test_the_weights_shape_is_inferred_and_cntk_loads_it(same_as_cntk, kind):
    def build(api, device):
        x = api.Variable.InputVariable([4], api.DataType.Float, "x")
        w = api.Parameter(
            [-1, -1], api.DataType.Float, api.CNTKLib.GlorotUniformInitializer(1.0, 1, 0, 5), device
        )
        return api.CNTKLib.OptimizedRNNStack(x, w, 3, 2, True, kind, "rnn")

    def scenario(api, device):
        saved = build(cntk_bridge, cntk_bridge.DeviceDescriptor.CPUDevice).Save()
        return [
            (f.RootFunction.OpName, f.Output.Shape, f.Parameters()[0].Value())
            for f in (build(api, device), api.Function.Load(saved, device))
        ]

    same_as_cntk(scenario)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def reference(kind, weights, x, hidden, layers):
    """Both directions, by the equations in cuDNN's documentation."""
    rows = GATES[kind] * hidden
    matrices, biases = weights, iter(weights[-rows * 4 * layers :].reshape(-1, 2, rows))
    for _ in range(layers):
        outputs = []
        for way in 1, -1:
            w, u, matrices = np.split(matrices, [rows * x.shape[1], rows * (x.shape[1] + hidden)])
            (b, d), h, c, states = next(biases), np.zeros(hidden), 0, []
            for step in x[::way]:
                given, own = (w.reshape(rows, -1) @ step + b), (u.reshape(rows, -1) @ h + d)
                z = (given + own).reshape(-1, hidden)
                if kind == "gru":
                    new = np.tanh(given[2 * hidden :] + sigmoid(z[0]) * own[2 * hidden :])
                    h = (1 - sigmoid(z[1])) * new + sigmoid(z[1]) * h
                elif kind == "lstm":
                    c = sigmoid(z[1]) * c + sigmoid(z[0]) * np.tanh(z[2])
                    h = sigmoid(z[3]) * np.tanh(c)
                else:
                    h = np.tanh(z[0]) if kind == "rnnTanh" else z[0].clip(0)
                states.append(h)
            outputs.append(states[::way])
        x = np.concatenate(outputs, 1)
    return x.ravel()


def stack(device, kind, both_ways):
    x, w = Variable.InputVariable([3], DataType.Float, "x"), Parameter([-1], DataType.Float, 0.0, device)
    f = CNTKLib.OptimizedRNNStack(x, w, 2, 2, both_ways, kind)
    w.Value().CopyFrom(NDArrayView(w.Shape, numbers(w.Shape[0], 0, -0.7, 0.9), device))
    return x, w, f


@pytest.mark.parametrize("kind", GATES)
def test_outputs_and_gradients(device, kind):
    x, w, f = stack(device, kind, True)
    data, start = [numbers(3 * n, n).reshape(n, 3) for n in RAGGED], np.array(w.Value(), np.float64)

    def outputs(weights):
        return [reference(kind, weights, sequence, 2, 2) for sequence in data]

    def loss(weights):
        return ((np.concatenate(outputs(weights)) - 1) ** 2).sum()

    inputs = {x: batch(x, data, device)}
    assert_same_sequences(evaluate(f, inputs, device), outputs(start))
    train(f, inputs, device, 1.0, 1)
    slopes = np.array(
        [(loss(start + step) - loss(start - step)) / 2e-6 for step in np.eye(len(start)) * 1e-6]
    )
    np.testing.assert_allclose(start - np.array(w.Value()), slopes, atol=1e-4 * abs(slopes).max())


@pytest.mark.parametrize("kind", ["lstm", "gru"])
def test_a_sequence_is_the_same_in_pieces(device, kind):
    x, _, f = stack(device, kind, False)
    a, b, c = (numbers(3 * n, n) for n in (7, 2, 5))
    whole = evaluate(f, {x: batch(x, [a, b, c], device)}, device)
    first = evaluate(f, {x: batch(x, [a[:9], b], device)}, device)
    second = evaluate(f, {x: batch(x, [a[9:], c], device, [False, True])}, device)
    assert_same_sequences([np.concatenate([first[0], second[0]]), first[1], second[1]], whole)


@pytest.mark.parametrize(
    ("shape", "weights", "settings", "message"),
    [
        ([3], [-1, -1], (2, 1, False, "LSTM"), "must be one of lstm, gru"),
        ([3], [-1, -1], (2, 0), "layers"),
        ([3], [-1, -1], (10**5, 1), "too many"),
        ([3, 2], [-1, -1], (2, 1), "must be a vector"),
        ([3], [25], (2, 1), r"\[2 x 28\]"),
    ],
)
def test_bad_arguments_are_named(shape, weights, settings, message):
    x, w = (
        Variable.InputVariable(shape, DataType.Float, "x"),
        Parameter(weights, DataType.Float, 0.0, None, "w"),
    )
    with pytest.raises(ValueError, match=f"OptimizedRNNStack.*{message}.*'x'.*'w'"):
        CNTKLib.OptimizedRNNStack(x, w, *settings)
