"""A learner needs only its rule: the rest of training, and checkpoints, come with `Learner`."""

from typing import NamedTuple

import numpy as np
import pytest

from cntk_bridge import (
    CNTKLib,
    DataType,
    Learner,
    Parameter,
    TrainingParameterScheduleDouble,
    Value,
    Variable,
)
from cntk_bridge.training.learners.rules import Rule, blend


class Signum(Rule):
    """Steps by the sign of the gradient's running mean."""

    class State(NamedTuple):
        mean: object

    class Scalars(NamedTuple):
        beta: object

    def scalars(self, seen, samples):
        return self.Scalars(beta=0.75)

    def update(self, step, state, scalars):
        mean = blend(scalars.beta, state.mean, step.gradient)
        return step.value - step.rate * ((mean > 0) - (mean < 0)), self.State(mean)


@pytest.mark.parametrize("subdivisions", [1, 2])
def test_a_new_rule_trains_and_resumes(device, tmp_path, subdivisions):
    def train(samples, resume):
        x = Variable.InputVariable([2], DataType.Float)
        w = Parameter([2], DataType.Float, 0.0, device)
        loss = CNTKLib.ElementTimes(w, x)
        learner = Learner(Signum(), [w], TrainingParameterScheduleDouble(0.5, 1), None)
        trainer = CNTKLib.CreateTrainer(loss, loss, [learner])
        trainer.Subdivisions = subdivisions
        if resume:
            trainer.RestoreFromCheckpoint(tmp_path / "checkpoint")
        trainer.TrainMinibatch({x: Value.CreateBatch([2], samples, device)}, device)
        trainer.SaveCheckpoint(tmp_path / "checkpoint")
        return np.array(w.Value()).tolist()

    assert train([3, -1, 5, -1], resume=False) == [-0.5, 0.5]
    # The first element's mean, 2, outweighs this gradient of -2. The second's, -0.5, does not outweigh 2.
    assert train([-1, 1, -1, 1], resume=True) == [-1, 0]
