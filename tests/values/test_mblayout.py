"""MBLayout, and seeded properties of packing and decimation."""

import numpy as np
import pytest

from cntk_bridge import DataType, DeviceDescriptor, MBLayout, NDArrayView, SequenceInfo, Value, Variable

CPU = DeviceDescriptor.CPUDevice
X = Variable.InputVariable([3, 2], DataType.Float)


def example():
    layout = MBLayout(2, 6)
    layout.AddSequence(2, 1, 0, 4)
    layout.AddSequence(1, 0, 3, 9)
    layout.AddSequence(0, 0, -2, 3)
    layout.AddGap(1, 4, 6)
    return layout


def test_everything_follows_from_the_sequences():
    layout = example()
    assert layout.Sequences == [SequenceInfo(0, 0, -2, 3), SequenceInfo(1, 0, 3, 9), SequenceInfo(2, 1, 0, 4)]
    assert layout.Gaps == [layout.At(1, 5)] == [SequenceInfo(-1, 1, 4, 6)]
    assert (layout.NumSequences, layout.NumSamples, layout.IsComplete) == (3, 10, True)
    layout.Mask.Clear()
    assert np.array(layout.Mask).tolist() == [[1, 1, 1, 2, 1, 1], [2, 1, 1, 1, 0, 0]]
    cells = list(np.ndindex(2, 6))
    assert [x for x in cells if layout.IsSequenceStart(*x)] == [(0, 3), (1, 0)]
    assert [x for x in cells if layout.IsSequenceEnd(*x)] == [(0, 2), (1, 3)]
    assert str(layout).splitlines() == [
        "MBLayout(2 lanes x 6 steps, 3 sequences, 10 samples)",
        " 0 <aaaBbb>",
        " 1  Cccc..",
    ]


def test_a_large_drawing_is_cut_short():
    lines = str(Value.CreateBatch([1], np.zeros(1000), CPU).Layout).splitlines()
    assert (len(lines), lines[-1]) == (34, "(only the first 32 lanes and 1 steps are drawn)")


def test_a_value_keeps_its_layout_until_its_mask_changes():
    layout = example()
    value = Value.CreateFromLayout([1], range(10), layout, CPU)
    assert (value.Shape, value.MaskedCount) == ((1, 4, 3), 2)
    assert np.array(value.Mask).tolist() == [[1, 1, 1, 0], [2, 1, 1, 0], [2, 1, 1, 1]]
    assert value.Layout is value.DeepClone().Layout is layout
    value.Mask.InvalidateSection([1, 2], [-1])
    assert [(x.Lane, x.Begin, x.End) for x in value.Layout.Sequences] == [(0, -1, 3), (1, 0, 3), (2, 0, 1)]


@pytest.mark.parametrize(
    ("shape", "lanes_and_steps"), [([3], (1, 1)), ([3, 5], (5, 1)), ([3, 2, 4, 5], (5, 4))]
)
def test_the_last_axes_of_a_bare_view_are_dynamic(shape, lanes_and_steps):
    layout = Value(NDArrayView(DataType.Float, shape, CPU)).Layout
    assert (layout.NumLanes, layout.NumSteps) == lanes_and_steps


def unfinished():
    layout = MBLayout(2, 4)
    layout.AddSequence(7, 0, 1, 4)
    return layout


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda x: x.AddSequence(8, 0, 0, 2), "overlaps sequence 7, from 1 to 4"),
        (lambda x: x.AddSequence(8, 0, 3, 9), "overlaps sequence 7"),
        (lambda x: x.AddGap(0, 1, 2), "A gap, from 1 to 2 in lane 0, overlaps"),
        (lambda x: x.AddSequence(7, 1, 0, 2), "already"),
        (lambda x: x.AddSequence(-1, 1, 0, 2), "id must be"),
        (lambda x: x.AddSequence(8, 2, 0, 2), "no lane 2"),
        (lambda x: x.AddSequence(8, 1, -3, 0), "none of the steps"),
        (lambda x: x.AddSequence(8, 1, 4, 5), "none of the steps"),
        (lambda x: x.AddSequence(8, 1, 2, 2), "none of the steps"),
        (lambda x: x.AddGap(1, 3, 5), "not within"),
        (lambda x: x.Mask, "Lane 0 has neither a sequence nor a gap from step 0 to 1"),
        (lambda x: x.Decimate(0, 2), "neither"),
        (lambda x: x.At(1, 0), "neither"),
        (lambda x: Value.CreateFromLayout([1], [1, 2, 3], x, CPU), "neither"),
        (lambda x: Value.CreateFromLayout([1], [1], example(), CPU), "has 10 samples, but the data has 1"),
        (lambda x: example().Decimate(2, 2), "no rank 2"),
        (lambda x: Value.CreateBatch([1], [1], CPU).Decimate(0, 2, example()), "1 sequence.*has 3"),
        (lambda x: Value.CreateBatch([1], [1], CPU).Layout.AddSequence(5, 0, 0, 1), "overlaps"),
        (lambda x: MBLayout(-1, 2), "-1 lanes"),
    ],
)
def test_bad_input(action, message):
    layout = unfinished()
    with pytest.raises(ValueError, match=message):
        action(layout)
    assert layout.Sequences == unfinished().Sequences


def random_value(random, device):
    """A Value in one of the storage forms, its dense sequences and its start flags."""
    lengths = random.integers(1, random.choice([2, 4, 40]), random.integers(1, 12))
    flags, form = random.random(len(lengths)) < random.choice([0.7, 1, 1]), random.integers(3)
    if form == 0:
        indices = [random.integers(-1, 3, 2 * n) for n in lengths]
        dense = [np.eye(4, 3)[x].ravel() for x in indices]
        return Value.Create([3, 2], indices, flags, device), dense, flags
    dense = [np.float32(random.integers(-1, 2, 6 * n)) for n in lengths]
    if form == 1:
        return Value.CreateBatchOfSequences([3, 2], dense, flags, device), dense, flags
    views = []
    for x, n in zip(dense, lengths, strict=True):
        owners, rows = x.reshape(-1, 3).nonzero()
        views.append(NDArrayView([3, 2, n], owners.searchsorted(range(2 * n + 1)), rows, x[x != 0], device))
    return Value.Create([3, 2], views, flags, device), dense, flags


def lists(sequences):
    return [x.tolist() for x in sequences]


@pytest.mark.parametrize("seed", range(60))
def test_padding_and_packing_undo_each_other(seed, device):
    value, dense, flags = random_value(np.random.default_rng(seed), device)
    before, block = value.DeepClone(), np.zeros((len(dense), max(map(len, dense))))
    for row, sequence in zip(block, dense, strict=True):
        row[: len(sequence)] = sequence
    assert np.array(value).ravel().tolist() == block.ravel().tolist()
    for x in before, value, Value(value.Data, value.Mask):
        assert lists(x.GetDenseData(X)) == lists(dense)
        assert [(s.Begin == 0, s.End * 6) for s in x.Layout.Sequences] == [
            *zip(flags, map(len, dense), strict=True)
        ]
        assert x.MaskedCount == x.Layout.Mask.MaskedCount == (block.size - sum(map(len, dense))) // 6


def check_parts(value, dense, workers):
    """The parts hold each sequence once, with its data. Returns their layouts."""
    found, layouts = [], []
    for rank in range(workers):
        part, layout = value.Decimate(rank, workers), value.Layout.Decimate(rank, workers)
        assert layout.IsComplete
        assert layout.Sequences == (part.Layout.Sequences if part else [])
        found += zip(
            [x.Id for x in layout.Sequences], lists(part.GetDenseData(X) if part else []), strict=True
        )
        layouts.append(layout)
    assert sorted(found) == sorted(zip([x.Id for x in value.Layout.Sequences], lists(dense), strict=True))
    return layouts


@pytest.mark.parametrize("seed", range(60))
def test_decimation_is_a_balanced_partition(seed, device):
    random = np.random.default_rng(seed)
    (value, dense, flags), workers = random_value(random, device), random.integers(1, 7)
    counts = [x.NumSamples for x in check_parts(value, dense, workers)]
    if flags.all():
        assert max(counts) <= sum(counts) / workers + value.Layout.NumSteps
        assert np.count_nonzero(counts) == min(workers, len(dense))


@pytest.mark.parametrize("seed", range(40))
def test_cut_sequences_stay_with_the_worker_of_their_lane(seed):
    random = np.random.default_rng(seed)
    lanes, steps, workers = random.integers(1, 7, 3)
    layout, spans = MBLayout(lanes + 1, steps), [(lanes, -1, steps)]
    for lane in range(lanes):
        begin = -random.integers(3)
        while begin < steps:
            spans.append((lane, begin, max(begin, 0) + random.integers(1, 4)))
            begin = spans[-1][2]
    for i in random.permutation(len(spans)):
        lane, begin, end = spans[i]
        if i and random.random() < 0.3:
            layout.AddGap(lane, max(begin, 0), min(end, steps))
        else:
            layout.AddSequence(i, lane, begin, end)
    dense = [np.float32(random.random(6 * (min(x.End, steps) - max(x.Begin, 0)))) for x in layout.Sequences]
    value = Value.CreateFromLayout([3, 2], np.concatenate(dense), layout, CPU)
    for rank, part in enumerate(check_parts(value, dense, workers)):
        assert all(spans[x.Id] == (x.Lane * workers + rank, x.Begin, x.End) for x in part.Sequences)
        assert np.array_equal(part.Mask, np.array(layout.Mask)[rank::workers][: part.NumLanes])


def test_streams_are_decimated_together():
    words = Value.CreateBatchOfSequences(5, [[0, 1, 2, 3], [4], [4], [4]], CPU)
    labels = Value.CreateBatch([1], [10, 20, 30, 40], CPU)
    assert [np.ravel(labels.Decimate(rank, 2, words.Layout)).tolist() for rank in (0, 1)] == [
        [10],
        [20, 30, 40],
    ]
