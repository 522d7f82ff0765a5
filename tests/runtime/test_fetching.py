import numpy as np
import pytest

from cntk_bridge import Axis, CNTKLib, DataType, Value, Variable
from tests.support.formulas import Short, cases, variable


def result(function, inputs, device):
    outputs = {function.Output: None}
    function.Evaluate(inputs, outputs, device)
    return outputs[function.Output]


@pytest.mark.parametrize("source", ["operation", "one-hot", "columns"])
@cases(
    itself=lambda c, x: c.Combine([x]),
    alias=lambda c, x: c.Alias(x),
    last=lambda c, x: c.SequenceLast(x),
    unpacked=lambda c, x: c.SequenceUnpack(x, 0, True),
    product=lambda c, x: c.Times(c.api.Constant([2, 5], c.DataType.Float, 1.0), x),
)
def test_sparse_data_comes_back_as_in_cntk(same_as_cntk, source, case):
    def scenario(api, device):
        if source == "operation":
            x = api.Variable.InputVariable([], api.DataType.Float)
            value = api.Value.CreateBatchOfSequences([], [*np.float32([[1, 4, 2], [3, 0, 3]])], device)
            sparse = api.CNTKLib.OneHotOp(x, 5, True, api.Axis(0)).Output
        else:
            axes = [api.Axis.DefaultDynamicAxis(), api.Axis.DefaultBatchAxis()]
            sparse = x = api.Variable.InputVariable([5], api.DataType.Float, "x", axes, True)
            if source == "one-hot":
                value = api.Value.CreateBatchOfSequences(5, [[1, 4, 2], [3]], device)
            else:
                columns = np.int32([0, 2, 2, 3]), np.int32([0, 3, 4]), np.float32([2, 3, 4])
                views = [
                    api.NDArrayView([5, 3], *columns, device),
                    api.NDArrayView([5, 1], columns[0][:2], *(x[:2] for x in columns[1:]), device),
                ]
                value = api.Value.Create([5], views, [], device, False)
        function = case(Short(api), sparse)
        found = result(function, {x: value}, device)
        return found.IsSparse, found.Shape, found.GetDenseData(function.Output)

    same_as_cntk(scenario)


def test_a_sparse_result_takes_no_room_for_its_zeros(device):
    x = variable([1])
    hot = CNTKLib.OneHotOp(x, 2**24, True, Axis(0))
    found = result(hot, {x: Value.CreateBatch([1], np.arange(100_000, dtype="f"), device)}, device)
    assert np.ravel(found.GetOneHotData(hot.Output)).tolist() == [*range(100_000)]


def test_an_id_out_of_range_is_a_sample_of_zeros(device):
    x = variable([])
    hot = CNTKLib.OneHotOp(x, 5, True, Axis(0))
    found = result(hot, {x: Value.CreateBatch([], np.float32([1, 5, -1, 2]), device)}, device)
    assert np.ravel(found.GetOneHotData(hot.Output)).tolist() == [1, -1, -1, 2]


def test_a_dense_one_hot_stays_dense(device):
    x = variable([1])
    hot = CNTKLib.OneHotOp(x, 3, False, Axis(0))
    assert not result(hot, {x: Value.CreateBatch([1], [2.0], device)}, device).IsSparse


def test_a_sparse_result_fills_a_dense_value(device):
    x = Variable.InputVariable([], DataType.Float)
    hot = CNTKLib.OneHotOp(x, 3, True, Axis(0))
    outputs = {hot.Output: Value.CreateBatch([3], np.ones(6, "f"), device)}
    hot.Evaluate({x: Value.CreateBatch([], [2.0, 0.0], device)}, outputs, device)
    assert np.ravel(outputs[hot.Output].GetDenseData(hot.Output)).tolist() == [0, 0, 1, 1, 0, 0]
