import numpy as np
import pytest

from tests.support.scenarios import numbers, view

SHARES = {
    "two parameters": lambda api, whole: (api.Parameter(whole), api.Parameter(whole)),
    "a parameter and a constant": lambda api, whole: (api.Parameter(whole), api.Constant(whole)),
    "a constant and a parameter": lambda api, whole: (api.Constant(whole), api.Parameter(whole)),
    "overlapping slices": lambda api, whole: [
        api.Parameter(whole.SliceView([0, first], [24, 24])) for first in (5, 0)
    ],
}


@pytest.mark.parametrize("case", SHARES)
def test_variables_over_one_view_train_as_in_cntk(same_as_cntk, case):
    def scenario(api, device):
        lib, shape = api.CNTKLib, [24, 29 if case == "overlapping slices" else 24]
        whole = view(api, device, shape, numbers(24 * shape[1], low=-0.3, high=0.3))
        first, second = SHARES[case](api, whole)
        x = api.Variable.InputVariable([24], api.DataType.Float)
        loss = lib.Square(lib.Times(second, lib.Tanh(lib.Times(first, x))))
        weights = [w for w in (first, second) if w.IsParameter]
        trainer = lib.CreateTrainer(
            loss, loss, [lib.SGDLearner(weights, api.TrainingParameterScheduleDouble(0.05))]
        )
        for step in range(3):
            trainer.TrainMinibatch(
                {x: api.Value.CreateBatch([24], numbers(120, step), device)}, False, device
            )
        return np.array(whole)

    same_as_cntk(scenario)
