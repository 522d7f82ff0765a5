"""The part of generating code for expressions that is the same in every language."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import ChainMap
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Generic, TypeVar

from cntk_bridge.compiler.dag import postorder
from cntk_bridge.compiler.ir.expr import Expr, affine, terms
from cntk_bridge.compiler.ir.kernel import Store
from cntk_bridge.compiler.ir.opcodes import Opcode

Value = TypeVar("Value")


class Emitter(ABC, Generic[Value]):
    """Generates each expression once, in the outermost scope that is asked for it."""

    def __init__(self) -> None:
        self.known: ChainMap[Expr, Value] = ChainMap()

    @abstractmethod
    def emit(self, node: Expr) -> Value:
        """Generate one node; `self.value` gives its arguments."""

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
        """Generate now whatever under the roots needs only the variables that are already bound."""
        for node in postorder(roots, lambda node: () if node in self.known else node.args):
            if all(var in self.known for var in node.vars):
                self.value(node)
            elif node.op is Opcode.AFFINE:
                self.value(affine((x, step) for x, step in terms(node)[0].items() if x in self.known))

    def summands(self, index: Expr) -> list[tuple[Value, int]]:
        """An affine index's terms, those of outer scopes taken together if their sum was hoisted."""
        steps = terms(index)[0]
        values = {x: self.value(x) for x in steps}
        outer = dict(steps)
        for scope in self.known.maps:
            if len(outer) < 2 and 1 in outer.values():
                break
            if outer and (part := affine(outer.items())) in self.known:
                return [(self.known[part], 1), *((values[x], n) for x, n in steps.items() if x not in outer)]
            outer = {x: n for x, n in outer.items() if x not in scope}
        return [(values[x], n) for x, n in steps.items()]

    def forward(self, store: Store, value: Value) -> None:
        """Let later loads in this scope take a stored value without reading it back."""
        if store.buffer.kind == "temporary" and not store.add and not store.guard:
            self.known[loaded(store)] = value


def loaded(store: Store) -> Expr:
    """The load of what a store writes."""
    return Expr(Opcode.LOAD, (store.index,), store.buffer.dtype, store.buffer)
