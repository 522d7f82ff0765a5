import numpy as np
import pytest

import cntk_bridge
from cntk_bridge import Axis, DataType, Function, Value, Variable
from cntk_bridge import CNTKLib as C
from cntk_bridge.graph.walk import SHORTCUTS
from cntk_bridge.serialization.writer import all_nodes
from tests.support.scenarios import STATIC, Operand, evaluate_all, numbers, operation
from tests.support.slopes import agree, slopes


def image(*shape):
    return Variable.InputVariable(shape, DataType.Float, "image", [Axis.DefaultBatchAxis()])


def resized(x, sides, corners=False, scale=None):
    """PyTorch's bilinear `interpolate`, by NumPy's `interp`."""
    for axis, m in zip((-2, -1), sides, strict=True):
        n = x.shape[axis]
        places = np.linspace(0, n - 1, m) if corners else (np.arange(m) + 0.5) / (scale or m / n) - 0.5
        x = np.apply_along_axis(lambda line, at=places: np.interp(at, range(len(line)), line), axis, x)
    return x


@pytest.mark.parametrize("free", [False, True])
def test_sizes_scales_and_referents(device, monkeypatch, free):
    x = image(-3, -3, 2) if free else image(7, 5, 2)
    shrunk = C.ResizeBilinear(x, 3, 1)
    outputs = shrunk, C.ResizeBilinear(shrunk, x), C.UpsampleBilinear(x, 1.5), C.UpsampleBilinear(x, 2, True)
    model = Function.Load(Function.Combine(outputs).Save(), device)
    # CNTK 2.7 can load the model unless it has a primitive of ours.
    assert any(node.op_name == "Take" for node in all_nodes(model.node)) == free
    compiled, compile_ = [], device.backend.compile
    monkeypatch.setattr(device.backend, "compile", lambda *given: compiled.append(1) or compile_(*given))
    for height, width in [(5, 7), (12, 3)][: 1 + free]:
        data = numbers(6 * height * width).reshape(3, 2, height, width)
        value = Value.CreateBatch([width, height, 2], data.ravel(), device)
        expected = [
            resized(data, (1, 3)),
            resized(resized(data, (1, 3)), (height, width)),
            resized(data, (height * 3 // 2, width * 3 // 2), scale=1.5),
            resized(data, (2 * height, 2 * width), corners=True),
        ]
        for found, array in zip(
            evaluate_all(model, {model.Arguments[0]: value}, device), expected, strict=True
        ):
            np.testing.assert_allclose(np.concatenate(found), array.ravel(), atol=1e-6)
    assert len(compiled) == 1


def after_a_convolution(api, x, kernel):
    return C.ResizeBilinear(C.Convolution(kernel, x, [1, 1, 2], [True], [True, True, False]), 7, 2)


def test_gradients_and_the_formula_that_cntk_runs(device, monkeypatch):
    operands = [4, 3, 2], Operand([3, 3, 2, 3], STATIC)
    assert agree(slopes(after_a_convolution, *operands, device=device))
    scenario = operation(after_a_convolution, *operands)
    whole = scenario(cntk_bridge, device)
    monkeypatch.delitem(SHORTCUTS, "Bridge::Take")
    np.testing.assert_allclose(whole["outputs"], scenario(cntk_bridge, device)["outputs"], atol=1e-5)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: C.ResizeBilinear(image(4), 2, 2), "'image'.* has no width and height"),
        (lambda: C.ResizeBilinear(image(4, 4), 0, 2), "a length of 0"),
        (lambda: C.UpsampleBilinear(image(4, 4), 0.1), "a length of 0"),
        (lambda: C.UpsampleBilinear(image(4, 4), float("nan")), "must be a positive number"),
    ],
)
def test_bad_arguments(build, message):
    with pytest.raises(ValueError, match=message):
        build()
