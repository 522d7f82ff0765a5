import numpy as np
import pytest

import cntk_bridge
from cntk_bridge import CNTKLib, DataType, Value, Variable
from tests.support.scenarios import BATCH, SEQUENCE, STATIC, Operand, operation, parameter

RAGGED = (4, 1, 7, 2, 7)


def placeholder(api, like, shape):
    return api.Variable.PlaceholderVariable(shape, like.DynamicAxes)


def plain(api, x, u, delay="PastValue", *state):
    lib, before = api.CNTKLib, placeholder(api, x, x.Shape)
    h = lib.Tanh(lib.Plus(x, lib.Times(u, before)))
    return h.ReplacePlaceholders({before: getattr(lib, delay)(h, *state).Output})


def lstm(api, x, w, u, b):
    lib, size = api.CNTKLib, u.Shape[1]
    h0, c0 = placeholder(api, x, [size]), placeholder(api, x, [size])
    z = lib.Plus(lib.Plus(lib.Times(w, x), b), lib.Times(u, h0))
    i, f, o, g = (lib.Slice(z, [api.Axis(0)], [k * size], [(k + 1) * size]) for k in range(4))
    c = lib.Plus(lib.ElementTimes(lib.Sigmoid(f), c0), lib.ElementTimes(lib.Sigmoid(i), lib.Tanh(g)))
    h = lib.ElementTimes(lib.Sigmoid(o), lib.Tanh(c))
    return h.ReplacePlaceholders({h0: lib.PastValue(h).Output, c0: lib.PastValue(c).Output})


@pytest.mark.parametrize("offset", [1, 3, 9])
@pytest.mark.parametrize("delay", ["PastValue", "FutureValue"])
@pytest.mark.parametrize("state", [Operand([2, 3], STATIC), Operand([], STATIC)], ids=["whole", "scalar"])
def test_a_shift_outside_any_loop(same_as_cntk, delay, offset, state):
    def build(api, x, initial):
        return getattr(api.CNTKLib, delay)(x, initial, offset)

    same_as_cntk(operation(build, Operand([2, 3], SEQUENCE), state, lengths=RAGGED))


@pytest.mark.parametrize("offset", [1, 2])
@pytest.mark.parametrize("delay", ["PastValue", "FutureValue"])
@pytest.mark.parametrize("axes", [STATIC, BATCH])
def test_a_plain_recurrence(same_as_cntk, delay, offset, axes):
    def build(api, x, u, initial):
        return plain(api, x, u, delay, initial, offset)

    operands = Operand([5], SEQUENCE), Operand([5, 5], STATIC), Operand([5], axes)
    same_as_cntk(operation(build, *operands, lengths=RAGGED))


@pytest.mark.parametrize(("size", "dtype"), [(3, np.float64), (25, np.float32)])
def test_lstm(same_as_cntk, size, dtype):
    weights = [
        Operand(shape, STATIC, low=-0.4, high=0.4) for shape in ([4 * size, 6], [4 * size, size], [4 * size])
    ]
    same_as_cntk(operation(lstm, Operand([6], SEQUENCE), *weights, lengths=RAGGED, dtype=dtype))


def test_stacked_and_bidirectional(same_as_cntk):
    def build(api, x, u, v, w):
        both = api.CNTKLib.Splice(
            [plain(api, x, u).Output, plain(api, x, v, "FutureValue").Output], api.Axis(0)
        )
        return plain(api, both.Output, w)

    weights = [Operand([n, n], STATIC) for n in (3, 3, 6)]
    same_as_cntk(operation(build, Operand([3], SEQUENCE), *weights, lengths=RAGGED))


def test_a_loop_with_two_offsets_a_reduction_and_a_matrix_state(same_as_cntk):
    def build(api, x, u, context):
        lib, near, far = api.CNTKLib, placeholder(api, x, x.Shape), placeholder(api, x, x.Shape)
        mixed = lib.Plus(lib.Times(u, near), lib.ReduceSum(lib.ElementTimes(far, context), api.Axis(1)))
        h = lib.Softmax(lib.Plus(mixed, x), api.Axis(0))
        return h.ReplacePlaceholders({near: lib.PastValue(h).Output, far: lib.PastValue(h, 3).Output})

    operands = Operand([4, 2], SEQUENCE), Operand([4, 4], STATIC), Operand([4, 2], BATCH)
    same_as_cntk(operation(build, *operands, lengths=RAGGED))


def test_a_placeholder_of_unknown_shape_and_a_delay_of_a_delay(same_as_cntk):
    def build(api, x, u):
        lib, later = api.CNTKLib, api.CNTKLib.PlaceholderVariable()
        once = lib.PastValue(later)
        h = lib.Tanh(lib.Plus(lib.Plus(x, lib.Times(u, once)), lib.PastValue(once)))
        return h.ReplacePlaceholders({later: h.Output})

    same_as_cntk(operation(build, Operand([3], SEQUENCE), Operand([3, 3], STATIC), lengths=RAGGED))


def model(api, device, offset):
    x = api.Variable.InputVariable([3], api.DataType.Float, "x")
    initial = api.Constant([3], api.DataType.Float, 0.25, device)
    u = parameter(api, device, [3, 3])
    return x, u, plain(api, x, u, "PastValue", initial, offset)


def run(x, h, sequences, flags, device):
    outputs = {h.Output: None}
    h.Evaluate({x: Value.CreateBatchOfSequences([3], sequences, flags, device)}, outputs, device)
    return outputs[h.Output].GetDenseData(h.Output)


@pytest.mark.parametrize("offset", [1, 4])
def test_a_sequence_is_the_same_alone_in_a_batch_and_in_pieces(device, offset):
    rng = np.random.default_rng(offset)
    x, _, h = model(cntk_bridge, device, offset)
    cuts = [[2, 3, 4, 9], [5, 6, 8, 10], [1, 2, 3, 4]]  # some pieces are shorter than the offset
    sequences = [rng.normal(size=3 * ends[-1]).astype(np.float32) for ends in cuts]
    alone = [run(x, h, [sequence], [True], device)[0] for sequence in sequences]
    pieces = zip(
        *(np.split(s, 3 * np.array(ends[:-1])) for s, ends in zip(sequences, cuts, strict=True)), strict=True
    )
    parts = [run(x, h, list(piece), [i == 0] * 3, device) for i, piece in enumerate(pieces)]
    for i, together in enumerate(run(x, h, sequences, [True] * 3, device)):
        np.testing.assert_allclose(together, alone[i], atol=1e-6)
        np.testing.assert_allclose(np.concatenate([part[i] for part in parts]), alone[i], atol=1e-6)


@pytest.mark.parametrize("offset", [1, 2])
def test_training_carries_state_but_no_gradient_between_calls(same_as_cntk, offset):
    def scenario(api, device):
        x, u, h = model(api, device, offset)
        learner = api.CNTKLib.SGDLearner([u], api.TrainingParameterScheduleDouble(0.1, 1))
        trainer, losses = api.CNTKLib.CreateTrainer(h, h, [learner]), []
        for step, flags in enumerate([[True, True], [False, False], [True, False], [False, True]]):
            data = list(np.random.default_rng(step).normal(size=(2, 9)).astype(np.float32))
            trainer.TrainMinibatch(
                {x: api.Value.CreateBatchOfSequences([3], data, flags, device)}, False, device
            )
            losses.append(trainer.PreviousMinibatchLossAverage())
        return {"losses": losses, "u": u.Value()}

    same_as_cntk(scenario)


def test_continuing_needs_a_previous_sequence_in_that_place(device):
    x, _, h = model(cntk_bridge, device, 1)
    with pytest.raises(ValueError, match="no previous call"):
        run(x, h, [[1, 2, 3]], [False], device)
    run(x, h, [[1, 2, 3]], [True], device)
    with pytest.raises(ValueError, match="Sequence 1 is marked as continuing"):
        run(x, h, [[1, 2, 3]] * 2, [False, False], device)


def test_changing_lengths_compile_nothing(device, monkeypatch):
    x, _, h = model(cntk_bridge, device, 1)
    rng = np.random.default_rng(0)
    first = run(x, h, [np.ones(6, np.float32)], [True], device)[0]
    monkeypatch.setattr(type(device.backend), "compile", None)
    for count in range(1, 12):
        sequences = [np.ones(3 * n, np.float32) for n in rng.integers(2, 40, count)]
        np.testing.assert_allclose(run(x, h, sequences, [True] * count, device)[-1][:6], first, atol=1e-6)


@pytest.mark.parametrize(
    ("close", "message"),
    [
        (lambda h: h, "no PastValue or FutureValue in between"),
        (lambda h: CNTKLib.PastValue(h) + CNTKLib.FutureValue(h), "one way along one sequence axis"),
        (
            lambda h: CNTKLib.ReduceSum(CNTKLib.PastValue(h), cntk_bridge.Axis.AllAxes()),
            "cannot pass through",
        ),
    ],
)
def test_loops_that_cannot_run_are_refused(device, close, message):
    x = Variable.InputVariable([3], DataType.Float, "x")
    before = placeholder(cntk_bridge, x, [3])
    h = CNTKLib.Tanh(x + before)
    with pytest.raises(ValueError, match=message):
        run(x, h.ReplacePlaceholders({before: close(h)}), [[1, 2, 3]], [True], device)


def test_a_shape_that_grows_round_its_loop_is_refused_and_the_graph_kept():
    x = Variable.InputVariable([3], DataType.Float, "x")
    before = placeholder(cntk_bridge, x, [3])
    h = CNTKLib.Splice([x, CNTKLib.PastValue(before)], cntk_bridge.Axis(0))
    with pytest.raises(ValueError, match="changes each time round its loop"):
        h.ReplacePlaceholders({before: h})
    assert h.Placeholders() == [before]
    assert h.Output.Shape == (6,)


def test_the_sum_of_a_loop_can_be_the_loss(device):
    """Its gradient is a constant with a row for each sequence, a count that the loop must be given."""

    def trained(summed):
        x = Variable.InputVariable([2], DataType.Float)
        u = cntk_bridge.Parameter([2, 2], DataType.Float, 0.3, device)
        loss = summed(plain(cntk_bridge, x, u))
        learner = CNTKLib.SGDLearner([u], cntk_bridge.TrainingParameterScheduleDouble(0.1, 1))
        data = Value.CreateBatchOfSequences([2], [[1, 0, 0, 1, 1, 1], [0, 1, 1, 0]], device)
        CNTKLib.CreateTrainer(loss, loss, [learner]).TrainMinibatch({x: data}, False, device)
        return np.asarray(u.Value())

    np.testing.assert_allclose(trained(CNTKLib.SequenceReduceSum), trained(lambda h: h), 1e-6)
