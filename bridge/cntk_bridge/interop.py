"""What the .NET assembly needs from Python beyond the public API."""

import atexit
import copy
import ctypes
import gc
import io
import math
import signal
import struct
import sys
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import NDArray

from cntk_bridge.api.function import Function
from cntk_bridge.api.user_function import Arrays, UserFunction
from cntk_bridge.api.variable import Variable
from cntk_bridge.files import error_text
from cntk_bridge.training import progress_writer
from cntk_bridge.training.trainer import Trainer
from cntk_bridge.values.arrays import Joined as Joined
from cntk_bridge.values.dictionary.types import CNTKDictionary, copied
from cntk_bridge.values.shape import NDShape
from cntk_bridge.values.storage import Storage
from cntk_bridge.values.types import DataType, dtype_name
from cntk_bridge.version import __version__

_NUMPY_TYPES = {"Single": "float32", "Double": "float64", "Int32": "int32", "Int64": "int64", "Byte": "uint8"}

# One ctypes type serves every array, because making one for each length takes longer than a small copy.
_memory_at: Callable[[int], Any] = (ctypes.c_char * sys.maxsize).from_address
# Keyed by address, so that views of one .NET array share a storage and plans can see that they overlap.
_borrowed: WeakValueDictionary[int, Storage] = WeakValueDictionary()


def connect(assembly_version: str, embedded: bool) -> None:
    """Runs once, before any other call from .NET."""
    if assembly_version != __version__:
        raise RuntimeError(f"it has version {__version__}, and the assembly needs {assembly_version}")
    if not embedded:
        return
    # Otherwise the modules' objects would be most of the work in each collection that the assembly asks for.
    gc.freeze()
    # Importing `signal` takes Ctrl+C wherever Python sees no handler, as on Windows and under mono.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    # Keeps Python's lines in order with the program's own when the output is a pipe.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)


def finish() -> None:
    """Does what Python would do at exit. An embedded interpreter is never shut down."""
    atexit._run_exitfuncs()
    for stream in (sys.stdout, sys.stderr):
        if stream is not None:
            stream.flush()


def address_of(function: str) -> int | None:
    """Where a function of Python's C API is."""
    return ctypes.cast(getattr(ctypes.pythonapi, function), ctypes.c_void_p).value


def numpy_type(name: str) -> np.dtype[Any]:
    """The NumPy type for the name of a .NET one."""
    if name not in _NUMPY_TYPES:
        raise TypeError(f"The element type must be float or double, not {name}.")
    return np.dtype(_NUMPY_TYPES[name])


def view(address: int, count: int, dtype: np.dtype[Any]) -> NDArray[Any]:
    """An array over a pinned .NET array. It may be read only during a call that it is an argument of."""
    array: NDArray[Any] = np.frombuffer(_memory_at(address), dtype, count)
    return array


def borrow(address: int, count: int, dtype: np.dtype[Any], pin: object) -> Storage:
    """Storage over a .NET array, which stays pinned until `pin` is destroyed."""
    storage = _borrowed.get(address)
    if storage is None or not storage.borrowed:
        memory = _memory_at(address)
        memory.pin = pin  # every NumPy array over the memory keeps it alive
        storage = _borrowed[address] = Storage.borrow(np.frombuffer(memory, dtype, count))
    return storage


def flat(numbers: Any, dtype: np.dtype[Any]) -> NDArray[Any]:
    """A result as one axis of adjacent numbers, which .NET can copy."""
    if isinstance(numbers, bytes):
        return np.frombuffer(numbers, dtype)
    return np.asarray(numbers, dtype).ravel()


def model_bytes(model: Function | Trainer) -> int:
    """Roughly the bytes that a loaded model or a new trainer keeps alive."""
    function = model.LossFunction() if isinstance(model, Trainer) else model
    return sum(4 * abs(math.prod(x.Shape)) for x in function.Inputs if x.IsParameter or x.IsConstant)


def override(writer: progress_writer.ProgressWriter, names: list[str], call: Callable[..., None]) -> None:
    """Send these methods to a C# subclass, as call(method's name, key, numbers)."""

    def forward(name: str, *arguments: Any) -> None:
        key = ""
        numbers: list[float] = []
        for argument in arguments:
            if isinstance(argument, str):
                key = argument
            elif isinstance(argument, tuple):
                numbers += map(float, argument)
            else:
                numbers.append(float(argument))
        call(name, key, numbers)

    for name in names:
        progress_writer.override(writer, name, partial(forward, name))


def same(value: object) -> object:
    """Lets .NET convert a delegate's result as it converts an argument."""
    return value


class ManagedUserFunction(UserFunction):
    """A C# UserFunction. Its passes are native calls, as a call of a delegate takes several times as long."""

    def __init__(
        self,
        name: str,
        data_type: DataType,
        needs_zeros: bool,
        infer: Callable[[list[NDShape]], Iterable[Iterable[int]]] | None,
        serialize: Callable[[str], Mapping[str, object]],
        address: int,
        rethrow: Callable[[], None],
    ) -> None:
        self._name = name
        self._data_type = data_type
        self.NeedsZeros = needs_zeros
        self._dtype = np.dtype(dtype_name(data_type))
        self._infer = infer
        self._serialize = serialize
        self._run = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_char_p)(address)
        self._rethrow = rethrow

    @property
    def OpName(self) -> str:
        return self._name

    def output_shapes(self, inputs: list[NDShape]) -> Iterable[Iterable[int]]:
        if self._infer is None:
            return super().output_shapes(inputs)
        return self._infer([NDShape(map(int, shape)) for shape in inputs])

    def Serialize(self) -> Mapping[str, object]:
        return self._serialize(self._name)

    def bind(self, method: str, groups: Sequence[Arrays]) -> Callable[[], None]:
        """The table of words is the one that UserFunction.cs and Buffers.cs read."""
        results = groups[-1]
        if results[0].dtype != self._dtype:
            raise ValueError(
                f"The user function {self._name} is for {self._data_type.name}, unlike its inputs."
            )
        words: list[int] = [method == "Backward"]
        for group in groups:
            words.append(len(group))
            for x in group:
                words += x.ctypes.data, x.size, len(x), x.ndim - 1, *x.shape[:0:-1]
        table = struct.pack(f"{len(words)}q", *words)

        def perform() -> None:
            for result in groups[-1] if self.NeedsZeros else ():  # this keeps the table's arrays alive
                result.fill(0)
            if self._run(table):
                self._rethrow()

        return perform


def apply_user_function(members: list[Any], inputs: list[Variable], name: str) -> Function:
    return ManagedUserFunction(*members).Apply(inputs, name)


def register_user_function(name: str, factory: Callable[[CNTKDictionary], list[Any] | None]) -> None:
    def make(state: CNTKDictionary) -> Any:
        members = factory(state)
        return members and ManagedUserFunction(*members)

    UserFunction.Register(name, make)


def copy_of(element: object) -> object:
    """What a vector or a map keeps of an object that C++ passed by value."""
    return copied(element) if isinstance(element, CNTKDictionary) else copy.copy(element)


def are_equal(first: object, second: object) -> bool:
    """Equality for wrappers. Any of them can be a key in .NET, so mutable objects compare by identity."""
    return first is second or (
        isinstance(first, Hashable) and isinstance(second, Hashable) and first == second
    )


def hash_of(target: object) -> int:
    """The hash that goes with `are_equal`."""
    return hash(target) if isinstance(target, Hashable) else id(target)


def message_of(error: BaseException) -> str:
    """The message for the .NET exception."""
    message = str(error.args[0] if isinstance(error, KeyError) and error.args else error_text(error))
    return message or type(error).__name__
