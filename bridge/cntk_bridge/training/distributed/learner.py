"""DistributedLearner: a learner whose gradients are summed over the workers of a job."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from cntk_bridge.api.function import Key
from cntk_bridge.api.parameter import Parameter
from cntk_bridge.training.distributed.communicator import DistributedCommunicator
from cntk_bridge.training.learners.base import Learner
from cntk_bridge.training.learners.manual_update import Gradients, checked_gradients
from cntk_bridge.values.arguments import whole_number
from cntk_bridge.values.device import CPU
from cntk_bridge.values.sparse import SparseData
from cntk_bridge.values.storage import Storage
from cntk_bridge.values.types import as_flag, dtype_name
from cntk_bridge.values.view import NDArrayView

__all__ = ["CreateDataParallelDistributedLearner"]


class DistributedLearner(Learner):
    """A learner that several workers train with together. It shares its state with the learner that it wraps.

    Make one with `CNTKLib.CreateDataParallelDistributedLearner`, which sums the workers' gradients at each
    step, or with `CNTKLib.CreateBlockMomentumDistributedLearner`, which exchanges only now and then.
    """

    __slots__ = ("_after", "_communicator", "_local")

    def __init__(self, communicator: DistributedCommunicator, learner: Learner, after: int) -> None:
        if not isinstance(learner, Learner) or isinstance(learner, DistributedLearner):
            raise TypeError(f"Expected a learner that is not yet distributed, not {type(learner).__name__}.")
        self._communicator = communicator
        self._local = learner
        self._after = whole_number("distributeAfterSamples", after, 0)

    if not TYPE_CHECKING:  # or a type checker would accept any attribute

        def __getattribute__(self, name: str) -> Any:
            """Forward all that this class does not define, inherited methods too, to the local learner."""
            own = name in vars(DistributedLearner) or name in vars(type(self)) or name.startswith("__")
            return object.__getattribute__(self, name) if own else getattr(self._local, name)

    def GetCommunicator(self) -> DistributedCommunicator:
        """Return the communicator of the workers that it sums over."""
        return self._communicator

    def ParallelizationAfter(self) -> int:
        """Return the number of samples that each worker trains on alone before they train together."""
        return self._after

    def Update(
        self,
        gradientValues: Gradients[Key],
        trainingSampleCount: int,
        sweepEnd: bool = False,
    ) -> bool:
        """Update the parameters once, from the gradients of all workers. Every worker must call this.

        Args:
            gradientValues: This worker's gradient of each parameter, summed over its samples.
            trainingSampleCount: This worker's number of samples, which may be 0.
            sweepEnd: Whether this worker's data ends a sweep.

        Returns:
            False if no worker has a sample or the learning rate is 0.
        """
        if self.TotalNumberOfSamplesSeen() < self._after:
            return self._local.Update(gradientValues, trainingSampleCount, sweepEnd)
        parameters = self.Parameters()

        def own_gradients() -> tuple[int, bool, list[Any]]:
            views = checked_gradients(parameters, gradientValues)
            data = [view.sparse if view.IsSparse else np.asarray(view) for view in views]
            samples = whole_number("trainingSampleCount", trainingSampleCount, 0)
            return samples, as_flag("sweepEnd", sweepEnd), data

        counts, ends, gradients = zip(*self._communicator.on_all(own_gradients, "Update"), strict=True)
        if not any(counts):
            return False
        by_parameter = zip(parameters, zip(*gradients, strict=True), strict=True)
        sums = {parameter: _summed(parameter, terms) for parameter, terms in by_parameter}
        return self._local.Update(sums, sum(counts), any(ends))


def _summed(parameter: Parameter, gradients: Sequence[Any]) -> NDArrayView:
    """The sum of the workers' gradients of a parameter. It is sparse if all of them are."""
    if all(isinstance(x, SparseData) for x in gradients):
        entries = map(np.concatenate, zip(*(x.entries() for x in gradients), strict=True))
        data = SparseData.from_entries(gradients[0].height, gradients[0].columns, *entries)
        return NDArrayView.over(Storage(data, CPU), parameter.Shape)
    total = np.zeros(parameter.Shape.TotalSize)  # in double, so that the error does not grow with the workers
    for gradient in gradients:
        total += gradient.dense() if isinstance(gradient, SparseData) else gradient.ravel()
    return NDArrayView.over(Storage(total.astype(dtype_name(parameter.DataType)), CPU), parameter.Shape)


def process_group_of(learners: Sequence[Learner]) -> tuple[DistributedCommunicator | None, int]:
    """The learners' communicator, or None for a single worker, and their `distributeAfterSamples`."""
    distributed = [x for x in learners if isinstance(x, DistributedLearner)]
    if not distributed:
        return None, 0
    if len(distributed) < len(learners):
        raise ValueError("Either all of a Trainer's learners must be distributed, or none.")
    counts = {x.ParallelizationAfter() for x in distributed}
    if len(counts) > 1:
        raise ValueError(f"A Trainer's learners must agree on distributeAfterSamples, not {sorted(counts)}.")
    communicator = distributed[0].GetCommunicator()
    return (communicator, counts.pop()) if communicator.size > 1 else (None, 0)


def CreateDataParallelDistributedLearner(
    communicator: DistributedCommunicator, learner: Learner, distributeAfterSamples: int = 0
) -> DistributedLearner:
    """Wrap a learner so that it updates from the sum of all the workers' gradients.

    Args:
        communicator: The workers, from `CNTKLib.MPICommunicator`.
        learner: The learner that makes the updates.
        distributeAfterSamples: How many samples each worker trains on alone first. Then all of them continue
            from the main worker's model.
    """
    return DistributedLearner(communicator, learner, distributeAfterSamples)
