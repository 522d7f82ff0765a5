"""Both samples of neural collaborative filtering, run as a user runs them."""

import re
import subprocess
import sys
from functools import cache

import pytest

from tools.bench.contenders import ours_in_csharp
from tools.workspace import ROOT

SAMPLE = ROOT / "samples" / "ncf"
built = cache(ours_in_csharp)


def run(language, *arguments, cwd):
    command, environment = [sys.executable, SAMPLE / "ncf.py"], None
    if language == "C#":
        command, environment = built(SAMPLE).command, built(SAMPLE).environment
    return subprocess.run(
        [*command, *arguments], cwd=cwd, env=environment, capture_output=True, encoding="utf-8", timeout=300
    )


def test_both_languages_learn_the_same_from_generated_data_and_share_a_checkpoint(tmp_path):
    python = run("Python", "--epochs", "8", cwd=tmp_path)
    for language, epochs in [("Python", 2), ("C#", 8)]:
        mixed = run(language, f"--epochs={epochs}", "--checkpoint", "saved", "--output", "best", cwd=tmp_path)
    assert python.returncode == mixed.returncode == 0, python.stderr + mixed.stderr
    assert all("runs on generated data" in process.stdout for process in (python, mixed))
    assert "Resumed from the checkpoint" in mixed.stderr
    ours, theirs = (re.findall(r"ratio at 10 (\S+), NDCG at 10 (\S+)", x.stdout) for x in (python, mixed))
    assert ours == [ours[0]] * 3
    assert [*map(float, theirs[0])] == pytest.approx([*map(float, ours[0])], abs=0.01)
    assert float(ours[0][0]) > 0.3  # chance is 0.1


@pytest.mark.parametrize("language", ["Python", "C#"])
@pytest.mark.parametrize(
    ("argument", "message"), [("short.csv", "line 1 has 2 field"), ("--epochs=0", "above 0")]
)
def test_a_mistake_gets_a_message(tmp_path, language, argument, message):
    (tmp_path / "short.csv").write_text("1,2")
    process = run(language, argument, cwd=tmp_path)
    assert process.returncode in (1, 2)
    assert message in process.stderr.splitlines()[-1]
    assert "Traceback" not in process.stderr
