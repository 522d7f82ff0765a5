"""The GloVe program gives the same numbers from C# as from Python."""

import subprocess
import sys

import pytest

from cntk_bridge import DeviceDescriptor, DeviceKind
from tools.workspace import ROOT


def parse(output):
    lines = [line.split(" ", 1) for line in output.splitlines()]
    shapes, losses, norms = (
        [text for name, text in lines if name == kind] for kind in ("shape", "loss", "norm")
    )
    return shapes, list(map(float, losses)), list(map(float, norms))


@pytest.mark.parametrize("arguments", ["432", "40 random", "40 random sparse"])
def test_csharp_agrees_with_python(run_program, monkeypatch, arguments):
    on_gpu = any(device.Type == DeviceKind.GPU for device in DeviceDescriptor.AllDevices())
    if not on_gpu:
        monkeypatch.setenv("CNTK_BRIDGE_DEVICE", "cpu")
    twin = [sys.executable, ROOT / "tests" / "programs" / "glove_program.py", *arguments.split()]
    python_shapes, python_losses, python_norms = parse(subprocess.check_output(twin, text=True))

    shapes, losses, norms = parse(run_program("GloveProgram", *arguments.split()))

    assert (len(shapes), len(losses), len(norms)) == (7, int(arguments.split()[0]), 4)
    assert shapes == python_shapes
    # A GPU adds in no fixed order. On the CPU only the printed norms are summed differently.
    tolerance = 1e-5 if on_gpu else 1e-12
    assert losses == pytest.approx(python_losses, rel=tolerance, abs=0)
    assert norms == pytest.approx(python_norms, rel=max(tolerance, 1e-9), abs=0)
    if "random" in arguments:
        assert losses[-1] < 0.75 * losses[0]
    else:
        assert norms[:2] == [0, 0]
        assert min(norms[2:]) > 0
