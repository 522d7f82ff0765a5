import numpy as np
import pytest

from cntk_bridge.backends.cpu import microkernel
from cntk_bridge.backends.cpu.backend import CpuBackend
from cntk_bridge.compiler import target
from cntk_bridge.compiler.autodiff import gradients
from cntk_bridge.compiler.ir import primitives as p
from cntk_bridge.compiler.ir.dtypes import FLOAT32, FLOAT64
from cntk_bridge.compiler.ir.extents import Dim, resolve
from cntk_bridge.compiler.ir.kernel import Call
from cntk_bridge.compiler.ir.program import Program
from cntk_bridge.compiler.ir.windows import Window, convolve, convolve_transposed, unwindow, windows
from cntk_bridge.compiler.schedule.memory import plan_arena
from cntk_bridge.compiler.schedule.scheduler import schedule
from tests.support.random_programs import COUNT, random_window
from tests.support.reference import evaluate


def cut_out(image, geometry):
    cut = np.zeros((len(image), *(w.count for w in geometry), *(w.size for w in geometry), image.shape[-1]))
    for place in np.ndindex(cut.shape[1:-1]):
        pairs = zip(geometry, place, place[len(geometry) :], strict=False)
        at = [o * w.stride + k * w.dilation - w.before for w, o, k in pairs]
        if all(0 <= i < n for i, n in zip(at, image.shape[1:], strict=False)):
            cut[:, *place] = image[:, *at]
    return cut


@pytest.mark.parametrize("seed", range(24))
def test_convolution_and_its_adjoints(seed, device):
    rng, rank, samples = np.random.default_rng(seed), seed % 3 + 1, 3
    lengths = [int(n) for n in rng.integers(1, 14 if rank < 3 else 6, rank)]
    geometry = [random_window(rng, n) for n in lengths]
    groups, channels, maps = (int(rng.choice(options)) for options in ([1, 1, 3], [1, 2, 9], [1, 5, 24]))
    shapes = {
        "x": (samples, *lengths, groups * channels),
        "kernel": (*(w.size for w in geometry), groups, channels, maps),
        "y": (samples, *(w.count for w in geometry), groups * maps),
    }
    data = {name: rng.normal(size=shape) for name, shape in shapes.items()}
    x, kernel, y = fed = [
        p.array(name, shape if name == "kernel" else (Dim(COUNT), *shape[1:]), FLOAT64)
        for name, shape in shapes.items()
    ]
    forward, back = convolve(x, kernel, geometry), convolve_transposed(y, kernel, geometry, lengths)
    cut = windows(x, geometry)
    outputs = [forward, back, *gradients(forward * y, [kernel]), cut, unwindow(cut, geometry, lengths)]
    executable = device.backend.compile(Program([COUNT], [], fed, outputs), None)
    results = [*map(device.backend.to_host, executable.run([samples], [a.ravel() for a in data.values()]))]

    for got, want in zip(results, evaluate(outputs, {**data, COUNT: samples}), strict=True):
        np.testing.assert_allclose(got, want.ravel(), atol=1e-10)
    patches = cut_out(data["x"], geometry)
    np.testing.assert_array_equal(results[3], patches.ravel())
    weights = data["kernel"].reshape(-1, groups, channels, maps)
    direct = np.einsum("pkgc,kgcm->pgm", patches.reshape(-1, *weights.shape[:3]), weights)
    np.testing.assert_allclose(results[0], direct.ravel(), atol=1e-10)
    # All three are the same sum if the other two are adjoints.
    paired = direct.ravel() @ data["y"].ravel()
    assert results[1] @ data["x"].ravel() == pytest.approx(paired)
    assert results[2] @ data["kernel"].ravel() == pytest.approx(paired)
    assert results[4] @ data["x"].ravel() == pytest.approx((patches**2).sum())


def three_by_three(lengths, pads, channels, maps, dtype):
    """A compiled convolution and its two gradients, the tensors that it is fed, and its outputs."""
    geometry = [Window(n + sum(pad) - 2, 3, 1, pad[0]) for n, pad in zip(lengths, pads, strict=True)]
    x, kernel, y = fed = [
        p.array("x", (Dim(COUNT), *lengths, channels), dtype),
        p.array("kernel", (3, 3, 1, channels, maps), dtype),
        p.array("y", (Dim(COUNT), *(w.count for w in geometry), maps), dtype),
    ]
    forward = convolve(x, kernel, geometry)
    outputs = [forward, *gradients(forward * y, [x, kernel])]
    executable = CpuBackend().compile(Program([COUNT], [], fed, outputs), None)
    routines = {type(step.routine).__name__ for step in executable.schedule.steps if isinstance(step, Call)}
    assert {"WinogradConvolution", "WinogradGradient"} <= routines
    return executable, fed, outputs


@pytest.mark.parametrize(
    ("lengths", "pads", "channels", "maps", "dtype", "vector_bytes", "samples"),
    [
        ((8, 8), [(1, 1), (1, 1)], 16, 16, FLOAT32, 32, (1, 70, 3)),
        ((9, 12), [(0, 0), (2, 1)], 19, 37, FLOAT32, 32, (2, 37)),
        ((7, 6), [(3, 0), (1, 3)], 33, 17, FLOAT64, 32, (5,)),
        ((6, 7), [(1, 1), (1, 1)], 16, 83, FLOAT32, 64, (5,)),
        ((6, 7), [(1, 1), (1, 1)], 21, 18, FLOAT32, 16, (5,)),
        ((4, 6), [(1, 1), (1, 1)], 16, 1008, FLOAT32, 32, (3,)),
    ],
)
def test_winograd_matches_plain_sums(
    lengths, pads, channels, maps, dtype, vector_bytes, samples, monkeypatch
):
    monkeypatch.setattr(microkernel, "vector_bytes", lambda: vector_bytes)
    executable, fed, outputs = three_by_three(lengths, pads, channels, maps, dtype)
    rng = np.random.default_rng(0)
    for count in samples:
        data = {x.attr: rng.normal(size=resolve(x.size, {COUNT: count})).astype(dtype) for x in fed}
        expected = evaluate(outputs, {**data, COUNT: count})
        for got, want in zip(executable.run([count], [*data.values()]), expected, strict=True):
            error = np.linalg.norm(got - want.ravel()) / np.linalg.norm(want)
            assert error < 12 * np.finfo(dtype).eps


def test_winograd_keeps_a_bad_pixel_within_its_windows():
    executable, fed, outputs = three_by_three((8, 8), [(1, 1), (1, 1)], 16, 16, FLOAT32)
    data = {x.attr: np.ones(resolve(x.size, {COUNT: 1}), np.float32) for x in fed}
    data["x"].reshape(8, 8, 16)[3, 4, 5] = np.nan
    (want,) = evaluate(outputs[:1], {**data, COUNT: 1})
    np.testing.assert_array_equal(executable.run([1], [*data.values()])[0], want.ravel())


@pytest.mark.parametrize(
    ("channels", "maps", "stride", "dtype"),
    [(3, 5, 1, FLOAT64), (31, 32, 2, FLOAT32), (9, 50, 1, FLOAT32), (10, 128, 2, FLOAT64)],
)
def test_convolutions_of_many_tiles(device, channels, maps, stride, dtype):
    x, kernel = fed = [
        p.array("x", (Dim(COUNT), 9, 11, channels), dtype),
        p.array("kernel", (3, 3, 1, channels, maps), dtype),
    ]
    y = convolve(x, kernel, [Window(-(-n // stride), 3, stride, 1) for n in (9, 11)])
    outputs, rng = [y, *gradients(y * y, fed)], np.random.default_rng(0)
    executable = device.backend.compile(Program([COUNT], [], fed, outputs), None)
    for count in (18, 17, 1):  # the first two share a capacity
        data = {a.attr: rng.normal(size=resolve(a.size, {COUNT: count})).astype(dtype) for a in fed}
        expected = evaluate(outputs, {**data, COUNT: count})
        for got, want in zip(executable.run([count], [*data.values()]), expected, strict=True):
            error = np.linalg.norm(device.backend.to_host(got) - want.ravel()) / np.linalg.norm(want)
            assert error < 20 * np.finfo(dtype).eps


def test_a_gpu_does_not_copy_the_windows_out():
    x, kernel = p.array("x", (Dim(COUNT), 32, 32, 16), FLOAT32), p.array("k", (3, 3, 1, 16, 16), FLOAT32)
    y = convolve(x, kernel, [Window(32, 3, 1, 1)] * 2)
    plan = schedule(Program([COUNT], [], [x], gradients(y * y, [x, kernel])), target.GPU)
    assert plan_arena(plan, {COUNT: 64})[1] < 6 * resolve(x.size, {COUNT: 64}) * 4
