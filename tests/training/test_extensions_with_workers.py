"""A user function, a learner given as a Function and a session's diagnosis, on two workers."""

import json
import sys

import numpy as np

from cntk_bridge import (
    AdditionalLearningOptions,
    ArrayMinibatchSource,
    CNTKLib,
    DataType,
    DataUnit,
    DeviceDescriptor,
    Parameter,
    TrainingParameterScheduleDouble,
    TrainingSession,
    Value,
)
from tests.api.test_user_functions import Tanh
from tests.support.mpirun import mpirun
from tests.training.learners.test_universal import nesterov

CPU = DeviceDescriptor.CPUDevice


def job(communicator=None):
    """The weights after five steps, and the error of a later one whose data has a 0."""
    x = CNTKLib.InputVariable([2], DataType.Float, "x")
    w = Parameter([2], DataType.Float, 1.0, CPU, "w")
    loss = CNTKLib.Sqrt(Tanh().Apply([CNTKLib.ElementTimes(w, x)], "squashed"), "root")
    options = AdditionalLearningOptions(gradientClippingGlobalNorm=0.1)
    learner = CNTKLib.UniversalLearner([w], TrainingParameterScheduleDouble(0.01), nesterov, options)
    if communicator:
        learner = CNTKLib.CreateDataParallelDistributedLearner(communicator, learner)
    data = np.linspace(0.5, 1.5, 80, dtype=np.float32)
    data[7 * 8 - 1] = 0
    source = ArrayMinibatchSource({"x": Value.CreateBatch([2], data, CPU)}, randomize=False)
    session = TrainingSession(CNTKLib.CreateTrainer(loss, loss, [learner]), source, 4)
    session.ShowProgress = False
    found = []
    session.CallEvery(5, DataUnit.Minibatch, lambda: found.append(np.ravel(w.Value()).tolist()))
    try:
        session.Train(9, DataUnit.Minibatch, CPU)
    except FloatingPointError as error:
        found.append(str(error))
    return found


def test_two_workers_agree_with_one():
    done = mpirun(2, sys.executable, "-m", __name__)
    assert done.returncode == 0, done.stderr
    (weights, message), (own_weights, own_message) = json.loads(done.stdout), job()
    np.testing.assert_allclose(weights, own_weights, rtol=1e-6)
    for text in message, own_message:
        assert "In iteration 7: Sqrt 'root' first made an infinity, in the backward pass, at sample 3" in text


if __name__ == "__main__":
    workers = CNTKLib.MPICommunicator()
    result = job(workers)
    if workers.CurrentWorker().IsMain():
        print(json.dumps(result))
