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
    """Compile the loop that notes where one stream's sequences start, and moves the cursors past them.

    Its parameters are the words, the number of chunks, their cursors, ends and sequence counts, the words in
    each sample and in each sparse entry (0 if dense), the starts to fill, and the result: the first sequence
    that overruns its chunk.
    """
    f = LlvmFunction(PTR, INT64, PTR, PTR, PTR, INT64, INT64, PTR, PTR)
    words = Memory(f.parameters[0], INT32)
    chunks = f.parameters[1]
    cursors, ends, counts, starts, result = (Memory(f.parameters[i], INT64) for i in (2, 3, 4, 7, 8))
    per_sample, per_entry = f.parameters[5:7]
    head = per_entry.ne(0).to(INT64) + 1
    sequence = f.cell(f.const(0, INT64))
    with f.loop(0, chunks) as chunk:
        at = f.cell(cursors[chunk])
        end = ends[chunk]
        with f.loop(0, counts[chunk]):
            here = at.get()
            left_over = f.cell(end - at.get() - head)
            with f.when(left_over.get() >= 0):
                # The samples are capped, as their product with a large dimension could overflow.
                samples = (_count(words, here).to(FLOAT64) * per_sample.to(FLOAT64)).min(2.0**60)
                left_over.set(
                    left_over.get() - samples.to(INT64) - _count(words, here + head - 1) * per_entry
                )
            with f.when(left_over.get() < 0):
                result[0] = result[0].min(sequence.get())
            starts[sequence.get()] = here
            at.set(end - left_over.get().max(0))
            sequence.set(sequence.get() + 1)
        cursors[chunk] = at.get()
    return compiled(f)


@cache
def read_sparse(dtype: DType) -> Callable[..., None]:
    """Compile the loop that copies out a sparse stream's entries.

    Its parameters are the words, the number of sequences, their starts, the dimension, the values, rows and
    columns to fill, and three results: the first sequence whose counts do not add up, the first with an index
    out of range, and whether any sample's indices are unsorted.
    """
    f = LlvmFunction(PTR, INT64, PTR, INT64, *[PTR] * 4)
    words = Memory(f.parameters[0], INT32)
    sequences = f.parameters[1]
    dimension = f.parameters[3]
    starts = Memory(f.parameters[2], INT64)
    result = Memory(f.parameters[7], INT64)
    values, rows, columns = map(Memory, f.parameters[4:7], (dtype, INT32, INT32))
    first, column, unsorted = (f.cell(f.const(0, INT64)) for _ in range(3))
    with f.loop(0, sequences) as sequence:
        at = starts[sequence]
        samples = _count(words, at)
        entries = _count(words, at + 1)
        given = Memory(words.at(at + 2), dtype)
        indices = Memory(given.at(entries), INT32)
        done = f.cell(f.const(0, INT64))
        highest = f.cell(f.const(0, INT64))
        with f.loop(0, samples) as sample:
            begin = done.get()
            before = f.cell(f.const(-1, INT64))
            done.set(begin + _count(indices, entries + sample))
            with f.loop(begin, done.get().min(entries)) as entry:
                row = _count(indices, entry)
                place = first.get() + entry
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
