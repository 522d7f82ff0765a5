"""Reverse-mode differentiation: one rule for each primitive."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate

from cntk_bridge.compiler.dag import postorder
from cntk_bridge.compiler.ir import origins
from cntk_bridge.compiler.ir import primitives as p
from cntk_bridge.compiler.ir.extents import factor, is_constant
from cntk_bridge.compiler.ir.opcodes import Opcode
from cntk_bridge.compiler.ir.program import Program
from cntk_bridge.compiler.ir.tensor import Tensor, apply, cast, const, expand, reshape, where, zeros_like
from cntk_bridge.compiler.ir.views import inverse, narrow, padding, permute, restoring_order


def _expand(g: Tensor, y: Tensor, x: Tensor) -> list[Tensor]:
    return [p.reduce("sum", g, [axis for axis, n in enumerate(x.shape) if n != y.shape[axis]])]


def _view(g: Tensor, y: Tensor, x: Tensor) -> list[Tensor]:
    if order := restoring_order(y):
        return [permute(g, order)]
    return [reshape(p.reduce("sum", *inverse(y, g)), x.shape)]


def _reduce(g: Tensor, y: Tensor, x: Tensor) -> list[Tensor]:
    reducer, axes = y.attr
    if reducer == "sum":
        return [expand(g, x.shape)]
    if reducer != "prod":
        return [where(x.eq(y), g, 0)]  # every tied element gets all of it
    zero = x.eq(0)
    nonzero = where(zero, 1, x)
    others_zero = p.reduce("sum", zero, axes) - zero
    return [where(others_zero, 0, g * p.reduce("prod", nonzero, axes) / nonzero)]


def _concat(g: Tensor, y: Tensor, *parts: Tensor) -> list[Tensor]:
    lengths = [factor(part.shape[y.attr]) for part in parts]
    return [narrow(g, y.attr, end - n, n) for end, n in zip(accumulate(lengths), lengths, strict=True)]


def _scatter_add(g: Tensor, y: Tensor, *_: Tensor) -> list[Tensor | None]:
    return [g, *(x for index, _ in p.scattered(y) for x in (None, p.gather(g, index)))]


def _matmul(g: Tensor, y: Tensor, a: Tensor, b: Tensor) -> list[Tensor]:
    ta, tb = y.attr.transpose_a, y.attr.transpose_b
    return [
        p.matmul(b, g, tb, True) if ta else p.matmul(g, b, False, not tb),
        p.matmul(g, a, True, ta) if tb else p.matmul(a, g, not ta, False),
    ]


# g is the gradient of the result y.
RULES: dict[Opcode, p.GradientRule] = {
    Opcode.NEG: lambda g, y, x: [-g],
    Opcode.ADD: lambda g, y, a, b: [g, g],
    Opcode.SUB: lambda g, y, a, b: [g, -g],
    Opcode.MUL: lambda g, y, a, b: [g * b, g * a],
    Opcode.DIV: lambda g, y, a, b: [g / b, -g * y / b],
    Opcode.WHERE: lambda g, y, c, a, b: [None, where(c, g, 0), where(c, 0, g)],
    Opcode.CAST: lambda g, y, x: [cast(g, x.dtype)],
    Opcode.ABS: lambda g, y, x: [g * ((x > 0) - (x < 0))],
    Opcode.SQRT: lambda g, y, x: [g * 0.5 / y],
    Opcode.EXP: lambda g, y, x: [g * y],
    Opcode.LOG: lambda g, y, x: [g / x],
    Opcode.POW: lambda g, y, a, b: [g * b * y / a, g * y * apply(Opcode.LOG, a)],
    Opcode.TANH: lambda g, y, x: [g * (1 - y * y)],
    Opcode.SINH: lambda g, y, x: [g * apply(Opcode.COSH, x)],
    Opcode.COSH: lambda g, y, x: [g * apply(Opcode.SINH, x)],
    Opcode.ASINH: lambda g, y, x: [g / apply(Opcode.SQRT, 1 + x * x)],
    Opcode.ATANH: lambda g, y, x: [g / (1 - x * x)],
    Opcode.SIN: lambda g, y, x: [g * apply(Opcode.COS, x)],
    Opcode.COS: lambda g, y, x: [-g * apply(Opcode.SIN, x)],
    Opcode.TAN: lambda g, y, x: [g * (1 + y * y)],
    Opcode.ASIN: lambda g, y, x: [g / apply(Opcode.SQRT, 1 - x * x)],
    Opcode.ACOS: lambda g, y, x: [-g / apply(Opcode.SQRT, 1 - x * x)],
    Opcode.ATAN: lambda g, y, x: [g / (1 + x * x)],
    Opcode.RESHAPE: lambda g, y, x: [reshape(g, x.shape)],
    Opcode.MATERIALIZE: lambda g, y, x: [g],
    Opcode.EXPAND: _expand,
    Opcode.VIEW: _view,
    Opcode.REDUCE: _reduce,
    Opcode.CONCAT: _concat,
    Opcode.GATHER: lambda g, y, table, index: [p.scatter_add(zeros_like(table), (index, g)), None],
    Opcode.SCATTER_ADD: _scatter_add,
    Opcode.CUSTOM_CALL: _matmul,  # Any other routine is wrapped in a custom gradient.
    Opcode.CUSTOM_GRADIENT: lambda g, y, value, *operands: [None, *y.attr(g, y, *operands)],
}
_FLAT = frozenset({Opcode.FLOOR, Opcode.LT, Opcode.LE, Opcode.EQ, Opcode.NE})


def gradients(objective: Tensor, targets: Sequence[Tensor], program: Program | None = None) -> list[Tensor]:
    """The gradient of the sum of the objective's elements, for each target.

    The gradient through a delay is a delay the other way; its definition is added to the program.
    """
    program = program or Program()
    order = program.nodes(objective)
    live = _depending_on(targets, order, program)
    parts: dict[Tensor, list[Tensor]] = defaultdict(list)
    parts[objective].append(const(1, objective.shape, objective.dtype))

    def found(node: Tensor) -> Tensor:
        return sum(_joined(parts[node]), zeros_like(node))

    returning = {node: object() for node in order if node.op is Opcode.DELAY and node in live}
    for node, key in returning.items():
        reads, readers, rows, forwards, backwards = node.sources
        back = p.delay(
            replace(node.attr, key=key), node.shape, node.dtype, (readers, reads), (rows, backwards, forwards)
        )
        parts[program.definitions[node.attr.key]].append(back)
    for node in reversed(order):
        if node in live and node in parts and node.sources and node.op is not Opcode.DELAY:
            given = RULES[node.op](found(node), node, *node.sources)
            origins.differentiated(node, given)
            for source, part in zip(node.sources, given, strict=True):
                if part is not None and source in live:
                    parts[source].append(part)
    program.definitions.update((key, found(node)) for node, key in returning.items())
    return [*map(found, targets)]


def _joined(parts: list[Tensor]) -> list[Tensor]:
    """The gradients of slices are padded with zeros; those that fill an axis are put side by side instead."""
    rest: list[Tensor] = []
    slices: dict[int, dict[int, Tensor]] = defaultdict(dict)
    for part in parts:
        axis, start = padding(part) or (0, 0)
        if axis and is_constant(start) and start not in slices[axis]:
            slices[axis][start] = part
        else:
            rest.append(part)
    for axis, padded in slices.items():
        pieces = [padded[start].sources[0] for start in sorted(padded)]
        ends = [0, *accumulate(factor(piece.shape[axis]) for piece in pieces)]
        whole = ends == [*sorted(padded), parts[0].shape[axis]]
        rest += [p.concat(pieces, axis)] if whole else padded.values()
    return rest


def _depending_on(targets: Sequence[Tensor], order: Sequence[Tensor], program: Program) -> set[Tensor]:
    users: dict[Tensor, list[Tensor]] = defaultdict(list)
    for node in order:
        if node.op not in _FLAT and node.dtype.is_float:
            for source in node.sources[1:] if node.op is Opcode.CUSTOM_GRADIENT else program.inputs_of(node):
                users[source].append(node)
    return set(postorder(targets, users.__getitem__))
