"""Python functions behind the C interfaces of CUDA's libraries."""

import atexit
import ctypes
import gc
import inspect
import threading
import traceback
from collections import Counter

from tests.support.simulated_gpu.native import build, load

INVALID_VALUE, OUT_OF_MEMORY, NOT_READY, LAUNCH_FAILURE, CAPTURE_FAILURE = 1, 2, 600, 719, 901
# Every argument is an integer or a pointer, so one C signature serves for all.
_WORDS = range(19)
_SOURCE = f"""
typedef unsigned long long Word;
#define STUB(name, number) extern "C" Word name({", ".join(f"Word a{i}" for i in _WORDS)}) {{ \\
    const Word words[] = {{{", ".join(f"a{i}" for i in _WORDS)}}}; \\
    return dispatch ? dispatch(number, words) : 0; }}
extern "C" {{ Word (*dispatch)(int, const Word*); }}
"""

functions = {}
counts = Counter()  # of each function's calls, and of "kernels" and "bytes uploaded"
failing = {}  # function name: the status that it returns instead of working
# Faults in kernels and spoilt captures. A finaliser may be the one that is told, so they fail a test anyway.
faults = []
_message = ctypes.create_string_buffer(4000)
# The machine runs one kernel at a time, whichever thread asks.
_lock = threading.RLock()


class CudaError(Exception):
    def __init__(self, message, status=INVALID_VALUE):
        super().__init__(message)
        self.status = status


def stub(function):
    """A parameter that is annotated `int` is a C int. Any other is a pointer, a size or a handle."""
    ints = [x.annotation is int for x in inspect.signature(function).parameters.values()]
    functions[function.__name__] = function, ints
    return function


def alias(name, function):
    functions[name] = functions[function.__name__]


def put(address, value, kind=ctypes.c_uint64):
    kind.from_address(address).value = value


@stub
def cudaGetErrorString():
    return ctypes.addressof(_message)


@stub
def cuGetErrorString(status, text):
    put(text, ctypes.addressof(_message))


alias("cudaGetErrorName", cudaGetErrorString)
alias("ncclGetErrorString", cudaGetErrorString)
alias("cuGetErrorName", cuGetErrorString)


def _call(name, words):
    function, ints = functions[name]
    counts[name] += 1
    try:
        if name in failing:
            raise CudaError(f"{name} was made to fail", failing[name])
        values = (ctypes.c_int(words[i]).value if is_int else words[i] for i, is_int in enumerate(ints))
        return function(*values) or 0
    except Exception as error:
        text = str(error) if isinstance(error, CudaError) else traceback.format_exc()
        _message.value = text.encode()[-3999:]
        status = getattr(error, "status", INVALID_VALUE)
        if status == LAUNCH_FAILURE:
            faults.append(text)
        return status


def export(soname, names, missing=()):
    """Load a library of these functions. The loader gives it to whoever asks for `soname` later."""

    @ctypes.CFUNCTYPE(ctypes.c_uint64, ctypes.c_int, ctypes.POINTER(ctypes.c_uint64))
    def dispatch(number, words):
        with _lock:
            # A finaliser that waits would run later work inside the current.
            collecting = gc.isenabled()
            gc.disable()
            try:
                return _call(names[number], words)
            finally:
                if collecting:
                    gc.enable()

    lines = [f"STUB({name}, {number})" for number, name in enumerate(names)]
    lines += [f'extern "C" int {name}() {{ return {INVALID_VALUE}; }}' for name in missing]
    library = load(build(_SOURCE + "\n".join(lines), "-Wl,-Bsymbolic", f"-Wl,-soname,{soname}"))
    pointer = ctypes.c_void_p.in_dll(library, "dispatch")
    pointer.value = ctypes.cast(dispatch, ctypes.c_void_p).value
    # CuPy frees its objects while Python shuts down, when the functions can no longer run.
    atexit.register(lambda kept: setattr(pointer, "value", None), dispatch)
    return library
