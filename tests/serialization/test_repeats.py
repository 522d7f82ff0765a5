"""Equal records and equal shape rules are worked out once. Nothing of that may show."""

import math

import numpy as np
import pytest

from cntk_bridge import (
    Axis,
    CNTKDictionary,
    CNTKLib,
    DataType,
    DeviceDescriptor,
    Function,
    NDArrayView,
    NDShape,
    Parameter,
    Variable,
)
from cntk_bridge.values.dictionary import codec

CPU, FLOAT = DeviceDescriptor.CPUDevice, DataType.Float


def reloaded(*functions):
    model = Function.Load(Function.Combine(functions).Save(), CPU)
    return [x.Owner for x in model.Outputs]


def test_equal_parameters_load_into_memory_of_their_own():
    (plus,) = reloaded(Parameter([2], FLOAT, 0.0, CPU) + Parameter([2], FLOAT, 0.0, CPU))
    first, second = plus.Inputs
    first.Value().SetValue(1)
    assert np.array(second.Value()).tolist() == [0, 0]


def test_equal_attributes_load_into_dictionaries_of_their_own():
    twins = [CNTKLib.Tanh(Variable.InputVariable([2], FLOAT)) for _ in range(2)]
    for twin in twins:
        twin.RootFunction.GetCustomAttributes()["tags"] = ["a"]
    first, second = reloaded(*twins)
    first.GetCustomAttributes()["tags"].append("b")
    assert second.GetCustomAttributes().AreEqual({"tags": ["a"]})


def test_the_two_zeros_stay_apart():
    x = Variable.InputVariable([2], FLOAT)
    loaded = reloaded(*(CNTKLib.ConstantLike(x, zero) for zero in (0.0, -0.0)))
    assert [math.copysign(1, y.Attributes()["fillValue"]) for y in loaded] == [1, -1]


def test_axes_that_differ_only_in_order_stay_apart():
    for ordered in (True, False):
        x = Variable.InputVariable([2], FLOAT, "x", [Axis("words", ordered)])
        assert CNTKLib.Tanh(x).Output.DynamicAxes[0].IsOrdered == ordered


@pytest.mark.parametrize("limit", [codec.LARGEST_MESSAGE, 1500])
def test_one_object_in_many_places(limit, tmp_path, monkeypatch):
    monkeypatch.setattr(codec, "LARGEST_MESSAGE", limit)
    record = {"a": "same", "view": NDArrayView([2], [1, 2], CPU), "list": [1], "z": True}
    saved = CNTKDictionary(records=[record, {"z": True, "new": 2, "a": "same"}, record, record])
    saved.Save(tmp_path / "records")
    loaded = CNTKDictionary.Load(tmp_path / "records")
    assert loaded.AreEqual(saved)
    assert [*map(list, loaded["records"])] == [*map(list, saved["records"])]
    assert loaded["records"][2]["list"] is not loaded["records"][3]["list"]


def test_each_of_equal_layers_gets_its_shapes_and_attributes():
    x = Variable.InputVariable([5, 5, 2], FLOAT)
    for _ in range(2):
        kernel = Parameter([3, 3, NDShape.InferredDimension, 4], FLOAT, 0.0, CPU)
        attributes = CNTKLib.Convolution(kernel, x).RootFunction.Attributes()
        assert (kernel.Shape, attributes["kernelShape"]) == ((3, 3, 2, 4), (3, 3, 2))


def test_each_of_equal_mistakes_is_reported_with_its_own_names():
    for name in ("first", "second"):
        with pytest.raises(ValueError, match=f"Plus '{name}'.*Input\\('{name}'"):
            CNTKLib.Plus(Variable.InputVariable([2], FLOAT, name), Variable.InputVariable([3], FLOAT), name)


def test_a_rule_that_looks_at_its_operand_is_applied_to_each():
    first, second = (CNTKLib.SequenceWhere(Variable.InputVariable([1], FLOAT)) for _ in range(2))
    assert first.Output.DynamicAxes != second.Output.DynamicAxes
