"""The passes, in the order that they run."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from cntk_bridge.compiler import debug
from cntk_bridge.compiler.ir import origins
from cntk_bridge.compiler.ir import primitives as p
from cntk_bridge.compiler.ir.dtypes import INT32
from cntk_bridge.compiler.ir.opcodes import Opcode
from cntk_bridge.compiler.ir.primitives import materialize_once
from cntk_bridge.compiler.ir.program import Program, rewrite
from cntk_bridge.compiler.ir.tensor import Tensor, cast, reshape
from cntk_bridge.compiler.ir.verifier import verify
from cntk_bridge.compiler.passes import gpu, matmul
from cntk_bridge.compiler.passes.epilogues import fuse_epilogues
from cntk_bridge.compiler.passes.in_place import update_in_place
from cntk_bridge.compiler.passes.row_update_fusion import fuse_row_updates
from cntk_bridge.compiler.passes.scans import close_loops, read_in_loops
from cntk_bridge.compiler.passes.summation import lower_scatter, split_reduction
from cntk_bridge.compiler.passes.transposes import blocked_transpose
from cntk_bridge.compiler.passes.winograd import winograd
from cntk_bridge.compiler.target import Target


def optimize(program: Program, target: Target) -> Program:
    """Reduce a program to the primitives that are scheduled."""
    if debug.verifying:
        verify(program, "lowering")
    for run_pass in _PASSES:
        origins.updating(program.updates)
        program = run_pass(program, target)
        if debug.verifying:
            verify(program, run_pass.__name__, final=run_pass is _PASSES[-1])
    return program


def _decompose(program: Program, target: Target) -> Program:
    return rewrite(program, _plain)


def _transpose_weights(program: Program, target: Target) -> Program:
    if not target.generates_matmul:
        return gpu.before_loops(program)
    return rewrite(program, partial(matmul.pretranspose_weights, read_in_loops(program)))


def _close_loops(program: Program, target: Target) -> Program:
    return close_loops(program)


def _update_in_place(program: Program, target: Target) -> Program:
    changed = ((old, new) for old, new in program.updates.items() if new is not old)
    return replace(program, updates={old: update_in_place(old, new, target) for old, new in changed})


def _choose_algorithms(program: Program, target: Target) -> Program:
    on_cpu: list[Callable[[Tensor], Tensor]] = [
        matmul.batched_matmul,
        partial(matmul.packed_matmul, target, program.updates),
        matmul.generated_matmul,
        partial(matmul.rounded_if_large, target.precision),
        matmul.split_k,
    ]
    ways = on_cpu if target.generates_matmul else [matmul.matmul_as_sum, *gpu.algorithms(target)]
    return rewrite(program, partial(lower_scatter, target), *ways)


def _block_transposes(program: Program, target: Target) -> Program:
    return rewrite(program, blocked_transpose) if target.generates_matmul else program


def _split_reductions(program: Program, target: Target) -> Program:
    return rewrite(program, split_reduction if target.generates_matmul else gpu.split_reduction)


_PASSES: tuple[Callable[[Program, Target], Program], ...] = (
    _decompose,
    _transpose_weights,
    _close_loops,
    fuse_row_updates,
    _update_in_place,
    winograd,
    _choose_algorithms,
    _block_transposes,
    fuse_epilogues,
    _split_reductions,
)


def _plain(node: Tensor) -> Tensor:
    if node.op is Opcode.CUSTOM_GRADIENT:
        return node.sources[0]
    if node.op is Opcode.MATERIALIZE:
        return materialize_once(node.sources[0])
    if node.op is Opcode.SPARSE:
        return p.densified(node)
    if node.op is Opcode.ONE_HOT:
        index = reshape(node.sources[0], (node.shape[0], 1))
        return cast(p.coordinate(node.shape, 1, INT32).eq(index), node.dtype)
    return node
