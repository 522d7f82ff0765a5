"""`cntk-bridge doctor`: what is installed, and whether each device can train."""

import os
import platform
import subprocess
import sys
import traceback
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np

from cntk_bridge import cntklib
from cntk_bridge.api.parameter import Parameter
from cntk_bridge.api.variable import Variable
from cntk_bridge.cli.gpu_trials import TRIALS, Trial
from cntk_bridge.cli.text import show
from cntk_bridge.jit import cache
from cntk_bridge.training.schedule import TrainingParameterScheduleDouble
from cntk_bridge.trust import find_program
from cntk_bridge.values.device import CPU, DeviceDescriptor, all_gpus
from cntk_bridge.values.types import DataType
from cntk_bridge.values.value import Value
from cntk_bridge.version import __version__

# Of a trial's change in the parameters. cuBLAS may be told by the environment to use TF32.
_TOLERANCE = 5e-3


class Finding(NamedTuple):
    subject: str
    text: str
    is_fault: bool = False


def doctor(gpu: bool = False) -> None:
    """Print each finding as it is made, so that a crash shows where it happened."""
    faults = []
    for finding in chain(_findings(), _gpu_findings() if gpu else []):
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
    for number in range(len(_gpus()) or 1):
        yield _try_gpu(number)
    yield _train(CPU)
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


def _gpus() -> list[DeviceDescriptor]:
    return [] if os.environ.get("CNTK_BRIDGE_DEVICE", "").strip() else all_gpus()


def _try_gpu(number: int) -> Finding:
    try:
        device = DeviceDescriptor.GPUDevice(number)
    except RuntimeError as error:
        return Finding(f"GPU[{number}]", str(error), True) if _gpus() else Finding("GPU", f"none. {error}")
    if device.hardware is CPU:
        return Finding("GPU", "not looked for, because CNTK_BRIDGE_DEVICE is cpu")
    return _train(device)


def _gpu_findings() -> Iterator[Finding]:
    """Also for a GPU that fails its self-test, and whatever has been remembered of an earlier pass."""
    if not _gpus():
        yield Finding("--gpu", "there is no GPU to test", True)
        return
    from cntk_bridge.backends.cuda import self_test

    for gpu in _gpus():

        def set_up(gpu: DeviceDescriptor = gpu) -> tuple[str, bool]:
            return "; ".join(f"{name} {x}" for name, x in self_test.set_up(gpu.Id).items()), False

        def test_kernels(gpu: DeviceDescriptor = gpu) -> tuple[str, bool]:
            graphs = self_test.run(cast(Any, gpu.backend))
            return f"passed, {'with' if graphs else 'but without'} CUDA graphs", False

        yield from _attempt(f"{gpu} set-up", set_up)
        yield from _attempt(f"{gpu} self-test", test_kernels)
        for trial in TRIALS:
            yield from _attempt(f"{gpu} {trial.name}", partial(_compare, trial, gpu))


def _compare(trial: Trial, gpu: DeviceDescriptor) -> tuple[str, bool]:
    error, seconds = trial.difference(gpu)
    agrees = error <= _TOLERANCE
    verdict = "agrees with" if agrees else "differs from"
    return f"{verdict} the CPU (relative error {error:.1e}), {1000 * seconds:.2f} ms a step", not agrees


def _attempt(subject: str, action: Callable[[], tuple[str, bool]]) -> Iterator[Finding]:
    """The action gives its result, and whether that is a fault. Warnings and tracebacks are findings too."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            finding, trace = Finding(subject, *action()), []
        except Exception as error:
            finding = Finding(subject, f"failed. {type(error).__name__}: {error}", True)
            trace = traceback.extract_tb(error.__traceback__)[-3:]
    yield finding
    yield from (Finding("  at", f"{Path(x.filename).name}:{x.lineno} in {x.name}") for x in trace)
    yield from (Finding("  warning", str(x.message)) for x in caught)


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
