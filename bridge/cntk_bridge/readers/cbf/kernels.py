"""The native loops of the CBF reader. They check every count before they follow it.

A chunk has each sequence's size, and then stream after stream each sequence's data. Dense data is a count of
samples and their values. Sparse data is a count of samples, a count of entries, the entries' values, their
indices, and each sample's count of entries.
"""

from collections.abc import Callable
from functools import cache

from cntk_bridge.compiler.ir.dtypes import FLOAT64, INT32, INT64, PTR, DType
from cntk_bridge.jit.llvm import LlvmFunction, Memory, Val
from cntk_bridge.jit.loader import compiled


def _count(words: Memory, at: Val) -> Val:
    return words[at].to(INT64) & 0xFFFFFFFF


@cache
def find_sequences() -> Callable[..., None]:
    """(words, chunks, their cursors, ends and counts, words for each sample and each entry, places, result)

    Notes where one stream's sequences begin, and moves the cursors past them. A dense stream has no words for
    an entry. The result is the first sequence that overruns its chunk.
    """
    f = LlvmFunction(PTR, INT64, PTR, PTR, PTR, INT64, INT64, PTR, PTR)
    words, chunks = Memory(f.parameters[0], INT32), f.parameters[1]
    cursors, ends, counts, places, result = (Memory(f.parameters[i], INT64) for i in (2, 3, 4, 7, 8))
    per_sample, per_entry = f.parameters[5:7]
    head, sequence = per_entry.ne(0).to(INT64) + 1, f.cell(f.const(0, INT64))
    with f.loop(0, chunks) as chunk:
        at, end = f.cell(cursors[chunk]), ends[chunk]
        with f.loop(0, counts[chunk]):
            here, room = at.get(), f.cell(end - at.get() - head)
            with f.when(room.get() >= 0):
                # The samples are capped, as their product with a large dimension could overflow.
                samples = (_count(words, here).to(FLOAT64) * per_sample.to(FLOAT64)).min(2.0**60)
                room.set(room.get() - samples.to(INT64) - _count(words, here + head - 1) * per_entry)
            with f.when(room.get() < 0):
                result[0] = result[0].min(sequence.get())
            places[sequence.get()] = here
            at.set(end - room.get().max(0))
            sequence.set(sequence.get() + 1)
        cursors[chunk] = at.get()
    return compiled(f)


@cache
def read_sparse(dtype: DType) -> Callable[..., None]:
    """(words, sequences, their places, dimension, the entries' values, rows and columns, result)

    The result is the first sequence whose counts do not add up, the first with an index out of range, and
    whether any sample's indices fail to rise.
    """
    f = LlvmFunction(PTR, INT64, PTR, INT64, *[PTR] * 4)
    words, sequences, dimension = Memory(f.parameters[0], INT32), f.parameters[1], f.parameters[3]
    places, result = Memory(f.parameters[2], INT64), Memory(f.parameters[7], INT64)
    values, rows, columns = map(Memory, f.parameters[4:7], (dtype, INT32, INT32))
    first, column, unsorted = (f.cell(f.const(0, INT64)) for _ in range(3))
    with f.loop(0, sequences) as sequence:
        at = places[sequence]
        samples, entries = _count(words, at), _count(words, at + 1)
        given = Memory(words.at(at + 2), dtype)
        indices = Memory(given.at(entries), INT32)
        done, highest = f.cell(f.const(0, INT64)), f.cell(f.const(0, INT64))
        with f.loop(0, samples) as sample:
            begin, before = done.get(), f.cell(f.const(-1, INT64))
            done.set(begin + _count(indices, entries + sample))
            with f.loop(begin, done.get().min(entries)) as entry:
                row, place = _count(indices, entry), first.get() + entry
                values[place], rows[place] = given[entry], row.to(INT32)
                columns[place] = column.get().to(INT32)
                unsorted.set(unsorted.get() | (row <= before.get()).to(INT64))
                highest.set(highest.get().max(row))
                before.set(row)
            column.set(column.get() + 1)
        for kind, wrong in enumerate([done.get().ne(entries), highest.get() >= dimension]):
            with f.when(wrong):
                result[kind] = result[kind].min(sequence)
        first.set(first.get() + entries)
    result[2] = unsorted.get()
    return compiled(f)
