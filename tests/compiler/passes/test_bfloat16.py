"""In bfloat16, the CPU's matmuls give what their formulas do with the factors rounded."""

import numpy as np
import pytest

from cntk_bridge.backends.cpu.backend import CpuBackend
from cntk_bridge.backends.settings import settings
from cntk_bridge.compiler.ir import primitives as p
from cntk_bridge.compiler.ir.dtypes import FLOAT32
from cntk_bridge.compiler.ir.extents import resolve
from cntk_bridge.compiler.ir.kernel import Call
from cntk_bridge.compiler.ir.program import Program
from cntk_bridge.compiler.ir.routines import AddMatmul
from cntk_bridge.compiler.ir.tensor import reshape
from tests.compiler.passes.test_cpu_algorithms import N, convolution
from tests.support import bfloat16
from tests.support.random_programs import COUNT
from tests.support.reference import evaluate


@pytest.fixture(autouse=True)
def in_bfloat16(monkeypatch):
    bfloat16.emulate_if_missing(monkeypatch)
    monkeypatch.setattr(settings, "precision", "bfloat16")


def rounded(x):
    bits = x.view(np.uint32)
    return ((bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000).view(np.float32)


def test_pre_packed_weights_and_windows_are_rounded():
    a, b = p.array("a", (N, 1030), FLOAT32), p.array("b", (70, 1030), FLOAT32)
    x, kernel, y = convolution((9, 11), (3, 3), 10, 80, 2)
    outputs = [p.matmul(a, b, transpose_b=True), p.matmul(a, reshape(b, (1030, 70))), y]
    fed = [a, b, x, kernel]
    executable = CpuBackend().compile(Program([COUNT], [], fed, outputs), None)
    rng = np.random.default_rng(0)
    data = {x.attr: rng.normal(size=resolve(x.size, {COUNT: 3})).astype(np.float32) for x in fed}
    expected = evaluate(outputs, {**{key: rounded(x) for key, x in data.items()}, COUNT: 3})
    for got, want in zip(executable.run([3], [*data.values()]), expected, strict=True):
        np.testing.assert_allclose(got, want.ravel(), atol=1e-4)


@pytest.mark.parametrize(
    ("samples", "inputs", "outputs", "rounds"),
    [(131, 1031, 147, True), (1301, 257, 129, True), (640, 701, 1090, True), (5, 300, 200, False)],
)
def test_a_layer_in_training_rounds_its_three_products_unless_the_batch_is_small(
    samples, inputs, outputs, rounds
):
    x, dy = p.array("x", (N, inputs), FLOAT32), p.array("dy", (N, outputs), FLOAT32)
    w = p.array("w", (inputs, outputs), FLOAT32)
    results = [p.matmul(x, w), p.matmul(dy, w, transpose_b=True), p.matmul(dy, x, transpose_a=True)]
    step = 0.5 * p.matmul(x, dy, transpose_a=True)
    program = Program([COUNT], [], [x, dy], results, {w: w - step})
    rng = np.random.default_rng(samples)
    xs, dys, old = (
        rng.normal(size=shape).astype(np.float32)
        for shape in ((samples, inputs), (samples, outputs), (inputs, outputs))
    )
    new = old.copy()
    executable = CpuBackend().compile(program, {"w": new.ravel()}.__getitem__)
    assert any(isinstance(s, Call) and isinstance(s.routine, AddMatmul) for s in executable.schedule.steps)
    got = [*executable.run([samples], [xs.ravel(), dys.ravel()]), new.ravel()]
    xs, dys, ws = (np.float64(rounded(a) if rounds else a) for a in (xs, dys, old))
    for result, want in zip(got, (xs @ ws, dys @ ws.T, dys.T @ xs, old - 0.5 * xs.T @ dys), strict=True):
        np.testing.assert_allclose(result, want.ravel(), atol=5e-4)
