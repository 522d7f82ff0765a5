"""Compiles a schedule's kernels to machine code. It needs NVRTC, but no GPU."""

from __future__ import annotations

import ctypes
from collections.abc import Iterable
from functools import cache
from importlib.resources import files

from cuda.pathfinder import load_nvidia_dynamic_lib

from cntk_bridge.backends.cuda.codegen import generate_kernel
from cntk_bridge.backends.cuda.launch import CublasCall, Launch, TimeLoop
from cntk_bridge.backends.cuda.routines import ROUTINES
from cntk_bridge.compiler.ir.kernel import Kernel, Repeat, Schedule
from cntk_bridge.jit.cache import cached, digest


def launches(schedule: Schedule | Repeat) -> list[Launch | CublasCall | TimeLoop]:
    work: list[Launch | CublasCall | TimeLoop] = []
    for step in schedule.steps:
        if isinstance(step, Kernel):
            work.append(generate_kernel(step))
        elif step.body:
            work.append(TimeLoop(step.operands[0], step.body, launches(step.body)))
        else:
            work += ROUTINES[type(step.routine)](step)
    return work


def unnested(work: Iterable[Launch | CublasCall | TimeLoop]) -> list[Launch | CublasCall]:
    return [y for x in work for y in (unnested(x.work) if isinstance(x, TimeLoop) else [x])]


def module_source(work: Iterable[Launch | CublasCall | TimeLoop]) -> str:
    prelude = files(__package__).joinpath("prelude.cuh").read_text("utf-8")
    return "\n".join([prelude, *dict.fromkeys(x.source for x in unnested(work) if isinstance(x, Launch))])


@cache
def library(name: str) -> ctypes.CDLL:
    """An NVIDIA library, from its wheel or from the installed toolkit."""
    return ctypes.CDLL(load_nvidia_dynamic_lib(name).abs_path)


def compile_module(source: str, capability: str) -> bytes:
    """Machine code for a compute capability such as "90"; PTX if the GPU is newer than NVRTC."""
    nvrtc = library("nvrtc")
    major = ctypes.c_int()
    minor = ctypes.c_int()
    nvrtc.nvrtcVersion(ctypes.byref(major), ctypes.byref(minor))
    key = "c" + digest(f"{major.value}.{minor.value}", capability, source)
    return cached(key, lambda: _compile(nvrtc, source, capability))


def _architecture(nvrtc: ctypes.CDLL, capability: int) -> str:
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


def _compile(nvrtc: ctypes.CDLL, source: str, capability: str) -> bytes:
    program = ctypes.c_void_p()
    architecture = _architecture(nvrtc, int(capability))

    def fetch(what: str) -> bytes:
        size = ctypes.c_size_t()
        nvrtc[f"nvrtcGet{what}Size"](program, ctypes.byref(size))
        content = ctypes.create_string_buffer(size.value)
        nvrtc[f"nvrtcGet{what}"](program, content)
        return content.raw

    options = [f"--gpu-architecture={architecture}".encode(), b"--std=c++17", b"--disable-warnings"]
    status = nvrtc.nvrtcCreateProgram(ctypes.byref(program), source.encode(), b"step.cu", 0, None, None)
    try:
        if status or nvrtc.nvrtcCompileProgram(
            program, len(options), (ctypes.c_char_p * len(options))(*options)
        ):
            raise RuntimeError(f"NVRTC could not compile for {architecture}: {fetch('ProgramLog').decode()}")
        return fetch("CUBIN" if architecture.startswith("sm_") else "PTX")
    finally:
        nvrtc.nvrtcDestroyProgram(ctypes.byref(program))
