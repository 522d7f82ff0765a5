"""Block momentum (Chen and Huo, 2016): workers train alone, and now and then combine their progress."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, overload

from cntk_bridge.api.function import Function, Key
from cntk_bridge.compiler.ir.tensor import cast
from cntk_bridge.ops.lowering_context import LoweringContext
from cntk_bridge.runtime.interrupts import uninterrupted
from cntk_bridge.runtime.plan import Plan
from cntk_bridge.training.distributed.collectives import collectives_for, nccl_gpu_id
from cntk_bridge.training.distributed.communicator import DistributedCommunicator
from cntk_bridge.training.distributed.learner import DistributedLearner
from cntk_bridge.training.distributed.replicas import Replicas
from cntk_bridge.training.learners.base import Learner
from cntk_bridge.training.learners.manual_update import Gradients
from cntk_bridge.values.arguments import dispatched, whole_number
from cntk_bridge.values.device import CPU, DeviceDescriptor
from cntk_bridge.values.dictionary.types import CNTKDictionary, SizeT, entry, plain
from cntk_bridge.values.view import NDArrayView

__all__ = ["CreateBlockMomentumDistributedLearner"]

_SMOOTHED = "blockLevelSmoothedGradient"
# CNTK has neither of these entries. It restores every worker's learner from the main worker's.
_TOTAL, _OTHERS = "totalNumSamplesSeen", "otherWorkersLearners"


class BlockMomentumLearner(DistributedLearner):
    """The local learner makes each update. This adds the update that follows a block."""

    __slots__ = (
        "_block_rate",
        "_manual_blocks",
        "_nesterov",
        "_plans",
        "_previous",
        "_resets",
        "_smoothed",
        "_time_constant",
        "block_size",
        "other_states",
        "samples_elsewhere",
    )

    def __init__(
        self,
        communicator: DistributedCommunicator,
        learner: Learner,
        after: int,
        block_size: int,
        time_constant: float | None,
        nesterov: bool,
        resets: bool,
        block_rate: float,
    ) -> None:
        super().__init__(communicator, learner, after)
        workers = communicator.size
        self.block_size = whole_number("blockSize", block_size, workers)
        if time_constant is None:  # a momentum of 1 - 1 / workers
            time_constant = -block_size / math.log(1 - 1 / workers) if workers > 1 else 0.0
        if not 0 <= time_constant < math.inf:
            raise ValueError(
                f"blockMomentumAsTimeConstant must be finite and at least 0, not {time_constant}."
            )
        if not 0 < block_rate < math.inf:
            raise ValueError(f"blockLearningRate must be finite and above 0, not {block_rate}.")
        self._time_constant, self._block_rate = time_constant, block_rate
        self._nesterov, self._resets = nesterov, resets
        # For each parameter, its value when the block began and the moving average of the blocks' changes.
        self._previous: list[NDArrayView] = []
        self._smoothed: list[NDArrayView] = []
        self._plans: dict[str, Plan] = {}
        self._manual_blocks: Blocks | None = None
        self.samples_elsewhere = 0  # that the other workers had seen at the last exchange
        self.other_states: list[Any] = []  # their learners' checkpoints, while one is saved or restored

    def TotalNumberOfSamplesSeen(self) -> int:
        return self._local.TotalNumberOfSamplesSeen() + self.samples_elsewhere

    def Update(
        self, gradientValues: Gradients[Key], trainingSampleCount: int, sweepEnd: bool = False
    ) -> bool:
        blocks = self._manual_blocks
        if blocks is None:
            graph = Function.Combine(self.Parameters())
            blocks = self._manual_blocks = Blocks([self], lambda: graph)
        samples = whole_number("trainingSampleCount", trainingSampleCount, 0)
        blocks.start_if_due()
        if samples and self._local.Update(gradientValues, samples, sweepEnd):
            blocks.count(samples)
            return True
        return blocks.wait_for_others()

    def CreateCheckpoint(self) -> CNTKDictionary:
        return CNTKDictionary(
            {
                "base": {"localLearners": self._local.CreateCheckpoint()},
                "localTotalNumSamplesSeen": SizeT(self._local.TotalNumberOfSamplesSeen()),
                _SMOOTHED: [view.DeepClone(CPU) for view in self._smoothed_views()],
                _TOTAL: SizeT(self.TotalNumberOfSamplesSeen()),
                _OTHERS: self.other_states,
            }
        )

    def RestoreFromCheckpoint(self, checkpoint: CNTKDictionary) -> None:
        self.restorer(checkpoint)()
        self.other_states = []
        if self._manual_blocks:
            self._manual_blocks.restart()

    def restorer(self, checkpoint: Mapping[str, Any]) -> Callable[[], None]:
        """It also takes the checkpoint of a learner without block momentum."""
        has_blocks = isinstance(checkpoint, Mapping) and _SMOOTHED in checkpoint
        found = {_OTHERS: [], **checkpoint} if has_blocks else {}
        others = list(map(plain, entry(found, _OTHERS, list))) if found else []
        states = [entry(found, "base", dict), *others] if found else [checkpoint]
        restore_local = self._local.restorer(states[self._communicator.rank % len(states)])
        targets = self._smoothed_views()
        saved = list(map(plain, entry(found, _SMOOTHED, list))) if found else []
        kinds = [isinstance(x, NDArrayView) and (x.Shape, x.DataType) for x in saved]
        if found and kinds != [(x.Shape, x.DataType) for x in targets]:
            raise ValueError("The learner cannot restore this checkpoint: it is for other parameters.")
        total = entry(found, _TOTAL, int) if _TOTAL in found else None

        @uninterrupted
        def restore() -> None:
            restore_local()
            for index, view in enumerate(targets):
                if saved:
                    view.CopyFrom(saved[index])
                else:
                    view.SetValue(0)
            self.other_states = others
            self.samples_elsewhere = 0 if total is None else total - self._local.TotalNumberOfSamplesSeen()

        return restore

    def _smoothed_views(self) -> list[NDArrayView]:
        # Made on first use, as a parameter's shape may not be known before.
        if not self._smoothed:
            self._smoothed = [NDArrayView(x.DataType, x.Shape, x.Device) for x in self.values()]
        return self._smoothed

    def values(self) -> list[NDArrayView]:
        return [parameter.Value() for parameter in self.Parameters()]

    def begin_block(self) -> None:
        self._previous = [view.DeepClone(False) for view in self.values()]
        self._plans = {}

    def plans(self, device: DeviceDescriptor) -> tuple[Plan, Plan]:
        """One replaces each parameter by its block gradient, and the other that by its new value."""
        for name, lower in ("gradient", self._lower_gradient), ("update", self._lower_update):
            if name not in self._plans or self._plans[name].stale:
                context = LoweringContext(True)
                lower(context)
                self._plans[name] = Plan(context, (), device, f"the {name} of a block")
        return self._plans["gradient"], self._plans["update"]

    def _lower_gradient(self, context: LoweringContext) -> None:
        for views in zip(self.values(), self._previous, strict=True):
            value, previous = map(context.stored, views)
            context.program.updates[value] = previous - value

    def _lower_update(self, context: LoweringContext) -> None:
        scalars = context.scalars(["momentum", "gain"])
        for views in zip(self.values(), self._previous, self._smoothed_views(), strict=True):
            gradient, previous, smoothed = map(context.stored, views)
            momentum, gain = (cast(x, gradient.dtype) for x in scalars)
            step = momentum * smoothed + gain * gradient
            value = previous - step - momentum * step if self._nesterov else previous - step
            context.program.updates.update({gradient: value, previous: value, smoothed: step})

    def finish_block(self, update: Plan, samples: int, own_samples: int) -> None:
        """Each parameter holds the sum of the block gradients, to which `samples` have contributed."""
        momentum = math.exp(-samples / self._time_constant) if self._time_constant else 0.0
        update.run([momentum, (1 - momentum) * self._block_rate], [])
        self.samples_elsewhere += samples - own_samples
        if self._resets:
            self._local.ResetSmoothedGradients()


class Blocks:
    """Counts a worker's samples into blocks, and exchanges the model after each.

    Workers fill their blocks at different steps. So an exchange is a meeting that one worker calls, and that
    the others join from whichever call of the communicator they make next.
    """

    def __init__(self, learners: Sequence[BlockMomentumLearner], graph: Callable[[], Function]) -> None:
        self._learners = learners
        self.group = group = learners[0].GetCommunicator()
        self._period = learners[0].block_size // group.size
        self._after = learners[0].ParallelizationAfter()
        self._model_and_learners = Replicas(group, 0, graph, learners)
        self._model = Replicas(group, 0, graph, [])
        self._meeting = group.new_meeting(self._meet)
        self._samples = 0  # this worker's, in this block
        self._model_is_shared = False  # whether no worker is known to have trained since `settle`
        self.started = False

    def is_due(self) -> bool:
        return self._learners[0].TotalNumberOfSamplesSeen() >= self._after

    def start_if_due(self) -> None:
        if not self.started and self.is_due():
            self._call_meeting()

    def count(self, samples: int) -> None:
        """Count an update that this worker has made."""
        if self.started:
            self._samples += samples
            if self._samples >= self._period:
                self._call_meeting()

    @uninterrupted
    def _call_meeting(self) -> None:
        self.group.all_gather(None, self._meeting)

    @uninterrupted
    def wait_for_others(self) -> bool:
        """For a worker that has no more to train on. False once that is true of all, and they agree."""
        if not self.group.all_are_idle():
            return True
        self._settle()
        return False

    @uninterrupted
    def settle(self, label: str) -> None:
        """End the block early, so that all workers have the same model. Every worker must call this."""
        self.group.all_gather(None, label)
        self._settle()

    def _settle(self) -> None:
        if self.started:
            self._exchange()
        if not (self.started and self._model_is_shared) and self.group.size > 1:
            # Running statistics and random streams are not exchanged, so the main worker's are taken.
            self._model.copy_from_main()
            self._model_is_shared = True

    def _meet(self) -> None:
        if self.started:
            self._exchange()
            return
        if self.group.size > 1:
            # New learners hold only zeros, which would be most of the message.
            seen = self.group.all_gather(self._learners[0].TotalNumberOfSamplesSeen(), "starting the blocks")
            (self._model_and_learners if any(seen) else self._model).copy_from_main()
        self._begin()

    def _begin(self) -> None:
        for learner in self._learners:
            learner.begin_block()
        self.started = True

    def _exchange(self) -> None:
        group = self.group
        device = self._learners[0].values()[0].Device.hardware

        def prepare() -> tuple[int, Any]:
            for learner in self._learners:  # what can fail is done before any parameter changes
                learner.plans(device)
            return self._samples, nccl_gpu_id(device)

        counts, gpu_ids = zip(*group.on_all(prepare, "exchanging a block"), strict=True)
        if not any(counts):
            return
        collectives = collectives_for(group, device, gpu_ids)
        for learner in self._learners:
            gradient, update = learner.plans(device)
            gradient.run([], [])
            for view in learner.values():
                collectives.all_reduce(view.flat)
            learner.finish_block(update, sum(counts), self._samples)
        self._samples = 0
        self._model_is_shared = False

    def save(self, write: Callable[[], None]) -> None:
        """End the block, and have the main worker write a checkpoint with every worker's learner state."""
        from cntk_bridge.values.dictionary.codec import decode, encode

        def own_states() -> bytes:
            return b"".join(encode({"learners": [x.local.CreateCheckpoint() for x in self._learners]}))

        self.settle("SaveCheckpoint")
        sent = self.group.gather_bytes(own_states, "sending the learners' state") if self.started else []

        def write_all() -> None:
            states = [decode(data, dictionary=CNTKDictionary)["learners"] for data in sent]
            for index, learner in enumerate(self._learners):
                learner.other_states = [own[index] for own in states]
            write()

        try:
            self.group.on_main(write_all, "SaveCheckpoint")
        finally:
            self._drop_other_states()

    def restore(self, read: Callable[[], CNTKDictionary]) -> CNTKDictionary:
        """Have the main worker read a checkpoint, and give each worker its part."""
        self.group.all_gather(None, "RestoreFromCheckpoint")  # a block in progress is exchanged first
        try:
            external = self._model_and_learners.copy_from_main(read)
        finally:
            self._drop_other_states()
        self.restart()
        return external

    def restart(self) -> None:
        """Go on from restored parameters and learners."""
        self._samples = 0
        self.started = False
        if self.is_due():
            self._begin()

    def _drop_other_states(self) -> None:
        for learner in self._learners:
            learner.other_states = []


def blocks_of(learners: Sequence[Learner], graph: Callable[[], Function]) -> Blocks | None:
    """The blocks of a trainer's learners, or None if they do not use block momentum."""
    found = [x for x in learners if isinstance(x, BlockMomentumLearner)]
    if not found:
        return None
    if len(found) < len(learners) or len({(x.block_size, x.ParallelizationAfter()) for x in found}) > 1:
        raise ValueError(
            "If one of a Trainer's learners uses block momentum, all must, "
            "with the same blockSize and distributeAfterSamples."
        )
    return Blocks(found, graph)


@overload
def CreateBlockMomentumDistributedLearner(
    communicator: DistributedCommunicator,
    learner: Learner,
    distributeAfterSamples: int,
    blockSize: int,
    useNestrovMomentum: bool = True,
    resetSGDMomentumAfterAggregation: bool = True,
    blockLearningRate: float = 1.0,
) -> DistributedLearner:
    settings = useNestrovMomentum, resetSGDMomentumAfterAggregation, blockLearningRate
    return BlockMomentumLearner(communicator, learner, distributeAfterSamples, blockSize, None, *settings)


@overload
def CreateBlockMomentumDistributedLearner(
    communicator: DistributedCommunicator,
    learner: Learner,
    distributeAfterSamples: int,
    blockSize: int,
    blockMomentumAsTimeConstant: float,
    useNestrovMomentum: bool = True,
    resetSGDMomentumAfterAggregation: bool = True,
    blockLearningRate: float = 1.0,
) -> DistributedLearner:
    settings = useNestrovMomentum, resetSGDMomentumAfterAggregation, blockLearningRate
    return BlockMomentumLearner(
        communicator, learner, distributeAfterSamples, blockSize, blockMomentumAsTimeConstant, *settings
    )


@dispatched
def CreateBlockMomentumDistributedLearner(*arguments: Any, **named: Any) -> Any:
    """Wrap a learner so that each worker trains alone, and they combine their progress after each block.

    With g the sum of the workers' decreases of a parameter w in a block of n samples:

        m = exp(-n / blockMomentumAsTimeConstant)
        v = m * v + (1 - m) * blockLearningRate * g
        w = (w before the block) - v, or - (1 + m) * v with Nesterov momentum

    Args:
        communicator: The workers, from `CNTKLib.MPICommunicator`.
        learner: The learner that makes each worker's own updates.
        distributeAfterSamples: How many samples each worker trains on first. Then all of them continue from
            the main worker's model, and the blocks begin.
        blockSize: The samples between two exchanges, over all workers.
        blockMomentumAsTimeConstant: The samples over which the momentum decays to 1 / e, or 0 for none.
            Without it, the momentum of a full block is 1 - 1 / workers.
        useNestrovMomentum: Whether the block momentum is Nesterov's.
        resetSGDMomentumAfterAggregation: Whether each exchange resets the learner's accumulated state. Pass
            false for AdaGrad, whose sums must go on growing.
        blockLearningRate: The factor on the summed changes. With no momentum, 1 / workers averages them.

    Raises:
        ValueError: `blockSize` is less than the number of workers.
    """
