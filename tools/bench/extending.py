"""Gradients, user functions, learners and the diagnostic tools, beside PyTorch."""

import json
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from tools.bench.contenders import PEER_SETTINGS, Contender, ours_in_csharp
from tools.bench.report import Report, line
from tools.bench.workers.extending import CHAIN, DATA
from tools.workspace import ROOT

ROWS = {
    "gradients": "the gradients of the mlp's parameters",
    "saliency": "the gradient of the cnn's input",
    "update": "the mlp's gradients, then an AdamW update, as two calls",
    "adamw": "a step with AdamW, clipping by global norm and a cosine schedule",
    "lion": "a step with a learner of one's own (Lion)",
    "softsign": "an SGD step with a user function as the activation",
    "profile": "an SGD step that is being profiled",
    "check": "an SGD step that is checked for NaN",
}
_TOLERANCE = 1e-3


def extending(report: Report, device: str) -> None:
    worker = [sys.executable, "-m", "tools.bench.workers.extending"]
    contenders = [
        Contender("Ours, Python", [*worker, "ours"]),
        ours_in_csharp(ROOT / "dotnet" / "Extending"),
        *(
            [Contender("PyTorch, eager", [*worker, "torch"], settings=PEER_SETTINGS)]
            if find_spec("torch")
            else []
        ),
    ]
    with tempfile.TemporaryDirectory() as folder:
        _write_data(Path(folder))
        results = [_measure(x, folder, device) for x in contenders]
    title = "extending: microseconds a call; a 784-200-10 mlp or a two-layer cnn, on 64 samples"
    report.table(title, [x.name for x in contenders])
    for name, description in ROWS.items():
        cells = []
        for seconds, check in (result[name] for result in results):
            agrees = abs(check - results[0][name][1]) <= _TOLERANCE * abs(check)
            cells.append(f"{seconds * 1e6:,.0f}" if agrees else f"failed: it gives {check:g}")
            report.failures += not agrees
        print(line([description, *cells]))
    costs = ((x["chain"][0] - x["no chain"][0]) / (2 * CHAIN) for x in results)
    print(line(["one call of a user function that does nothing", *(f"{x * 1e6:.1f}" for x in costs)]))


def _write_data(folder: Path) -> None:
    random = np.random.default_rng(0)
    for name, shape in DATA.items():
        if name == "labels":
            numbers = np.eye(shape[1])[random.integers(shape[1], size=shape[0])]
        else:
            numbers = random.uniform(*((0, 1) if name == "images" else (-0.05, 0.05)), shape)
        numbers.astype(np.float32).tofile(folder / name)


def _measure(contender: Contender, folder: str, device: str) -> dict[str, list[float]]:
    """For each row, the seconds of a call and the result of its third."""
    command = [*contender.command, folder, device]
    done = subprocess.run(command, env=contender.environment, cwd=ROOT, capture_output=True, text=True)
    if done.returncode:
        raise OSError(f"{contender.name} failed: {done.stderr}")
    results: dict[str, list[float]] = json.loads(done.stdout.splitlines()[-1])
    return results
