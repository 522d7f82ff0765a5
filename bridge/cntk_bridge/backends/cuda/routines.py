"""The routines, as kernel launches."""

from __future__ import annotations

from collections.abc import Callable

from cntk_bridge.backends.cuda import ranking
from cntk_bridge.backends.cuda.launch import THREADS, Launch, Product, each, real_length
from cntk_bridge.compiler.extents import Dim
from cntk_bridge.compiler.kernel import Call

# One thread of each warp reserves places for all of its new indices.
_CLAIM = """
const int index = i < LENGTH ? indices[i] : -1;
const unsigned bit = 1u << (index & 31), lane = threadIdx.x % 32;
unsigned* const words = (unsigned*)marks;
const bool fresh = index >= 0 && index < LIMIT && !(atomicOr(words + (index >> 5), bit) & bit);
const unsigned claims = __ballot_sync(0xffffffffu, fresh);
int first = 0;
if (lane == 0 && claims) first = (int)atomicAdd(total, (double)__popc(claims));
first = __shfl_sync(0xffffffffu, first, 0);
if (fresh) {
    const int place = first + __popc(claims & ((1u << lane) - 1));
    found[place] = index;
    places[index] = place;
}"""


def _distinct(call: Call) -> list[Launch | Product]:
    (limit,), (found, places, marks) = call.routine.settings, call.results
    shared = {"marks": marks, "total": call.found}
    launches: list[Launch | Product] = [
        each(marks.size, shared, f"if (i < {marks.size}) marks[i] = 0;\nif (i == 0) total[0] = 0;")
    ]
    for indices in call.operands:
        length, count = real_length(indices.size, call)
        body = _CLAIM.replace("LENGTH", length).replace("LIMIT", str(limit))
        launches.append(
            each(
                indices.size, {"indices": indices, "found": found, "places": places, **shared, **count}, body
            )
        )
    return launches


def _matmul(call: Call) -> list[Launch | Product]:
    """A graph freezes cuBLAS's sizes, so unused rows are zeroed before they are summed over."""
    launches: list[Launch | Product] = []
    if call.routine.settings[0] and isinstance(call.shapes[0][0], Dim):
        for operand in call.operands:
            length, count = real_length(operand.size, call)
            body = f"for (i64 j = {length} + i; j < end; j += {64 * THREADS}) data[j] = 0;"
            launches.append(each(64 * THREADS, {"data": operand, **count}, body, {"end": operand.size}))
    return [*launches, Product(call)]


ROUTINES: dict[str, Callable[[Call], list[Launch | Product]]] = {
    "distinct": _distinct,
    "matmul": _matmul,
    "top_k": ranking.top_k,
    "pick": ranking.pick,
    "spread": ranking.spread,
}
