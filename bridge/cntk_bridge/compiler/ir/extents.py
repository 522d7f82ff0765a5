"""Axis lengths. Only the leading axis of a tensor may have a length that is found at run time."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Count:
    """A whole number known only at run time.

    The caller supplies it, unless `among` is set: then a routine counts it, among that many items,
    and finds no more than `most`.
    """

    key: Hashable
    among: tuple[Extent, ...] = ()
    most: int = 0


@dataclass(frozen=True)
class Dim:
    """An axis length that is a fixed multiple of a count."""

    count: Count
    factor: int = 1

    def __mul__(self, other: int) -> Dim:
        return Dim(self.count, self.factor * other)

    __rmul__ = __mul__


Extent = int | Dim
Shape = tuple[Extent, ...]


def factor(extent: Extent) -> int:
    """The part of a length that is known when compiling."""
    return extent.factor if isinstance(extent, Dim) else extent


def volume(shape: Iterable[Extent]) -> Extent:
    """The number of elements in a shape."""
    total: Extent = 1
    for extent in shape:
        total = extent * factor(total) if isinstance(extent, Dim) else total * extent
    return total


def fixed(shape: Iterable[Extent]) -> tuple[int, ...]:
    """Lengths that the caller knows to be plain numbers."""
    lengths = tuple(shape)
    if any(isinstance(extent, Dim) for extent in lengths):
        raise ValueError("only the leading axis may have a run-time length")
    return tuple(map(factor, lengths))


def resolve(extent: Extent, counts: Mapping[Count, int]) -> int:
    """The length for the supplied counts; for a count that a routine finds, its upper bound."""
    if not isinstance(extent, Dim):
        return extent
    count = extent.count
    if count.among and count not in counts:  # a paused run can supply one that has been found
        return min(count.most, sum(resolve(part, counts) for part in count.among)) * extent.factor
    return counts[count] * extent.factor


def ceil_div(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)
