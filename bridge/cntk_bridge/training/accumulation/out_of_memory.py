"""What to say when a step does not fit in memory."""

from __future__ import annotations

from cntk_bridge.runtime.runner import FedBatch
from cntk_bridge.values.axis import BATCH

# Besides its activations a step needs room for its data, and for the gradients' sums.
_MARGIN = 1.5


def out_of_memory(error: MemoryError, batch: FedBatch | None, subdivisions: int) -> MemoryError:
    """`batch` is the part that failed, if the step came as far as running it."""
    factor = _further_parts(batch) if batch else 2
    advice = (
        f"Try trainer.Subdivisions = {subdivisions * factor}, which gives the same update in less memory."
        if factor
        else "Subdivisions cannot help: even one sample, or one sequence if it cannot be cut, needs too much."
    )
    cause = f" ({error})" * bool(str(error))
    return MemoryError(f"The step ran out of memory{cause}, and has changed nothing. {advice}")


def _further_parts(batch: FedBatch) -> int | None:
    """The least power of two that brings the step's scratch memory down to what can be had."""
    if not batch.key.runs:
        return 2
    plan, counts, layouts, _ = [*batch.key.runs.values()][-1]
    most = batch.key.samples((BATCH,)) if layouts else int(max(counts, default=1))
    for power in range(1, (most - 1).bit_length() + 1):
        size = plan.scratch_bytes([-(-int(count) >> power) for count in counts])
        try:
            batch.device.backend.empty(int(size * _MARGIN), "uint8")
        except MemoryError:
            continue
        return 1 << power
    return None
