"""RealCntk: an object with the names of the package `cntk_bridge`, behind which CNTK does the work."""

from collections.abc import Callable
from functools import partial
from typing import Any, Self

import numpy as np

from cntk_bridge import DataType, NDShape
from tools.csharp.table import Member
from tools.record.adapters import ADAPTERS, CLASSES, NAMES, positional, to_numpy
from tools.record.answers import plain
from tools.record.connection import Connection, Remote
from tools.record.conversion import ENUMS, TYPES, Dictionary, bind, from_binding, is_a, to_binding

_CSHARP_NAMES = {binding: name for name, binding in CLASSES.items()}


def _members(kind: str | None, name: str) -> list[Member]:
    while kind in TYPES:
        if found := [x for x in TYPES[kind].members if x.name == name]:
            return found
        kind = TYPES[kind].base
    raise AttributeError(f"CNTK's C# API has no {name} here.")


def _element_type(data: Any) -> type:
    if isinstance(data, list) and data and isinstance(data[0], np.ndarray):
        data = data[0]
    return np.float64 if getattr(data, "dtype", None) == np.float64 else np.float32


def _call(
    cntk: Connection, owner: Any, name: str, members: list[Member], /, *given: Any, **named: Any
) -> Any:
    generic = name == "NDArrayView" or any(x.is_generic for x in members)
    asked = named.pop("dataType", None) if generic else None
    member, arguments = bind(cntk, members, given, named)
    originals = dict(zip(arguments, given, strict=False)) | named
    double = asked == DataType.Double if asked else np.float64 in map(_element_type, originals.values())
    key = f"{member.owner}.{name}"
    if key in ADAPTERS:
        result = ADAPTERS[key](cntk, owner, arguments | {"T": np.float64 if double else np.float32})
    elif member.kind == "ctor":
        result = cntk("", owner, *positional(arguments))
    else:
        binding_name = NAMES.get(key, name)
        target = "" if binding_name.startswith(".") else owner
        result = cntk(target, binding_name.lstrip("."), *positional(arguments))
    for filled in {"outputs", "outputsToFetch", "computedMeanAndVariances"} & set(arguments):
        originals[filled].update(zip(list(originals[filled]), arguments[filled].values(), strict=True))
    return from_binding(cntk, member.result, result)


def _member(cntk: Connection, owner: Any, kind: str, name: str) -> Any:
    members = _members(kind, name)
    call = partial(_call, cntk, owner, name, members)
    is_method = "(" in members[0].signature
    return call if is_method else call()


class _Class(type):
    """One of the C# classes, with its constructors and static members."""

    def __getattr__(cls, name: str) -> Any:
        return _member(cls._cntk, CLASSES.get(cls.__name__, cls.__name__), cls.__name__, name)

    def __call__(cls, *given: Any, **named: Any) -> Any:
        return _Class.__getattr__(cls, cls.__name__)(*given, **named)


class _Object(Remote):
    """An instance of one of the C# classes."""

    _cntk: Connection

    def __getattr__(self, name: str) -> Any:
        return _member(self._cntk, self, type(self).__name__, name)

    def __setattr__(self, name: str, value: Any) -> None:
        kind = _members(type(self).__name__, name)[0].result
        self._cntk(self, f"{name}=", to_binding(self._cntk, kind, value))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, _Object) or self._identity != other._identity:
            return False
        # A loaded model's variables keep their uids.
        return self is other or not is_a(self, "Variable") or self._cntk("", "Variable_eq", self, other)

    def __hash__(self) -> int:
        return hash(self._identity)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._identity}>"

    def __add__(self, other: Self) -> Self:
        return _member(self._cntk, "", "CNTKLib", "Plus")(self, other)

    def __mul__(self, other: Self) -> Self:
        return _member(self._cntk, "", "CNTKLib", "Times")(self, other)


class RealCntk:
    """`with RealCntk(command) as cntk: cntk.run(scenario)`; the command runs a script with CNTK."""

    NDShape = NDShape
    CNTKDictionary = Dictionary

    def __init__(self, command: str) -> None:
        self.connection = Connection(command, self._wrap)
        self._classes: dict[str, _Class] = {}

    def run(self, scenario: Callable[[Any, Any], Any]) -> Any:
        """What `scenario(api, device)` returns on CNTK's CPU."""
        self.connection.start_scenario()
        return plain(scenario(self, self.DeviceDescriptor.CPUDevice))

    def __getattr__(self, name: str) -> Any:
        if name not in TYPES:
            raise AttributeError(f"CNTK's C# API has no type {name}.")
        return ENUMS.get(name) or self._class(name)

    def _class(self, name: str) -> _Class:
        if name not in self._classes:
            base = TYPES[name].base if name in TYPES else None
            namespace: dict[str, Any] = {"_cntk": self.connection}
            if name in ("NDArrayView", "Value", "NDMask"):
                namespace["__array__"] = lambda data, dtype=None, copy=None: to_numpy(self.connection, data)
            self._classes[name] = _Class(name, (self._class(base) if base else _Object,), namespace)
        return self._classes[name]

    def _wrap(self, kind: str, number: int, identity: object) -> Remote:
        made = object.__new__(self._class(_CSHARP_NAMES.get(kind, kind)))
        vars(made).update(_number=number, _identity=identity)
        return made

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.connection.close()
