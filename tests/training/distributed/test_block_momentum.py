"""Real ranks, compared with the formula in NumPy. tests/support/block_ranks.py has what they run."""

import math
import pickle
import sys

import numpy as np
import pytest

from cntk_bridge import (
    CNTKLib,
    DataType,
    DeviceDescriptor,
    Parameter,
    Trainer,
    TrainingParameterScheduleDouble,
    Value,
    Variable,
)
from tests.support import divisible
from tests.support.block_ranks import BLOCK, RATE, SETTINGS, SIZES, samples_of
from tests.support.mpirun import mpirun
from tests.support.simulated_gpu.plugin import obstacle

CPU = DeviceDescriptor.CPUDevice
RANKS = len(SIZES)
SAMPLES = sum(map(sum, SIZES))
TIME_CONSTANT = -BLOCK / math.log(1 - 1 / RANKS)


def results_of(ranks, folder, *names):
    job = mpirun(ranks, sys.executable, "-m", "tests.support.block_ranks", folder, *names)
    assert job.returncode == 0, job.stdout + job.stderr
    returned = [pickle.loads((folder / f"results{rank}").read_bytes()) for rank in range(ranks)]
    return {name: [own[name] for own in returned] for name in names}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("blocks")


@pytest.fixture(scope="module")
def results(folder):
    names = [
        "formula",
        "supplied_gradients",
        "other_calls_between",
        "warm_up",
        "resumed",
        "session",
        "mistakes",
    ]
    return results_of(RANKS, folder, *names)


def adagrad(w, squares, samples):
    gradient = 2 * (w - samples).sum(0)
    squares += gradient**2
    return w - RATE * gradient / np.sqrt(squares + 1e-16)


def expected(time_constant=TIME_CONSTANT, nesterov=True, resets=True, rate=1.0, after=0):
    queues = [samples_of(rank) for rank in range(RANKS)]
    w, velocity, squares = np.ones(2), 0, np.zeros((RANKS, 2))
    for rank, queue in enumerate(queues):
        seen = 0
        while seen < after:
            seen += len(samples := queue.pop(0))
            if rank == 0:
                w = adagrad(w, squares[0], samples)
    squares[1:] = squares[0]
    while any(queues):
        change = total = 0
        for queue, own_squares in zip(queues, squares, strict=True):
            own, seen = w, 0
            while queue and seen < BLOCK // RANKS:
                seen += len(samples := queue.pop(0))
                own = adagrad(own, own_squares, samples)
            change, total = change + w - own, total + seen
        momentum = math.exp(-total / time_constant) if time_constant else 0
        velocity = momentum * velocity + (1 - momentum) * rate * change
        w = w - velocity * (1 + momentum * nesterov)
        squares *= not resets
    return w


def assert_all_reach(found, w, samples=SAMPLES):
    np.testing.assert_allclose(found[0][0], w, rtol=1e-9)
    for own, seen in found:
        np.testing.assert_array_equal(own, found[0][0])
        assert seen == samples


@pytest.mark.parametrize("name", SETTINGS)
def test_uneven_shares_follow_the_formula(results, name):
    assert_all_reach([own[name] for own in results["formula"]], expected(*SETTINGS[name]))


def test_supplied_gradients_follow_it_too(results):
    assert_all_reach(results["supplied_gradients"], expected())


def test_a_worker_may_be_at_another_call_when_a_block_or_the_data_ends(results):
    found, sums = zip(*results["other_calls_between"], strict=True)
    assert sums == ([RANKS],) * RANKS
    assert_all_reach(found, found[0][0])


def test_blocks_begin_from_the_main_workers_warm_up(results):
    # The other workers' first 3 and 5 samples are lost.
    assert_all_reach(results["warm_up"], expected(after=3), SAMPLES - 3 - 5)


def test_a_resumed_run_equals_the_one_that_saved(results):
    for own in results["resumed"]:
        for (unbroken, resumed), (of_main, _) in zip(own, results["resumed"][0], strict=True):
            np.testing.assert_array_equal(resumed, unbroken)
            np.testing.assert_array_equal(unbroken, of_main)


@pytest.mark.parametrize("blocks", [False, True])
def test_one_process_resumes_from_the_workers_checkpoint(results, folder, blocks):
    def wrap(learner):
        return CNTKLib.CreateBlockMomentumDistributedLearner(CNTKLib.MPICommunicator(), learner, 0, BLOCK)

    job = divisible.Job(divisible.dropout, CPU, "Adam", wrap=wrap if blocks else lambda x: x)
    job.trainer.RestoreFromCheckpoint(folder / "dropout")
    assert job.trainer.TotalNumberOfSamplesSeen() == (3 * (3 + 4 + 5) if blocks else 3 * 3)
    assert np.isfinite(job.run([7, 7, 7])).all()


def test_a_session_shares_each_minibatch_and_ends_with_one_model(results):
    found = results["session"]
    assert_all_reach(found, found[0][0], 7 * 150 + 1)
    np.testing.assert_allclose(found[0][0], [0.25, 0.5], atol=0.01)


def test_mistakes_are_named_and_training_goes_on(results):
    errors, found = zip(*results["mistakes"], strict=True)
    for small, negative, unequal, mixed, absent in errors:
        assert "blockSize must be at least 3" in small
        assert "blockMomentumAsTimeConstant" in negative
        assert "the same blockSize" in unequal and "all must" in mixed
        assert absent.startswith("FileNotFoundError")
    assert_all_reach(found, expected())


def test_simulated_gpus_agree_with_the_cpu(tmp_path):
    if reason := obstacle():
        pytest.skip(reason)
    for (on_cpu, *on_gpu), used_nccl in results_of(2, tmp_path, "simulated_gpus")["simulated_gpus"]:
        assert used_nccl
        np.testing.assert_allclose(on_gpu, [on_cpu] * 2, rtol=1e-8, atol=1e-12)


def test_one_worker_has_the_numbers_of_cntk():
    w, x = Parameter([2], DataType.Float, 1.0, CPU), Variable.InputVariable([2], DataType.Float)
    loss = CNTKLib.Square(CNTKLib.Minus(w, x))
    local = CNTKLib.AdaGradLearner([w], TrainingParameterScheduleDouble(0.1, 1), False)
    learner = CNTKLib.CreateBlockMomentumDistributedLearner(
        CNTKLib.MPICommunicator(), local, 0, 4, 10.0, True, True, 0.8
    )
    trainer, random = Trainer.CreateTrainer(loss, loss, loss, [learner]), np.random.RandomState(0)
    for step in range(7):
        samples = random.rand(1 + step % 3, 2).astype(np.float32)
        trainer.TrainMinibatch({x: Value.CreateBatch([2], samples, CPU)}, CPU)
    # What CNTK 2.7's block_momentum_distributed_learner gives for the same program.
    np.testing.assert_allclose(w.Value(), [0.61118305, 0.66966194], rtol=1e-6)
