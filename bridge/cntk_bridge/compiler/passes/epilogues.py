"""Fuses into a routine the elementwise operations after it: bias, normalisation, residual, activation."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Set
from dataclasses import replace

from cntk_bridge.compiler.ir import origins
from cntk_bridge.compiler.ir import primitives as p
from cntk_bridge.compiler.ir.opcodes import ELEMENTWISE, Opcode
from cntk_bridge.compiler.ir.program import Program
from cntk_bridge.compiler.ir.routines import WithEpilogue
from cntk_bridge.compiler.ir.symbolic import Size
from cntk_bridge.compiler.ir.tensor import Tensor, const, expand, reshape, with_sources
from cntk_bridge.compiler.target import Target

# The formula's code is repeated for each vector of a block, so it must be short.
_MOST_NODES = 16
_FUSED = (ELEMENTWISE | {Opcode.RESHAPE}) - {Opcode.CAST}


def fuse_epilogues(program: Program, target: Target) -> Program:
    order = program.nodes()
    calls = [x for x in order if isinstance(x.attr, WithEpilogue)]
    if not calls:
        return program
    users: dict[Tensor, set[Tensor | None]] = defaultdict(set)
    for node in order:
        for source in node.sources:
            users[source].add(node)
    for root in (*program.outputs, *program.updates.values()):
        users[root].add(None)
    position = {x: i for i, x in enumerate(order)}
    chains: dict[Tensor, list[Tensor]] = {}  # by their last nodes
    taken: set[Tensor] = set()
    for call in reversed(calls):  # Where two results are added, the later routine does it.
        chain = _chain(call, users, position, taken)
        if any(x.op in ELEMENTWISE for x in chain):
            taken.update(chain)
            chains[chain[-1]] = chain
    done: dict[Tensor, Tensor] = {}
    for node in order:
        if node in chains:
            done[node] = origins.replaced(chains[node][0], _fused(chains[node], done))
        elif node not in taken:
            done[node] = with_sources(node, (done[x] for x in node.sources))
    updates = {old: done[new] for old, new in program.updates.items()}
    return replace(program, outputs=[done[x] for x in program.outputs], updates=updates)


def _chain(
    call: Tensor,
    users: Mapping[Tensor, Set[Tensor | None]],
    position: Mapping[Tensor, int],
    taken: Set[Tensor],
) -> list[Tensor]:
    """The call and as many nodes after it as can be, of which only the last is used by any other."""
    chain, best = [call], 1
    waiting = set(users[call])
    while waiting and None not in waiting and len(chain) <= _MOST_NODES:
        node = min((x for x in waiting if x), key=position.__getitem__)
        others = (x for x in node.sources if x not in chain)
        if node.op not in _FUSED or node in taken or not all(_can_read(x, call) for x in others):
            break
        chain.append(node)
        waiting.remove(node)
        if not waiting:
            best = len(chain)
        waiting |= users[node]
    return chain[:best]


def _can_read(x: Tensor, call: Tensor) -> bool:
    """A view would have to be copied, which costs what the fusion saves."""
    if x.op is not Opcode.EXPAND:
        return x.op not in (Opcode.VIEW, Opcode.GATHER, Opcode.COORDINATE) and not isinstance(x.attr, Size)
    row = x.sources[0]
    return row.size == 1 or row.size == row.shape[-1] == call.shape[1]


def _fused(chain: list[Tensor], done: Mapping[Tensor, Tensor]) -> Tensor:
    call = chain[0]
    operands = [done[x] for x in call.sources]
    scalars = {call: p.array(0, (), call.dtype)}

    def scalar(x: Tensor) -> Tensor:
        if x.op is Opcode.CONST:
            return const(x.attr, (), x.dtype)
        if x not in scalars:
            scalars[x] = p.array(len(operands) - 1, (), x.dtype)
            if x.op is Opcode.EXPAND:
                row = done[x.sources[0]]
                operands.append(expand(reshape(row, (row.size,)), call.shape[1:]))
            else:
                operands.append(reshape(done[x], call.shape))
        return scalars[x]

    for node in chain[1:]:
        sources = tuple(map(scalar, node.sources))
        scalars[node] = sources[0] if node.op is Opcode.RESHAPE else Tensor(node.op, sources, (), node.dtype)
    routine = replace(call.attr, epilogue=scalars[chain[-1]])
    return reshape(p.custom_call(routine, operands, call.shape, call.dtype), chain[-1].shape)
