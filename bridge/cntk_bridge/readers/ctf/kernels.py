"""The native loops of the CTF parser: finding the fields, then reading each stream's."""

from collections.abc import Callable
from functools import cache

from cntk_bridge.compiler.ir.dtypes import BOOL, FLOAT64, INT32, INT64, PTR, DType
from cntk_bridge.jit.llvm import Memory, Val
from cntk_bridge.jit.loader import compiled
from cntk_bridge.readers.ctf.scanner import BLANKS, FIELD_ENDS, NO_FAULT, WIDTH, Fault, Scanner

ID_DIGITS = 20  # an id has 64 bits, and is kept as the int64 with the same bits
# Longer sparse rows are sorted afterwards, as sorting by insertion would take quadratic time.
_SHORT_ROW = 256


@cache
def count_marks() -> Callable[..., None]:
    """Compile `(text, size, result)`, which bounds the number of lines, fields and sparse entries."""
    s = Scanner(INT64, PTR)
    size, result = s.parameters
    total = s.variable(1)
    with s.f.while_(lambda: s.at.get() < size):
        total.set(total.get() + s.f.intrinsic("ctpop", s.matches(FIELD_ENDS + b":")))
        s.advance(WIDTH)
    Memory(result, INT64)[0] = total.get()
    return compiled(s.f)


@cache
def split_fields() -> Callable[..., None]:
    """Compile the loop that finds the sequences, and the fields (`|name ...`) of declared streams.

    Its inputs are the text, its size, whether ids are used, the longest line allowed, the number of streams,
    their names and those names' offsets. It fills in each field's stream, begin, sequence and line; each
    sequence's id, first line and fault; and the numbers of fields and sequences.
    """
    s = Scanner(*[INT64] * 4, *[PTR] * 10)
    f = s.f
    (size, use_ids, longest, streams, names) = s.parameters[:5]
    offsets, kinds, begins, owners, lines, ids, line_starts, faults, counts = (
        Memory(x, INT64) for x in s.parameters[5:]
    )
    fields = s.variable()
    sequence = s.variable(-1)
    key = s.variable(-1)
    is_new = s.variable(1)

    def fault(condition: Val, kind: Fault, at: Val) -> None:
        s.fault(condition, faults, sequence.get(), kind, at)

    def enter_sequence(line: Val) -> None:
        with f.when(is_new.get().ne(0)):
            is_new.set(0)
            new = sequence.get() + 1
            sequence.set(new)
            ids[new], line_starts[new], faults[new] = key.get(), line, NO_FAULT

    with f.while_(lambda: s.at.get() < size):
        line = s.at.get()
        s.skip_gaps()
        start = s.at.get()
        number = s.variable()
        with f.while_(lambda: s.on(b"0")):
            s.advance()
        digits = s.digits(number)
        with f.when(s.at.get() > start):
            is_new.set(is_new.get() | number.get().ne(key.get()).to(INT64))
            key.set(number.get())
            s.skip_gaps()
        is_new.set(is_new.get() | use_ids.eq(0).to(INT64))
        with f.when((s.on(FIELD_ENDS) ^ 1) | (digits > ID_DIGITS)):
            enter_sequence(line)
            fault(f.const(1, BOOL), Fault.LINE_START, start)
            s.skip_to(FIELD_ENDS)
        with f.while_(lambda: s.on(b"|")):
            bar = s.at.get()
            s.advance()
            with f.when(s.on(b"#") ^ 1):
                enter_sequence(line)
                s.skip_to(BLANKS + FIELD_ENDS)
                length = s.at.get() - bar - 1
                fault(length.eq(0), Fault.NAME, bar)
                with f.loop(0, streams) as stream, f.when((offsets[stream + 1] - offsets[stream]).eq(length)):
                    mismatch = s.variable()
                    with f.loop(0, length) as i:
                        mismatch.set(
                            mismatch.get() | (s.byte(bar + i + 1) ^ s.byte(offsets[stream] + i, names))
                        )
                    with f.when(mismatch.get().eq(0)):
                        field = fields.get()
                        lines[field] = line
                        kinds[field], begins[field], owners[field] = stream, s.at.get(), sequence.get()
                        fields.set(field + 1)
            s.skip_to(FIELD_ENDS)
        with f.when(s.at.get() - line > longest):
            enter_sequence(line)
            fault(f.const(1, BOOL), Fault.LONG_LINE, line)
        s.advance()
    counts[0], counts[1] = fields.get(), sequence.get() + 1
    return compiled(s.f)


@cache
def read_dense(dtype: DType) -> Callable[..., None]:
    """Compile the loop that parses a dense stream's fields.

    Its parameters are the text, the number of fields, the dimension, POWERS, the values to fill, the fields'
    begins and faults, and two results: the number of NaNs, and where the first short row begins.
    """
    s = Scanner(INT64, INT64, *[PTR] * 5)
    f = s.f
    (fields, dimension) = s.parameters[:2]
    powers = Memory(s.parameters[2], FLOAT64)
    values = Memory(s.parameters[3], dtype)
    begins, faults, result = (Memory(x, INT64) for x in s.parameters[4:])
    nan_count = s.variable()
    with f.loop(0, fields) as field:
        row = values.offset(field * dimension)
        filled = s.variable()
        s.at.set(begins[field])

        def another_value() -> Val:
            s.whole_numbers(row, filled, dimension)
            s.skip_blanks()
            return s.on_value() & (filled.get() < dimension)

        with f.while_(another_value):
            row[filled.get()] = s.value(powers, dtype, faults, field, nan_count, s.at.get())
            filled.set(filled.get() + 1)
        s.fault(s.on_value(), faults, field, Fault.SURPLUS, s.at.get())
        _end_field(s, faults, field)
        with f.when((filled.get() < dimension) & result[1].eq(0) & faults[field].eq(NO_FAULT)):
            result[1] = begins[field]
        with f.loop(filled.get(), dimension) as i:
            row[i] = 0
    result[0] = nan_count.get()
    return compiled(s.f)


@cache
def read_sparse(dtype: DType) -> Callable[..., None]:
    """Compile the loop that parses a sparse stream's fields.

    It has the parameters of `read_dense`, then the entries' rows and columns to fill. Its results are the
    numbers of NaNs and of entries.
    """
    s = Scanner(INT64, INT64, *[PTR] * 7)
    f = s.f
    (fields, dimension) = s.parameters[:2]
    powers = Memory(s.parameters[2], FLOAT64)
    values = Memory(s.parameters[3], dtype)
    begins, faults, result = (Memory(x, INT64) for x in s.parameters[4:7])
    rows, columns = (Memory(x, INT32) for x in s.parameters[7:])
    nan_count = s.variable()
    entries = s.variable()
    with f.loop(0, fields) as field:
        first = entries.get()
        s.at.set(begins[field])
        s.skip_blanks()
        with f.while_(s.on_value):
            token = s.at.get()
            index = s.variable()
            paired = (s.digits(index, 10**12) > 0) & s.on(b":")
            usable = paired & (index.get() < dimension)
            with f.when(usable ^ 1):
                s.fault(paired ^ 1, faults, field, Fault.PAIR, token)
                s.fault(paired, faults, field, Fault.INDEX, token)
                s.skip_to(FIELD_ENDS)
            with f.when(usable):
                s.advance()
                value = s.value(powers, dtype, faults, field, nan_count, token)
                row = index.get().to(INT32)
                entry = entries.get()
                # Insertion sort by row, within the sample.
                place = f.cell(entry)
                lowest = f.select(entry - first < _SHORT_ROW, first, entry)
                with f.while_(lambda: (place.get() > lowest) & (rows[(place.get() - 1).max(0)] > row)):
                    before = place.get() - 1
                    place.set(before)
                    rows[before + 1], values[before + 1] = rows[before], values[before]
                rows[place.get()], values[place.get()], columns[entry] = row, value, field.to(INT32)
                entries.set(entry + 1)
                s.skip_blanks()
        _end_field(s, faults, field)
    result[0], result[1] = nan_count.get(), entries.get()
    return compiled(s.f)


def _end_field(s: Scanner, faults: Memory, field: Val) -> None:
    """Only spacing may follow the values. A no-break space between two of them is thus an error."""
    at = s.at.get()
    s.skip_gaps()
    s.fault((s.on(FIELD_ENDS) ^ 1) & (s.at.get() > at), faults, field, Fault.NUMBER, at)
