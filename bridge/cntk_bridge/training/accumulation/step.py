"""A training step in parts: subdivisions on this worker, and the shares of the others.

Each part is one run that adds to the totals. Then the workers add up their totals, and one more run
updates the model, which nothing has changed until then.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from cntk_bridge.backends.base import Array
from cntk_bridge.graph.nodes import Node, Var
from cntk_bridge.runtime.feeding import describe
from cntk_bridge.runtime.runner import FedBatch, Runner
from cntk_bridge.training.accumulation.dependence import check_graph, looks_along_time
from cntk_bridge.training.accumulation.micro_batch import Outcome, add_terms, axes_of, whole_keys
from cntk_bridge.training.accumulation.out_of_memory import out_of_memory
from cntk_bridge.training.accumulation.recurrent_state import CarriedState
from cntk_bridge.training.accumulation.splitting import MicroBatch, divide, portable, streams_of, values_of
from cntk_bridge.training.accumulation.totals import Totals
from cntk_bridge.training.distributed.collectives import exchange_for, nccl_place
from cntk_bridge.training.distributed.communicator import DistributedCommunicator
from cntk_bridge.training.evaluator import Criterion
from cntk_bridge.training.learners.base import Learner
from cntk_bridge.values.device import DeviceDescriptor
from cntk_bridge.values.value import Value

T = TypeVar("T")
Team = DistributedCommunicator | None


class Report(NamedTuple):
    """What a worker tells the others before a step."""

    counts: list[int]  # its samples on each set of axes; none if its share is empty
    given: tuple[int, ...] | None  # the same for the global minibatch, if it was passed that
    sweep_end: bool
    place: Hashable


class Share:
    """This worker's parts of one minibatch and, once the workers have met, where they lie in it."""

    def __init__(self, device: DeviceDescriptor) -> None:
        self.device = device
        self.metadata: Mapping[Hashable, Any] = {}  # of what the worker was given
        self.scattered = False  # whether other workers have parts of that
        self.parts: list[MicroBatch] = []
        self.batches: list[FedBatch] = []
        self.counts: NDArray[np.int64]  # a row for each part
        self.reports: list[Report] = []
        self.carried: list[dict[Node, Array]] = []  # what each part leaves for sequences that continue
        self.sample: FedBatch | None = (
            None  # another worker's part, from which an empty share learns the plan
        )

    @property
    def sweep_end(self) -> bool:
        return any(report.sweep_end for report in self.reports)

    @property
    def whole(self) -> list[int]:
        """The whole minibatch's samples on each set of axes; nothing if it is empty."""
        return [*map(sum, zip(*(report.counts for report in self.reports if report.counts), strict=True))]


def _together(team: Team, action: Callable[[], T], doing: str) -> list[T]:
    return team.together(action, doing) if team else [action()]


class AccumulatedStep:
    """`open` a minibatch, then `add_up` its parts, then `update`. Each worker of a team makes each call."""

    def __init__(self, criteria: Sequence[Criterion], carried: CarriedState) -> None:
        self._loss, self._subdivisions = criteria[0], 1
        extend = partial(add_terms, criteria, {})
        self._runner = Runner((), [x.var for x in criteria], extend, True, carried.memory, accumulating=True)
        check_graph(self._runner.graph)
        self._axes = axes_of(self._runner.graph)
        self._carried = carried
        self._by_sample: bool | None = None

    def resize(self, subdivisions: int) -> None:
        """The plans are dropped, as they would keep the memory of larger parts."""
        self._subdivisions = subdivisions
        self._runner.forget()

    def samples(self, share: Share) -> int:
        """The number of samples in the whole minibatch's loss."""
        axes = self._loss.counted.signature.axes
        return share.whole[self._axes.index(axes)] if axes else 1

    def open(
        self, values: Mapping[Var, Any], sweep_end: bool, device: DeviceDescriptor, whole: bool, team: Team
    ) -> Share:
        """Divide this worker's share, which is all of `values` unless those are the `whole` minibatch."""
        share = Share(device.hardware)

        def report() -> Report:
            if any(value is not None for value in values.values()):
                self._divide(share, values, team if whole else None)
            share.counts = np.array([[*map(x.key.samples, self._axes)] for x in share.batches], np.int64)
            given = (
                tuple(share.metadata[x].samples for x in self._axes if x in share.metadata) if whole else None
            )
            counts = share.counts.sum(0).tolist() if share.batches else []
            return Report(counts, given, sweep_end, team and nccl_place(device))

        share.reports = _together(team, report, "starting a minibatch")
        if len({x.given for x in share.reports}) > 1:
            raise ValueError("TrainGlobalMinibatch must be called by every worker, on the same minibatch.")
        if team and share.whole and not all(x.counts for x in share.reports):
            donor = next(rank for rank, x in enumerate(share.reports) if x.counts)
            offer = portable(share.parts[0]) if team.rank == donor else []
            part = team.gather(offer, "lending a part")[donor]
            if not share.batches:
                share.sample = self._runner.prepare(values_of(self._runner.arguments, part, device), device)
        return share

    def _divide(self, share: Share, values: Mapping[Var, Value], team: Team) -> None:
        runner, device = self._runner, share.device
        share.metadata, share.scattered = describe(runner.arguments, values)[1], team is not None
        streams = streams_of(runner.arguments, values)
        if team and any(x.layout.continued is not None for x in streams):
            self._carried.collect(team, runner.carriers)
        if self._by_sample is None:
            self._by_sample = (
                len(self._axes) == 1
                and not runner.makers
                and not looks_along_time(runner.lower(runner.prepare(values, device).key))
            )
        own = divide(streams, team.size, self._by_sample)[team.rank :][:1] if team else [streams]
        share.parts = [part for x in own for part in divide(x, self._subdivisions, self._by_sample)]
        try:
            share.batches = [
                runner.prepare(values_of(runner.arguments, x, device), device) for x in share.parts
            ]
        except MemoryError as error:
            raise out_of_memory(error, None, self._subdivisions) from error

    def add_up(self, share: Share, learners: tuple[Learner, ...], team: Team) -> Outcome:
        """The totals of the whole minibatch, over all workers."""
        outcomes: list[Outcome] = []

        def run() -> tuple[Hashable, list[int]]:
            batch = share.sample
            try:
                for batch in filter(None, [share.sample, *share.batches]):
                    outcomes.append(self._runner.bound(batch, (learners, share.device))[0].extension)
                (totals,) = {x.totals for x in outcomes}
                totals.clear()
                for batch, scalars in zip(share.batches, self._scalars(share, team), strict=True):
                    share.carried.append(self._run(batch, scalars, learners, totals))
                    totals.count_part(last=batch is share.batches[-1])
                for columns in totals.columns if team else ():
                    columns.merge()
            except MemoryError as error:
                raise out_of_memory(error, batch, self._subdivisions) from error
            return totals.form, [columns.count for columns in totals.columns]

        forms, counts = zip(*_together(team, run, "adding up a minibatch"), strict=True)
        if len(set(forms)) > 1:
            raise ValueError(
                "The workers' gradients differ in form: each input must be sparse on all, or none."
            )
        if team:
            places = tuple(x.place for x in share.reports)
            outcomes[0].totals.share(exchange_for(team, share.device, places), counts)
        return outcomes[0]

    def _scalars(self, share: Share, team: Team) -> list[list[float]]:
        earlier = [x.counts for x in share.reports[: team.rank if team else 0] if x.counts]
        before = np.sum(earlier, 0) + share.counts.cumsum(0) - share.counts if share.batches else share.counts
        whole = share.whole
        return [[not earlier and i == 0, *row, *whole] for i, row in enumerate(before.tolist())]

    def _run(
        self, batch: FedBatch, scalars: list[float], learners: tuple[Learner, ...], totals: Totals
    ) -> dict[Node, Array]:
        """Add one part to the totals, and give the state that it carries."""
        plan, results = self._runner.execute(batch, (learners, batch.device), scalars)
        for i, columns in enumerate(totals.columns):
            columns.add(*results[3 * i : 3 * i + 3])
        return dict(zip(plan.carriers, results[3 * len(totals.columns) :], strict=True))

    def update(self, share: Share, outcome: Outcome, scalars: Sequence[float]) -> None:
        """`scalars` are the learners'."""
        outcome.totals.update(outcome.effects, whole_keys(self._axes), [*share.whole, *scalars])
        self._carried.keep(share.carried, share.metadata, share.device, share.scattered)
