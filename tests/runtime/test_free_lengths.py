"""Free dimensions and longest lengths are arguments of one plan, which gives a specialised plan's results."""

import numpy as np
import pytest

import cntk_bridge
from cntk_bridge import (
    Axis,
    Constant,
    DataType,
    DeviceDescriptor,
    NDShape,
    PaddingMode,
    PoolingType,
    Value,
    Variable,
)
from cntk_bridge import CNTKLib as C
from cntk_bridge import TrainingParameterScheduleDouble as Schedule
from cntk_bridge.ops.lowering_context import FreeLengths
from cntk_bridge.runtime import runner
from tests.support.scenarios import evaluate, numbers, parameter, view

FREE = NDShape.FreeDimension
MAX, AVERAGE = PoolingType.Max, PoolingType.Average


class Layers:
    def __init__(self, device):
        self.device, self.parameters = device, []

    def weights(self, *shape):
        self.parameters.append(parameter(cntk_bridge, self.device, shape, len(self.parameters)))
        return self.parameters[-1]

    def convolve(self, x, size, channels, stride=1, pad=True):
        depth = x.Output.Shape[-1]
        kernel = self.weights(size, size, depth, channels)
        y = C.Convolution(kernel, x, [stride, stride, depth], [True], [pad, pad, False])
        return C.ElementTimes(y, Constant.Scalar(DataType.Float, 1 / size / depth**0.5, self.device))

    def enlarge(self, x, channels):
        kernel = self.weights(2, 2, channels, x.Output.Shape[-1])
        return C.ConvolutionTranspose(kernel, x, [2, 2, channels], [True], [False])

    def normalize(self, x):
        n = x.Output.Shape[-1]
        running = (Constant(shape, DataType.Float, 0.0, self.device) for shape in ([n], [n], []))
        return C.BatchNormalization(x, self.weights(n), self.weights(n), *running, True)


def residual(n, x):
    x = C.Tanh(n.normalize(n.convolve(x, 7, 16, 2)))
    x = C.Pooling(x, MAX, [3, 3], [2, 2], [True])
    x = C.Tanh(x + n.convolve(x, 3, 16))
    x = n.convolve(x, 3, 20, 2) + n.convolve(x, 1, 20, 2)
    return C.Times(n.weights(5, 1, 1, 20), C.Pooling(x, AVERAGE, NDShape.Unknown()))


def depthwise(n, x):
    x = n.convolve(x, 1, 18)
    for stride in (1, 2):
        strides, pad = [stride, stride, 1], [True, True, False]
        x = C.Tanh(C.Convolution(n.weights(3, 3, 1, 18), x, strides, [True], pad, [1], 1, 18))
    return x


def skip_connection(n, x):
    small = n.convolve(C.Pooling(x, MAX, [2, 2], [2, 2]), 3, 4)
    return C.Splice([x, n.enlarge(small, 2)], Axis(2))


def self_attention(n, x):
    q, k, v = (C.Times(n.weights(18, 3), C.Tanh(x)) for _ in range(3))
    scores = C.Tanh(C.TransposeTimes(k, q))
    return C.Times(v, C.Exp(C.Minus(scores, C.ReduceLogSum(scores, Axis(0)))))


def unpooled(n, x):
    return C.Unpooling(C.Sin(C.Pooling(x, MAX, [3, 2], [2, 2])), x, MAX, [3, 2], [2, 2])


IMAGE, TEXT = [FREE, FREE, 3], [3, FREE]
SIZES = [(37, 18), (20, 41)]
# A model's input shape, its formula, and the sizes for which one plan must do.
MODELS = {
    "residual network": (IMAGE, residual, [(37, 26), (28, 41)]),
    "unpadded, strided": (
        IMAGE,
        lambda n, x: n.convolve(n.convolve(x, 5, 33, 3, False), 2, 2, 1, False),
        SIZES,
    ),
    "depthwise": (IMAGE, depthwise, [(37, 18), (3, 41)]),
    "skip connection": (IMAGE, skip_connection, [(36, 18), (20, 42)]),
    "cropped": (IMAGE, lambda n, x: C.Crop(n.enlarge(x, 2), x, 1, 0), SIZES),
    "padded average": (IMAGE, lambda n, x: C.Pooling(x, AVERAGE, [3, 2], [2, 2], [True]), SIZES),
    "rounded-up pooling": (IMAGE, lambda n, x: C.Pooling(x, MAX, [3, 3], [2, 2], [False], True), SIZES),
    "global maximum": (IMAGE, lambda n, x: C.Pooling(x, MAX, NDShape.Unknown()), SIZES),
    "unpooling": (IMAGE, unpooled, SIZES),
    "response normalisation": (IMAGE, lambda n, x: C.LocalResponseNormalization(x, 1, 1, 0.5, 0.75), SIZES),
    "instance normalisation": (IMAGE, lambda n, x: C.MeanVarianceNormalization(x), SIZES),
    "softmax": (IMAGE, lambda n, x: C.Softmax(x) + C.Hardmax(x), SIZES),
    "flattened": (IMAGE, lambda n, x: C.Reshape(C.TransposeAxes(x, Axis(0), Axis(2)), [FREE]), SIZES),
    "sliced": (IMAGE, lambda n, x: C.Slice(x, [Axis(0), Axis(1)], [1, -7], [-2, 0], [2, -1]), SIZES),
    "mirrored": (IMAGE, lambda n, x: C.Pad(x, PaddingMode.REFLECTPAD, [2, 1, 0], [3, 0, 1]), SIZES),
    "spliced": (IMAGE, lambda n, x: C.Splice([x, C.ReduceMax(x, Axis(0)), C.Sin(x)], Axis(0)), SIZES),
    "along the batch": (IMAGE, lambda n, x: C.Minus(x, C.ReduceMean(x, Axis.DefaultBatchAxis())), SIZES),
    "batch as an axis": (TEXT, lambda n, x: C.ReduceMean(C.UnpackBatch(x), Axis(2)), [(5,), (70,)]),
    "text convolution": (
        TEXT,
        lambda n, x: C.ReduceMax(
            C.Convolution(n.weights(3, 4, 1, 6), C.ExpandDims(x, Axis(2)), [1], [True], [False]), Axis(1)
        ),
        [(9,), (70,)],
    ),
    "self-attention": (TEXT, self_attention, [(70,), (1,), (19,)]),
    "as a sequence": (TEXT, lambda n, x: C.SequenceLast(C.PastValue(C.ToSequence(x, "t"))), [(7,), (40,)]),
}


@pytest.fixture
def compilations(device, monkeypatch):
    found, compile_ = [], device.backend.compile

    def counting(*given):
        found.append(compile_(*given))
        return found[-1]

    monkeypatch.setattr(device.backend, "compile", counting)
    return found


def specialise_all(monkeypatch):
    def compile_one(compile_):
        free = FreeLengths()
        free.specialised.update(range(10))
        return compile_(free)

    monkeypatch.setattr(runner, "as_general_as_possible", compile_one)


def trained(layers, y, minibatches):
    """The output before each training step, and the parameters after it."""
    loss = C.ReduceSum(C.Sin(y), Axis.AllStaticAxes())
    trainer = C.CreateTrainer(y, loss, [C.SGDLearner(layers.parameters, Schedule(1e-3, 1))])
    results = []
    for inputs in minibatches:
        outputs = {y.Output: None}
        y.Evaluate(inputs, outputs, layers.device)
        trainer.TrainMinibatch(inputs, False, layers.device)
        results.append(np.array(outputs[y.Output].Data))
        results += (np.array(x.Value()) for x in layers.parameters)
    return results


def batch(device, shape, lengths, samples=2):
    lengths = iter(lengths)
    shape = [next(lengths) if n == FREE else n for n in shape]
    return Value(view(cntk_bridge, device, [*shape, samples], numbers(samples * np.prod(shape), sum(shape))))


def train(device, shape, formula, sizes):
    layers = Layers(device)
    x = Variable.InputVariable(shape, DataType.Float, dynamicAxes=[Axis.DefaultBatchAxis()])
    y = formula(layers, C.ElementTimes(x, layers.weights(*(max(n, 1) for n in shape))))
    return trained(layers, y, ({x: batch(device, shape, size, 2 + i)} for i, size in enumerate(sizes)))


def assert_same(found, expected):
    for a, b in zip(found, expected, strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-3, atol=2e-4, strict=True)


@pytest.mark.parametrize("name", MODELS)
def test_one_plan_trains_on_all_sizes(device, compilations, monkeypatch, name):
    found = train(device, *MODELS[name])
    assert len(compilations) == (4 if name == "as a sequence" else 2)  # Two more find the layout.
    specialise_all(monkeypatch)
    assert_same(found, train(device, *MODELS[name]))


def attention(n, source, target):
    """Each target step attends over the padded source, inside a recurrence."""
    keys, mask = (
        C.SequenceBroadcastAs(x, target)
        for x in C.SequenceUnpack(C.Times(n.weights(8, 3), source), 0, False).Outputs
    )
    state = Variable.PlaceholderVariable([8], target.DynamicAxes)
    powers = C.ElementTimes(
        C.Exp(C.Tanh(C.ReduceSum(C.ElementTimes(keys, state), Axis(0)))), C.ExpandDims(mask, Axis(0))
    )
    context = C.ReduceSum(
        C.ElementTimes(keys, C.ElementDivide(powers, C.ReduceSum(powers, Axis(1)))), Axis(1)
    )
    new = C.Tanh(C.Reshape(context, [8]) + C.Times(n.weights(8, 3), target))
    return new.ReplacePlaceholders({state: C.PastValue(new).Output})


def along_the_sequence(n, source, target):
    kernel = n.weights(3, 3, 5)
    y = C.Convolution(kernel, source, [2, 3], [True], [True, False], [1], 1, 1, 0, True)
    return C.SequenceReduceSum(y)


@pytest.mark.parametrize("formula", [attention, along_the_sequence])
def test_a_new_longest_length_compiles_nothing(device, compilations, monkeypatch, formula):
    def run():
        layers = Layers(device)
        axes = ([Axis(name), Axis.DefaultBatchAxis()] for name in "st")
        inputs = [Variable.InputVariable([3], DataType.Float, dynamicAxes=x) for x in axes]

        def value(lengths):
            return Value.CreateBatchOfSequences([3], [numbers(3 * n, n) for n in lengths], device)

        for_each = [([9, 4], [2, 3]), ([5, 37, 3], [4, 1, 2]), ([70], [3])]
        minibatches = (dict(zip(inputs, map(value, x), strict=True)) for x in for_each)
        return trained(layers, formula(layers, *inputs), minibatches)

    found = run()
    assert len(compilations) == (2 if formula is attention else 4)
    specialise_all(monkeypatch)
    assert_same(found, run())


def test_the_free_dimensions_of_two_inputs_meet(device, compilations):
    a, b = (Variable.InputVariable([2, FREE], DataType.Float) for _ in range(2))
    y = C.Splice([a + b, b], Axis(0))

    def check(m, n):
        values = [batch(device, [2, FREE], [length], 1) for length in (m, n)]
        (found,) = evaluate(y, dict(zip((a, b), values, strict=True)), device)
        x, z = np.broadcast_arrays(*(np.array(value.Data).reshape(-1, 2) for value in values))
        np.testing.assert_allclose(found, np.hstack([x + z, z]).ravel(), 1e-6)

    for n in (5, 40, 2):
        check(n, n)
    assert len(compilations) == 1
    for m, n in ((1, 6), (7, 1), (1, 1), (1, 9), (3, 3)):
        check(m, n)
    with pytest.raises(ValueError, match=r"\[2 x 4\] and \[2 x 6\] do not broadcast"):
        check(4, 6)


def test_a_size_that_does_not_fit_is_refused_after_one_that_does(device):
    x = Variable.InputVariable(IMAGE, DataType.Float)
    y = C.Pooling(C.Pooling(x, MAX, [2, 2], [2, 2]), AVERAGE, [3, 3])
    evaluate(y, {x: batch(device, IMAGE, (6, 9))}, device)
    with pytest.raises(ValueError, match="a window of 3 does not fit in a length of 2"):
        evaluate(y, {x: batch(device, IMAGE, (9, 5))}, device)


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        (lambda x: C.TopK(x, 2, Axis(1)).Outputs[0], lambda x: -np.sort(-x, 0)[:2]),
        (lambda x: C.Slice(x, [Axis(1)], [-2], [9]), lambda x: x[-2:9]),
        (lambda x: C.Reshape(x, [2, FREE]), lambda x: x),
    ],
)
def test_what_needs_a_number_gets_a_plan_for_it(device, formula, expected):
    x = Variable.InputVariable(TEXT, DataType.Float)
    y = C.Combine([formula(x)])
    for length in (10, 4, 10):
        if length < 9 and y.Output.Owner.OpName == "Slice":
            continue
        value = batch(device, TEXT, [length], 1)
        (found,) = evaluate(y, {x: value}, device)
        np.testing.assert_array_equal(found, expected(np.array(value.Data).reshape(-1, 3)).ravel())


def test_a_layout_that_follows_from_lengths_is_found_once(device, monkeypatch):
    x = Variable.InputVariable([3], DataType.Float)
    kernel = Layers(device).weights(3, 3, 2)
    y = C.Convolution(kernel, x, [2, 3], [True], [False], [1], 1, 1, 0, True)
    probes, execute = [], runner.Runner.execute
    monkeypatch.setattr(runner.Runner, "execute", lambda *given: probes.append(1) or execute(*given))
    for length in (7, 9, 7, 9):
        (found,) = evaluate(
            y, {x: Value.CreateSequence([3], np.ones(3 * length, np.float32), device)}, device
        )
        assert found.size == 2 * ((length - 1) // 2)
    assert len(probes) == 2


def test_the_bits_do_not_depend_on_the_sizes_that_came_before():
    cpu = DeviceDescriptor.CPUDevice

    def last_of(sizes):
        layers = Layers(cpu)
        x = Variable.InputVariable(IMAGE, DataType.Float)
        y = layers.convolve(layers.convolve(C.Tanh(x), 3, 32), 3, 16)
        return [evaluate(y, {x: batch(cpu, IMAGE, size)}, cpu) for size in sizes][-1]

    np.testing.assert_array_equal(last_of([(90, 7), (120, 130), (3, 3), (31, 33)]), last_of([(31, 33)]))
