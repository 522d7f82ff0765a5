import math

import numpy as np
import pytest

from cntk_bridge import (
    AdditionalLearningOptions,
    CNTKDictionary,
    CNTKLib,
    DataType,
    DictionaryValue,
    Parameter,
    SizeT,
)
from cntk_bridge import TrainingParameterScheduleDouble as Schedule
from tools.record.answers import run_ours

SIZES, SWEEP_ENDS = (2, 3, 1, 4, 2, 3), (False, True, False, True, True, False)


def progress(*arguments, change=lambda api, learner: None):
    """Each sample's gradient is 1, so a step shows the rate. `change` acts after the second."""

    def scenario(api, device):
        x = api.Variable.InputVariable([1], api.DataType.Float)
        w = api.Parameter([1], api.DataType.Float, 0.0, device)
        schedule = api.TrainingParameterScheduleDouble(api.TrainingParameterScheduleDouble(*arguments))
        loss, learner = x + w, api.CNTKLib.SGDLearner([w], schedule)
        trainer, steps = api.CNTKLib.CreateTrainer(loss, loss, [learner]), []
        for size, sweep_end in zip(SIZES, SWEEP_ENDS, strict=True):
            if len(steps) == 2:
                change(api, learner)
            rate, before = learner.LearningRate(), np.array(w.Value()).item()
            updated = trainer.TrainMinibatch(
                {x: api.Value.CreateBatch([1], [1] * size, device)}, sweep_end, device
            )
            counts = [trainer.TotalNumberOfUnitsSeen(unit) for unit in api.DataUnit]
            steps.append(
                {
                    "rate": rate,
                    "updated": updated,
                    "step": before - np.array(w.Value()).item(),
                    "counts": counts,
                }
            )
        return schedule.IsSweepBased(), schedule.GetMinibatchSize(), steps

    return scenario


@pytest.mark.parametrize(
    "arguments",
    [
        (0.5,),
        (0.5, 1),
        (0.5, 8),
        (0,),
        ([(1, 0.5), (2, 0.25), (1, 2.0)],),
        ([(1, 0.5), (2, 0.25), (0, 2.0)], 2),
        ([(5, 0.5), (1, 0.25), (1, 2.0)], 1, 4),
        ([(2, 0.5), (1, 0.25)], 0, 1),
        ([(1, 0.5), (1, 0.0), (1, 2.0)], 3),
    ],
    ids=str,
)
def test_constructors(same_as_cntk, arguments):
    same_as_cntk(progress(*arguments))


@pytest.mark.parametrize("method", ["ResetLearningRate", "SetLearningRateSchedule"])
@pytest.mark.parametrize("epoch", [0, 5])
def test_changing_the_schedule(same_as_cntk, method, epoch):
    def change(api, learner):
        getattr(learner, method)(
            api.TrainingParameterScheduleDouble([(1, 1.0), (1, 2.0), (1, 3.0)], epoch, 1)
        )

    same_as_cntk(progress(0.5, 1, change=change))


def test_a_reset_rate_has_its_own_minibatch_size(device):
    scenario = progress(0.5, 1, change=lambda api, learner: learner.ResetLearningRate(Schedule(1, 4)))
    assert [x["step"] for x in run_ours(scenario, device)[2][2:]] == [size / 4 for size in SIZES[2:]]


def test_time_constants(same_as_cntk):
    def scenario(api, device):
        lib, schedule = api.CNTKLib, api.TrainingParameterScheduleDouble
        given = (
            (10.0,),
            (0.0,),
            (schedule([(2, 5.0), (1, 50.0)], 3, 4),),
            ([2.0, 20.0], 8),
            ([(2, 1.0), (0, 9.0)],),
        )
        made = [lib.MomentumAsTimeConstantSchedule(*x) for x in given]
        return (
            [x.Serialize() for x in made],
            made[0].CurrentVersion(),
            [*map(lib.MomentumFromTimeConstant, (0, 7.5))],
        )

    same_as_cntk(scenario, tolerance=1e-15)


def test_a_negative_time_constant():
    with pytest.raises(ValueError, match="time constant must be 0 or more"):
        CNTKLib.MomentumAsTimeConstantSchedule([5, -1])


def test_deserializing_orders_positions_as_numbers():
    schedule = Schedule([(9, 0.5), (2, 0.25), (100, 2.0)], 1, 3)
    saved = schedule.Serialize()
    saved["schedule"] = dict(sorted(saved["schedule"].items()))
    assert Schedule.Deserialize(saved).AreEqual(schedule)


def test_what_turns_compatible_mode_on(same_as_cntk):
    def scenario(api, device):
        w = api.Parameter([1], api.DataType.Float, 0.0, device)
        learner = api.Learner.MomentumSGDLearner(
            [w], *map(api.TrainingParameterScheduleDouble, (1, 0.5)), True
        )
        found = [(learner.GetMinibatchSize(), learner.IsCompatibleMode())]
        for size in (0, 5):
            learner.SetMinibatchSize(size)
            found.append((learner.GetMinibatchSize(), learner.IsCompatibleMode()))
        return found

    same_as_cntk(scenario)


def test_compatible_mode_as_an_option():
    options = AdditionalLearningOptions(dictOptions=CNTKDictionary(MinibatchSize=DictionaryValue(SizeT(0))))
    assert CNTKLib.SGDLearner([Parameter([1], DataType.Float, 0.0)], Schedule(1), options).IsCompatibleMode()


def test_equality():
    assert Schedule(0.5, 2).AreEqual(Schedule([(3, 0.5)], 0, 2))
    assert not Schedule(0.5, 2).AreEqual(Schedule(0.5))


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        (([],), ValueError, "at least one pair"),
        (([(0, 0.1), (1, 0.2)],), ValueError, "only the last count"),
        (([(-1, 0.1)],), ValueError, "count must be at least 0"),
        ((0.1, -1), ValueError, "minibatchSize must be at least 0"),
        ((0.1, 0.5), TypeError, "minibatchSize must be a whole number"),
        ((math.nan,), ValueError, "cannot be NaN"),
        (([0.1, 0.2],), TypeError, r"\(count, value\) pairs"),
        (("0.1",), TypeError, r"\(count, value\) pairs"),
    ],
)
def test_bad_schedules(arguments, error, message):
    with pytest.raises(error, match=message):
        Schedule(*arguments)
