"""Compiles LLVM assembly to object code, on several threads at once."""

from __future__ import annotations

import ctypes
from functools import cache
from typing import Any

import llvmlite.binding as llvm
from llvmlite.binding import ffi


@cache
def _unlocked(name: str) -> Any:
    """One of llvmlite's functions, without the lock that it takes for every call.

    LLVM needs none between threads that share no context, target machine or pass manager.
    """
    locked = getattr(ffi.lib, name)
    function = ctypes.CDLL(ffi.lib._name, handle=ffi.lib._handle)[name]
    function.argtypes, function.restype = locked.argtypes, locked.restype
    return function


class ObjectCompiler:
    """One thread at a time may use it."""

    def __init__(self, machine: llvm.TargetMachine) -> None:
        self._machine = machine
        self._head = f'target triple = "{machine.triple}"\ntarget datalayout = "{machine.target_data}"\n'
        # The code generator has already vectorised and hoisted, so a short pipeline is enough. It is made
        # once, because llvmlite never frees one.
        self._passes = llvm.create_new_module_pass_manager()
        self._passes.add_sroa_pass()
        self._passes.add_instruction_combine_pass()
        self._passes.add_simplify_cfg_pass()
        self._passes.add_loop_rotate_pass()
        self._options = llvm.create_pipeline_tuning_options(2)

    def compile(self, text: str) -> bytes:
        # A context keeps every constant and type that it has seen, so each module has its own.
        with llvm.create_context() as context, llvm.parse_assembly(self._head + text, context) as module:
            module.verify()
            builder = llvm.create_pass_builder(self._machine, self._options)
            _unlocked("LLVMPY_RunNewModulePassManager")(self._passes, module, builder)
            with ffi.OutputString() as error:
                buffer = _unlocked("LLVMPY_TargetMachineEmitToMemory")(self._machine, module, 1, error)
                if not buffer:
                    raise RuntimeError(str(error))
        code = ctypes.string_at(ffi.lib.LLVMPY_GetBufferStart(buffer), ffi.lib.LLVMPY_GetBufferSize(buffer))
        ffi.lib.LLVMPY_DisposeMemoryBuffer(buffer)
        return code
