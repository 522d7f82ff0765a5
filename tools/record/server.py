"""Calls members of CNTK's low-level binding on request. Runs under Python 3.6, next to CNTK.

Requests and replies are pickles. CNTK's objects stay here, and travel as numbers.
"""

import importlib
import importlib.util
import io
import os
import pickle
import sys
from typing import Any

import numpy as np

# Skip the package's own start-up, which reverses shapes in texts and adds operators to the classes.
sys.modules["cntk"] = importlib.util.module_from_spec(importlib.util.find_spec("cntk"))
binding = importlib.import_module("cntk.cntk_py")

# With sharing, CNTK overwrites values that some gradients, such as Pow's, still need.
binding.disable_forward_values_sharing()

# Nothing is freed during a scenario: many results point into the object that gave them.
objects = []


class Reader(pickle.Unpickler):
    def persistent_load(self, reference: Any) -> Any:
        if isinstance(reference, int):
            return objects[reference]
        dtype, shape, data = reference
        objects.append(np.frombuffer(data, dtype).reshape(shape).copy())
        return objects[-1]


class Writer(pickle.Pickler):
    def persistent_id(self, value: Any) -> Any:
        if isinstance(value, (np.ndarray, np.generic)):
            return "array", value.dtype.str, value.shape, value.tobytes()
        if isinstance(value, binding.NDShape):
            return "tuple", value.dimensions()
        if type(value).__module__ != binding.__name__:
            return None
        objects.append(value)
        return "object", len(objects) - 1, type(value).__name__, identity(value)


def identity(value: Any) -> Any:
    """A key that all of SWIG's wrappers of one C++ object share."""
    if isinstance(value, (binding.Variable, binding.Function)):
        return value.uid()
    if isinstance(value, (binding.Axis, binding.DeviceDescriptor, binding.StreamInformation)):
        return value.as_string()
    return len(objects)


def spelling(owner: Any, name: str) -> str:
    """The binding's name for a member: it differs from C#'s in case and underscores."""
    if hasattr(owner, name):
        return name
    known = {own.replace("_", "").lower(): own for own in dir(owner)}
    plain = name.replace("_", "").lower()
    for candidate in (plain, "get" + plain):
        if candidate in known:
            return known[candidate]
    raise AttributeError("cntk_py has no " + name + " in " + getattr(owner, "__name__", type(owner).__name__))


def perform(owner: Any, name: str, arguments: Any) -> Any:
    """Call or read a member, or with `name=` set it. A string stands for the class of that name."""
    if isinstance(owner, str):
        owner = getattr(binding, owner) if owner else binding
    if name.endswith("="):
        return setattr(owner, spelling(owner, name[:-1]), *arguments)
    member = getattr(owner, spelling(owner, name))
    return member(*arguments) if callable(member) else member


def answer(request: bytes) -> bytes:
    stream = io.BytesIO()
    try:
        owner, name, arguments = Reader(io.BytesIO(request)).load()
        result = objects.clear() if name == "forget" else perform(owner, name, arguments)
        # CNTK fills in the dictionaries that name outputs.
        Writer(stream, 4).dump((None, result, [list(x.values()) for x in arguments if isinstance(x, dict)]))
    except Exception as error:
        return pickle.dumps((type(error).__name__, str(error).split("[CALL STACK]")[0].strip(), []), 4)
    return stream.getvalue()


def main() -> None:
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # CNTK prints
    while sys.stdin.buffer.peek(1):
        pickle.dump(answer(pickle.load(sys.stdin.buffer)), replies, 4)
        replies.flush()
    os._exit(0)


if __name__ == "__main__":
    main()
