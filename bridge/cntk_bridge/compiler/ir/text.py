"""Programs and schedules as text, for people to read."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import fields

from cntk_bridge.compiler.ir.expr import Expr, terms
from cntk_bridge.compiler.ir.extents import Dim, Extent, Shape
from cntk_bridge.compiler.ir.kernel import Buffer, Call, Kernel, Loop, Schedule
from cntk_bridge.compiler.ir.opcodes import Opcode
from cntk_bridge.compiler.ir.program import Program
from cntk_bridge.compiler.ir.routines import Routine
from cntk_bridge.compiler.ir.symbolic import formula
from cntk_bridge.compiler.ir.tensor import Tensor

# A formula is a graph, and written out as a tree it could be of any length.
_DEEPEST = 6
_WITHOUT_ATTRIBUTE = (Opcode.ARRAY, Opcode.SCALAR, Opcode.DELAY, Opcode.CUSTOM_GRADIENT)


class _Names:
    """Numbers the things of each kind as they are met."""

    def __init__(self) -> None:
        self._numbers: dict[str, dict[Hashable, int]] = {}

    def of(self, prefix: str, thing: Hashable) -> str:
        numbers = self._numbers.setdefault(prefix, {})
        return f"{prefix}{numbers.setdefault(thing, len(numbers))}"

    def extent(self, extent: Extent) -> str:
        if not isinstance(extent, Dim):
            return formula(extent, "free{}".format)
        count = self.of("n", extent.count)
        return count if extent.factor == 1 else f"{self.extent(extent.factor)}*{count}"

    def typed(self, dtype: str, shape: Shape) -> str:
        return f"{dtype}[{', '.join(map(self.extent, shape))}]"

    def buffer(self, buffer: Buffer) -> str:
        return self.of(
            {"temporary": "tmp", "array": "array", "scalar": "scalar"}[buffer.kind], buffer.alias or buffer
        )


def _routine(routine: Routine) -> str:
    values = ((field.name, getattr(routine, field.name)) for field in fields(routine))
    settings = (f"{name}={value}" for name, value in values if value and isinstance(value, int | float))
    return f"{type(routine).__name__}<{', '.join(settings)}>".removesuffix("<>")


def program_text(program: Program) -> str:
    """A line for each node, sources first. Lengths that are found at run time are n0, n1 and so on."""
    names = _Names()

    def name(node: Tensor) -> str:
        return names.of("%", node)

    lines = ["program"]
    for node in dict.fromkeys([*program.updates, *program.nodes()]):
        arguments = [*map(name, node.sources)]
        if node.attr is not None and node.op not in _WITHOUT_ATTRIBUTE:
            arguments.append(_routine(node.attr) if isinstance(node.attr, Routine) else repr(node.attr))
        lines.append(
            f"  {name(node)}: {names.typed(node.dtype, node.shape)} = {node.op}({', '.join(arguments)})"
        )
    lines += (f"  output {name(x)}" for x in program.outputs)
    lines += (f"  update {name(old)} <- {name(new)}" for old, new in program.updates.items())
    return "\n".join(lines)


def schedule_text(schedule: Schedule) -> str:
    """The phases in order, with each kernel's loops and each custom call."""
    lines = _phases(schedule.phases, schedule.prepacking_ends[1], _Names())
    head = f"{len(schedule.steps)} steps in {len(schedule.phases)} phases"
    return "\n".join([head, *(f"  {line}" for line in lines)])


def _phases(phases: Sequence[Sequence[Kernel | Call]], prepacking: int, names: _Names) -> Iterator[str]:
    for number, phase in enumerate(phases):
        yield (
            f"phase {number}, only after the weights have changed"
            if number < prepacking
            else f"phase {number}"
        )
        for step in phase:
            lines = _kernel(step, names) if isinstance(step, Kernel) else _call(step, names)
            yield from (f"  {line}" for line in lines)


def _call(call: Call, names: _Names) -> Iterator[str]:
    results = (f"{names.buffer(x)}: {names.typed(x.dtype, x.shape)}" for x in call.results)
    operands = map(names.buffer, call.operands)
    yield f"call {', '.join(results)} = {_routine(call.routine)}({', '.join(operands)})"
    if call.body:
        yield from (f"  {line}" for line in _phases(call.body.phases, 0, names))


def _kernel(kernel: Kernel, names: _Names) -> Iterator[str]:
    yield f"{'serial kernel' if kernel.serial else 'kernel'} for row in {names.extent(kernel.rows)}"
    for loop in kernel.loops:
        axes = ", ".join(f"{_formula(axis, names)} in {names.extent(axis.extent)}" for axis in loop.axes)
        yield f"  for {axes}" if axes else "  once"
        yield from (f"    {line}" for line in _stores(loop, names))


def _stores(loop: Loop, names: _Names) -> Iterator[str]:
    for store in loop.stores:
        value = _formula(store.value, names)
        if loop.reduction:
            spans = (f"{_formula(x.var, names)} < {_formula(x.end, names)}" for x in loop.reduction.ranges)
            value = f"{loop.reduction.reducer} over {', '.join(spans)} of {value}"
        target = f"{names.buffer(store.buffer)}[{_formula(store.index, names)}]"
        line = f"{target} {'+=' if store.add else '='} {value}"
        yield f"{line} if {_formula(store.guard, names)}" if store.guard else line


def _formula(node: Expr, names: _Names, depth: int = 0) -> str:
    if node.op is Opcode.CONST:
        return str(node.attr)
    if node.op is Opcode.VAR:
        return str(node.attr[0])
    if depth == _DEEPEST:
        return "..."
    arguments = [_formula(x, names, depth + 1) for x in node.args]
    if node.op is Opcode.LOAD:
        return f"{names.buffer(node.attr)}[{arguments[0]}]"
    if node.op is Opcode.AFFINE:
        steps, offset = terms(node)
        parts = [x if step == 1 else f"{step}*{x}" for x, step in zip(arguments, steps.values(), strict=True)]
        return " + ".join([*parts, str(offset)] if offset else parts)
    if node.attr is not None:
        arguments.append(str(node.attr))
    return f"{node.dtype if node.op is Opcode.CAST else node.op}({', '.join(arguments)})"
