"""Small networks for the tests of files. Each has one input, "x", and three outputs."""

import numpy as np


def _weights(api, device, shape, name):
    return api.Parameter(shape, api.DataType.Float, api.CNTKLib.UniformInitializer(0.5), device, name)


def _input(api, shape, name="x"):
    return api.Variable.InputVariable(shape, api.DataType.Float, name, [api.Axis.DefaultBatchAxis()])


def _dense(api, device, x, size, name):
    lib = api.CNTKLib
    product = lib.Times(_weights(api, device, [size, *x.Shape], f"{name}.w"), x)
    return lib.Plus(_weights(api, device, [size], f"{name}.b"), product, name).Output


def mlp(api, device, hidden=5):
    x = api.CNTKLib.Tanh(_dense(api, device, _input(api, [4]), hidden, "hidden")).Output
    return api.CNTKLib.Alias(_dense(api, device, x, 3, "scores"), "model")


def convolutional(api, device, dropout=0.25):
    lib, kind = api.CNTKLib, api.DataType.Float
    x = lib.Convolution(_weights(api, device, [3, 3, 2, 4], "kernel"), _input(api, [4, 4, 2]), [1, 1, 2])
    scale, bias = _weights(api, device, [4], "scale"), _weights(api, device, [4], "bias")
    running = [
        api.Constant(shape, kind, start, device) for shape, start in [([4], 0.0), ([4], 1.0), ([], 0.0)]
    ]
    x = lib.ReLU(lib.BatchNormalization(x, scale, bias, *running, True, 50.0))
    x = lib.Pooling(x, api.PoolingType.Max, [2, 2], [2, 2])
    if dropout:
        x = lib.Dropout(x, dropout)
    return lib.Alias(_dense(api, device, x.Output, 3, "scores"), "model")


class Training:
    """A network with a loss, a metric, two learners and a repeatable series of minibatches."""

    def __init__(self, api, device, model):
        lib, schedule = api.CNTKLib, api.TrainingParameterScheduleDouble
        self.model = model
        self._api = api
        self._device = device
        self._x = model.Arguments[0]
        self._labels = _input(api, [3], "labels")
        loss = lib.CrossEntropyWithSoftmax(model, self._labels)
        error = lib.ClassificationError(model, self._labels)
        first, *others = model.Parameters()
        learners = [
            lib.MomentumSGDLearner([first], schedule([(8, 0.05), (0, 0.02)], 1, 1), schedule(0.9)),
            lib.AdamLearner(others, schedule(0.01, 1), schedule(0.9)),
        ]
        self.trainer = lib.CreateTrainer(model, loss, error, learners)

    def run(self, steps):
        """The losses of that many further minibatches."""
        losses = []
        for _ in range(steps):
            random = np.random.RandomState(self.trainer.TotalNumberOfSamplesSeen())
            data = {
                self._x: random.rand(4 * self._x.Shape.TotalSize),
                self._labels: np.eye(3)[random.randint(3, size=4)],
            }
            batch = {
                x: self._api.Value.CreateBatch(x.Shape, np.float32(a).ravel(), self._device)
                for x, a in data.items()
            }
            self.trainer.TrainMinibatch(batch, False, self._device)
            losses.append(self.trainer.PreviousMinibatchLossAverage())
        return losses

    def values(self):
        return [np.array(x.GetValue()) for x in self.model.Inputs if not x.IsInput]
