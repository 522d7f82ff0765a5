"""Places a schedule's temporaries in one arena, reusing space once a buffer is no longer needed."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from cntk_bridge.compiler.ir.extents import Count, ceil_div, resolve
from cntk_bridge.compiler.ir.kernel import Buffer, Schedule

ALIGNMENT = 256


def capacity(count: int) -> int:
    """Round a count up to one of eight sizes per doubling, so that near counts share a layout."""
    step = 1 << max(count.bit_length() - 4, 0)
    return max(ceil_div(count, step) * step, 1)


def aligned_size(buffer: Buffer, counts: Mapping[Count, int]) -> int:
    size = resolve(buffer.size, counts) * buffer.dtype.itemsize
    return max(ceil_div(size, ALIGNMENT), 1) * ALIGNMENT


def pack(
    buffers: Iterable[Buffer], counts: Mapping[Count, int], start: int = 0
) -> tuple[dict[Buffer, int], int]:
    """Byte offsets of buffers laid end to end, and where they end."""
    offsets = {}
    for buffer in buffers:
        offsets[buffer] = start
        start += aligned_size(buffer, counts)
    return offsets, start


def plan_arena(schedule: Schedule, counts: Mapping[Count, int]) -> tuple[dict[Buffer, int], int]:
    """The byte offset of each temporary, and the arena's size."""
    temporaries = (
        (x for step in phase for x in step.buffers if x.kind == "temporary") for phase in schedule.phases
    )
    phases = [dict.fromkeys(x for x in phase if x not in schedule.prepacked) for phase in temporaries]
    last = {buffer: i for i, phase in enumerate(phases) for buffer in phase}
    last.update((buffer, len(phases)) for buffer, _ in schedule.outputs)
    offsets: dict[Buffer, int] = {}
    gaps = [(0, 1 << 62)]  # free (begin, end), in order
    size = 0
    needs = {x: aligned_size(x, counts) for phase in phases for x in phase}
    for i, phase in enumerate(phases):
        for buffer in sorted((x for x in phase if x not in offsets), key=lambda x: -needs[x]):
            need = needs[buffer]
            _, j = min((end - begin, j) for j, (begin, end) in enumerate(gaps) if end - begin >= need)
            offsets[buffer] = gaps[j][0]
            gaps[j] = (gaps[j][0] + need, gaps[j][1])
            size = max(size, gaps[j][0])
        freed = [(offsets[x], offsets[x] + needs[x]) for x in phase if last[x] == i]
        gaps = _joined(sorted(gaps + freed))
    return offsets, size


def _joined(gaps: list[tuple[int, int]]) -> list[tuple[int, int]]:
    joined: list[tuple[int, int]] = []
    for begin, end in gaps:
        if joined and joined[-1][1] == begin:
            joined[-1] = (joined[-1][0], end)
        elif begin < end:
            joined.append((begin, end))
    return joined
