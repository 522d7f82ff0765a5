"""A trainer's checkpoint: a model file, and beside it a file with the learners' state.

Two files cannot be replaced in one step. So both carry the same random id, and the old state is kept under
another name until the new model is in place: whichever model a failure leaves, its state is there.
"""

from __future__ import annotations

import os
import uuid
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from cntk_bridge.api.function import Function, operation
from cntk_bridge.api.variable import handle
from cntk_bridge.files import FilePath, draft_of, move, reading
from cntk_bridge.graph.nodes import Var
from cntk_bridge.graph.walk import preorder
from cntk_bridge.ops.reductions import REDUCE_ELEMENTS
from cntk_bridge.serialization import models
from cntk_bridge.serialization.reader import items
from cntk_bridge.serialization.writer import Model, model_dictionary
from cntk_bridge.training.learners.base import Learner
from cntk_bridge.training.learners.parameter_order import reordering_restorer
from cntk_bridge.values.axis import ALL
from cntk_bridge.values.dictionary.types import CNTKDictionary, SizeT, entry

_VERSION = 1
# CNTK neither writes nor reads these two entries.
_ID = "CheckpointId"
_CNTK_ORDER = "ParametersInCntkOrder"  # absent from this package's earliest checkpoints


def checkpoint_graph(model: Function | None, loss: Function, evaluation: Function | None) -> Function:
    """The graph that CNTK's trainer saves, which is the only one that CNTK can restore from."""
    outputs = [*(model.node.outputs if model else []), loss.var]
    if loss.var.signature.axes:
        outputs.append(_total(loss, "aggregateLoss"))
    else:
        operands = (var for node in preorder(loss.node, False) for var in node.inputs)
        counted = next((var for var in operands if var.signature.axes), loss.var)
        if counted not in outputs:
            outputs.append(counted)
    if evaluation:
        has_axes = evaluation.var.signature.axes
        second = _total(evaluation, "aggregateEvalMetric") if has_axes else evaluation.node.inputs[0]
        outputs += [evaluation.var, second]
    return Function.Combine(map(handle, outputs))


def _total(criterion: Function, name: str) -> Var:
    settings = {"axis": ALL, "reductionOpName": "Sum", "reductionKeepDimensions": False}
    return operation(REDUCE_ELEMENTS, [criterion], name, **settings).var


def _state_paths(path: FilePath) -> tuple[Path, Path]:
    """The path of the learners' state, and the path that the old state has during a save."""
    return Path(f"{os.fspath(path)}.ckp"), Path(f"{os.fspath(path)}.ckp.previous")


def save(path: FilePath, graph: Function, learners: Sequence[Learner], external: Mapping[str, Any]) -> None:
    from cntk_bridge.values.dictionary.codec import encode

    identity = {_ID: uuid.uuid4().hex}
    model = identity | model_dictionary(Model(graph.node, graph.Name, graph.Uid))
    state = identity | {
        "Version": SizeT(_VERSION),
        _CNTK_ORDER: True,
        "DistributedState": {},
        "ExternalState": dict(external),
        "Learners": [learner.CreateCheckpoint() for learner in learners],
    }
    current, previous = _state_paths(path)
    with draft_of(current, encode(state)) as new_state, draft_of(path, encode(model)) as new_model:
        _recover(path)
        try:
            with suppress(FileNotFoundError):
                move(current, previous)
            move(new_state, current)
            move(new_model, Path(path).resolve())
        except BaseException:
            _recover(path)
            raise
    with suppress(OSError):  # the save has succeeded, and the next one tidies up
        previous.unlink()


def _recover(path: FilePath) -> None:
    """After an interrupted save, move the state that belongs to the model back to its usual path."""
    current, previous = _state_paths(path)
    if previous.exists():
        with suppress(ValueError, FileNotFoundError):  # then there is no pair to protect
            move(_state_of(path, CNTKDictionary.Load(path))[0], current)
        previous.unlink(missing_ok=True)


def _state_of(path: FilePath, model: Mapping[str, Any]) -> tuple[Path, CNTKDictionary]:
    """The state that was saved together with this model."""
    current, previous = _state_paths(path)
    existing = [candidate for candidate in (current, previous) if candidate.exists()]
    for candidate in existing or [current]:  # with neither, the error names the usual file
        state = CNTKDictionary.Load(candidate)
        if state.get(_ID) == model.get(_ID):
            return candidate, state
    raise ValueError(f"'{os.fspath(path)}' and '{candidate}' were not saved together, so are no checkpoint.")


def restore(path: FilePath, graph: Function, learners: Sequence[Learner]) -> CNTKDictionary:
    restoration, model = models.restoration(graph.node, path)
    state_path, state = _state_of(path, model)
    with reading(state_path, "restore from"):
        if "Version" in state and entry(state, "Version", int) > _VERSION:
            raise NotImplementedError(f"it has version {state['Version']}, which is newer than CNTK 2.7")
        external = entry(state, "ExternalState", CNTKDictionary)
        states = items(state, "Learners", CNTKDictionary)
        if len(states) != len(learners):
            raise ValueError(f"it has {len(states)} learner(s), and this Trainer {len(learners)}")
        needs_reordering = _ID in state and _CNTK_ORDER not in state
        actions = [
            reordering_restorer(learner, x, restoration) if needs_reordering else learner.restorer(x)
            for learner, x in zip(learners, states, strict=True)
        ]
    for action in (restoration.apply, *actions):
        action()
    return external
