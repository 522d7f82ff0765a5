import numpy as np
import pytest

import cntk_bridge
from cntk_bridge import Axis, DataType, Function, Value, Variable
from cntk_bridge import CNTKLib as C
from cntk_bridge.graph.walk import SHORTCUTS
from tests.support.scenarios import BATCH, SEQUENCE, Operand, evaluate, numbers, operation
from tests.support.slopes import agree, slopes

STEPS, POSITIONS = Axis.OperandSequenceAxis(), Axis(1)


def attention(q, k, v, mask=1, causal=False, scale=None):
    """PyTorch's formula, on [..., positions, features]."""
    scores = q.astype(float) @ k.swapaxes(-1, -2) * (scale or q.shape[-1] ** -0.5)
    powers = np.exp(scores - scores.max(-1, keepdims=True)) * (np.asarray(mask) != 0)
    powers = np.tril(powers) if causal else powers
    return powers / np.maximum(powers.sum(-1, keepdims=True), 1e-300) @ v


def sequences(variable, lengths, seed, device):
    arrays = [numbers(n * variable.Shape.TotalSize, seed + i) for i, n in enumerate(lengths)]
    value = Value.CreateBatchOfSequences(variable.Shape, arrays, device)
    return value, [
        x.reshape(n, *variable.Shape[::-1]).swapaxes(0, 1) for x, n in zip(arrays, lengths, strict=True)
    ]


@pytest.mark.parametrize("causal", [False, True])
def test_sequences_of_any_lengths_compile_once(device, monkeypatch, causal):
    axes = [Axis("keys"), Axis.DefaultBatchAxis()]
    q = Variable.InputVariable([4, 3], DataType.Float, "q")
    k, v, m = (Variable.InputVariable([n, 3], DataType.Float, "", axes) for n in (4, 5, 1))
    model = C.ScaledDotProductAttention(q, k, v, STEPS, C.ReLU(m), causal)
    model = Function.Load(model.Save(), device)
    compiled, compile_ = [], device.backend.compile
    monkeypatch.setattr(device.backend, "compile", lambda *given: compiled.append(1) or compile_(*given))
    for queries, keys in [((1, 16, 35), (70, 1, 33)), ((17, 130), (16, 97))]:
        fed = [sequences(x, keys if i else queries, 10 * i, device) for i, x in enumerate(model.Arguments)]
        found = evaluate(
            model, {x: value for x, (value, _) in zip(model.Arguments, fed, strict=True)}, device
        )
        for rows, *operands, mask in zip(found, *(arrays for _, arrays in fed), strict=True):
            expected = attention(*operands, mask.swapaxes(1, 2) > 0, causal).swapaxes(0, 1)
            np.testing.assert_allclose(rows, expected.ravel(), atol=2e-6, rtol=1e-5)
    assert len(compiled) == 1


def masked(api, q, k, v, mask):
    return C.ScaledDotProductAttention(q, k, v, STEPS, mask, len(q.DynamicAxes) == 2, 0.3)


@pytest.mark.parametrize("query_axes", [SEQUENCE, BATCH])
def test_gradients_and_the_formula_that_cntk_runs(device, monkeypatch, query_axes):
    mask = Operand([], SEQUENCE, [0, 1, 1, 0, 1], gradient=False)
    operands = Operand([3, 2], query_axes), Operand([3, 2], SEQUENCE), Operand([2, 2], SEQUENCE), mask
    assert agree(slopes(masked, *operands, device=device, lengths=(1, 19, 3)))
    scenario = operation(masked, *operands, lengths=(1, 19, 3))
    whole = scenario(cntk_bridge, device)
    monkeypatch.delitem(SHORTCUTS, "Bridge::SequenceAttention")
    opened = scenario(cntk_bridge, device)
    for key in ("outputs", "gradients"):
        np.testing.assert_allclose(np.concatenate(whole[key]), np.concatenate(opened[key]), atol=2e-5)


def test_along_an_axis(device):
    def build(api, q, k, v, mask):
        return C.ScaledDotProductAttention(q, k, v, POSITIONS, mask, True)

    operands = [4, 3, 2], [4, 5], [2, 5, 2], Operand([5], data=[0, 1, 1, 0], gradient=False)
    q, k, v = (
        numbers(72).reshape(3, 2, 3, 4),
        numbers(60, 1).reshape(3, 1, 5, 4),
        numbers(60, 2).reshape(3, 2, 5, 2),
    )
    expected = attention(q, k, v, np.resize([0, 1, 1, 0], (3, 1, 1, 5)), causal=True)
    found = operation(build, *operands)(cntk_bridge, device)
    assert found["shapes"] == [(2, 3, 2)]
    np.testing.assert_allclose(found["outputs"][0], expected.ravel(), atol=1e-6)
    assert agree(slopes(build, *operands, device=device))


def test_a_free_number_of_positions(device):
    x = Variable.InputVariable([4, -3], DataType.Float, "x", [Axis.DefaultBatchAxis()])
    model = C.ScaledDotProductAttention(x, x, x, POSITIONS, isCausal=True)
    for n in (2, 21):
        data = numbers(4 * n).reshape(n, 4)
        (found,) = evaluate(model, {x: Value.CreateBatch([4, n], data.ravel(), device)}, device)
        np.testing.assert_allclose(found, attention(data, data, data, causal=True).ravel(), atol=2e-6)


@pytest.mark.parametrize(
    ("shapes", "axis", "message"),
    [
        (([4, 2], [3, 2], [4, 2]), POSITIONS, "same fixed number of features"),
        (([4, 2], [4, 2], [4, 3]), POSITIONS, "a value for each key"),
        (([4], [4], [4]), POSITIONS, "one of positions"),
        (([4, 2], [4, 2], [4, 2]), Axis(0), "sequence axis or axis 1"),
        (([4], [4], [4]), STEPS, "on one sequence axis"),
    ],
)
def test_operands_that_do_not_fit(shapes, axis, message):
    operands = [Variable.InputVariable(x, DataType.Float, "", [Axis.DefaultBatchAxis()]) for x in shapes]
    with pytest.raises(ValueError, match=message):
        C.ScaledDotProductAttention(*operands, axis)
