"""Totals over many parts or many minibatches lose no more than a pairwise sum does."""

import numpy as np
import pytest

from cntk_bridge import (
    CNTKLib,
    DataType,
    DeviceDescriptor,
    Parameter,
    TrainingParameterScheduleDouble,
    Value,
    Variable,
)

CPU = DeviceDescriptor.CPUDevice
TENTH = float(np.float32(0.1))


def tenths(device, sparse, rate=1.0):
    """Each sample adds a tenth to the loss, and to the gradient of the first column."""
    x = Variable.InputVariable([2], DataType.Float, "x", None, sparse)
    w = Parameter([1, 2], DataType.Float, 1.0, device)
    loss = CNTKLib.ElementTimes(CNTKLib.Times(w, x), Parameter([1], DataType.Float, TENTH, device))
    learner = CNTKLib.SGDLearner([w], TrainingParameterScheduleDouble(rate, 1))

    def minibatch(size):
        shape, data = (2, [0] * size) if sparse else ([2], [1.0, 0.0] * size)
        return {x: Value.CreateBatch(shape, data, device)}

    return CNTKLib.CreateTrainer(loss, loss, loss, [learner]), w, minibatch


@pytest.mark.parametrize("sparse", [False, True])
def test_many_subdivisions(device, sparse):
    trainer, w, minibatch = tenths(device, sparse)
    trainer.Subdivisions = size = 2001 if device is CPU else 301
    arguments = minibatch(size)
    for _ in range(2):  # the second step finds nothing left of the first
        w.Value().SetValue(1)
        trainer.TrainMinibatch(arguments, False, device)
        assert trainer.PreviousMinibatchLossAverage() == pytest.approx(TENTH, rel=3e-7)
        np.testing.assert_allclose(np.ravel(w.Value()), [1 - size * TENTH, 1], rtol=3e-7)


def test_the_loss_of_many_minibatches():
    trainer, _, minibatch = tenths(CPU, False, rate=0.0)
    arguments, total = minibatch(1), trainer.running_loss()
    for _ in range(5000):
        trainer.TrainMinibatch(arguments, False, CPU)
    assert total.read() == pytest.approx(5000 * TENTH, rel=1e-12)
