"""Turns a piece of CTF text into arrays, and says what is wrong with it."""

from __future__ import annotations

import re
from collections.abc import Sequence
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cntk_bridge.readers.ctf import kernels
from cntk_bridge.readers.ctf.scanner import FAULTS, NO_FAULT, PADDING, POWERS, Fault
from cntk_bridge.readers.samples import Data, Indices, compact, offsets_of
from cntk_bridge.values.sparse import SparseData

LONGEST_LINE = 2**27
_FIELD, _TOKEN = re.compile(rb"[^|\r\n]*"), re.compile(rb"\|?[^ \t|\r\n]{0,40}")
_HEAD, _LINE = re.compile(rb"[^|\r\n]{0,40}"), re.compile(rb"[^\r\n]*")


class Field(NamedTuple):
    """A stream as the file has it."""

    alias: str
    dimension: int
    sparse: bool


class Parsed(NamedTuple):
    """Every sequence of a text, malformed ones too, with its data and lengths in each stream."""

    ids: Indices
    faults: Indices
    data: list[Data]
    lengths: list[Indices]
    short_rows: list[int]  # where a dense stream first has too few values, or 0


def new_text(size: int) -> NDArray[np.uint8]:
    """Room for a text, followed by the padding that the parser needs."""
    text = np.empty(size + PADDING, np.uint8)
    text[size:] = ord("\n")
    return text


def parse(text: NDArray[np.uint8], fields: Sequence[Field], use_ids: bool, dtype: str) -> Parsed:
    """Parse whole lines, held in an array from `new_text`."""
    size, counts = len(text) - PADDING, np.zeros(2, np.int64)
    kernels.count_marks()(text, size, counts)
    marks = int(counts[0])
    aliases = [field.alias.encode() for field in fields]
    names = np.frombuffer(b"".join(aliases), np.uint8), offsets_of(np.array([*map(len, aliases)]))
    found = [np.empty(marks, np.int64) for _ in range(6)]
    last_lines = np.full(len(fields), -1, np.int64)
    kernels.split_fields()(text, size, use_ids, LONGEST_LINE, len(fields), *names, last_lines, *found, counts)
    kinds, begins, owners = (x[: counts[0]] for x in found[:3])
    ids, places, faults = (x[: counts[1]] for x in found[3:])
    data, lengths, short_rows = [], [], []
    for stream, field in enumerate(fields):
        own = np.flatnonzero(kinds == stream)
        sequences = owners.take(own)
        values, short_row = _values(text, field, dtype, marks, begins.take(own), sequences, faults)
        data.append(values)
        short_rows.append(short_row)
        lengths.append(np.bincount(sequences, minlength=len(ids)))
    for length in lengths:
        absent = np.flatnonzero((length == 0) & (faults == NO_FAULT))
        faults[absent] = places[absent] * FAULTS + Fault.ABSENT
    return Parsed(ids, faults, data, lengths, short_rows)


def _values(
    text: NDArray[np.uint8],
    field: Field,
    dtype: str,
    marks: int,
    begins: Indices,
    owners: Indices,
    faults: Indices,
) -> tuple[Data, int]:
    counts, samples = np.zeros(2, np.int64), len(begins)
    values = np.empty(marks if field.sparse else (samples, field.dimension), dtype)
    arguments = text, samples, field.dimension, POWERS, values, begins, owners, faults, counts
    if not field.sparse:
        kernels.read_dense(dtype)(*arguments)
        doubtful = np.flatnonzero(np.isnan(values).any(axis=1)) if counts[0] else ()
        for sample in doubtful:
            _settle(text, begins[sample], values[sample], faults[owners[sample] :])
        return values, int(counts[1])
    rows, columns = np.empty(marks, np.int32), np.empty(marks, np.int32)
    kernels.read_sparse(dtype)(*arguments, rows, columns)
    for array in values, rows, columns:
        array.resize(counts[1], refcheck=False)
    for sample in np.unique(columns[np.isnan(values)]) if counts[0] else ():
        run = slice(*columns.searchsorted(np.array([sample, sample + 1], np.int32)))
        _settle(text, begins[sample], values[run], faults[owners[sample] :], rows[run])
    if ((rows[1:] <= rows[:-1]) & (columns[1:] == columns[:-1])).any():
        return compact(SparseData.from_entries(field.dimension, samples, rows, columns, values)), 0
    return compact(SparseData(field.dimension, samples, values.dtype, rows, columns, values)), 0


def _settle(
    text: NDArray[np.uint8],
    begin: int,
    values: NDArray[Any],
    faults: Indices,
    rows: NDArray[Any] | None = None,
) -> None:
    """Read a field again in exact arithmetic, as one of its numbers is all but halfway between two floats."""
    if faults[0] != NO_FAULT:
        return
    for place, token in enumerate(_match(_FIELD, text, begin).split()):
        index, _, number = token.rpartition(":")
        if rows is not None:
            rows[place] = Decimal(index)
        values[place] = _nearest_float32(number)
        if np.isinf(values[place]):
            faults[0] = min(
                faults[0], (begin + _match(_FIELD, text, begin).index(token)) * FAULTS + Fault.RANGE
            )
            return


def _nearest_float32(number: str) -> np.float32:
    near = np.float64(number)
    # Rounding twice is harmless if the first rounding, where it is inexact, is to an odd last bit.
    if near and near.view(np.int64) % 2 == 0 and (exact := Decimal(number)) != Decimal(near):
        near = np.nextafter(near, np.inf if exact > Decimal(near) else -np.inf)
    with np.errstate(over="ignore"):
        return np.float32(near)


def _match(pattern: re.Pattern[bytes], text: NDArray[np.uint8], at: int) -> str:
    found = pattern.match(text.data, at)
    return found[0].decode(errors="replace") if found else ""


def explain(
    text: NDArray[np.uint8], fields: Sequence[Field], parsed: Parsed, sequence: int
) -> tuple[int, str]:
    """The position of a sequence's first fault, and its stream, what was expected and what was found."""
    at, kind = divmod(int(parsed.faults[sequence]), FAULTS)
    token = _match(_TOKEN, text, at)
    if "\0" in _match(_LINE, text, at):
        return at, ": expected UTF-8 text, found zero bytes, as in UTF-16 or binary data"
    if kind == Fault.LINE_START:
        found = _match(_HEAD, text, at).rstrip()
        return (
            at,
            f": expected '|' and a stream's name, after an optional id of up to 18 digits, found {found!r}",
        )
    if kind == Fault.LONG_LINE:
        return at, too_long()
    if kind == Fault.NAME:
        return at, ": expected a stream's name straight after '|', found none"
    if kind == Fault.ABSENT:
        field = next(x for x, lengths in zip(fields, parsed.lengths, strict=True) if not lengths[sequence])
        line = _match(_LINE, text, at)
        there = " ".join(re.findall(r"\|[^#\s|][^\s|]{0,40}", line, re.ASCII)[:10])
        return at, (
            f", stream '{field.alias}': expected '|{field.alias}' in the sequence that begins here, "
            f"found only {there!r} on its first line"
        )
    alias = _match(re.compile(rb"[^ \t|\r\n]*"), text, text[: at + 1].tobytes().rindex(b"|") + 1)
    field = next(x for x in fields if x.alias == alias)
    expected, found = "a number", repr(token)
    if kind == Fault.REPEATED:
        expected, found = "one sample on a line", "a second one"
    elif kind == Fault.SURPLUS:
        expected = f"at most {field.dimension} value(s)"
        found = f"{field.dimension + len(_match(_FIELD, text, at).split())}, going on with {token!r}"
    elif kind == Fault.RANGE:
        expected = "a number within the range of the stream's type"
    elif kind == Fault.INDEX:
        expected = f"an index from 0 to {field.dimension - 1}"
    elif field.sparse:
        expected = "index:value, as the stream is declared sparse"
    elif ":" in token:
        expected = "a number, as the stream is declared dense"
    if "," in token:
        found += " (decimals take a point, and values are separated by spaces)"
    return at, f", stream '{alias}': expected {expected}, found {found}"


def too_long() -> str:
    """What is wrong with a line beyond the limit."""
    return f": expected a line of at most {LONGEST_LINE} bytes, found a longer one"
