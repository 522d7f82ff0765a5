"""What a CTF file may look like, and what is said about one that is wrong."""

import numpy as np
import pytest

from cntk_bridge import (
    CNTKLib,
    DataType,
    HTKFeatureConfiguration,
    MinibatchSource,
    MinibatchSourceConfig,
    StreamConfiguration,
)
from cntk_bridge.readers.ctf import parser
from tests.support.reading import drain, numbers_of, sequences, source_of, text_source, with_keys

STREAMS = [("features", 2, False, "x"), ("y", 4, True)]
CLEAN = "7 |x 0.5 -2 |y 3:1\n7 |x 100 4\n2 |x 3 0 |y 0:0.25 2:1\n"
SAVED = {
    "clean": CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "bom": "\ufeff" + CLEAN,
    "tabs": CLEAN.replace(" ", "\t"),
    "padded": CLEAN.replace(" ", "  ").replace("\n", " \t\n "),
    "tight": CLEAN.replace(" |", "|"),
    "blank lines": "\n \n" + CLEAN.replace("\n", "\n\n"),
    "no final newline": CLEAN.strip(),
    "comments": "|# r\u00e9sum\u00e9\n" + CLEAN.replace("|x", "|# a |# b |x") + "|# end",
    "numbers": "7 |x .5 -2. |y 3:1.0\n7 |x 1E+002 +4\n2 |x 3e0 0 |y 0:25e-2 2:1\n",
    "joined with their marks": "\ufeff" + CLEAN.replace("\n2", "\n\ufeff2"),
    "end-of-file mark": CLEAN + "\x1a",
    "loose": "7 |y 3:1 |z what |x 0.5 -2\n|x 100 4\n2 |x 3 0 |y 2:0.5 0:0.25 2:0.5\n",
}


@pytest.mark.parametrize("text", SAVED.values(), ids=SAVED)
def test_files_as_people_save_them(corpus, text):
    minibatch = text_source(corpus(text), STREAMS).GetNextMinibatch(100)
    assert sequences(minibatch, "features") == [[0.5, -2, 100, 4], [3, 0]]
    assert sequences(minibatch, "y") == [[0, 0, 0, 1], [0.25, 0, 1, 0]]


TAKEN = {
    "no first id": "|x 1 2\n5 |x 2 3\n5 |x 3 4",
    "an id again": "5 |x 1 2\n|x 2 3\n6 |x 3 4\n5 |x 4 5\n5 |x 5 6\n",
    "ids of 64 bits": f"{2**64 - 1} |x 1 2\n{2**64 - 2} |x 2 3\n{2**64 - 2} |x 3 4\n",
    "beyond floats": "|x 1.4e+044 -1e39\n|x 3.4028236e38 1e400\n|x 1e-46 -1e-400\n|x 1" + "0" * 50 + " 1\n",
    "fixed widths": "|x -1.5-2.5\n|x 1e2+3\n",
    "control characters": "|x 1 2\f\n\v|x 3 4\u00a0|# a note\n|x 5 6\x1a",
}


def every_sequence(api, device, source, name="x", dimension=2):
    value = source.GetNextMinibatch(1000, device)[source.StreamInfo(name)].data
    return value.GetDenseData(api.Variable.InputVariable([dimension], api.DataType.Float))


@pytest.mark.parametrize("text", TAKEN.values(), ids=TAKEN)
def test_what_cntk_takes(same_as_cntk, corpus, text):
    def scenario(api, device):
        return every_sequence(api, device, text_source(corpus(text), [("x", 2)], api=api))

    same_as_cntk(scenario, absolute=0)


def test_a_stream_may_come_twice_on_a_line_of_a_longer_sequence(same_as_cntk, corpus):
    def scenario(api, device):
        path = corpus("0 |y 1 |x 1 2 |x 3 4\n0 |y 2\n")
        return every_sequence(api, device, text_source(path, [("x", 2), ("y", 1)], api=api))

    same_as_cntk(scenario)


@pytest.mark.parametrize("ids", ["0 0 1 2", ""])
def test_sequences_without_the_sizing_stream_are_left_out(same_as_cntk, corpus, ids):
    def scenario(api, device):
        lines = ["|x 1 2 |y 1", "|x 3 4", "|x 5 6", "|x 7 8 |y 1 |x 9 9"]
        path = corpus("".join(f"{ids[2 * i : 2 * i + 2]} {x}\n".lstrip() for i, x in enumerate(lines)))
        return every_sequence(api, device, text_source(path, [("x", 2), ("y", 1, False, "", True)], api=api))

    same_as_cntk(scenario)


@pytest.mark.filterwarnings("ignore:Skipping")
@pytest.mark.parametrize(
    ("key", "value", "text"),
    [
        ("skipSequenceIds", True, "5 |x 1 2\n5 |x 3 4\n"),
        ("SKIPSEQUENCEIDS", "true", "5 |x 1 2\n5 |x 3 4\n"),
        ("maxErrors", 20, "5 |x 1 2\n5 |x 3 ?\n5 junk |x 5 6\n6 |x 1 2 3\n6 |x 7 8\n"),
    ],
)
def test_keys_added_to_the_dictionary(same_as_cntk, corpus, key, value, text):
    def scenario(api, device):
        file = api.CNTKLib.CTFDeserializer(corpus(text), [api.StreamConfiguration("x", 2)])
        return every_sequence(api, device, source_of([with_keys(api, file, {key: value})], api=api))

    same_as_cntk(scenario)


def test_a_key_without_effect_is_named_at_any_level(corpus):
    file = CNTKLib.CTFDeserializer(corpus("|x 1"), [StreamConfiguration("x", 1)])
    file.Add({"traceLevel": 2, "keepDataInMemory": True, "cacheIndex": True, "grayscale": True})
    file["input"]["x"]["dimension"] = 2
    file["precision"] = "double"
    with pytest.warns(UserWarning) as caught:
        assert numbers_of(source_of([file]), "x").tolist() == [1]
    assert sorted(str(x.message).split("'")[1] for x in caught) == ["dimension", "grayscale", "precision"]
    assert "stream 'x' of the CNTKTextFormatDeserializer" in str(caught[-1].message)


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("skipSequenceIds", "yes", "true or false"),
        ("maxErrors", "many", "a number"),
        ("maxErrors", -1, "from 0"),
    ],
)
def test_a_key_with_a_bad_value_is_refused(corpus, key, value, message):
    file = CNTKLib.CTFDeserializer(corpus("|x 1"), [StreamConfiguration("x", 1)])
    with pytest.raises(ValueError, match=f"{key} must be {message}"):
        source_of([file | {key: value}])


def test_a_configuration_copies_its_dictionaries(corpus):
    file = CNTKLib.CTFDeserializer(corpus("5 |x 1\n5 |x 2"), [StreamConfiguration("x", 1)])
    config = MinibatchSourceConfig([file], False)
    file["skipSequenceIds"] = True
    assert sequences(CNTKLib.CreateCompositeMinibatchSource(config).GetNextMinibatch(2), "x") == [[1, 2]]


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("|x 1,5 2 |y", r", stream 'x': expected a number, found '1,5' \(decimals take a point"),
        ("|x 1 2 |y 1:0,5", r", stream 'y': expected index:value.*found '1:0,5' \(decimals"),
        ("|x nan 2 |y", ", stream 'x': expected a number, found 'nan'"),
        ("|x 1\u00a0000 |y", r", stream 'x': expected a number, found '\\xa0000'"),
        ("|x 1 2 3 4 |y", r", stream 'x': expected at most 2 value\(s\), found 4"),
        ("|x 0:1 |y", ", stream 'x': expected a number, as the stream is declared dense, found '0:1'"),
        ("|x 1 |y 0 1", ", stream 'y': expected index:value, as the stream is declared sparse, found '0'"),
        ("|x 1 |y 4:1", ", stream 'y': expected an index from 0 to 3, found '4:1'"),
        ("|x 1 |y |x 2", ", stream 'x': expected one sample on a line, found a second one"),
        ("|x 1 |Y 1:1", r", stream 'y': expected '\|y' in the sequence.*found only '\|x \|Y'"),
        ("| x 1 |y", ": expected a stream's name straight after"),
        ("id7 |x 1 |y", r": expected '\|' and a stream's name.*found 'id7'"),
        ("1,2,3", r": expected '\|' and a stream's name.*found '1,2,3'"),
    ],
)
def test_an_error_says_where_and_what(corpus, line, message, newline):
    source = text_source(corpus(newline.join(["|x 1 2 |y 0:1", "", line, "|x bad |y"]), "bad.ctf"), STREAMS)
    for _ in range(2):
        with pytest.raises(ValueError, match=r"bad\.ctf, line 3" + message):
            source.GetNextMinibatch(1)


@pytest.mark.parametrize("text", ["", "\n\n", "\ufeff|# only a comment\n"])
def test_a_file_without_samples_is_refused(corpus, text):
    with pytest.raises(ValueError, match=r"corpus\.txt holds no samples"):
        text_source(corpus(text), STREAMS)


def test_a_short_row_is_padded_with_one_warning(corpus):
    with pytest.warns(UserWarning, match="line 2, stream 'x': fewer than 2 values") as caught:
        assert numbers_of(text_source(corpus("|x 1 2\n|x 3\n|x"), [("x", 2)]), "x").tolist() == [
            1,
            2,
            3,
            0,
            0,
            0,
        ]
    assert len(caught) == 1


def test_utf16_is_refused_by_name(corpus):
    with pytest.raises(ValueError, match=r"line 1.*UTF-8"):
        text_source(corpus(CLEAN.encode("utf-16")), STREAMS).GetNextMinibatch(1)


@pytest.mark.parametrize("before", [0, 2])
def test_a_line_beyond_the_limit_is_refused(corpus, monkeypatch, before):
    monkeypatch.setattr(parser, "LONGEST_LINE", 50)
    assert drain(text_source(corpus("|x 1".ljust(50) + "\r\n"), [("x", 1)]), "x", 1) == [[[1]]]
    with pytest.raises(ValueError, match=f"line {before + 1}: expected a line of at most 50 bytes"):
        text_source(corpus("|x 1\n" * before + "|x 1".ljust(51)), [("x", 1)]).GetNextMinibatch(1)


@pytest.mark.parametrize(
    ("streams", "message"),
    [
        ([("x", 2**24 + 1)], "dimension of stream 'x' must be from 1 to 16777216"),
        ([("x", 2**31, True)], "must be from 1 to 2147483647"),
        ([("x", 0)], "must be from 1"),
        ([], "at least one stream"),
        ([("x", 1), ("z", 1, False, "x")], "Two streams have the name 'x'"),
        ([("my x", 1)], "must be one word"),
        ([("x", 2, False, "", True), ("y", 4, True, "", True)], "Only one stream may define"),
    ],
)
def test_bad_streams_are_refused(corpus, streams, message):
    with pytest.raises(ValueError, match=message):
        text_source(corpus(CLEAN), streams)


def test_the_largest_sparse_dimension_can_be_used(corpus):
    (data,) = text_source(corpus("|x 2147483646:1"), [("x", 2**31 - 1, True)]).GetNextMinibatch(1).values()
    assert data.data.Data.sparse.indices.tolist() == [2**31 - 2]


def test_max_errors_skips_bad_samples_and_counts_each_once(corpus):
    path = corpus("0 |x 1\n1 |x 2\n1 |x ?\n2 |x 3\n3 |x !\n")
    with pytest.warns(UserWarning, match="Skipping 2 malformed.*line 3"):
        assert numbers_of(text_source(path, [("x", 1)], maxErrors=2, sweeps=2), "x").tolist() == [1, 2, 3] * 2
    with pytest.raises(ValueError, match=r"line 5.*more errors than maxErrors, 1"):
        text_source(path, [("x", 1)], maxErrors=1).GetNextMinibatch(1)


@pytest.mark.parametrize("randomize", [False, True])
def test_an_endless_source_of_nothing_but_errors_does_not_hang(corpus, randomize):
    with pytest.warns(UserWarning), pytest.raises(ValueError, match="no sequences"):
        text_source(corpus("|x ?"), [("x", 1)], randomize, maxErrors=1, sweeps=None).GetNextMinibatch(1)


def test_doubles_keep_their_digits(corpus):
    path = corpus("|x 0.1 16777217")
    source = source_of(
        [CNTKLib.CTFDeserializer(path, [StreamConfiguration("x", 2)], dataType=DataType.Double)]
    )
    assert np.array_equal(numbers_of(source, "x"), [0.1, 16777217])


def test_a_missing_or_changed_file_is_reported(corpus, tmp_path):
    with pytest.raises(FileNotFoundError, match=r"absent\.ctf"):
        MinibatchSource.TextFormatMinibatchSource(tmp_path / "absent.ctf", [StreamConfiguration("x", 1)])
    source = text_source(corpus(CLEAN), STREAMS)
    corpus(CLEAN[:20])
    with pytest.raises(OSError, match="has changed"):
        source.GetNextMinibatch(1)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("HTKFeatureDeserializer", [[HTKFeatureConfiguration("x", "a.scp", 3, 0, 0, False)]]),
        ("HTKMLFDeserializer", ["y", "labels", 3, ["a.mlf"]]),
        ("HTKMLFBinaryDeserializer", ["y", ["a.mlf"], 3]),
        ("LatticeDeserializer", ["y", "index"]),
    ],
)
def test_other_formats_say_that_they_are_not_supported(name, arguments):
    with pytest.raises(NotImplementedError, match=r"(HTK|lattice).* not supported"):
        getattr(CNTKLib, name)(*arguments)
