"""Finds NVRTC and cuBLAS, in the major version of CUDA that CuPy was built for."""

from __future__ import annotations

import ctypes
import os
import re
import sys
from contextlib import suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, files
from pathlib import Path

from cuda.pathfinder import load_nvidia_dynamic_lib

# Each one's wheel, and the library beside it that it needs.
_WHEELS = {"nvrtc": ("nvidia-cuda-nvrtc", "nvrtc-builtins"), "cublas": ("nvidia-cublas", "cublasLt")}


def cuda_version() -> int | None:
    """The major version that CuPy needs, if it is in use."""
    cupy = sys.modules.get("cupy")
    return int(cupy.cuda.runtime.runtimeGetVersion()) // 1000 if cupy else None


def library(name: str) -> ctypes.CDLL:
    return _load(name, cuda_version())


@cache
def _load(name: str, major: int | None) -> ctypes.CDLL:
    """The usual search takes the newest that is installed, which may be too new for the driver or the GPU."""
    try:
        path = load_nvidia_dynamic_lib(name).abs_path
    except (OSError, RuntimeError) as error:
        path, problem = None, str(error).splitlines()[0]
    else:
        if major is None or _major_of(Path(path).name, name) in (major, None):
            return ctypes.CDLL(path)
        problem = f"{path} is for another version"
    for path in _in_wheel(name, major) if major else []:
        with suppress(OSError):
            found = ctypes.CDLL(path)
            if _major_of(Path(path).name, name):
                return found
    extra = f"cuda{major}" if major else "cuda12] or cntk-bridge[cuda13"
    raise RuntimeError(f"CUDA's {name} library cannot be loaded: {problem}. Install cntk-bridge[{extra}].")


def _major_of(file_name: str, name: str) -> int | None:
    """From a name such as libnvrtc.so.12, nvrtc64_120_0.dll or cublas64_12.dll."""
    found = re.match(rf"(?:lib{name}\.so\.|{name}64_)(\d\d)(?!.*\.alt)", file_name)
    return int(found[1]) if found else None


def _in_wheel(name: str, major: int) -> list[str]:
    """The file that the library needs, and then its own."""
    wheel, needed = _WHEELS[name]
    try:
        paths = [Path(str(x.locate())) for x in files(f"{wheel}-cu12" if major == 12 else wheel) or []]
    except PackageNotFoundError:
        return []
    return [os.fspath(x) for stem in (needed, name) for x in paths if _major_of(x.name, stem) == major]
