"""Normal numbers from the Twister's draws, by the 128-layer ziggurat that CNTK's initialisers use."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from decimal import Context, Decimal, localcontext
from functools import cache

import numpy as np
from numpy.typing import NDArray

from cntk_bridge.compiler.ir.dtypes import BOOL, FLOAT64, INT64, PTR
from cntk_bridge.jit.llvm import Cell, LlvmFunction, Memory, Val
from cntk_bridge.jit.loader import compiled
from cntk_bridge.values.random.mersenne_twister import Twister

_LAYERS = 128
# The width of the base layer, tail included, and where the tail begins.
_BASE, _TAIL = "3.713086246740363260918654620", "3.442619855896652121424320491"


@cache
def layers() -> NDArray[np.float64]:
    """Each layer's width, and the density there. Extra digits make every entry the nearest double."""
    with localcontext(Context(prec=28)):
        widths = [Decimal(_BASE), Decimal(_TAIL)]
        heights = [Decimal(0), (-(widths[1] ** 2) / 2).exp()]
        area = widths[0] * heights[1]
        while len(widths) < _LAYERS:
            heights.append(heights[-1] + area / widths[-1])
            widths.append((-2 * heights[-1].ln()).sqrt())
    return np.array([[*widths, 0], [*heights, 1]], np.float64)


def _unit(draw: Val) -> Val:
    return draw.f.define(f"uitofp {draw} to double", FLOAT64) * 2.0**-64


def _tail(draws: Memory, position: Cell, count: Val, value: Cell) -> Val:
    """Set `value` to a number in the tail. False if the draws ran out first."""
    f = count.f
    found = f.cell(f.const(0, BOOL))
    with f.while_(lambda: found.get().eq(0) & (position.get() + 1 < count)):
        first, second = (f.intrinsic("log", 1 - _unit(draws[position.get() + i])) for i in range(2))
        position.set(position.get() + 2)
        beyond = first / -float(_TAIL)
        value.set(beyond + float(_TAIL))
        found.set(second * -2 > beyond * beyond)
    return found.get()


@cache
def _converter() -> Callable[..., None]:
    """void(draws, count, layers, output, tally): the tally gets the draws used up and the numbers made."""
    f = LlvmFunction(PTR, INT64, PTR, PTR, PTR)
    count = f.parameters[1]
    draws, tally = (Memory(f.parameters[i], INT64) for i in (0, 4))
    widths, output = (Memory(f.parameters[i], FLOAT64) for i in (2, 3))
    heights = widths.offset(_LAYERS + 1)
    position, used, made = (f.cell(f.const(0, INT64)) for _ in range(3))
    with f.while_(lambda: position.get() + 1 < count):
        draw = draws[position.get()]
        position.set(position.get() + 1)
        layer = (draw >> 1) & (_LAYERS - 1)
        # CNTK's generator clears this one bit of the fraction, which shows in doubles.
        x = ((draw >> 8) & ~8).to(FLOAT64) * 2.0**-56 * widths[layer]
        value, accepted, settled = f.cell(x), f.cell(f.const(1, BOOL)), f.cell(f.const(1, BOOL))
        with f.when(x >= widths[layer + 1]):
            with f.when(layer.eq(0)):
                accepted.set(_tail(draws, position, count, value))
                settled.set(accepted.get())
            with f.when(layer.ne(0)):
                height = heights[layer] + _unit(draws[position.get()]) * (heights[layer + 1] - heights[layer])
                position.set(position.get() + 1)
                accepted.set(height < f.intrinsic("exp", x * x * -0.5))
        output[made.get()] = value.get() * ((draw & 1) * 2 - 1).to(FLOAT64)
        made.set(made.get() + accepted.get().to(INT64))
        used.set(f.select(settled.get(), position.get(), used.get()))
    tally[0], tally[1] = used.get(), made.get()
    return compiled(f)


def normals(twister: Twister, chunk: int) -> Iterator[NDArray[np.float64]]:
    """The endless stream of standard normal numbers, about `chunk` at a time."""
    draws, tally = np.empty(0, np.uint64), np.zeros(2, np.int64)
    while True:
        draws = np.concatenate([draws[tally[0] :], twister.draw(chunk)])
        output = np.empty(len(draws))
        _converter()(draws, len(draws), layers(), output, tally)
        yield output[: tally[1]]
