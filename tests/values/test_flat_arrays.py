"""Reading a Value into one array, and building one from many views."""

import numpy as np
import pytest

from cntk_bridge import DataType, DeviceDescriptor, NDArrayView, Value, Variable

CPU = DeviceDescriptor.CPUDevice
X = Variable.InputVariable([2], DataType.Float)
RAGGED = [[1.0, 2, 3, 4], [5.0, 6], [7.0, 8, 9, 10, 11, 12]]


@pytest.mark.parametrize(
    "make",
    [
        lambda: Value.CreateBatch([2], np.arange(6, dtype=np.float32), CPU),
        lambda: Value.CreateBatchOfSequences([2], RAGGED, CPU),
        lambda: Value.CreateBatchOfSequences([2], RAGGED, CPU).Alias(),  # padded
        lambda: Value.CreateBatchOfSequences(2, [[1, 0], [1]], CPU),
    ],
)
def test_the_flat_array_is_a_copy_of_the_sequences(make):
    value = make()
    sequences = value.GetDenseData(X)
    expected = np.concatenate(sequences)
    value.GetDenseArray(X)[:] = 0
    np.testing.assert_array_equal(value.GetDenseArray(X), expected)
    assert value.GetSequenceLengths(X).tolist() == [len(x) // 2 for x in sequences]
    destination = np.full((7, 2), -1, np.float32)
    assert value.CopyDenseDataTo(X, destination) == len(expected)
    assert destination.ravel().tolist() == [*expected, *[-1] * (14 - len(expected))]


@pytest.mark.parametrize(
    ("destination", "error", "message"),
    [
        (np.zeros(11, np.float32), ValueError, "has 11 elements, and the data 12"),
        (np.zeros(12), TypeError, "of float32, not float64"),
        ([0.0] * 12, TypeError, "not list"),
        (np.zeros((12, 2), np.float32).T, ValueError, "contiguous"),
    ],
)
def test_an_unfit_destination_is_refused(destination, error, message):
    with pytest.raises(error, match=message):
        Value.CreateBatchOfSequences([2], RAGGED, CPU).CopyDenseDataTo(X, destination)
    assert not np.any(destination)


def test_views_of_parts_of_arrays_give_only_those_parts():
    data = np.arange(6, dtype=np.float32)
    whole = NDArrayView([2, 3], data, CPU)
    views = [whole.SliceView([0, 2], [2]), NDArrayView([2], data, CPU), whole]
    data[:] = -1
    value = Value.Create([2], views, CPU)
    assert value.GetDenseArray(X).tolist() == [4, 5, 0, 1, 0, 1, 2, 3, 4, 5]
    assert value.GetSequenceLengths(X).tolist() == [1, 1, 3]
