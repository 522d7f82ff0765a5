"""Samples that share no row update large tables themselves. Here every table counts as large."""

from dataclasses import replace
from math import prod

import numpy as np
import pytest

from cntk_bridge.backends.cpu.backend import CpuBackend
from cntk_bridge.compiler import target
from cntk_bridge.compiler.autodiff import gradients
from cntk_bridge.compiler.ir import primitives as p
from cntk_bridge.compiler.ir.dtypes import FLOAT64, INT32
from cntk_bridge.compiler.ir.extents import Count, Dim
from cntk_bridge.compiler.ir.kernel import Call, Kernel
from cntk_bridge.compiler.ir.opcodes import Opcode
from cntk_bridge.compiler.ir.program import Program
from cntk_bridge.compiler.ir.routines import OccursOnce
from cntk_bridge.compiler.ir.tensor import apply
from tests.support.reference import evaluate

N, HEIGHT = Count("samples"), 700


def product(rows, tables, indices):
    return prod(rows[1:], start=rows[0])


def with_another_reader(rows, tables, indices):
    return rows[0] * rows[1] + p.detach(p.reduce("sum", p.gather(tables[0], indices[1]), [1]))


def with_neighbours(rows, tables, indices):
    return rows[0] * p.detach(p.gather(rows[1], p.coordinate((Dim(N),), 0, INT32) - 1)) + rows[0] * rows[1]


def with_a_shared_table(rows, tables, indices):
    return rows[0] * rows[1] * p.gather(tables[0], indices[1])


@pytest.mark.parametrize(
    ("formula", "count", "width", "lone"),
    [
        (product, 2, 37, True),
        (product, 3, 8, True),
        (product, 2, 4500, True),
        (with_another_reader, 2, 16, True),
        (with_neighbours, 2, 16, False),
        (with_a_shared_table, 2, 16, False),
    ],
)
def test_updates_match_the_reference(formula, count, width, lone, monkeypatch):
    monkeypatch.setattr(target, "CPU", replace(target.CPU, cache_bytes=0))
    tables = [p.array(("table", i), (HEIGHT, width), FLOAT64) for i in range(count)]
    indices = [p.array(i, (Dim(N),), INT32) for i in range(count)]
    terms = formula([*map(p.gather, tables, indices)], tables, indices)
    loss = apply(Opcode.TANH, p.reduce("sum", terms, [1]) / width)
    updates = {x: x - 0.5 * g for x, g in zip(tables, gradients(loss, tables), strict=True)}
    rng = np.random.default_rng(0)
    resident = {x.attr: rng.normal(size=x.size) for x in tables}
    executable = CpuBackend().compile(Program([N], [], indices, [loss], updates), resident.__getitem__)

    steps = executable.schedule.steps
    assert any(isinstance(x, Call) and isinstance(x.routine, OccursOnce) for x in steps) == lone
    if formula is product and count == 2 and width < 4096:  # the sum and the updates share a kernel
        (first,) = (
            x
            for x in steps
            if isinstance(x, Kernel)
            and x.rows == Dim(*executable.schedule.counts)
            and any(y.reduction for y in x.loops)
        )
        assert {x.buffer for loop in first.loops for x in loop.stores} >= executable.resident.keys()

    for samples in (1, 300, 20, 2000):
        data = [rng.integers(-20, HEIGHT + 20, samples, np.int32) for _ in indices]
        expected = evaluate([loss, *updates.values()], {**resident, **dict(enumerate(data)), N: samples})
        for got, want in zip([*executable.run([samples], data), *resident.values()], expected, strict=True):
            np.testing.assert_allclose(got, want.ravel(), rtol=0, atol=1e-12)
