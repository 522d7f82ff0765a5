"""The code in CONTRIBUTING.md's recipes works in the modules that it is written for."""

from types import SimpleNamespace

import numpy as np
import pytest

from cntk_bridge import (
    CNTKLib,
    DataType,
    DeviceDescriptor,
    Function,
    Parameter,
    TrainingParameterScheduleDouble,
    Value,
    Variable,
)
from cntk_bridge.api.functions import activations
from cntk_bridge.training.learners import factories, rules
from tests.docs.pages import code
from tools.workspace import ROOT

CPU = DeviceDescriptor.CPUDevice


def follow(label, module=None, **names):
    """Runs a recipe's code beside copies of a module's names, and gives all the names."""
    names = (vars(module) if module else {}) | names
    exec(code(ROOT / "CONTRIBUTING.md", f"python {label}"), names)
    return SimpleNamespace(**names)


def test_the_operation_saves_loads_and_evaluates():
    swish = follow("operation", activations).Swish
    model = Function.Load(swish(Variable.InputVariable([3], DataType.Float)).Save(), CPU)
    x = np.float32([-1, 0, 2])
    outputs = {model.Output: None}
    model.Evaluate({model.Arguments[0]: Value.CreateBatch([3], x, CPU)}, outputs, CPU)
    assert outputs[model.Output].GetDenseData(model.Output)[0] == pytest.approx(x / (1 + np.exp(-x)))


def test_the_learner_steps_by_the_sign_of_its_average():
    make = follow("learner", factories, rules=follow("rule", rules)).SignumLearner
    x = Variable.InputVariable([2], DataType.Float)
    w = Parameter([1, 2], DataType.Float, 0.0, CPU)
    loss = CNTKLib.Times(w, x)
    trainer = CNTKLib.CreateTrainer(loss, loss, [make([w], TrainingParameterScheduleDouble(0.25, 1))])
    for gradient in ([4, -1], [-1, 4]):
        trainer.TrainMinibatch({x: Value.CreateBatch([2], gradient, CPU)}, False, CPU)
    assert np.asarray(w.Value()).ravel().tolist() == [-0.5, 0]


def test_the_reader_shuffles_whole_rows(tmp_path):
    rows = np.arange(10).reshape(10, 1)
    np.savez(tmp_path / "data.npz", x=rows, y=-rows)
    source = follow("reader").NpzMinibatchSource(str(tmp_path / "data.npz"), 1)
    minibatch = source.GetNextMinibatch(100, CPU)
    x, y = (np.asarray(minibatch[source.StreamInfo(name)].data).ravel().tolist() for name in "xy")
    assert x != sorted(x) == list(range(10))
    assert y == [-number for number in x]
