"""A graph that the loader would not understand is refused when it is saved, with what to add."""

from dataclasses import replace

import pytest

from cntk_bridge import (
    CNTKDictionary,
    CNTKLib,
    DataType,
    DeviceDescriptor,
    Function,
    Parameter,
    TrainingParameterScheduleDouble,
    Value,
    Variable,
)
from cntk_bridge.api.function import block, operation
from cntk_bridge.serialization import operations
from cntk_bridge.values.dictionary.types import SizeT

CPU = DeviceDescriptor.CPUDevice
TANH, PLUS, TOP_K = map(operations.named, ("Tanh", "Plus", "TopK"))
NEW = replace(TANH, name="Squash", code=500)


def graph(op, operands=1, **attributes):
    x = Variable.InputVariable([2], DataType.Float)
    weighted = CNTKLib.ElementTimes(Parameter([2], DataType.Float, 0.5, CPU), x)
    return operation(op, [weighted] * operands, "new", **attributes)


@pytest.mark.parametrize(
    ("op", "attributes", "advice"),
    [
        (NEW, {}, "code 500. Add Squash to DECLARATIONS in serialization/operations.py"),
        (replace(NEW, code=TANH.code), {}, "code 2 is Tanh's. Give Squash an unused code"),
        (replace(TANH), {}, "Define Tanh once, at the top level of a module in ops/"),
        (TANH, {"slope": 2}, "Add slope to ATTRIBUTE_TYPES in serialization/attributes.py"),
        (TANH, {"axis": 1}, "axis is 1, where files have the type Axis. Add Tanh.axis to"),
        (TANH, {"offset": 0.5}, "offset is 0.5, where files have the type SizeT. Add Tanh.offset to"),
        (TANH, {"alpha": [1.0]}, "files have the type Double. Add Tanh.alpha to"),
    ],
)
def test_saving_says_what_to_add_and_touches_no_file(op, attributes, advice, tmp_path):
    model = graph(op, **attributes)
    learner = CNTKLib.SGDLearner(model.Parameters(), TrainingParameterScheduleDouble(0.1))
    trainer = CNTKLib.CreateTrainer(model, model, [learner])
    before = {"model": "older model", "model.ckp": "older state"}
    for name, text in before.items():
        (tmp_path / name).write_text(text)
    for save in (model.Save, trainer.SaveCheckpoint, lambda _: model.Save()):
        with pytest.raises(NotImplementedError, match=f"'new'.* cannot be saved.*{advice}"):
            save(tmp_path / "model")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == before


def test_an_operation_inside_a_block_is_checked():
    x = Variable.InputVariable([2], DataType.Float)
    wrapper = block("Wrapper", [x], lambda inner: operation(NEW, [inner], ""), "")
    with pytest.raises(NotImplementedError, match="Add Squash to DECLARATIONS"):
        wrapper.Save()


def test_the_numbers_of_operands_and_outputs_must_be_declared(monkeypatch):
    for op in (PLUS, TOP_K):
        monkeypatch.setitem(operations.DECLARATIONS, op.code, operations.Declaration(op.name))
    with pytest.raises(NotImplementedError, match=r"2 operand\(s\). Add that number to the operands of Plus"):
        graph(PLUS, operands=2).Save()
    with pytest.raises(NotImplementedError, match=r"2 outputs\. Set that as the outputs of TopK"):
        graph(TOP_K, numItems=1).Save()


def test_a_declared_operation_saves_and_loads(monkeypatch):
    monkeypatch.setitem(operations.registry(), NEW.code, NEW)  # as if a module of ops/ had it
    monkeypatch.setitem(operations.DECLARATIONS, NEW.code, operations.Declaration("Squash"))
    loaded = Function.Load(graph(NEW, alpha=2).Save(), CPU)
    outputs = {loaded.Output: None}
    loaded.Evaluate({loaded.Arguments[0]: Value.CreateBatch([2], [0, 2], CPU)}, outputs, CPU)
    assert loaded.RootFunction.OpName == "Squash"
    assert outputs[loaded.Output].GetDenseData(loaded.Output)[0] == pytest.approx([0, 0.7615942])


def test_an_unknown_attribute_from_a_file_is_saved_again_with_its_type(tmp_path):
    path = tmp_path / "model"
    graph(TANH).Save(path)
    contents = CNTKDictionary.Load(path)
    foreign = CNTKDictionary(count=SizeT(3), levels=[1, 2])
    contents["primitive_functions"][-1]["attributes"] = foreign
    contents.Save(path)
    loaded = Function.Load(path, CPU)
    assert loaded.RootFunction.Attributes().AreEqual(foreign)
    loaded.Clone().Save(path)
    assert CNTKDictionary.Load(path)["primitive_functions"][-1]["attributes"].AreEqual(foreign)
