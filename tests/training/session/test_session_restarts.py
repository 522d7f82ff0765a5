"""Real processes, really killed. tests/support/sessions.py has what they run."""

import json
import signal
import subprocess
import sys

import pytest

from tests.support import sessions
from tests.support.mpirun import mpirun
from tools.workspace import ROOT

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
COMMAND = [sys.executable, "-m", "tests.support.sessions"]


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    result = sessions.run(tmp_path_factory.mktemp("unbroken"))
    assert result["reason"] == "NoImprovement"
    return result


def test_killed_again_and_again_it_ends_as_an_unbroken_run(tmp_path, unbroken):
    def start(*moment):
        return subprocess.run([*COMMAND, tmp_path, *map(str, moment)], cwd=ROOT, timeout=300).returncode

    # Between them these fall before, inside and after the saving of a checkpoint and of the best model.
    for moment in [*(("file", n) for n in range(3, 17)), ("step", 1), ("step", 5), ("step", 8)]:
        assert start(*moment) == -signal.SIGKILL
    for _ in range(2):  # the second time, it finds that it has finished
        assert start() == 0
        assert json.loads((tmp_path / "result").read_text()) == unbroken | {"evaluations": None}
    assert {path.name for path in tmp_path.iterdir()} == {"best", "checkpoint", "checkpoint.ckp", "result"}


def test_a_job_that_loses_a_worker_resumes_with_another_number(tmp_path, unbroken):
    assert mpirun(2, *COMMAND, tmp_path, "step", 11).returncode != 0
    assert (tmp_path / "checkpoint").exists()
    job = mpirun(3, *COMMAND, tmp_path)
    assert job.returncode == 0, job.stdout + job.stderr
    first, *others = (json.loads((tmp_path / f"result{rank}").read_text()) for rank in range(3))
    assert others == [first, first]
    assert first.pop("evaluations") == pytest.approx(sessions.evaluations(None), rel=1e-12)
    assert first == unbroken | {"numbers": pytest.approx(unbroken["numbers"], rel=1e-9)}
