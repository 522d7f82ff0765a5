import numpy as np
import pytest

import cntk_bridge
from cntk_bridge import Axis, CNTKLib, DataType, Value, Variable
from cntk_bridge.runtime.plan import Plan
from tests.support.scenarios import BATCH, SEQUENCE, STATIC, Operand, evaluate, numbers, operation, parameter
from tests.support.sequences import RAGGED, batch, of_a_sequence

LONG = (4, 5, 7, 4, 9)


@pytest.mark.parametrize("shape", [[], [3], [5, 2]], ids=str)
@pytest.mark.parametrize("name", ["First", "Last", "ReduceSum", "ReduceMax", "Softmax"])
def test_functions_of_one_sequence(same_as_cntk, name, shape):
    def build(api, x):
        return getattr(api.CNTKLib, f"Sequence{name}")(x)

    same_as_cntk(of_a_sequence(build, shape))


@pytest.mark.parametrize(
    ("begin", "end"),
    [(0, 3), (1, 3), (2, 3), (1, 0), (1, -1), (0, -2), (-2, 0), (-3, -1), (-2, -1), (3, 6), (0, 0)],
)
def test_slices(same_as_cntk, begin, end):
    def build(api, x):
        return api.CNTKLib.SequenceSlice(x, begin, end)

    same_as_cntk(of_a_sequence(build, [3], lengths=LONG))


@pytest.mark.parametrize("axes", [STATIC, BATCH, SEQUENCE])
@pytest.mark.parametrize("name", ["SequenceBroadcastAs", "ReconcileDynamicAxes"])
def test_broadcasting(same_as_cntk, name, axes):
    def build(api, x, like):
        return getattr(api.CNTKLib, name)(x, like)

    same_as_cntk(
        operation(build, Operand([2, 3], axes), Operand([4], SEQUENCE, gradient=False), lengths=RAGGED)
    )


def condition(data):
    return Operand([1], SEQUENCE, data, gradient=False)


@pytest.mark.parametrize("name", ["SequenceIsFirst", "SequenceIsLast"])
def test_marks(same_as_cntk, name):
    def build(api, x):
        return getattr(api.CNTKLib, name)(x)

    for dtype in np.float32, np.float64:
        same_as_cntk(operation(build, Operand([3], SEQUENCE, gradient=False), lengths=RAGGED, dtype=dtype))


@pytest.mark.parametrize(
    "data", [[1, 0, 1, 1, 0], [2, 0, 3], [1 / 3], [0.5, 1.25, 0], [1, -1, 2, 1]], ids=str
)
def test_where_repeats_and_thins_out(same_as_cntk, data):
    def build(api, c):
        return api.CNTKLib.SequenceWhere(c)

    same_as_cntk(operation(build, condition(data), lengths=LONG))


@pytest.mark.parametrize("data", [[1, 0, 1, 1, 0], [2, 0, 1]], ids=str)
@pytest.mark.parametrize("scatter", [False, True])
def test_gather_and_scatter(same_as_cntk, data, scatter):
    def build(api, x, c):
        lib = api.CNTKLib
        chosen = lib.PastValue(lib.SequenceGather(x, c))
        return lib.SequenceScatter(chosen, c) if scatter else chosen

    same_as_cntk(of_a_sequence(build, [4, 2], condition(data), lengths=LONG))


def test_scatter_of_one_step(same_as_cntk):
    def build(api, x):
        lib = api.CNTKLib
        return lib.SequenceScatter(
            lib.SequenceGather(x, lib.SequenceIsLast(x), (0, 1)), lib.SequenceIsFirst(x), (0, 1)
        )

    same_as_cntk(of_a_sequence(build, [3]))


def test_the_names_of_new_axes(same_as_cntk):
    def scenario(api, device):
        lib, kind = api.CNTKLib, api.DataType.Float
        x, c = (api.Variable.InputVariable([1], kind) for _ in range(2))
        whole = api.Variable.InputVariable([2, 3], kind, "", [api.Axis.DefaultBatchAxis()])
        functions = [
            lib.SequenceGather(x, c, pair) for pair in [(0, 1), (0, 4), (1, 0), (2, 0), (2, 1), (1, -3)]
        ]
        functions += [lib.SequenceGather(x, c), lib.SequenceWhere(c), lib.SequenceSlice(x, 2, -1, "part")]
        functions += [lib.ToSequence(whole, "steps"), lib.ToSequence(whole, "steps", "named")]
        return [
            (f.Name, [a.Name.replace(c.Uid, "c").replace(whole.Uid, "w") for a in f.Output.DynamicAxes])
            for f in functions
        ]

    same_as_cntk(scenario)


def test_every_tied_maximum_gets_the_gradient(same_as_cntk):
    def build(api, x):
        return api.CNTKLib.SequenceReduceMax(x)

    same_as_cntk(operation(build, Operand([2], SEQUENCE, [1, 3, 1, 0, -2, 3]), lengths=RAGGED))


@pytest.mark.parametrize("no_mask", [False, True])
def test_unpack(same_as_cntk, no_mask):
    def scenario(api, device):
        x = api.Variable.InputVariable([2], api.DataType.Float)
        f = api.CNTKLib.SequenceUnpack(x, -7.0, no_mask)
        outputs, data = dict.fromkeys(f.Outputs), [numbers(2 * n, n) for n in RAGGED]
        f.Evaluate({x: api.Value.CreateBatchOfSequences([2], data, device)}, outputs, device)
        return [(y.Shape, len(y.DynamicAxes), np.ravel(value.Data)) for y, value in outputs.items()]

    same_as_cntk(scenario)


@pytest.mark.parametrize("back", ["like", "whole", "by length"])
def test_there_and_back(same_as_cntk, back):
    def build(api, x):
        lib = api.CNTKLib
        padded, mask = lib.SequenceUnpack(x, 0.5, False).Outputs
        if back == "like":
            return lib.ToSequenceLike(lib.Tanh(padded), x)
        lengths = [lib.StopGradient(lib.ReduceSum(mask, api.Axis(0)))] * (back != "whole")
        return lib.ToSequence(lib.Tanh(padded), *lengths, "steps")

    same_as_cntk(of_a_sequence(build, [3]))


@pytest.mark.parametrize("cut", [False, True])
def test_to_sequence(same_as_cntk, cut):
    def build(api, x, lengths):
        return api.CNTKLib.PastValue(api.CNTKLib.ToSequence(x, *[lengths] * cut, "steps"))

    same_as_cntk(operation(build, [2, 4], Operand([], data=[3, 1, 4], gradient=False)))


def test_reconciling_two_axes(same_as_cntk):
    def build(api, x):
        lib = api.CNTKLib
        early = lib.SequenceGather(x, lib.Minus(lib.OnesLike(lib.SequenceIsLast(x)), lib.SequenceIsLast(x)))
        late = lib.SequenceSlice(x, 1, 0)
        return lib.ElementTimes(lib.ReconcileDynamicAxes(early, late), late)

    same_as_cntk(of_a_sequence(build, [3], lengths=LONG))


def test_times_and_reduce_sum_over_the_sequence(same_as_cntk):
    def product(api, x, y):
        return api.CNTKLib.Times(x, y, 1, -2)

    def total(api, x):
        return api.CNTKLib.ReduceSum(x, api.Axis.OperandSequenceAxis())

    same_as_cntk(of_a_sequence(product, [2, 3], Operand([3], SEQUENCE)))
    same_as_cntk(of_a_sequence(total, [2, 3]))


@pytest.mark.parametrize(("stride", "padded"), [(1, True), (1, False), (2, True), (2, False)])
def test_convolution_along_the_sequence(same_as_cntk, stride, padded):
    def build(api, x, kernel):
        settings = [1, stride, 2], [True], [True, padded, False], [1], 1, 1, 0, True
        return api.CNTKLib.Convolution(kernel, x, *settings)

    same_as_cntk(of_a_sequence(build, [4, 2], Operand([3, 3, 2, 5], STATIC), lengths=LONG))


def test_convolution_along_the_sequence_without_channels(device):
    x, kernel = Variable.InputVariable([], DataType.Float), numbers(6)
    w = parameter(cntk_bridge, device, [3, 2])
    f = CNTKLib.Convolution(w, x, [1], [True], [False], [1], 0, sequential=True)
    data = [numbers(n, n) for n in LONG]
    for found, given in zip(evaluate(f, {x: batch(x, data, device)}, device), data, strict=True):
        expected = np.stack([np.correlate(given, row) for row in kernel.reshape(2, 3)], 1)
        np.testing.assert_allclose(found, expected.ravel(), atol=1e-5)


def pooled(x):
    middle = CNTKLib.SequenceSoftmax(CNTKLib.SequenceSlice(x, 1, -1))
    ends = CNTKLib.ElementTimes(CNTKLib.SequenceFirst(x), CNTKLib.SequenceLast(x))
    return ends + CNTKLib.SequenceReduceMax(middle) + CNTKLib.SequenceReduceSum(x)


def test_changing_lengths_take_one_run_and_compile_nothing(device, monkeypatch):
    x, rng, runs, run = Variable.InputVariable([9], DataType.Float), np.random.default_rng(0), [], Plan.run
    f, last = pooled(x), rng.normal(size=(5, 9))
    (alone,) = evaluate(f, {x: batch(x, [last], device)}, device)
    monkeypatch.setattr(type(device.backend), "compile", None)
    monkeypatch.setattr(Plan, "run", lambda *arguments: runs.append(1) or run(*arguments))
    for count in range(1, 9):
        data = [*(rng.normal(size=(n, 9)) for n in rng.integers(3, 40, count)), last]
        np.testing.assert_allclose(evaluate(f, {x: batch(x, data, device)}, device)[-1], alone, atol=1e-5)
        assert len(runs) == count


def test_the_primitives_give_what_the_blocks_do(device):
    whole = pooled(Variable.InputVariable([2], DataType.Float))
    flat, data = whole.CloneFlattened(), [numbers(2 * n, n) for n in LONG]
    assert not any(f.IsBlock for f in flat.FindAllWithName(""))
    found = [evaluate(f, {x: batch(x, data, device) for x in f.Arguments}, device) for f in (whole, flat)]
    np.testing.assert_allclose(*found, rtol=1e-5)


@pytest.mark.parametrize("name", ["SequenceLast", "SequenceReduceSum", "SequenceReduceMax"])
def test_a_loop_cannot_see_its_own_whole_sequence(device, name):
    x = Variable.InputVariable([1], DataType.Float)
    before = Variable.PlaceholderVariable([1], x.DynamicAxes)
    h = x + getattr(CNTKLib, name)(before)
    h.ReplacePlaceholders({before: CNTKLib.PastValue(h)})
    with pytest.raises(ValueError, match="cannot pass through"):
        evaluate(h, {x: batch(x, [[1, 2], [3]], device)}, device)


def test_a_continued_sequence_is_sliced_from_the_start_of_its_piece(device):
    x = Variable.InputVariable([1], DataType.Float)
    found = evaluate(CNTKLib.SequenceFirst(x), {x: batch(x, [[1, 2], [3]], device, [False, True])}, device)
    np.testing.assert_array_equal(found, [[1], [3]])


def test_a_vector_becomes_a_sequence_of_scalars(device):
    x = Variable.InputVariable([3], DataType.Float, "x", [Axis.DefaultBatchAxis()])
    f = CNTKLib.PastValue(CNTKLib.ToSequence(x, "steps"))
    found = evaluate(f, {x: batch(x, [[1, 2, 3], [4, 5, 6]], device)}, device)
    np.testing.assert_array_equal(found, [[0, 1, 2], [0, 4, 5]])


def test_the_lengths_after_a_convolution(device):
    x, settings = Variable.InputVariable([2], DataType.Float), ([2], [True], [False], [1])
    kernel, inputs = (
        parameter(cntk_bridge, device, [3, 2, 5]),
        {x: batch(x, [numbers(2 * n) for n in RAGGED], device)},
    )
    whole = CNTKLib.ConvolutionSequenceShape(kernel, x, *settings, False, [0], 1, 0)
    spatial = CNTKLib.SpatialConvolutionSequenceShape(parameter(cntk_bridge, device, [2, 3]), x, *settings, 0)
    for f in whole, spatial:
        assert np.ravel(evaluate(f, inputs, device)).tolist() == [1, 0, 3, 0, 3]


def test_one_hot_steps_can_be_chosen_and_embedded(device):
    x, table = Variable.InputVariable([5], DataType.Float, "x", None, True), numbers(10).reshape(5, 2)
    f = CNTKLib.Times(parameter(cntk_bridge, device, [2, 5]), CNTKLib.SequenceLast(x))
    found = evaluate(f, {x: Value.CreateBatchOfSequences(5, [[1, 4], [0, 3, 2]], device)}, device)
    np.testing.assert_array_equal(found, table[[4, 2]])


def test_a_sequence_may_lose_all_its_steps_but_not_a_minibatch(device):
    x = Variable.InputVariable([1], DataType.Float, "x")
    positive = CNTKLib.Greater(x, CNTKLib.ZerosLike(x))
    chosen = CNTKLib.SequenceGather(x, positive)
    before = Variable.PlaceholderVariable([1], chosen.Output.DynamicAxes)
    running = chosen + before
    running.ReplacePlaceholders({before: CNTKLib.PastValue(running)})
    inputs = {x: batch(x, [[-1], [1, -2, 3], [-4, -5], [6], [0]], device)}
    for f, expected in [
        (chosen, [[], [1, 3], [], [6], []]),
        (running, [[], [1, 4], [], [6], []]),
        (CNTKLib.SequenceReduceSum(chosen), [[0], [4], [0], [6], [0]]),
        (CNTKLib.SequenceScatter(chosen, positive), [[0], [1, 0, 3], [0, 0], [6], [0]]),
    ]:
        assert [list(found) for found in evaluate(f, inputs, device)] == expected
    with pytest.raises(ValueError, match="gives 0 of sequence 0"):
        evaluate(CNTKLib.SequenceLast(chosen), inputs, device)
    with pytest.raises(ValueError, match="selects no step of any sequence"):
        evaluate(chosen, {x: batch(x, [[-1]], device)}, device)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda x, b: CNTKLib.SequenceLast(b), r"Sequence::Slice.*'b'.*\[2\].*no sequence axis"),
        (lambda x, b: CNTKLib.SequenceReduceSum(b), r"'b'.*no sequence axis"),
        (lambda x, b: CNTKLib.SequenceWhere(CNTKLib.Splice([x, x], Axis(0))), "one number for each step"),
        (lambda x, b: CNTKLib.SequenceWhere(CNTKLib.Exp(CNTKLib.Exp(x))), "finite number"),
        (lambda x, b: CNTKLib.SequenceGather(x, x, (0, 0)), "no sequence has 0 times"),
        (lambda x, b: CNTKLib.SequenceGather(CNTKLib.SequenceSlice(x, 1, 0), x), "beyond the end"),
        (lambda x, b: CNTKLib.SequenceScatter(x, x), "same lengths"),
        (lambda x, b: CNTKLib.SequenceSlice(x, 2, 3), r"'x'.*gives 0 of sequence 1"),
        (lambda x, b: CNTKLib.SequenceSlice(x, 0, 2) + CNTKLib.SequenceSlice(x, 1, 3), "on the same axes"),
        (lambda x, b: CNTKLib.ReconcileDynamicAxes(x, b), r"same lengths.*'x'.*'b'"),
        (lambda x, b: CNTKLib.ToSequence(x, "steps"), r"ToSequenceOp.*no sequence axis.*'x'"),
        (lambda x, b: CNTKLib.ToSequence(b, CNTKLib.SequenceLast(x), "steps"), "too short"),
        (
            lambda x, b: CNTKLib.ToSequence(b, CNTKLib.Negate(CNTKLib.SequenceLast(x)), "steps"),
            "1 or more steps",
        ),
        (lambda x, b: CNTKLib.ToSequenceLike(b, x), r"too short.*'b'"),
    ],
)
def test_bad_arguments_are_named(device, build, message):
    x = Variable.InputVariable([1], DataType.Float, "x")
    b = Variable.InputVariable([2], DataType.Float, "b", [Axis.DefaultBatchAxis()])
    inputs = {x: batch(x, [[1, 2, 9], [1, 2]], device), b: batch(b, [[1, 2], [3, 4]], device)}
    with pytest.raises(ValueError, match=message):
        evaluate(build(x, b), inputs, device)
