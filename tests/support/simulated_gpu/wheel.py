"""Installs the real CuPy beside the environment, and puts the stubs under it. Nothing is rebuilt."""

import ctypes
import importlib
import mmap
import os
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from tests.support.simulated_gpu import calls, cublas, modules  # noqa: F401  They define stubs.

# The oldest and the newest that pyproject.toml allows, with the packages that `import cupy` needs.
VERSIONS = {"14.3": ["cuda-bindings==12.9.*"], "14.2": []}
_BUILD = Path(__file__).parents[3] / "build"


def folder_of(version):
    folder = _BUILD / f"cupy-{version}-{sys.implementation.cache_tag}"
    if not folder.is_dir():
        _BUILD.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=_BUILD) as temporary:
            pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-compile"]
            target = Path(temporary, "packages")
            packages = [f"cupy-cuda12x=={version}.*", *VERSIONS[version]]
            done = subprocess.run([*pip, "--target", target, *packages], capture_output=True, text=True)
            if done.returncode:
                raise RuntimeError(f"CuPy {version} could not be installed:\n{done.stderr}")
            with suppress(OSError):  # another process has just done it
                target.rename(folder)
    return folder


def _address(function):
    return ctypes.cast(function, ctypes.c_void_p).value


def _repoint_capsules(library):
    """From 14.3 on, CuPy takes CUDA's functions from tables in cuda.bindings when it is imported."""
    set_pointer = ctypes.pythonapi.PyCapsule_SetPointer
    for name in ("cyruntime", "cydriver"):
        for function, capsule in importlib.import_module(f"cuda.bindings.{name}").__pyx_capi__.items():
            if function in calls.functions:
                set_pointer(ctypes.py_object(capsule), ctypes.c_void_p(_address(library[function])))


def _patch_runtime(library, folder):
    """CuPy 14.2 has its own copy of CUDA's runtime, so each function there gets a jump. Only for x86-64."""
    (path,) = folder.glob("cupy_backends/cuda/api/runtime.*.so")
    listing = subprocess.run(["nm", "--defined-only", path], capture_output=True, text=True, check=True)
    offsets = {name: int(place, 16) for place, _, name in map(str.split, listing.stdout.splitlines())}
    base = _address(ctypes.CDLL(path, os.RTLD_LAZY).PyInit_runtime) - offsets["PyInit_runtime"]
    for name, offset in offsets.items():
        if (function := name.removesuffix("_v2")) in calls.functions:
            page = ctypes.c_void_p((base + offset) // mmap.PAGESIZE * mmap.PAGESIZE)
            ctypes.CDLL(None).mprotect(page, ctypes.c_size_t(2 * mmap.PAGESIZE), 7)
            jump = b"\x49\xbb" + _address(library[function]).to_bytes(8, "little") + b"\x41\xff\xe3"
            ctypes.memmove(base + offset, jump, len(jump))


def load_cupy(version):
    """Returns the library of stubs."""
    if "cupy" in sys.modules or "cuda.bindings" in sys.modules:
        raise RuntimeError("The simulated GPU must be installed before CuPy is imported.")
    folder = folder_of(version)
    sys.path.insert(0, str(folder))
    library = calls.export("libcuda.so.1", list(calls.functions))
    if version == "14.2":
        _patch_runtime(library, folder)
    else:
        _repoint_capsules(library)
    import cupy

    def load_source(source, *options, **more):
        module = cupy.cuda.Module()
        module.load(source.encode())
        return module

    cupy.cuda.compiler._compile_module_with_cache = load_source
    return library
