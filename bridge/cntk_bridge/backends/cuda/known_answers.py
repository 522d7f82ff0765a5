"""A small program with each kind of kernel in it, and the results that NumPy gets for it."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cntk_bridge.compiler.ir import primitives as p
from cntk_bridge.compiler.ir.dtypes import FLOAT32, FLOAT64, INT32, DType
from cntk_bridge.compiler.ir.extents import Count, Dim, Shape
from cntk_bridge.compiler.ir.opcodes import Opcode
from cntk_bridge.compiler.ir.program import Program
from cntk_bridge.compiler.ir.routines import TakeAlong, TopK
from cntk_bridge.compiler.ir.tensor import Tensor, apply, cast, const, reshape
from cntk_bridge.compiler.ir.views import Read, along, view
from cntk_bridge.compiler.passes.summation import lower_scatter
from cntk_bridge.compiler.target import DETERMINISTIC_GPU

_ROWS, _LONG, _SAMPLES, _SEQUENCES, _STEPS = (Count(i) for i in range(5))
# Enough time steps for each size of chunk, and a state too wide for a scan in one kernel.
_TIME_STEPS, _LANES, _WIDE = 21, 2, 132
_TABLE = 40


class KnownAnswers(NamedTuple):
    program: Program
    counts: list[int]
    arrays: list[NDArray[Any]]
    expected: dict[str, NDArray[Any]]  # for each output, by what it tests


class _Builder:
    def __init__(self, rows: int, seed: int) -> None:
        self.counts = {_ROWS: rows, _LONG: 1 << 15, _SAMPLES: _TIME_STEPS * _LANES}
        self.counts |= {_SEQUENCES: _LANES, _STEPS: _TIME_STEPS}
        self.program = Program(counts=list(self.counts))
        self.random = np.random.default_rng(seed)
        self.arrays: list[NDArray[Any]] = []
        self.expected: dict[str, NDArray[Any]] = {}

    def feed(self, shape: Shape, values: NDArray[Any], dtype: DType) -> tuple[Tensor, NDArray[Any]]:
        self.program.fed.append(p.array(len(self.arrays), shape, dtype))
        self.arrays.append(values.astype(dtype).ravel())
        return self.program.fed[-1], values.astype(dtype)

    def numbers(self, *shape: Dim | int, scale: float = 1) -> tuple[Tensor, NDArray[Any]]:
        sizes = [self.counts[n.count] if isinstance(n, Dim) else n for n in shape]
        return self.feed(shape, self.random.uniform(-scale, scale, sizes), FLOAT32)

    def check(self, name: str, tensor: Tensor, expected: Any) -> None:
        self.program.outputs.append(tensor)
        self.expected[name] = np.ravel(expected)


def known_answers(rows: int, seed: int) -> KnownAnswers:
    """The program is the same whatever the arguments."""
    b = _Builder(rows, seed)
    x, xs = b.numbers(Dim(_ROWS), 64)
    b.check("elementwise kernels", apply(Opcode.TANH, x) * 2, np.tanh(xs) * 2)
    b.check("reductions within rows", p.reduce("max", x, [1]), xs.max(1))
    long, longs = b.numbers(Dim(_LONG), 4)
    b.check("sums over many blocks", p.reduce("sum", long + 1, [0]), (longs + 1).sum(0, np.float64))
    _products(b, x, xs)
    _indexing(b, x, xs)
    _recurrences(b)
    return KnownAnswers(b.program, list(b.counts.values()), b.arrays, b.expected)


def _products(b: _Builder, x: Tensor, xs: NDArray[Any]) -> None:
    (w, ws), (v, vs), (kernel, kernels) = b.numbers(64, 64), b.numbers(64, 8), b.numbers(12, 8)
    b.check("cuBLAS", p.matmul(x, w, transpose_b=True), xs @ ws.T)
    b.check("cuBLAS's sums over the batch", p.matmul(x, x, transpose_a=True), xs.T @ xs)
    b.check("small products", p.matmul(x, v), xs @ vs)
    reads = [along(0), Read(((1, 1), (2, 1)), -1), along(3)]
    windows = view(reshape(x, (Dim(_ROWS), 16, 4)), (Dim(_ROWS), 16, 3, 4), reads)
    padded = np.pad(xs.reshape(-1, 16, 4), ((0, 0), (1, 1), (0, 0)))
    expected = np.concatenate([padded[:, i : i + 16] for i in range(3)], -1) @ kernels
    b.check("convolution", p.matmul(reshape(windows, (Dim(_ROWS, 16), 12)), kernel), expected)


def _indexing(b: _Builder, x: Tensor, xs: NDArray[Any]) -> None:
    index, indices = b.feed((Dim(_ROWS),), b.random.integers(_TABLE, size=len(xs)), INT32)
    scattered = p.scatter_add(const(0, (_TABLE, 64), FLOAT32), (index, x))
    sums = np.eye(_TABLE)[indices].T @ xs
    b.check("atomic additions", scattered, sums)
    b.check("sorted additions", lower_scatter(DETERMINISTIC_GPU, scattered), sums)
    b.check(
        "distinct indices", p.total(cast(p.unique([index], _TABLE)[0], FLOAT32)), np.unique(indices).sum()
    )
    top = p.custom_call(TopK(), [x], (Dim(_ROWS), 3), INT32)
    b.check("top-k", p.custom_call(TakeAlong(), [x, top], top.shape, FLOAT32), np.sort(xs)[:, :-4:-1])


def _recurrences(b: _Builder) -> None:
    """The samples are in the order of their time steps."""
    samples = np.arange(b.counts[_SAMPLES])
    earlier, order = (b.feed((Dim(_SAMPLES),), x, INT32)[0] for x in (samples - _LANES, samples))
    entries = np.stack([samples[::_LANES], np.full(_TIME_STEPS, _LANES)], 1)
    table, _ = b.feed((Dim(_STEPS), 2), entries, FLOAT64)
    for key, width in ("recurrences in one kernel", 8), ("time loops", _WIDE):
        (x, xs), (w, ws) = b.numbers(Dim(_SAMPLES), width), b.numbers(width, width, scale=width**-0.5)
        delay = p.Delay(key, Dim(_SEQUENCES))
        before = p.delay(delay, x.shape, FLOAT32, (earlier, earlier), (order, table, table))
        b.program.definitions[key] = state = apply(Opcode.TANH, x + p.matmul(before, w))
        states = [np.zeros((_LANES, width))]
        for step in xs.reshape(_TIME_STEPS, _LANES, width):
            states.append(np.tanh(step + states[-1] @ ws))
        b.check(key, state, states[1:])
