"""Graphs of one structure share their code, their packed weights and their scratch memory."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import cntk_bridge
from cntk_bridge import (
    Axis,
    CNTKLib,
    DataType,
    Function,
    NDShape,
    Parameter,
    ParameterCloningMethod,
    Value,
    Variable,
)
from cntk_bridge import TrainingParameterScheduleDouble as Schedule
from cntk_bridge.backends import budget
from cntk_bridge.backends.cpu import prepacking
from cntk_bridge.jit import loader
from cntk_bridge.runtime import garbage
from cntk_bridge.values.device import CPU
from tests.support.scenarios import evaluate, numbers, parameter

FREE = NDShape.FreeDimension


@pytest.fixture
def generated(device, monkeypatch):
    """The schedules that the device's back end has generated code for."""
    backend, found = device.backend, []
    generate = backend._generate
    monkeypatch.setattr(backend, "_generate", lambda schedule: found.append(schedule) or generate(schedule))
    backend.programs.clear()
    return found


def network(device, seed=0, side=FREE):
    x = Variable.InputVariable([side, side, 16], DataType.Float)
    kernel = parameter(cntk_bridge, device, [3, 3, 16, 16], seed)
    return CNTKLib.ReduceMean(CNTKLib.ReLU(CNTKLib.Convolution(kernel, x, [1, 1, 16])), [Axis(0), Axis(1)])


def score(model, device, side=6, samples=2):
    image = Value.CreateBatch([side, side, 16], numbers(side * side * 16 * samples), device)
    return np.ravel(evaluate(model, {model.Arguments[0]: image}, device))


def test_a_clone_a_reload_and_a_rebuild_compile_nothing(device, generated):
    model = network(device)
    expected = score(model, device)
    for method in (ParameterCloningMethod.Share, ParameterCloningMethod.Clone, ParameterCloningMethod.Freeze):
        np.testing.assert_array_equal(score(model.Clone(method), device), expected)
    np.testing.assert_array_equal(score(Function.Load(model.Save(), device), device), expected)
    other = score(network(device, seed=1), device)
    assert len(generated) == 1
    device.backend.programs.clear()
    np.testing.assert_array_equal(other, score(network(device, seed=1), device))
    assert not np.allclose(other, expected)


def test_rebuilt_trainers_share_code_and_nothing_else(device, generated):
    def trainer(seed):
        ids = Variable.InputVariable([9], DataType.Float, "ids", None, True)
        table, before = (
            parameter(cntk_bridge, device, [8, 9], seed),
            CNTKLib.PlaceholderVariable([8], ids.DynamicAxes),
        )
        state = CNTKLib.Tanh(CNTKLib.Plus(CNTKLib.Times(table, ids), CNTKLib.PastValue(before)))
        state.ReplacePlaceholders({before: state.Output})
        made = CNTKLib.CreateTrainer(state, state, [CNTKLib.AdaGradLearner([table], Schedule(0.1))])
        batch = {ids: Value.CreateBatchOfSequences(9, [[1, 2, 2], [5]], device)}
        return lambda: made.TrainMinibatch(batch, False, device) and np.array(table.Value())

    first, second, again = trainer(0), trainer(1), trainer(0)
    results = [[step() for step in (first, second)] for _ in range(2)]
    assert len(generated) == 1
    for own, _ in results:
        np.testing.assert_allclose(again(), own, atol=1e-6)


def test_one_parameter_used_twice_is_another_structure_than_two(device):
    x = Variable.InputVariable([1], DataType.Float)
    a, b = (Parameter([1], DataType.Float, value, device) for value in (2, 3))
    feed = {x: Value.CreateBatch([1], [1.0], device)}
    found = [
        evaluate(CNTKLib.Minus(CNTKLib.ElementTimes(x, p), q), feed, device)[0]
        for p, q in ((a, b), (a, a), (b, a))
    ]
    assert np.ravel(found).tolist() == [-1, 0, 1]


def test_clones_and_sizes_share_packed_weights_and_see_a_change():
    model = network(CPU)
    clone = model.Clone(ParameterCloningMethod.Share)
    before = score(model, CPU)
    layouts = len(prepacking._layouts)
    score(model, CPU, side=8)
    score(clone, CPU)
    assert len(prepacking._layouts) <= layouts
    (kernel,) = model.Parameters()
    kernel.SetValue(cntk_bridge.NDArrayView(kernel.Shape, np.array(kernel.Value()) * 2, CPU))
    np.testing.assert_array_equal(score(clone, CPU), 2 * before)
    np.testing.assert_array_equal(score(model, CPU), 2 * before)


def test_clones_on_threads_give_the_serial_results(device):
    model, sides = network(device), [4, 6, 10, 6] * 3
    expected = [score(model, device, side) for side in sides]

    def serve(_):
        clone = model.Clone(ParameterCloningMethod.Share)
        return [score(clone, device, side) for side in sides]

    with ThreadPoolExecutor(3) as pool:
        for found in pool.map(serve, range(6)):
            np.testing.assert_array_equal(found, expected)


def test_scratch_memory_is_that_of_the_largest_live_plan():
    def held():
        return sum(max(arena.size, 0) for arena in CPU.backend.arenas.idle)

    gc.collect()
    small, large = network(CPU), network(CPU)
    score(small, CPU)
    before = held()
    score(large, CPU, side=64, samples=before // (64 * 64 * 16 * 4) + 100)
    peak = held()
    assert peak > before + 20e6
    for side in (62, 60, 58):
        score(large, CPU, side, samples=100)
    assert held() == peak
    del large
    gc.collect()
    assert held() <= before
    np.testing.assert_array_equal(score(small, CPU), score(network(CPU), CPU))


def test_code_beyond_the_budget_is_unloaded_and_compiled_again(monkeypatch):
    monkeypatch.setattr(budget, "CODE_BYTES", budget.CODE_BYTES // 64)
    x = Variable.InputVariable([FREE], DataType.Float)
    model = CNTKLib.Negate(x)

    def loaded_after(widths):
        for width in widths:
            found = evaluate(model, {x: Value.CreateBatch([width], numbers(width), CPU)}, CPU)
            np.testing.assert_array_equal(found[0], -numbers(width))
        gc.collect()
        return len(loader._loader()._loaded)

    assert loaded_after(range(70, 80)) >= loaded_after([*range(80, 110), 70])


def test_dropped_models_are_freed_without_a_collection_by_the_caller(monkeypatch):
    monkeypatch.setattr(garbage, "_BYTES_BETWEEN_COLLECTIONS", 20_000)
    thresholds = gc.get_threshold()
    gc.set_threshold(0)
    try:
        kernels = []
        for _ in range(12):
            model = network(CPU)
            score(model, CPU)
            kernels.append(weakref.ref(model.Parameters()[0].Value().storage.array))
    finally:
        gc.set_threshold(*thresholds)
    assert sum(kernel() is not None for kernel in kernels) <= 5
