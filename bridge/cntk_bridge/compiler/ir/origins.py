"""Which operation each tensor came from. It is recorded only for a profile or a diagnosis.

Equal formulas are one object, so a tensor cannot carry its origin. Whatever makes tensors out of others
reports that here, and a tensor keeps the first origin that it is given.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from enum import IntEnum
from typing import TYPE_CHECKING, NamedTuple

from cntk_bridge.compiler.dag import postorder

if TYPE_CHECKING:
    from cntk_bridge.compiler.ir.kernel import Buffer
    from cntk_bridge.compiler.ir.tensor import Tensor


class Phase(IntEnum):
    FORWARD = 0
    BACKWARD = 1
    UPDATE = 2


class Origin(NamedTuple):
    subject: Hashable  # the caller's key for an operation, or for an array that is updated
    phase: Phase


class Origins:
    """The record of one compilation. A `timed` one gives a program that pauses after each step."""

    def __init__(self, timed: bool) -> None:
        self.timed = timed
        self.of: dict[Tensor, Origin] = {}
        self.subjects: set[Hashable] = set()  # every operation, even one that made no tensor of its own
        # The tensor that is written to each buffer, and those that are read from memory on the way.
        self.written: dict[Buffer, tuple[Tensor, set[Tensor]]] = {}

    def claim(self, roots: Iterable[Tensor], origin: Origin) -> None:
        """Give an origin to the roots, and to all that they are made from, unless they have one."""
        for x in self._unclaimed(roots):
            self.of.setdefault(x, origin)

    def _unclaimed(self, roots: Iterable[Tensor]) -> list[Tensor]:
        """Those without an origin, and the first ones below them that have one."""
        return postorder(roots, lambda x: () if x in self.of else x.sources)

    def claim_update(self, old: Tensor, new: Tensor) -> None:
        """An update belongs to the operation that reads the array, or else to what it is computed from."""
        if new in self.of:
            return
        if old in self.of and not isinstance(old.attr, tuple):  # a tuple is the key of a scan's result
            self.claim([new], Origin(self.of[old].subject, Phase.UPDATE))
            return
        self.claim([new], self._of_sources(new) or Origin(old.attr, Phase.UPDATE))

    def _of_sources(self, root: Tensor) -> Origin | None:
        """Leaves and single numbers are shared too widely to say anything."""
        known = [self.of[x] for x in self._unclaimed([root]) if x in self.of and x.sources and x.size != 1]
        return known[-1] if known else None

    def claim_rest(self, roots: Iterable[Tensor]) -> None:
        """What nothing has reported goes with a tensor that uses it, or else with one that it uses."""
        for x in reversed(postorder(roots, lambda x: x.sources)):
            if origin := self.of.get(x) or self._of_sources(x):
                self.claim([x, *x.sources], origin)


_current: ContextVar[Origins | None] = ContextVar("origins", default=None)
current = _current.get


@contextmanager
def recording(origins: Origins) -> Iterator[Origins]:
    token = _current.set(origins)
    try:
        yield origins
    finally:
        _current.reset(token)


def timed() -> bool:
    return bool((origins := current()) and origins.timed)


def lowered(subject: Hashable, results: Iterable[Tensor]) -> None:
    """An operation's formula has given these results."""
    if origins := current():
        origins.subjects.add(subject)
        origins.claim(results, Origin(subject, Phase.FORWARD))


def differentiated(node: Tensor, parts: Iterable[Tensor | None]) -> None:
    """A node's rule has given these gradients."""
    if (origins := current()) and node in origins.of:
        origins.claim(filter(None, parts), Origin(origins.of[node].subject, Phase.BACKWARD))


def replaced(old: Tensor, new: Tensor) -> Tensor:
    """A pass puts `new` in the place of `old`. Returns `new`."""
    if (origins := current()) and old in origins.of:
        origins.claim([new], origins.of[old])
    return new


def updating(updates: Mapping[Tensor, Tensor]) -> None:
    """A program has these updates, some of which may be new."""
    if origins := current():
        for old, new in updates.items():
            origins.claim_update(old, new)


def staged(buffers: Mapping[Tensor, Buffer], stored: set[Tensor], updates: Mapping[Tensor, Tensor]) -> None:
    """A program, or a scan's body, has been given its buffers."""
    if origins := current():
        origins.claim_rest([*buffers, *updates.values()])
        origins.written.update((buffer, (updates.get(x, x), stored)) for x, buffer in buffers.items())
