"""`cntk-bridge doctor`."""

import os
import sys

import pytest

from cntk_bridge import DeviceDescriptor, Trainer
from cntk_bridge.cli.main import main


def test_it_reports_the_installation_and_trains_on_each_device(capsys):
    assert main(["doctor"]) == 0
    findings = dict(line.split(": ", 1) for line in capsys.readouterr().out.splitlines())
    assert sys.executable in findings["Python"]
    assert {".NET", "Cache"} <= findings.keys()
    assert any(subject.startswith("GPU") for subject in findings)
    for device in DeviceDescriptor.AllDevices():
        assert findings[device.AsString()] == "a training step works"


def test_a_step_that_does_nothing_is_noticed(capsys, monkeypatch):
    monkeypatch.setattr(Trainer, "TrainMinibatch", lambda *arguments: True)
    with pytest.raises(SystemExit, match="CPU"):
        main(["doctor"])
    assert "CPU: a training step gave wrong numbers" in capsys.readouterr().out


@pytest.mark.skipif(os.name == "nt", reason="needs file modes")
@pytest.mark.filterwarnings("ignore:The kernel cache")
def test_a_shared_cache_is_a_fault(capsys, monkeypatch, tmp_path):
    tmp_path.chmod(0o777)
    monkeypatch.setenv("CNTK_BRIDGE_CACHE", str(tmp_path))
    with pytest.raises(SystemExit, match="Cache"):
        main(["doctor"])
    assert "other users can write" in capsys.readouterr().out
