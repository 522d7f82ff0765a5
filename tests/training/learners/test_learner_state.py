"""Learner.Update and a learner's checkpoints."""

import math

import numpy as np
import pytest

import cntk_bridge
from cntk_bridge import CNTKDictionary, CNTKLib, DataType, NDArrayView, Parameter, Value, Variable
from cntk_bridge import TrainingParameterScheduleDouble as Schedule
from tests.support.learners import RULES, learner
from tests.support.scenarios import numbers, parameter, view
from tools.record.answers import differences, plain

SHAPES = [3, 2, 2], [3], []
# Stricter than the default, because the weights that are compared are much larger than their updates.
CLOSELY = {"tolerance": 1e-6, "absolute": 2e-6}
KINDS = "SGD", "Nesterov", "AveragedAdaGrad", "RMSProp", "FSAdaGrad", "Adam", "AdaDelta"


def build(api, device, rule):
    return learner(api, rule, [parameter(api, device, shape, i) for i, shape in enumerate(SHAPES)])


def update(api, device, made, steps):
    for step in steps:
        gradients = {
            x: view(api, device, x.Shape, numbers(math.prod(x.Shape), step + 5)) for x in made.Parameters()
        }
        assert made.Update(gradients, 2 + step % 3, step % 2 == 1)
    return [np.array(x.Value()) for x in made.Parameters()]


def types(value):
    if isinstance(value, dict):
        return {key: types(x) for key, x in value.items()}
    return [*map(types, value)] if isinstance(value, list) else type(value)


@pytest.mark.parametrize("rule", RULES)
def test_updates_on_supplied_gradients(same_as_cntk, rule):
    def scenario(api, device):
        made = build(api, device, rule)
        values = update(api, device, made, range(5))
        return values, made.TotalNumberOfSamplesSeen(), made.TotalNumberOfSweepsSeen(), made.CurrentVersion()

    same_as_cntk(scenario, **CLOSELY)


@pytest.mark.parametrize("rule", ["SGD", "Momentum", "AveragedAdaGrad", "Adam"])
def test_a_supplied_sparse_gradient_acts_as_one_from_a_sparse_input(device, rule):
    supplied, trained = (
        learner(cntk_bridge, rule, [parameter(cntk_bridge, device, [2, 4])]) for _ in range(2)
    )
    (w,), (twin,) = supplied.Parameters(), trained.Parameters()
    x = Variable.InputVariable([4], DataType.Float, isSparse=True)
    trainer = CNTKLib.CreateTrainer(None, CNTKLib.Times(twin, x), [trained])
    for columns in ([0, 2, 2, 3], [1, 1, 3], [0], [2, 1]):
        trainer.TrainMinibatch({x: Value.CreateBatch(4, columns, device)}, False, device)
        counts = np.bincount(columns, minlength=4)
        starts, values = (
            np.cumsum([0, *2 * (counts > 0)]),
            np.repeat(counts[counts > 0], 2).astype(np.float32),
        )
        gradient = NDArrayView([2, 4], starts.tolist(), [0, 1] * (len(values) // 2), values, device)
        supplied.Update({w: gradient}, len(columns), False)
    assert np.allclose(w.Value(), twin.Value(), atol=1e-6)


@pytest.mark.parametrize("name", ["MomentumSGD", "Nesterov", "FSAdaGrad", "Adam", "AdaDelta", "AdaGrad"])
def test_default_settings(same_as_cntk, name):
    def scenario(api, device):
        momentum = (
            [] if name.startswith(("AdaD", "AdaG")) else [api.CNTKLib.MomentumAsTimeConstantSchedule(20)]
        )
        w = api.Parameter(SHAPES[0], api.DataType.Float, 0.0, device)
        made = getattr(api.CNTKLib, f"{name}Learner")(
            [w], api.TrainingParameterScheduleDouble(0.1), *momentum
        )
        return update(api, device, made, range(4))

    same_as_cntk(scenario)


@pytest.mark.parametrize("rule", KINDS)
def test_checkpoints_are_cntks(from_cntk, device, tmp_path, rule):
    def scenario(api, device):
        made = build(api, device, rule)
        middle = update(api, device, made, range(2))
        made.ResetLearningRate(api.TrainingParameterScheduleDouble([(2, 0.2), (0, 0.1)], 3, 2))
        checkpoint = made.CreateCheckpoint()
        getattr(checkpoint, "original", checkpoint).Save(
            str(tmp_path / "learner")
        )  # the recorder's is a copy
        return middle, (tmp_path / "learner").read_bytes(), update(api, device, made, range(2, 5))

    middle, saved, end = from_cntk(scenario)
    CNTKLib.ResetRandomSeed(0)
    scenario(cntk_bridge, device)
    ours = CNTKDictionary.Load(tmp_path / "learner")
    (tmp_path / "theirs").write_bytes(saved)
    theirs = CNTKDictionary.Load(tmp_path / "theirs")
    assert types(ours) == types(theirs)
    assert not list(differences(plain(ours), plain(theirs)))

    resumed = build(cntk_bridge, device, rule)
    update(cntk_bridge, device, resumed, [7])  # so that a compiled update must see the restored state
    resumed.RestoreFromCheckpoint(theirs)
    for x, value in zip(resumed.Parameters(), middle, strict=True):
        x.SetValue(view(cntk_bridge, device, x.Shape, value))
    assert not list(differences(update(cntk_bridge, device, resumed, range(2, 5)), end, **CLOSELY))


def test_a_checkpoint_is_a_copy(device):
    made = build(cntk_bridge, device, "Nesterov")
    checkpoint = made.CreateCheckpoint()
    made.RestoreFromCheckpoint(checkpoint)
    update(cntk_bridge, device, made, [0])
    assert not np.any(checkpoint["smoothed_gradients"][0])
    assert np.all(made.CreateCheckpoint()["smoothed_gradients"][0])


def test_older_checkpoints_and_those_from_a_gpu(device):
    made = build(cntk_bridge, device, "AveragedAdaGrad")
    with_scratch = [
        view(cntk_bridge, device, shape, np.arange(math.prod(shape))) for shape in ([3, 8], [3, 2], [1, 2])
    ]
    rate = CNTKDictionary(
        type="TrainingParameterSchedule", version=1, unit=0, epoch_size=0, schedule={"0": 0.5}
    )
    old = CNTKDictionary(type="Learner", sample_count=9, minibatchCount=2, learnig_rate_schedule=rate)
    by_uid = {x.Uid: state for x, state in zip(made.Parameters(), with_scratch, strict=True)}
    for more in ({"version": 2, "smoothed_gradients": with_scratch}, {"version": 1, **by_uid}):
        made.ResetSmoothedGradients()
        made.RestoreFromCheckpoint(CNTKDictionary(old, **more))
        assert np.ravel(made.CreateCheckpoint()["smoothed_gradients"][0]).tolist() == list(range(12))
        assert made.GetLearningRateSchedule().AreEqual(Schedule(0.5, 1))
        assert made.TotalNumberOfSamplesSeen() == 9


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda d: d.update(type="Model"), "its type is 'Model'"),
        (lambda d: d.update(version=4), "its version is 4"),
        (lambda d: d.pop("sweepCount"), "'sweepCount' is missing"),
        (lambda d: d.update(sample_count="9"), "'sample_count' is of type str"),
        (lambda d: d.update(smoothed_count=math.nan), "smoothed_count is nan"),
        (lambda d: d.pop("smoothed_count"), "another kind of learner"),
        (lambda d: d["smoothed_gradients"].pop(), "for 2 parameters, and this learner has 3"),
        (lambda d: d["smoothed_gradients"].reverse(), r"shape \[1 x 2\], and this learner keeps.*\[3 x 8\]"),
        (lambda d: d.update(smoothed_gradients=[*d["smoothed_gradients"][:2], 1.0]), "not a dense array"),
        (lambda d: d["learnig_rate_schedule"].update(schedule={}), "not a schedule"),
        (lambda d: d["learnig_rate_schedule"].update(schedule={"x": 0.1}), "not whole numbers"),
    ],
)
def test_a_failed_restore_changes_nothing(device, spoil, message):
    made = build(cntk_bridge, device, "Adam")
    spoilt = made.CreateCheckpoint()
    spoil(spoilt)
    update(cntk_bridge, device, made, [0])
    before = made.CreateCheckpoint()
    with pytest.raises(ValueError, match=message):
        made.RestoreFromCheckpoint(spoilt)
    assert made.CreateCheckpoint().AreEqual(before)


def test_a_rate_of_zero_makes_no_update_and_gradients_are_only_read(device):
    w, gradient = Parameter([3], DataType.Float, 1.0, device), view(cntk_bridge, device, [3], [1, 2, 3])
    made = CNTKLib.AdaGradLearner([w], Schedule(0))
    assert not made.Update({w: gradient}, 1, False)
    assert (np.ravel(w.Value()).tolist(), made.TotalNumberOfMinibatchesSeen()) == ([1, 1, 1], 0)
    made.SetLearningRateSchedule(Schedule(1))
    assert made.Update({w: gradient}, 1, False)
    assert np.ravel(gradient).tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    ("gradients", "samples", "error", "message"),
    [
        (lambda w, device: {}, 1, ValueError, "No gradient is given for Parameter\\('w'"),
        (lambda w, device: [w.Value()], 1, TypeError, "dictionary from Parameter"),
        (lambda w, device: {w: [1, 2, 3]}, 1, TypeError, "must be an NDArrayView"),
        (lambda w, device: {w: NDArrayView(DataType.Float, [2], device)}, 1, ValueError, r"\[3\].*\[2\]"),
        (lambda w, device: {w: NDArrayView(DataType.Double, [3], device)}, 1, ValueError, "Float.*Double"),
        (lambda w, device: {w: w.Value()}, 0, ValueError, "at least one sample"),
        (lambda w, device: {w: w.Value()}, -1, ValueError, "must be at least 0"),
    ],
)
def test_bad_updates(device, gradients, samples, error, message):
    w = Parameter([3], DataType.Float, 1.0, device, "w")
    with pytest.raises(error, match=message):
        CNTKLib.SGDLearner([w], Schedule(1)).Update(gradients(w, device), samples, False)
