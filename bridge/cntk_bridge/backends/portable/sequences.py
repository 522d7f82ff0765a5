"""Routines over whole sequences. A span is two numbers: where a sequence begins, and its length."""

from __future__ import annotations

from math import inf
from typing import Any

from cntk_bridge.backends.portable.writer import PortableWriter, as_index
from cntk_bridge.compiler.ir.extents import factor
from cntk_bridge.compiler.ir.kernel import Call


def span(spans: Any, item: Any) -> tuple[Any, Any]:
    return as_index(spans[item * 2]), as_index(spans[item * 2 + 1])


def sequence_max(w: PortableWriter, call: Call, item: Any) -> None:
    spans, x = w.operands
    (result,) = w.results
    width = factor(call.shapes[1][1])
    start, length = span(spans, item)
    with w.parallel_loop(0, width) as i:
        result[item * width + i] = -inf
    with w.loop(start, start + length) as row, w.parallel_loop(0, width) as i:
        new = x[row * width + i]
        best = result[item * width + i]
        result[item * width + i] = w.select((new > best) | new.ne(new), new, best)
