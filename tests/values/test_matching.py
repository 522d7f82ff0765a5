"""A reader's or a graph's Value is matched to a variable by its own samples, a caller's by its shape."""

import numpy as np
import pytest

import cntk_bridge
from cntk_bridge import (
    CNTKLib,
    DataUnit,
    NDShape,
    TrainingSession,
    Validation,
    Value,
)
from tests.support.learners import learner
from tests.support.reading import text_source
from tests.support.scenarios import BATCH, SEQUENCE, dynamic_axes, evaluate, numbers, parameter, throws, view

FREE, INFERRED = NDShape.FreeDimension, NDShape.InferredDimension
LENGTHS = {"frames": (1, 1, 1, 1), "pairs": (2, 2), "ragged": (3, 1, 2)}


def source_of(api, path, lengths, sparse=False):
    """A stream of six numbers."""
    rows = numbers(6 * sum(lengths)).round(2).reshape(-1, 6)
    ids = np.repeat(range(len(lengths)), lengths)
    with path.open("w") as file:
        for i, (owner, row) in enumerate(zip(ids, rows, strict=True)):
            entries = [f"{j}:{row[j]:.2f}" for j in (i % 3, 4)] if sparse else [f"{x:.2f}" for x in row]
            print(owner, "|x", *entries, file=file)
    streams = [api.StreamConfiguration("x", 6, sparse)]
    return api.MinibatchSource.TextFormatMinibatchSource(str(path), streams, 2**64 - 1, False)


def read(api, path, device, lengths, sparse=False):
    source = source_of(api, path, lengths, sparse)
    return source.GetNextMinibatch(sum(lengths), device)[source.StreamInfo("x")].data


def input_of(api, shape, axes=SEQUENCE, sparse=False):
    return api.CNTKLib.InputVariable(shape, sparse, api.DataType.Float, "x", dynamic_axes(api, axes))


def seen_by(api, x, value, device):
    """The shape of the result, which shows the samples and the sequences that were fed, and its numbers."""
    negated = api.CNTKLib.Negate(x)
    outputs = {negated.Output: None}
    negated.Evaluate({x: value}, outputs, device)
    return outputs[negated.Output].Shape, outputs[negated.Output].GetDenseData(negated.Output)


def trainer_of(api, x, device):
    w = parameter(api, device, [2, *x.Shape])
    loss = api.CNTKLib.ReduceSum(api.CNTKLib.Square(api.CNTKLib.Times(w, x)), api.Axis.AllStaticAxes())
    return api.Trainer.CreateTrainer(loss, loss, loss, [learner(api, "SGD", [w])]), w


@pytest.mark.parametrize("lengths", LENGTHS)
def test_a_flat_stream_takes_the_shape_of_its_input(same_as_cntk, tmp_path, lengths):
    shapes = [[3, 2], [6, 1], [1, 6], [3, 2, 1], [6, 1, 1], [3, FREE], [INFERRED, 2], [6, FREE], [FREE]]

    def scenario(api, device):
        value = read(api, tmp_path / "x.ctf", device, LENGTHS[lengths])
        return [seen_by(api, input_of(api, shape), value, device) for shape in shapes]

    same_as_cntk(scenario)


def test_a_flat_stream_feeds_an_input_without_a_sequence_axis(same_as_cntk, tmp_path):
    def scenario(api, device):
        frames, pairs = (read(api, tmp_path / name, device, LENGTHS[name]) for name in ("frames", "pairs"))
        x = input_of(api, [3, 2], BATCH)
        return seen_by(api, x, frames, device), throws(lambda: seen_by(api, x, pairs, device))

    same_as_cntk(scenario)


@pytest.mark.parametrize("shape", [[2, 2], [4, FREE], [FREE, FREE], [6, 2]], ids=str)
def test_a_stream_of_another_size_is_refused(tmp_path, device, shape):
    value = read(cntk_bridge, tmp_path / "x.ctf", device, LENGTHS["pairs"])
    with pytest.raises(ValueError, match="has samples of 6 elements, which cannot take the shape"):
        seen_by(cntk_bridge, input_of(cntk_bridge, shape), value, device)


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("lengths", ["frames", "ragged"])
def test_training_and_testing_on_a_flat_stream(same_as_cntk, tmp_path, lengths, sparse):
    def scenario(api, device):
        x = input_of(api, [3, 2], sparse=sparse)
        trainer, w = trainer_of(api, api.CNTKLib.Reshape(x, [6]).Output if sparse else x, device)
        arguments = {x: read(api, tmp_path / "x.ctf", device, LENGTHS[lengths], sparse)}
        trainer.TrainMinibatch(arguments, False, device)
        trained = trainer.PreviousMinibatchLossAverage(), trainer.PreviousMinibatchSampleCount()
        return trained, trainer.TestMinibatch(arguments, device), w.Value()

    same_as_cntk(scenario)


@pytest.mark.parametrize("sparse", [False, True])
def test_sessions_validation_and_subdivisions_take_a_flat_stream(tmp_path, device, sparse):
    def train(shape, parts):
        x = input_of(cntk_bridge, shape, sparse=sparse)
        trainer, w = trainer_of(cntk_bridge, x, device)
        trainer.Subdivisions = parts
        source = source_of(cntk_bridge, tmp_path / "x.ctf", LENGTHS["ragged"], sparse)
        session = TrainingSession(trainer, source, 6)
        session.ShowProgress = False
        session.Train(2, DataUnit.Minibatch, device)
        return [*Validation(trainer.LossFunction(), source, 4).Measure(device), *np.ravel(w.Value())]

    np.testing.assert_allclose(train([3, 2], 2), train([6], 1), rtol=1e-4)


@pytest.mark.parametrize("declared", [False, True])
@pytest.mark.parametrize("sparse", [False, True])
def test_the_input_and_not_the_stream_says_whether_a_gradient_is_sparse(
    same_as_cntk, tmp_path, sparse, declared
):
    rows = [f"{i}:1" if sparse else " ".join(map(str, row)) for i, row in enumerate(np.eye(6))]
    (tmp_path / "x.ctf").write_text("".join(f"|x {row}\n" for row in rows))

    def scenario(api, device):
        x, w = input_of(api, [6], sparse=declared), parameter(api, device, [2, 6])
        loss = api.CNTKLib.Square(api.CNTKLib.Times(w, x))
        trainer = api.Trainer.CreateTrainer(loss, loss, loss, [learner(api, "Momentum", [w])])
        source = text_source(str(tmp_path / "x.ctf"), [("x", 6, sparse)], api=api, sweeps=2)
        for _ in range(6):
            trainer.TrainMinibatch({x: source.GetNextMinibatch(2, device)[source.StreamInfo("x")]}, device)
        return w.Value()

    same_as_cntk(scenario)


@pytest.mark.parametrize("looked_at", [False, True])
def test_a_result_keeps_its_sequences_until_it_is_looked_at(same_as_cntk, looked_at):
    def fed(api, device, shape, axes, target):
        x = input_of(api, shape, axes)
        negated, outputs = api.CNTKLib.Negate(x), {}
        outputs[negated.Output] = None
        negated.Evaluate({x: api.Value.CreateBatch(shape, numbers(24), device)}, outputs, device)
        result = outputs[negated.Output].DeepClone()
        if looked_at:
            assert result.Data.Shape == result.Shape
        return seen_by(api, input_of(api, target), result, device)

    def scenario(api, device):
        cases = [([6], BATCH, [6]), ([6], SEQUENCE, [6, 1]), ([3, 2], SEQUENCE, [3, 2, 1])]
        return [fed(api, device, *case) for case in cases]

    same_as_cntk(scenario)


def test_a_stream_that_was_looked_at_still_takes_another_shape(tmp_path, device):
    value, x = read(cntk_bridge, tmp_path / "x.ctf", device, LENGTHS["ragged"]), input_of(cntk_bridge, [3, 2])
    sequences = value.GetDenseData(x)
    assert [len(x) for x in sequences] == [18, 6, 12]
    shape, negated = seen_by(cntk_bridge, x, value, device)
    assert shape == (3, 2, 3, 3)
    np.testing.assert_array_equal(np.concatenate(negated), -np.concatenate(sequences))


def test_a_callers_value_is_not_reshaped(same_as_cntk):
    def scenario(api, device):
        value = api.Value.CreateBatch([6], numbers(24), device)
        refused = throws(lambda: seen_by(api, input_of(api, [3, 2]), value, device))
        return refused, seen_by(api, input_of(api, [6, 1]), value, device)

    same_as_cntk(scenario)


def test_a_stream_and_a_callers_value_of_one_shape_are_not_confused(tmp_path, device):
    x = input_of(cntk_bridge, [6, 1])
    negated = CNTKLib.Negate(x)
    values = (
        read(cntk_bridge, tmp_path / "x.ctf", device, [1] * 4),
        Value.CreateBatch([6], numbers(24), device),
    )
    assert [len(evaluate(negated, {x: value}, device)) for value in values] == [4, 1]


def test_views_give_a_free_dimension_its_length(same_as_cntk):
    def scenario(api, device):
        views = [view(api, device, [3, 2, n], numbers(6 * n, n)) for n in (2, 1)]
        value = api.Value.Create([3, FREE], views, device)
        return value.Shape, value.GetDenseData(input_of(api, [3, FREE]))

    same_as_cntk(scenario)


def test_a_section_of_a_mask_without_a_second_dimension_covers_the_later_sequences(same_as_cntk):
    def scenario(api, device):
        mask = api.NDMask([4, 3])
        mask.MarkSequenceBegin([0], [1])
        mask.InvalidateSection([2, 1], [2])
        mask.MarkSequenceBegin([1, 0])
        return np.array(mask)

    same_as_cntk(scenario)
