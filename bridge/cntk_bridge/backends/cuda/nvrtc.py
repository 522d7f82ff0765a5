"""Compiles CUDA C to machine code. It needs NVRTC, but no GPU."""

from __future__ import annotations

import ctypes

from cntk_bridge.backends.cuda import libraries
from cntk_bridge.jit.cache import cached, digest


def version() -> str:
    major, minor = ctypes.c_int(), ctypes.c_int()
    libraries.library("nvrtc").nvrtcVersion(ctypes.byref(major), ctypes.byref(minor))
    return f"{major.value}.{minor.value}"


def compile_module(source: str, capability: str) -> bytes:
    """Machine code for a compute capability such as "90"; PTX if the GPU is newer than NVRTC."""
    return cached("c" + digest(version(), capability, source), lambda: _compile(source, capability))


def architecture(capability: int) -> str:
    """NVRTC's name for what it compiles to. Raises RuntimeError if the GPU is too old for it."""
    nvrtc = libraries.library("nvrtc")
    count = ctypes.c_int()
    nvrtc.nvrtcGetNumSupportedArchs(ctypes.byref(count))
    known = (ctypes.c_int * count.value)()
    nvrtc.nvrtcGetSupportedArchs(known)
    if capability < min(known):
        raise RuntimeError(
            f"The GPU has compute capability {capability / 10}, and the installed CUDA needs "
            f"{min(known) / 10}. From 5.0 on, cntk-bridge[cuda12] serves, also with a driver for CUDA 13."
        )
    nearest = max(x for x in known if x <= capability)
    return f"sm_{nearest}" if nearest == capability else f"compute_{nearest}"


def _compile(source: str, capability: str) -> bytes:
    nvrtc = libraries.library("nvrtc")
    program = ctypes.c_void_p()
    target = architecture(int(capability))

    def fetch(what: str) -> bytes:
        size = ctypes.c_size_t()
        nvrtc[f"nvrtcGet{what}Size"](program, ctypes.byref(size))
        content = ctypes.create_string_buffer(size.value)
        nvrtc[f"nvrtcGet{what}"](program, content)
        return content.raw

    options = [f"--gpu-architecture={target}".encode(), b"--std=c++17", b"--disable-warnings"]
    status = nvrtc.nvrtcCreateProgram(ctypes.byref(program), source.encode(), b"step.cu", 0, None, None)
    try:
        if status or nvrtc.nvrtcCompileProgram(
            program, len(options), (ctypes.c_char_p * len(options))(*options)
        ):
            raise RuntimeError(f"NVRTC could not compile for {target}: {fetch('ProgramLog').decode()}")
        return fetch("CUBIN" if target.startswith("sm_") else "PTX")
    finally:
        nvrtc.nvrtcDestroyProgram(ctypes.byref(program))
