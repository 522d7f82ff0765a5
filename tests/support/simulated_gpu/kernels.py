"""CUDA C compiled for the host, and stand-ins for CuPy's Module and Function that run it."""

import ctypes
import re
import shutil
import subprocess
import tempfile
import weakref
from functools import cache
from pathlib import Path

import numpy as np

from cntk_bridge.jit.cache import cached, digest
from tests.support.simulated_gpu.streams import CUDARuntimeError, get_current_stream

COMPILER = shutil.which("g++") or shutil.which("clang++")
HERE = Path(__file__).parent
KERNEL = re.compile(r'extern "C" __global__ void __launch_bounds__\((\d+)\) (\w+)\((.*?)\)')
SHARED = re.compile(r"__shared__ ([^;]+?) (\w+)((?:\[[^;]*\])?);")
# Each declaration asks for its block's memory, which starts as NaN and counts towards the limit.
SHARED_ON_HOST = (
    r"typedef \1 \2_type\3; static char \2_key; "
    r"\2_type& \2 = *(\2_type*)shared_memory(&\2_key, sizeof(\2_type));"
)


def build(source, *options):
    """The bytes of a shared library."""
    command = [COMPILER, "-std=c++17", "-shared", "-fPIC", "-pipe", "-w", "-fno-strict-aliasing", *options]

    def run():
        with tempfile.TemporaryDirectory() as folder:
            target = Path(folder, "library.so")
            files = [f"-I{HERE}", "-o", target, "-xc++", "-"]
            done = subprocess.run([*command, *files], input=source, text=True, capture_output=True)
            if done.returncode:
                raise RuntimeError(f"The simulated GPU could not compile:\n{done.stderr[:4000]}")
            return target.read_bytes()

    return cached("s" + digest(*command, (HERE / "device.h").read_text(), source), run)


def load(code, mode=ctypes.RTLD_LOCAL):
    # The loader knows a library by its path, so the path must follow from the contents.
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, digest(code.hex()) + ".so")
        path.write_bytes(code)
        return ctypes.CDLL(str(path), mode)


@cache
def machine():
    code = build((HERE / "machine.cpp").read_text(), "-O2", "-U_FORTIFY_SOURCE", "-fcf-protection=none")
    library = load(code, ctypes.RTLD_GLOBAL)
    library.launch.restype = ctypes.c_char_p
    return library


def compile_for_host(source):
    """What `Module.load` takes in place of NVRTC's machine code."""
    lines = ['#include "device.h"', SHARED.sub(SHARED_ON_HOST, source)]
    for threads, name, parameters in KERNEL.findall(source):
        types = [x.rsplit(" ", 1)[0] for x in parameters.split(",") if x]
        arguments = ", ".join(f"({kind})words[{i}]" for i, kind in enumerate(types))
        lines.append(f'extern "C" void {name}_entry(const Word* words) {{ {name}({arguments}); }}')
        lines.append(f'extern "C" const int {name}_form[] = {{{threads}, {len(types)}}};')
    checks = "-fsanitize=alignment", "-fsanitize-undefined-trap-on-error"
    return build("\n".join(lines), "-O0", "-nostdlib", "-fno-exceptions", *checks)


class Module:
    def load(self, cubin):
        machine()
        self.library = load(cubin)

    def get_function(self, name):
        return Function(self, name)


class Function:
    def __init__(self, module, funcname):
        self.module = module
        self.name = funcname
        self.entry = module.library[f"{funcname}_entry"]
        self.max_threads, self.parameters = (ctypes.c_int * 2).in_dll(module.library, f"{funcname}_form")

    def __call__(self, grid, block, args, shared_mem=0, stream=None):
        (blocks,), (threads,) = grid, block
        if not 0 < blocks < 2**31 or not 0 < threads <= min(self.max_threads, 1024) or shared_mem:
            raise CUDARuntimeError(f"{self.name}: cannot launch {blocks} blocks of {threads} threads")
        if len(args) != self.parameters or not all(isinstance(x, np.int64 | np.uint64) for x in args):
            raise TypeError(f"{self.name} takes {self.parameters} 64-bit integers, not {args}")
        words = (ctypes.c_uint64 * len(args))(*map(int, args))

        # A queued launch must not keep its module alive, as a real one does not.
        name, entry = self.name, self.entry
        module = weakref.ref(self.module)

        def run():
            if not module():
                raise CUDARuntimeError(f"{name}: its module was unloaded before it ran")
            if problem := machine().launch(entry, words, blocks, threads):
                raise CUDARuntimeError(f"{name}: {problem.decode()}")

        (stream or get_current_stream()).enqueue(run)
