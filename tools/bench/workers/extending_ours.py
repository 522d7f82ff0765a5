"""The rows of tools/bench/extending.py on this package."""

from collections.abc import Callable, Iterator, Mapping
from functools import reduce

import numpy as np

from cntk_bridge import (
    AdditionalLearningOptions,
    CNTKLib,
    Constant,
    DataType,
    DeviceDescriptor,
    Function,
    Learner,
    NDArrayView,
    Parameter,
    PoolingType,
    UserFunction,
    Value,
    Variable,
)
from cntk_bridge import TrainingParameterScheduleDouble as Schedule
from cntk_bridge.api.user_function import Arrays
from cntk_bridge.cntklib import Assign, ElementTimes, Minus, Plus, Times
from tools.bench.workers.extending import CHAIN, SAMPLES, Case


class Softsign(UserFunction):
    def Forward(self, inputs: Arrays, outputs: Arrays) -> None:
        np.divide(inputs[0], 1 + np.abs(inputs[0]), out=outputs[0])

    def Backward(
        self, inputs: Arrays, outputs: Arrays, outputGradients: Arrays, inputGradients: Arrays
    ) -> None:
        np.multiply(outputGradients[0], np.square(1 - np.abs(outputs[0])), out=inputGradients[0])


class Idle(UserFunction):
    def Forward(self, inputs: Arrays, outputs: Arrays) -> None:
        pass

    def Backward(
        self, inputs: Arrays, outputs: Arrays, outputGradients: Arrays, inputGradients: Arrays
    ) -> None:
        pass


def lion(parameter: Parameter, gradient: Variable, rate: Variable) -> Function:
    """Chen et al., "Symbolic Discovery of Optimization Algorithms" (2023)."""
    average = Constant(parameter.Shape, DataType.Float, 0.0, parameter.Value().Device)

    def blend(decay: float) -> Function:
        old, new = (Constant.Scalar(DataType.Float, x) for x in (decay, 1 - decay))
        return Plus(ElementTimes(old, average), ElementTimes(new, gradient))

    direction, zero = blend(0.9), Constant.Scalar(DataType.Float, 0.0)
    sign = Minus(CNTKLib.Greater(direction, zero), CNTKLib.Less(direction, zero))
    return Function.Combine(
        [Assign(parameter, Minus(parameter, ElementTimes(rate, sign))), Assign(average, blend(0.99))]
    )


def cases(data: Mapping[str, np.ndarray], device_name: str) -> Iterator[tuple[str, Case]]:
    device = DeviceDescriptor.GPUDevice(0) if device_name == "gpu" else DeviceDescriptor.CPUDevice
    x = CNTKLib.InputVariable([784], DataType.Float, True, "x")
    y = CNTKLib.InputVariable([10], DataType.Float, "y")

    def weights(name: str) -> Parameter:
        return Parameter(NDArrayView(data[name].shape[::-1], data[name].flatten(), device))

    def minibatch() -> dict[Variable, Value]:
        return {
            x: Value.CreateBatch([784], data["images"], device),
            y: Value.CreateBatch([10], data["labels"], device),
        }

    def mlp(activation: Callable[[Function], Function] = CNTKLib.ReLU) -> Function:
        hidden = activation(Plus(Times(weights("w1"), x), weights("b1")))
        return CNTKLib.CrossEntropyWithSoftmax(Plus(Times(weights("w2"), hidden), weights("b2")), y)

    def cnn() -> Function:
        image = CNTKLib.Reshape(x, [28, 28, 1])
        for kernel in map(weights, ("k1", "k2")):
            image = CNTKLib.Convolution(kernel, image, [1, 1, kernel.Shape[2]], [True], [True, True, False])
            image = CNTKLib.Pooling(CNTKLib.ReLU(image), PoolingType.Max, [2, 2], [2, 2])
        return CNTKLib.CrossEntropyWithSoftmax(Times(weights("w3"), CNTKLib.Reshape(image, [32 * 7 * 7])), y)

    def gradients(loss: Function, wanted: list[Variable], learner: Learner | None = None) -> Case:
        found: dict[Variable, Value | None] = {}

        def step() -> None:
            found.update(dict.fromkeys(wanted))
            loss.Gradients(minibatch(), found, {}, device)
            if learner:
                learner.Update(found, SAMPLES)

        return Case(step, lambda: float(sum(np.abs(np.array(value)).sum() for value in found.values())))

    def training(
        loss: Function, learn: Callable[[list[Parameter]], Learner] | None = None, check: bool = False
    ) -> Case:
        learner = learn(loss.Parameters()) if learn else CNTKLib.SGDLearner(loss.Parameters(), Schedule(0.1))
        trainer = CNTKLib.CreateTrainer(loss, loss, [learner])
        trainer.CheckFinite = check
        return Case(lambda: trainer.TrainMinibatch(minibatch(), device), trainer.PreviousMinibatchLossAverage)

    def adamw(parameters: list[Parameter]) -> Learner:
        options = AdditionalLearningOptions(gradientClippingGlobalNorm=0.5)
        return CNTKLib.AdamWLearner(
            parameters, CNTKLib.CosineSchedule(Schedule(1e-3), 10**6), additionalOptions=options
        )

    loss = mlp()
    yield "gradients", gradients(loss, [*loss.Parameters()])
    yield (
        "update",
        gradients(loss, [*loss.Parameters()], CNTKLib.AdamWLearner(loss.Parameters(), Schedule(1e-3))),
    )
    yield "saliency", gradients(cnn(), [x])
    yield "adamw", training(mlp(), adamw)
    yield (
        "lion",
        training(mlp(), lambda parameters: CNTKLib.UniversalLearner(parameters, Schedule(1e-4, 1), lion)),
    )
    yield "softsign", training(mlp(lambda hidden: Softsign().Apply([hidden])))
    yield "check", training(mlp(), check=True)
    for name, length in ("no chain", 0), ("chain", CHAIN):
        yield (
            name,
            training(reduce(lambda last, _: Idle().Apply([last]), range(length), Plus(y, weights("b2")))),
        )
    CNTKLib.EnableNodeTiming()
    yield "profile", training(mlp())
