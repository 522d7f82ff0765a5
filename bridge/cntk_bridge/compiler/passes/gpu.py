"""The rewrites that only a GPU needs."""

from __future__ import annotations

from collections.abc import Callable

from cntk_bridge.compiler.ir.program import Program
from cntk_bridge.compiler.ir.tensor import Tensor
from cntk_bridge.compiler.passes import summation
from cntk_bridge.compiler.passes.matmul import implicit_gemm
from cntk_bridge.compiler.target import Target


def before_loops(program: Program) -> Program:
    """The rewrites that must come before recurrences become scans."""
    return program


def algorithms(target: Target) -> list[Callable[[Tensor], Tensor]]:
    """The rules that choose how each routine is done."""
    return [implicit_gemm]


def split_reduction(node: Tensor) -> Tensor:
    return summation.split_reduction(node)
