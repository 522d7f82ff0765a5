"""DistributedLearner: a learner whose gradients are summed over the workers of a job."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from cntk_bridge.api.parameter import Parameter
from cntk_bridge.training.distributed.communicator import DistributedCommunicator
from cntk_bridge.training.learners.base import Learner
from cntk_bridge.training.learners.manual_update import checked_gradients
from cntk_bridge.values.arguments import whole_number
from cntk_bridge.values.device import CPU
from cntk_bridge.values.sparse import SparseData
from cntk_bridge.values.storage import Storage
from cntk_bridge.values.types import as_flag, dtype_name
from cntk_bridge.values.view import NDArrayView

__all__ = ["CreateDataParallelDistributedLearner"]


class DistributedLearner(Learner):
    """Another learner, with which it shares all its state, applied to the sum of the workers' gradients."""

    __slots__ = ("_after", "_communicator", "_local")

    def __init__(self, communicator: DistributedCommunicator, learner: Learner, after: int) -> None:
        if not isinstance(learner, Learner) or isinstance(learner, DistributedLearner):
            raise TypeError(f"Expected a learner that is not yet distributed, not {type(learner).__name__}.")
        self._communicator, self._local = communicator, learner
        self._after = whole_number("distributeAfterSamples", after, 0)

    def __getattribute__(self, name: str) -> Any:
        """What this class does not define is the other learner's, inherited methods included."""
        own = name in vars(DistributedLearner) or name.startswith("__")
        return object.__getattribute__(self, name) if own else getattr(self._local, name)

    def GetCommunicator(self) -> DistributedCommunicator:
        """The workers that it sums over."""
        return self._communicator

    def ParallelizationAfter(self) -> int:
        """The number of samples that each worker trains on by itself first."""
        return self._after

    def Update(
        self,
        gradientValues: Mapping[Parameter, NDArrayView],
        trainingSampleCount: int,
        sweepEnd: bool = False,
    ) -> bool:
        """One update from all the workers' gradients and counts; false if none of them has a sample."""
        if self.TotalNumberOfSamplesSeen() < self._after:
            return self._local.Update(gradientValues, trainingSampleCount, sweepEnd)
        parameters = self.Parameters()

        def own() -> tuple[int, bool, list[Any]]:
            views = checked_gradients(parameters, gradientValues)
            data = [view.sparse if view.IsSparse else np.asarray(view) for view in views]
            samples = whole_number("trainingSampleCount", trainingSampleCount, 0)
            return samples, as_flag("sweepEnd", sweepEnd), data

        counts, ends, gradients = zip(*self._communicator.together(own, "Update"), strict=True)
        sums = map(_summed, parameters, zip(*gradients, strict=True))
        return any(counts) and self._local.Update(
            dict(zip(parameters, sums, strict=True)), sum(counts), any(ends)
        )


def _summed(parameter: Parameter, parts: Sequence[Any]) -> NDArrayView:
    """Sparse if every worker's is."""
    if all(isinstance(x, SparseData) for x in parts):
        entries = map(np.concatenate, zip(*(x.entries() for x in parts), strict=True))
        data = SparseData.from_entries(parts[0].height, parts[0].columns, *entries)
        return NDArrayView.over(Storage(data, CPU), parameter.Shape)
    total = np.zeros(parameter.Shape.TotalSize)  # in double, so that the error does not grow with the workers
    for part in parts:
        total += part.dense() if isinstance(part, SparseData) else part.ravel()
    return NDArrayView.over(Storage(total.astype(dtype_name(parameter.DataType)), CPU), parameter.Shape)


def team_of(learners: Sequence[Learner]) -> tuple[DistributedCommunicator | None, int]:
    """The communicator of a trainer's learners, unless it works alone, and the samples before it is used."""
    distributed = [x for x in learners if isinstance(x, DistributedLearner)]
    if not distributed:
        return None, 0
    if len(distributed) < len(learners):
        raise ValueError("Either all of a Trainer's learners must be distributed, or none.")
    if len(counts := {x.ParallelizationAfter() for x in distributed}) > 1:
        raise ValueError(f"A Trainer's learners must agree on distributeAfterSamples, not {sorted(counts)}.")
    communicator = distributed[0].GetCommunicator()
    return (communicator, counts.pop()) if communicator.size > 1 else (None, 0)


def CreateDataParallelDistributedLearner(
    communicator: DistributedCommunicator, learner: Learner, distributeAfterSamples: int = 0
) -> DistributedLearner:
    """A learner that updates from the sum of all the workers' gradients, once it has seen so many samples."""
    return DistributedLearner(communicator, learner, distributeAfterSamples)
