"""What each rank of test_block_momentum.py does: `python -m tests.support.block_ranks FOLDER NAME...`."""

import pickle
import sys
from functools import partial
from pathlib import Path

import numpy as np

from cntk_bridge import (
    ArrayMinibatchSource,
    CNTKLib,
    DataType,
    DataUnit,
    DeviceDescriptor,
    NDArrayView,
    Parameter,
    Trainer,
    TrainingParameterScheduleDouble,
    TrainingSession,
    Value,
    Variable,
)
from tests.support import divisible
from tests.support.ranks import failure

CPU = DeviceDescriptor.CPUDevice
RATE = 0.1
BLOCK = 12
# The sizes of each worker's minibatches. Their blocks fill at different steps, and their data ends apart.
SIZES = [[2, 2, 1, 3, 4, 1], [1, 1, 1, 1, 1, 1, 1, 1, 1], [5]]
SETTINGS = {
    "defaults": (),
    "average": (0.0, False, False, 1 / 3),
    "plain momentum": (20.0, False, False, 0.8),
}


def samples_of(rank):
    random = np.random.default_rng(rank)
    return [random.random((size, 2)) for size in SIZES[rank]]


class Fit:
    """AdaGrad on the sum of (w - x) squared. Each worker starts elsewhere, and the main one's start wins."""

    def __init__(self, communicator, *settings, after=0):
        self.w = Parameter([2], DataType.Double, 1.0 + communicator.rank, CPU)
        self.x = Variable.InputVariable([2], DataType.Double, "x")
        loss = CNTKLib.Square(CNTKLib.Minus(self.w, self.x))
        local = CNTKLib.AdaGradLearner([self.w], TrainingParameterScheduleDouble(RATE, 1), False)
        self.learner = CNTKLib.CreateBlockMomentumDistributedLearner(
            communicator, local, after, BLOCK, *settings
        )
        self.trainer = Trainer.CreateTrainer(loss, loss, loss, [self.learner])

    def train(self, samples):
        batch = {} if samples is None else {self.x: Value.CreateBatch([2], samples, CPU)}
        return self.trainer.TrainMinibatch(batch, False, CPU)

    def update(self, samples):
        gradient = np.zeros(2) if samples is None else 2 * (np.asarray(self.w.Value()) - samples).sum(0)
        return self.learner.Update(
            {self.w: NDArrayView([2], gradient, CPU)}, 0 if samples is None else len(samples)
        )

    def run(self, step, between=lambda done: None):
        batches = iter(samples_of(communicator.rank))
        done = 0
        while step(next(batches, None)):
            done += 1
            between(done)
        return np.array(self.w.Value()), self.learner.TotalNumberOfSamplesSeen()


def formula():
    results = {}
    for name, settings in SETTINGS.items():
        fit = Fit(communicator, *settings)
        results[name] = fit.run(fit.train)
    return results


def supplied_gradients():
    fit = Fit(communicator)
    fit.w.Value().SetValue(1)  # the first gradients are taken before the workers meet
    return fit.run(fit.update)


def other_calls_between():
    fit = Fit(communicator)
    sums = []
    return fit.run(fit.train, lambda done: done == 5 and sums.append(communicator.Sum(1))), sums


def warm_up():
    fit = Fit(communicator, after=3)
    return fit.run(fit.train)


def job_of(build, seed, device=CPU):
    def wrap(learner):
        return CNTKLib.CreateBlockMomentumDistributedLearner(communicator, learner, 0, BLOCK, True, False)

    return divisible.Job(build, device, "Adam", seed=seed + communicator.rank, wrap=wrap)


def resumed():
    """Dropout, running statistics and sparse gradients, with a checkpoint in the middle of a block."""
    results = []
    for build in divisible.dropout, divisible.normalized, divisible.tables:
        path = folder / build.__name__
        states = []
        for seed in 0, 10:
            job = job_of(build, seed)
            job.trainer.Subdivisions = 1 + (build is divisible.dropout)
            batches = (
                job.minibatch(10 * step + communicator.rank, 3 + communicator.rank) for step in range(9)
            )
            for step, batch in enumerate(batches):
                if step == 3 and seed:
                    assert job.trainer.RestoreFromCheckpoint(path)["step"] == step
                elif step == 3:
                    job.trainer.SaveCheckpoint(path, {"step": step})
                if step >= 3 or not seed:
                    job.trainer.TrainMinibatch(batch, False, CPU)
            while job.trainer.TrainMinibatch({}, False, CPU):
                pass
            states.append(np.append(job.state(), job.trainer.TotalNumberOfSamplesSeen()))
        results.append(states)
    return results


def simulated_gpus():
    """On the CPU, through host memory, and through NCCL."""
    from cntk_bridge.training.distributed import collectives
    from tests.support.simulated_gpu import calls, devices, nccl, plugin

    def trained(device):
        job = job_of(divisible.tables, 0, device)
        for step in range(5):
            job.trainer.TrainMinibatch(job.minibatch(10 * step + communicator.rank, 3), False, device)
        job.trainer.SaveCheckpoint(folder / "gpu")
        job.trainer.RestoreFromCheckpoint(folder / "gpu")
        return job.state()

    plugin.install()
    nccl.install()
    states = [trained(CPU), trained(DeviceDescriptor.GPUDevice(0))]  # NCCL refuses two workers on one GPU
    devices.cards[0].bus += communicator.rank
    collectives.nccl_gpu_id.cache_clear()
    return [*states, trained(DeviceDescriptor.GPUDevice(0))], "ncclAllReduce" in calls.counts


def session():
    fit = Fit(communicator, 0.0, False, False, 1 / communicator.size)
    data = Value.CreateBatch([2], np.tile([0.25, 0.5], (50, 1)), CPU)
    source = ArrayMinibatchSource({"x": data})
    # The last minibatch has one sample, and so none for two of the workers.
    training = TrainingSession(fit.trainer, source, 7, {fit.x: source.StreamInfo("x")})
    training.ShowProgress = False
    training.Train(7 * 150 + 1, DataUnit.Sample, CPU)
    return np.array(fit.w.Value()), fit.trainer.TotalNumberOfSamplesSeen()


def mistakes():
    fit, other = Fit(communicator), Parameter([2], DataType.Double, 0.0, CPU)
    loss = CNTKLib.Plus(fit.trainer.LossFunction(), other)
    local = CNTKLib.SGDLearner([other], TrainingParameterScheduleDouble(RATE))
    block = partial(CNTKLib.CreateBlockMomentumDistributedLearner, communicator, local, 0)
    synchronous = CNTKLib.CreateDataParallelDistributedLearner(communicator, local)
    return [
        failure(lambda: block(communicator.size - 1)),
        failure(lambda: block(BLOCK, -1.0)),
        failure(lambda: Trainer(None, loss, None, [fit.learner, block(BLOCK + 1)])),
        failure(lambda: Trainer(None, loss, None, [fit.learner, synchronous])),
        failure(lambda: fit.trainer.RestoreFromCheckpoint(folder / "absent")),
    ], fit.run(fit.train)


if __name__ == "__main__":
    communicator = CNTKLib.MPICommunicator()
    folder = Path(sys.argv[1])
    results = {name: globals()[name]() for name in sys.argv[2:]}
    (folder / f"results{communicator.rank}").write_bytes(pickle.dumps(results))
