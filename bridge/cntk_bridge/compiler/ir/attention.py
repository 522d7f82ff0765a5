"""The routines of fused attention, which only the CPU has.

Queries, keys and values are (rows, heads, features), and the bias of the keys is (rows, heads). Each group
attends within itself. Its span, a row of the first two operands, is its first row and its number of rows.
"""

from __future__ import annotations

from dataclasses import dataclass

from cntk_bridge.compiler.ir.routines import Routine


@dataclass(frozen=True)
class AttentionRoutine(Routine):
    scale: float
    causal: bool


@dataclass(frozen=True)
class Attention(AttentionRoutine):
    """From (query spans, key spans, queries, keys, values, bias) to the result.

    A further result has two numbers for each query and head: its highest score, and 1 / the sum of its
    exponentials.
    """


@dataclass(frozen=True)
class AttentionGradient(AttentionRoutine):
    """From those operands, both results and the first one's gradient, to those of the three inputs."""
