"""Which sequences go into which minibatch."""

import numpy as np
import pytest

import cntk_bridge
from cntk_bridge import CNTKDictionary, CNTKLib, DataType, MinibatchSource, StreamConfiguration, Variable
from tests.support.reading import drain, numbers_of, sequences, source_of, text_source

LENGTHS = [3, 1, 4, 2, 7, 1, 2, 5, 1]
OTHER_LENGTHS = [1, 4, 2, 2, 3, 1, 6, 1, 2]


def lines(name, lengths):
    """Step t of sequence i is 10 i + t in stream a, and t + 1 at index i in the other, sparse one."""
    return "".join(
        f"{i}" + f" |a {10 * i + t}" * (t < a) + f" |{name} {i}:{t + 1}" * (t < b) + "\n"
        for i, (a, b) in enumerate(zip(LENGTHS, lengths, strict=True))
        for t in range(max(a, b))
    )


@pytest.fixture
def ragged(corpus):
    return corpus(lines("twin", LENGTHS))


@pytest.fixture
def uneven(corpus):
    return corpus(lines("b", OTHER_LENGTHS))


def run(api, source, device, *request, count=9):
    """The counts, flags, positions and data of some minibatches."""
    seen = []
    for _ in range(count):
        minibatch = source.GetNextMinibatch(*request, device)
        seen.append([int(source.GetCheckpointState()["minibatchSourcePosition"])] if minibatch else [])
        for stream in sorted(minibatch, key=lambda x: x.m_name):
            data = minibatch[stream]
            seen[-1] += [data.numberOfSequences, data.numberOfSamples, data.sweepEnd]
            if stream.m_name == "a":
                variable = api.Variable.InputVariable([1], api.DataType.Float)
                seen[-1].append(np.concatenate(data.data.DeepClone().GetDenseData(variable)))
    return seen


@pytest.mark.parametrize("size", [1, 6, 80])
@pytest.mark.parametrize(
    "settings",
    [
        {"sweeps": None},
        {"sweeps": 2, "randomize": True},
        {"samples": 41, "randomize": True, "randomizationSeed": 5},
        {"samples": MinibatchSource.FullDataSweep},
    ],
    ids=["endless", "shuffled", "seeded", "one sweep"],
)
def test_the_run_of_minibatches(same_as_cntk, uneven, settings, size):
    def scenario(api, device):
        return run(api, text_source(uneven, [("a", 1), ("b", 9, True)], api=api, **settings), device, size)

    same_as_cntk(scenario)


@pytest.mark.parametrize("sizing", ["a", "b"])
def test_one_stream_defines_the_size(same_as_cntk, uneven, sizing):
    streams = [("a", 1, False, "a", sizing == "a"), ("b", 9, True, "b", sizing == "b")]
    same_as_cntk(lambda api, device: run(api, text_source(uneven, streams, api=api, samples=30), device, 7))


@pytest.mark.parametrize(("workers", "rank"), [(2, 0), (2, 1), (4, 2), (4, 3)])
def test_workers(same_as_cntk, ragged, workers, rank):
    def scenario(api, device):
        return run(api, text_source(ragged, [("a", 1)], api=api, sweeps=3), device, 0, 11, workers, rank)

    same_as_cntk(scenario)


def test_the_short_form_with_its_defaults(same_as_cntk, ragged):
    def scenario(api, device):
        streams = [api.StreamConfiguration("a", 1)]
        return run(api, api.MinibatchSource.TextFormatMinibatchSource(ragged, streams), device, 9)

    same_as_cntk(scenario)


def test_frame_mode(same_as_cntk, corpus):
    path = corpus("".join(f"|a {i}\n" for i in range(11)))

    def scenario(api, device):
        return run(
            api, text_source(path, [("a", 1)], True, api, sweeps=2, isFrameModeEnabled=True), device, 4
        )

    same_as_cntk(scenario)


def test_frame_mode_refuses_sequences(ragged):
    with pytest.raises(ValueError, match=r"Frame mode.*one of 7 in stream 'a'"):
        text_source(ragged, [("a", 1)], isFrameModeEnabled=True).GetNextMinibatch(4)


def test_files_are_joined_by_id(same_as_cntk, corpus):
    first, second = (
        corpus("5 |b 0:1\n5 |b 1:1\n3 |b 2:1\n8 |b 0:1\n", "b.ctf"),
        corpus("8 |a 8\n5 |a 5\n3 |a 3\n3 |a 4"),
    )

    def scenario(api, device):
        files = [
            api.CNTKLib.CTFDeserializer(first, [api.StreamConfiguration("b", 3, True)]),
            api.CNTKLib.CTFDeserializer(second, [api.StreamConfiguration("a", 1)]),
        ]
        return run(api, source_of(files, True, api, sweeps=2), device, 3, count=5)

    same_as_cntk(scenario)


def test_a_join_keeps_the_ids_that_all_files_have(corpus):
    def joined(second):
        texts = {"a": "1 |a 1\n2 |a 2\n3 |a 3", "b": second}
        return source_of(
            [CNTKLib.CTFDeserializer(corpus(texts[x], x), [StreamConfiguration(x, 1)]) for x in "ab"]
        )

    assert numbers_of(joined("3 |b 30\n9 |b 90\n1 |b 10"), "b").tolist() == [10, 30]
    with pytest.raises(ValueError, match="no sequence id in common"):
        joined("4 |b 1").GetNextMinibatch(1)
    with pytest.raises(ValueError, match="more than one sequence with the id 1"):
        joined("1 |b 1\n2 |b 1\n1 |b 1").GetNextMinibatch(1)


def test_as_many_whole_sequences_as_fit(corpus):
    source = text_source(corpus("".join(f"{i} |a 1\n" * 50 for i in range(9))), [("a", 1)])
    requests = [(20,), (120,), (3, 0), (3, 120), (1, 120)]
    assert [len(sequences(source.GetNextMinibatch(*x), "a")) for x in requests] == [1, 2, 3, 2, 1]


def test_shuffled_workers_share_every_sweep(ragged):
    shares = [drain(text_source(ragged, [("a", 1)], True), "a", 0, 8, 3, rank) for rank in range(3)]
    firsts = [[x[0] for minibatch in share for x in minibatch] for share in shares]
    assert [*map(len, firsts)] == [3, 3, 3]
    assert sorted(np.ravel(firsts)) == [*range(0, 90, 10)]


def test_a_value_outlives_later_minibatches_and_is_the_callers_own(uneven):
    source = text_source(uneven, [("a", 1), ("b", 9, True)], sweeps=None)
    first, second = source.GetNextMinibatch(1, 0), source.GetNextMinibatch(9, 0)
    assert sequences(first, "a") == sequences(second, "a")[-1:] == [[0, 1, 2]]
    first[source.StreamInfo("a")].data.Data.SetValue(-1)
    assert sequences(source.GetNextMinibatch(9, 0), "a")[-1] == [0, 1, 2]


@pytest.mark.parametrize(("size", "workers", "rank"), [(3, 1, 0), (10, 1, 0), (9, 2, 0), (9, 2, 1)])
def test_truncated_lanes_carry_a_recurrence(same_as_cntk, ragged, size, workers, rank):
    def scenario(api, device):
        source = text_source(
            ragged, [("a", 1), ("twin", 9, True)], workers == 1, api, sweeps=2, truncationLength=3
        )
        x, before = (
            api.Variable.InputVariable([1], api.DataType.Float),
            api.Variable.PlaceholderVariable([1], axes(api)),
        )
        total = api.CNTKLib.Plus(x, api.CNTKLib.PastValue(before))
        total.ReplacePlaceholders({before: total.Output})
        # CNTK cannot unpack such a Value, but it can sum one.
        score, seen = api.CNTKLib.ReduceSum(total, api.Axis.AllAxes()), []
        while minibatch := source.GetNextMinibatch(0, size, workers, rank, device):
            data, outputs = minibatch[source.StreamInfo("a")], {score.Output: None}
            score.Evaluate({x: data.data}, outputs, device)
            seen.append([data.numberOfSequences, data.numberOfSamples, data.sweepEnd, outputs[score.Output]])
        return seen

    same_as_cntk(scenario)


def axes(api):
    return [api.Axis.DefaultDynamicAxis(), api.Axis.DefaultBatchAxis()]


def test_truncation_says_where_each_sequence_begins_and_ends(ragged):
    source = text_source(ragged, [("a", 1)], truncationLength=2)
    layouts = [source.GetNextMinibatch(4)[source.StreamInfo("a")].data.Layout for _ in range(2)]
    places = [[(x.Id, x.Lane, x.Begin, x.End) for x in layout.Sequences] for layout in layouts]
    assert places == [
        [(0, 0, 0, 3), (1, 1, 0, 1), (2, 1, 1, 5)],
        [(0, 0, -2, 1), (3, 0, 1, 3), (2, 1, -1, 3)],
    ]


def test_truncation_loses_nothing_when_the_size_changes(ragged):
    source, seen = text_source(ragged, [("a", 1)], truncationLength=2), []
    for size in [8, 2, 6, 2, 2, 4, *[2] * 9]:
        if minibatch := source.GetNextMinibatch(size):
            seen += np.concatenate(sequences(minibatch, "a")).tolist()
    assert sorted(seen) == numbers_of(text_source(ragged, [("a", 1)]), "a").tolist()


def test_truncation_needs_equal_streams_and_a_lane_for_each_worker(uneven):
    with pytest.raises(ValueError, match="equal lengths, but a sequence has 3 in 'a', 1 in 'b'"):
        text_source(uneven, [("a", 1), ("b", 9, True)], truncationLength=2).GetNextMinibatch(4)
    with pytest.raises(ValueError, match="3 workers cannot share"):
        text_source(uneven, [("a", 1)], truncationLength=2).GetNextMinibatch(0, 4, 3, 0)


@pytest.mark.parametrize("truncation", [0, 3])
@pytest.mark.parametrize("request_", [(7,), (0, 13, 2, 1)])
def test_a_saved_position_gives_the_same_samples_again(ragged, tmp_path, truncation, request_):
    def opened():
        return text_source(ragged, [("a", 1)], True, sweeps=3, truncationLength=truncation)

    whole, source = drain(opened(), "a", *request_), opened()
    for done in range(len(whole) + 1):
        source.GetCheckpointState().Save(tmp_path / "state")
        restored = opened()
        restored.GetNextMinibatch(40)
        restored.RestoreFromCheckpoint(CNTKDictionary.Load(tmp_path / "state"))
        assert drain(restored, "a", *request_) == whole[done:]
        source.GetNextMinibatch(*request_)


@pytest.mark.parametrize("position", [0, 5, 25, 26, 60])
def test_a_position_that_cntk_saved(same_as_cntk, ragged, position):
    def scenario(api, device):
        source = text_source(ragged, [("a", 1)], True, api, sweeps=None)
        for _ in range(position):
            source.GetNextMinibatch(1, device)
        state, restored = source.GetCheckpointState(), text_source(ragged, [("a", 1)], True, api, sweeps=None)
        if api is cntk_bridge:
            state = {"minibatchSourcePosition": state["minibatchSourcePosition"]}
        restored.RestoreFromCheckpoint(state)
        return run(api, restored, device, 9, count=3)

    same_as_cntk(scenario)


def test_the_state_of_something_else_is_refused(ragged, corpus):
    source, small = text_source(ragged, [("a", 1)]), text_source(corpus("|a 1", "small"), [("a", 1)])
    source.GetNextMinibatch(5, 0)
    with pytest.raises(ValueError, match="belongs to another source"):
        small.RestoreFromCheckpoint(source.GetCheckpointState())
    with pytest.raises(ValueError, match="not the state of a MinibatchSource"):
        small.RestoreFromCheckpoint({})


def test_a_sparse_stream_is_found_by_its_variable(uneven):
    source = text_source(uneven, [("a", 1), ("b", 9, True)])
    assert source.StreamInfo(Variable.InputVariable([9], DataType.Float, isSparse=True)).m_name == "b"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"randomize": True, "randomizationWindowInSamples": 5}, "Set randomizationWindowInChunks to 0"),
        ({"isFrameModeEnabled": True, "truncationLength": 2}, "cannot be used together"),
        ({"maxSamples": 5}, "not by both"),
        ({"deserializers": []}, "at least one deserializer"),
        ({"deserializers": [CNTKLib.ReaderColor()]}, "Expected a deserializer"),
    ],
)
def test_settings_that_do_not_go_together(ragged, settings, message):
    with pytest.raises(ValueError, match=message):
        text_source(ragged, [("a", 1)], **settings)


def test_means_and_inverse_deviations(same_as_cntk, corpus):
    numbers = np.random.default_rng(0).normal(size=(40, 2)) * [1, 9] + [0, 50]
    path = corpus("".join(f"{i // 4} |a {x} {y} 3\n" for i, (x, y) in enumerate(numbers)))

    def scenario(api, device):
        source = text_source(path, [("a", 3)], api=api)
        results = {source.StreamInfo("a"): (None, None)}
        api.CNTKLib.ComputeInputPerDimMeansAndInvStdDevs(source, results, device)
        return [*map(np.array, *results.values()), len(source.GetNextMinibatch(1, device))]

    same_as_cntk(scenario, absolute=0)
