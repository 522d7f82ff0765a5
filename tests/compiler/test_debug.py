import re

import numpy as np
import pytest

from cntk_bridge import CNTKLib, DataType, NDShape, Parameter, Value, Variable
from tests.support.scenarios import evaluate


def model(device):
    x = Variable.InputVariable([NDShape.FreeDimension], DataType.Float, "x")
    scaled = CNTKLib.ElementTimes(x, Parameter([1], DataType.Float, 2, device))
    y = CNTKLib.SequenceUnpack(CNTKLib.Tanh(scaled), 0, True, "y")
    return lambda width, steps: evaluate(
        y, {x: Value.CreateSequence([width], np.ones(width * steps, "f"), device)}, device
    )


def test_each_compilation_gives_its_reason_and_time(device, monkeypatch, capsys):
    monkeypatch.setenv("CNTK_BRIDGE_DEBUG", "compile")
    device.backend.programs.clear()
    x = Variable.InputVariable([3, NDShape.FreeDimension], DataType.Float, "x")
    y = CNTKLib.Squeeze(CNTKLib.Tanh(x), "y")
    values = [Value.CreateBatch([3, n], np.ones(3 * n, "f"), device) for n in (2, 5, 1)]
    sparse = Value.CreateSequence([3, 2], 1, [0, 1, 2], [0, 2], np.ones(2, "f"), device)
    for value in (*values, sparse):
        evaluate(y, {x: value}, device)
    lines = capsys.readouterr().err.splitlines()
    reasons = ["for its first run", r".*free lengths \[1\].*", r"as x is now \[3 x \*\] .*, and was .* dense"]
    assert lines.pop(1).startswith("[cntk-bridge compile] specialising to the free lengths [1]: ")
    assert len(lines) == len(reasons)
    for line, reason in zip(lines, reasons, strict=True):
        assert re.fullmatch(
            rf"\[cntk-bridge compile\] an evaluation of \w+, {reason}: \d+ steps for .* in \d+ ms", line
        )


def test_everything_is_shown(device, monkeypatch, capsys):
    monkeypatch.setenv("CNTK_BRIDGE_DEBUG", "1")
    device.backend.programs.clear()
    model(device)(3, 2)
    shown = capsys.readouterr().err
    assert re.findall(r"\[cntk-bridge (\w+)\]", shown) == ["ir", "schedule", "code", "compile"]
    assert re.search(r"%\d+: float32\[n\d, \(free0\)\] = tanh\(%\d+\)", shown)
    assert re.search(r"kernel for row in .*\n.*\n *tmp\d\[.*\] = .*tanh", shown)
    assert "define void" in shown or "__global__" in shown


def test_nothing_is_shown_by_default(device, monkeypatch, capsys):
    monkeypatch.delenv("CNTK_BRIDGE_DEBUG", raising=False)
    model(device)(3, 2)
    assert capsys.readouterr() == ("", "")


def test_an_unknown_topic_is_refused(device, monkeypatch):
    monkeypatch.setenv("CNTK_BRIDGE_DEBUG", "shedule")
    with pytest.raises(ValueError, match=r"CNTK_BRIDGE_DEBUG must be .*schedule.*'shedule'"):
        model(device)(3, 2)
