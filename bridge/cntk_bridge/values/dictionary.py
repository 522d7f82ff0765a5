"""CNTKDictionary: named settings."""

from __future__ import annotations

from typing import Any


class CNTKDictionary(dict[str, Any]):
    """Settings by name, such as an initialiser's. It is a dict."""

    def Contains(self, key: str) -> bool:
        """Whether the key is present."""
        return key in self

    def Size(self) -> int:
        """The number of keys."""
        return len(self)
