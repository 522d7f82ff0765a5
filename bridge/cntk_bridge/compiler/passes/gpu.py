"""The rewrites that only a GPU needs. Most save launches, each of which costs as much as a small kernel."""

from __future__ import annotations

from collections.abc import Callable, Container
from dataclasses import dataclass
from functools import partial

from cntk_bridge.compiler.ir import primitives as p
from cntk_bridge.compiler.ir.dtypes import INT32
from cntk_bridge.compiler.ir.extents import Dim, Extent, factor, is_constant
from cntk_bridge.compiler.ir.opcodes import Opcode
from cntk_bridge.compiler.ir.program import Program, rewrite
from cntk_bridge.compiler.ir.routines import Matmul, Routine, TopK
from cntk_bridge.compiler.ir.tensor import Tensor, reshape
from cntk_bridge.compiler.ir.views import permute
from cntk_bridge.compiler.passes.implicit_gemm import implicit_gemm
from cntk_bridge.compiler.passes.matmul import rounded_matmul
from cntk_bridge.compiler.passes.scans import read_in_loops
from cntk_bridge.compiler.target import Target

# Generated code reads all the weights for each sample, so they must be few. A scan has few samples at a
# time, and becomes one launch if it needs no cuBLAS.
_SMALL_WEIGHTS, _SMALL_IN_SCAN = 1 << 11, 1 << 14
# How many runs of candidates are merged at once: single elements, and longer runs, which must be searched.
_FIRST_WAYS, _WAYS = 32, 8


@dataclass(frozen=True)
class MergeTopK(Routine):
    """Merges each `ways` sorted runs of a row's candidates into one run of at most `kept`.

    It takes the rows and the candidates' indices. With only the rows, each element is a run.
    """

    run: int
    ways: int
    kept: int


def _at_most(size: Extent, limit: int) -> bool:
    return is_constant(size) and factor(size) <= limit


def before_loops(program: Program) -> Program:
    """The rewrites that must come before recurrences become scans."""
    return (
        rewrite(program, partial(_pretranspose, read_in_loops(program))) if program.definitions else program
    )


def _pretranspose(looped: Container[Tensor], node: Tensor) -> Tensor:
    """Transpose a scan's weights once, so that neighbouring lanes read neighbouring elements."""
    if node.attr != Matmul(transpose_b=True):
        return node
    a, b = node.sources
    wanted = b in looped and _at_most(b.size, _SMALL_IN_SCAN)
    return p.matmul(a, p.materialize(permute(b, (1, 0)))) if wanted else node


def algorithms(target: Target) -> list[Callable[[Tensor], Tensor]]:
    """The rules that choose how each routine is done."""
    return [implicit_gemm, _small_matmul, _merged_top_k, partial(rounded_matmul, target.precision)]


def _small_matmul(node: Tensor) -> Tensor:
    """A matmul with few weights, or their gradient, as a sum of products that fuses with its neighbours."""
    if type(node.attr) is not Matmul or (node.attr.transpose_a and node.attr.transpose_b):
        return node
    a, b = node.sources
    rows = a.shape[0]
    if node.attr.transpose_a:
        if not _at_most(node.size, _SMALL_WEIGHTS):
            return node
        # With the results on one axis, a block takes neighbouring ones however few the columns are.
        outer = reshape(a, (*a.shape, 1)) * reshape(b, (rows, 1, b.shape[1]))
        product, axis = reshape(outer, (rows, node.size)), 0
    elif not _at_most(
        b.size, _SMALL_IN_SCAN if isinstance(rows, Dim) and rows.count.among else _SMALL_WEIGHTS
    ):
        return node
    elif node.attr.transpose_b:
        product, axis = reshape(a, (rows, 1, a.shape[1])) * reshape(b, (1, *b.shape)), 2
    else:
        product, axis = reshape(a, (*a.shape, 1)) * reshape(b, (1, *b.shape)), 1
    return reshape(p.reduce("sum", product, [axis]), node.shape)


def _merged_top_k(node: Tensor) -> Tensor:
    """A merge sort that keeps only the first k of each run, with a thread for each element."""
    if node.attr != TopK() or not is_constant(node.sources[0].shape[1]):
        return node
    (data,) = operands = [*node.sources]
    candidates, k = factor(data.shape[1]), factor(node.shape[1])
    run, ways = 1, _FIRST_WAYS
    while True:
        kept = min(run * ways, k)
        groups, rest = divmod(candidates, run * ways)
        candidates = groups * kept + min(rest, kept)
        merged = p.custom_call(MergeTopK(run, ways, kept), operands, (data.shape[0], candidates), INT32)
        if groups + bool(rest) == 1:
            return merged
        operands, run, ways = [data, merged], kept, _WAYS


def split_reduction(node: Tensor) -> Tensor:
    """Reduce within each sample first, beside its producer. The back end spreads what is long over blocks."""
    if node.op is not Opcode.REDUCE or p.is_matmul(node):
        return node
    (x,), (reducer, axes) = node.sources, node.attr
    if len(axes) == 1 or not isinstance(x.shape[axes[0]], Dim):
        return node
    return p.reduce(reducer, p.reduce(reducer, x, axes[1:]), axes[:1])
