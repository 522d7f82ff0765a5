"""Compiles LLVM functions for this processor and loads them into the process."""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
import llvmlite.binding as llvm
import numpy as np

from cntk_bridge.compiler.ir.dtypes import PTR
from cntk_bridge.jit import address_space
from cntk_bridge.jit.cache import cached, digest
from cntk_bridge.jit.llvm import NAME, LlvmFunction
from cntk_bridge.version import __version__

# Enough for LLVM to compile and load the largest kernel.
_LLVM_BYTES = 48 << 20


@cache
def _features() -> str:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    # SSE4a has no AVX encoding, and one such instruction among AVX ones costs hundreds of cycles.
    return str(llvm.get_host_cpu_features().flatten()).replace("+sse4a", "-sse4a")


def vector_bytes() -> int:
    return 64 if "+avx512f" in _features() else 32 if "+avx2" in _features() else 16


def accumulators() -> int:
    """How many vector registers a reduction may keep its results in."""
    many = "+avx512f" in _features() or llvm.get_process_triple().startswith(("aarch64", "arm64"))
    return (32 if many else 16) - 4


def _machine() -> llvm.TargetMachine:
    features = _features()
    triple = llvm.get_process_triple()
    target = llvm.Target.from_triple(triple)
    return target.create_target_machine(llvm.get_host_cpu_name(), features, opt=2, reloc="default", jit=True)


class _Loader:
    def __init__(self) -> None:
        address_space.require(_LLVM_BYTES, "Compiling a kernel")
        self._machine = _machine()
        self._identity = digest(
            llvmlite.__version__, llvm.get_process_triple(), llvm.get_host_cpu_name(), _features()
        )
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _machine())
        # Never freed: a helper thread may be running its code while Python exits.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._engine))
        self._addresses: dict[str, int] = {}

    def load(self, key: str, text: Callable[[], str]) -> int:
        name = "k" + digest(self._identity, key)
        if name not in self._addresses:
            address_space.require(_LLVM_BYTES, "Compiling a kernel")
            code = cached(name, lambda: self._compile(text().replace(NAME, name)))
            self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
            self._engine.finalize_object()
            self._addresses[name] = self._engine.get_function_address(name)
        return self._addresses[name]

    def _compile(self, text: str) -> bytes:
        module = llvm.parse_assembly(text)
        module.triple = self._machine.triple
        module.data_layout = str(self._machine.target_data)
        module.verify()
        # The code generator has already vectorised and hoisted, so a short pipeline is enough.
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_instruction_combine_pass()
        passes.add_simplify_cfg_pass()
        passes.add_loop_rotate_pass()
        passes.run(module, llvm.create_pass_builder(self._machine, llvm.create_pipeline_tuning_options(2)))
        return bytes(self._machine.emit_object(module))


_lock = threading.Lock()
_loader = cache(_Loader)


def load(function: LlvmFunction) -> int:
    """The address of the function's code, which stays loaded until the process ends."""
    text = function.text()
    with _lock:
        return _loader().load(text, lambda: text)


def load_cached(key: str, generate: Callable[[], LlvmFunction]) -> int:
    """The same for a function that the key determines. It is generated only if no cache has its code."""
    with _lock:
        return _loader().load(_generator_version() + key, lambda: generate().text())


@cache
def _generator_version() -> str:
    """Covers all the source that has a say in how a kernel is generated."""
    package = Path(__file__).parents[1]
    files = sorted(x for folder in ("compiler", "jit", "backends") for x in (package / folder).rglob("*.py"))
    return digest(__version__, *(x.read_text("utf-8") for x in files))


def export(name: str, address: int) -> None:
    """Let generated code call an outside function by name."""
    llvm.add_symbol(name, address)


# NumPy's ABI has an array's data pointer right after what every object starts with. `array.ctypes` is slow.
_pointer_at, _HEAD = ctypes.c_void_p.from_address, object.__basicsize__


def compiled(f: LlvmFunction) -> Callable[..., None]:
    """The function, which takes arrays or bytes for pointers and runs without the GIL."""
    types = [ctypes.c_void_p if x.dtype == PTR else ctypes.c_int64 for x in f.parameters]
    native = ctypes.CFUNCTYPE(None, *types)(load(f))

    def call(*arguments: Any) -> None:
        native(*[_pointer_at(id(x) + _HEAD) if isinstance(x, np.ndarray) else x for x in arguments])

    return call
