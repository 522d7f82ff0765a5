"""Reuse of compiled steps: across minibatches, threads and processes."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import cntk_bridge
from cntk_bridge import Axis, CNTKLib, DataType, DeviceDescriptor, Parameter, Value, Variable
from cntk_bridge import TrainingParameterScheduleDouble as Schedule
from tests.support.scenarios import evaluate, numbers, parameter


class Embedding:
    def __init__(self, device, seed=0):
        self.device, self.index = device, Variable.InputVariable([1], DataType.Float)
        self.table = parameter(cntk_bridge, device, [24, 50], seed)
        self.loss = CNTKLib.Square(self.table * CNTKLib.OneHotOp(self.index, 50, True, Axis(0)))
        self.learner = CNTKLib.AdaGradLearner([self.table], Schedule(0.1, 1), False)
        self.trainer = CNTKLib.CreateTrainer(self.loss, self.loss, [self.learner])

    def inputs(self, size):
        return {self.index: Value.CreateBatch([1], numbers(size, size, 0, 50), self.device)}

    def step(self, size):
        self.trainer.TrainMinibatch(self.inputs(size), self.device)
        return self.trainer.PreviousMinibatchLossAverage()


def test_new_batch_sizes_and_rates_compile_nothing(device, monkeypatch):
    compiled, compile_ = [], device.backend.compile
    monkeypatch.setattr(device.backend, "compile", lambda *given: compiled.append(1) or compile_(*given))
    model = Embedding(device)
    for size in (5, 1, 3000, 17, *range(30, 330)):
        model.learner.ResetLearningRate(Schedule(0.01 / size, size % 2))
        expected = (np.array(model.table.Value())[numbers(size, size, 0, 50).astype(int)] ** 2).sum() / size
        assert model.step(size) == pytest.approx(expected, 1e-4)
    assert len(compiled) == 1


def test_trainers_on_two_threads_give_the_serial_results(device):
    def train(seed):
        model = Embedding(device, seed)
        return [model.step(2000 + step % 3) for step in range(40)], np.array(model.table.Value())

    with ThreadPoolExecutor(2) as pool:
        together = list(pool.map(train, (1, 2)))
    for found, expected in zip(together, map(train, (1, 2)), strict=True):
        np.testing.assert_allclose(found[0], expected[0], 1e-5)
        np.testing.assert_allclose(found[1], expected[1], 1e-5, 1e-6)


def test_one_function_on_several_threads(device):
    model, sizes = Embedding(device), range(500, 560)

    def run(size):
        return np.array(evaluate(model.loss, model.inputs(size), device))

    with ThreadPoolExecutor(3) as pool:
        for size, found in zip(sizes, list(pool.map(run, sizes)), strict=True):
            np.testing.assert_array_equal(found, run(size))


def test_a_parameter_fed_as_data_is_read_from_before_the_step(device):
    x, w = Variable.InputVariable([3], DataType.Float), Parameter([3], DataType.Float, 2.0, device)
    loss = CNTKLib.ElementTimes(x, w)
    trainer = CNTKLib.CreateTrainer(loss, loss, [CNTKLib.SGDLearner([w], Schedule(0.25))])
    for before in (2, 1.5):
        trainer.TrainMinibatch({x: Value(w.Value())}, device)
        assert trainer.PreviousMinibatchLossAverage() == 3 * before**2


def test_stored_data_follows_the_device_that_computes(device):
    cpu = DeviceDescriptor.CPUDevice
    moving, staying = Embedding(cpu), Embedding(cpu)
    for moving.device in (device, cpu, device):
        assert moving.step(20) == pytest.approx(staying.step(20), 1e-5)
        assert moving.table.Value().Device is moving.device


PROGRAM = """
from cntk_bridge import *
x, cpu = Variable.InputVariable([1], DataType.Float), DeviceDescriptor.CPUDevice
f = CNTKLib.Square(x)
outputs = {f: None}
f.Evaluate({x: Value.CreateBatch([1], [3], cpu)}, outputs, cpu)
print(outputs[f].GetDenseData(f)[0])
"""


def run_with_cache(folder):
    environment = os.environ | {"CNTK_BRIDGE_CACHE": str(folder)}
    result = subprocess.run([sys.executable, "-c", PROGRAM], env=environment, capture_output=True, text=True)
    assert (result.stdout, result.stderr) == ("[9.]\n", "")


def test_a_damaged_cache_is_rebuilt(tmp_path):
    run_with_cache(tmp_path)
    good = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert good
    for damage in (lambda code: code[: len(code) // 2], lambda code: code[:99] + code[:98:-1]):
        for path, code in good.items():
            path.write_bytes(damage(code))
        run_with_cache(tmp_path)
        assert {path: path.read_bytes() for path in tmp_path.iterdir()} == good


def test_an_unwritable_cache_is_harmless(tmp_path):
    (tmp_path / "file").touch()
    run_with_cache(tmp_path / "file" / "cache")
