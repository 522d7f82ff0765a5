"""Turns a piece of CTF text into arrays, and says what is wrong with it."""

from __future__ import annotations

import re
from collections.abc import Sequence
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cntk_bridge.compiler.ir.dtypes import DType
from cntk_bridge.readers.ctf import kernels
from cntk_bridge.readers.ctf.scanner import FAULTS, NO_FAULT, PADDING, POWERS, Fault
from cntk_bridge.readers.samples import Data, Indices, compact, offsets_of
from cntk_bridge.values.sparse import SparseData

LONGEST_LINE = 2**27
_FIELD = re.compile(rb"[^|\r\n]*")
_TOKEN = re.compile(rb"\|?[^ \t|\r\n]{0,40}")
_HEAD = re.compile(rb"[^|\r\n]{0,40}")
_LINE = re.compile(rb"[^\r\n]*")
_ENTRY = re.compile(r"(?:([0-9]+):)?([+-]?[0-9.]+(?:[eE][+-]?[0-9]+)?)")


class Field(NamedTuple):
    """A stream as the file has it."""

    alias: str
    dimension: int
    sparse: bool
    sizing: bool = False  # whether it defines the minibatch size


class Parsed(NamedTuple):
    """Every sequence of a text, with its first fault, and each stream's valid samples and lengths."""

    ids: Indices
    faults: Indices
    data: list[Data]
    lengths: list[Indices]
    short_rows: list[int]  # where a dense stream first has too few values, or 0


def new_text(size: int) -> NDArray[np.uint8]:
    """Allocate a buffer for a text, followed by the padding that the parser needs."""
    text = np.empty(size + PADDING, np.uint8)
    text[size:] = ord("\n")
    return text


class Split(NamedTuple):
    """Where the fields of declared streams are, and the sequences that own them."""

    marks: int  # a bound on the number of sparse entries
    streams: Indices
    begins: Indices
    owners: Indices
    lines: Indices
    ids: Indices
    line_starts: Indices
    faults: Indices


def split_text(text: NDArray[np.uint8], fields: Sequence[Field], use_ids: bool) -> Split:
    """Find the fields of whole lines, held in an array from `new_text`."""
    size = len(text) - PADDING
    counts = np.zeros(2, np.int64)
    kernels.count_marks()(text, size, counts)
    marks = int(counts[0])
    aliases = [field.alias.encode() for field in fields]
    names = (
        np.frombuffer(b"".join(aliases), np.uint8),
        offsets_of(np.array([len(alias) for alias in aliases])),
    )
    found = [np.empty(marks, np.int64) for _ in range(7)]
    kernels.split_fields()(text, size, use_ids, LONGEST_LINE, len(fields), *names, *found, counts)
    field_count, sequence_count = counts
    by_field = [array[:field_count] for array in found[:4]]
    by_sequence = [array[:sequence_count] for array in found[4:]]
    return Split(marks, *by_field, *by_sequence)


def count(text: NDArray[np.uint8], fields: Sequence[Field], use_ids: bool) -> tuple[int, int]:
    """The sequences and samples of a text, without reading its numbers."""
    split = split_text(text, fields, use_ids)
    sizing = [stream for stream, field in enumerate(fields) if field.sizing] or range(len(fields))
    lengths = [np.bincount(split.owners[split.streams == x], minlength=len(split.ids)) for x in sizing]
    sizes = np.max(lengths, axis=0)
    return int(np.count_nonzero(sizes)), int(sizes.sum())


def outline(split: Split, fields: Sequence[Field]) -> Parsed:
    """What can be known without reading a number: no data, and the faults of the text's structure."""
    split = split._replace(faults=split.faults.copy())
    lengths = []
    for stream, field in enumerate(fields):
        own = np.flatnonzero(split.streams == stream)
        if field.sizing or not any(x.sizing for x in fields):
            _note_repeats(split, own, field.sizing)
        lengths.append(np.bincount(split.owners.take(own), minlength=len(split.ids)))
    _note_absences(split, fields, lengths, True)
    return Parsed(split.ids, split.faults, [], lengths, [])


def parse(
    text: NDArray[np.uint8],
    split: Split,
    fields: Sequence[Field],
    dtype: DType,
    chosen: NDArray[np.bool_] | None = None,
) -> Parsed:
    """Parse the numbers of all the sequences, or of the chosen ones. The others get lengths of 0."""
    faults = split.faults
    streams = split.streams if chosen is None else np.where(chosen.take(split.owners), split.streams, -1)
    data = []
    lengths = []
    short_rows = []
    any_sizing = any(field.sizing for field in fields)
    for stream, field in enumerate(fields):
        own = np.flatnonzero(streams == stream)
        owners = split.owners.take(own)
        own_faults = np.full(len(own), NO_FAULT)
        values, short_row = _values(text, field, dtype, split.marks, split.begins.take(own), own_faults)
        if field.sizing or not any_sizing:
            _note_repeats(split, own, field.sizing)
        valid = own_faults == NO_FAULT
        if not valid.all():
            np.minimum.at(faults, owners, own_faults)
            values = values.select(valid) if isinstance(values, SparseData) else values[valid]
            owners = owners[valid]
        data.append(compact(values) if isinstance(values, SparseData) else values)
        short_rows.append(short_row)
        lengths.append(np.bincount(owners, minlength=len(faults)))
    _note_absences(split, fields, lengths, True if chosen is None else chosen)
    return Parsed(split.ids, faults, data, lengths, short_rows)


def _note_absences(
    split: Split, fields: Sequence[Field], lengths: Sequence[Indices], chosen: NDArray[np.bool_] | bool
) -> None:
    faults = split.faults
    # As in CNTK, a sequence without the stream that defines the size is left out, and is no error.
    wanted = next((length > 0 for field, length in zip(fields, lengths, strict=True) if field.sizing), chosen)
    for length in lengths:
        absent = np.flatnonzero((length == 0) & (faults == NO_FAULT) & wanted)
        faults[absent] = split.line_starts[absent] * FAULTS + Fault.ABSENT


def _note_repeats(split: Split, own: Indices, sizing: bool) -> None:
    """A stream may come twice on a line, unless that makes it longer than its sequence has lines."""
    lines = split.lines.take(own)
    repeats = own[1:][lines[1:] == lines[:-1]]
    if len(repeats) and not sizing:
        firsts = np.flatnonzero(np.diff(split.lines, prepend=-1))
        samples, line_counts = (np.bincount(split.owners[x], minlength=len(split.ids)) for x in (own, firsts))
        repeats = repeats[(samples > line_counts)[split.owners[repeats]]]
    np.minimum.at(split.faults, split.owners[repeats], (split.begins[repeats] - 1) * FAULTS + Fault.REPEATED)


def _values(
    text: NDArray[np.uint8], field: Field, dtype: DType, marks: int, begins: Indices, faults: Indices
) -> tuple[Data, int]:
    """Parse one stream's fields. Also return where its first short dense row is, or 0."""
    counts = np.zeros(2, np.int64)
    samples = len(begins)
    values = np.empty(marks if field.sparse else (samples, field.dimension), dtype)
    arguments = text, samples, field.dimension, POWERS, values, begins, faults, counts
    if not field.sparse:
        kernels.read_dense(dtype)(*arguments)
        if counts[0]:
            for sample in np.flatnonzero(np.isnan(values).any(axis=1) & (faults == NO_FAULT)):
                _reparse_exactly(text, int(begins[sample]), values[sample])
        return values, int(counts[1])
    rows, columns = np.empty(marks, np.int32), np.empty(marks, np.int32)
    kernels.read_sparse(dtype)(*arguments, rows, columns)
    for array in values, rows, columns:
        array.resize(counts[1], refcheck=False)
    if counts[0]:
        for sample in np.unique(columns[np.isnan(values) & (faults[columns] == NO_FAULT)]):
            run = slice(*columns.searchsorted(np.array([sample, sample + 1], np.int32)))
            _reparse_exactly(text, int(begins[sample]), values[run], rows[run])
    if ((rows[1:] <= rows[:-1]) & (columns[1:] == columns[:-1])).any():
        return SparseData.from_entries(field.dimension, samples, rows, columns, values), 0
    return SparseData(field.dimension, samples, values.dtype, rows, columns, values), 0


def _reparse_exactly(
    text: NDArray[np.uint8], begin: int, values: NDArray[Any], rows: NDArray[Any] | None = None
) -> None:
    """Parse a field in exact arithmetic. The kernel gives NaN for a number too near a rounding tie."""
    for place, (index, number) in enumerate(_ENTRY.findall(_match(_FIELD, text, begin))):
        if rows is not None:
            rows[place] = Decimal(index)
        values[place] = _nearest_float32(number)


def _nearest_float32(number: str) -> np.float32:
    near = np.float64(number)
    # Rounding twice is harmless if the first rounding, where it is inexact, is to an odd last bit.
    if near and np.isfinite(near) and near.view(np.int64) % 2 == 0:
        exact = Decimal(number)
        if exact != Decimal(near):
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
            f": expected '|' and a stream's name, after an optional id of 64 bits, found {found!r}",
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
