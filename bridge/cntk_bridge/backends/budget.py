"""How much compiled code is kept for later, and the cache that keeps to that."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

# For the programs of all graphs together, and again for the plans of any one graph.
CODE_BYTES = 96 << 20

Key = TypeVar("Key", bound=Hashable)
Item = TypeVar("Item")


class BoundedCache(Generic[Key, Item]):
    """Drops what was used least recently, but never the latest item. The caller does any locking."""

    def __init__(self, size_of: Callable[[Item], int]) -> None:
        self._size_of = size_of
        self._bytes = 0
        self.items: OrderedDict[Key, Item] = OrderedDict()

    def get(self, key: Key) -> Item | None:
        if (item := self.items.get(key)) is not None:
            self.items.move_to_end(key)
        return item

    def add(self, key: Key, item: Item) -> list[Item]:
        """Add under a new key. Returns the items that had to go."""
        self.items[key] = item
        self._bytes += self._size_of(item)
        dropped = []
        while self._bytes > CODE_BYTES and len(self.items) > 1:
            dropped.append(self.remove(next(iter(self.items))))
        return dropped

    def remove(self, key: Key) -> Item:
        item = self.items.pop(key)
        self._bytes -= self._size_of(item)
        return item

    def clear(self) -> None:
        self.items.clear()
        self._bytes = 0
