"""The part of printing expressions that is the same in every language."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import ChainMap
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Generic, TypeVar

from cntk_bridge.compiler.dag import postorder
from cntk_bridge.compiler.expr import Expr
from cntk_bridge.compiler.kernel import Store

Value = TypeVar("Value")


class Emitter(ABC, Generic[Value]):
    """Prints each expression once, in the outermost scope that is asked for it."""

    def __init__(self) -> None:
        self.known: ChainMap[Expr, Value] = ChainMap()

    @abstractmethod
    def emit(self, node: Expr) -> Value:
        """Print one node; `self.value` gives its arguments."""

    def value(self, node: Expr) -> Value:
        if node not in self.known:
            self.known[node] = self.emit(node)
        return self.known[node]

    @contextmanager
    def scope(self, bindings: dict[Expr, Value]) -> Iterator[None]:
        self.known = self.known.new_child(bindings)
        yield
        self.known = self.known.parents

    def hoist(self, roots: Iterable[Expr]) -> None:
        """Print now whatever under the roots needs only the variables that are already bound."""
        for node in postorder(roots, lambda node: () if node in self.known else node.args):
            if all(var in self.known for var in node.vars):
                self.value(node)

    def forward(self, store: Store, value: Value) -> None:
        """Let later loads in this scope take a stored value without reading it back."""
        if store.buffer.kind == "temporary" and not store.add and not store.guard:
            self.known[loaded(store)] = value


def loaded(store: Store) -> Expr:
    """The load of what a store writes."""
    return Expr("load", (store.index,), store.buffer.dtype, store.buffer)
