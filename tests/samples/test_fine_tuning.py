"""Both fine-tuning samples, run as a user runs them, on a tiny encoder."""

import subprocess
import sys
from functools import cache

import numpy as np
import pytest

from tests.support.onnx_models import run, written
from tools.bench.contenders import ours_in_csharp
from tools.workspace import ROOT

SAMPLE = ROOT / "samples" / "fine_tuning"
WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "cafe", "tea", "law", "court", "##s", "the", "!"]
ENCODER = """(int64[N,T] input_ids, int64[N,T] attention_mask) => (float[N,T,11] states) {
    words = Gather (table, input_ids)
    last = Constant <value_ints = [2]> ()
    mask = Cast <to = 1> (attention_mask)
    column = Unsqueeze (mask, last)
    states = Mul (words, column)
}"""
built = cache(ours_in_csharp)


def sample(language, *arguments, cwd):
    command, environment = [sys.executable, SAMPLE / "fine_tuning.py"], None
    if language == "C#":
        command, environment = built(SAMPLE).command, built(SAMPLE).environment
    return subprocess.run(
        [*command, *arguments], cwd=cwd, env=environment, capture_output=True, encoding="utf-8", timeout=300
    )


def test_both_languages_learn_the_same_and_export_it(tmp_path):
    (tmp_path / "onnx").mkdir()
    written(
        tmp_path / "onnx" / "model.onnx",
        ENCODER,
        table=np.diag(np.float32([0, 0, 0, 0, 9, 9, 9, 9, 1, 0, 1])),
    )
    (tmp_path / "vocab.txt").write_text("\n".join(WORDS), encoding="utf-8")
    for name, words, separator in [("food", ["Cafés!", "tea"], "\r\n"), ("law", ["courts", "LAW"], "\n%\n")]:
        texts = (f"{'the ' * (i % 3)}{words[i % 2]} zzz" for i in range(200))
        (tmp_path / name).write_bytes(separator.join(texts).encode("utf-8-sig"))
    scores = []
    for language in ("Python", "C#"):
        process = sample(language, ".", "food", "law", cwd=tmp_path)
        assert process.returncode == 0, process.stderr
        assert "320 texts to train on and 80 held out" in process.stdout
        assert process.stdout.endswith("whose held-out accuracy is 100.00%\n")
        ids = np.float32([[2, 4, 8, 10, 1, 3], [2, 9, 7, 8, 1, 3]])
        scores += run(tmp_path / "classifier.onnx", [ids, np.ones_like(ids)])
    assert scores[0].argmax(1).tolist() == [0, 1]
    np.testing.assert_allclose(*scores, atol=1e-5)


@pytest.mark.parametrize("language", ["Python", "C#"])
def test_a_missing_model_gets_a_message(tmp_path, language):
    process = sample(language, "nowhere", "a", "b", cwd=tmp_path)
    assert process.returncode == 1
    assert len(process.stderr.splitlines()) == 1
    assert "vocab.txt" in process.stderr
