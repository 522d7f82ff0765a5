"""Compiles LLVM functions for this processor and loads them into the process."""

from __future__ import annotations

import ctypes
import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import llvmlite
import llvmlite.binding as llvm
import numpy as np

from cntk_bridge.compiler.ir.dtypes import PTR
from cntk_bridge.jit import address_space
from cntk_bridge.jit.cache import cached, digest
from cntk_bridge.jit.llvm import NAME, LlvmFunction
from cntk_bridge.jit.object_code import ObjectCompiler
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


def has_bfloat16() -> bool:
    """Whether the processor multiplies pairs of bfloat16 numbers, and adds the products to floats."""
    return "+avx512bf16" in _features()


def accumulators() -> int:
    """How many vector registers a reduction may keep its results in."""
    many = "+avx512f" in _features() or llvm.get_process_triple().startswith(("aarch64", "arm64"))
    return (32 if many else 16) - 4


def _machine() -> llvm.TargetMachine:
    features = _features()
    triple = llvm.get_process_triple()
    target = llvm.Target.from_triple(triple)
    return target.create_target_machine(llvm.get_host_cpu_name(), features, opt=2, reloc="default", jit=True)


class Source(NamedTuple):
    """A function's text, which is made only if no cache has code under its key."""

    key: str
    text: Callable[[], str]


def written(function: LlvmFunction) -> Source:
    text = function.text()
    return Source(text, lambda: text)


def described(description: str, generate: Callable[[], LlvmFunction]) -> Source:
    """For a function that the description and this package's source determine."""
    return Source(_generator_version() + description, lambda: generate().text())


class Code:
    """A loaded function. Those that were loaded together are unmapped when the last is dropped."""

    def __init__(self, engine: llvm.ExecutionEngine, name: str) -> None:
        self._engine = engine
        self.address: int = engine.get_function_address(name)


class _Loader:
    def __init__(self) -> None:
        address_space.require(_LLVM_BYTES, "Compiling a kernel")
        self._idle = [ObjectCompiler(_machine())]
        self._identity = digest(
            llvmlite.__version__, llvm.get_process_triple(), llvm.get_host_cpu_name(), _features()
        )
        self._loaded: WeakValueDictionary[str, Code] = WeakValueDictionary()

    def load(self, sources: Sequence[Source], threads: int) -> list[Code]:
        names = ["k" + digest(self._identity, source.key) for source in sources]
        found = {name: code for name in names if (code := self._loaded.get(name))}
        if missing := {name: x for name, x in zip(names, sources, strict=True) if name not in found}:
            objects = _in_parallel([partial(self._object_code, *x) for x in missing.items()], threads)
            address_space.require(_LLVM_BYTES, "Loading kernels")
            engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _machine())
            for data in objects:
                engine.add_object_file(llvm.ObjectFileRef.from_data(data))
            engine.finalize_object()
            for name in missing:
                found[name] = self._loaded[name] = Code(engine, name)
        return [found[name] for name in names]

    def _object_code(self, name: str, source: Source) -> bytes:
        return cached(name, lambda: self._compile(source.text().replace(NAME, name)))

    def _compile(self, text: str) -> bytes:
        address_space.require(_LLVM_BYTES, "Compiling a kernel")
        try:
            compiler = self._idle.pop()
        except IndexError:
            compiler = ObjectCompiler(_machine())
        code = compiler.compile(text)
        self._idle.append(compiler)
        return code


def _in_parallel(tasks: Sequence[Callable[[], bytes]], threads: int) -> list[bytes]:
    """The tasks' results. The calling thread takes part, so it needs no other."""
    results = [b""] * len(tasks)
    numbers = iter(range(len(tasks)))

    def work() -> None:
        try:
            for number in numbers:
                results[number] = tasks[number]()
        finally:
            deque(numbers, maxlen=0)  # After an error or Ctrl+C, the others stop too.

    with ThreadPoolExecutor(threads, "cntk-bridge") as pool:
        helpers = []
        with suppress(RuntimeError):  # The system has no thread to give, or Python is exiting.
            for _ in range(min(threads, len(tasks)) - 1):
                helpers.append(pool.submit(work))
        work()
    for helper in helpers:
        helper.result()
    return results


_lock = threading.Lock()
_loader = cache(_Loader)


def load_all(sources: Sequence[Source], threads: int = 1) -> list[Code]:
    with _lock:
        return _loader().load(sources, 1 if address_space.is_limited() else threads)


def load(function: LlvmFunction) -> int:
    """The address of the function's code, which stays loaded until the process ends."""
    (code,) = load_all([written(function)])
    # Not even freed at exit, when another thread may be running it.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(code))
    return code.address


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
