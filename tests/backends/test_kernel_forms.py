"""Sizes that make the printers choose each of their ways to share out a row."""

import numpy as np
import pytest

from cntk_bridge.compiler.ir import primitives as p
from cntk_bridge.compiler.ir.dtypes import FLOAT32, FLOAT64
from cntk_bridge.compiler.ir.extents import Count, Dim, resolve
from cntk_bridge.compiler.ir.opcodes import Opcode
from cntk_bridge.compiler.ir.program import Program
from cntk_bridge.compiler.ir.tensor import apply
from cntk_bridge.compiler.ir.views import narrow
from tests.support.reference import evaluate

COUNT = Count("samples")
N = Dim(COUNT)


def check(device, fed, outputs, counts):
    executable = device.backend.compile(Program([COUNT], [], fed, outputs), None)
    rng = np.random.default_rng(0)
    for count in counts:
        data = [rng.uniform(-1, 1, resolve(x.size, {COUNT: count})).astype(x.dtype) for x in fed]
        expected = evaluate(outputs, {COUNT: count} | {x.attr: d for x, d in zip(fed, data, strict=True)})
        for got, want in zip(executable.run([count], data), expected, strict=True):
            tolerance = (2e-5 if got.dtype == np.float32 else 1e-12) * (1 + np.abs(want).max())
            np.testing.assert_allclose(device.backend.to_host(got), want.ravel(), rtol=0, atol=tolerance)


def reductions(x, axes):
    return [*(p.reduce(name, x, axes) for name in ("sum", "max", "min")), p.reduce("prod", 1 + x / 64, axes)]


@pytest.mark.parametrize("width", [2, 7, 32, 129, 516, 1001, 4096, 20000])
def test_softmax_of_rows_of_any_width(device, width):
    x = p.array("x", (N, width), FLOAT32)
    grown = apply(Opcode.EXP, x - p.reduce("max", x, [1]))
    check(device, [x], [width * grown / p.reduce("sum", grown, [1])], [5, 1])


@pytest.mark.parametrize("shape", [(3, 700), (700, 3), (40, 40), (5, 2048), (260, 33), (130, 260)], ids=str)
@pytest.mark.parametrize("leading", [N, 1, 3], ids=["batch", "one", "three"])
def test_reductions_over_each_set_of_axes(device, leading, shape):
    x = p.array("x", (leading, *shape), FLOAT32)
    axes = [[1], [2], [1, 2], [0, 1], [0, 2], [0, 1, 2]]
    check(device, [x], [p.reduce(name, x, over) for over in axes for name in ("sum", "max")], [3])


@pytest.mark.parametrize("width", [1, 3, 32, 100, 1100])
def test_reductions_over_a_long_batch_ignore_its_unused_rows(device, width):
    x = p.array("x", (N, width), FLOAT64)
    check(device, [x], [*reductions(x, [0]), p.total(x)], [n // max(width // 30, 1) for n in (4600, 4100)])


def test_many_kinds_of_reduction_fit_one_block(device):
    fed = [p.array(width, (1, 300, width), FLOAT64) for width in (32, 16, 8, 4)]
    check(device, fed, [y for x in fed for y in reductions(x, [1])], [1])


@pytest.mark.parametrize("widths", [(4, 8), (3, 5), (1, 6, 1), (600, 2, 422)], ids=str)
def test_joined_and_padded_rows_are_read_back_in_the_same_kernel(device, widths):
    fed = [p.array(i, (N, width), FLOAT32) for i, width in enumerate(widths)]
    joined = p.concat([apply(Opcode.TANH, x) for x in fed], 1)
    shifted = narrow(joined, 1, -4, sum(widths), 1, 0.5)
    check(device, fed, [joined * shifted - p.reduce("sum", joined, [1])], [70])


@pytest.mark.parametrize("dtype", [FLOAT32, FLOAT64])
def test_a_product_summed_over_the_batch_ignores_its_unused_rows(device, dtype):
    a, b = p.array("a", (N, 37), dtype), p.array("b", (N, 50), dtype)
    check(device, [a, b], [p.matmul(apply(Opcode.TANH, a), b, True, False)], [130, 144, 129, 3])


@pytest.mark.parametrize(
    ("terms", "columns", "dtype"),
    [(1100, 33, FLOAT32), (530, 77, FLOAT64), (190, 205, FLOAT32), (47, 1000, FLOAT32)],
)
def test_products_of_few_and_many_rows(device, terms, columns, dtype):
    a, b = p.array("a", (N, terms), dtype), p.array("b", (terms, columns), dtype)
    g = p.array("g", (N, columns), dtype)
    outputs = [p.matmul(a, b), p.matmul(a, g, True, False), p.matmul(g, b, False, True)]
    check(device, [a, b, g], outputs, [1, 2, 7, 64, 127, 300])


@pytest.mark.parametrize("shape", [(301, 45), (9, 250), (23, 23), (70, 8), (41, 11)], ids=str)
def test_a_product_is_added_to_weights_where_they_lie(device, shape):
    a, g = (p.array(name, (N, width), FLOAT32) for name, width in zip("ag", shape, strict=True))
    w, rng = p.array("w", shape, FLOAT32), np.random.default_rng(0)
    resident, expected = device.backend.empty(w.size, np.float32), np.ones(shape)
    device.backend.assign(resident, 1)
    updates = {w: w - 0.5 * p.matmul(a, g, True, False)}
    executable = device.backend.compile(Program([COUNT], [], [a, g], [], updates), lambda _: resident)
    for count in (1, 5, 64, 600):
        left, right = (rng.uniform(-1, 1, (count, width)).astype(np.float32) for width in shape)
        executable.run([count], [left.ravel(), right.ravel()])
        expected -= 0.5 * left.T.astype(float) @ right
        np.testing.assert_allclose(device.backend.to_host(resident), expected.ravel(), rtol=0, atol=1e-4)
