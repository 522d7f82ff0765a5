"""Writes the native code that reads characters and numbers.

The text ends in PADDING newlines. Every loop stops at a newline and none looks further ahead than that, so
no read leaves the buffer. A fault is noted for its sequence or field, as position * FAULTS + kind, and the
first is kept.
"""

from __future__ import annotations

from enum import IntEnum
from functools import reduce

import numpy as np

from cntk_bridge.compiler.ir.dtypes import BOOL, FLOAT32, FLOAT64, INT64, PTR, DType
from cntk_bridge.jit.llvm import Cell, LlvmFunction, Memory, Val

PADDING = 64
FAULTS = 16
NO_FAULT = 2**62
WIDTH = PADDING  # bytes searched at once
_EACH_BYTE = 0x0101010101010101
BLANKS = b" \t"
LINE_ENDS = b"\r\n"
FIELD_ENDS = b"|\r\n"
_EXACT_DIGITS = 18  # as many as an int64 holds
_LARGEST_EXPONENT = 400


def _power_of_ten(exponent: int) -> tuple[float, float]:
    """A quotient of two doubles, so that small negative powers are exact and large ones do not overflow."""
    if exponent > 308:
        return 1e308, 10.0 ** (308 - exponent)
    if exponent >= 0:
        return float(10**exponent), 1.0
    if exponent >= -308:
        return 1.0, float(10**-exponent)
    return 10.0 ** (exponent + 308), 1e308


POWERS = np.array([_power_of_ten(e) for e in range(-_LARGEST_EXPONENT, _LARGEST_EXPONENT + 1)])


class Fault(IntEnum):
    """What can be wrong at a place in the text."""

    LINE_START = 0
    NAME = 1
    REPEATED = 2
    NUMBER = 3
    SURPLUS = 4
    PAIR = 5
    INDEX = 6
    LONG_LINE = 7
    ABSENT = 8


class Scanner:
    """Writes a function that moves through a text, which is its first parameter."""

    def __init__(self, *parameters: DType) -> None:
        self.f = LlvmFunction(PTR, *parameters)
        self.text, *self.parameters = self.f.parameters
        self.at = self.variable()

    def variable(self, value: int = 0) -> Cell:
        return self.f.cell(self.f.const(value, INT64))

    def address(self, at: Val | None = None, text: Val | None = None) -> Val:
        return self.f.define(f"getelementptr i8, {text or self.text}, {at or self.at.get()}", PTR)

    def byte(self, at: Val | None = None, text: Val | None = None) -> Val:
        loaded = self.f.define(f"load i8, {self.address(at, text)}", INT64)
        return self.f.define(f"zext i8 {loaded.text} to i64", INT64)

    def on(self, characters: bytes) -> Val:
        byte = self.byte()
        return reduce(Val.__or__, (byte.eq(x) for x in characters))

    def on_digit(self) -> Val:
        return self.f.define(f"icmp ult {self.byte() - ord('0')}, 10", BOOL)

    def advance(self, step: Val | int = 1) -> None:
        self.at.set(self.at.get() + step)

    def accept(self, characters: bytes) -> Val:
        """Steps over one of the characters, and says whether there was one."""
        found = self.on(characters)
        self.advance(found.to(INT64))
        return found

    def skip_blanks(self) -> None:
        with self.f.while_(lambda: self.on(BLANKS)):
            self.advance()

    def on_gap(self) -> Val:
        """Whether this is a blank, a control character or a byte beyond ASCII. CNTK takes all for spacing."""
        byte = self.byte()
        return (byte <= ord(" ")) | (byte >= 128)

    def skip_gaps(self) -> None:
        with self.f.while_(lambda: self.on_gap() & (self.on(LINE_ENDS) ^ 1)):
            self.advance()

    def on_value(self) -> Val:
        """After blanks, whether the field's values go on."""
        return (self.on_gap() | self.on(b"|")) ^ 1

    def bits(self, test: str, character: int) -> Val:
        """A bit for each of the next WIDTH bytes that compares so with the character."""
        f = self.f
        kind = f"<{WIDTH} x i8>"
        block = f.define(f"load {kind}, {self.address()}, align 1", INT64).text
        found = f.define(f"icmp {test} {kind} {block}, splat (i8 {character})", BOOL, WIDTH)
        return f.define(f"bitcast {found} to i64", INT64)

    def matches(self, characters: bytes) -> Val:
        return reduce(Val.__or__, (self.bits("eq", x) for x in characters))

    def lowest_bit(self, bits: Val) -> Val:
        """Its place, or 64 if there is none."""
        return self.f.call("llvm.cttz.i64", [bits, self.f.const(0, BOOL)], bits)

    def skip_to(self, characters: bytes) -> None:
        with self.f.while_(lambda: self.matches(characters).eq(0)):
            self.advance(WIDTH)
        self.advance(self.lowest_bit(self.matches(characters)))

    def digits(self, number: Cell, most: int | None = None) -> Val:
        """Appends digits to a number, which wraps around or stays at `most`, and counts them."""
        start = self.at.get()
        self._up_to_eight_digits(number)
        with self.f.while_(self.on_digit):
            longer = number.get() * 10 + (self.byte() - ord("0"))
            number.set(longer if most is None else self.f.select(number.get() >= most // 10, most, longer))
            self.advance()
        return self.at.get() - start

    def _up_to_eight_digits(self, number: Cell) -> None:
        """Parse the digits within one 64-bit word (SWAR), as branching on each byte is often mispredicted."""
        f = self.f
        word = self._word(self.at.get())
        count = self.lowest_bit(((word + (128 - 10) * _EACH_BYTE) | word) & 128 * _EACH_BYTE) >> 3
        scale = f.const(1, INT64)
        for bit in (1, 2, 4, 8):
            scale = scale * f.select((count & bit).ne(0), f.const(10**bit, INT64), 1)
        half = 32 - count * 4  # a single shift by 64 would be undefined
        number.set(number.get() * scale + _decimal(word << half << half))
        self.advance(count)

    def _word(self, at: Val) -> Val:
        """Eight bytes, the first lowest, with each digit turned into its value."""
        return self.f.define(f"load i64, {self.address(at)}, align 1", INT64) ^ ord("0") * _EACH_BYTE

    def whole_numbers(self, row: Memory, filled: Cell, dimension: Val) -> None:
        """A SIMD fast path for short unsigned integers, such as pixels. It takes WIDTH bytes at a time."""
        f = self.f
        before = self.variable(-1)
        with f.while_(lambda: before.get() < self.at.get()):
            block = self.at.get()
            before.set(block)
            digits = self.bits("uge", ord("0")) & self.bits("ule", ord("9"))
            blanks = self.matches(BLANKS)
            # These are bit masks of the block. Parsing stops at any other byte, or a number's ninth digit.
            ninth = reduce(lambda run, shift: run & (run << shift), (1, 2, 4, 1), digits)
            others = (digits | blanks) ^ -1 | ninth
            begins = f.cell(digits & ((digits << 1) ^ -1))
            ends = f.cell(blanks & (digits << 1) & (others - 1) & (others ^ -1))
            with f.while_(lambda: ends.get().ne(0) & (filled.get() < dimension)):
                begin, end = self.lowest_bit(begins.get()), self.lowest_bit(ends.get())
                word = self._word(block + begin) << (64 - (end - begin) * 8)
                number = _decimal(word).to(row.dtype)
                row[filled.get()] = number
                filled.set(filled.get() + 1)
                self.at.set(block + end + 1)
                for bits in (begins, ends):
                    bits.set(bits.get() & (bits.get() - 1))

    def fault(self, condition: Val, faults: Memory, owner: Val, kind: Fault, at: Val) -> None:
        with self.f.when(condition):
            faults[owner] = faults[owner].min(at * FAULTS + kind)

    def number(self, powers: Memory, dtype: DType) -> tuple[Val, Val]:
        """A number, which is NaN if its rounding is too close to call, and whether it is well formed."""
        f = self.f
        mantissa = self.variable()
        exponent = self.variable()
        negative = self.on(b"-")
        with f.when(self.on(b"+-")):
            self.advance()
        start = self.at.get()
        count = f.cell(self.digits(mantissa))
        with f.when(self.on(b".")):
            self.advance()
            exponent.set(0 - self.digits(mantissa))
            count.set(count.get() - exponent.get())
        long = count.get() > _EXACT_DIGITS
        valid = f.cell(count.get() > 0)
        with f.when(long):
            self._leading_digits(start, mantissa, exponent)
        with f.when(self.on(b"eE")):
            self.advance()
            down = self.on(b"-")
            written = self.variable()
            self.accept(b"+-")
            valid.set(valid.get() & (self.digits(written, 10**12) > 0))
            exponent.set(exponent.get() + f.select(down, 0 - written.get(), written.get()))
        value = f.cell(mantissa.get().to(dtype))
        with f.when(exponent.get().ne(0) | long):
            row = (exponent.get().max(-_LARGEST_EXPONENT).min(_LARGEST_EXPONENT) + _LARGEST_EXPONENT) * 2
            near = mantissa.get().to(FLOAT64) * powers[row] / powers[row + 1]
            if dtype == FLOAT32:
                # `near` is within a few units in its last place, so both ends of this interval usually agree.
                low, high = ((near * (1 + x * 2**-49)).to(dtype) for x in (-1, 1))
                near = f.select(low.eq(high), low, np.nan)
            value.set(near)
        signed = f.select(negative, f.define(f"fneg {value.get()}", dtype), value.get())
        # A sign may begin the next number, as in columns of a fixed width.
        return signed, valid.get() & (self.on_gap() | self.on(b"|+-"))

    def _leading_digits(self, start: Val, mantissa: Cell, exponent: Cell) -> None:
        f = self.f
        fraction = self.variable()
        mantissa.set(0)
        exponent.set(0)
        with f.loop(start, self.at.get()) as at:
            byte = self.byte(at)
            with f.when(byte.ne(ord("."))):
                full = mantissa.get() >= 10 ** (_EXACT_DIGITS - 1)
                mantissa.set(f.select(full, mantissa.get(), mantissa.get() * 10 + (byte - ord("0"))))
                exponent.set(exponent.get() + full.to(INT64) - fraction.get())
            fraction.set(fraction.get() | byte.eq(ord(".")).to(INT64))

    def value(
        self, powers: Memory, dtype: DType, faults: Memory, field: Val, nan_count: Cell, token: Val
    ) -> Val:
        """Reads a number. After a fault, the scanner is at the end of the field."""
        value, valid = self.number(powers, dtype)
        with self.f.when((valid & value.eq(value)) ^ 1):
            nan_count.set(nan_count.get() + value.ne(value).to(INT64))
            self.fault(valid ^ 1, faults, field, Fault.NUMBER, token)
            with self.f.when(valid ^ 1):
                self.skip_to(FIELD_ENDS)
        return value


def _decimal(digits: Val) -> Val:
    """The number that a word of eight digits spells. Neighbours merge into twos, fours and then one."""
    for bits, mask in ((8, 0x00FF00FF00FF00FF), (16, 0x0000FFFF0000FFFF), (32, 0xFFFFFFFF)):
        digits = (digits * (10 ** (bits // 8) << bits | 1)) >> bits & mask
    return digits
