from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from cntk_bridge import (
    DataType,
    DeviceDescriptor,
    MinibatchData,
    MinibatchSource,
    NDShape,
    StreamInformation,
    Value,
    Variable,
)
from cntk_bridge.readers.samples import Dense
from cntk_bridge.readers.window import Column, SequenceWindow

CPU = DeviceDescriptor.CPUDevice
FOR_EVER = MinibatchSource.InfinitelyRepeat


class Sweeps:
    """Five samples a sweep: sample i of sweep s is 10 s + i."""

    windows = 1
    streams = tuple(
        StreamInformation(name, m_sampleLayout=NDShape([width]))
        for name, width in [("number", 1), ("pair", 2), ("twin", 2)]
    )

    def window(self, sweep, index):
        numbers = 10 * sweep + np.arange(5, dtype=np.float32)
        pairs = np.stack([numbers, -numbers], axis=1)
        return SequenceWindow(5, [Column(Dense(x)) for x in (numbers, pairs, pairs)])


class Numbers(MinibatchSource):
    def __init__(self, sweeps=FOR_EVER, samples=FOR_EVER):
        super().__init__(Sweeps(), sweeps, samples)


def read(source, *arguments):
    """The next minibatch's numbers and sweep flag, or None if it is empty."""
    minibatch = source.GetNextMinibatch(*arguments)
    if not minibatch:
        return None
    data = minibatch[source.StreamInfo("number")]
    numbers = np.asarray(data.data).ravel().tolist()
    assert data.numberOfSamples == data.numberOfSequences == len(numbers)
    assert np.asarray(minibatch[source.StreamInfo("pair")].data).ravel()[::2].tolist() == numbers
    return numbers, data.sweepEnd


def test_minibatches_run_across_sweeps():
    source = Numbers()
    assert source.IsInfinite()
    assert read(source, 3) == ([0, 1, 2], False)
    assert read(source, 3, CPU) == ([3, 4, 10], True)
    assert read(source, 4) == ([11, 12, 13, 14], True)
    assert read(source, 1) == ([20], False)
    assert read(source, 11) == ([21, 22, 23, 24, 30, 31, 32, 33, 34, 40, 41], True)


@pytest.mark.parametrize(
    ("limit", "last"),
    [
        ({"sweeps": 1}, ([4], True)),
        ({"samples": MinibatchSource.FullDataSweep}, ([4], True)),
        ({"samples": 7}, ([4, 10, 11], True)),
    ],
)
def test_a_limit_ends_with_a_short_minibatch_and_then_empty_ones(limit, last):
    source = Numbers(**limit)
    assert not source.IsInfinite()
    assert [read(source, 4) for _ in range(4)] == [([0, 1, 2, 3], False), last, None, None]


def test_a_sample_limit_is_not_a_sweep_end():
    assert read(Numbers(samples=2), 4) == ([0, 1], False)


@pytest.mark.parametrize("sizes", [(2, 0), (0, 2), (2, 4), (4, 2, CPU), (0, 2, 1, 0), (0, 2, 1, 0, CPU)])
def test_the_smaller_size_counts(sizes):
    assert read(Numbers(), *sizes) == ([0, 1], False)


def test_workers_share_a_minibatch_and_low_ranks_get_the_remainder():
    sources = [Numbers(sweeps=1) for _ in range(3)]
    shares = [[read(source, 0, 4, 3, rank) for rank, source in enumerate(sources)] for _ in range(2)]
    assert shares == [[([0, 3], False), ([1], False), ([2], False)], [None, ([4], True), None]]


def test_threads_get_every_sample_once():
    source = Numbers(sweeps=60)
    with ThreadPoolExecutor(4) as pool:
        numbers = [number for got, _ in pool.map(lambda _: read(source, 3), range(100)) for number in got]
    assert sorted(numbers) == [10 * sweep + i for sweep in range(60) for i in range(5)]


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((0,), ValueError, "minibatchSizeInSamples must be at least 1"),
        ((0, 0), ValueError, "minibatchSizeInSamples must be at least 1"),
        ((-1, 2), ValueError, "minibatchSizeInSequences"),
        ((0, 2, 0, 0), ValueError, "numberOfWorkers"),
        ((0, 2, 2, 2), ValueError, "workerRank must be from 0 to 1"),
        ((2.5,), TypeError, "whole number"),
        ((1, 2, 3), TypeError, "GetNextMinibatch takes"),
        ((CPU,), TypeError, "GetNextMinibatch takes"),
    ],
)
def test_a_bad_request_consumes_nothing(arguments, error, message):
    source = Numbers()
    with pytest.raises(error, match=message):
        source.GetNextMinibatch(*arguments)
    assert read(source, 1) == ([0], False)


@pytest.mark.parametrize("limit", [{"sweeps": 0}, {"samples": 0}, {"sweeps": 1, "samples": 1}])
def test_bad_limits_are_refused(limit):
    with pytest.raises(ValueError, match=r"maxS(weeps|amples)"):
        Numbers(**limit)


def test_a_stream_is_found_by_name_or_by_variable():
    source = Numbers()
    assert source.StreamInfo(Variable.InputVariable([1], DataType.Float)) == source.StreamInfo("number")
    with pytest.raises(ValueError, match="More than one stream"):
        source.StreamInfo(Variable.InputVariable([2], DataType.Float))
    with pytest.raises(ValueError, match="No stream"):
        source.StreamInfo(Variable.InputVariable([1], DataType.Double))
    with pytest.raises(ValueError, match=r"No stream has the name 'label'.*number.*pair"):
        source.StreamInfo("label")


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [((), (0, 0, False)), ((6,), (6, 6, False)), ((6, True), (6, 6, True)), ((2, 6, True), (2, 6, True))],
)
def test_every_minibatch_data_constructor(arguments, expected):
    value = Value.CreateBatch([1], np.zeros(6, np.float32), CPU)
    data = MinibatchData(value, *arguments)
    assert data.data is value
    assert (data.numberOfSequences, data.numberOfSamples, data.sweepEnd) == expected
