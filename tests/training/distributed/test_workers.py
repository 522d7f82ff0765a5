"""Real ranks, compared with one process. tests/support/ranks.py has what they run."""

import os
import pickle
import subprocess
import sys

import numpy as np
import pytest

from cntk_bridge import CNTKLib, DeviceDescriptor
from tests.support import divisible
from tests.support.divisible import Job
from tests.support.mpirun import mpirun
from tests.support.ranks import SIZES
from tests.support.simulated_gpu.plugin import obstacle

CPU = DeviceDescriptor.CPUDevice
RANKS = 3


def launch(ranks, folder, *names):
    return mpirun(ranks, sys.executable, "-m", "tests.support.ranks", folder, *names)


def results_of(ranks, folder, *names):
    """For each name, what each rank returned."""
    job = launch(ranks, folder, *names)
    assert job.returncode == 0, job.stdout + job.stderr
    returned = [pickle.loads((folder / f"results{rank}").read_bytes()) for rank in range(ranks)]
    return {name: [own[name] for own in returned] for name in names}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("workers")


@pytest.fixture(scope="module")
def results(folder):
    names = "global_minibatches own_shares running_statistics warm_up columns_sent supplied_gradients"
    return results_of(RANKS, folder, *names.split(), "messages", "mistakes", "interrupted", "save")


def assert_all_equal(found, expected):
    """The workers agree with each other exactly, and with one process within rounding."""
    np.testing.assert_allclose(found[0], expected, rtol=1e-9, atol=1e-12)
    for other in found[1:]:
        np.testing.assert_array_equal(other, found[0])


def state_after(sizes, build=divisible.dropout):
    job = Job(build, CPU)
    job.run(sizes)
    return job.state()


@pytest.mark.parametrize("build", divisible.JOBS)
def test_shares_of_a_global_minibatch_equal_one_process(results, build):
    found = [own[build.__name__] for own in results["global_minibatches"]]
    assert_all_equal(found, Job(build, CPU).run(SIZES))


def test_workers_may_pass_their_own_shares_even_empty_ones(results):
    updated_on_nothing, found = zip(*results["own_shares"], strict=True)
    assert not any(updated_on_nothing)
    assert_all_equal(found, Job(divisible.dropout, CPU).run(SIZES))


def test_running_statistics_are_those_of_the_whole_minibatch(results):
    found = results["running_statistics"]
    np.testing.assert_array_equal(found[1], found[0])
    assert_all_equal([x[-7:] for x in found], state_after([7], divisible.normalized)[-7:])


def test_workers_train_alone_until_they_have_seen_enough(results):
    alone, together = zip(*results["warm_up"], strict=True)
    assert_all_equal(alone[:1], state_after(SIZES[:2]))
    assert not np.allclose(alone[1], alone[0])
    assert_all_equal(together, state_after(SIZES))


def test_only_touched_columns_are_sent(results):
    # Each worker has one sample, which looks up two columns of 8 and one of 1.
    for columns, elements, *biases in results["columns_sent"]:
        assert columns in (1, 2)
        assert (elements, biases) == (8 * columns, [1, 1])


def test_supplied_gradients_are_summed(results):
    for change, samples in results["supplied_gradients"]:
        assert samples == 0 + 1 + 2
        np.testing.assert_allclose(change, (1 + 2 + 3) / samples)


def test_messages_and_threads(results):
    for rank, found in enumerate(results["messages"]):
        assert found["worker"] == (rank, rank, rank == 0, RANKS)
        assert (found["sum"], found["broadcast"]) == ([3, 3], {"from": 0})
        assert found["threads"] <= max(os.cpu_count() // RANKS, 1)


def test_one_workers_mistake_is_an_error_on_all_and_training_goes_on(results):
    errors, states = zip(*results["mistakes"], strict=True)
    for missing, unequal, astray, absent, other_model, mixed in errors:
        assert missing.startswith("ValueError") and "No Value is given" in missing
        assert "on the same minibatch" in unequal
        assert "out of step" in astray
        assert absent.startswith("FileNotFoundError")
        assert "another model" in other_model
        assert "must be distributed, or none" in mixed
    assert "Worker 1: " in errors[0][0]
    assert_all_equal(states, state_after(SIZES))


def test_an_interrupted_worker_finishes_the_step_with_the_others(results):
    stopped, states = zip(*results["interrupted"], strict=True)
    assert stopped == (False, True, False)
    assert_all_equal(states, state_after(SIZES))


@pytest.mark.parametrize("ranks", [1, 2])
def test_one_checkpoint_is_written_and_resumed_by_any_number(results, folder, ranks):
    assert sorted(x.name for x in folder.glob("checkpoint*")) == ["checkpoint0", "checkpoint0.ckp"]
    writers, states = zip(*results_of(ranks, folder, "resume")["resume"], strict=True)
    assert writers == (0,) * ranks
    assert_all_equal(states, state_after(SIZES))


@pytest.mark.parametrize(
    ("ending", "message"),
    [("raises", "ZeroDivisionError"), ("exits", "leaving the job"), ("is_killed", "signal 9")],
)
def test_a_worker_that_ends_early_stops_the_job(tmp_path, ending, message):
    job = launch(2, tmp_path, ending)
    assert job.returncode != 0
    assert message in job.stdout + job.stderr
    assert not any(tmp_path.iterdir())


def test_simulated_gpus_exchange_through_the_host_and_through_nccl(tmp_path):
    if reason := obstacle():
        pytest.skip(reason)
    staged, direct, called = zip(*results_of(2, tmp_path, "simulated_gpus")["simulated_gpus"], strict=True)
    assert called[0] >= {"ncclAllReduce", "ncclBroadcast", "ncclGroupEnd", "ncclGroupStart"}
    for name in staged[0]:
        assert_all_equal([x[name] for x in staged], expected := Job(getattr(divisible, name), CPU).run(SIZES))
        assert_all_equal([x[name] for x in direct], expected)


def test_a_missing_mpi_is_named_with_the_fix():
    code = "import sys, cntk_bridge; sys.modules['mpi4py'] = None; cntk_bridge.CNTKLib.MPICommunicator()"
    assert (
        "cntk-bridge[mpi]"
        in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    )


def test_a_distributed_learner_needs_a_communicator():
    with pytest.raises(TypeError, match="MPICommunicator"):
        CNTKLib.CreateDataParallelDistributedLearner(None, Job(divisible.weighted, CPU).learner)
