"""How many launches and captures a step takes, and how its work is spread over blocks."""

import re
import tempfile
from pathlib import Path

import numpy as np
import pytest

from cntk_bridge import Axis, CNTKLib, DataType, DeviceDescriptor, Parameter, Variable
from cntk_bridge.backends.cuda import nvrtc
from cntk_bridge.backends.cuda.grouping import launches, module_source
from cntk_bridge.backends.settings import settings
from cntk_bridge.compiler import target
from cntk_bridge.compiler.ir import primitives as p
from cntk_bridge.compiler.ir.dtypes import FLOAT32, FLOAT64, INT32
from cntk_bridge.compiler.ir.extents import Count, Dim
from cntk_bridge.compiler.ir.opcodes import Opcode
from cntk_bridge.compiler.ir.program import Program
from cntk_bridge.compiler.ir.routines import PutAlong, TakeAlong, TopK
from cntk_bridge.compiler.ir.tensor import apply, cast, const
from cntk_bridge.compiler.schedule.scheduler import schedule
from tests.support.gpu_models import Dense, Recurrent, assert_alike, evaluate
from tools.bench.workers.ours import Ours
from tools.bench.workloads import all_workloads

CPU = DeviceDescriptor.CPUDevice
COUNT = Count("rows")
ROWS = Dim(COUNT)
LAUNCHES = {"glove": 10, "mlp": 8, "small-lstm": 20, "lstm": 230, "resnet20": 176}


@pytest.mark.parametrize(("name", "most"), LAUNCHES.items())
def test_the_benchmarks_steps_take_few_launches(dry_run, name, most):
    with tempfile.TemporaryDirectory() as folder:
        all_workloads()[name].write_job(Path(folder))
        worker = Ours(folder, "gpu")
        step, _ = worker.training(worker.build(worker.job.data))
    for batch in worker.batches[:4]:
        before = dry_run.calls.counts["kernels"]
        step(batch)
    assert 0 < dry_run.calls.counts["kernels"] - before <= most


def lengths_filling(random, samples):
    lengths = np.ceil(random.lognormal(np.log(25), 0.8, 200)).astype(int)
    return lengths[: max(np.searchsorted(lengths.cumsum(), samples), 1)]


@pytest.mark.parametrize("width", [16, 160], ids=["one kernel", "time loop"])
@pytest.mark.parametrize(
    "lengths",
    [lambda r: lengths_filling(r, 1500), lambda r: np.ceil(r.lognormal(np.log(170), 0.8, 32)).astype(int)],
    ids=["1,500 samples", "32 long sequences"],
)
def test_ragged_batches_soon_stop_being_captured(gpu, dry_run, width, lengths):
    model, random, counts = Recurrent(gpu, width), np.random.default_rng(1), dry_run.calls.counts
    recorded = []
    for _ in range(700):
        # Every launch and call of cuBLAS from Python is for a new graph, or for the plain run before it.
        before = counts["cuLaunchKernel"]
        model.train([lengths(random)])
        recorded.append(counts["cuLaunchKernel"] > before)
    assert any(recorded[:200])
    assert np.mean(recorded[200:]) < 0.01


@pytest.mark.parametrize("width", [5, 132], ids=["one kernel", "time loop"])
def test_ragged_batches_train_as_on_the_cpu(gpu, width):
    batches = [[3, 22, 1, 7], [3, 22, 1, 7], [2, 5], [40, 1, 1], [6, 6, 1], [17]]
    assert_alike(*(Recurrent(device, width).train(batches) for device in (gpu, CPU)))


def test_a_size_that_stays_gets_a_graph_without_spare_rows(gpu, dry_run):
    model, counts = Dense(gpu, 64, 64, 64).train([100]), dry_run.calls.counts
    before = counts["kernels"]
    model.train([100])
    exact = counts["kernels"] - before

    def launches_of_last(steps):
        model.train([60] * (steps - 1))
        before = counts["kernels"]
        model.train([60])
        return counts["kernels"] - before

    assert launches_of_last(3) > exact
    assert launches_of_last(510) == exact


def test_deterministic_results_do_not_depend_on_earlier_sizes(gpu, monkeypatch):
    monkeypatch.setattr(settings, "deterministic", True)
    x = p.array("x", (ROWS, 4), FLOAT32)
    program = Program([COUNT], fed=[x], outputs=[p.reduce("sum", x, [0])])
    data = np.random.default_rng(0).normal(size=4 * 60_000).astype(np.float32)

    def last_of(sizes):
        executable = gpu.backend.compile(program, None)
        return [executable.run([n], [data[: 4 * n]])[0].get().tobytes() for n in sizes][-1]

    assert last_of([40_000]) == last_of([60_000, 40_000])


def softmax(x):
    shifted = apply(Opcode.EXP, x - p.reduce("max", x, [1]))
    return shifted / p.reduce("sum", shifted, [1])


def variance(x):
    centred = x - p.reduce("sum", x, [0]) / p.length(ROWS, FLOAT32)
    return p.reduce("sum", centred * centred, [0])


def top_k(x, k):
    return p.custom_call(TopK(), [x], (x.shape[0], k), INT32)


def put_back(x):
    top = top_k(x, 3)
    return p.custom_call(
        PutAlong(), [p.custom_call(TakeAlong(), [x, top], top.shape, x.dtype), top], x.shape, x.dtype
    )


def distinct(x):
    limit = 1_000_003
    return p.total(cast(p.unique([p.to_index(x * x * 1e5, limit)], limit)[0], FLOAT32))


# Each has a function, and the shapes of its operand that are too large to run here and just large enough.
LARGE = {
    "a bias gradient": (lambda x: p.reduce("sum", x, [0]), (1_000_000, 64), (2100, 64)),
    "a maximum over the batch": (lambda x: p.reduce("max", x, [0]), (10_000_000, 3), (44_000, 3)),
    "a sum of everything": (p.total, (3, 5_000_011), (2, 131_101)),
    "dependent sums": (variance, (1_000_000, 16), (8200, 16)),
    "a small weight gradient": (lambda x: p.matmul(x, x, transpose_a=True), (1_000_000, 10), (1400, 10)),
    "a prime last axis": (lambda x: x * x + 1, (1, 10_000_019), (1, 131_101)),
    "a prime number of sums": (lambda x: p.reduce("sum", x, [0]), (64, 1_000_003), (27, 5003)),
    "a wide softmax": (softmax, (2, 5_000_011), (1, 131_101)),
    "top-k": (lambda x: top_k(x, 5), (2, 5_000_000), (2, 2100)),
    "top-k's gradient": (put_back, (2, 5_000_000), (1, 8300)),
    "a full sort": (lambda x: top_k(x, x.shape[1]), (1, 1_000_000), (2, 300)),
    "distinct indices": (distinct, (1_000_000, 1), (3000, 1)),
}


def run(function, data, device):
    x = p.array("x", (ROWS, data.shape[1]), FLOAT32)
    executable = device.backend.compile(Program([COUNT], fed=[x], outputs=[function(x)]), None)
    return executable.run([len(data)], [data.ravel()])[0]


@pytest.mark.parametrize("name", LARGE)
def test_a_large_tensor_is_spread_over_many_blocks(gpu, cupy, dry_run, monkeypatch, name):
    function, shape, _ = LARGE[name]
    monkeypatch.setattr(dry_run.modules, "grids", [])
    run(function, cupy.empty(shape, np.float32), gpu)
    assert max(blocks for blocks, _ in dry_run.modules.grids) >= 1000
    if name == "top-k's gradient":
        assert dry_run.modules.grids[-2][0] >= 1000  # the zeros


@pytest.mark.parametrize("name", LARGE)
def test_work_over_many_blocks_is_right(gpu, name, pytestconfig):
    function, _, shape = LARGE[name]
    data = np.random.default_rng(0).normal(size=shape).astype(np.float32).round(2)  # so top-k meets ties
    if simulated := pytestconfig.getoption("simulate_gpu"):
        from tests.support.simulated_gpu.machine import machine

        machine().busiest_block()
    result, expected = gpu.backend.to_host(run(function, data, gpu)), run(function, data, CPU)
    np.testing.assert_allclose(result, expected, rtol=0, atol=1e-5 * np.abs(expected).max())
    if simulated and data.size > 100_000:
        assert machine().busiest_block() < data.size // 2


def code_of(*outputs):
    fed = [x for x in Program(outputs=[*outputs]).nodes() if x.op is Opcode.ARRAY]
    return module_source(launches(schedule(Program([COUNT], fed=fed, outputs=[*outputs]), target.GPU)))


def double_arithmetic_in_loops(source):
    """The PTX instructions on doubles that lie between a label and a jump back to it."""
    lines = nvrtc.compile_module(source, "990").decode().splitlines()
    labels, found = {}, []
    for i, line in enumerate(lines):
        if label := re.match(r"(\$\w+):", line):
            labels[label[1]] = i
        elif (jump := re.search(r"bra\S*\s+(\$\w+);", line)) and jump[1] in labels:
            found += [x.strip() for x in lines[labels[jump[1]] : i] if ".f64" in x]
    return found


def test_float_programs_keep_double_out_of_their_loops(gpu):
    x, index = p.array("x", (ROWS, 300), FLOAT32), p.array("index", (ROWS,), INT32)
    scattered = p.scatter_add(const(0, (50, 300), FLOAT32), (index, x))
    assert not double_arithmetic_in_loops(code_of(variance(x), softmax(x), p.total(x)))
    # Scattered rows meet in memory, in double. A thread only converts them.
    kinds = {line.split(".")[0] for line in double_arithmetic_in_loops(code_of(scattered))}
    assert kinds <= {"atom", "cvt", "ld", "mov", "red", "st"}
    assert double_arithmetic_in_loops(code_of(variance(x), p.total(cast(x, FLOAT64))))


def test_a_kernel_may_read_more_arrays_than_cuda_takes_arguments(gpu):
    x = Variable.InputVariable([3], DataType.Float)
    terms = [Parameter([3], DataType.Float, float(i), gpu) for i in range(640)]
    while len(terms) > 1:
        terms = [
            CNTKLib.Plus(*terms[i : i + 2]) if terms[i + 1 : i + 2] else terms[i]
            for i in range(0, len(terms), 2)
        ]
    total = CNTKLib.ReduceSum(CNTKLib.Plus(x, terms[0]), Axis(0))
    assert np.ravel(evaluate(total, x, np.float32([1, 2, 3]), gpu)).tolist() == [6 + 3 * sum(range(640))]


def test_such_a_kernel_compiles_for_old_gpus():
    terms = [p.array(i, (ROWS, 3), FLOAT32) for i in range(1024)]
    while len(terms) > 1:
        terms = [a + b for a, b in zip(terms[::2], terms[1::2], strict=True)]
    source = code_of(terms[0])
    assert "table_of_pointers" in source
    assert nvrtc.compile_module(source, "75")
