"""Trainer: forward, backward and update as one compiled step."""

from __future__ import annotations

from collections import ChainMap, Counter
from collections.abc import Callable, Hashable, Iterable, Mapping
from enum import IntEnum
from functools import partial
from typing import Any, cast

from cntk_bridge.api.function import Function, as_function
from cntk_bridge.api.variable import Operand
from cntk_bridge.compiler.autodiff import gradients
from cntk_bridge.files import FilePath
from cntk_bridge.graph.nodes import Var
from cntk_bridge.graph.walk import leaves
from cntk_bridge.readers.streams import MinibatchData
from cntk_bridge.runtime.interrupts import uninterrupted
from cntk_bridge.runtime.lowering import Lowered
from cntk_bridge.runtime.runner import Memory, Runner
from cntk_bridge.training import checkpoint
from cntk_bridge.training.accumulation.out_of_memory import out_of_memory
from cntk_bridge.training.accumulation.recurrent_state import CarriedState
from cntk_bridge.training.accumulation.step import AccumulatedStep
from cntk_bridge.training.criterion_sums import Tally
from cntk_bridge.training.distributed.learner import team_of
from cntk_bridge.training.distributed.replicas import Replicas
from cntk_bridge.training.evaluator import Criterion, Evaluator, unpack
from cntk_bridge.training.learners.base import Learner
from cntk_bridge.training.progress_writer import ProgressWriter
from cntk_bridge.values.arguments import checked, whole_number
from cntk_bridge.values.device import DeviceDescriptor, or_default
from cntk_bridge.values.dictionary.types import CNTKDictionary
from cntk_bridge.values.types import as_flag, is_list
from cntk_bridge.values.value import Value

__all__ = ["CreateTrainer"]

_Hook = Callable[[], None] | None


class DataUnit(IntEnum):
    """What training can be counted in."""

    Sweep = 0
    Sample = 1
    Minibatch = 2


class Trainer(Evaluator):
    """Minimises the sum of all the elements of a loss. CreateTrainer makes one."""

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
        same = self._test and self._test.var is self._loss.var
        self._metric = self._loss if same else None if evaluation is None else Criterion(evaluation)
        if not is_list(learners):
            raise TypeError(f"A Trainer takes a list of learners, not {type(learners).__name__}.")
        self._learners = list(learners)
        _check_learners(self._learners, self._loss.function)
        criteria = list(dict.fromkeys(filter(None, (self._loss, self._metric))))
        self._carried = CarriedState({})
        memory = self._carried.memory
        self._runner = Runner((), [x.var for x in criteria], partial(_add_step, criteria), True, memory)
        self._declared_sparse = [var for var in self._runner.arguments if var.signature.sparse]
        self._make_divided = partial(AccumulatedStep, criteria, self._carried)
        # A test's sequences go on from the last call of either kind, and training's only from training.
        self._left_by_tests: Memory = {}
        self._test_memory = cast(Memory, ChainMap(self._left_by_tests, memory))
        self._samples, self._was_empty = 0, False
        self.samples_in_loss = 0  # over all steps of this process
        self._unsummarized = [Tally(x.sums, self._runner.lock) for x in (self._loss, self._metric) if x]
        for learner in self._learners:
            learner.AddProgressWriters(self.writers)
        self._subdivisions = 1
        team, alone_until = team_of(self._learners)
        self.communicator = team  # None when there is one worker
        self._divided = self._make_divided() if team else None
        self._replicas = Replicas(team, alone_until, self._saved_graph, self._learners) if team else None

    @staticmethod
    def CreateTrainer(
        model: Operand | None,
        lossFunction: Operand,
        evaluationFunction: Operand | None,
        parameterLearners: Iterable[Learner],
        progressWriters: Iterable[ProgressWriter] | None = None,
    ) -> Trainer:
        """The same as CNTKLib.CreateTrainer."""
        return CreateTrainer(model, lossFunction, evaluationFunction, parameterLearners, progressWriters)

    def Model(self) -> Function | None:
        """The model."""
        return self._model

    def LossFunction(self) -> Function:
        """The loss."""
        return self._loss.function

    @property
    def Subdivisions(self) -> int:
        """In how many parts a minibatch is processed before its one update. More parts need less memory."""
        return self._subdivisions

    @Subdivisions.setter
    def Subdivisions(self, parts: int) -> None:
        parts = whole_number("Subdivisions", parts, 1)
        with self._runner.lock:
            if parts != self._subdivisions:
                divided = self._divided or self._make_divided()
                divided.resize(parts)
                self._runner.forget()
                self._divided = divided if parts > 1 or self.communicator else None
                self._subdivisions = parts

    def TrainGlobalMinibatch(
        self,
        arguments: Mapping[Any, Value | MinibatchData],
        isSweepEndInarguments: bool | DeviceDescriptor = False,
        computeDevice: DeviceDescriptor | None = None,
    ) -> bool:
        """As TrainMinibatch, but every worker passes the same whole minibatch and trains on its share."""
        return self.step(*_step_arguments(arguments, isSweepEndInarguments, computeDevice), True)

    def TrainMinibatch(
        self,
        arguments: Mapping[Any, Value | MinibatchData],
        isSweepEndInarguments: bool | DeviceDescriptor | None = None,
        computeDevice: DeviceDescriptor | None = None,
    ) -> bool:
        """One step; true if any learner updated. On a GPU it returns before the step has finished.

        TrainMinibatch(arguments, [isSweepEndInarguments,] computeDevice)
        TrainMinibatch(arguments), on the default device
        """
        return self.step(*_step_arguments(arguments, isSweepEndInarguments, computeDevice))

    def step(
        self,
        values: Mapping[Var, Any],
        sweep_end: bool,
        device: DeviceDescriptor,
        whole: bool = False,
        on_update: _Hook = None,
    ) -> bool:
        """`whole` says that every worker is given the whole minibatch.

        `on_update` keeps the caller's own counts: no signal is handled between the update and it.
        """
        for var in self._declared_sparse:
            # As in CNTK, a dense stream becomes sparse there, and some learners then skip untouched columns.
            if isinstance(value := values.get(var), Value) and value.packed_axes and not value.IsSparse:
                values = {**values, var: value.made_sparse()}
        with self._runner.lock:
            if not self._divided:
                updated = self._step_at_once(values, sweep_end, device, on_update)
            elif self.communicator:
                updated = self._step_with_workers(self._divided, values, sweep_end, device, whole, on_update)
            else:
                updated = self._step_in_parts(self._divided, values, sweep_end, device, whole, on_update)
            if self.writers:
                self.writers.call_due()
        return updated

    def _step_at_once(
        self, values: Mapping[Var, Any], sweep_end: bool, device: DeviceDescriptor, on_update: _Hook
    ) -> bool:
        for value in values.values():
            if value is not None:
                break
        else:
            self._was_empty = True
            return False
        runner, batch = self._runner, None
        try:
            batch = runner.prepare(values, device)
            samples = batch.key.layout(self._loss.counted).samples
            active, scalars = _updating(self._learners, samples)
            if not batch.key.runs:  # compiling can take long, and Ctrl+C must not wait for it
                runner.bound(batch, active)
            self._commit(runner.run, (batch, scalars, active), active, samples, sweep_end, on_update)
        except MemoryError as error:
            raise out_of_memory(error, batch, 1) from error
        return bool(active)

    def _step_in_parts(
        self,
        step: AccumulatedStep,
        values: Mapping[Var, Any],
        sweep_end: bool,
        device: DeviceDescriptor,
        whole: bool,
        on_update: _Hook,
    ) -> bool:
        begin, replicas = partial(step.open, values, sweep_end, device, whole), self._replicas
        team = replicas.team_for_step(lambda: bool(begin(self.communicator).whole)) if replicas else None
        if not (share := begin(team)).whole:
            self._was_empty = True
            return False
        samples = step.samples(share)
        active, scalars = _updating(self._learners, samples)
        outcome = step.add_up(share, active, team)
        try:
            self._commit(step.update, (share, outcome, scalars), active, samples, share.sweep_end, on_update)
        except BaseException:
            if replicas:
                replicas.doubt()
            raise
        return bool(active)

    # A worker that left in the middle of an exchange would leave the others waiting.
    _step_with_workers = uninterrupted(_step_in_parts)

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
        self._samples, self._was_empty = samples, False
        self.samples_in_loss += samples
        for learner in active:
            learner.advance(samples, sweep_end)
        if self._left_by_tests:
            self._left_by_tests.clear()
        if active and on_update:
            on_update()
        if self.writers:
            self.writers.trained(samples, self._sums_since_summary)

    def _sums_since_summary(self, read: Callable[[Tally], float] = Tally.read) -> tuple[float, ...]:
        return (*map(read, self._unsummarized), 0.0)[:2]

    def SummarizeTrainingProgress(self) -> None:
        """Give the progress writers the totals of training since the last summary."""
        with self._runner.lock:
            self._summarize()
            self.writers.call_due()

    @uninterrupted
    def _summarize(self) -> None:
        self.writers.summarize_training(self._sums_since_summary(Tally.take))

    def tally(self) -> Tally:
        """The sum of the loss over all steps from now on."""
        return Tally(self._loss.sums, self._runner.lock)

    def ParameterLearners(self) -> list[Learner]:
        """The learners."""
        return list(self._learners)

    @checked
    def SaveCheckpoint(self, filePath: FilePath, externalState: Mapping[str, Any] | None = None) -> None:
        """Write the model to filePath, and the learners' state and externalState to filePath + ".ckp"."""
        with self._runner.lock:
            save = partial(
                checkpoint.save, filePath, self._saved_graph(), self._learners, externalState or {}
            )
            if self.communicator:
                self.communicator.on_main(save, "SaveCheckpoint")
            else:
                save()

    def RestoreFromCheckpoint(self, filePath: FilePath) -> CNTKDictionary:
        """Resume from an equal trainer's checkpoint; gives its external state. Failing changes nothing."""
        with self._runner.lock:
            return self._restore(filePath)

    @uninterrupted
    def _restore(self, path: FilePath) -> CNTKDictionary:
        restore = partial(checkpoint.restore, path, self._saved_graph(), self._learners)
        return self._replicas.copy_from_main(restore) if self._replicas else restore()

    def recurrent_state(self) -> list[CNTKDictionary]:
        """What sequences that go on need of the last minibatch. CNTK's checkpoints have no place for it."""
        with self._runner.lock:
            return self._carried.saved(self.communicator, self._runner.carriers)

    def restore_recurrent_state(self, records: list[CNTKDictionary]) -> None:
        with self._runner.lock:
            self._carried.restore(records, self._runner.carriers)

    def _saved_graph(self) -> Function:
        return checkpoint.combined(self._model, self._loss.function, self.EvaluationFunction())

    def _average(self, criterion: Criterion) -> float:
        with self._runner.lock:
            if not self._samples:
                raise RuntimeError("There is no previous minibatch: call TrainMinibatch first.")
            return criterion.sum() / self._samples

    def PreviousMinibatchLossAverage(self) -> float:
        """The last step's loss for each sample, from before its update."""
        return self._average(self._loss)

    def PreviousMinibatchEvaluationAverage(self) -> float:
        """The last step's metric, divided by the loss's number of samples."""
        if self._metric is None:
            raise ValueError("This Trainer was given no evaluation function.")
        return self._average(self._metric)

    def PreviousMinibatchSampleCount(self) -> int:
        """The number of samples in the last step's loss; 0 if that was given no data."""
        return 0 if self._was_empty else self._samples

    def TotalNumberOfSamplesSeen(self) -> int:
        """The samples that the first learner has updated on."""
        return self._learners[0].TotalNumberOfSamplesSeen()

    @checked
    def TotalNumberOfUnitsSeen(self, unit: DataUnit = DataUnit.Sample) -> int:
        """The sweeps, samples or minibatches that the first learner has updated on."""
        first = self._learners[0]
        counts = (
            first.TotalNumberOfSweepsSeen,
            first.TotalNumberOfSamplesSeen,
            first.TotalNumberOfMinibatchesSeen,
        )
        return counts[unit]()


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
    """The values, whether they end a sweep, and the device, which may stand in the flag's place."""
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


def _updating(learners: list[Learner], samples: int) -> tuple[tuple[Learner, ...], list[float]]:
    """The learners whose rate is not 0, and their numbers for a minibatch of this size."""
    active: list[Learner] = []
    scalars: list[float] = []
    for learner in learners:
        if numbers := learner.scalars(samples):
            active.append(learner)
            scalars += numbers
    return tuple(active), scalars


def _add_step(criteria: list[Criterion], lowered: Lowered, active: Hashable) -> None:
    for criterion in criteria:
        criterion.record(lowered)
    learners = cast(tuple[Learner, ...], active)
    targets = [lowered.context.stored(x.Value()) for learner in learners for x in learner.Parameters()]
    found = iter(gradients(lowered.tensor(criteria[0].var), targets, lowered.context.program))
    for learner in learners:
        learner.lower(lowered.context, [next(found) for _ in learner.Parameters()])


def CreateTrainer(model: Operand | None, lossFunction: Operand, *rest: Any, **named: Any) -> Trainer:
    """CreateTrainer(model, lossFunction, [evaluationFunction,] parameterLearners)."""
    if not rest or not (rest[0] is None or isinstance(rest[0], Operand)):
        rest = (named.pop("evaluationFunction", None), *rest)
    return _create(model, lossFunction, *rest, **named)


def _create(
    model: Operand | None,
    loss: Operand,
    evaluationFunction: Operand | None,
    parameterLearners: Iterable[Learner],
    progressWriters: Iterable[ProgressWriter] | None = None,
) -> Trainer:
    return Trainer(model, loss, evaluationFunction, parameterLearners, progressWriters)
