"""The native loops of the CTF parser.

The text ends in PADDING newlines. Every loop stops at a newline and none looks further ahead than that, so
no read leaves the buffer. A fault is noted for its sequence, as position * FAULTS + kind; the first is kept.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from enum import IntEnum
from functools import cache, reduce
from typing import Any

import numpy as np

from cntk_bridge.backends.cpu import jit
from cntk_bridge.backends.cpu.ir import Cell, Function, Memory, Val

PADDING = 64
FAULTS = 16
NO_FAULT = 2**62
LARGEST_ID = 10**18 - 1
_WIDTH = 32  # bytes searched at once
_BLANKS, _LINE_ENDS, _FIELD_ENDS = b" \t", b"\r\n", b"|\r\n"
_EXACT_DIGITS = 18  # as many as an int64 holds
_LARGEST_EXPONENT = 400
# Longer sparse rows are sorted afterwards, as sorting by insertion would take quadratic time.
_SHORT_ROW = 256

# 10^e as a quotient of two doubles, so that small negative powers are exact and large ones do not overflow.
POWERS = np.array(
    [
        [float(10**e), 1.0] if 0 <= e <= 308 else [1e308, 10.0 ** (308 - e)] if e > 0
        else [1.0, float(10**-e)] if e >= -308 else [10.0 ** (e + 308), 1e308]
        for e in range(-_LARGEST_EXPONENT, _LARGEST_EXPONENT + 1)
    ]
)  # fmt: skip


class Fault(IntEnum):
    """What can be wrong at a place in the text."""

    LINE_START = 0
    NAME = 1
    REPEATED = 2
    NUMBER = 3
    RANGE = 4
    SURPLUS = 5
    PAIR = 6
    INDEX = 7
    LONG_LINE = 8
    ABSENT = 9


class _Scanner:
    """Writes a function that moves through a text, which is its first parameter."""

    def __init__(self, *parameters: str) -> None:
        self.f = Function("ptr", *parameters)
        self.text, *self.parameters = self.f.parameters
        self.at = self.variable()

    def compiled(self) -> Callable[..., None]:
        """The function, which takes arrays for pointers and runs without the GIL."""
        types = [ctypes.c_void_p if x.dtype == "ptr" else ctypes.c_int64 for x in self.f.parameters]
        native = ctypes.CFUNCTYPE(None, *types)(jit.load(self.f))

        def call(*arguments: Any) -> None:
            native(*(x.ctypes.data if isinstance(x, np.ndarray) else x for x in arguments))

        return call

    def variable(self, value: int = 0) -> Cell:
        return self.f.cell(self.f.const(value, "int64"))

    def byte(self, at: Val | None = None, text: Val | None = None) -> Val:
        address = self.f.define(f"getelementptr i8, {text or self.text}, {at or self.at.get()}", "ptr")
        loaded = self.f.define(f"load i8, {address}", "int64")
        return self.f.define(f"zext i8 {loaded.text} to i64", "int64")

    def on(self, characters: bytes) -> Val:
        byte = self.byte()
        return reduce(Val.__or__, (byte.eq(x) for x in characters))

    def on_digit(self) -> Val:
        return self.f.define(f"icmp ult {self.byte() - ord('0')}, 10", "bool")

    def advance(self, step: Val | int = 1) -> None:
        self.at.set(self.at.get() + step)

    def accept(self, characters: bytes) -> Val:
        """Steps over one of the characters, and says whether there was one."""
        found = self.on(characters)
        self.advance(found.to("int64"))
        return found

    def skip_blanks(self) -> None:
        with self.f.while_(lambda: self.on(_BLANKS)):
            self.advance()

    def matches(self, characters: bytes) -> Val:
        """A bit for each of the next _WIDTH bytes that is one of the characters."""
        f, kind = self.f, f"<{_WIDTH} x i8>"
        address = f.define(f"getelementptr i8, {self.text}, {self.at.get()}", "ptr")
        block = f.define(f"load {kind}, {address}, align 1", "int64").text
        found = (f.define(f"icmp eq {kind} {block}, splat (i8 {x})", "bool", _WIDTH) for x in characters)
        return f.define(f"bitcast {reduce(Val.__or__, found)} to i32", "int32")

    def skip_to(self, characters: bytes) -> None:
        with self.f.while_(lambda: self.matches(characters).eq(0)):
            self.advance(_WIDTH)
        found = self.matches(characters)
        self.advance(self.f.call("llvm.cttz.i32", [found, self.f.const(1, "bool")], found).to("int64"))

    def digits(self, number: Cell, most: int | None = None) -> Val:
        """Appends digits to a number, which wraps around or stays at `most`, and counts them."""
        start = self.at.get()
        with self.f.while_(self.on_digit):
            longer = number.get() * 10 + (self.byte() - ord("0"))
            number.set(longer if most is None else self.f.select(number.get() >= most // 10, most, longer))
            self.advance()
        return self.at.get() - start

    def fault(self, condition: Val, faults: Memory, sequence: Val, kind: Fault, at: Val) -> None:
        with self.f.when(condition):
            faults[sequence] = faults[sequence].min(at * FAULTS + kind)

    def number(self, powers: Memory, dtype: str) -> tuple[Val, Val]:
        """A number, which is NaN if its rounding is too close to call, and whether it is well formed."""
        f, mantissa, exponent = self.f, self.variable(), self.variable()
        negative = self.on(b"-")
        with f.when(self.on(b"+-")):
            self.advance()
        start = self.at.get()
        count = f.cell(self.digits(mantissa))
        with f.when(self.on(b".")):
            self.advance()
            exponent.set(0 - self.digits(mantissa))
            count.set(count.get() - exponent.get())
        long, valid = count.get() > _EXACT_DIGITS, f.cell(count.get() > 0)
        with f.when(long):
            self._leading_digits(start, mantissa, exponent)
        with f.when(self.on(b"eE")):
            self.advance()
            down, written = self.on(b"-"), self.variable()
            self.accept(b"+-")
            valid.set(valid.get() & (self.digits(written, 10**12) > 0))
            exponent.set(exponent.get() + f.select(down, 0 - written.get(), written.get()))
        value = f.cell(mantissa.get().to(dtype))
        with f.when(exponent.get().ne(0) | long):
            row = (exponent.get().max(-_LARGEST_EXPONENT).min(_LARGEST_EXPONENT) + _LARGEST_EXPONENT) * 2
            near = mantissa.get().to("float64") * powers[row] / powers[row + 1]
            if dtype == "float32":
                # `near` is within a few units in its last place, so both ends of this interval usually agree.
                low, high = ((near * (1 + x * 2**-49)).to(dtype) for x in (-1, 1))
                near = f.select(low.eq(high), low, np.nan)
            value.set(near)
        signed = f.select(negative, f.define(f"fneg {value.get()}", dtype), value.get())
        return signed, valid.get() & self.on(_BLANKS + _FIELD_ENDS)

    def _leading_digits(self, start: Val, mantissa: Cell, exponent: Cell) -> None:
        f, fraction = self.f, self.variable()
        mantissa.set(0)
        exponent.set(0)
        with f.loop(start, self.at.get()) as at:
            byte = self.byte(at)
            with f.when(byte.ne(ord("."))):
                full = mantissa.get() >= 10 ** (_EXACT_DIGITS - 1)
                mantissa.set(f.select(full, mantissa.get(), mantissa.get() * 10 + (byte - ord("0"))))
                exponent.set(exponent.get() + full.to("int64") - fraction.get())
            fraction.set(fraction.get() | byte.eq(ord(".")).to("int64"))

    def value(
        self, powers: Memory, dtype: str, faults: Memory, sequence: Val, doubts: Cell, token: Val
    ) -> Val:
        """Reads a number. After a fault, the scanner is at the end of the field."""
        f = self.f
        value, valid = self.number(powers, dtype)
        size = f.intrinsic("fabs", value)
        with f.when((valid & (size < np.inf)) ^ 1):
            self.fault(valid ^ 1, faults, sequence, Fault.NUMBER, token)
            self.fault(size.eq(np.inf), faults, sequence, Fault.RANGE, token)
            doubts.set(doubts.get() + size.ne(size).to("int64"))
            with f.when(valid ^ 1):
                self.skip_to(_FIELD_ENDS)
        return value


@cache
def count_marks() -> Callable[..., None]:
    """(text, size, result): a bound on the number of lines, of fields and of sparse entries."""
    s = _Scanner("int64", "ptr")
    size, result = s.parameters
    total = s.variable(1)
    with s.f.while_(lambda: s.at.get() < size):
        total.set(total.get() + s.f.intrinsic("ctpop", s.matches(_FIELD_ENDS + b":")).to("int64"))
        s.advance(_WIDTH)
    Memory(result, "int64")[0] = total.get()
    return s.compiled()


@cache
def split_fields() -> Callable[..., None]:
    """Finds the sequences, and the fields of declared streams.

    (text, size, use ids, longest line, streams, names, name offsets, each stream's last line,
    fields' streams, begins and sequences, sequences' ids, begins and faults, the two counts)
    """
    s = _Scanner(*["int64"] * 4, *["ptr"] * 10)
    f, (size, use_ids, longest, streams, names) = s.f, s.parameters[:5]
    offsets, seen, kinds, begins, owners, ids, places, faults, counts = (
        Memory(x, "int64") for x in s.parameters[5:]
    )
    fields, sequence, key, fresh = s.variable(), s.variable(-1), s.variable(-1), s.variable(1)

    def fault(condition: Val, kind: Fault, at: Val) -> None:
        s.fault(condition, faults, sequence.get(), kind, at)

    def enter_sequence(line: Val) -> None:
        with f.when(fresh.get().ne(0)):
            fresh.set(0)
            sequence.set(new := sequence.get() + 1)
            ids[new], places[new], faults[new] = key.get(), line, NO_FAULT

    with f.while_(lambda: s.at.get() < size):
        line = s.at.get()
        s.skip_blanks()
        start, number = s.at.get(), s.variable()
        with f.when(s.digits(number, LARGEST_ID + 1) > 0):
            fresh.set(fresh.get() | number.get().ne(key.get()).to("int64"))
            key.set(number.get())
            s.skip_blanks()
        fresh.set(fresh.get() | use_ids.eq(0).to("int64"))
        with f.when((s.on(_FIELD_ENDS) ^ 1) | (number.get() > LARGEST_ID)):
            enter_sequence(line)
            fault(f.const(1, "bool"), Fault.LINE_START, start)
            s.skip_to(_LINE_ENDS)
        with f.while_(lambda: s.on(b"|")):
            bar = s.at.get()
            s.advance()
            with f.when(s.on(b"#") ^ 1):
                enter_sequence(line)
                s.skip_to(_BLANKS + _FIELD_ENDS)
                length = s.at.get() - bar - 1
                fault(length.eq(0), Fault.NAME, bar)
                with f.loop(0, streams) as stream, f.when((offsets[stream + 1] - offsets[stream]).eq(length)):
                    unlike = s.variable()
                    with f.loop(0, length) as i:
                        unlike.set(unlike.get() | (s.byte(bar + i + 1) ^ s.byte(offsets[stream] + i, names)))
                    with f.when(unlike.get().eq(0)):
                        fault(seen[stream].eq(line), Fault.REPEATED, bar)
                        seen[stream], field = line, fields.get()
                        kinds[field], begins[field], owners[field] = stream, s.at.get(), sequence.get()
                        fields.set(field + 1)
            s.skip_to(_FIELD_ENDS)
        with f.when(s.at.get() - line > longest):
            enter_sequence(line)
            fault(f.const(1, "bool"), Fault.LONG_LINE, line)
        s.advance()
    counts[0], counts[1] = fields.get(), sequence.get() + 1
    return s.compiled()


@cache
def read_dense(dtype: str) -> Callable[..., None]:
    """(text, fields, dimension, powers, values, fields' begins and sequences, faults, count of NaNs)"""
    s = _Scanner("int64", "int64", *["ptr"] * 6)
    f, (fields, dimension) = s.f, s.parameters[:2]
    powers, values = Memory(s.parameters[2], "float64"), Memory(s.parameters[3], dtype)
    begins, owners, faults, result = (Memory(x, "int64") for x in s.parameters[4:])
    doubts = s.variable()
    with f.loop(0, fields) as field:
        row, filled, sequence = values.offset(field * dimension), s.variable(), owners[field]
        s.at.set(begins[field])
        s.skip_blanks()
        with f.while_(lambda: (s.on(_FIELD_ENDS) ^ 1) & (filled.get() < dimension)):
            row[filled.get()] = s.value(powers, dtype, faults, sequence, doubts, s.at.get())
            filled.set(filled.get() + 1)
            s.skip_blanks()
        s.fault(s.on(_FIELD_ENDS) ^ 1, faults, sequence, Fault.SURPLUS, s.at.get())
        with f.loop(filled.get(), dimension) as i:
            row[i] = 0
    result[0] = doubts.get()
    return s.compiled()


@cache
def read_sparse(dtype: str) -> Callable[..., None]:
    """As `read_dense`, and then the entries' rows and fields, and their count after that of NaNs."""
    s = _Scanner("int64", "int64", *["ptr"] * 8)
    f, (fields, dimension) = s.f, s.parameters[:2]
    powers, values = Memory(s.parameters[2], "float64"), Memory(s.parameters[3], dtype)
    begins, owners, faults, result = (Memory(x, "int64") for x in s.parameters[4:8])
    rows, columns = (Memory(x, "int32") for x in s.parameters[8:])
    doubts, entries = s.variable(), s.variable()
    with f.loop(0, fields) as field:
        first, sequence = entries.get(), owners[field]
        s.at.set(begins[field])
        s.skip_blanks()
        with f.while_(lambda: s.on(_FIELD_ENDS) ^ 1):
            token, index = s.at.get(), s.variable()
            paired = (s.digits(index, 10**12) > 0) & s.on(b":")
            usable = paired & (index.get() < dimension)
            with f.when(usable ^ 1):
                s.fault(paired ^ 1, faults, sequence, Fault.PAIR, token)
                s.fault(paired, faults, sequence, Fault.INDEX, token)
                s.skip_to(_FIELD_ENDS)
            with f.when(usable):
                s.advance()
                value, row = s.value(powers, dtype, faults, sequence, doubts, token), index.get().to("int32")
                entry = entries.get()
                place, lowest = f.cell(entry), f.select(entry - first < _SHORT_ROW, first, entry)
                with f.while_(lambda: (place.get() > lowest) & (rows[(place.get() - 1).max(0)] > row)):
                    place.set(before := place.get() - 1)
                    rows[before + 1], values[before + 1] = rows[before], values[before]
                rows[place.get()], values[place.get()], columns[entry] = row, value, field.to("int32")
                entries.set(entry + 1)
                s.skip_blanks()
    result[0], result[1] = doubts.get(), entries.get()
    return s.compiled()
