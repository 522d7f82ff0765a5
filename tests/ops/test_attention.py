import numpy as np
import pytest

import cntk_bridge
from cntk_bridge import Axis, DataType, Function, Value, Variable
from cntk_bridge import CNTKLib as C
from cntk_bridge.graph.walk import SHORTCUTS
from cntk_bridge.ops import attention as ops
from tests.support.scenarios import BATCH, SEQUENCE, Operand, evaluate, numbers, operation
from tests.support.slopes import agree, slopes

STEPS, POSITIONS = Axis.OperandSequenceAxis(), Axis(1)


def attention(q, k, v, mask=1, causal=False, scale=None):
    """PyTorch's formula, on [..., positions, features]."""
    scores = q.astype(float) @ k.swapaxes(-1, -2) * (scale or q.shape[-1] ** -0.5)
    powers = np.exp(scores - scores.max(-1, keepdims=True)) * (np.asarray(mask) != 0)
    powers = np.tril(powers) if causal else powers
    return powers / np.maximum(powers.sum(-1, keepdims=True), 1e-300) @ v


@pytest.fixture(params=["fused", "formula"], autouse=True)
def lowering(request, monkeypatch):
    """The CPU has a fused routine. The formulas are for the GPU and for gradient accumulation."""
    if request.param == "formula":
        monkeypatch.setattr(ops, "_MOST_FEATURES", 0)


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
    for queries, keys in [((1, 16, 35), (70, 1, 33)), ((17, 150), (16, 297))]:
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


def test_long_rows_of_odd_widths_with_the_heads_side_by_side(device):
    def build(api, *operands):
        by_head = [C.TransposeAxes(x, Axis(1), Axis(2)) for x in operands]
        return C.ScaledDotProductAttention(*by_head, POSITIONS, isCausal=True)

    assert agree(slopes(build, [19, 2, 140], [19, 2, 150], [45, 2, 150], device=device))


@pytest.mark.parametrize("causal", [False, True])
def test_a_query_that_is_the_state_of_a_recurrence(device, monkeypatch, causal):
    def build(api, x, memory):
        state = Variable.PlaceholderVariable([3], x.DynamicAxes)
        query = C.Plus(state, x)
        h = C.Tanh(C.Plus(query, C.ScaledDotProductAttention(query, memory, memory, STEPS, None, causal)))
        return h.ReplacePlaceholders({state: C.PastValue(h)})

    scenario = operation(build, Operand([3], SEQUENCE), Operand([3], SEQUENCE), lengths=(1, 4, 3))
    whole = scenario(cntk_bridge, device)
    monkeypatch.delitem(SHORTCUTS, "Bridge::SequenceAttention")
    if causal:  # the block's formula numbers the queries, which cannot be done inside their own loop
        x, memory = numbers(24).reshape(8, 3), numbers(24, 1).reshape(8, 3)
        h = np.zeros((1, 3))
        for t in range(1, 5):
            h = np.tanh(h + x[t] + attention(h + x[t], memory[1 : t + 1], memory[1 : t + 1]))
        np.testing.assert_allclose(whole["outputs"][0][12:15], h[0], atol=1e-5)
    else:
        np.testing.assert_allclose(whole["gradients"], scenario(cntk_bridge, device)["gradients"], atol=1e-4)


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
