"""Erf, Gelu and LayerNormalization."""

import math

import numpy as np
import pytest

import cntk_bridge
from cntk_bridge import CNTKLib as C
from cntk_bridge import DataType, Function, Parameter, Value, Variable
from cntk_bridge.graph.walk import SHORTCUTS
from tests.support.scenarios import STATIC, Operand, evaluate, numbers, operation
from tests.support.slopes import agree, slopes

POINTS = np.concatenate([np.linspace(-9, 9, 721), [1e-30, -1e-8, 1e-3, 30, -30, 1e30, np.inf, np.nan]])


def curves(api, x):
    return Function.Combine([C.Erf(x), C.Gelu(x), C.Gelu(x, True)])


@pytest.mark.parametrize(("dtype", "error"), [(np.float32, 4e-7), (np.float64, 1e-14)])
def test_erf_and_gelu_are_right_but_for_rounding(device, dtype, error):
    x = POINTS.astype(dtype).astype(float)
    operand = Operand([len(x)], data=x, gradient=False)
    erf, gelu, approximate = operation(curves, operand, lengths=[1], dtype=dtype)(cntk_bridge, device)[
        "outputs"
    ]
    np.testing.assert_allclose(erf, [*map(math.erf, x)], rtol=error)
    np.testing.assert_allclose(gelu, [y * math.erfc(-y / 2**0.5) / 2 for y in x], rtol=error, atol=error / 4)
    curve = np.tanh((2 / math.pi) ** 0.5 * (x + 0.044715 * x**3))
    np.testing.assert_allclose(approximate, x * (1 + curve) / 2, rtol=error, atol=error)


def layer(api, x, scale, bias):
    return C.Erf(C.Gelu(C.LayerNormalization(x, scale, bias, 0.01)))


@pytest.mark.parametrize("shape", [[5], [5, 3]])
def test_gradients_and_the_formulas_that_cntk_runs(device, monkeypatch, shape):
    operands = [5, 3], Operand(shape, STATIC), Operand([5], STATIC)
    assert agree(slopes(layer, *operands, device=device))
    scenario = operation(layer, *operands)
    whole = scenario(cntk_bridge, device)
    for name in ("Erf", "Gelu", "Standardize"):
        monkeypatch.delitem(SHORTCUTS, f"Bridge::{name}")
    opened = scenario(cntk_bridge, device)
    for key in ("outputs", "gradients"):
        np.testing.assert_allclose(np.concatenate(whole[key]), np.concatenate(opened[key]), atol=3e-5)


def test_layer_normalization_of_each_column_with_inferred_parameters(device):
    x = Variable.InputVariable([6, 2], DataType.Float)
    scale, bias = (Parameter([-1], DataType.Float, value, device) for value in (2, 0.5))
    model = Function.Load(C.LayerNormalization(x, scale, bias).Save(), device)
    data = numbers(36).reshape(6, 6) + 100
    found = evaluate(model, {model.Arguments[0]: Value.CreateBatch([6, 2], data.ravel(), device)}, device)
    centred = data - data.mean(1, keepdims=True, dtype=float)
    assert scale.Shape == bias.Shape == (6,)
    expected = centred / np.sqrt(centred.var(1, keepdims=True) + 1e-5) * 2 + 0.5
    np.testing.assert_allclose(np.concatenate(found), expected.ravel(), atol=1e-4)
    with pytest.raises(ValueError, match="epsilon is -1"):
        C.LayerNormalization(x, scale, bias, -1)
