"""Trainer: forward, backward and update as one compiled step."""

from __future__ import annotations

from collections import ChainMap, Counter
from collections.abc import Callable, Hashable, Iterable, Mapping
from enum import IntEnum
from functools import partial
from typing import Any, cast, overload

from cntk_bridge.api.function import Function, Key, as_function
from cntk_bridge.api.profile import Profile, profile_of
from cntk_bridge.api.variable import Operand
from cntk_bridge.compiler.autodiff import gradients
from cntk_bridge.files import FilePath
from cntk_bridge.graph.nodes import Var
from cntk_bridge.graph.walk import leaves
from cntk_bridge.readers.streams import MinibatchData
from cntk_bridge.runtime.diagnosis import Diagnosis
from cntk_bridge.runtime.interrupts import uninterrupted
from cntk_bridge.runtime.lowering import Lowered
from cntk_bridge.runtime.runner import FedBatch, Memory, Runner
from cntk_bridge.training import checkpoint
from cntk_bridge.training.accumulation.out_of_memory import out_of_memory
from cntk_bridge.training.accumulation.recurrent_state import RecurrentState
from cntk_bridge.training.accumulation.shares import own_sequences
from cntk_bridge.training.accumulation.step import AccumulatedStep
from cntk_bridge.training.criterion import Criterion, RunningTotal
from cntk_bridge.training.distributed.block_momentum import Blocks, blocks_of
from cntk_bridge.training.distributed.communicator import on_all_workers, on_main_worker
from cntk_bridge.training.distributed.learner import process_group_of
from cntk_bridge.training.distributed.replicas import Replicas
from cntk_bridge.training.evaluator import Evaluator, unpack
from cntk_bridge.training.learners.base import Learner, lower_updates
from cntk_bridge.training.progress_writer import ProgressWriter
from cntk_bridge.values.arguments import checked, dispatched, whole_number
from cntk_bridge.values.device import DeviceDescriptor, or_default
from cntk_bridge.values.dictionary.types import CNTKDictionary
from cntk_bridge.values.types import as_flag, is_list
from cntk_bridge.values.value import Value

__all__ = ["CreateTrainer"]

_Hook = Callable[[], None] | None


class DataUnit(IntEnum):
    """A unit in which training is counted.

    Attributes:
        Sweep: One pass over the data; an epoch.
        Sample: One sample, which in a sequence is one step.
        Minibatch: One minibatch; an iteration.
    """

    Sweep = 0
    Sample = 1
    Minibatch = 2


class Trainer(Evaluator):
    """Trains a model, one minibatch at a time. Make one with `Trainer.CreateTrainer`.

    The forward pass, backward pass and update are compiled into one step at the first minibatch.
    """

    def __init__(
        self,
        model: Operand | None,
        loss: Operand,
        evaluation: Operand | None,
        learners: Iterable[Learner],
        writers: Iterable[ProgressWriter] | None = None,
    ) -> None:
        self._model = None if model is None else as_function(model)
        self._loss = Criterion(loss)
        super().__init__(evaluation, *filter(None, (self._model, self._loss.function)), writers=writers)
        # Training's metric has its own sums, apart from those of TestMinibatch.
        self._metric: Criterion | None = None
        if self._test_metric:
            is_loss = self._test_metric.var is self._loss.var
            self._metric = self._loss if is_loss else Criterion(self._test_metric.function)
        if not is_list(learners):
            raise TypeError(f"A Trainer takes a list of learners, not {type(learners).__name__}.")
        self._learners = list(learners)
        _check_learners(self._learners, self._loss.function)
        criteria = [self._loss]
        if self._metric and self._metric is not self._loss:
            criteria.append(self._metric)

        self._recurrent_state = RecurrentState({})
        self.memory = memory = self._recurrent_state.memory
        self._criteria = criteria
        self._diagnosis: Diagnosis | None = None
        self._checks_finite = False
        self._runner = Runner((), [x.var for x in criteria], partial(_lower_step, criteria), True, memory)
        self._declared_sparse = [var for var in self._runner.arguments if var.signature.sparse]
        # A truncated sequence in a test continues from the last call of either kind. One in training
        # continues only from training, so what tests leave is kept in a layer of its own.
        self._test_state: Memory = {}
        self._test_memory = cast(Memory, ChainMap(self._test_state, memory))

        self._samples = 0  # in the last minibatch that had any
        self._was_empty = False
        self.samples_in_loss = 0  # over all steps of this process
        self._unsummarized = [
            RunningTotal(x.sums, self._runner.lock) for x in (self._loss, self._metric) if x
        ]
        for learner in self._learners:
            learner.AddProgressWriters(self.writers)

        self._subdivisions = 1
        self._make_accumulated = partial(AccumulatedStep, criteria, self._recurrent_state)
        self._accumulated: AccumulatedStep | None = None  # None while a step is a single run
        self._replicas: Replicas | None = None
        self.communicator, distribute_after = process_group_of(self._learners)  # None for a single worker
        self._blocks = blocks_of(self._learners, self._saved_graph)
        if self.communicator and not self._blocks:
            self._accumulated = self._make_accumulated()
            self._replicas = Replicas(self.communicator, distribute_after, self._saved_graph, self._learners)

    @staticmethod
    def CreateTrainer(
        model: Operand | None,
        lossFunction: Operand,
        evaluationFunction: Operand | None,
        parameterLearners: Iterable[Learner],
        progressWriters: Iterable[ProgressWriter] | None = None,
    ) -> Trainer:
        """Make a Trainer, which minimises a loss with one or more learners.

        Args:
            model: The model that `Model` returns and checkpoints hold. It is usually part of the loss.
            lossFunction: What to minimise. It is summed over its elements and over the minibatch.
            evaluationFunction: A metric to report beside the loss, such as the classification error.
            parameterLearners: The learners. Parameters that none of them has stay as they are.
            progressWriters: Writers to tell of each minibatch and summary.

        Raises:
            ValueError: A parameter belongs to two learners, or the loss does not depend on it.
        """
        return Trainer(model, lossFunction, evaluationFunction, parameterLearners, progressWriters)

    def Model(self) -> Function | None:
        """Return the model that the Trainer was made with."""
        return self._model

    def LossFunction(self) -> Function:
        """Return the loss."""
        return self._loss.function

    @property
    def Subdivisions(self) -> int:
        """The number of micro-batches that each minibatch is split into, for gradient accumulation.

        The default is 1. More need less memory, and there is still one update for each minibatch.

        Raises:
            ValueError: The graph cannot be computed in micro-batches. For a graph in which samples depend
                on each other, this is raised by the next training step.

        Warning:
            Batch normalisation normalises each micro-batch by its own statistics.
        """
        return self._subdivisions

    @Subdivisions.setter
    def Subdivisions(self, count: int) -> None:
        count = whole_number("Subdivisions", count, 1)
        with self._runner.lock:
            if count != self._subdivisions:
                accumulated = self._accumulated or self._make_accumulated()
                accumulated.set_subdivisions(count)
                self._runner.forget()
                self._accumulated = accumulated if count > 1 or self._replicas else None
                self._subdivisions = count

    @property
    def CheckFinite(self) -> bool:
        """Whether each step first calls `FindNonFinite`, and raises its finding in the place of an update.

        The default is false. Each step then takes about twice as long, so it is for finding a fault.
        """
        return self._checks_finite

    @CheckFinite.setter
    def CheckFinite(self, on: bool) -> None:
        self._checks_finite = as_flag("CheckFinite", on)

    @checked
    def FindNonFinite(
        self, arguments: Mapping[Key, Value | MinibatchData], computeDevice: DeviceDescriptor | None = None
    ) -> str | None:
        """Name the operation that would first make a NaN or an infinity in a step on this minibatch.

        It looks at the forward pass, the backward pass and the update, and changes nothing.

        Args:
            arguments: The data for each input variable.
            computeDevice: The device to compute on. Without it, the default device is used.

        Returns:
            A description with its operands' ranges, or null if the loss and the update would be finite.
        """
        return self._find_non_finite(unpack(arguments)[0], or_default(computeDevice))

    def _find_non_finite(self, values: Mapping[Var, Any], device: DeviceDescriptor) -> str | None:
        def settings(batch: FedBatch) -> tuple[Hashable, list[float]]:
            return _active_learners(self._learners, batch.key.layout(self._loss.counted).samples)

        with self._runner.lock:
            if not self._diagnosis:
                extend = partial(_lower_updates, self._loss.var)
                self._diagnosis = Diagnosis([self._loss.var], extend, True, self.memory)
            return self._diagnosis.find(values, device, settings)

    def _check_finite(self, values: Mapping[Var, Any], device: DeviceDescriptor) -> None:
        has_data = any(value is not None for value in values.values())
        group = None if self._blocks else self.communicator
        findings = on_all_workers(
            group, lambda: has_data and self._find_non_finite(values, device), "checking a step"
        )
        if finding := next(filter(None, findings), None):
            raise FloatingPointError(f"The step was not made. {finding}")

    def GetProfile(self) -> Profile:
        return profile_of([x.function.node for x in self._criteria], True)

    @overload
    def TrainGlobalMinibatch(
        self, arguments: Mapping[Key, Value | MinibatchData], computeDevice: DeviceDescriptor
    ) -> bool: ...

    @overload
    def TrainGlobalMinibatch(
        self,
        arguments: Mapping[Key, Value | MinibatchData],
        isSweepEndInarguments: bool,
        computeDevice: DeviceDescriptor,
    ) -> bool: ...

    def TrainGlobalMinibatch(  # type: ignore[misc]  # the device can be the second argument
        self,
        arguments: Mapping[Any, Value | MinibatchData],
        isSweepEndInarguments: bool | DeviceDescriptor = False,
        computeDevice: DeviceDescriptor | None = None,
    ) -> bool:
        """Train on a minibatch that every worker passes whole. Each worker computes its own share of it.

        With one worker, this is the same as `TrainMinibatch`.

        Args:
            arguments: The data for each input variable, which must be the same on all workers.
            isSweepEndInarguments: Whether the minibatch ends a sweep.
            computeDevice: The device to compute on.

        Returns:
            Whether any learner updated its parameters.
        """
        return self.step(*_step_arguments(arguments, isSweepEndInarguments, computeDevice), is_global=True)

    @overload
    def TrainMinibatch(
        self, arguments: Mapping[Key, Value | MinibatchData], computeDevice: DeviceDescriptor | None = None
    ) -> bool: ...

    @overload
    def TrainMinibatch(
        self,
        arguments: Mapping[Key, Value | MinibatchData],
        isSweepEndInarguments: bool,
        computeDevice: DeviceDescriptor,
    ) -> bool: ...

    def TrainMinibatch(  # type: ignore[misc]  # the device can be the second argument
        self,
        arguments: Mapping[Any, Value | MinibatchData],
        isSweepEndInarguments: bool | DeviceDescriptor | None = None,
        computeDevice: DeviceDescriptor | None = None,
    ) -> bool:
        """Compute the loss and its gradients on a minibatch, and update the parameters.

        On a GPU, this returns before the step has finished. Reading a result waits for it.

        Args:
            arguments: The data for each input variable. With several workers, each passes its own share.
            isSweepEndInarguments: Whether the minibatch ends a sweep, which moves sweep-based schedules on.
                Data from a `MinibatchSource` says so itself.
            computeDevice: The device to compute on. Without it, the default device is used.

        Returns:
            False if nothing was updated, because there was no data or every learning rate is 0.

        Raises:
            ValueError: An input has no data, or data of the wrong shape.
            FloatingPointError: `CheckFinite` is set, and the step would not be finite. Nothing has changed.
            MemoryError: The step does not fit. Nothing has changed, and the message suggests `Subdivisions`.
        """
        return self.step(*_step_arguments(arguments, isSweepEndInarguments, computeDevice))

    def step(
        self,
        values: Mapping[Var, Any],
        sweep_end: bool,
        device: DeviceDescriptor,
        is_global: bool = False,
        on_update: _Hook = None,
    ) -> bool:
        """Train on one minibatch. `is_global` says that every worker is passed the whole of it.

        `on_update` lets the caller keep counts: no signal is handled between the update and that call.
        """
        for var in self._declared_sparse:
            # As in CNTK, a dense stream becomes sparse there, and some learners then skip untouched columns.
            value = values.get(var)
            if isinstance(value, Value) and value.packed_axes and not value.IsSparse:
                values = {**values, var: value.made_sparse()}
        with self._runner.lock:
            if self._checks_finite:
                self._check_finite(values, device)
            if self._blocks:
                updated = self._step_in_block(self._blocks, values, sweep_end, device, is_global, on_update)
            elif not self._accumulated:
                updated = self._step_whole(values, sweep_end, device, on_update)
            elif self.communicator:
                updated = self._step_with_workers(
                    self._accumulated, values, sweep_end, device, is_global, on_update
                )
            else:
                updated = self._step_accumulated(
                    self._accumulated, values, sweep_end, device, is_global, on_update
                )
            if self.writers:
                self.writers.call_due()
        return updated

    def _step_in_block(
        self,
        blocks: Blocks,
        values: Mapping[Var, Any],
        sweep_end: bool,
        device: DeviceDescriptor,
        is_global: bool,
        on_update: _Hook,
    ) -> bool:
        """Under block momentum a worker steps alone, and meets the others when its block is full."""
        has_data = any(value is not None for value in values.values())
        if has_data and not blocks.started:
            self._runner.prepare(values, device)  # settles the parameters' shapes that depend on the data
            blocks.start_if_due()
        if has_data and is_global and blocks.started and self.communicator:
            values = own_sequences(self._runner.arguments, values, device, self.communicator)
            if not values:
                self._was_empty = True
                if on_update:
                    on_update()
                return True
        if self._accumulated:
            updated = self._step_accumulated(self._accumulated, values, sweep_end, device, False, on_update)
        else:
            updated = self._step_whole(values, sweep_end, device, on_update)
        if not updated:
            return blocks.wait_for_others()
        blocks.count(self._samples)
        return True

    @property
    def has_blocks(self) -> bool:
        return bool(self._blocks)

    def finish_block(self) -> None:
        """Under block momentum, give all the workers the same model. Every worker must call this."""
        if self._blocks:
            with self._runner.lock:
                self._blocks.settle("finishing a block")

    def _step_whole(
        self, values: Mapping[Var, Any], sweep_end: bool, device: DeviceDescriptor, on_update: _Hook
    ) -> bool:
        for value in values.values():
            if value is not None:
                break
        else:
            self._was_empty = True
            return False
        runner = self._runner
        batch = None
        try:
            batch = runner.prepare(values, device)
            samples = batch.key.layout(self._loss.counted).samples
            active, scalars = _active_learners(self._learners, samples)
            if not batch.key.runs:  # compiling can take long, and Ctrl+C must not wait for it
                runner.bound(batch, active)
            self._commit(runner.run, (batch, scalars, active), active, samples, sweep_end, on_update)
        except MemoryError as error:
            raise out_of_memory(error, batch, 1) from error
        return bool(active)

    def _step_accumulated(
        self,
        step: AccumulatedStep,
        values: Mapping[Var, Any],
        sweep_end: bool,
        device: DeviceDescriptor,
        is_global: bool,
        on_update: _Hook,
    ) -> bool:
        split = partial(step.split, values, sweep_end, device, is_global)
        group = None
        if self._replicas:
            group = self._replicas.group_for_step(lambda: bool(split(self.communicator).minibatch_counts))
        shard = split(group)
        if not shard.minibatch_counts:
            self._was_empty = True
            return False
        samples = step.loss_samples(shard)
        active, scalars = _active_learners(self._learners, samples)
        accumulation = step.accumulate(shard, active, group)
        try:
            self._commit(
                step.update, (shard, accumulation, scalars), active, samples, shard.sweep_end, on_update
            )
        except BaseException:
            if self._replicas:
                self._replicas.mark_stale()
            raise
        return bool(active)

    # Ctrl+C waits for the whole step, as a worker that left during a collective would block the others.
    _step_with_workers = uninterrupted(_step_accumulated)

    @uninterrupted
    def _commit(
        self,
        update: Callable[..., object],
        arguments: tuple[Any, ...],
        active: tuple[Learner, ...],
        samples: int,
        sweep_end: bool,
        on_update: _Hook,
    ) -> None:
        """Make the update, and count it unless it raises."""
        update(*arguments)
        self._samples = samples
        self._was_empty = False
        self.samples_in_loss += samples
        for learner in active:
            learner.advance(samples, sweep_end)
        if self._test_state:
            self._test_state.clear()
        if active and on_update:
            on_update()
        if self.writers:
            self.writers.trained(samples, self._sums_since_summary)

    def _sums_since_summary(
        self, read: Callable[[RunningTotal], float] = RunningTotal.read
    ) -> tuple[float, ...]:
        loss = read(self._unsummarized[0])
        metric = read(self._unsummarized[1]) if self._metric else 0.0
        return loss, metric

    def SummarizeTrainingProgress(self) -> None:
        """Send the progress writers the totals of training since the last summary."""
        with self._runner.lock:
            self._summarize()
            self.writers.call_due()

    @uninterrupted
    def _summarize(self) -> None:
        self.writers.summarize_training(self._sums_since_summary(RunningTotal.take))

    def running_loss(self) -> RunningTotal:
        """Start a sum of the loss over all steps from now on."""
        return RunningTotal(self._loss.sums, self._runner.lock)

    def ParameterLearners(self) -> list[Learner]:
        """Return the learners."""
        return list(self._learners)

    @checked
    def SaveCheckpoint(self, filePath: FilePath, externalState: Mapping[str, object] | None = None) -> None:
        """Save all that is needed to resume training. A save that fails leaves the last checkpoint usable.

        With several workers, all of them must call this, and the main one writes.

        Args:
            filePath: Where to write the model. The learners' state goes to this path with ".ckp" added.
            externalState: Your own state, such as a reader's position. `RestoreFromCheckpoint` returns it.
        """
        with self._runner.lock:
            save = partial(
                checkpoint.save, filePath, self._saved_graph(), self._learners, externalState or {}
            )
            if self._blocks:
                self._blocks.save(save)
            else:
                on_main_worker(self.communicator, save, "SaveCheckpoint")

    def RestoreFromCheckpoint(self, filePath: FilePath) -> CNTKDictionary:
        """Restore the parameters and the learners' state from a checkpoint of an equal Trainer.

        Args:
            filePath: The path that was passed to `SaveCheckpoint`.

        Returns:
            The external state that was saved with it.

        Raises:
            ValueError: The files are damaged, or are for another model or learners. Nothing has changed.
        """
        with self._runner.lock:
            return self._restore(filePath)

    @uninterrupted
    def _restore(self, path: FilePath) -> CNTKDictionary:
        restore = partial(checkpoint.restore, path, self._saved_graph(), self._learners)
        if self._blocks:
            return self._blocks.restore(restore)
        return self._replicas.copy_from_main(restore) if self._replicas else restore()

    def recurrent_state(self) -> list[CNTKDictionary]:
        """The state that truncated sequences continue from. CNTK's checkpoints have no place for it."""
        with self._runner.lock:
            return self._recurrent_state.saved(self.communicator, self._runner.carriers)

    def restore_recurrent_state(self, records: list[CNTKDictionary]) -> None:
        with self._runner.lock:
            self._recurrent_state.restore(records, self._runner.carriers)

    def _saved_graph(self) -> Function:
        return checkpoint.checkpoint_graph(self._model, self._loss.function, self.EvaluationFunction())

    def _average(self, criterion: Criterion) -> float:
        with self._runner.lock:
            if not self._samples:
                raise RuntimeError("There is no previous minibatch: call TrainMinibatch first.")
            return criterion.sum() / self._samples

    def PreviousMinibatchLossAverage(self) -> float:
        """Return the last minibatch's loss per sample, as it was before that minibatch's update.

        Raises:
            RuntimeError: No minibatch has been trained on yet.
        """
        return self._average(self._loss)

    def PreviousMinibatchEvaluationAverage(self) -> float:
        """Return the last minibatch's metric, divided by the number of samples in its loss.

        Raises:
            ValueError: The Trainer has no evaluation function.
            RuntimeError: No minibatch has been trained on yet.
        """
        if self._metric is None:
            raise ValueError("This Trainer was given no evaluation function.")
        return self._average(self._metric)

    def PreviousMinibatchSampleCount(self) -> int:
        """Return the number of samples in the last minibatch's loss, or 0 if it had no data."""
        return 0 if self._was_empty else self._samples

    def TotalNumberOfSamplesSeen(self) -> int:
        """Return the number of samples that the first learner has updated on."""
        return self._learners[0].TotalNumberOfSamplesSeen()

    @checked
    def TotalNumberOfUnitsSeen(self, unit: DataUnit = DataUnit.Sample) -> int:
        """Return the number of sweeps, samples or minibatches that the first learner has updated on."""
        first = self._learners[0]
        if unit == DataUnit.Sweep:
            return first.TotalNumberOfSweepsSeen()
        if unit == DataUnit.Minibatch:
            return first.TotalNumberOfMinibatchesSeen()
        return first.TotalNumberOfSamplesSeen()


def _check_learners(learners: list[Learner], loss: Function) -> None:
    if not learners or not all(isinstance(x, Learner) for x in learners):
        raise ValueError(f"A Trainer needs a list of one or more learners, not {learners}.")
    counts = Counter(parameter for learner in learners for parameter in learner.Parameters())
    if shared := [x for x, n in counts.items() if n > 1]:
        raise ValueError(f"{shared[0]} belongs to more than one learner.")
    reached = set(leaves(loss.node))
    if unreached := [x for x in counts if x.var not in reached]:
        names = ", ".join(map(str, unreached))
        raise ValueError(f"The loss {loss.Output} does not depend on {names}, which a learner updates.")


def _step_arguments(
    arguments: Mapping[Any, Any], flag: Any, device: Any
) -> tuple[dict[Var, Any], bool, DeviceDescriptor]:
    """Resolve TrainMinibatch's overloads, without the cost of `check`: the values, sweep end and device."""
    values, sweep_end = unpack(arguments)
    if type(flag) is not bool:
        if flag is None:
            return values, sweep_end, or_default(device)
        if device is None and isinstance(flag, DeviceDescriptor):
            return values, sweep_end, flag
        flag = as_flag("isSweepEndInarguments", flag)
    if not isinstance(device, DeviceDescriptor):
        raise TypeError(f"computeDevice must be a DeviceDescriptor, not {device!r}.")
    return values, sweep_end or flag, device


def _active_learners(learners: list[Learner], samples: int) -> tuple[tuple[Learner, ...], list[float]]:
    """The learners whose rate is not 0, and their scalars for a minibatch of this size."""
    active: list[Learner] = []
    scalars: list[float] = []
    for learner in learners:
        if numbers := learner.scalars(samples):
            active.append(learner)
            scalars += numbers
    return tuple(active), scalars


def _lower_step(criteria: list[Criterion], lowered: Lowered, active: Hashable) -> None:
    """Extend the lowered forward pass with the backward pass and the active learners' updates."""
    for criterion in criteria:
        criterion.record(lowered)
    _lower_updates(criteria[0].var, lowered, active)


def _lower_updates(loss: Var, lowered: Lowered, active: Hashable) -> None:
    learners = cast(tuple[Learner, ...], active)
    targets = [lowered.context.stored(x.Value()) for learner in learners for x in learner.Parameters()]
    found = gradients(lowered.tensor(loss), targets, lowered.context.program)
    lower_updates(lowered.context, learners, found)


@overload
def CreateTrainer(
    model: Operand | None,
    lossFunction: Operand,
    evaluationFunction: Operand | None,
    parameterLearners: Iterable[Learner],
    progressWriters: Iterable[ProgressWriter] | None = None,
) -> Trainer:
    return Trainer(model, lossFunction, evaluationFunction, parameterLearners, progressWriters)


@overload
def CreateTrainer(
    model: Operand | None,
    lossFunction: Operand,
    parameterLearners: Iterable[Learner],
    progressWriters: Iterable[ProgressWriter] | None = None,
) -> Trainer:
    return Trainer(model, lossFunction, None, parameterLearners, progressWriters)


@dispatched
def CreateTrainer(*arguments: Any, **named: Any) -> Any:
    """Make a Trainer, which minimises a loss with one or more learners.

    Args:
        model: The model that `Model` returns and checkpoints hold. It is usually part of the loss.
        lossFunction: What to minimise. It is summed over its elements and over the minibatch.
        evaluationFunction: A metric to report beside the loss, such as the classification error.
        parameterLearners: The learners. Parameters that none of them has stay as they are.
        progressWriters: Writers to tell of each minibatch and summary.

    Raises:
        ValueError: A parameter belongs to two learners, or the loss does not depend on it.
    """
