"""Dense networks run on loops whose code serves every size."""

from itertools import pairwise

import numpy as np
import pytest

import cntk_bridge
from cntk_bridge import CNTKLib, DataType, DeviceDescriptor, Value, Variable
from cntk_bridge import TrainingParameterScheduleDouble as Schedule
from cntk_bridge.jit import loader
from tests.support.scenarios import numbers, parameter

CPU = DeviceDescriptor.CPUDevice
RATE = 2.0**-10


def check_a_step(widths, samples):
    x = y = Variable.InputVariable(widths[:1], DataType.Float)
    weights = [parameter(cntk_bridge, CPU, [b, a], a + b) for a, b in pairwise(widths)]
    for w in weights:
        y = CNTKLib.Sin(CNTKLib.Times(w, y))
    before = [np.array(w.Value(), np.float64) for w in weights]
    data = numbers(samples * widths[0], samples, -0.1, 0.1)
    trainer = CNTKLib.CreateTrainer(y, y, [CNTKLib.SGDLearner(weights, Schedule(RATE, 1))])
    trainer.TrainMinibatch({x: Value.CreateBatch(widths[:1], data, CPU)}, False, CPU)

    layers, sums = [data.reshape(samples, -1)], []
    for w in before:
        sums.append(layers[-1] @ w)
        layers.append(np.sin(sums[-1]))
    gradient = 1
    for w, old, below, z in reversed([*zip(weights, before, layers, sums, strict=False)]):
        gradient = gradient * np.cos(z)
        np.testing.assert_allclose(np.array(w.Value()), old - RATE * below.T @ gradient, atol=2e-5)
        gradient = gradient @ old.T


@pytest.mark.parametrize("seed", range(12))
def test_a_step_at_any_widths(seed):
    random = np.random.default_rng(seed)
    check_a_step(random.integers(1, [40, 150, 400][seed % 3], 3).tolist(), int(random.integers(1, 200)))


def test_new_widths_need_no_new_code(monkeypatch):
    keys, load_all = [], loader.load_all

    def noting(sources, *rest):
        keys.append({x.key for x in sources})
        return load_all(sources, *rest)

    check_a_step([30, 100, 10], 9)
    monkeypatch.setattr(loader, "load_all", noting)
    check_a_step([29, 101, 11], 9)
    check_a_step([27, 118, 13], 9)
    assert len(keys) == 2
    assert keys[0] == keys[1]
