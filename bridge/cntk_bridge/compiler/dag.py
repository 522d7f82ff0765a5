"""Walking the nodes of a graph, without recursion."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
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


def components(order: Sequence[T], children: Callable[[T], Iterable[T]]) -> list[list[T]]:
    """Nodes, given in postorder, as the groups that cycles join, children first."""
    parents: dict[T, list[T]] = defaultdict(list)
    for node in order:
        for child in children(node):
            parents[child].append(node)
    grouped: set[T] = set()
    groups = []
    for node in reversed(order):
        if node not in grouped:
            groups.append(
                postorder([node], lambda x: [parent for parent in parents[x] if parent not in grouped])
            )
            grouped.update(groups[-1])
    return groups[::-1]
