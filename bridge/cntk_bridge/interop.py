"""What the .NET assembly needs from Python beyond the public API."""

import atexit
import ctypes
import io
import sys
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .values.arrays import Joined as Joined
from .version import __version__

_NUMPY_TYPES = {"Single": "float32", "Double": "float64", "Int32": "int32", "Byte": "uint8"}

# One ctypes type serves every array, because making one for each length takes longer than a small copy.
_memory_at: Callable[[int], Any] = (ctypes.c_char * sys.maxsize).from_address


def connect(assembly_version: str, embedded: bool) -> None:
    """Runs once, before any other call from .NET."""
    if assembly_version != __version__:
        raise RuntimeError(f"it has version {__version__}, and the assembly needs {assembly_version}")
    # Keeps Python's lines in order with the program's own when the output is a pipe.
    if embedded and isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)


def finish() -> None:
    """Does what Python would do at exit. An embedded interpreter is never shut down."""
    atexit._run_exitfuncs()
    for stream in (sys.stdout, sys.stderr):
        if stream is not None:
            stream.flush()


def numpy_type(name: str) -> np.dtype[Any]:
    """The NumPy type for the name of a .NET one."""
    if name not in _NUMPY_TYPES:
        raise TypeError(f"The element type must be float or double, not {name}.")
    return np.dtype(_NUMPY_TYPES[name])


def view(address: int, count: int, dtype: np.dtype[Any]) -> NDArray[Any]:
    """An array over a pinned .NET array. It may be read only during a call that it is an argument of."""
    array: NDArray[Any] = np.frombuffer(_memory_at(address), dtype, count)
    return array


def flat(numbers: Any, dtype: np.dtype[Any]) -> NDArray[Any]:
    """A result as one block of memory that .NET can copy."""
    if isinstance(numbers, bytes):
        return np.frombuffer(numbers, dtype)
    return np.ascontiguousarray(numbers, dtype)


def same(target: object) -> object:
    """A second reference, which pythonnet has no public way to make."""
    return target


def are_equal(first: object, second: object) -> bool:
    """Equality for wrappers. Any of them can be a key in .NET, so mutable objects compare by identity."""
    return first is second or (
        isinstance(first, Hashable) and isinstance(second, Hashable) and first == second
    )


def hash_of(target: object) -> int:
    """The hash that goes with `are_equal`."""
    return hash(target) if isinstance(target, Hashable) else id(target)


def cause(error: BaseException) -> str:
    """The message for the .NET exception."""
    message = str(error.args[0] if isinstance(error, KeyError) and error.args else error)
    return message or type(error).__name__
