"""The models that `doctor --gpu` trains on a GPU and on the CPU, from the same start and the same data."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cntk_bridge import cntklib as lib
from cntk_bridge.api.function import Function
from cntk_bridge.api.parameter import Constant, Parameter
from cntk_bridge.api.variable import Variable
from cntk_bridge.ops.pooling import PoolingType
from cntk_bridge.training.schedule import TrainingParameterScheduleDouble
from cntk_bridge.values.axis import Axis
from cntk_bridge.values.device import CPU, DeviceDescriptor
from cntk_bridge.values.types import DataType
from cntk_bridge.values.value import Value
from cntk_bridge.values.view import NDArrayView

_TIMED_STEPS = 10


class _Model:
    def __init__(self, device: DeviceDescriptor, data_type: DataType) -> None:
        self.device, self.data_type = device, data_type
        self._dtype = np.float32 if data_type == DataType.Float else np.float64
        self._random = np.random.default_rng(0)
        self._inputs: dict[Variable, Callable[[int], Value]] = {}

    def _numbers(self, *shape: int) -> NDArray[Any]:
        return self._random.uniform(-1, 1, shape).astype(self._dtype)

    def weights(self, *shape: int) -> Parameter:
        scale = (shape[0] / np.prod(shape)) ** 0.5 if len(shape) < 3 else 0.2
        return Parameter(NDArrayView(shape, self._numbers(*shape).ravel() * float(scale), self.device))

    def _input(self, shape: Sequence[int], value: Callable[[int], Value]) -> Variable:
        variable = Variable.InputVariable(shape, self.data_type)
        self._inputs[variable] = value
        return variable

    def samples(self, *shape: int) -> Variable:
        return self._input(shape, lambda n: Value.CreateBatch(shape, self._numbers(n, *shape), self.device))

    def ids(self, limit: int) -> Variable:
        def value(n: int) -> Value:
            return Value.CreateBatch(
                [1], (self._random.zipf(1.3, n) % limit).astype(self._dtype), self.device
            )

        return self._input([1], value)

    def sequences(self, width: int) -> Variable:
        def value(n: int) -> Value:
            data = [self._numbers(length * width) for length in self._random.integers(1, 24, n)]
            return Value.CreateBatchOfSequences([width], data, self.device)

        return self._input([width], value)

    def dense(self, x: Variable | Function, inputs: int, outputs: int) -> Function:
        return lib.Tanh(lib.Plus(lib.Times(self.weights(outputs, inputs), x), self.weights(outputs)))

    def batch(self, size: int) -> dict[Variable, Value]:
        return {variable: value(size) for variable, value in self._inputs.items()}


def _layers(m: _Model) -> Function:
    return lib.Softmax(m.dense(m.dense(m.samples(100), 100, 72), 72, 10))


def _tall(m: _Model) -> Function:
    return m.dense(m.samples(3), 3, 12)


def _embedding(m: _Model) -> Function:
    words = 9001
    return lib.Tanh(lib.Times(m.weights(20, words), lib.OneHotOp(m.ids(words), words, False, Axis(0))))


def _images(m: _Model) -> Function:
    x = lib.Convolution(m.weights(3, 3, 3, 8), m.samples(10, 10, 3), [1, 1, 3], [True], [True, True, False])
    running = [Constant(shape, m.data_type, 0.0, m.device) for shape in ([8], [8], [1])]
    x = lib.Tanh(
        lib.BatchNormalization(x, m.weights(8), m.weights(8), running[0], running[1], running[2], True)
    )
    x = lib.Convolution(m.weights(3, 3, 8, 16), x, [2, 2, 8], [True], [True, True, False])
    return lib.Pooling(x, PoolingType.Average, [2, 2], [2, 2])


def _recurrence(width: int) -> Callable[[_Model], Function]:
    def build(m: _Model) -> Function:
        before = Variable.PlaceholderVariable([width], [Axis.DefaultDynamicAxis(), Axis.DefaultBatchAxis()])
        state = lib.Tanh(lib.Plus(m.dense(m.sequences(6), 6, width), m.dense(before, width, width)))
        return lib.SequenceLast(state.ReplacePlaceholders({before: lib.PastValue(state).Output}))

    return build


def _top_k(m: _Model) -> Function:
    return lib.Alias(lib.TopK(m.dense(m.samples(8), 8, 300), 5, Axis(0)).Outputs[0])


class Trial(NamedTuple):
    """`batch` is the largest size of a minibatch, in samples or sequences."""

    name: str
    build: Callable[[_Model], Function]
    batch: int
    data_type: DataType = DataType.Float

    def difference(self, gpu: DeviceDescriptor) -> tuple[float, float]:
        """The largest error in what training changed, relative to that change; and a step's seconds."""
        (changes, seconds), (expected, _) = self._train(gpu, _TIMED_STEPS), self._train(CPU, 0)
        return float(np.abs(changes - expected).max() / np.abs(expected).max()), seconds

    def _train(self, device: DeviceDescriptor, timed_steps: int) -> tuple[NDArray[Any], float]:
        model = _Model(device, self.data_type)
        loss = lib.ReduceSum(lib.Square(self.build(model)), Axis.AllStaticAxes())
        rate, momentum = (
            TrainingParameterScheduleDouble(0.2 / self.batch, 1),
            TrainingParameterScheduleDouble(0.9),
        )
        trainer = lib.CreateTrainer(loss, loss, [lib.MomentumSGDLearner(loss.Parameters(), rate, momentum)])

        def values() -> NDArray[Any]:
            return np.concatenate([np.ravel(x.Value()) for x in loss.Parameters()])

        start = values()
        # Each graph is launched plainly at first, so each size comes twice.
        for size in (self.batch, self.batch, self.batch * 9 // 10, self.batch * 9 // 10):
            trainer.TrainMinibatch(batch := model.batch(size), False, device)
        changes = values() - start
        began = time.perf_counter()
        for _ in range(timed_steps):
            trainer.TrainMinibatch(batch, False, device)
        trainer.PreviousMinibatchLossAverage()
        return changes, (time.perf_counter() - began) / max(timed_steps, 1)


TRIALS = [
    Trial("dense layers", _layers, 40),
    Trial("dense layers in double", _layers, 40, DataType.Double),
    Trial("sums over a large minibatch", _tall, 4000),
    Trial("an embedding", _embedding, 300),
    Trial("convolution and batch normalisation", _images, 10),
    Trial("a small recurrence", _recurrence(12), 10),
    Trial("a wide recurrence", _recurrence(132), 10),
    Trial("top-k", _top_k, 10),
]
