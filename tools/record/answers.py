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
    ours: Any, theirs: Any, tolerance: float = 1e-4, elementwise: bool = False, place: str = "answer"
) -> Iterator[str]:
    """A line for each place where two plain answers differ. NaN equals NaN.

    The tolerance is relative to each array's largest finite number, or with `elementwise` to each number.
    """
    if isinstance(ours, dict) and isinstance(theirs, dict) and ours.keys() == theirs.keys():
        for key in ours:
            yield from differences(ours[key], theirs[key], tolerance, elementwise, f"{place}[{key!r}]")
    elif isinstance(ours, list) and isinstance(theirs, list) and len(ours) == len(theirs):
        for i, pair in enumerate(zip(ours, theirs, strict=True)):
            yield from differences(*pair, tolerance, elementwise, f"{place}[{i}]")
    elif _numeric(ours) and _numeric(theirs):
        if problem := _compare(ours, theirs, tolerance, elementwise):
            yield f"{place}: {problem}"
    elif _numeric(ours) or _numeric(theirs) or isinstance(ours, dict | list) or ours != theirs:
        yield f"{place}: ours is {ours!r:.300}, CNTK's is {theirs!r:.300}"


def _numeric(value: Any) -> bool:
    return isinstance(value, np.ndarray | Real)


def _compare(ours: Any, theirs: Any, tolerance: float, elementwise: bool) -> str:
    a, b = np.asarray(ours), np.asarray(theirs)
    if a.shape != b.shape or (a.ndim and a.dtype != b.dtype and "f" in a.dtype.kind + b.dtype.kind):
        return f"ours is {a.dtype}{list(a.shape)}, CNTK's is {b.dtype}{list(b.shape)}"
    same = a == b
    if "f" in a.dtype.kind + b.dtype.kind:
        sizes = np.where(np.isfinite(b), np.abs(b, dtype=float), 0)
        with np.errstate(invalid="ignore", over="ignore"):
            close = np.abs(a.astype(float) - b) <= tolerance * (
                sizes if elementwise else sizes.max(initial=0)
            )
        same = same | close | (np.isnan(a) & np.isnan(b))
    wrong = np.flatnonzero(~same)
    first = wrong[:6]
    return (
        f"{len(wrong)} of {a.size} differ; at {first} ours are {a.flat[first]}, CNTK's {b.flat[first]}"
        * bool(len(wrong))
    )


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
    text, *form = found["$"]
    data = base64.b64decode(text)
    return np.frombuffer(data, form[0]).reshape(form[1:]) if form else data
