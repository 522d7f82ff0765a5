import numpy as np
import pytest

from cntk_bridge.compiler import primitives as p
from cntk_bridge.compiler.extents import Dim
from cntk_bridge.compiler.gradients import gradients
from cntk_bridge.compiler.program import Program
from cntk_bridge.compiler.windows import convolve, convolve_transposed, unwindow, windows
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
        p.array(name, shape if name == "kernel" else (Dim(COUNT), *shape[1:]), "float64")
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
