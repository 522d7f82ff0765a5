import gzip
import os

import numpy as np
import pytest

from cntk_bridge import Vocabulary
from cntk_bridge.readers.words import text, vocabulary, word_table


def words_of(path):
    return [word for piece in text.read_words(path) for word in piece.split()]


@pytest.mark.parametrize("piece", [1, 3, 1000])
@pytest.mark.parametrize(
    ("prose", "expected"),
    [
        ("Madam Speaker—(applause)—it\u2019s TIME.", "madam speaker applause it's time"),
        ("'Tis the 'nation's' ''own'' states' o''clock", "tis the nation's own states o clock"),
        ("well-being, $3,000 in 1790; snake_case", "well being 3 000 in 1790 snake case"),
        ("Café CAFE\u0301 Straße ΟΔΟΣ Москва", "café café straße οδος москва"),
        ("हिन्दी भाषा। 東京。", "हिन्दी भाषा 東京"),
        ("co\xadoperate a\u200bb c\xa0d \ufeffe \u2764\ufe0f", "cooperate a b c d e"),
    ],
)
def test_prose_splits_into_words_wherever_it_is_cut(corpus, monkeypatch, prose, expected, piece):
    monkeypatch.setattr(text, "PIECE_CHARACTERS", piece)
    assert words_of(corpus(prose)) == expected.split()


def test_words_are_numbered_by_frequency_then_spelling(corpus):
    words = Vocabulary(corpus("b a c c\nc b a rare\n\n\n"), 2)
    assert [words.Word(index) for index in range(words.Count)] == ["c", "a", "b"]
    assert (words.IndexOf("b"), words.Occurrences("c"), words.Contains("a")) == (2, 3, True)
    assert (words.IndexOf("rare"), words.Occurrences("rare"), words.Contains("rare")) == (-1, 0, False)
    for index in (-1, 3):
        with pytest.raises(ValueError, match="index must be from 0 to 2"):
            words.Word(index)


@pytest.mark.parametrize("seed", range(5))
def test_the_word_table_numbers_words_as_a_dictionary_does(monkeypatch, seed):
    monkeypatch.setattr(word_table, "_FIRST_CAPACITY", 1)
    random = np.random.default_rng(seed)
    # Words of every length about 8 and 16 bytes, many of which differ only in their last letter.
    words = ["x" * random.integers(20) + "".join(random.choice([*"a'é東"], 2)) for _ in range(900)]
    table, known = word_table.WordTable(), {}
    for part in words[:5], words[5:200]:
        expected = [known.setdefault(word, len(known)) for word in part]
        assert table.add("  ".join(part) + "\n").tolist() == [*expected, word_table.LINE_END_INDEX]
    assert table.words() == list(known)
    assert table.find(" ".join(words)).tolist() == [known[word] for word in words if word in known]


GZIP = gzip.compress(b"one two three " * 500, mtime=0)


@pytest.mark.parametrize(
    ("name", "contents", "cause"),
    [
        ("a.txt", "café noir".encode("latin-1"), "not UTF-8 text: it has the invalid byte 0xe9"),
        ("a.txt", "one two".encode("utf-16"), "not UTF-8"),
        ("a.txt", "one two".encode("utf-16-le"), "not UTF-8.*UTF-16"),
        ("a.txt", GZIP, r"end its name in \.gz"),
        ("a.gz", GZIP[:-12], "not a complete gzip file"),
        ("a.gz", GZIP[:10] + b"\xff" * 30, "not a complete gzip file"),
        ("a.gz", b"plain text", "not a complete gzip file"),
        ("a.txt", b"", "has no words"),
        ("a.txt", b" ...\n\n", "has no words"),
        ("a.txt", b"one two two", "minimum count of 5: the most frequent, 'two', has a count of 2"),
        pytest.param(
            "a.txt", b"x" * (text.LONGEST_UNBROKEN_TEXT + 1), "no break between words", id="unbroken"
        ),
    ],
)
def test_a_bad_file_is_named_with_the_cause(corpus, name, contents, cause):
    path = corpus(contents, name)
    with pytest.raises(ValueError, match=cause) as error:
        Vocabulary(path)
    assert str(path) in str(error.value)


def test_the_corpus_must_be_an_existing_regular_file(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent"):
        Vocabulary(tmp_path / "absent")
    with pytest.raises(ValueError, match="not a regular file"):
        Vocabulary(tmp_path)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_is_refused_because_it_cannot_be_read_twice(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(ValueError, match="read twice"):
        Vocabulary(tmp_path / "pipe")


def test_the_size_limit_is_enforced(corpus, monkeypatch):
    monkeypatch.setattr(vocabulary, "MOST_WORDS", 2)
    assert Vocabulary(corpus("a b"), 1).Count == 2
    with pytest.raises(ValueError, match="holds at most 2"):
        Vocabulary(corpus("a b c"), 1)


@pytest.mark.parametrize(("minimum", "error"), [(0, ValueError), (1.5, TypeError), ("2", TypeError)])
def test_the_minimum_count_is_checked(corpus, minimum, error):
    with pytest.raises(error, match="minCount"):
        Vocabulary(corpus("a a a"), minimum)
