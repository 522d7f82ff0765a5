import pytest

from cntk_bridge.backends.cpu.codegen import generate_kernel
from cntk_bridge.compiler import target
from cntk_bridge.compiler.autodiff import gradients
from cntk_bridge.compiler.ir import primitives as p
from cntk_bridge.compiler.ir.dtypes import FLOAT32
from cntk_bridge.compiler.ir.extents import Count, Dim, volume
from cntk_bridge.compiler.ir.kernel import Kernel
from cntk_bridge.compiler.ir.opcodes import Opcode
from cntk_bridge.compiler.ir.program import Program
from cntk_bridge.compiler.ir.tensor import apply, cast
from cntk_bridge.compiler.schedule.memory import capacity, plan_arena
from cntk_bridge.compiler.schedule.scheduler import schedule
from cntk_bridge.compiler.sparse_gradients import touched
from tests.support.random_programs import RandomProgram

N = Count("samples")


def factorisation(update, height=1_000_000):
    tables = [p.array(name, (height, 24), FLOAT32) for name in "uv"]
    ids = [p.array(name, (Dim(N),), FLOAT32) for name in "ij"]
    u, v = (
        p.matmul(p.one_hot(p.to_index(i, height), height, FLOAT32), w)
        for i, w in zip(ids, tables, strict=True)
    )
    loss = apply(Opcode.TANH, p.reduce("sum", u * v, [1]))
    updates = {w: update(w, g) for w, g in zip(tables, gradients(loss, tables), strict=True)}
    return Program([N], [p.scalar("rate")], ids, [p.total(loss)], updates)


def linear(w, g):
    return w - cast(p.scalar("rate"), FLOAT32) * g


def by_rows(w, g):
    rows = touched(g)
    return rows.write(w, rows.read(w) - apply(Opcode.TANH, rows.sums))


@pytest.mark.parametrize("kind", [target.CPU, target.GPU, target.DETERMINISTIC_GPU])
@pytest.mark.parametrize("update", [linear, by_rows])
def test_a_lookup_never_loops_over_its_whole_table(update, kind):
    steps = schedule(factorisation(update), kind).steps
    assert all(isinstance(x.rows, Dim) or x.rows == 1 for x in steps if isinstance(x, Kernel))
    assert not [
        x for step in steps for x in step.buffers if x.kind == "temporary" and x.size == volume((10**6, 24))
    ]


@pytest.mark.parametrize("kind", [target.CPU, target.GPU, target.DETERMINISTIC_GPU])
def test_no_sample_adds_to_a_table_by_itself(kind):
    kernels = [x for x in schedule(factorisation(linear), kind).steps if isinstance(x, Kernel)]
    stores = [store for kernel in kernels for loop in kernel.loops for store in loop.stores]
    assert {x.add for x in stores if x.buffer.kind == "array"} == {False}


def test_a_softmax_is_one_kernel_with_no_temporaries():
    x = p.array("x", (Dim(N), 100), FLOAT32)
    grown = apply(Opcode.EXP, x - p.reduce("max", x, [1]))
    plan = schedule(Program([N], [], [x], [grown / p.reduce("sum", grown, [1])]), target.CPU)
    assert len(plan.steps) == 1
    assert plan_arena(plan, {N: 64})[1] == 64 * 100 * 4


def test_memory_does_not_grow_with_depth():
    fed = x = p.array("x", (Dim(N), 64), FLOAT32)
    for i in range(200):
        x = apply(Opcode.TANH, p.matmul(x, p.array(i, (64, 64), FLOAT32)))
    assert plan_arena(schedule(Program([N], [], [fed], [x]), target.CPU), {N: 32})[1] <= 2 * 32 * 64 * 4


def test_capacities_waste_at_most_an_eighth():
    assert all(n <= capacity(n) <= n * 9 / 8 for n in range(1, 5000))
    assert len({capacity(n) for n in range(1, 5000)}) < 90


def test_kernels_are_described_alike_only_if_they_print_alike():
    printed = {}
    for seed in range(25):
        for step in schedule(RandomProgram(seed, FLOAT32).program, target.CPU).steps:
            if isinstance(step, Kernel):
                printed.setdefault(step.describe(), []).append(generate_kernel(step).text())
    assert max(map(len, printed.values())) > 1
    assert all(len(set(texts)) == 1 for texts in printed.values())
