import shlex
import subprocess
from pathlib import Path

import numpy as np
import pytest


@pytest.fixture
def made_with_layers(from_cntk, request, tmp_path):
    """A model from made_with_layers.py: its bytes, an input, and CNTK's outputs."""

    def made(name):
        def scenario(api, device):
            script = Path(__file__).with_name("made_with_layers.py")
            command = shlex.split(request.config.getoption("--record-with"))
            subprocess.run([*command, script, tmp_path, name], check=True)
            with np.load(tmp_path / "data.npz") as arrays:
                return [(tmp_path / "model").read_bytes(), *arrays.values()]

        return from_cntk(scenario)

    return made
