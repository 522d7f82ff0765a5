"""Small models that the tests of the CUDA back end train on a GPU and on the CPU."""

import numpy as np
import pytest

from cntk_bridge import Axis, CNTKLib, DataType, Parameter, TrainingParameterScheduleDouble, Value, Variable

WORDS = 50
LEARNERS = {
    "sgd": CNTKLib.SGDLearner,
    "adagrad": CNTKLib.AdaGradLearner,
    "plain-adagrad": lambda parameters, rate: CNTKLib.AdaGradLearner(parameters, rate, False),
}


class Regression:
    """An embedding, then a dense layer."""

    def __init__(self, device, learner="sgd", sparse=False):
        self.device, self.rng = device, np.random.default_rng(0)
        self.word, self.target = (Variable.InputVariable([n], DataType.Float) for n in (1, 20))
        self.parameters = table, weights = [
            Parameter(shape, DataType.Float, CNTKLib.UniformInitializer(0.5, seed), device)
            for seed, shape in enumerate([(24, WORDS), (20, 24)], 1)
        ]
        vector = CNTKLib.Times(table, CNTKLib.OneHotOp(self.word, WORDS, sparse, Axis(0)))
        error = CNTKLib.Minus(CNTKLib.Times(weights, vector), self.target)
        loss = CNTKLib.ReduceSum(CNTKLib.Square(error), Axis(0))
        self.learner = LEARNERS[learner](self.parameters, TrainingParameterScheduleDouble(0.001, 1))
        self.trainer = CNTKLib.CreateTrainer(loss, loss, [self.learner])

    def train(self, sizes, words_as=np.asarray, targets_as=np.asarray):
        for size in sizes:
            words = self.rng.integers(-1, WORDS + 1, size).astype(np.float32)  # some are out of range
            targets = self.rng.normal(size=(size, 20)).astype(np.float32)
            arguments = {
                self.word: Value.CreateBatch([1], words_as(words), self.device),
                self.target: Value.CreateBatch([20], targets_as(targets), self.device),
            }
            self.trainer.TrainMinibatch(arguments, False, self.device)
        return self

    def values(self):
        return np.concatenate([np.asarray(x.Value()).ravel() for x in self.parameters])


def assert_alike(model, twin):
    np.testing.assert_allclose(model.values(), twin.values(), atol=2e-5, equal_nan=False)
    loss, expected = (x.trainer.PreviousMinibatchLossAverage() for x in (model, twin))
    assert loss == pytest.approx(expected, rel=1e-4)


def evaluate(function, x, data, device):
    outputs = {function.Output: None}
    function.Evaluate({x: Value.CreateBatch(x.Shape, data, device)}, outputs, device)
    return outputs[function.Output]


class _Trained:
    """Minimises the square of a model's output on random data."""

    def __init__(self, device, inputs):
        self.device, self.rng = device, np.random.default_rng(0)
        self.x = Variable.InputVariable([inputs], DataType.Float)
        self.parameters = []

    def layer(self, x, inputs, outputs):
        seed = len(self.parameters) + 1
        for shape in [outputs, inputs], [outputs]:
            initializer = CNTKLib.UniformInitializer(inputs**-0.5, seed)
            self.parameters.append(Parameter(shape, DataType.Float, initializer, self.device))
        return CNTKLib.Tanh(CNTKLib.Times(self.parameters[-2], x) + self.parameters[-1])

    def minimise(self, output):
        loss = CNTKLib.ReduceSum(CNTKLib.Square(output), Axis(0))
        learner = CNTKLib.SGDLearner(self.parameters, TrainingParameterScheduleDouble(0.001, 1))
        self.trainer = CNTKLib.CreateTrainer(loss, loss, [learner])

    def samples(self, count):
        return self.rng.random(count * self.x.Shape[0], np.float32)

    def train(self, sizes):
        for size in sizes:
            self.trainer.TrainMinibatch({self.x: self.batch(size)}, False, self.device)
        return self

    values = Regression.values


class Dense(_Trained):
    def __init__(self, device, inputs, hidden, outputs):
        super().__init__(device, inputs)
        self.minimise(self.layer(self.layer(self.x, inputs, hidden), hidden, outputs))

    def batch(self, size):
        return Value.CreateBatch(self.x.Shape, self.samples(size), self.device)


class Recurrent(_Trained):
    """A batch's size is the lengths of its sequences."""

    def __init__(self, device, width):
        super().__init__(device, 2)
        before = Variable.PlaceholderVariable([width], self.x.DynamicAxes)
        state = CNTKLib.Tanh(self.layer(self.x, 2, width) + self.layer(before, width, width))
        self.minimise(state.ReplacePlaceholders({before: CNTKLib.PastValue(state).Output}))

    def batch(self, lengths):
        return Value.CreateBatchOfSequences(self.x.Shape, [*map(self.samples, lengths)], self.device)
