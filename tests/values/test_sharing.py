"""Parameters and constants share the view that they are made from, and a view can borrow a .NET array."""

import copy
import gc
import pickle
import weakref

import numpy as np
import pytest

from cntk_bridge import (
    CNTKLib,
    Constant,
    DataType,
    DeviceDescriptor,
    NDArrayView,
    NDShape,
    Value,
    Variable,
    interop,
)
from tests.support.scenarios import evaluate, throws, view

CPU = DeviceDescriptor.CPUDevice
COPIES = [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x)), lambda x: pickle.loads(pickle.dumps(x, 0))]


class Pin:
    """Stands for the object whose end unpins a .NET array."""


def borrow(array, pin=None):
    return interop.borrow(array.ctypes.data, array.size, array.dtype, pin or Pin())


def result(function, inputs=None, device=CPU):
    outputs = {function.Output: None}
    function.Evaluate(inputs or {}, outputs, device)
    return np.ravel(outputs[function.Output]).tolist()


def test_writes_go_both_ways(same_as_cntk):
    def scenario(api, device):
        whole = view(api, device, [2, 2], [1, 2, 3, 4])
        w, c = api.Parameter(whole.SliceView([0, 0], [2])), api.Constant(whole.SliceView([0, 1], [2]))
        whole.SetValue(5)
        c.SetValue(view(api, device, [2], [6, 7]))
        return whole, evaluate(api.CNTKLib.Minus(w, c), {}, device)

    same_as_cntk(scenario, tolerance=0)


def test_only_a_constant_takes_a_read_only_view(same_as_cntk):
    def scenario(api, device):
        whole = view(api, device, [2], [1, 2])
        c = api.Constant(whole.Alias(True))
        whole.SetValue(3)
        refused = [throws(lambda: api.Parameter(whole.Alias(True))), throws(lambda: c.SetValue(whole))]
        return refused, c.Value().IsReadOnly, c.Value()

    same_as_cntk(scenario, tolerance=0)


def test_a_compiled_graph_follows_the_view(device):
    whole = NDArrayView([2], [1, 2], device)
    negated = CNTKLib.Negate(Constant(whole))
    assert result(negated, device=device) == [-1, -2]
    whole.SetValue(5)
    assert result(negated, device=device) == [-5, -5]


def test_weights_packed_from_a_borrowed_array_follow_it():
    weights = np.ones(3 * 3 * 16 * 16, np.float32)
    x = Variable.InputVariable([4, 4, 16], DataType.Float)
    kernel = Constant(NDArrayView([3, 3, 16, 16], borrow(weights), CPU, True))
    convolved = CNTKLib.Convolution(kernel, x, [1, 1, 16], [True], [False])
    inputs = {x: Value.CreateBatch(x.Shape, np.ones(256, np.float32), CPU)}
    assert set(result(convolved, inputs)) == {144}
    weights[:] = 2
    assert set(result(convolved, inputs)) == {288}


def test_an_array_is_pinned_until_the_last_thing_that_can_reach_it_is_gone():
    array, pin = np.arange(4, dtype=np.float32), Pin()
    pinned = weakref.ref(pin)
    whole = NDArrayView([4], borrow(array, pin), CPU)
    assert NDArrayView([2], borrow(array), CPU).storage is whole.storage
    part = np.asarray(whole.SliceView([1], [2]))[1:]
    del pin, whole
    gc.collect()
    assert pinned()
    del part
    assert not pinned()


def test_a_gpu_borrows_nothing(monkeypatch):
    monkeypatch.setenv("CNTK_BRIDGE_DEVICE", "cpu")
    gpu, array = DeviceDescriptor.GPUDevice(0), np.ones(2, np.float32)
    made, moved = NDArrayView([2], borrow(array), gpu, True), NDArrayView([2], borrow(array), CPU)
    moved.ChangeDevice(gpu)
    borrowing = NDArrayView([2], borrow(array), CPU)
    array[:] = 7
    assert [np.array(x).tolist() for x in (made, moved, borrowing)] == [[1, 1], [1, 1], [7, 7]]
    assert (made.Device, made.IsReadOnly, moved.Device, moved.storage.loans) == (gpu, False, gpu, 0)


@pytest.mark.parametrize("duplicate", COPIES)
def test_copied_views_share_with_each_other_and_not_with_the_originals(device, duplicate):
    whole = NDArrayView([3, 2], np.arange(6.0), device)
    copied, part = duplicate([whole, whole.SliceView([0, 1], [3], True)])
    whole.SetValue(0)
    assert np.array(part).tolist() == [3, 4, 5]
    copied.SetValue(9)
    assert (np.array(part).tolist(), np.any(whole)) == ([9, 9, 9], False)
    assert (part.Device, part.DataType, part.Shape, part.IsReadOnly) == (device, DataType.Double, (3,), True)


@pytest.mark.parametrize("duplicate", COPIES)
def test_sparse_and_borrowed_views_and_shapes_are_copied(duplicate):
    sparse = duplicate(NDArrayView([2, 2], [0, 1, 1], [1], [5.0], CPU))
    assert (sparse.IsSparse, np.array(sparse).tolist()) == (True, [[0, 5], [0, 0]])
    array = np.ones(2, np.float32)
    owning = duplicate(NDArrayView([2], borrow(array), CPU))
    array[:] = 0
    assert (np.array(owning).tolist(), owning.storage.loans) == ([1, 1], 0)
    shapes = [NDShape(), NDShape([3]), NDShape([2, -1, -3]), NDShape.Unknown()]
    assert [*map(repr, duplicate(shapes))] == [*map(repr, shapes)]
