"""The known-answer test that a GPU must pass before it is used. A pass is remembered in the kernel cache."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Callable, Hashable
from contextlib import suppress

import cupy
import numpy as np

from cntk_bridge.backends.base import Array
from cntk_bridge.backends.cuda import cublas, nvrtc
from cntk_bridge.backends.cuda.backend import CudaBackend, compute_capability
from cntk_bridge.backends.cuda.known_answers import known_answers
from cntk_bridge.jit.cache import cached, digest
from cntk_bridge.version import __version__

runtime = cupy.cuda.runtime
# The first size sets the capacity, so the others also test unused rows.
_SIZES = (37, 33, 35)
# cuBLAS may be told by the environment to use TF32.
_TOLERANCE = 3e-3
_NO_DEVICE = 100
# CUDA's errors for a driver that is older than the libraries, or than the code that NVRTC makes.
_OLD_DRIVER = {35, 36, 200, 209, 218, 222, 803, 804}


class _WithoutGraphs(Exception):
    """The GPU works, but only with plain launches. That is not remembered, as it may not last."""


def count_gpus() -> int:
    """Raises RuntimeError if there is a driver but it cannot be used."""
    try:
        return int(runtime.getDeviceCount())
    except runtime.CUDARuntimeError as error:
        if error.status == _NO_DEVICE or not runtime.driverGetVersion():
            return 0
        raise RuntimeError(_with_fix(error) if error.status in _OLD_DRIVER else f"{error}.") from error


def set_up(device_id: int) -> dict[str, str]:
    """All that a pass depends on. Finding it out takes none of the GPU's memory."""
    properties = runtime.getDeviceProperties(device_id)
    return {
        "Model": f"{properties['name'].decode(errors='replace')}, {properties['totalGlobalMem'] >> 20} MB",
        "compute capability": f"{compute_capability(device_id) / 10}",
        "driver": f"{_driver_release()} for CUDA {_cuda_version(runtime.driverGetVersion())}",
        "CuPy": f"{cupy.__version__} for CUDA {_cuda_version(runtime.runtimeGetVersion())}",
        "NVRTC": nvrtc.version(),
        "cuBLAS": cublas.version(),
    }


def _cuda_version(number: int) -> str:
    return f"{number // 1000}.{number % 1000 // 10}"


def _driver_release() -> str:
    """Such as 580.65. Only the management library knows it, and a container may lack that."""
    text = ctypes.create_string_buffer(b"unknown", 96)
    with suppress(OSError):
        nvml = ctypes.CDLL("nvml.dll" if sys.platform == "win32" else "libnvidia-ml.so.1")
        if not nvml.nvmlInit_v2():
            nvml.nvmlSystemGetDriverVersion(text, len(text))
            nvml.nvmlShutdown()
    return text.value.decode()


def problem_with(device_id: int, backend: Callable[[], CudaBackend]) -> str | None:
    """Why a GPU cannot be used, and the fix. Its back end is made only if it has not passed before."""

    def record_of_pass() -> bytes:
        if not run(backend()):
            raise _WithoutGraphs
        return b"passed"

    try:
        nvrtc.architecture(compute_capability(device_id))
        cached("t" + digest(__version__, *set_up(device_id).values()), record_of_pass)
    except _WithoutGraphs:
        pass
    except Exception as error:  # CuPy's errors have no common base.
        return _with_fix(error)
    return None


def _with_fix(error: Exception) -> str:
    cause = str(error).strip().rstrip(".") or type(error).__name__
    status = getattr(error, "status", None)
    if "cntk-bridge[" in cause:
        return f"{cause}."
    if isinstance(error, MemoryError) or status == 2:
        return f"It is out of memory ({cause}). End the programs that are using it; nvidia-smi lists them."
    if status in _OLD_DRIVER:
        return f"{cause}. Update the NVIDIA driver or, in the place of cuda13, install cntk-bridge[cuda12]."
    return f"Its self-test failed: {cause}. Please report what `cntk-bridge doctor --gpu` prints."


def run(backend: CudaBackend) -> bool:
    """Returns whether CUDA graphs work too, and turns them off if not. Any other failure is an exception."""
    wanted, backend.captures = backend.captures, False
    try:
        _check_arrays(backend)
        _check_kernels(backend)
    finally:
        backend.captures = wanted
    if wanted:
        try:
            _check_kernels(backend)
        except RuntimeError as error:
            backend.captures = False
            _check_kernels(backend)  # a fault in a kernel leaves the device unusable
            backend.capture_failed(error)
    return backend.captures


def _check_arrays(backend: CudaBackend) -> None:
    """CuPy compiles kernels of its own for these, for which it needs CUDA's headers."""
    single, double = backend.empty(5, np.float32), backend.empty(5, np.float64)
    backend.assign(single, 3.0)
    backend.assign(double, single)
    if backend.to_host(double).tolist() != [3] * 5:
        raise RuntimeError("CuPy's own kernels gave wrong numbers")


def _check_kernels(backend: CudaBackend) -> None:
    cases = [known_answers(rows, seed) for seed, rows in enumerate(_SIZES)]
    executable = backend.compile(cases[0].program, dict[Hashable, Array]().__getitem__, "full")
    for case in cases:
        results = map(backend.to_host, executable.run(case.counts, case.arrays))
        wrong = [
            name
            for (name, expected), result in zip(case.expected.items(), results, strict=True)
            if not np.allclose(result, expected, rtol=0, atol=_TOLERANCE * np.abs(expected).max())
        ]
        if wrong:
            raise RuntimeError(f"wrong numbers came from {', '.join(wrong)}")
