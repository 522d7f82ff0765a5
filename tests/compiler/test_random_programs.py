import numpy as np
import pytest

from cntk_bridge.backends.cuda import nvrtc
from cntk_bridge.backends.cuda.grouping import launches, module_source, unnested
from cntk_bridge.backends.cuda.launch import Launch
from cntk_bridge.backends.settings import settings
from cntk_bridge.compiler import target
from cntk_bridge.compiler.ir.dtypes import FLOAT32, FLOAT64
from cntk_bridge.compiler.schedule.scheduler import schedule
from tests.support.random_programs import COUNT, RandomProgram
from tests.support.reference import evaluate

RATE = 0.01


def make(seed):
    return RandomProgram(seed, FLOAT32 if seed % 2 else FLOAT64)


def leaves(case, arrays, count, data):
    return {
        **arrays,
        COUNT: count,
        "rate": RATE,
        **{x.attr: d for x, d in zip(case.program.fed, data, strict=True)},
    }


@pytest.mark.parametrize("seed", range(60))
def test_steps_match_the_reference(seed, device, monkeypatch):
    monkeypatch.setattr(settings, "deterministic", seed % 3 == 0)
    case, backend = make(seed), device.backend
    program, resident = case.program, {}
    for key, values in case.arrays.items():
        resident[key] = backend.empty(values.size, values.dtype)
        backend.assign(resident[key], values)
    executable = backend.compile(program, resident.__getitem__)
    for count in (37, 1, 130, 35):
        data = case.feed(count)
        before = {key: backend.to_host(x).copy() for key, x in resident.items()}
        expected = evaluate([*program.outputs, *program.updates.values()], leaves(case, before, count, data))
        results = executable.run([count, RATE], data) + [resident[x.attr] for x in program.updates]
        for got, want in zip(results, expected, strict=True):
            tolerance = (1e-4 if seed % 2 else 1e-11) * (1 + np.abs(want).max())
            np.testing.assert_allclose(backend.to_host(got), want.ravel(), rtol=0, atol=tolerance)


@pytest.mark.parametrize("seed", range(0, 120, 2))
def test_gradients_match_finite_differences(seed):
    case, step = make(seed), 1e-7
    data = case.feed(5)
    directions = {w.attr: case.rng.normal(size=w.size) for w in case.parameters}

    def loss(distance):
        moved = {key: x + distance * directions.get(key, 0) for key, x in case.arrays.items()}
        return evaluate([case.loss], leaves(case, moved, 5, data))[0]

    found = evaluate(case.gradients, leaves(case, case.arrays, 5, data))
    slope = sum(g.ravel() @ directions[w.attr] for w, g in zip(case.parameters, found, strict=True))
    assert slope == pytest.approx((loss(step) - loss(-step)) / (2 * step), rel=1e-4, abs=1e-4)


def test_repeatable_kernels_add_no_floats_atomically():
    def adds(kind):
        steps = [step for seed in range(20) for step in schedule(make(seed).program, kind).steps]
        return any(x.add for step in steps for loop in getattr(step, "loops", ()) for x in loop.stores)

    assert adds(target.GPU)
    assert not adds(target.DETERMINISTIC_GPU)


@pytest.mark.parametrize(
    ("capability", "kind", "seeds"),
    [("90", target.GPU, range(20)), ("75", target.DETERMINISTIC_GPU, range(20, 30))],
)
def test_cuda_kernels_compile(capability, kind, seeds):
    work = [x for seed in seeds for x in launches(schedule(make(seed).program, kind))]
    code = nvrtc.compile_module(module_source(work), capability)
    assert all(x.name.encode() in code for x in unnested(work) if isinstance(x, Launch))
