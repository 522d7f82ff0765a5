import numpy as np
import pytest

from cntk_bridge import DataType, DeviceDescriptor, Value, Variable
from tests.support.scenarios import BATCH, SEQUENCE, dynamic_axes, view

CPU = DeviceDescriptor.CPUDevice


def test_create_batch(same_as_cntk):
    def scenario(api, device):
        make = api.Value.CreateBatch
        values = [
            make([3, 2], range(12), device),
            make([], np.arange(3.0), device),
            make([2], [1, 2], device, True, dataType=api.DataType.Double),
            make([2], np.arange(9, dtype=np.float32), 3, 4, device),
        ]
        return [(x.Shape, x.DataType, x.IsReadOnly, x.IsSparse, x.DeepClone(False)) for x in values]

    same_as_cntk(scenario, tolerance=0)


def test_the_variable_divides_the_data_into_sequences(same_as_cntk):
    def scenario(api, device):
        def divided(shape, sample, axes):
            variable = api.Variable.InputVariable(sample, api.DataType.Float, "x", dynamic_axes(api, axes))
            return api.Value(view(api, device, shape, range(np.prod(shape)))).GetDenseData(variable)

        return [
            divided([2, 3, 2], [2], SEQUENCE),
            divided([2, 3], [2], SEQUENCE),
            divided([2, 3], [2], BATCH),
            divided([2, 1, 3], [2], BATCH),
            divided([2, 3], [2, 3], 0),
            divided([2, 3, 2], [-3], SEQUENCE),
        ]

    same_as_cntk(scenario, tolerance=0)


def test_copies_and_aliases(device):
    value, x = Value.CreateBatch([2], [1, 2], device), Variable.InputVariable([2], DataType.Float)
    alias, clone, (fetched,) = value.Alias(), value.DeepClone(), value.GetDenseData(x)
    value.CopyFrom(Value.CreateBatch([2], [3, 4], device))
    value.Erase()
    assert [np.ravel(x).tolist() for x in (alias, clone, fetched)] == [[3, 4], [1, 2], [1, 2]]
    assert (value.IsValid, alias.IsValid) == (False, True)
    with pytest.raises(ValueError, match="erased"):
        value.GetDenseData(x)


@pytest.mark.parametrize(
    ("action", "error", "message"),
    [
        (lambda x: Value.CreateBatch([2], [1, 2, 3], CPU), ValueError, r"3 elements.*\[2\]"),
        (lambda x: Value.CreateBatch([2], [], CPU), ValueError, "cannot be empty"),
        (lambda x: Value.CreateBatch([-1], [1], CPU), RuntimeError, "not known"),
        (lambda x: Value.CreateBatch([1], [1, 2], 1, 2, CPU), ValueError, "not within a buffer of 2"),
        (lambda x: Value.CreateBatch([1], [1]), TypeError, "CreateBatch.*device"),
        (lambda x: Value.CreateBatch([1], [1], 0), TypeError, "DeviceDescriptor"),
        (lambda x: Value.CreateBatch([1], "12", CPU), TypeError, "real numbers"),
        (lambda x: Value(np.zeros(2)), TypeError, "CreateBatch"),
        (lambda x: x.CopyFrom(x.Data), TypeError, "Expected a Value"),
        (lambda x: x.GetDenseData(None), TypeError, "Expected a Variable"),
        (
            lambda x: x.GetDenseData(Variable.InputVariable([3], DataType.Float, "y")),
            ValueError,
            r"\[3\].*'y'",
        ),
        (lambda x: x.GetDenseData(x, dataType=DataType.Double), TypeError, "holds Float"),
    ],
)
def test_bad_input(action, error, message):
    with pytest.raises(error, match=message):
        action(Value.CreateBatch([2], [1, 2], CPU))
