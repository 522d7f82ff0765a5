"""Models that look along sequences take them padded, as [steps, batch, ...], with their lengths."""

import numpy as np
import onnx
import pytest

from cntk_bridge import Axis, DataType, Function, ModelFormat, Parameter, Value, Variable
from cntk_bridge import CNTKLib as C
from tests.support.onnx_models import (
    CPU,
    assert_close,
    batch_value,
    batched,
    export,
    load,
    operators,
    random,
    sequence,
    session,
    weights,
)
from tests.support.scenarios import evaluate_all

LENGTHS, STEPS = (4, 1, 6, 3), 7


@pytest.fixture
def agrees(tmp_path):
    """Inputs need names. The padding is NaN, and longer than the longest sequence."""

    def check(*outputs, lengths=LENGTHS):
        function, values, feeds = Function.Combine(outputs), {}, {}
        for i, x in enumerate(function.Arguments):
            data = feeds[x.Name] = random(
                *[STEPS, len(lengths)][-len(x.DynamicAxes) :], *x.Shape[::-1], seed=i
            )
            if len(x.DynamicAxes) == 1:
                values[x] = batch_value(x, data)
                continue
            values[x] = Value.CreateBatchOfSequences(
                x.Shape, [data[:n, j].ravel() for j, n in enumerate(lengths)], CPU
            )
            data[np.arange(STEPS)[:, None] >= lengths] = np.nan
            feeds["lengths"] = np.array(lengths)
        path = export(function, tmp_path / "model.onnx")
        expected = evaluate_all(function, values, CPU)
        for variable, array, rows in zip(
            function.Outputs, session(path).run(None, feeds), expected, strict=True
        ):
            if len(variable.DynamicAxes) == 2:
                flat = array.swapaxes(0, 1).reshape(len(lengths), -1)
                assert_close(flat, [np.pad(row, (0, flat.shape[1] - len(row))) for row in rows])
            else:
                assert_close([array], [np.concatenate(rows)])
        loaded = load(path)
        by_name = {x.Name: value for x, value in values.items()}
        again = evaluate_all(loaded, {x: by_name[x.Name] for x in loaded.Arguments}, CPU)
        assert_close(map(np.concatenate, again), map(np.concatenate, expected))
        return path

    return check


def looped(x, size, cell, delay=C.PastValue, *state):
    before = Variable.PlaceholderVariable([size], x.DynamicAxes)
    h = cell(before)
    return h.ReplacePlaceholders({before: delay(h, *state).Output}).Output


def plain(x, size, *delay):
    return looped(
        x,
        size,
        lambda h: C.Tanh(C.Plus(C.Times(weights(size, *x.Shape), x), C.Times(weights(size, size), h))),
        *delay,
    )


def lstm(x, size, delay=C.PastValue):
    h0, c0 = (Variable.PlaceholderVariable([size], x.DynamicAxes) for _ in range(2))
    z = C.Plus(C.Times(weights(4 * size, *x.Shape), x), C.Times(weights(4 * size, size), h0))
    i, f, o, g = (C.Slice(z, [Axis(0)], [k * size], [(k + 1) * size]) for k in range(4))
    c = C.Plus(C.ElementTimes(C.Sigmoid(f), c0), C.ElementTimes(C.Sigmoid(i), C.Tanh(g)))
    h = C.ElementTimes(C.Sigmoid(o), C.Tanh(c))
    return h.ReplacePlaceholders({h0: delay(h).Output, c0: delay(c).Output}).Output


def test_a_stacked_bidirectional_classifier(agrees):
    x = sequence(3, name="x")
    both = C.Splice([lstm(x, 2), lstm(x, 2, C.FutureValue)], Axis(0)).Output
    path = agrees(C.Softmax(C.Times(weights(5, 3), C.SequenceLast(plain(both, 3))), "class"), both)
    graph = onnx.load(path).graph
    assert operators(path).count("Scan") == 3
    assert [*map(onnx.helper.printable_value_info, (*graph.input, *graph.output))] == [
        "%x[FLOAT, stepsxbatchx3]",
        "%lengths[INT64, batch]",
        "%class[FLOAT, batchx5]",
        "%output[FLOAT, stepsxbatchx4]",
    ]


@pytest.mark.parametrize("delay", [C.PastValue, C.FutureValue])
def test_offsets_and_initial_states(agrees, delay):
    x, state = sequence(2, name="x"), batched(2, name="state")
    shifts = [delay(x), delay(x, state, 3), delay(x, weights(2), 9), delay(x, C.Exp(x))]
    agrees(plain(x, 2, delay, state, 2), plain(x, 2, delay, weights(2), 1), *shifts)


def test_a_loop_with_blocks_and_an_operand_for_each_sequence(agrees):
    x, gain = sequence(2, name="x"), batched(2, name="gain")
    agrees(
        looped(
            x, 2, lambda h: C.LeakyReLU(C.ElementMax(C.ElementTimes(h, gain), C.Softmax(C.Plus(h, x))), 0.2)
        )
    )


@pytest.mark.parametrize(
    ("cell", "operator"), [("lstm", "LSTM"), ("gru", "GRU"), ("rnnTanh", "RNN"), ("rnnReLU", "RNN")]
)
def test_optimized_rnn_stack(agrees, cell, operator):
    def stack(layers, bidirectional):
        packed = Parameter([-1], DataType.Float, C.UniformInitializer(0.7), CPU)
        return C.OptimizedRNNStack(x, packed, 2, layers, bidirectional, cell)

    x = sequence(3, name="x")
    assert operators(agrees(stack(1, False), stack(2, True))).count(operator) == 3


def test_convolution_along_the_sequence(agrees):
    x = sequence(3, name="x")
    settings = [([1, 3], [True, False]), ([2, 3], [False])]
    outputs = [
        C.Convolution(weights(2, 3, 4), x, step, [True], pad, sequential=True) for step, pad in settings
    ]
    agrees(*outputs, lengths=(4, 2, 6, 3))


def test_reductions_and_broadcasts(agrees):
    x, y = sequence(2, 3, name="x"), batched(2, name="y")
    kinds = [
        C.SequenceFirst,
        C.SequenceLast,
        C.SequenceReduceSum,
        C.SequenceReduceMax,
        C.SequenceSoftmax,
        C.SequenceIsFirst,
        C.SequenceIsLast,
    ]
    agrees(
        *(kind(x) for kind in kinds),
        C.SequenceBroadcastAs(y, x),
        C.Plus(x, y),
        C.ReduceMean(x, Axis.AllAxes()),
    )


def test_selections(agrees):
    x, gate = sequence(2, name="x"), sequence(name="gate")
    flags = C.ElementMax(C.Greater(gate, C.ZerosLike(gate)), C.SequenceIsLast(gate))
    chosen = C.SequenceGather(x, flags)
    repeats = C.SequenceWhere(C.Exp(gate))
    agrees(
        chosen,
        C.SequenceScatter(chosen, flags),
        repeats,
        C.SequenceSlice(x, 1, 0),
        plain(chosen.Output, 2),
        lengths=(4, 2, 6),
    )


def test_unpacking_and_packing(agrees):
    x, table = sequence(2, name="x"), batched(3, 5, name="table")
    padded, mask = C.SequenceUnpack(x, 7, False).Outputs
    counts = C.ReduceSum(C.Slice(mask, [Axis(0)], [0], [5]), Axis(0))
    agrees(
        padded,
        mask,
        C.ToSequenceLike(C.Exp(padded), x),
        C.ToSequence(table, "all"),
        C.ToSequence(table, counts, "some"),
    )


def test_each_sequence_axis_has_its_lengths(tmp_path):
    query = Variable.InputVariable([1], DataType.Float, "query", [Axis("words"), Axis.DefaultBatchAxis()])
    path = export(C.Plus(sequence(1, name="x"), C.SequenceReduceSum(query)), tmp_path / "two.onnx")
    feeds = {
        "x": np.zeros((2, 2, 1), "f"),
        "lengths": [2, 1],
        "query": np.ones((5, 2, 1), "f"),
        "words_lengths": [3, 5],
    }
    assert session(path).run(None, feeds)[0][..., 0].tolist() == [[3, 5], [3, 0]]


def test_a_loop_that_runs_both_ways_is_refused(tmp_path):
    x = sequence(2)
    both = looped(x, 2, lambda h: C.Plus(x, h), lambda h: C.Plus(C.PastValue(h), C.FutureValue(h)))
    with pytest.raises(NotImplementedError, match="both directions"):
        Function.Combine([both]).Save(tmp_path / "both.onnx", ModelFormat.ONNX)


def test_operands_that_are_reconciled_inside_a_loop(agrees):
    x, each = sequence(2, name="x"), batched(2, name="each")
    before = C.PlaceholderVariable([2], x.DynamicAxes)
    terms = C.ReconcileDynamicAxes(each, before), C.ReconcileDynamicAxes(weights(2), before)
    h = C.Tanh(C.Plus(C.Plus(x, before), C.ElementTimes(*terms)))
    agrees(h.ReplacePlaceholder(C.PastValue(h)))


def test_a_delay_whose_state_is_larger_than_its_operand(agrees):
    x = Variable.InputVariable([2], DataType.Float, "x", [Axis(""), Axis.DefaultBatchAxis()])
    agrees(C.PastValue(x, weights(1, 3)), C.FutureValue(x, 0))


def test_attention(agrees):
    x, gate, each = sequence(3, 2, name="x"), sequence(name="gate"), batched(3, 2, name="each")
    along = Axis.OperandSequenceAxis()
    agrees(
        C.ScaledDotProductAttention(x, C.Exp(x), C.Slice(x, [Axis(0)], [0], [2]), along),
        C.ScaledDotProductAttention(x, x, x, along, C.ReLU(gate), True),
        C.ScaledDotProductAttention(each, x, x, along),
    )


def test_a_loaded_export_has_the_weights_that_the_file_has_now(tmp_path):
    x = sequence(2, name="x")
    path = export(C.SequenceLast(C.Times(weights(3, 2, name="w"), x)), tmp_path / "model.onnx")
    model = onnx.load(path)
    model.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(np.ones((2, 3), np.float32), "w"))
    onnx.save(model, path)
    assert np.asarray(load(path).Parameters()[0].Value()).tolist() == [[1] * 3] * 2
    next(node for node in model.graph.node if node.op_type == "MatMul").op_type = "Mul"
    onnx.save(model, path)
    with pytest.raises(NotImplementedError, match="NonZero"):
        load(path)
