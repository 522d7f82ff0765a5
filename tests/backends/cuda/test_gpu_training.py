"""The public API on a GPU, against the CPU."""

import gc

import numpy as np
import pytest

from cntk_bridge import (
    CNTKLib,
    Constant,
    DataType,
    DeviceDescriptor,
    NDArrayView,
    Value,
    Variable,
)
from cntk_bridge.compiler.ir import primitives as p
from cntk_bridge.compiler.ir.dtypes import FLOAT32
from cntk_bridge.compiler.ir.program import Program
from tests.programs import glove_program
from tests.support.gpu_models import LEARNERS, Regression, assert_alike, evaluate

CPU = DeviceDescriptor.CPUDevice


@pytest.mark.parametrize("sparse", [False, True])
def test_the_glove_program_prints_what_it_does_on_the_cpu(gpu, sparse, monkeypatch, capsys):
    monkeypatch.setattr(glove_program, "VOCABULARY", 90)
    monkeypatch.setattr(glove_program, "BATCH", 150)

    def numbers():
        glove_program.main(5, random=True, sparse=sparse)
        lines = map(str.split, capsys.readouterr().out.splitlines())
        return [float(words[1]) for words in lines if words[0] != "shape"]

    on_gpu = numbers()
    monkeypatch.setenv("CNTK_BRIDGE_DEVICE", "cpu")
    assert len(on_gpu) == 9
    assert on_gpu == pytest.approx(numbers(), rel=1e-4)


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("learner", LEARNERS)
def test_steps_of_changing_size_run_ahead_of_any_reading(gpu, learner, sparse):
    sizes = [33] * 7 + [1, 35, 200, 33, 7, 600, 199, 33, 34]
    assert_alike(*(Regression(device, learner, sparse).train(sizes) for device in (gpu, CPU)))


def test_more_sizes_than_there_are_graphs(gpu, monkeypatch):
    monkeypatch.setattr("cntk_bridge.backends.executable._MAX_BINDINGS", 2)
    assert_alike(*(Regression(device).train([40, 1, 2, 3, 40, 2, 1]) for device in (gpu, CPU)))


def test_parameters_and_learner_state_are_cupy_arrays(gpu, cupy):
    model = Regression(gpu, "adagrad").train([9])
    states = [view for views in model.learner._state.values() for view in views]
    assert len(states) == 2
    assert all(isinstance(x.flat, cupy.ndarray) for x in [*states, *(x.Value() for x in model.parameters)])


@pytest.mark.parametrize("names", [["words_as"], ["targets_as"], ["words_as", "targets_as"]], ids="+".join)
def test_batches_may_be_cupy_arrays(gpu, cupy, names):
    sizes = [20] * 5 + [90, 3]
    model = Regression(gpu).train(sizes, **dict.fromkeys(names, cupy.asarray))
    assert_alike(model, Regression(CPU).train(sizes))


def test_a_cupy_batch_is_copied_on_the_device(gpu, cupy):
    data = np.arange(24, dtype=np.float32).reshape(4, 6)
    array = cupy.asarray(data)
    value = Value.CreateBatch([3], array[:, ::2], gpu)
    array[...] = 0
    assert isinstance(value.Data.flat, cupy.ndarray)
    np.testing.assert_array_equal(np.asarray(value).ravel(), data[:, ::2].ravel())


def test_a_cupy_batch_may_go_to_the_cpu(cupy):
    value = Value.CreateBatch([2], cupy.asarray(np.arange(6.0)), CPU)
    assert np.asarray(value).ravel().tolist() == [0, 1, 2, 3, 4, 5]


def test_work_on_the_callers_stream_is_waited_for(gpu, cupy):
    with cupy.cuda.Stream(non_blocking=True):
        model = Regression(gpu).train([20] * 5, cupy.asarray, cupy.asarray)
        assert_alike(model, Regression(CPU).train([20] * 5))


def test_the_callers_stream_waits_for_results(gpu, cupy):
    x = Variable.InputVariable([3], DataType.Float)
    with cupy.cuda.Stream(non_blocking=True):
        result = evaluate(CNTKLib.Square(x), x, np.float32([1, 2, 3]), gpu)
        assert result.Data.flat.get().tolist() == [1, 4, 9]


@pytest.mark.parametrize("size", [3, 5000], ids=["sent with each batch", "moved"])
def test_a_cpu_constant_is_used_and_can_be_changed(gpu, size):
    x, scale = Variable.InputVariable([size], DataType.Float), Constant([size], DataType.Float, 2.0, CPU)
    product, data = CNTKLib.ElementTimes(x, scale), np.arange(size, dtype=np.float32)
    first = evaluate(product, x, data, gpu)
    scale.SetValue(NDArrayView([size], data, CPU))
    second = evaluate(product, x, data, gpu)
    scale.Value().SetValue(-1)
    results = [first, second, *(evaluate(product, x, data, device) for device in (gpu, CPU, gpu))]
    for result, factor in zip(results, [2, data, -1, -1, -1], strict=True):
        np.testing.assert_array_equal(np.asarray(result).ravel(), data * factor)


def test_results_own_their_memory_and_can_be_fed_back(gpu):
    x = Variable.InputVariable([2], DataType.Double)
    doubled = CNTKLib.Plus(x, x)
    results = [evaluate(doubled, x, np.full(2 * n, float(n)), gpu) for n in (1, 2, 2, 2, 2, 500, 3)]
    outputs = {doubled.Output: None}
    doubled.Evaluate({x: results[-1]}, outputs, gpu)
    assert [np.unique(np.asarray(y)).tolist() for y in results] == [[2], [4], [4], [4], [4], [1000], [6]]
    assert np.asarray(outputs[doubled.Output]).ravel().tolist() == [12] * 6


def test_queued_work_outlives_its_executable(gpu):
    x = p.array("x", (3,), FLOAT32)
    executable = gpu.backend.compile(Program(fed=[x], outputs=[x * x]), None)
    (result,) = executable.run([], [np.float32([1, 2, 3])])
    del executable
    assert gpu.backend.to_host(result).tolist() == [1, 4, 9]


def test_steps_finish_after_their_trainer_is_collected(gpu):
    model = Regression(gpu).train([30] * 4)
    model.cycle, table = model, model.parameters[0].Value()
    del model
    gc.collect()
    expected = Regression(CPU).train([30] * 4).parameters[0].Value()
    np.testing.assert_allclose(np.asarray(table), np.asarray(expected), atol=2e-5)
