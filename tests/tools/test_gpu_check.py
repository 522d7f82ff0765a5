"""`tools/run.py gpu-check`, as far as it needs no GPU."""

import argparse
import os
import subprocess
import sys

import pytest

from tools.gpu_check import __main__ as gpu_check
from tools.gpu_check import processes
from tools.workspace import ROOT


def test_without_a_gpu_it_fails_at_once_and_writes_nothing(tmp_path):
    command = [sys.executable, "-m", "tools.gpu_check", "--report", tmp_path / "report.md"]
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": "-1", "CNTK_BRIDGE_DEVICE": ""}
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert done.returncode == 1
    assert "there is no GPU to check. RuntimeError: GPUDevice(0)" in done.stderr
    assert not any(tmp_path.iterdir())


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
def test_a_program_that_hangs_is_stopped_with_its_children(monkeypatch):
    monkeypatch.setattr(processes, "GRACE_SECONDS", 0.1)
    hang = "import signal, time; signal.signal(signal.SIGINT, signal.SIG_IGN); time.sleep(600)"
    code = f"import subprocess, sys; subprocess.Popen([sys.executable, '-c', {hang!r}]); {hang}"
    # The child holds the pipe, so this returns only once it has gone too.
    assert processes.run_python(["-c", code], 1, print) is None


def test_the_report_keeps_what_came_before_a_failure(tmp_path, monkeypatch):
    report, while_running = tmp_path / "report.md", []

    def run_python(arguments, seconds, on_line):
        if "pytest" in arguments:
            for line in ["[gw0] [ 1%] PASSED tests/a.py::one", "[gw1] [ 2%] FAILED tests/a.py::two"]:
                on_line(line)
            while_running.append(report.read_text("utf-8"))
            return None
        on_line(str(8 << 30) if gpu_check._PROBE in arguments else "a line of output")
        return int("tools.bench" in arguments)

    monkeypatch.setattr(gpu_check, "run_python", run_python)
    options = argparse.Namespace(report=report, seconds=100, tests=None, workloads=["mlp"], rehearse=False)
    assert gpu_check.Check(options).run() == 1
    assert "**Unfinished.**" in while_running[0]
    for text in *while_running, report.read_text("utf-8"):
        assert "1 passed, 1 failed" in text
        assert "FAILED tests/a.py::two" in text
    assert "**Failed:** the tests ran out of time; mlp failed." in text
