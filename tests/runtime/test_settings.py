import threading

import numpy as np
import pytest

from cntk_bridge import Axis, CNTKLib, DataType, Parameter, TrainingParameterScheduleDouble, Value, Variable
from cntk_bridge.backends.settings import settings
from cntk_bridge.values.device import CPU


@pytest.fixture
def restored_settings(monkeypatch):
    threads = CNTKLib.GetMaxNumCPUThreads()
    monkeypatch.setattr(settings, "deterministic", False)
    yield
    CNTKLib.SetMaxNumCPUThreads(threads)


def train(device, halfway):
    index = Variable.InputVariable([1], DataType.Float)
    table = Parameter([12, 900], DataType.Float, CNTKLib.UniformInitializer(1, 1), device)
    loss = CNTKLib.Square(CNTKLib.Times(table, CNTKLib.OneHotOp(index, 900, True, Axis(0))))
    learner = CNTKLib.AdaGradLearner([table], TrainingParameterScheduleDouble(0.1, 1))
    trainer, rng = CNTKLib.CreateTrainer(loss, loss, [learner]), np.random.default_rng(0)
    for step in range(4):
        if step == 2:
            halfway()
        trainer.TrainMinibatch(
            {index: Value.CreateBatch([1], rng.zipf(1.3, 700).astype("f"), device)}, device
        )
    return np.array(table.Value())


@pytest.mark.parametrize(
    "change", [CNTKLib.ForceDeterministicAlgorithms, lambda: CNTKLib.SetMaxNumCPUThreads(1)]
)
def test_a_setting_can_change_in_mid_run(device, restored_settings, change):
    np.testing.assert_allclose(train(device, lambda: None), train(device, change), atol=1e-5)


def test_changing_the_number_of_threads_ends_the_old_helpers(restored_settings):
    x = Variable.InputVariable([300], DataType.Float)
    product = CNTKLib.Times(Parameter([300, 300], DataType.Float, 0.1, CPU), x)
    feed = {x: Value.CreateBatch([300], np.ones(76800, "f"), CPU)}
    for threads in (2, 1) * 5:
        CNTKLib.SetMaxNumCPUThreads(threads)
        for _ in range(3):
            product.Evaluate(feed, {product.Output: None}, CPU)
    assert not [x for x in threading.enumerate() if x.name == "cntk-bridge"]


def test_forced_determinism_repeats_exactly(device, restored_settings):
    CNTKLib.ForceDeterministicAlgorithms()
    assert CNTKLib.ShouldForceDeterministicAlgorithms()
    np.testing.assert_array_equal(train(device, lambda: None), train(device, lambda: None))
