"""MBLayout: the public picture of a minibatch, as sequences and gaps over parallel lanes."""

from __future__ import annotations

import operator
from bisect import bisect_left
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from itertools import starmap
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cntk_bridge.values.arguments import checked
from cntk_bridge.values.layout import Layout
from cntk_bridge.values.mask import MaskKind, NDMask

_GAP = -1
_LARGEST = 2**31 - 1
_DRAWN_LANES, _DRAWN_STEPS = 32, 100

Table = NDArray[np.int64]  # rows of id, lane, begin and end


@dataclass(frozen=True)
class SequenceInfo:
    """A sequence or a gap in an MBLayout.

    Attributes:
        Id: The sequence's id, or -1 for a gap.
        Lane: The lane that it lies in.
        Begin: Its first time step, which is negative if it began in an earlier minibatch.
        End: One past its last time step, which may lie in a later minibatch.
    """

    Id: int
    Lane: int
    Begin: int
    End: int

    @property
    def IsGap(self) -> bool:
        """Whether these steps hold no samples. A gap's Id is -1."""
        return self.Id == _GAP


class MBLayout:
    """Where the sequences of a minibatch lie, in parallel lanes of equal length.

    Sequences and gaps must cover every time step of every lane exactly once. A complete layout has no room
    for more, so it never changes.
    """

    @checked
    def __init__(self, numLanes: int, numSteps: int) -> None:
        """An empty layout, to be filled by AddSequence and AddGap."""
        self._lanes, self._steps = operator.index(numLanes), operator.index(numSteps)
        if not (0 <= self._lanes <= _LARGEST and 0 <= self._steps <= _LARGEST):
            raise ValueError(f"A layout cannot have {numLanes} lanes of {numSteps} steps.")
        self._rows: Table = np.empty((0, 4), np.int64)
        self._added: list[tuple[int, int, int, int]] = []  # not in _rows yet

    @staticmethod
    def from_arrays(num_lanes: int, num_steps: int, ids: Any, lanes: Any, begins: Any, ends: Any) -> MBLayout:
        """Gaps fill what the sequences leave. Unchecked: they must not overlap.

        They are in the order of the packed data, which within a lane must be that of time.
        """
        layout = MBLayout(num_lanes, num_steps)
        rows = _table_of(ids, lanes, begins, ends)
        # A gap may come before each sequence, and before a sentinel row at the end of each lane.
        sentinels = _table_of(_GAP, np.arange(num_lanes), num_steps, 0)
        _, lane, begin, end = _by_place(np.concatenate([rows, sentinels])).T
        reached = np.roll(end, 1)
        layout._rows = np.concatenate([rows, _table_of(_GAP, lane, reached, begin)[reached < begin]])
        return layout

    @staticmethod
    def of(layout: Layout, ids: Any = None) -> MBLayout:
        """The public form of a Layout. That does not say when a continued sequence began, so it gets -1."""
        order = np.argsort(layout.lanes, kind="stable")
        lanes, lengths = layout.lanes[order], layout.lengths[order]
        starts = np.cumsum(lengths) - lengths
        begins = np.empty_like(starts)
        begins[order] = starts - starts[np.searchsorted(lanes, lanes)]
        ends = begins + layout.lengths
        if layout.continued is not None:
            begins[layout.continued & (begins == 0)] = -1
        ids = np.arange(layout.sequences) if ids is None else ids
        return MBLayout.from_arrays(
            lanes.max(initial=-1) + 1, ends.max(initial=0), ids, layout.lanes, begins, ends
        )

    @checked
    def AddSequence(self, id: int, lane: int, begin: int, end: int) -> None:
        """Place a sequence in a lane.

        Args:
            id: A number from 0 up that no other sequence in the layout has.
            begin: Its first time step, which is negative if it began in an earlier minibatch.
            end: One past its last time step, which is above NumSteps if it goes on in the next minibatch.

        Raises:
            ValueError: The id is taken, or the sequence lies outside the layout or overlaps something.
        """
        id, lane, begin, end = map(operator.index, (id, lane, begin, end))
        what = f"Sequence {id}"
        if not 0 <= id < 2**63:
            raise ValueError(f"A sequence's id must be from 0 to 2^63 - 1, not {id}.")
        if id in self._ids:
            raise ValueError(f"{what} is already in the layout.")
        if not -_LARGEST <= begin < self._steps or not max(begin, 0) < end <= _LARGEST:
            raise ValueError(f"{what}, from {begin} to {end}, has none of the steps 0 to {self._steps - 1}.")
        self._add(what, id, lane, begin, end)
        self._ids.add(id)

    @checked
    def AddGap(self, lane: int, begin: int, end: int) -> None:
        """Declare that the time steps of a lane from `begin` up to `end` hold no samples.

        Raises:
            ValueError: The gap lies outside the layout or overlaps something.
        """
        lane, begin, end = map(operator.index, (lane, begin, end))
        if not 0 <= begin <= end <= self._steps:
            raise ValueError(f"A gap from {begin} to {end} is not within the {self._steps} steps.")
        if begin < end:
            self._add("A gap", _GAP, lane, begin, end)

    def _add(self, what: str, id: int, lane: int, begin: int, end: int) -> None:
        self._check_lane(lane)
        spans = self._spans[lane]
        at = bisect_left(spans, (begin,))
        for other_begin, other_end, other in spans[max(at - 1, 0) : at + 1]:
            if other_begin < end and begin < other_end:
                raise ValueError(
                    f"{what}, from {begin} to {end} in lane {lane}, overlaps "
                    f"{'a gap' if other == _GAP else f'sequence {other}'}, from {other_begin} to {other_end}."
                )
        spans.insert(at, (begin, end, id))
        self._added.append((id, lane, begin, end))

    def _check_lane(self, lane: int) -> None:
        if not 0 <= lane < self._lanes:
            raise ValueError(f"There is no lane {lane} in a layout of {self._lanes} lanes.")

    @cached_property
    def _ids(self) -> set[int]:
        return set(self._sequences[:, 0].tolist())

    @cached_property
    def _spans(self) -> dict[int, list[tuple[int, int, int]]]:
        """Each lane's begins, ends and ids, in order."""
        spans = defaultdict(list)
        for id, lane, begin, end in _by_place(self._table).tolist():
            if begin < end:  # an operation can leave a sequence without samples
                spans[lane].append((begin, end, id))
        return spans

    @property
    def _table(self) -> Table:
        if self._added:
            self._rows = _by_place(np.concatenate([self._rows, self._added]))
            self._added = []
        return self._rows

    @property
    def _sequences(self) -> Table:
        return self._table.compress(self._table[:, 0] != _GAP, 0)

    def _lengths(self, rows: Table) -> NDArray[np.int64]:
        """How many of each row's time steps are within the minibatch."""
        return np.minimum(rows[:, 3], self._steps) - np.maximum(rows[:, 2], 0)

    def _check_complete(self) -> None:
        if self.IsComplete:
            return
        for lane in range(self._lanes):
            reached = 0
            for begin, end, _ in [*self._spans[lane], (self._steps, 0, _GAP)]:
                if begin > reached:
                    raise ValueError(
                        f"Lane {lane} has neither a sequence nor a gap from step {reached} to {begin}."
                    )
                reached = end

    @cached_property
    def packing(self) -> Layout:
        """The sequences as the runtime takes them. The layout must be complete."""
        self._check_complete()
        rows = self._sequences
        return Layout(self._lengths(rows), rows[:, 2] < 0, rows[:, 1])

    @property
    def NumLanes(self) -> int:
        """The number of parallel lanes."""
        return self._lanes

    @property
    def NumSteps(self) -> int:
        """The length of every lane."""
        return self._steps

    @property
    def NumSequences(self) -> int:
        """The number of sequences, not counting gaps."""
        return len(self._sequences)

    @property
    def NumSamples(self) -> int:
        """The number of steps, over all lanes, that hold a sample."""
        return int(self._lengths(self._sequences).sum())

    @property
    def IsComplete(self) -> bool:
        """Whether every step of every lane has a sequence or a gap."""
        return int(self._lengths(self._table).sum()) == self._lanes * self._steps

    @property
    def Sequences(self) -> list[SequenceInfo]:
        """The sequences, in the order of a Value's data: for those that were added, lane by lane."""
        return [*starmap(SequenceInfo, self._sequences.tolist())]

    @property
    def Gaps(self) -> list[SequenceInfo]:
        """The gaps, lane by lane."""
        return [*starmap(SequenceInfo, self._table[self._table[:, 0] == _GAP].tolist())]

    @property
    def Mask(self) -> NDMask:
        """A new mask of shape [steps x lanes]. Changing it does not change the layout."""
        self._check_complete()
        rows = _by_place(self._table)
        kinds = (rows[:, 0] != _GAP).astype(np.uint8).repeat(self._lengths(rows))
        first = rows[(rows[:, 0] != _GAP) & (rows[:, 2] >= 0) & (rows[:, 2] < rows[:, 3])]
        kinds[first[:, 1] * self._steps + first[:, 2]] = MaskKind.SequenceBegin
        return NDMask.over(kinds.reshape(self._lanes, self._steps))

    @checked
    def At(self, lane: int, step: int) -> SequenceInfo:
        """The sequence or the gap that covers a step.

        Raises:
            ValueError: The step is outside the layout, or is not covered yet.
        """
        self._check_lane(lane)
        if not 0 <= step < self._steps:
            raise ValueError(f"There is no step {step} in a layout of {self._steps} steps.")
        spans = self._spans[lane]
        at = bisect_left(spans, (step + 1,))
        if not at or spans[at - 1][1] <= step:
            raise ValueError(f"Step {step} of lane {lane} has neither a sequence nor a gap.")
        begin, end, id = spans[at - 1]
        return SequenceInfo(id, lane, begin, end)

    def IsSequenceStart(self, lane: int, step: int) -> bool:
        """Whether a step is the very first of a sequence."""
        found = self.At(lane, step)
        return not found.IsGap and found.Begin == step

    def IsSequenceEnd(self, lane: int, step: int) -> bool:
        """Whether a step is the very last of a sequence."""
        found = self.At(lane, step)
        return not found.IsGap and found.End == step + 1

    @checked
    def Decimate(self, rank: int, workers: int) -> MBLayout:
        """One worker's share: whole sequences, balanced by samples. They keep their ids.

        Args:
            rank: Which worker, counted from 0.
            workers: How many there are.
        """
        return self.part(self.share(rank, workers), workers)

    def share(self, rank: int, workers: int) -> NDArray[np.bool_]:
        """Which sequences go to a worker."""
        if not 0 <= operator.index(rank) < operator.index(workers):
            raise ValueError(f"There is no rank {rank} among {workers} worker(s).")
        packing = self.packing
        if self.cut:
            # A sequence must come back to the worker that holds its recurrent state.
            return np.equal(packing.lanes % workers, rank)
        first, end = even_runs(packing, workers)[rank : rank + 2]
        kept = np.zeros(packing.sequences, bool)
        kept[first:end] = True
        return kept

    def part(self, kept: NDArray[np.bool_], workers: int) -> MBLayout:
        """The layout of the sequences of one share."""
        ids, lanes, begins, ends = self._sequences[kept].T
        if not self.cut:
            return MBLayout.of(Layout(ends - begins), ids)
        lanes = lanes // workers
        return MBLayout.from_arrays(lanes.max(initial=-1) + 1, self._steps, ids, lanes, begins, ends)

    @property
    def cut(self) -> bool:
        """Whether a sequence reaches beyond the minibatch."""
        return bool((self._table[:, 2] < 0).any() or (self._table[:, 3] > self._steps).any())

    def AsString(self) -> str:
        """A drawing of the lanes, such as "<aaaBbb..". A large layout is cut short."""
        lanes, steps = min(self._lanes, _DRAWN_LANES), min(self._steps, _DRAWN_STEPS)
        lines = [[" ", *"?" * steps, " "] for _ in range(lanes)]
        table = self._table
        for id, lane, begin, end in table[(table[:, 1] < lanes) & (table[:, 2] < steps)].tolist():
            line = lines[lane]
            first, last = max(begin, 0), min(end, steps)
            line[1 + first : 1 + last] = ("." if id == _GAP else chr(ord("a") + id % 26)) * (last - first)
            if id != _GAP and 0 <= begin < end:
                line[1 + begin] = line[1 + begin].upper()
            if begin < 0:
                line[0] = "<"
            if end > steps and id != _GAP:
                line[-1] = ">"
        drawn = [f"{lane:>2} {''.join(line)}".rstrip() for lane, line in enumerate(lines)]
        if (lanes, steps) != (self._lanes, self._steps):
            drawn.append(f"(only the first {lanes} lanes and {steps} steps are drawn)")
        return "\n".join([repr(self), *drawn])

    __str__ = AsString

    def __repr__(self) -> str:
        return (
            f"MBLayout({self._lanes} lanes x {self._steps} steps, "
            f"{self.NumSequences} sequences, {self.NumSamples} samples)"
        )


def _table_of(*columns: Any) -> Table:
    return np.stack(np.broadcast_arrays(*columns), 1).astype(np.int64)


def _by_place(rows: Table) -> Table:
    return rows.take(np.lexsort((rows[:, 2], rows[:, 1])), 0)


def even_runs(layout: Layout, workers: int) -> NDArray[np.int64]:
    """Where to cut the list of sequences. A run is empty only if there are more workers than sequences."""
    ranks = np.arange(workers + 1)
    if layout.sequences <= workers:
        return np.minimum(ranks, layout.sequences)
    # Each sequence goes to the worker whose equal share of the samples holds its middle. `spare` counts the
    # sequences before each cut beyond one for each worker, so making it monotonic leaves no run empty.
    middles = layout.starts + layout.lengths / 2
    spare = np.searchsorted(middles, ranks * layout.samples / workers) - ranks
    spare[-1] = layout.sequences
    return np.minimum(np.maximum.accumulate(spare), layout.sequences - workers) + ranks
