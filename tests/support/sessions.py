"""A small ranking job, for tests of sessions: `python -m tests.support.sessions FOLDER [MOMENT COUNT]`.

It kills itself at the COUNT-th MOMENT, a step or a change to a file, or else leaves its result in FOLDER.
"""

import itertools
import json
import os
import signal
import sys
from pathlib import Path

import numpy as np

from cntk_bridge import (
    ArrayMinibatchSource,
    CNTKLib,
    DataType,
    DataUnit,
    DeviceDescriptor,
    Function,
    Parameter,
    Trainer,
    TrainingParameterScheduleDouble,
    TrainingSession,
    Validation,
    Value,
    Variable,
)

CPU = DeviceDescriptor.CPUDevice
SAMPLES, SIZE = 50, 8
TRUTH = np.array([1.0, -2.0, 0.5])


def training_data():
    x = np.random.default_rng(0).normal(size=(SAMPLES, 3))
    return {"x": x, "y": x @ TRUTH}


def groups():
    """Of unequal sizes. The positive is the member that the truth scores highest."""
    random = np.random.default_rng(1)
    members = [random.normal(size=(n, 3)) for n in random.integers(2, 9, 23)]
    labels = [np.float64(x @ TRUTH == max(x @ TRUTH)) for x in members]
    return {"x": members, "y": labels}


class Job:
    """It has all that a restart must get right: dropout, momentum, a schedule and shuffling."""

    def __init__(self, device=CPU, data=None, rates=(0.02, 0.01), writers=None, communicator=None, **limits):
        self.device = device
        self.x = Variable.InputVariable([3], DataType.Double, "x")
        self.y = Variable.InputVariable([1], DataType.Double, "y")
        self.w = Parameter([1, 3], DataType.Double, -0.3, device)
        self.model = CNTKLib.Times(self.w, CNTKLib.Dropout(self.x, 0.1, 7))
        self.loss = CNTKLib.SquaredError(self.model, self.y, "error")
        rate = TrainingParameterScheduleDouble([(2, x) for x in rates], 0, 1)
        momentum = TrainingParameterScheduleDouble(0.8)
        self.learner = CNTKLib.MomentumSGDLearner([self.w], rate, momentum)
        learner = (
            CNTKLib.CreateDataParallelDistributedLearner(communicator, self.learner)
            if communicator
            else self.learner
        )
        self.trainer = Trainer.CreateTrainer(self.model, self.loss, self.loss, [learner], writers)
        self.source = ArrayMinibatchSource(data or training_data(), **limits)
        self.session = TrainingSession(self.trainer, self.source, SIZE)
        self.session.ShowProgress = False

    def train(self, count, unit=DataUnit.Minibatch):
        return self.session.Train(count, unit, self.device)

    def validation(self, size=7):
        return Validation([self.loss], ArrayMinibatchSource(training_data(), randomize=False), size)

    def ranking(self, size):
        metrics = [CNTKLib.NDCGAtK(self.model, self.y, 3), CNTKLib.HitRatioAtK(self.model, self.y, 1)]
        return Validation(metrics, ArrayMinibatchSource(groups(), randomize=False), size)

    def weights(self):
        return np.array(self.w.Value()).ravel().tolist()


def weights_in(path):
    return np.array(Function.Load(path, CPU).Parameters()[0].Value()).ravel().tolist()


def run(folder, communicator=None, on_step=None):
    """Trains until validation stops improving, and gives all that came of it."""
    job = Job(communicator=communicator)
    session = job.session

    def halve_the_rate():
        session.UserState["halvings"] = session.UserState.get("halvings", 0) + 1
        job.learner.ResetLearningRate(TrainingParameterScheduleDouble(job.learner.LearningRate() / 2, 1))

    session.ValidateEvery(30, DataUnit.Sample, job.validation(), False, 5, folder / "best")
    session.CheckpointEvery(3, DataUnit.Minibatch, folder / "checkpoint")
    session.CallEvery(3, DataUnit.Sweep, halve_the_rate)
    session.CallEvery(1, DataUnit.Minibatch, on_step or list)
    reason = job.train(50, DataUnit.Sweep)
    return {
        "reason": reason.name,
        "counts": [session.Epochs, session.Samples, session.Iterations, session.BestIteration],
        "halvings": session.UserState["halvings"],
        "numbers": [*job.weights(), *weights_in(folder / "best"), session.BestValidation],
    }


def evaluations(communicator):
    """Validation, then TestMinibatch on unequal shares, of which the second worker's is empty."""
    job = Job(communicator=communicator)
    data = training_data()
    figures = [job.ranking(size).Measure(CPU, communicator) for size in (1, 20, 1000)]
    share = slice(None) if communicator is None else [slice(7), None, slice(7, None)][communicator.rank]
    inputs = [job.x, job.y] if share else []
    arguments = {x: Value.CreateBatch(x.Shape, data[x.Name][share], CPU) for x in inputs}
    return [*np.ravel(figures), job.trainer.TestMinibatch(arguments, CPU, communicator is not None)]


def main(folder, moment=None, count=0):
    communicator = CNTKLib.MPICommunicator() if "PMI_SIZE" in os.environ else None
    seen = itertools.count(1)

    def maybe_die(now):
        if (
            now == moment
            and next(seen) == int(count)
            and (not communicator or communicator.rank == communicator.size - 1)
        ):
            os.kill(os.getpid(), signal.SIGKILL)

    def audit(event, arguments):
        if event in ("os.rename", "os.remove", "shutil.rmtree") and str(folder) in str(arguments[0]):
            maybe_die("file")

    sys.addaudithook(audit)
    result = run(folder, communicator, lambda: maybe_die("step"))
    result["evaluations"] = evaluations(communicator) if communicator and communicator.size == 3 else None
    (folder / f"result{communicator.rank if communicator else ''}").write_text(json.dumps(result))


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:])
