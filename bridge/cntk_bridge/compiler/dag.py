"""Walking the nodes of a graph, without recursion."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import TypeVar

T = TypeVar("T", bound=Hashable)


def postorder(roots: Iterable[T], children: Callable[[T], Iterable[T]]) -> list[T]:
    """Every reachable node once, children first and left to right."""
    order: list[T] = []
    seen: set[T] = set()
    stack: list[tuple[T | None, Iterator[T]]] = [(None, iter(roots))]
    while stack:
        parent, rest = stack[-1]
        for node in rest:
            if node not in seen:
                seen.add(node)
                stack.append((node, iter(children(node))))
                break
        else:
            stack.pop()
            if parent is not None:
                order.append(parent)
    return order
