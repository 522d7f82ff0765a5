"""Axis lengths. Any may be a symbolic `Size`, but only the leading one can depend on a count of samples."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from cntk_bridge.compiler.ir.symbolic import NeedsNumber, Size, symbols


@dataclass(frozen=True)
class Count:
    """A whole number known only at run time.

    The caller supplies it, unless `among` is set: then a routine counts it, among that many items,
    and finds no more than `most`.
    """

    key: Hashable
    among: tuple[Extent, ...] = ()
    most: int = 0

    def __post_init__(self) -> None:
        # Counts are looked up for every new minibatch, and their keys can be deep.
        object.__setattr__(self, "_hash", hash((self.key, self.among, self.most)))

    def __hash__(self) -> int:
        found: int = self.__dict__["_hash"]
        return found


class Free(NamedTuple):
    """The key of the count that supplies a free length."""

    number: int


@dataclass(frozen=True)
class Dim:
    """An axis length that is a multiple of a count."""

    count: Count
    factor: int = 1

    def __mul__(self, other: int) -> Dim:
        return Dim(self.count, self.factor * other)

    __rmul__ = __mul__


Extent = int | Dim
Shape = tuple[Extent, ...]


def factor(extent: Extent) -> int:
    """A length without its count of samples."""
    return extent.factor if isinstance(extent, Dim) else extent


def volume(shape: Iterable[Extent]) -> Extent:
    """The number of elements in a shape."""
    total: Extent = 1
    for extent in shape:
        total = extent * factor(total) if isinstance(extent, Dim) else total * extent
    return total


def fixed(shape: Iterable[Extent]) -> tuple[int, ...]:
    """Lengths that the caller knows not to count samples."""
    lengths = tuple(shape)
    if any(isinstance(extent, Dim) for extent in lengths):
        raise ValueError("only the leading axis may depend on a count of samples")
    return tuple(map(factor, lengths))


def is_constant(extent: Extent) -> bool:
    """Whether a length is a plain number."""
    return not isinstance(extent, Dim | Size)


def constant(extent: Extent) -> int:
    """A length as a plain number. If it is symbolic, the plan is specialised to one value of it."""
    if isinstance(n := factor(extent), Size):
        raise NeedsNumber(n)
    return n


def counts_in(extents: Iterable[Extent]) -> list[Count]:
    """All that some lengths depend on."""
    extents = list(extents)
    free = (Count(Free(number)) for number in symbols(map(factor, extents)))
    return [*dict.fromkeys(x.count for x in extents if isinstance(x, Dim)), *free]


class Counts(dict[Count, int]):
    """The values of a program's counts."""

    def __init__(self, counts: Iterable[Count], values: Iterable[float]) -> None:
        super().__init__(zip(counts, map(int, values), strict=True))
        self.free_lengths = _free_lengths(self)


def _free_lengths(counts: Mapping[Count, int]) -> dict[int, int]:
    return {count.key.number: n for count, n in counts.items() if isinstance(count.key, Free)}


def resolve(extent: Extent, counts: Mapping[Count, int]) -> int:
    """The length for the supplied counts; for a count that a routine finds, its upper bound."""
    if isinstance(extent, Size):
        return extent.at(counts.free_lengths if isinstance(counts, Counts) else _free_lengths(counts))
    if not isinstance(extent, Dim):
        return extent
    count = extent.count
    if count.among and count not in counts:  # a paused run can supply one that has been found
        return min(count.most, sum(resolve(x, counts) for x in count.among)) * resolve(extent.factor, counts)
    return counts[count] * resolve(extent.factor, counts)


def ceil_div(dividend: int, divisor: int) -> int:
    return (dividend + divisor - 1) // divisor
