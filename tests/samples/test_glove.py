"""Both GloVe samples, run as a user runs them."""

import subprocess
import sys

import numpy as np
import pytest
from gensim.models import KeyedVectors

from tools.bench.contenders import ours_in_csharp
from tools.bench.text_to_vectors import SAMPLE

TOPICS = [[f"{topic}{number}" for number in range(8)] for topic in ("sea", "été", "law", "art")]


def run(language, *arguments, cwd):
    command, environment = [sys.executable, SAMPLE / "glove.py"], None
    if language == "C#":
        program = ours_in_csharp(SAMPLE)
        command, environment = program.command, program.environment
    return subprocess.run(
        [*command, *arguments], cwd=cwd, env=environment, capture_output=True, encoding="utf-8", timeout=120
    )


def load(path):
    return KeyedVectors.load_word2vec_format(path, no_header=True)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """Each language's process and vectors, from a text whose lines each keep to one topic."""
    folder, random = tmp_path_factory.mktemp("glove"), np.random.default_rng(0)
    shared = [word for topic in TOPICS for word in topic]
    lines = [" ".join(random.choice(topic * 10 + shared, 12)) for topic in TOPICS * 100]
    (folder / "topics.txt").write_text("\n".join(lines), encoding="utf-8")
    options = ["--dim", "9", "--window=5", "--x-max", "20", "--min-count", "2", "--epochs", "40"]
    results = {}
    for language in ("Python", "C#"):
        process = run(language, "topics.txt", "--output", language, *options, "--device", "cpu", cwd=folder)
        assert process.returncode == 0, process.stderr
        results[language] = process, load(folder / language)
    return results


@pytest.mark.parametrize("language", ["Python", "C#"])
def test_the_words_of_a_topic_end_up_together(trained, language):
    process, vectors = trained[language]
    assert vectors.vectors.shape == (32, 9)
    for topic in TOPICS:
        for word in topic:
            assert {other for other, _ in vectors.most_similar(word, topn=7)} == set(topic) - {word}
    first = vectors.index_to_key[0]
    assert f"  {first}: {vectors.most_similar(first)[0][0]}, " in process.stdout
    assert all(part in process.stderr for part in ("100%", "pairs/s", "loss "))


def test_both_languages_learn_the_same_vectors(trained):
    (_, python), (_, csharp) = trained.values()
    assert python.index_to_key == csharp.index_to_key
    np.testing.assert_allclose(python.vectors, csharp.vectors, atol=1e-4)


@pytest.mark.parametrize("language", ["Python", "C#"])
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["short.txt", "--output", "short.txt/vectors.txt"], "Not a directory: 'short.txt/vectors.txt'"),
        (["short.txt", "--output", "short.txt"], "it is the corpus"),
        (["short.txt"], "No word of short.txt reaches the minimum count of 5"),
        (["absent.txt", "--output", "short.txt"], "absent.txt"),
        (["--dim", "0"], "--dim must be"),
        (["--x-max", "nan"], "--x-max must be"),
        (["--device", "abacus"], "--device"),
        (["--speed", "9"], "--speed"),
    ],
)
def test_a_mistake_gets_a_message_and_writes_nothing(tmp_path, language, arguments, message):
    (tmp_path / "short.txt").write_text("too few words")
    process = run(language, *arguments, cwd=tmp_path)
    assert process.returncode in (1, 2)
    assert message in process.stderr.splitlines()[-1]
    assert "Traceback" not in process.stderr
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"short.txt": "too few words"}


@pytest.mark.parametrize("language", ["Python", "C#"])
def test_the_default_corpus_is_found_from_any_folder(tmp_path, language):
    process = run(language, "--min-count", "2000", "--window", "1", "--epochs", "1", cwd=tmp_path)
    assert process.returncode == 0, process.stderr
    vectors = load(tmp_path / "vectors.txt")
    assert vectors.vector_size == 50
    assert {"the", "congress", "government"} <= set(vectors.index_to_key)
