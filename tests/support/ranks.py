"""What each rank of test_workers.py does: `python -m tests.support.ranks FOLDER NAME...`.

Each rank leaves what the named functions returned in FOLDER.
"""

import os
import pickle
import signal
import sys
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np

from cntk_bridge import CNTKLib, DeviceDescriptor, NDArrayView, TrainingParameterScheduleDouble
from cntk_bridge.training.distributed.learner import process_group_of
from tests.support import divisible

SIZES = [2, 7, 7, 1]  # some workers have no share of the first and the last
device = CPU = DeviceDescriptor.CPUDevice


def job_of(build, after=0, **settings):
    """Only the main worker has the seeds of the test's own job."""
    wrap = partial(CNTKLib.CreateDataParallelDistributedLearner, communicator, distributeAfterSamples=after)
    return divisible.Job(build, device, seed=communicator.rank, wrap=wrap, **settings)


def failure(action):
    try:
        action()
    except Exception as error:
        return f"{type(error).__name__}: {error}"


def global_minibatches(builds=divisible.JOBS):
    results = {}
    for build in builds:
        job = job_of(build)
        job.trainer.Subdivisions = 1 + communicator.rank % 2
        results[build.__name__] = job.run(SIZES)
    return results


def own_shares():
    job = job_of(divisible.dropout)

    def train(batch, *rest):
        return job.trainer.TrainMinibatch(
            {x: v.Decimate(communicator.rank, communicator.size) for x, v in batch.items()}, *rest
        )

    return job.trainer.TrainMinibatch({}, False, CPU), job.run(SIZES, train=train)


def running_statistics():
    job = job_of(divisible.normalized)
    job.run([7])
    return job.state()


def warm_up():
    job = job_of(divisible.dropout, after=9)
    job.run(SIZES[:1])
    for parameter in job.loss.Parameters() if communicator.rank else ():
        parameter.Value().SetValue(0)
    job.run(SIZES[1:2], 1)
    alone = job.state()
    job.run(SIZES[2:], 2)
    return alone, job.state()


def columns_sent():
    from cntk_bridge.training.distributed.collectives import MpiCollectives

    job = job_of(divisible.tables)
    all_gather = MpiCollectives.all_gather
    sizes = []

    def recording(self, array, counts):
        sizes.append(array.size)
        return all_gather(self, array, counts)

    with patch.object(MpiCollectives, "all_gather", recording):
        job.run([communicator.size])
    return sizes


def supplied_gradients():
    w = divisible.Job(divisible.weighted, CPU).loss.Parameters()[0]
    before = np.array(w.Value())
    sgd = CNTKLib.SGDLearner([w], TrainingParameterScheduleDouble(1))
    learner = CNTKLib.CreateDataParallelDistributedLearner(communicator, sgd)
    learner.Update({w: NDArrayView(w.Shape, np.full(3, communicator.rank + 1.0), CPU)}, communicator.rank)
    return np.ravel(before - np.array(w.Value())), sgd.TotalNumberOfSamplesSeen()


def messages():
    worker = communicator.CurrentWorker()
    communicator.Barrier()
    return {
        "worker": (worker.m_globalRank, worker.m_localRank, worker.IsMain(), len(communicator.Workers())),
        "sum": communicator.Sum([1, communicator.rank]).tolist(),
        "broadcast": communicator.Broadcast({"from": communicator.rank}),
        "threads": CNTKLib.GetMaxNumCPUThreads(),
    }


def mistakes():
    job = job_of(divisible.dropout)
    job.run(SIZES[:1])
    trainer, batch = job.trainer, job.minibatch(0, 4)
    incomplete = dict([*batch.items()][: 1 if communicator.rank == 1 else 2])
    plain = divisible.Job(divisible.weighted, CPU).learner
    other = job_of(divisible.weighted if communicator.rank else divisible.dropout)
    errors = [
        failure(lambda: trainer.TrainMinibatch(incomplete, CPU)),
        failure(lambda: trainer.TrainGlobalMinibatch(job.minibatch(0, 4 + communicator.rank), CPU)),
        failure(lambda: communicator.Barrier() if communicator.rank else trainer.TrainMinibatch(batch, CPU)),
        failure(lambda: trainer.RestoreFromCheckpoint(folder / "absent")),
        failure(lambda: other.run([4])),
        failure(lambda: process_group_of([job.learner, plain])),
    ]
    job.run(SIZES[1:], 1)
    return errors, job.state()


def interrupted():
    """Ctrl+C reaches one worker while the others are exchanging gradients with it."""
    from cntk_bridge.training.distributed.collectives import MpiCollectives

    job = job_of(divisible.dropout)
    all_reduce = MpiCollectives.all_reduce

    def interrupting(*given):
        if communicator.rank == 1:
            signal.raise_signal(signal.SIGINT)
        return all_reduce(*given)

    signal.signal(signal.SIGINT, signal.default_int_handler)
    stopped = False
    try:
        with patch.object(MpiCollectives, "all_reduce", interrupting):
            job.run(SIZES[:1])
    except KeyboardInterrupt:
        stopped = True
    job.run(SIZES[1:], 1)
    return stopped, job.state()


def save():
    job = job_of(divisible.dropout)
    job.run(SIZES[:2])
    job.trainer.SaveCheckpoint(folder / f"checkpoint{communicator.rank}", {"rank": communicator.rank})


def resume():
    job = job_of(divisible.dropout)
    external = job.trainer.RestoreFromCheckpoint(folder / f"checkpoint{communicator.rank}")
    job.run(SIZES[2:], 2)
    return external["rank"], job.state()


def simulated_gpus():
    """Through host memory, and then through NCCL."""
    from cntk_bridge.training.distributed import collectives
    from tests.support.simulated_gpu import calls, devices, nccl, plugin

    global device
    plugin.install()
    device, builds = DeviceDescriptor.GPUDevice(0), [divisible.tables, divisible.truncated]
    nccl.install()
    staged = global_minibatches(builds)  # NCCL refuses two workers on one GPU
    devices.cards[0].bus += communicator.rank
    collectives.nccl_gpu_id.cache_clear()
    return staged, global_minibatches(builds), {name for name in calls.counts if name.startswith("nccl")}


def _end_early(end):
    if communicator.rank == 1:
        end()
    job_of(divisible.dropout).run(SIZES)


def raises():
    _end_early(lambda: 1 / 0)


def exits():
    _end_early(sys.exit)


def is_killed():
    _end_early(lambda: os.kill(os.getpid(), signal.SIGKILL))


if __name__ == "__main__":
    communicator = CNTKLib.MPICommunicator()
    folder = Path(sys.argv[1])
    results = {name: globals()[name]() for name in sys.argv[2:]}
    (folder / f"results{communicator.rank}").write_bytes(pickle.dumps(results))
