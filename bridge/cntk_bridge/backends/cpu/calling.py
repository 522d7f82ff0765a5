"""Calls a generated loop that is no part of a step, such as a reader's."""

import ctypes
from collections.abc import Callable
from typing import Any

import numpy as np

from cntk_bridge.backends.cpu import jit
from cntk_bridge.backends.cpu.ir import Function
from cntk_bridge.compiler.dtypes import PTR

# NumPy's ABI has an array's data pointer right after what every object starts with. `array.ctypes` is slow.
_pointer_at, _HEAD = ctypes.c_void_p.from_address, object.__basicsize__


def compiled(f: Function) -> Callable[..., None]:
    """The function, which takes arrays or bytes for pointers and runs without the GIL."""
    types = [ctypes.c_void_p if x.dtype == PTR else ctypes.c_int64 for x in f.parameters]
    native = ctypes.CFUNCTYPE(None, *types)(jit.load(f))

    def call(*arguments: Any) -> None:
        native(*[_pointer_at(id(x) + _HEAD) if isinstance(x, np.ndarray) else x for x in arguments])

    return call
