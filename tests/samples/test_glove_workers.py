"""Both GloVe samples on two real ranks, and resumed from their checkpoints."""

import sys

import numpy as np
import pytest

from tests.samples.test_glove import TOPICS, load
from tests.support.mpirun import mpirun
from tools.bench.contenders import ours_in_csharp
from tools.bench.text_to_vectors import SAMPLE

EPOCHS = 30


@pytest.fixture(scope="module")
def train(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("glove"), np.random.default_rng(0)
    shared = [word for topic in TOPICS for word in topic]
    lines = [" ".join(random.choice(topic * 10 + shared, 12)) for topic in TOPICS * 100]
    (folder / "topics.txt").write_text("\n".join(lines), encoding="utf-8")

    def run(language, ranks, epochs, checkpoint=None):
        command, environment = [sys.executable, SAMPLE / "glove.py"], None
        if language == "C#":
            program = ours_in_csharp(SAMPLE)
            command, environment = program.command, program.environment
        options = ["--dim", 9, "--window", 5, "--x-max", 20, "--epochs", epochs, "--device", "cpu"]
        options += ["--output", folder / "vectors.txt", *["--mpi"] * (ranks > 1)]
        options += ["--checkpoint", folder / checkpoint] if checkpoint else []
        job = mpirun(ranks, *command, folder / "topics.txt", *options, environment=environment)
        assert job.returncode == 0, job.stdout + job.stderr
        assert job.stdout.count("Wrote") == 1
        return load(folder / "vectors.txt")

    return run


@pytest.fixture(scope="module")
def unbroken(train):
    return train("Python", 2, EPOCHS)


def assert_topics_are_together(vectors):
    for topic in TOPICS:
        for word in topic:
            assert {other for other, _ in vectors.most_similar(word, topn=7)} == set(topic) - {word}


def test_two_workers_learn_the_topics(unbroken):
    assert_topics_are_together(unbroken)


@pytest.mark.parametrize("language", ["Python", "C#"])
def test_a_resumed_run_equals_an_unbroken_one(train, unbroken, language):
    early = train(language, 2, 3, language)
    assert not np.allclose(early.vectors, unbroken.vectors, atol=0.01)
    np.testing.assert_array_equal(train(language, 2, EPOCHS, language).vectors, unbroken.vectors)


def test_the_number_of_workers_may_change(train):
    early = train("Python", 2, 2, "changing")
    np.testing.assert_array_equal(train("Python", 1, 2, "changing").vectors, early.vectors)
    train("Python", 1, 4, "changing")
    assert_topics_are_together(train("Python", 2, EPOCHS, "changing"))
