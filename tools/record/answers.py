"""What scenarios return: storing it, and comparing two of them."""

import base64
import json
import os
from collections.abc import Callable, Iterator, Mapping
from enum import Enum
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

import cntk_bridge

# The relative tolerances. In the recorded tests, rounding errors use up to about a fifth of them.
FLOAT_TOLERANCE = 5e-5
DOUBLE_TOLERANCE = 1e-11


def run_ours(scenario: Callable[[Any, Any], Any], device: cntk_bridge.DeviceDescriptor) -> Any:
    """What a scenario returns on our package, with the seeds that a new process has."""
    cntk_bridge.CNTKLib.ResetRandomSeed(0)
    return plain(scenario(cntk_bridge, device))


def plain(value: Any) -> Any:
    """A copy made of dicts, lists, arrays, numbers, strings and bytes. Views and Values become arrays."""
    if isinstance(value, Enum):
        return value.name
    if isinstance(value, np.generic):
        return value.item()
    if value is None or isinstance(value, str | bytes | Real):
        return value
    if isinstance(value, Mapping):
        return {str(key): plain(x) for key, x in value.items()}
    if isinstance(value, list | tuple):
        return [*map(plain, value)]
    if hasattr(value, "__array__"):
        return np.array(value)
    if type(value).__name__ == "Axis":
        return value.Name
    raise TypeError(f"A scenario cannot return a {type(value).__name__}.")


def differences(
    ours: Any,
    theirs: Any,
    tolerance: float | None = None,
    absolute: float | None = None,
    place: str = "answer",
) -> Iterator[str]:
    """A line for each place where two plain answers differ. NaN equals NaN, and integers must be equal.

    A number may be off by `tolerance` times its own size, or by `absolute` if that is more. By default the
    tolerance suits the array's type, and `absolute` is the tolerance times the array's median size.
    """
    if isinstance(ours, dict) and isinstance(theirs, dict) and ours.keys() == theirs.keys():
        for key in ours:
            yield from differences(ours[key], theirs[key], tolerance, absolute, f"{place}[{key!r}]")
    elif isinstance(ours, list) and isinstance(theirs, list) and len(ours) == len(theirs):
        for i, pair in enumerate(zip(ours, theirs, strict=True)):
            yield from differences(*pair, tolerance, absolute, f"{place}[{i}]")
    elif _numeric(ours) and _numeric(theirs):
        if problem := _compare(np.asarray(ours), np.asarray(theirs), tolerance, absolute):
            yield f"{place}: {problem}"
    elif _numeric(ours) or _numeric(theirs) or isinstance(ours, dict | list) or ours != theirs:
        yield f"{place}: ours is {ours!r:.300}, CNTK's is {theirs!r:.300}"


def _numeric(value: Any) -> bool:
    return isinstance(value, np.ndarray | Real)


def _allowed_errors(theirs: np.ndarray, tolerance: float | None, absolute: float | None) -> np.ndarray:
    """How far each element may be from CNTK's."""
    if tolerance is None:
        # A single number is a Python float, even if it was computed in Float.
        is_double = theirs.ndim > 0 and theirs.dtype == np.float64
        tolerance = DOUBLE_TOLERANCE if is_double else FLOAT_TOLERANCE
    sizes = np.where(np.isfinite(theirs), np.abs(theirs, dtype=float), 0)
    if absolute is None:
        # Where terms cancel, a small result keeps the rounding error of the terms. The median stands for
        # their size. The largest element would not do: a single outlier would hide errors in all the others.
        nonzero = sizes[sizes > 0]
        absolute = tolerance * np.median(nonzero) if nonzero.size else 0
    return np.maximum(tolerance * sizes, absolute)


def _compare(ours: np.ndarray, theirs: np.ndarray, tolerance: float | None, absolute: float | None) -> str:
    """What is wrong, or an empty string."""
    has_floats = "f" in (ours.dtype.kind, theirs.dtype.kind)
    if ours.shape != theirs.shape or (has_floats and ours.ndim > 0 and ours.dtype != theirs.dtype):
        return f"ours is {ours.dtype}{list(ours.shape)}, CNTK's is {theirs.dtype}{list(theirs.shape)}"
    same = ours == theirs
    if has_floats:
        with np.errstate(invalid="ignore", over="ignore"):
            close = np.abs(ours.astype(float) - theirs) <= _allowed_errors(theirs, tolerance, absolute)
        same = same | close | (np.isnan(ours) & np.isnan(theirs))
    wrong = np.flatnonzero(~same)
    if not wrong.size:
        return ""
    at = wrong[:6]
    return f"{wrong.size} of {ours.size} differ; at {at} ours are {ours.flat[at]}, CNTK's {theirs.flat[at]}"


def read(path: Path) -> dict[str, Any]:
    return json.loads(path.read_text(), object_hook=_decode) if path.exists() else {}


def write(path: Path, answers: dict[str, Any]) -> None:
    """One line for each answer, so that changes show by name."""
    lines = (
        f"{json.dumps(key)}:{json.dumps(answers[key], default=_encode, separators=(',', ':'))}"
        for key in sorted(answers)
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_suffix(f".{os.getpid()}")
    draft.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    draft.replace(path)


def _encode(value: np.ndarray | bytes) -> dict[str, Any]:
    if isinstance(value, bytes):
        return {"$": [base64.b64encode(value).decode()]}
    return {"$": [base64.b64encode(value.tobytes()).decode(), value.dtype.str, *value.shape]}


def _decode(found: dict[str, Any]) -> Any:
    if "$" not in found:
        return found
    text, *array_type = found["$"]
    data = base64.b64decode(text)
    if not array_type:
        return data
    dtype, *shape = array_type
    return np.frombuffer(data, dtype).reshape(shape)
