"""Equal terms are the worst case for a chain of additions: a million of them in float are off by 1%."""

import math

import numpy as np
import pytest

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
from cntk_bridge.backends.settings import settings
from cntk_bridge.values.device import CPU
from tests.support.formulas import variable
from tests.support.scenarios import evaluate, numbers

TERM = float(np.float32(0.1))
PLAIN, PRODUCT = 1e-6, 6e-6  # A product's runs are as long as those of BLAS.


@pytest.fixture
def length(device):
    """A simulated GPU is slow."""
    return 400_000 if device is CPU else 20_000


def filled(shape, samples, device, value=1.0):
    return Value.CreateBatch(shape, np.full(math.prod(shape) * samples, value, np.float32), device)


def train(loss, weights, feed, device, rate=1.0, steps=1):
    learner = CNTKLib.SGDLearner([weights], TrainingParameterScheduleDouble(rate, 1))
    trainer = CNTKLib.CreateTrainer(loss, loss, [learner])
    for _ in range(steps):
        trainer.TrainMinibatch(feed, False, device)
    return np.array(weights.Value()).ravel()


def gradient(output, weights, feed, device):
    """Of a tenth of the output, for weights that are 0."""
    return -train(CNTKLib.ElementTimes(output, Constant.Scalar(DataType.Float, TERM)), weights, feed, device)


def looked_up(table, samples, device):
    ids = variable([1])
    feed = {ids: Value.CreateBatch([1], np.arange(samples, dtype=np.float32) % table.Shape[1], device)}
    return CNTKLib.Times(table, CNTKLib.OneHotOp(ids, table.Shape[1], True, Axis(0))), feed


@pytest.mark.parametrize("repeatable", [False, True])
@pytest.mark.parametrize("width", [1, 7, 8, 70])
def test_a_looked_up_row(device, length, width, repeatable, monkeypatch):
    monkeypatch.setattr(settings, "deterministic", repeatable)
    samples = length // 2 if width < 70 else length // 10
    table = Parameter([width, 2], DataType.Float, 0, device)
    output, feed = looked_up(table, samples, device)
    assert gradient(output, table, feed, device) == pytest.approx(TERM * samples / 2, rel=PLAIN)


@pytest.mark.parametrize("width", [1, 4, 8])
def test_steps_too_small_for_a_table_count_together(device, width):
    table = Parameter([width, 4], DataType.Float, 3.5, device)
    output, feed = looked_up(table, 4096, device)
    assert train(output, table, feed, device, rate=2**-26, steps=3) == pytest.approx(3.5 - 3 * 2**-16, abs=0)


@pytest.mark.parametrize(("outputs", "inputs"), [(1, 9), (9, 1), (16, 16), (3, 40), (100, 100), (170, 150)])
@pytest.mark.parametrize("samples", [200, 3000])
def test_steps_too_small_for_a_matrix_count_together(device, outputs, inputs, samples):
    weights, x = Parameter([outputs, inputs], DataType.Float, 3.5, device), variable([inputs])
    found = train(
        CNTKLib.Times(weights, x), weights, {x: filled([inputs], samples, device)}, device, 2**-22 / samples
    )
    assert found == pytest.approx(3.5 - 2**-22, abs=0)


@pytest.mark.parametrize(("outputs", "inputs"), [(1, 1), (1, 9), (9, 1), (16, 16), (3, 5), (130, 130)])
def test_a_weight_gradient(device, length, outputs, inputs):
    samples = length if inputs < 100 else length // 4
    weights, x = Parameter([outputs, inputs], DataType.Float, 0, device), variable([inputs])
    found = gradient(CNTKLib.Times(weights, x), weights, {x: filled([inputs], samples, device)}, device)
    assert found == pytest.approx(TERM * samples, rel=PRODUCT if device is CPU else 2e-4)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("outputs", "inputs", "samples"), [(1100, 530, 300), (300, 290, 8200), (70, 1, 300)])
def test_a_weight_gradient_of_several_tiles(outputs, inputs, samples, dtype):
    kind = DataType.Float if dtype == np.float32 else DataType.Double
    x, y = (Variable.InputVariable([n], kind) for n in (inputs, outputs))
    data = {
        v: numbers(v.Shape[0] * samples, i).astype(dtype).reshape(samples, -1) for i, v in enumerate((x, y))
    }
    weights = Parameter([outputs, inputs], kind, 1, CPU)
    feed = {v: Value.CreateBatch(v.Shape, rows, CPU) for v, rows in data.items()}
    found = train(CNTKLib.ElementTimes(CNTKLib.Times(weights, x), y), weights, feed, CPU)
    np.testing.assert_allclose(found, 1 - (data[x].T @ data[y].astype(float)).ravel(), atol=1e-3)


@pytest.mark.parametrize(
    ("kernel", "image"),
    [([3, 3, 1, 8], [40, 40, 1]), ([3, 3, 16, 16], [10, 10, 16]), ([2, 1, 2, 3], [5000, 1, 2])],
)
def test_a_convolution_s_gradient(device, length, kernel, image):
    weights, x = Parameter(kernel, DataType.Float, 0, device), variable(image)
    output = CNTKLib.Convolution(weights, x, [1, 1, image[2]], [True], [False])
    samples = length // math.prod(image[:2]) * (1 if device is not CPU else 2)
    found = gradient(output, weights, {x: filled(image, samples, device)}, device)
    assert found == pytest.approx(TERM * samples * math.prod(output.Output.Shape[:2]), rel=PRODUCT)


@pytest.mark.parametrize("width", [1, 3, 20])
def test_a_sequence_and_a_batch(device, length, width):
    x = variable([width])
    feed = {x: Value.CreateSequence([width], np.full(width * length, TERM, np.float32), device)}
    assert evaluate(CNTKLib.SequenceReduceSum(x), feed, device)[0] == pytest.approx(TERM * length, rel=PLAIN)
    whole = evaluate(CNTKLib.ReduceSum(x, Axis.AllAxes()), feed, device)[0]
    assert whole == pytest.approx(TERM * length * width, rel=PLAIN)
    bias = Parameter([width], DataType.Float, 0, device)
    assert gradient(CNTKLib.Plus(x, bias), bias, feed, device) == pytest.approx(TERM * length, rel=PLAIN)


@pytest.mark.parametrize("axis", [0, 1])
def test_a_static_axis(device, length, axis):
    shape = [5 * length + 3, 3] if axis == 0 else [3, length + 1]
    x = variable(shape)
    found = evaluate(CNTKLib.ReduceSum(x, Axis(axis)), {x: filled(shape, 1, device, TERM)}, device)
    assert found[0] == pytest.approx(TERM * shape[axis], rel=PLAIN)


@pytest.mark.parametrize(("outputs", "samples"), [(1, 1), (3, 1), (3, 5)])
def test_a_product_with_many_inputs(outputs, samples):
    x, weights = (
        variable([300_000]),
        NDArrayView([outputs, 300_000], np.full(outputs * 300_000, TERM, "f"), CPU),
    )
    found = evaluate(CNTKLib.Times(Constant(weights), x), {x: filled(x.Shape, samples, CPU)}, CPU)
    assert np.ravel(found) == pytest.approx(TERM * 300_000, rel=PRODUCT)
