import numpy as np
import pytest

from cntk_bridge import DataType, DeviceDescriptor, NDArrayView, Value
from tests.support.scenarios import throws, view

CPU = DeviceDescriptor.CPUDevice


def test_what_shares_storage(same_as_cntk):
    def scenario(api, device):
        whole = view(api, device, [3, 2, 2], range(12))
        others = [whole.Alias(), whole.AsShape([4, 3]), api.Value(whole), whole.DeepClone()]
        part = whole.SliceView([0, 1, 0], [3, 1])
        part.SetValue(-1)
        whole.SliceView([0, 0, 1], [3, 2]).SliceView([1, 1], [2]).CopyFrom(view(api, device, [2], [50, 60]))
        return [whole, part, part.Shape, *others]

    same_as_cntk(scenario, tolerance=0)


def test_which_slices_are_refused(same_as_cntk):
    def scenario(api, device):
        whole = view(api, device, [3, 2], range(6))
        cases = ([0, 0], [2, 2]), ([0, 1], [3, 2]), ([0], [3]), ([0, 0], [3, 1, 1]), ([1, 1], [2, 1])
        return [throws(lambda case=case: whole.SliceView(*case)) for case in cases]

    same_as_cntk(scenario)


def test_read_only_views(same_as_cntk):
    def scenario(api, device):
        source = view(api, device, [2], [1, 2])
        locked = source.Alias(True)
        views = [locked, locked.Alias(), locked.AsShape([1, 2]), locked.SliceView([0], [1])]
        views += [
            locked.DeepClone(),
            locked.DeepClone(False),
            locked.DeepClone(device),
            source.DeepClone(True),
        ]
        return [x.IsReadOnly for x in views], throws(lambda: locked.CopyFrom(source))

    same_as_cntk(scenario)


def test_the_callers_array_is_copied(device):
    data = np.arange(6, dtype=np.float32)
    made = NDArrayView([3, 2], data, device), Value.CreateBatch([3], data, device)
    data[:] = 0
    for x in made:
        np.testing.assert_array_equal(np.ravel(x), range(6))


def test_numpy_sees_the_reversed_shape(device):
    data = np.arange(6.0).reshape(2, 3)
    for given in (data, np.asfortranarray(data), np.repeat(data, 2, axis=1)[:, ::2], data.astype(">f8")):
        made = NDArrayView([3, 2], given, device)
        assert made.DataType == DataType.Double
        np.testing.assert_array_equal(made, data)
    assert np.asarray(NDArrayView([3, 2], data, device, dataType=DataType.Float)).dtype == np.float32
    assert not np.any(NDArrayView(DataType.Float, [3, 2], device))


@pytest.mark.parametrize("share", [np.asarray, np.from_dlpack])
@pytest.mark.parametrize("wrap", [NDArrayView.Alias, Value])
def test_numpy_and_dlpack_share_host_memory(share, wrap):
    whole = NDArrayView([3, 2], range(6), CPU)
    shared, copied = share(wrap(whole.SliceView([0, 1], [3, 1]))), np.array(whole)
    whole.SetValue(7)
    assert shared.tolist() == [[7, 7, 7]]
    assert copied[1].tolist() == [3, 4, 5]
    assert not share(wrap(whole.Alias(True))).flags.writeable
    assert np.asarray(whole).flags.writeable


def test_overlapping_copies(device):
    whole = NDArrayView([5], range(5), device)
    whole.SliceView([1], [4]).CopyFrom(whole.SliceView([0], [4]))
    np.testing.assert_array_equal(whole, [0, 0, 1, 2, 3])


@pytest.mark.parametrize(
    ("action", "error", "message"),
    [
        (lambda x: NDArrayView([3, 2], [1, 2], CPU), ValueError, "needs 6 elements, but the data has 2"),
        (lambda x: NDArrayView([1], ["a"], CPU), TypeError, "real numbers"),
        (lambda x: NDArrayView([1], [1j], CPU), TypeError, "real numbers"),
        (lambda x: NDArrayView([1], None, CPU), TypeError, "array or a list of numbers"),
        (lambda x: NDArrayView([1], [1], "cpu"), TypeError, "DeviceDescriptor"),
        (lambda x: NDArrayView([1], [1]), TypeError, "No NDArrayView constructor"),
        (lambda x: NDArrayView(DataType.UChar, [1], CPU), NotImplementedError, "UChar"),
        (lambda x: NDArrayView([1], [1], 1.5, CPU), TypeError, "must be an integer, not 1.5"),
        (lambda x: NDArrayView([1], [1], CPU, readOnly="no"), TypeError, "True or False"),
        (lambda x: NDArrayView(DataType.Float, 0, [1], CPU), TypeError, "shape is a list"),
        (lambda x: x.DeepClone(CPU, "no"), TypeError, "True or False"),
        (lambda x: x.DeepClone(True, True), TypeError, "DeviceDescriptor"),
        (lambda x: x.Alias(CPU), TypeError, "True or False"),
        (lambda x: x.AsShape([4]), ValueError, r"\[3\] and \[4\]"),
        (lambda x: x.CopyFrom(x.AsShape([1, 3])), ValueError, r"\[1 x 3\].*\[3\]"),
        (lambda x: x.CopyFrom(NDArrayView([3], np.ones(3), CPU)), ValueError, "Double.*Float"),
        (lambda x: x.SetValue([1, 2, 3]), TypeError, "takes a number"),
        (lambda x: x.SliceView([-1], [1]), ValueError, "not within"),
        (lambda x: x.SliceView([0.5], [1]), TypeError, "integer"),
        (lambda x: x.Alias(True).SetValue(0), ValueError, "read-only"),
    ],
)
def test_bad_input(action, error, message):
    with pytest.raises(error, match=message):
        action(NDArrayView([3], [1, 2, 3], CPU))
