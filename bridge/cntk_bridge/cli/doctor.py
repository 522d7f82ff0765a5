"""`cntk-bridge doctor`: what is installed, and whether each device can train."""

import os
import platform
import subprocess
import sys
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from cntk_bridge import cntklib
from cntk_bridge.api.parameter import Parameter
from cntk_bridge.api.variable import Variable
from cntk_bridge.cli.text import show
from cntk_bridge.jit import cache
from cntk_bridge.training.schedule import TrainingParameterScheduleDouble
from cntk_bridge.trust import find_program
from cntk_bridge.values.device import CPU, DeviceDescriptor
from cntk_bridge.values.types import DataType
from cntk_bridge.values.value import Value
from cntk_bridge.version import __version__


class Finding(NamedTuple):
    subject: str
    text: str
    is_fault: bool = False


def doctor() -> None:
    """Print each finding as it is made, so that a crash shows where it happened."""
    faults = []
    for finding in _findings():
        show(f"{finding.subject}: {finding.text}")
        if finding.is_fault:
            faults.append(finding.subject)
    if faults:
        sys.exit(f"cntk-bridge: something is wrong with: {', '.join(faults)}.")


def _findings() -> Iterator[Finding]:
    yield Finding("cntk-bridge", f"{__version__} on {platform.system()} {platform.machine()}")
    yield Finding("Python", f"{platform.python_version()} at {sys.executable}")
    yield Finding(".NET", _runtimes())
    settings = [f"{name}={value}" for name, value in os.environ.items() if name.startswith("CNTK_BRIDGE_")]
    yield Finding("Settings", ", ".join(sorted(settings)) or "none")
    devices = [x for x in DeviceDescriptor.AllDevices() if x.hardware is x]
    if devices == [CPU]:
        yield Finding("GPU", _why_no_gpu())
    yield from map(_train, devices)
    yield _cache()


def _runtimes() -> str:
    found = []
    if dotnet := find_program("dotnet", [os.environ.get("DOTNET_ROOT"), *os.get_exec_path()]):
        listing = subprocess.run([dotnet, "--list-runtimes"], capture_output=True, text=True).stdout
        versions = [line.split()[1] for line in listing.splitlines() if line.startswith("Microsoft.NETCore.")]
        found.append(f"{', '.join(versions) or 'no runtime'} at {dotnet}")
    if mono := find_program("mono"):
        found.append(f"mono at {mono}")
    return (
        "; ".join(found)
        or "neither dotnet nor mono is in a trusted folder on PATH. Python programs do not need them."
    )


def _why_no_gpu() -> str:
    try:
        DeviceDescriptor.GPUDevice(0)
    except RuntimeError as error:
        return f"none. {error}"
    return "not looked for, because CNTK_BRIDGE_DEVICE is cpu"


def _train(device: DeviceDescriptor) -> Finding:
    """Check one step of least squares against NumPy. It is large enough that its matmuls use BLAS."""
    size = 512
    rate = 1e-4
    samples = np.random.default_rng(0).random((64, size), np.float32)
    try:
        x = Variable.InputVariable([size], DataType.Float)
        w = Parameter([size, size], DataType.Float, 0.0, device)
        loss = cntklib.SquaredError(cntklib.Times(w, x), x)
        learner = cntklib.SGDLearner([w], TrainingParameterScheduleDouble(rate, 1))
        trainer = cntklib.CreateTrainer(loss, loss, [learner])
        trainer.TrainMinibatch({x: Value.CreateBatch([size], samples, device)}, False, device)
        weights = np.asarray(w.Value())
    except Exception as error:
        return Finding(device.AsString(), f"a training step failed. {type(error).__name__}: {error}", True)
    if not np.allclose(weights, 2 * rate * samples.T @ samples, rtol=1e-2):
        return Finding(device.AsString(), "a training step gave wrong numbers", True)
    return Finding(device.AsString(), "a training step works")


def _cache() -> Finding:
    folder = cache.directory()
    if cache.is_shared(folder):
        return Finding("Cache", f"{folder} is not used, because other users can write to it", True)
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        return Finding("Cache", f"{folder} cannot be written, so new kernels are compiled at every start")
    sizes = [space for _, space, _ in cache.entries(folder)]
    return Finding(
        "Cache", f"{len(sizes)} kernels, {sum(sizes) >> 20} of {cache.LIMIT >> 20} MB, in {folder}"
    )
