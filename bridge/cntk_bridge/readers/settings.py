"""Reads the dictionaries that describe files and transforms, to which programs may add keys."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from cntk_bridge.values.arguments import one_of, whole_number
from cntk_bridge.values.dictionary.types import plain

LARGEST_SIZE = 2**64 - 1
_REQUIRED: Any = object()
_FLAGS = {"true": True, "t": True, "1": True, "false": False, "f": False, "0": False, "": False}


class Settings:
    """One level of such a dictionary. As in CNTK, keys ignore case and any value may be given as text."""

    def __init__(self, entries: object, place: str) -> None:
        entries = plain(entries)
        if not isinstance(entries, Mapping):
            raise ValueError(f"Expected a dictionary for {place}, not {entries!r}.")
        self.place = place
        self._entries = {key: plain(value) for key, value in entries.items()}
        self._keys = {key.lower(): key for key in entries}
        self._read: set[str] = set()
        self._children: list[Settings] = []

    def __contains__(self, key: str) -> bool:
        return key.lower() in self._keys

    def get(self, key: str, default: Any = _REQUIRED) -> Any:
        """A value as it is. Without a default, the key must be there."""
        self._read.add(key.lower())
        if key in self:
            return self._entries[self._keys[key.lower()]]
        if default is _REQUIRED:
            raise ValueError(f"The dictionary of {self.place} has no '{key}'.")
        return default

    def text(self, key: str, default: str = _REQUIRED) -> str:
        return str(self.get(key, default))

    def choice(self, key: str, choices: tuple[str, ...]) -> str:
        """One of the choices, by default the first."""
        return one_of(key, self.text(key, "") or choices[0], choices)

    def flag(self, key: str, default: bool = False) -> bool:
        value = self.get(key, default)
        if str(value).lower() not in _FLAGS:
            raise ValueError(f"{key} must be true or false, not {value!r}.")
        return _FLAGS[str(value).lower()]

    def number(self, key: str, default: float = _REQUIRED) -> float:
        return _number(key, self.get(key, default))

    def whole(self, key: str, least: int, most: int = LARGEST_SIZE, default: int = _REQUIRED) -> int:
        return whole_number(key, self.number(key, default), least, most)

    def pair(self, key: str, default: float) -> tuple[float, float]:
        """Two numbers, from a list or from text such as "0.8:1". One number stands for both."""
        value = self.get(key, default)
        parts = value if isinstance(value, list | tuple) else str(value).split(":")
        if len(parts) not in (1, 2):
            raise ValueError(f"{key} must be one number or two, not {value!r}.")
        return _number(key, parts[0]), _number(key, parts[-1])

    def streams(self) -> dict[str, Settings]:
        """The sections under "input", by stream name."""
        sections = Settings(self.get("input", {}), f"the input of {self.place}")._entries
        return {name: self._child(x, f"stream '{name}' of {self.place}") for name, x in sections.items()}

    def transforms(self) -> list[Settings]:
        """The sections under "transforms"."""
        steps = self.get("transforms")
        listed = steps if isinstance(steps, list | tuple) else [steps]
        return [self._child(x, f"transform {i} of {self.place}") for i, x in enumerate(listed, 1)]

    def _child(self, entries: object, place: str) -> Settings:
        self._children.append(Settings(entries, place))
        return self._children[-1]

    def ignore(self, *keys: str) -> None:
        """Accept keys that CNTK reads, but that change none of its results."""
        self._read.update(key.lower() for key in keys)

    def ignore_if(self, key: str, text: str) -> None:
        """Accept a key that has no effect, but only with the value that describes what happens anyway."""
        if self.text(key, text).lower() != text:
            self._read.remove(key.lower())

    def warn_of_unread(self) -> None:
        """Name each key that nothing has asked for, at this level and below."""
        for key in self._entries:
            if key.lower() not in self._read:
                warnings.warn(
                    f"The key '{key}' has no effect in the dictionary of {self.place}.", stacklevel=1
                )
        for child in self._children:
            child.warn_of_unread()


def _number(key: str, value: object) -> float:
    """An int if it is whole."""
    text = str(plain(value))
    with suppress(ValueError):
        return int(text)
    try:
        number = float(text)
    except ValueError:
        raise ValueError(f"{key} must be a number, not {value!r}.") from None
    return int(number) if number.is_integer() else number
