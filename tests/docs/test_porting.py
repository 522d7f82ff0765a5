"""The porting guide's route from CNTK's Python API, with the code on the page."""

import shlex
import subprocess
from pathlib import Path

import numpy as np
import pytest

from cntk_bridge import DeviceDescriptor, Function
from tests.docs.pages import code
from tools.workspace import ROOT

PAGE = ROOT / "docs" / "guide" / "porting.md"
# What CNTK makes of the same training, once the page's code has saved the graph.
TRAINING = """
import numpy as np

random = np.random.RandomState(0)
images = random.rand(32, 1, 8, 6).astype(np.float32)
one_hot = np.eye(3, dtype=np.float32)[random.randint(3, size=32)]
trainer = C.Trainer(scores, (loss, error), [C.sgd(scores.parameters, C.learning_parameter_schedule(0.1))])
for step in range(100):
    trainer.train_minibatch({features: images, labels: one_hot})
np.savez("data.npz", images, one_hot, trainer.previous_minibatch_loss_average)
"""


def test_a_graph_saved_by_cntks_python_api_trains_here(from_cntk, request, tmp_path, monkeypatch):
    def scenario(api, device):
        script = tmp_path / "original.py"
        script.write_text(code(PAGE, "python cntk") + TRAINING)
        command = shlex.split(request.config.getoption("--record-with"))
        subprocess.run([*command, script], cwd=tmp_path, check=True)
        with np.load(tmp_path / "data.npz") as arrays:
            return [code(PAGE, "python cntk"), (tmp_path / "untrained.model").read_bytes(), *arrays.values()]

    recorded_code, model, images, one_hot, last_loss = from_cntk(scenario)
    assert recorded_code == code(PAGE, "python cntk"), "The page has changed, so record this test again."
    monkeypatch.chdir(tmp_path)
    Path("untrained.model").write_bytes(model)
    names = {"images": images, "one_hot": one_hot}
    exec(code(PAGE, "python bridge"), names)
    assert names["trainer"].PreviousMinibatchLossAverage() == pytest.approx(last_loss, rel=1e-4)
    (features,) = Function.Load("trained.model", DeviceDescriptor.CPUDevice).Arguments
    assert list(features.Shape) == [6, 8, 1]
