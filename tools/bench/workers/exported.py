"""A job's model as an ONNX file, for the peers that only evaluate.

PyTorch exports it, as it does most of the models that they serve. That is done in another process, so that
PyTorch's threads and memory are not counted as theirs.
"""

import subprocess
import sys
from pathlib import Path

import numpy as np

from tools.bench.workers.job import Job


def onnx_file(folder: str) -> str:
    path = Path(folder, "model.onnx")
    if not path.exists():
        subprocess.run([sys.executable, "-m", __name__, folder, path], stdout=sys.stderr, check=True)
    return str(path)


def named_batches(job: Job) -> list[dict[str, np.ndarray]]:
    """Return each batch by the names of the file's inputs. The file leaves out those that it does not use."""
    batches = job.array_batches(np.int64, trimmed=True)
    return [{f"input{place}": data for place, data in enumerate(batch)} for batch in batches]


def export(folder: str, path: str) -> None:
    import torch

    from tools.bench.workers.torch_layers import Model
    from tools.bench.workloads import all_workloads

    job = Job(folder)
    model = Model(all_workloads(job.seed)[job.name].formula, job.weights(), sparse=False).eval()
    first, *others = named_batches(job)
    # Only the lengths that change are left open, so the peers can specialise on the rest.
    changing = {
        name: [
            axis for axis, size in enumerate(data.shape) if any(x[name].shape[axis] != size for x in others)
        ]
        for name, data in first.items()
    }
    example = tuple(map(torch.from_numpy, first.values()))
    unfinished = Path(f"{path}.part")
    torch.onnx.export(model, example, unfinished, input_names=[*first], dynamic_axes=changing, dynamo=False)
    unfinished.replace(path)


if __name__ == "__main__":
    export(*sys.argv[1:])
