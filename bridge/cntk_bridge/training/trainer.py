"""Trainer: forward, backward and update as one compiled step."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping
from enum import IntEnum
from functools import partial
from typing import Any, cast

from cntk_bridge.compiler.gradients import gradients
from cntk_bridge.formats.files import FilePath
from cntk_bridge.graph.walk import leaves
from cntk_bridge.model.function import Function, as_function
from cntk_bridge.model.variable import Operand
from cntk_bridge.readers.streams import MinibatchData
from cntk_bridge.runtime.lowering import Lowered
from cntk_bridge.runtime.runner import Runner
from cntk_bridge.training import checkpoint
from cntk_bridge.training.distributed import team_of
from cntk_bridge.training.evaluator import Criterion, Evaluator, unpack
from cntk_bridge.training.learner import Learner
from cntk_bridge.training.schedule import checked_count
from cntk_bridge.values.device import DeviceDescriptor
from cntk_bridge.values.dictionary import CNTKDictionary
from cntk_bridge.values.value import Value

__all__ = ["CreateTrainer"]


class DataUnit(IntEnum):
    """What training can be counted in."""

    Sweep = 0
    Sample = 1
    Minibatch = 2


class Trainer(Evaluator):
    """Minimises the sum of all the elements of a loss. CreateTrainer makes one."""

    def __init__(
        self, model: Operand | None, loss: Operand, evaluation: Operand | None, learners: Iterable[Learner]
    ) -> None:
        self._model = None if model is None else as_function(model)
        self._loss = Criterion(loss)
        super().__init__(evaluation, *filter(None, (self._model, self._loss.function)))
        same = self._test and self._test.var is self._loss.var
        self._metric = self._loss if same else None if evaluation is None else Criterion(evaluation)
        if not isinstance(learners, Iterable):
            raise TypeError(f"A Trainer takes a list of learners, not {type(learners).__name__}.")
        self._learners = list(learners)
        _check_learners(self._learners, self._loss.function)
        criteria = list(dict.fromkeys(filter(None, (self._loss, self._metric))))
        self._runner = Runner((), [x.var for x in criteria], partial(_add_step, criteria), training=True)
        self._samples = 0
        self._subdivisions = 1
        self.communicator, self._alone_until = team_of(self._learners)  # None when there is one worker

    @staticmethod
    def CreateTrainer(
        model: Operand | None,
        lossFunction: Operand,
        evaluationFunction: Operand | None,
        parameterLearners: Iterable[Learner],
        progressWriters: None = None,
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
        """In how many parts each minibatch is processed before its one update. More parts need less memory."""
        return self._subdivisions

    @Subdivisions.setter
    def Subdivisions(self, parts: int) -> None:
        if not checked_count("Subdivisions", parts):
            raise ValueError("Subdivisions must be at least 1.")
        self._subdivisions = int(parts)

    def TrainGlobalMinibatch(
        self,
        arguments: Mapping[Any, Value | MinibatchData],
        isSweepEndInarguments: bool | DeviceDescriptor = False,
        computeDevice: DeviceDescriptor | None = None,
    ) -> bool:
        """As TrainMinibatch, but every worker passes the same whole minibatch and trains on its share."""
        return self.TrainMinibatch(arguments, isSweepEndInarguments, computeDevice)

    def TrainMinibatch(
        self,
        arguments: Mapping[Any, Value | MinibatchData],
        isSweepEndInarguments: bool | DeviceDescriptor = False,
        computeDevice: DeviceDescriptor | None = None,
    ) -> bool:
        """One step; true if any learner updated. On a GPU it returns before the step has finished.

        TrainMinibatch(arguments, [isSweepEndInarguments,] computeDevice)
        """
        if len(arguments) == 0:
            return False
        values, sweep_end = unpack(arguments)
        if isinstance(isSweepEndInarguments, DeviceDescriptor):
            computeDevice = isSweepEndInarguments
        elif isSweepEndInarguments:
            sweep_end = True
        runner = self._runner
        with runner.lock:
            batch = runner.prepare(values, cast(DeviceDescriptor, computeDevice))
            samples = batch.form.samples(self._loss.axes)
            active: list[Learner] = []
            scalars: list[float] = []
            for learner in self._learners:
                if numbers := learner.scalars(samples):
                    active.append(learner)
                    scalars += numbers
            runner.run(batch, scalars, tuple(active))
            self._samples = samples
            for learner in active:
                learner.advance(samples, sweep_end)
        return bool(active)

    def SaveCheckpoint(self, filePath: FilePath, externalState: Mapping[str, Any] | None = None) -> None:
        """Write the model to filePath, and the learners' state and externalState to filePath + ".ckp"."""
        with self._runner.lock:
            checkpoint.save(filePath, self._saved_graph(), self._learners, externalState or {})

    def RestoreFromCheckpoint(self, filePath: FilePath) -> CNTKDictionary:
        """Resume from an equal trainer's checkpoint; gives its external state. Failing changes nothing."""
        with self._runner.lock:
            return checkpoint.restore(filePath, self._saved_graph(), self._learners)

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
        """The number of samples in the last step's loss."""
        return self._samples

    def TotalNumberOfSamplesSeen(self) -> int:
        """The samples that the first learner has updated on."""
        return self.TotalNumberOfUnitsSeen()

    def TotalNumberOfUnitsSeen(self, unit: DataUnit = DataUnit.Sample) -> int:
        """The sweeps, samples or minibatches that the first learner has updated on."""
        first = self._learners[0]
        counts = (
            first.TotalNumberOfSweepsSeen,
            first.TotalNumberOfSamplesSeen,
            first.TotalNumberOfMinibatchesSeen,
        )
        return counts[DataUnit(unit)]()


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
    progressWriters: Iterable[object] | None = None,
) -> Trainer:
    if progressWriters:
        raise NotImplementedError("Progress writers are not supported.")
    return Trainer(model, loss, evaluationFunction, parameterLearners)
