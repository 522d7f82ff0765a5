"""The error for a step that does not fit in memory, which suggests a number of subdivisions."""

from __future__ import annotations

from cntk_bridge.compiler.ir.extents import ceil_div
from cntk_bridge.runtime.runner import FedBatch
from cntk_bridge.values.axis import BATCH

# Besides its activations a step needs memory for its data and for the accumulated gradients.
_MARGIN = 1.5


def out_of_memory(error: MemoryError, batch: FedBatch | None, subdivisions: int) -> MemoryError:
    """`batch` is the minibatch or micro-batch that failed, if the step got as far as feeding it."""
    factor = _subdivision_factor(batch) if batch else 2
    advice = (
        f"Try trainer.Subdivisions = {subdivisions * factor}, which gives the same update in less memory."
        if factor
        else "Subdivisions cannot help: even one sample, or one sequence if it cannot be cut, needs too much."
    )
    cause = f" ({error})" if str(error) else ""
    return MemoryError(f"The step ran out of memory{cause}, and has changed nothing. {advice}")


def _subdivision_factor(batch: FedBatch) -> int | None:
    """The least power of two to divide the batch by for its scratch memory to fit, if there is one."""
    if not batch.key.runs:
        return 2
    plan, counts, layouts, _ = list(batch.key.runs.values())[-1]
    most = batch.key.samples((BATCH,)) if layouts else int(max(counts, default=1))
    for power in range(1, (most - 1).bit_length() + 1):
        factor: int = 2**power
        size = plan.scratch_bytes([ceil_div(int(count), factor) for count in counts])
        if batch.device.backend.arenas.would_fit(int(size * _MARGIN)):
            return factor
    return None
