"""Each of the CPU's routines for matmuls, convolutions and transposes gives what its formula does."""

import numpy as np
import pytest

from cntk_bridge.backends.cpu import gemv, matmul, microkernel, packed_matmul, panel_gemm, transpose
from cntk_bridge.backends.cpu.backend import CpuBackend
from cntk_bridge.compiler.autodiff import gradients
from cntk_bridge.compiler.ir import primitives as p
from cntk_bridge.compiler.ir.dtypes import FLOAT32, FLOAT64
from cntk_bridge.compiler.ir.extents import Dim, resolve
from cntk_bridge.compiler.ir.kernel import Call
from cntk_bridge.compiler.ir.opcodes import Opcode
from cntk_bridge.compiler.ir.program import Program
from cntk_bridge.compiler.ir.routines import WinogradTiles
from cntk_bridge.compiler.ir.tensor import apply, maximum, nodes, reshape
from cntk_bridge.compiler.ir.views import narrow, permute
from cntk_bridge.compiler.ir.windows import Window, convolve
from cntk_bridge.jit import loader
from tests.support.random_programs import COUNT
from tests.support.reference import evaluate

N = Dim(COUNT)


def check(outputs, counts=(1, 3), roundings=12):
    """Compare with the formulas, and give the schedule's steps."""
    fed = [x for x in nodes(outputs) if x.op is Opcode.ARRAY]
    executable = CpuBackend().compile(Program([COUNT], [], fed, outputs), None)
    rng = np.random.default_rng(0)
    for count in counts:
        data = {x.attr: rng.normal(size=resolve(x.size, {COUNT: count})).astype(x.dtype) for x in fed}
        expected = evaluate(outputs, {**data, COUNT: count})
        for got, want in zip(executable.run([count], [*data.values()]), expected, strict=True):
            error = np.linalg.norm(got - want.ravel()) / np.linalg.norm(want)
            assert error < roundings * np.finfo(got.dtype).eps
    return executable.schedule.steps


def routines(steps):
    return {type(step.routine).__name__ for step in steps if isinstance(step, Call)}


def convolution(lengths, taps, channels, maps, stride=1, dtype=FLOAT32):
    x = p.array("x", (N, *lengths, channels), dtype)
    kernel = p.array("kernel", (*taps, 1, channels, maps), dtype)
    geometry = [Window(-(-n // stride), k, stride, k // 2) for n, k in zip(lengths, taps, strict=True)]
    return x, kernel, convolve(x, kernel, geometry)


@pytest.fixture(params=[(64, 28), (32, 12), (16, 28)], ids=["AVX-512", "AVX2", "NEON"])
def registers(request, monkeypatch):
    for module in (gemv, panel_gemm):
        monkeypatch.setattr(module, "vector_bytes", lambda: request.param[0])
    # The code that is kept for one description must not stand in for another machine's.
    version = f"{loader._generator_version()}{request.param}"
    monkeypatch.setattr(loader, "_generator_version", lambda: version)
    for module in (matmul, microkernel, packed_matmul):
        monkeypatch.setattr(module, "vector_bytes", lambda: request.param[0])
        monkeypatch.setattr(module, "accumulators", lambda: request.param[1])


@pytest.mark.parametrize(
    ("lengths", "taps", "channels", "maps", "stride", "dtype"),
    [
        ((13, 12), (3, 3), 70, 150, 2, FLOAT32),
        ((29, 14), (7, 7), 3, 33, 2, FLOAT64),
        ((7, 33), (1, 1), 1100, 64, 1, FLOAT32),
        ((50,), (9,), 67, 90, 1, FLOAT32),
    ],
)
@pytest.mark.usefixtures("registers")
def test_packed_matmul_with_an_epilogue(lengths, taps, channels, maps, stride, dtype):
    *_, y = convolution(lengths, taps, channels, maps, stride, dtype)
    bias, residual = p.array("bias", (maps,), dtype), p.array("residual", y.shape, dtype)
    steps = check([maximum(y * 0.5 + bias + residual, 0)])
    assert isinstance(steps[-1], Call)
    assert type(steps[-1].routine).__name__ == "PackedMatmul"


def test_an_epilogue_ends_where_a_result_is_used_twice():
    x, kernel, y = convolution((8, 9), (3, 3), 16, 20)
    biased = y + p.array("bias", (20,), FLOAT32)
    other = convolve(x * x, kernel, [Window(n, 3, 1, 1) for n in (8, 9)])
    check([apply(Opcode.TANH, biased * 0.01) + other, p.reduce("max", biased, [1])])


@pytest.mark.parametrize(
    ("lengths", "taps", "channels", "maps"),
    [
        ((9, 10), (5, 5), 17, 35),
        ((41,), (3,), 16, 21),
        ((40,), (5,), 33, 16),
        ((37,), (7,), 19, 17),
        ((7, 5), (7, 1), 16, 16),
        ((5, 6), (3, 3), 200, 270),
    ],
)
def test_winograd_of_each_kernel(lengths, taps, channels, maps):
    x, kernel, y = convolution(lengths, taps, channels, maps)
    outputs = [y, *gradients(y * p.array("g", y.shape, FLOAT32), [x, kernel])]
    assert {"WinogradConvolution", "WinogradGradient"} <= routines(check(outputs, (1, 9)))


def tile_sides(steps):
    return sorted(
        x.routine.side for x in steps if isinstance(x, Call) and isinstance(x.routine, WinogradTiles)
    )


@pytest.mark.parametrize(
    ("lengths", "taps", "channels", "maps"),
    [((23, 26), (3, 3), 17, 35), ((24, 24), (3, 3), 130, 16), ((131,), (3,), 16, 21), ((126,), (5,), 33, 16)],
)
def test_large_tiles(lengths, taps, channels, maps):
    x, kernel, y = convolution(lengths, taps, channels, maps)
    assert tile_sides(check([y], roundings=20)) == [4]
    backward = gradients(y * p.array("g", y.shape, FLOAT32), [x, kernel])
    assert tile_sides(check([y, *backward], (1, 9), roundings=20)) == [2, 4, 4]
    assert tile_sides(check([y, p.reduce("sum", y, [1]), *backward], (1,), roundings=20)) == [4, 4, 4]


@pytest.mark.parametrize(
    ("lengths", "taps", "channels"), [((301,), (9,), 9), ((40,), (6,), 16), ((50, 47), (5, 5), 5)]
)
def test_winograd_at_a_stride_of_two(lengths, taps, channels):
    _, kernel, y = convolution(lengths, taps, channels, 19, 2)
    assert len(tile_sides(check([y], roundings=20))) == 1
    gradient = gradients(y * p.array("g", y.shape, FLOAT32), [kernel])
    assert len(tile_sides(check(gradient, roundings=20))) == 1


def test_training_keeps_the_zeros_of_empty_windows_exact():
    x, kernel, y = convolution((24, 24), (3, 3), 16, 16)
    outputs = [y, *gradients(maximum(y, 0), [kernel])]
    rng = np.random.default_rng(0)
    image, weights = np.zeros((24, 24, 16), np.float32), rng.normal(size=9 * 256).astype(np.float32)
    image[5:11, 7:14] = rng.random((6, 7, 16))
    executable = CpuBackend().compile(Program([COUNT], [], [x, kernel], outputs), None)
    expected = evaluate(outputs, {"x": image.ravel(), "kernel": weights, COUNT: 1})
    result, gradient = executable.run([1], [image.ravel(), weights])
    np.testing.assert_array_equal(result == 0, expected[0].ravel() == 0)
    np.testing.assert_allclose(gradient, expected[1].ravel(), atol=1e-4)


@pytest.mark.parametrize(
    ("terms", "columns", "dtype"), [(1301, 517, FLOAT32), (70, 9001, FLOAT32), (530, 601, FLOAT64)]
)
@pytest.mark.usefixtures("registers")
def test_large_weights_by_one_row_and_by_many(terms, columns, dtype):
    a, b = p.array("a", (N, terms), dtype), p.array("b", (terms, columns), dtype)
    check([p.matmul(maximum(a, 0), b)], (1, 67, 1, 601))


def test_one_row_gives_the_same_bits_every_time():
    a, b = p.array("a", (N, 700), FLOAT32), p.array("b", (700, 900), FLOAT32)
    executable = CpuBackend().compile(Program([COUNT], [], [a, b], [p.matmul(a, b)]), None)
    data = [np.random.default_rng(n).normal(size=n).astype(np.float32) for n in (700, 700 * 900)]
    assert len({executable.run([1], data)[0].tobytes() for _ in range(4)}) == 1
    assert not executable.run([1], [data[0] * 0, data[1]])[0].any()
    data[0][3] = np.nan
    assert np.isnan(executable.run([1], data)[0]).all()


@pytest.mark.parametrize(("lengths", "taps"), [((9, 9), (5, 5)), ((20,), (7,))])
def test_a_bad_pixel_stays_within_its_windows(lengths, taps):
    x, kernel, y = convolution(lengths, taps, 16, 16)
    executable = CpuBackend().compile(Program([COUNT], [], [x, kernel], [y]), None)
    for place in range(0, 20, 3):
        data = {a.attr: np.ones(resolve(a.size, {COUNT: 1}), np.float32) for a in (x, kernel)}
        data["x"][16 * place] = np.nan
        (want,) = evaluate([y], {**data, COUNT: 1})
        np.testing.assert_allclose(executable.run([1], [*data.values()])[0], want.ravel(), 1e-5)


@pytest.mark.parametrize("dtype", [FLOAT32, FLOAT64])
@pytest.mark.parametrize(
    ("shape", "order"),
    [
        ((257, 301), (1, 0)),
        ((90, 83, 3, 3), (2, 3, 1, 0)),
        ((3, 3, 83, 90), (3, 2, 0, 1)),
        ((N, 17, 19, 21), (0, 2, 3, 1)),
    ],
)
def test_blocked_transposes(shape, order, dtype):
    x = p.array("x", shape, dtype)
    outputs = [permute(x, order)]
    assert routines(check(outputs)) == {"Transpose"}
    check([narrow(outputs[0], 1, outputs[0].shape[1] - 1, outputs[0].shape[1], -1)])


def test_a_transpose_of_any_vector_length():
    class Row(list):
        def shuffle(self, picks, other):
            return Row((self + other)[i] for i in picks)

    for side in (2, 4, 8, 16):
        square = np.arange(side * side).reshape(side, side)
        np.testing.assert_array_equal(transpose.transposed([*map(Row, square.tolist())]), square.T)


@pytest.mark.parametrize("transposed", [False, True])
def test_large_weights_are_streamed_past_a_few_rows(transposed):
    a = p.array("a", (N, 1027), FLOAT32)
    b = p.array("b", (1051, 1027) if transposed else (1027, 1051), FLOAT32)
    check([p.matmul(a, b, transpose_b=transposed)], (1, 2, 7, 64, 65))


def test_a_batch_of_matmuls_and_its_gradients():
    q, k = p.array("q", (N, 24, 19), FLOAT32), p.array("k", (N, 35, 19), FLOAT32)
    scores = p.reduce("sum", reshape(q, (N, 24, 1, 19)) * reshape(k, (N, 1, 35, 19)), [3])
    steps = check([scores, *gradients(scores * p.array("g", scores.shape, FLOAT32), [q, k])])
    reductions = [loop.reduction for step in steps for loop in step.loops if loop.reduction]
    assert [x.vertical for x in reductions] == [True] * 3
