"""Checks that a program is well formed. It is also the definition of what each opcode takes."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from numbers import Real
from types import NoneType, UnionType
from typing import NamedTuple

from cntk_bridge.compiler.ir.dtypes import BOOL, FLOAT64, INT32, PTR, DType
from cntk_bridge.compiler.ir.extents import Dim, factor
from cntk_bridge.compiler.ir.opcodes import ARITHMETIC, COMPARISONS, FUNCTIONS, Opcode
from cntk_bridge.compiler.ir.primitives import Delay, Reduce
from cntk_bridge.compiler.ir.program import Program
from cntk_bridge.compiler.ir.routines import Gemm, Routine, Scan
from cntk_bridge.compiler.ir.symbolic import Size
from cntk_bridge.compiler.ir.tensor import Tensor
from cntk_bridge.compiler.ir.views import View


class InvalidProgram(AssertionError):
    """A fault of the compiler or of an operation's formula, never of the user's input."""


class _Rule(NamedTuple):
    sources: int | None  # None is any number
    attribute: type | UnionType
    fits: Callable[..., bool]  # is given the node, then its sources


def _alike(node: Tensor, *sources: Tensor) -> bool:
    return all((x.shape, x.dtype) == (node.shape, node.dtype) for x in sources)


def _is_index(x: Tensor) -> bool:
    return x.dtype is INT32 and len(x.shape) == 1


def _expand(node: Tensor, x: Tensor) -> bool:
    same_rank = len(x.shape) == len(node.shape) and x.dtype is node.dtype
    return same_rank and all(have in (1, want) for have, want in zip(x.shape, node.shape, strict=True))


def _view(node: Tensor, x: Tensor) -> bool:
    axes = {axis for read in node.attr.reads for axis, _ in read.terms}
    return (
        x.dtype is node.dtype and len(node.attr.reads) == len(x.shape) and axes <= {*range(len(node.shape))}
    )


def _concat(node: Tensor, *parts: Tensor) -> bool:
    axis = node.attr
    rest = {(x.shape[:axis], x.shape[axis + 1 :], x.dtype) for x in (node, *parts)}
    return len(rest) == 1 and sum(factor(x.shape[axis]) for x in parts) == node.shape[axis]


def _reduce(node: Tensor, x: Tensor) -> bool:
    """A sum may be kept in double."""
    shape = tuple(1 if axis in node.attr.axes else n for axis, n in enumerate(x.shape))
    return shape == node.shape and node.dtype in (x.dtype, FLOAT64)


def _are_rows(table: Tensor, index: Tensor, rows: Tensor) -> bool:
    return _is_index(index) and rows.shape == (*index.shape, *table.shape[1:]) and rows.dtype is table.dtype


def _written_rows(node: Tensor, base: Tensor, *pairs: Tensor) -> bool:
    indices, rows = pairs[::2], pairs[1::2]
    paired = len(indices) == len(rows) > 0 and _alike(node, base)
    return paired and all(_are_rows(node, *pair) for pair in zip(indices, rows, strict=True))


def _custom_call(node: Tensor, *operands: Tensor) -> bool:
    if not isinstance(how := node.attr, Gemm):
        return True
    a, b = operands if len(operands) == 2 else operands[1:3]
    rows, inner = a.shape[::-1] if how.transpose_a else a.shape
    terms, columns = b.shape[::-1] if how.transpose_b else b.shape
    return inner == terms and node.shape == (rows, columns) and a.dtype is b.dtype is node.dtype


def _extra_result(node: Tensor, call: Tensor) -> bool:
    return call.op is Opcode.CUSTOM_CALL and call.attr.extras[node.attr] == (node.shape, node.dtype)


_RULES = {
    Opcode.CONST: _Rule(0, Real | Size, lambda node: True),  # The attribute is the value.
    Opcode.ARRAY: _Rule(0, Hashable, lambda node: True),  # The attribute is the caller's key for it.
    Opcode.SCALAR: _Rule(0, Hashable, lambda node: (node.shape, node.dtype) == ((), FLOAT64)),
    Opcode.COORDINATE: _Rule(0, int, lambda node: 0 <= node.attr < len(node.shape)),
    **dict.fromkeys(ARITHMETIC | COMPARISONS, _Rule(2, NoneType, _alike)),
    **dict.fromkeys(FUNCTIONS, _Rule(1, NoneType, lambda node, x: _alike(node, x) and x.dtype.is_float)),
    Opcode.NEG: _Rule(1, NoneType, _alike),
    Opcode.POW: _Rule(2, NoneType, _alike),
    Opcode.WHERE: _Rule(3, NoneType, _alike),
    Opcode.CAST: _Rule(1, NoneType, lambda node, x: x.shape == node.shape),
    Opcode.RESHAPE: _Rule(1, NoneType, lambda node, x: (x.size, x.dtype) == (node.size, node.dtype)),
    Opcode.EXPAND: _Rule(1, NoneType, _expand),
    Opcode.VIEW: _Rule(1, View, _view),
    Opcode.CONCAT: _Rule(None, int, _concat),  # The attribute is the axis.
    # The attribute is the value for an index outside the table.
    Opcode.GATHER: _Rule(2, Real, lambda node, table, index: _are_rows(table, index, node)),
    Opcode.PUT: _Rule(3, NoneType, _written_rows),
    # The sources end in a mask for the second put. The attribute has the first put's numbers of rows.
    Opcode.PUT_DISJOINT: _Rule(6, frozenset, lambda node, *sources: _written_rows(node, *sources[:-1])),
    Opcode.SCATTER_ADD: _Rule(None, NoneType, _written_rows),
    Opcode.MATERIALIZE: _Rule(1, NoneType, _alike),
    Opcode.REDUCE: _Rule(1, Reduce, _reduce),
    Opcode.SEGMENT_SUM: _Rule(4, NoneType, lambda node, rows, order, *_: _are_rows(node, order, rows)),
    Opcode.CUSTOM_CALL: _Rule(None, Routine, _custom_call),
    Opcode.EXTRA_RESULT: _Rule(1, int, _extra_result),
    Opcode.ONE_HOT: _Rule(
        1, NoneType, lambda node, index: _is_index(index) and node.shape[:1] == index.shape
    ),
    Opcode.SPARSE: _Rule(3, NoneType, lambda node, rows, columns, values: _alike(rows, columns)),
    # The attribute is the gradient's rule, or None for no gradient.
    Opcode.CUSTOM_GRADIENT: _Rule(None, object, lambda node, value, *_: _alike(node, value)),
    Opcode.DELAY: _Rule(5, Delay, lambda node, reads, *_: _is_index(reads)),
}
_GONE_AT_THE_END = (Opcode.ONE_HOT, Opcode.SPARSE, Opcode.CUSTOM_GRADIENT, Opcode.DELAY)


def verify(program: Program, after: str, final: bool = False) -> None:
    """Raise InvalidProgram, naming the pass and the node. A `final` program must be ready to be scheduled."""
    for node in program.nodes():
        if problem := _problem(node, program, final):
            raise InvalidProgram(f"After {after}, {node} of {list(node.sources)} {problem}.")
        if isinstance(node.attr, Scan):
            verify(node.attr.body.program, after)
    for old, new in program.updates.items():
        if old.op is not Opcode.ARRAY or (old.size, old.dtype) != (new.size, new.dtype):
            raise InvalidProgram(f"After {after}, {new} cannot be the update of {old}.")


def _problem(node: Tensor, program: Program, final: bool) -> str | None:
    if not isinstance(node.op, Opcode) or node.op not in _RULES:
        return "has no opcode of a tensor"
    if not isinstance(node.dtype, DType) or node.dtype in (BOOL, PTR):
        return "has no data type of a tensor"
    if any(isinstance(extent, Dim) for extent in node.shape[1:]):
        return "depends on a count of samples on another axis than the first"
    rule = _RULES[node.op]
    if rule.sources not in (None, len(node.sources)):
        return f"needs {rule.sources} sources"
    if not isinstance(node.attr, rule.attribute):
        return f"has an attribute of the wrong type, {node.attr!r}"
    if not rule.fits(node, *node.sources):
        return "does not fit its sources"
    if final and node.op in _GONE_AT_THE_END:
        return "should have been rewritten"
    if isinstance(node.attr, Delay) and not _alike(node, program.definitions[node.attr.key]):
        return "does not fit its definition"
    return None
