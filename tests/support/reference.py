"""Evaluates the compiler's primitives one by one with NumPy, in float64."""

import numpy as np

from cntk_bridge.compiler.ir.dtypes import INT32
from cntk_bridge.compiler.ir.extents import Dim
from cntk_bridge.compiler.ir.opcodes import Opcode
from cntk_bridge.compiler.ir.routines import Matmul, Unique
from cntk_bridge.compiler.ir.tensor import nodes

_NAMES = {"neg": "negative", "sub": "subtract", "mul": "multiply", "div": "divide", "xor": "bitwise_xor"}
_NAMES |= {"lt": "less", "le": "less_equal", "eq": "equal", "ne": "not_equal"}


def _view(node, shape, x):
    reads, fill = node.attr
    grid = np.indices(shape)
    inside = np.ones(shape, bool)
    coords = []
    for read, length in zip(reads, x.shape, strict=True):
        scaled = read.offset + sum(grid[axis] * step for axis, step in read.terms)
        inside &= (scaled % read.divisor == 0) & (scaled >= 0) & (scaled // read.divisor < length)
        coords.append(np.clip(scaled // read.divisor, 0, length - 1))
    return np.where(inside, x[tuple(coords)], fill)


def _gather(node, shape, table, index):
    result = np.full(shape, node.attr, table.dtype)
    valid = (index >= 0) & (index < len(table))
    result[valid] = table[index[valid]]
    return result


def _write_rows(node, shape, base, *pairs):
    result = base.copy()
    for index, rows in zip(pairs[::2], pairs[1::2], strict=True):
        valid = (index >= 0) & (index < len(base))
        if node.op is Opcode.PUT:
            result[index[valid]] = rows[valid]
        else:
            np.add.at(result, index[valid], rows[valid])
    return result


def _distinct(limit, *indices):
    found = np.unique(np.concatenate(indices))
    found = found[(found >= 0) & (found < limit)]
    places = np.full(limit, -12345)
    places[found] = np.arange(len(found))
    return found, places


ROUTINES = {
    Matmul: lambda how, a, b: [(a.T if how.transpose_a else a) @ (b.T if how.transpose_b else b)],
    Unique: lambda how, *indices: _distinct(how.limit, *indices),
}
RULES = {
    Opcode.CONST: lambda node, shape: np.full(shape, node.attr),
    Opcode.COORDINATE: lambda node, shape: np.indices(shape)[node.attr],
    Opcode.RESHAPE: lambda node, shape, x: x.reshape(shape),
    Opcode.EXPAND: lambda node, shape, x: np.broadcast_to(x, shape),
    Opcode.VIEW: _view,
    Opcode.CUSTOM_GRADIENT: lambda node, shape, value, *_: value,
    Opcode.MATERIALIZE: lambda node, shape, x: x,
    Opcode.CAST: lambda node, shape, x: x,
    Opcode.WHERE: lambda node, shape, c, a, b: np.where(c != 0, a, b),
    Opcode.SHR: lambda node, shape, a, b: a.view(np.uint32) >> b.view(np.uint32),
    Opcode.REDUCE: lambda node, shape, x: getattr(np, node.attr.reducer)(x, node.attr.axes, keepdims=True),
    Opcode.ONE_HOT: lambda node, shape, index: index[:, None] == np.arange(shape[1]),
    Opcode.GATHER: _gather,
    Opcode.SCATTER_ADD: _write_rows,
    Opcode.PUT: _write_rows,
    Opcode.CONCAT: lambda node, shape, *parts: np.concatenate(parts, node.attr),
}


def evaluate(roots, leaves):
    """The roots' values, given those of the arrays and scalars by key (counts included)."""
    leaves = dict(leaves)
    values, extras = {}, {}
    for node in nodes(roots):
        args = [values[x] for x in node.sources]
        if node.op is Opcode.CUSTOM_CALL:
            result, *extras[node] = ROUTINES[type(node.attr)](node.attr, *args)
            if node.attr.counts:
                leaves[node.attr.counts] = len(result)
        shape = tuple(leaves[n.count] * n.factor if isinstance(n, Dim) else n for n in node.shape)
        with np.errstate(all="ignore"):
            if node.op in (Opcode.ARRAY, Opcode.SCALAR):
                result = np.reshape(leaves[node.attr], shape)
            elif node.op is Opcode.EXTRA_RESULT:
                result = extras[node.sources[0]][node.attr]
            elif node.op in RULES:
                result = RULES[node.op](node, shape, *args)
            elif node.op is not Opcode.CUSTOM_CALL:
                result = getattr(np, _NAMES.get(node.op, node.op))(*args)
            values[node] = np.asarray(result).astype(np.int32 if node.dtype == INT32 else np.float64)
        assert values[node].shape == shape, node
    return [values[root] for root in roots]
