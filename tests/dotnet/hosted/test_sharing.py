"""Objects pass between Python and C#; and what only Python can see of a C# call."""

import gc
import importlib
import sys
import threading
import time

import numpy as np
import pytest

from cntk_bridge import CNTKLib, DataType, DeviceDescriptor, Function, Parameter, Value, Variable
from tests.dotnet.processes import PATIENCE
from tests.support.scenarios import evaluate

CPU = DeviceDescriptor.CPUDevice


def layers(width, depth=1, device=CPU):
    """Each output is the mean of the inputs."""
    result = Variable.InputVariable([width], DataType.Float)
    w = Parameter([width, width], DataType.Float, 1 / width, device)
    for _ in range(depth):
        result = CNTKLib.Times(w, result)
    return result


def test_csharp_extends_a_python_graph(hosted):
    x = Variable.InputVariable([2], DataType.Float)
    function = hosted.AddOne(x, CPU)
    assert type(function) is Function
    assert function.Arguments == [x]
    result = evaluate(function, {x: Value.CreateBatch([2], [1, 2], CPU)}, CPU)
    assert np.asarray(result).ravel().tolist() == [2, 3]


def test_enumerations_cross(hosted):
    assert hosted.Other(DataType.Float) is DataType.Double


def test_storage_is_shared_and_disposing_in_csharp_takes_nothing_from_python(hosted):
    model = layers(4)
    assert hosted.SumOfOutputs(model, 3, CPU) == 12
    hosted.Zero(model.Parameters()[0])
    hosted.Release(model)
    assert hosted.SumOfOutputs(model, 3, CPU) == 0


def test_an_object_of_another_class_is_refused(hosted):
    with pytest.raises(TypeError):
        hosted.Release(CPU)


def test_calls_that_succeed_or_fail_leave_no_reference_behind(hosted):
    w, x = Parameter([2], DataType.Float, 1.0, CPU), Variable.InputVariable([3], DataType.Float)
    add = "CNTKLib\tstatic Function Plus(Variable leftOperand, Variable rightOperand)"
    combine = 'Function\tstatic Function Combine(IList<Variable> operands, string name = "")'
    system, runtime = importlib.import_module("System"), importlib.import_module("Python.Runtime")

    def references(calls):
        for _ in range(calls):
            hosted.Call(combine, None, [[w, x], "both"])
            with pytest.raises(system.ArgumentOutOfRangeException):
                hosted.Call(add, None, [w, x])
        for _ in range(3):  # an exception holds frames, which hold wrappers
            gc.collect()
            system.GC.Collect()
            system.GC.WaitForPendingFinalizers()
            runtime.Finalizer.Instance.Collect()
        return sys.getrefcount(w), sys.getrefcount(x)

    assert references(1) == references(100)


def test_the_number_of_calls_does_not_grow_with_the_data(hosted):
    model = layers(4)

    def calls(samples):
        hosted.SumOfOutputs(model, samples, CPU)
        names, here = [], sys._getframe()

        def note(frame, event, _):
            if event == "call" and frame.f_back is here:  # only C# lies between the two
                names.append(frame.f_code.co_name)

        sys.setprofile(note)
        try:
            hosted.SumOfOutputs(model, samples, CPU)
        finally:
            sys.setprofile(None)
        # An array needs no new view if it lands where the last one was.
        return [name for name in names if name != "view"]

    assert "Evaluate" in calls(10)
    assert calls(10) == calls(10_000)


@pytest.mark.parametrize("other", [Function.Clone, lambda model: layers(8)], ids=["clone", "separate"])
def test_a_whole_evaluation_fits_inside_another_threads_kernel(hosted, other):
    """So neither the GIL nor any other lock that the two share is held there."""
    slow = layers(512, depth=20)
    quick = other(slow)
    hosted.SumOfOutputs(quick, 1, CPU)
    done = threading.Event()

    def work():
        while not done.is_set():
            hosted.SumOfOutputs(slow, 1000, CPU)

    def kernel_call():
        frame = sys._current_frames()[worker.ident]
        return frame if frame.f_code.co_qualname == "Job.run" else None

    worker, deadline = threading.Thread(target=work), time.monotonic() + PATIENCE
    worker.start()
    try:
        while time.monotonic() < deadline:
            before = kernel_call()
            total = hosted.SumOfOutputs(quick, 1, CPU)
            if before is not None and kernel_call() is before:
                break
        else:
            pytest.fail("the second thread never got through while the first was computing")
    finally:
        done.set()
        worker.join()
    assert total == quick.Output.Shape.TotalSize


def test_data_and_parameters_on_another_device_are_moved(hosted, device):
    assert hosted.SumOfOutputs(layers(4, device=device), 3, CPU) == 12
    assert hosted.SumOfOutputs(layers(4, device=CPU), 3, device) == 12


def test_undisposed_results_keep_device_memory_flat(hosted, request):
    if not request.config.getoption("simulate_gpu"):
        pytest.skip("the simulated GPU counts the bytes")
    from tests.support.simulated_gpu.memory import used

    gpu = DeviceDescriptor.GPUDevice(0)
    x = Variable.InputVariable([1], DataType.Float)
    wide = CNTKLib.Plus(x, Parameter([1 << 18], DataType.Float, 0.0, gpu))
    held = []
    for _ in range(120):
        assert hosted.SumOfOutputs(wide, 1, gpu) == 1 << 18
        held.append(used(0))
    # Each result is a megabyte.
    assert 1 << 20 < max(held) - held[0] < 30 << 20
