import re

import numpy as np
import pytest

from cntk_bridge import Axis, DeviceDescriptor, MinibatchData, TrainingParameterScheduleDouble, Value
from cntk_bridge import CNTKLib as lib
from tests.support import divisible
from tests.support.divisible import JOBS, Job

CPU = DeviceDescriptor.CPUDevice
SIZES = [7, 7, 6, 2]  # the last has fewer sequences than there are subdivisions


def divided(build, device, parts=3, **settings):
    job = Job(build, device, **settings)
    job.trainer.Subdivisions = parts
    return job


def assert_same(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-12)


def aligned(job):
    """CTC has a gradient of its own, and the edit distance is a ratio of sums."""
    x, labels = job.input(3, axes="ragged"), job.input(3, axes="ragged")
    marks = lib.ElementTimes(
        lib.Hardmax(labels), lib.Plus(lib.SequenceIsFirst(labels), job.constant([], 1.0))
    )
    z = lib.Times(job.weights(3, 3), x)
    return lib.ForwardBackward(lib.LabelsToGraph(marks), z, 2, -1), lib.EditDistanceError(
        z, labels, 1, 1, 1, True, [2]
    )


def sampled(job):
    """Every part must draw the same classes."""
    chosen = lib.Times(job.weights(3, 5), lib.RandomSample(job.constant([5], 1.0), 2, False, 3))
    loss = lib.Square(lib.TransposeTimes(chosen, job.input(3)))
    return loss, loss


@pytest.mark.parametrize("build", [*JOBS, aligned, sampled])
def test_parts_give_the_undivided_result(build, device):
    assert_same(divided(build, device).run(SIZES), Job(build, device).run(SIZES))


@pytest.mark.parametrize(
    ("rule", "options"),
    [
        ("SGD", {}),
        ("AveragedAdaGrad", {"gradientClippingThresholdPerSample": 0.02, "l1RegularizationWeight": 0.01}),
        ("Adam", {"l2RegularizationWeight": 0.1}),
    ],
)
def test_learners_see_one_minibatch_of_sparse_gradients(rule, options, device):
    # So many parts repeat enough columns for their lists to be merged on the way.
    settings, sizes = {"rule": rule, "options": options}, [5, 150, 4]
    assert_same(
        divided(divisible.tables, device, 9, **settings).run(sizes),
        Job(divisible.tables, device, **settings).run(sizes),
    )


@pytest.mark.parametrize("starts", [[0, 2, 2, 2, 3], [0] * 5])
def test_sparse_input_may_leave_parts_without_entries(starts, device):
    def build(job):
        x = job.input(divisible.WORDS, axes="one", kind="one-hot")
        return lib.Square(lib.Times(job.weights(8, divisible.WORDS), x)), None

    rows, numbers = [1, 4, 1][: starts[-1]], np.array([0.5, 2.0, 3.0])[: starts[-1]]
    value = Value.CreateSequence(divisible.WORDS, 4, starts, rows, numbers, device)
    jobs = divided(build, device, 4), Job(build, device)
    for job in jobs:
        job.trainer.TrainMinibatch({job.loss.Arguments[0]: value}, device)
    assert_same(*(job.state() for job in jobs))


def test_subdivisions_can_change_while_sequences_continue():
    job = Job(divisible.truncated, CPU)
    for step, parts in enumerate([1, 3, 2, 1]):
        job.trainer.Subdivisions = parts
        job.run([7], step)
    undivided = Job(divisible.truncated, CPU)
    undivided.run([7] * 4)
    assert_same(job.state(), undivided.state())


def test_a_sweep_ends_once_and_a_rate_of_zero_updates_nothing():
    job = divided(divisible.dropout, CPU)
    marked = {x: MinibatchData(value, 7, True) for x, value in job.minibatch(0, 7).items()}
    assert job.trainer.TrainMinibatch(marked, CPU)
    assert (job.learner.TotalNumberOfSweepsSeen(), job.learner.TotalNumberOfMinibatchesSeen()) == (1, 1)
    before = job.state()
    job.learner.ResetLearningRate(TrainingParameterScheduleDouble(0))
    assert not job.trainer.TrainMinibatch(marked, CPU)
    assert not job.trainer.TrainMinibatch({}, CPU)
    assert job.trainer.PreviousMinibatchLossAverage() > 0
    np.testing.assert_array_equal(job.state(), before)


@pytest.mark.parametrize("spatial", [True, False])
def test_batch_normalization_uses_each_part_and_remembers_the_whole(spatial, device):
    def build(job):
        return divisible.normalized(job, spatial)

    job, whole = divided(build, device, 2), Job(build, device)
    halves = []
    for rank in range(2):
        alone = Job(build, device)
        half = {x: value.Decimate(rank, 2) for x, value in alone.minibatch(0, 8).items()}
        alone.trainer.TrainMinibatch(half, device)
        halves.append(alone.trainer.PreviousMinibatchLossAverage())
    assert job.run([8])[0] == pytest.approx(np.mean(halves), rel=1e-9)
    job.run([5], 1)
    whole.run([8, 5])
    for found, expected in zip(job.constants, whole.constants, strict=True):
        assert_same(np.ravel(found.Value()), np.ravel(expected.Value()))


def over_batch(reduce, x):
    return reduce(x, Axis.DefaultBatchAxis(), "inner")


COUPLED = {
    "Minus gives each sample .* ReduceElements 'inner'": lambda y: lib.Minus(
        y, over_batch(lib.ReduceMean, y)
    ),
    "ReduceElements 'inner' combines": lambda y: over_batch(lib.ReduceMax, y),
    "Sqrt makes the loss other than a sum .* 'inner'": lambda y: lib.Sqrt(over_batch(lib.ReduceSum, y)),
    "CosDistanceWithNegativeSamples": lambda y: lib.CosineDistanceWithNegativeSamples(y, y, 1, 2),
    "UnpackBatchAxis": lambda y: lib.UnpackBatch(y, ""),
    "ToBatchAxis": lambda y: lib.ToBatch(lib.UnpackBatch(y, "")),
    "LambdaRank": lambda y: lib.LambdaRank(y, y, y),
}


@pytest.mark.parametrize("message", COUPLED)
def test_a_loss_that_couples_samples_is_refused_by_name(message):
    job = Job(lambda job: (COUPLED[message](job.weights(1) * job.input(1)), None), CPU)
    before = job.state()
    with pytest.raises(ValueError, match=f"cannot be divided.*{message}"):
        job.trainer.Subdivisions = 2
        job.trainer.TrainMinibatch(job.minibatch(0, 4), CPU)
    np.testing.assert_array_equal(job.state(), before)
    assert job.trainer.TotalNumberOfSamplesSeen() == 0


def test_steps_chosen_at_random_are_refused():
    def build(job):
        x = job.weights(1) * job.input(1, axes="ragged")
        return lib.SequenceGather(x, lib.BernoulliRandomLike(x)), None

    with pytest.raises(ValueError, match="random numbers of RandomDistribution"):
        divided(build, CPU)


def test_bad_input_is_named_and_changes_nothing():
    job = divided(divisible.dropout, CPU)
    for parts, error in [(0, ValueError), (-1, ValueError), (2.5, TypeError)]:
        with pytest.raises(error, match="Subdivisions"):
            job.trainer.Subdivisions = parts
    assert job.trainer.Subdivisions == 3
    (x, data), (labels, _) = job.minibatch(0, 7).items()
    with pytest.raises(ValueError, match="No Value is given"):
        job.trainer.TrainMinibatch({x: data}, CPU)
    with pytest.raises(ValueError, match=r"7 sequence.*6 sequence|6 sequence.*7 sequence"):
        job.trainer.TrainMinibatch({x: data, labels: job.minibatch(0, 6)[labels]}, CPU)
    assert_same(job.run(SIZES), Job(divisible.dropout, CPU).run(SIZES))


def wide(job):
    hidden = lib.Tanh(lib.Times(job.weights(256, 3), job.input(3, axes="one")))
    loss = lib.Square(lib.ElementTimes(lib.Times(job.weights(8, 256), hidden), job.constant([], 0.001)))
    return loss, loss


def free_scratch_memory(device):
    """What earlier runs have left would be enough for the next."""
    for arena in device.backend.arenas.idle:
        arena.free()


@pytest.mark.parametrize("start", [1, 2])
def test_out_of_memory_suggests_subdivisions_that_fit(start, device, monkeypatch):
    expected, job = Job(wide, device).run([4096]), divided(wide, device, start)
    allocate, limit = device.backend.arenas._allocate, 5 << 19
    free_scratch_memory(device)

    def scarce(size):
        if size > limit:
            raise MemoryError("the test has no more")
        return allocate(size)

    monkeypatch.setattr(device.backend.arenas, "_allocate", scarce)
    with pytest.raises(MemoryError, match="the test has no more") as caught:
        job.run([4096])
    # The hidden layer alone takes 8 MB, and the minibatch is a single sequence.
    job.trainer.Subdivisions = int(re.search(r"Subdivisions = (\d+)", str(caught.value))[1])
    assert 8 <= job.trainer.Subdivisions <= 64
    assert_same(job.run([4096]), expected)
    limit = 100
    free_scratch_memory(device)
    job.trainer.Subdivisions = 1
    with pytest.raises(MemoryError, match="Subdivisions cannot help"):
        job.run([4096])


def test_subdivisions_are_not_suggested_for_one_sequence_that_cannot_be_cut(monkeypatch):
    job = Job(lambda job: (lib.FutureValue(wide(job)[0]), None), CPU)
    batch, allocate = job.minibatch(0, 4096), CPU.backend.empty
    free_scratch_memory(CPU)
    # No machine has 2 ** 60 bytes, so the error is NumPy's own.
    monkeypatch.setattr(CPU.backend, "empty", lambda n, dtype: allocate(n if n < 4 << 20 else 1 << 60, dtype))
    with pytest.raises(MemoryError, match="Subdivisions cannot help"):
        job.trainer.TrainMinibatch(batch, CPU)
