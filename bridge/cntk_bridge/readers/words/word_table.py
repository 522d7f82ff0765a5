"""A hash table that numbers words in order of first appearance, with no string for each occurrence."""

import secrets
from collections.abc import Callable
from functools import cache

import numpy as np
from numpy.typing import NDArray

from cntk_bridge.compiler.ir.dtypes import INT64, PTR
from cntk_bridge.jit.llvm import LlvmFunction, Memory, Val
from cntk_bridge.jit.loader import compiled

LINE_END_INDEX = -1
_FIRST_CAPACITY = 1 << 12
_PADDING = b" " * 8  # a word is read eight bytes at a time
_EACH_BYTE = 0x0101010101010101
_HIGH_BITS = 0x8080808080808080 - 2**64
_MULTIPLIER = 0x9E3779B97F4A7C15 - 2**64


class WordTable:
    """It reads text in which only spaces and line feeds stand between the words."""

    def __init__(self) -> None:
        self._seed = secrets.randbits(63)  # so that no text makes its words collide every time
        self._clear(_FIRST_CAPACITY)

    def _clear(self, capacity: int) -> None:
        # Each slot has a word's number plus 1, its first eight bytes, and where its spelling starts.
        self._slots = np.zeros((2 * capacity, 3), np.int64)
        self._spellings = np.empty(0, np.uint8)  # each is followed by a space
        self._used = np.zeros(2, np.int64)  # words, and bytes of their spellings

    def __len__(self) -> int:
        return int(self._used[0])

    def words(self) -> list[str]:
        return self._spelt().decode().split()

    def _spelt(self) -> bytes:
        return self._spellings[: self._used[1]].tobytes()

    def add(self, text: str) -> NDArray[np.int64]:
        """The number of each word, and LINE_END_INDEX for each line feed. New words get the next numbers."""
        return self._read(text.encode(), adds=True)

    def find(self, text: str) -> NDArray[np.int64]:
        """Like `add`, but unknown words are left out."""
        return self._read(text.encode(), adds=False)

    def _read(self, text: bytes, adds: bool) -> NDArray[np.int64]:
        padded = np.frombuffer(text + _PADDING, np.uint8)
        numbers = np.empty(len(text), np.int64)
        cursor = np.zeros(2, np.int64)
        while True:
            if adds and len(self._spellings) < (needed := self._used[1] + len(padded) + len(_PADDING)):
                self._spellings = np.resize(self._spellings, 2 * needed)
            table = self._slots, len(self._slots), self._seed, self._spellings, self._used
            _numbering(adds)(padded, len(text), *table, numbers, cursor)
            if cursor[0] >= len(text):
                return numbers[: cursor[1]]
            known = self._spelt()
            self._clear(2 * len(self._slots))
            self._read(known, adds=True)


@cache
def _numbering(adds: bool) -> Callable[..., None]:
    """Compile the loop that looks up each word. It stops early if the table is half full.

    Its parameters are the text, its size, the slots, their count, the seed, the spellings, the table's use,
    the numbers to fill, and a cursor that holds the positions in the text and in the numbers.
    """
    f = LlvmFunction(PTR, INT64, PTR, INT64, INT64, *[PTR] * 4)
    text, size, _, slot_count, seed, spellings = f.parameters[:6]
    slots, used, numbers, cursor = (Memory(f.parameters[i], INT64) for i in (2, 6, 7, 8))
    at, written = f.cell(cursor[0]), f.cell(cursor[1])

    def address(base: Val, offset: Val) -> Val:
        return f.define(f"getelementptr i8, {base}, {offset}", PTR)

    def eight_bytes(base: Val, offset: Val) -> Val:
        return f.define(f"load i64, {address(base, offset)}, align 1", INT64)

    def part_of_word(base: Val, offset: Val) -> tuple[Val, Val]:
        """Up to eight bytes before the next gap, padded with zeros, and a mask that is 0 if there are 8."""
        raw = eight_bytes(base, offset)
        gaps = (raw - _EACH_BYTE * (ord(" ") + 1)) & (raw ^ -1) & _HIGH_BITS  # exact in its lowest bit
        before_gap = f.select(gaps.eq(0), -1, f.define(f"lshr {(gaps - 1) & (gaps ^ -1)}, 7", INT64))
        return raw & before_gap, gaps

    def emit(number: Val | int) -> None:
        numbers[written.get()] = number
        written.set(written.get() + 1)

    def goes_on() -> Val:
        return (at.get() < size) & (used[0] * 2 < slot_count) if adds else at.get() < size

    with f.while_(goes_on):
        start = at.get()
        head, _ = part_of_word(text, start)
        mixed, end, gaps = f.cell(seed), f.cell(start), f.cell(f.const(0, INT64))
        with f.while_(lambda: gaps.get().eq(0)):
            part, found = part_of_word(text, end.get())
            product = f.define(f"mul {mixed.get() ^ part}, {_MULTIPLIER}", INT64)
            mixed.set(product ^ f.define(f"lshr {product}, 32", INT64))
            gaps.set(found)
            end.set(end.get() + (f.intrinsic("ctpop", (found - 1) & (found ^ -1)) >> 3))
        length = end.get() - start
        with f.when(length > 0):
            mixed.set(f.define(f"mul {mixed.get()}, {_MULTIPLIER}", INT64) >> 30)
            slot = f.cell((mixed.get() & (slot_count - 1)) * 3)

            def holds_another_word() -> Val:
                here = slots.offset(slot.get())
                differs = f.cell(here[1] ^ head)
                done = f.cell(f.const(8, INT64))
                with f.while_(lambda: differs.get().eq(0) & (done.get() <= length)):
                    known, _ = part_of_word(spellings, here[2] + done.get())
                    differs.set(known ^ part_of_word(text, start + done.get())[0])
                    done.set(done.get() + 8)
                return here[0].ne(0) & differs.get().ne(0)

            with f.while_(holds_another_word):
                slot.set(f.select(slot.get() + 3 < slot_count * 3, slot.get() + 3, 0))
            here = slots.offset(slot.get())
            if adds:
                with f.when(here[0].eq(0), rarely=True):
                    here[0], here[1], here[2] = used[0] + 1, head, used[1]
                    with f.loop(0, length, 8) as done:
                        target = address(spellings, used[1] + done)
                        f.line(f"store {eight_bytes(text, start + done)}, {target}, align 1")
                    f.line(f"store i8 {ord(' ')}, {address(spellings, used[1] + length)}")
                    used[0], used[1] = used[0] + 1, used[1] + length + 1
            with f.when(here[0].ne(0)):
                emit(here[0] - 1)
        with f.when((eight_bytes(text, end.get()) & 0xFF).eq(ord("\n"))):
            emit(LINE_END_INDEX)
        at.set(end.get() + 1)
    cursor[0], cursor[1] = at.get(), written.get()
    return compiled(f)
