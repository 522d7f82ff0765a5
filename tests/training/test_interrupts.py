"""A signal at any moment leaves all of training before a step or after it, and is still handled."""

import gc
import inspect
import itertools
import signal
import sys
import threading
from contextlib import contextmanager
from unittest.mock import Mock

import numpy as np
import pytest

from cntk_bridge import DataType, NDArrayView, ProgressWriter
from cntk_bridge.runtime.interrupts import uninterrupted
from tests.support import divisible, sessions
from tests.support.sessions import CPU


@contextmanager
def handled_by(handler, number=signal.SIGINT):
    before = signal.signal(number, handler)
    try:
        yield
        assert signal.getsignal(number) is handler
    finally:
        signal.signal(number, before)


def interrupted(action, moment):
    """Send Ctrl+C at that one of the places where Python looks for signals. False if there are fewer."""
    events, sent = itertools.count(), []

    def watch(frame, event, argument):
        # Closing a generator is reported as a call, but no signal is handled there.
        closing = event == "call" and frame.f_code.co_flags & inspect.CO_GENERATOR
        if event in ("call", "c_return") and not closing and next(events) == moment:
            sent.append(True)
            signal.raise_signal(signal.SIGINT)

    with handled_by(signal.default_int_handler):
        try:
            # The collector may call weak references' callbacks, in which Python discards Ctrl+C.
            gc.disable()
            sys.setprofile(watch)
            action()
            sys.setprofile(None)
        except KeyboardInterrupt:
            return True
        finally:
            sys.setprofile(None)
            gc.enable()
    assert not sent
    return False


def state_of(job):
    (checkpoint,) = [x.CreateCheckpoint() for x in job.trainer.ParameterLearners()]
    counts = [int(checkpoint[key]) for key in ("sample_count", "minibatchCount")]
    return [*job.state(), *counts, *np.concatenate([np.ravel(x) for x in checkpoint["smoothed_gradients"]])]


def forgetful(job):
    """It has carried state and a random stream."""
    loss, metric = divisible.truncated(job)
    return divisible.lib.Dropout(loss, 0.3, 5), metric


@pytest.mark.parametrize(("parts", "stride"), [(1, 1), (2, 7)])
def test_a_step_is_made_whole_or_not_at_all(parts, stride):
    gc.collect()  # Freeing an earlier test's scratch memory later would make one step longer than the rest.
    job, unbroken = (divisible.Job(forgetful, CPU, "Adam") for _ in range(2))
    writer = ProgressWriter(1)
    job.trainer.writers.add([writer])
    for each in (job, unbroken):
        each.trainer.Subdivisions = parts
        each.run([4, 4])
    minibatches = [x.minibatch(2, 4) for x in (job, unbroken)]
    for each, minibatch in zip((job, unbroken), minibatches, strict=True):
        each.trainer.TrainMinibatch(minibatch, False, CPU)
    outcomes = set()
    for moment in itertools.count(0, stride):
        before = job.learner.TotalNumberOfMinibatchesSeen()
        if not interrupted(lambda: job.trainer.TrainMinibatch(minibatches[0], False, CPU), moment):
            break
        if made := job.learner.TotalNumberOfMinibatchesSeen() > before:
            unbroken.trainer.TrainMinibatch(minibatches[1], False, CPU)
        outcomes.add(made)
        assert state_of(job) == state_of(unbroken)
        assert job.trainer.PreviousMinibatchLossAverage() == unbroken.trainer.PreviousMinibatchLossAverage()
        assert writer.TotalTrainingUpdates() == job.learner.TotalNumberOfMinibatchesSeen()
    assert outcomes == {False, True}


def test_a_learners_own_update_is_counted_if_it_is_made():
    job, unbroken = (divisible.Job(divisible.weighted, CPU, "Adam") for _ in range(2))
    gradient = NDArrayView([1, 3], [1, 2, 3], CPU, dataType=DataType.Double)

    def update(job):
        job.learner.Update({job.learner.Parameters()[0]: gradient}, 2)

    update(job)
    for moment in itertools.takewhile(lambda n: interrupted(lambda: update(job), n), itertools.count()):
        if job.learner.TotalNumberOfSamplesSeen() > unbroken.learner.TotalNumberOfSamplesSeen():
            update(unbroken)
        assert state_of(job) == state_of(unbroken), moment
    assert unbroken.learner.TotalNumberOfMinibatchesSeen() > 2


def test_a_restore_is_made_whole_or_not_at_all(tmp_path):
    job, states = divisible.Job(divisible.dropout, CPU, "Adam"), []
    for name in ("early", "late"):
        job.run([3])
        job.trainer.SaveCheckpoint(tmp_path / name)
        states.append(state_of(job))
    outcomes = set()
    for moment in itertools.count(0, 499):
        if not interrupted(lambda: job.trainer.RestoreFromCheckpoint(tmp_path / "early"), moment):
            break
        outcomes.add(states.index(state_of(job)))
        job.trainer.RestoreFromCheckpoint(tmp_path / "late")
    assert outcomes == {0, 1}


def test_an_interrupted_session_goes_on_as_an_unbroken_one():
    job, unbroken = sessions.Job(), sessions.Job()
    job.train(2)
    outcomes = set()
    for moment in range(0, 3000, 3):
        before = job.session.Iterations
        stopped = interrupted(lambda: job.train(job.session.Iterations + 1), moment)
        outcomes.add((stopped, job.session.Iterations - before))
        assert job.session.Iterations == job.learner.TotalNumberOfMinibatchesSeen()
    unbroken.train(job.session.Iterations)
    assert outcomes == {(True, 0), (True, 1), (False, 1)}
    assert (job.weights(), job.session.Epochs) == (unbroken.weights(), unbroken.session.Epochs)


def test_a_step_that_raises_is_not_counted_and_its_minibatch_is_not_lost(monkeypatch):
    job, unbroken = sessions.Job(), sessions.Job()
    job.train(2)
    with monkeypatch.context() as patch:
        patch.setattr("cntk_bridge.runtime.plan.Plan.run", Mock(side_effect=IndexError))
        with pytest.raises(IndexError):
            job.train(5)
    assert job.learner.TotalNumberOfMinibatchesSeen() == job.session.Iterations == 2
    assert job.train(5) == unbroken.train(5)
    assert job.weights() == unbroken.weights()


def test_handlers_run_after_the_action_even_if_one_raises():
    events = []

    @uninterrupted
    def action():
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.raise_signal(number)
        events.append("finished")

    with (
        handled_by(signal.default_int_handler),
        handled_by(lambda number, _: events.append(number), signal.SIGTERM),
        pytest.raises(KeyboardInterrupt),
    ):
        action()
    assert events == ["finished", signal.SIGTERM]


def test_another_thread_leaves_the_handlers_alone():
    seen = []
    thread = threading.Thread(target=uninterrupted(lambda: seen.append(signal.getsignal(signal.SIGINT))))
    with handled_by(signal.default_int_handler):
        thread.start()
        thread.join()
    assert seen == [signal.default_int_handler]
