"""A training step with gradient accumulation, on one worker or several.

Each worker takes a shard of the minibatch and splits it into micro-batches. Each micro-batch is one run
that adds to the totals. Then the workers all-reduce their totals, and one more run updates the model,
which nothing has changed until then.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cntk_bridge.backends.base import Array
from cntk_bridge.graph.nodes import Node, Var
from cntk_bridge.runtime.feeding import describe
from cntk_bridge.runtime.runner import FedBatch, Runner
from cntk_bridge.training.accumulation import splitting
from cntk_bridge.training.accumulation.dependence import check_graph, uses_sequence_layout
from cntk_bridge.training.accumulation.micro_batch import (
    Accumulation,
    dynamic_axes_of,
    lower_micro_batch,
    minibatch_count_keys,
)
from cntk_bridge.training.accumulation.out_of_memory import out_of_memory
from cntk_bridge.training.accumulation.recurrent_state import RecurrentState
from cntk_bridge.training.accumulation.sparse_totals import OUTPUTS_PER_GRADIENT
from cntk_bridge.training.accumulation.splitting import PackedBatch
from cntk_bridge.training.accumulation.totals import Totals
from cntk_bridge.training.criterion import Criterion
from cntk_bridge.training.distributed.collectives import collectives_for, nccl_gpu_id
from cntk_bridge.training.distributed.communicator import DistributedCommunicator, on_all_workers
from cntk_bridge.training.learners.base import Learner
from cntk_bridge.values.device import DeviceDescriptor
from cntk_bridge.values.value import Value

# The workers that train together, or None for one that trains alone.
ProcessGroup = DistributedCommunicator | None


class ShardInfo(NamedTuple):
    """What a worker tells the others about its shard before a step."""

    counts: list[int]  # its samples on each set of dynamic axes; empty if the shard is
    global_counts: tuple[int, ...] | None  # the same for the global minibatch, if it was passed that
    sweep_end: bool
    gpu_id: Hashable


class Shard:
    """This worker's share of one minibatch, split into micro-batches."""

    def __init__(self, device: DeviceDescriptor) -> None:
        self.device = device
        # The batch metadata of what the worker was passed, and whether other workers took shards of that.
        self.metadata: Mapping[Hashable, Any] = {}
        self.is_of_global_batch = False
        self.micro_batches: list[PackedBatch] = []
        self.fed: list[FedBatch] = []  # the micro-batches, ready to run
        self.counts: NDArray[np.int64]  # a row for each micro-batch, a column for each set of dynamic axes
        self.all_shards: list[ShardInfo] = []  # by rank
        # What each micro-batch leaves for sequences that continue in the next minibatch.
        self.recurrent_states: list[dict[Node, Array]] = []
        # For an empty shard, another worker's micro-batch. It is only compiled, to lay out the totals.
        self.borrowed: FedBatch | None = None

    @property
    def sweep_end(self) -> bool:
        return any(shard.sweep_end for shard in self.all_shards)

    @property
    def minibatch_counts(self) -> list[int]:
        """The whole minibatch's samples on each set of dynamic axes; empty if it has no data."""
        counts = [shard.counts for shard in self.all_shards if shard.counts]
        return [sum(column) for column in zip(*counts, strict=True)]


class AccumulatedStep:
    """Call `split`, then `accumulate`, then `update`. Every worker of a process group makes each call."""

    def __init__(self, criteria: Sequence[Criterion], recurrent_state: RecurrentState) -> None:
        self._loss = criteria[0]
        self._subdivisions = 1
        extend = partial(lower_micro_batch, criteria, {})
        roots = [criterion.var for criterion in criteria]
        self._runner = Runner((), roots, extend, True, recurrent_state.memory, accumulating=True)
        check_graph(self._runner.graph)
        self._axes = dynamic_axes_of(self._runner.graph)
        self._recurrent_state = recurrent_state
        self._can_cut_sequences: bool | None = None  # found out at the first minibatch

    def set_subdivisions(self, subdivisions: int) -> None:
        self._subdivisions = subdivisions
        self._runner.forget()  # the plans would keep the memory of larger micro-batches

    def loss_samples(self, shard: Shard) -> int:
        """The number of samples in the whole minibatch's loss."""
        axes = self._loss.counted.signature.axes
        return shard.minibatch_counts[self._axes.index(axes)] if axes else 1

    def split(
        self,
        values: Mapping[Var, Any],
        sweep_end: bool,
        device: DeviceDescriptor,
        is_global: bool,
        group: ProcessGroup,
    ) -> Shard:
        """Make this worker's shard. That is all of `values`, unless those are the global minibatch."""
        shard = Shard(device.hardware)

        def prepare_shard() -> ShardInfo:
            if any(value is not None for value in values.values()):
                self._make_micro_batches(shard, values, group if is_global else None)
            rows = [[batch.key.samples(axes) for axes in self._axes] for batch in shard.fed]
            shard.counts = np.array(rows, np.int64)
            counts = shard.counts.sum(0).tolist() if rows else []
            global_counts = None
            if is_global:
                global_counts = tuple(shard.metadata[x].samples for x in self._axes if x in shard.metadata)
            return ShardInfo(counts, global_counts, sweep_end, nccl_gpu_id(device) if group else None)

        shard.all_shards = on_all_workers(group, prepare_shard, "starting a minibatch")
        if len({info.global_counts for info in shard.all_shards}) > 1:
            raise ValueError("TrainGlobalMinibatch must be called by every worker, on the same minibatch.")
        if group and shard.minibatch_counts and not all(info.counts for info in shard.all_shards):
            self._lend_to_empty_shards(shard, group, device)
        return shard

    def _make_micro_batches(self, shard: Shard, values: Mapping[Var, Value], group: ProcessGroup) -> None:
        """With a `group`, `values` are the global minibatch, of which this worker takes its shard."""
        runner = self._runner
        shard.metadata = describe(runner.arguments, values)[1]
        shard.is_of_global_batch = group is not None
        batch = splitting.pack(runner.arguments, values)
        if group and any(argument.layout.continued is not None for argument in batch):
            self._recurrent_state.gather(group, runner.carriers)
        if self._can_cut_sequences is None:
            self._can_cut_sequences = (
                len(self._axes) == 1
                and not runner.makers
                and not uses_sequence_layout(runner.lower(runner.prepare(values, shard.device).key))
            )
        if group:
            shards = splitting.split(batch, group.size, self._can_cut_sequences)
            if group.rank >= len(shards):
                return
            batch = shards[group.rank]
        shard.micro_batches = splitting.split(batch, self._subdivisions, self._can_cut_sequences)
        try:
            shard.fed = [self._feed(micro_batch, shard.device) for micro_batch in shard.micro_batches]
        except MemoryError as error:
            raise out_of_memory(error, None, self._subdivisions) from error

    def _feed(self, micro_batch: PackedBatch, device: DeviceDescriptor) -> FedBatch:
        return self._runner.prepare(splitting.to_values(self._runner.arguments, micro_batch, device), device)

    def _lend_to_empty_shards(
        self, shard: Shard, group: DistributedCommunicator, device: DeviceDescriptor
    ) -> None:
        """A worker without data still joins the all-reduce, so it needs totals of the same layout."""
        lender = next(rank for rank, info in enumerate(shard.all_shards) if info.counts)
        offer = splitting.sendable(shard.micro_batches[0]) if group.rank == lender else []
        micro_batch = group.all_gather(offer, "lending a micro-batch")[lender]
        if not shard.fed:
            shard.borrowed = self._feed(micro_batch, device)

    def accumulate(self, shard: Shard, learners: tuple[Learner, ...], group: ProcessGroup) -> Accumulation:
        """Run the micro-batches, and sum their totals over all workers."""
        accumulations: list[Accumulation] = []

        def run_micro_batches() -> tuple[Hashable, list[int]]:
            batch = None  # the one at which memory ran out
            try:
                for batch in [shard.borrowed] if shard.borrowed else shard.fed:
                    accumulations.append(self._runner.bound(batch, (learners, shard.device))[0].extension)
                (totals,) = {accumulation.totals for accumulation in accumulations}
                totals.clear()
                for batch, scalars in zip(shard.fed, self._scalars(shard, group), strict=True):
                    shard.recurrent_states.append(self._run(batch, scalars, learners, totals))
                    totals.finish_micro_batch(last=batch is shard.fed[-1])
                if group:  # so that each column is sent once
                    for sparse in totals.sparse:
                        sparse.merge()
            except MemoryError as error:
                raise out_of_memory(error, batch, self._subdivisions) from error
            return totals.layout, [sparse.column_count for sparse in totals.sparse]

        results = on_all_workers(group, run_micro_batches, "adding up a minibatch")
        layouts, column_counts = zip(*results, strict=True)
        if len(set(layouts)) > 1:
            raise ValueError(
                "The workers' gradients differ in form: each input must be sparse on all, or none."
            )
        if group:
            gpu_ids = tuple(info.gpu_id for info in shard.all_shards)
            accumulations[0].totals.all_reduce(collectives_for(group, shard.device, gpu_ids), column_counts)
        return accumulations[0]

    def _scalars(self, shard: Shard, group: ProcessGroup) -> list[list[float]]:
        """Each micro-batch's scalars, in the order that `lower_micro_batch` describes."""
        if not shard.fed:
            return []
        rank = group.rank if group else 0
        earlier_shards = [info.counts for info in shard.all_shards[:rank] if info.counts]
        offsets = np.sum(earlier_shards, 0) + shard.counts.cumsum(0) - shard.counts
        minibatch_counts = shard.minibatch_counts
        scalars = []
        for index, offset in enumerate(offsets.tolist()):
            is_first = index == 0 and not earlier_shards
            scalars.append([is_first, *offset, *minibatch_counts])
        return scalars

    def _run(
        self, batch: FedBatch, scalars: list[float], learners: tuple[Learner, ...], totals: Totals
    ) -> dict[Node, Array]:
        """Add one micro-batch to the totals, and return the recurrent state that it leaves."""
        plan, results = self._runner.execute(batch, (learners, batch.device), scalars)
        start = 0
        for sparse in totals.sparse:
            sparse.add(*results[start : start + OUTPUTS_PER_GRADIENT])
            start += OUTPUTS_PER_GRADIENT
        return dict(zip(plan.carriers, results[start:], strict=True))

    def update(self, shard: Shard, accumulation: Accumulation, learner_scalars: Sequence[float]) -> None:
        """Update the model from the totals."""
        scalars = [*shard.minibatch_counts, *learner_scalars]
        accumulation.totals.update(accumulation.side_effects, minibatch_count_keys(self._axes), scalars)
        self._recurrent_state.keep(
            shard.recurrent_states, shard.metadata, shard.device, shard.is_of_global_batch
        )
