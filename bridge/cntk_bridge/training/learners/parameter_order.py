"""Migrates learner state from this package's earliest checkpoints.

They were saved when `Parameters()` differed from CNTK's order for a PReLU, which listed its slope first,
and for a graph whose root is part of a loop. A learner's state is in the order of its parameters, so it
must be reordered for the same program to resume.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress

from cntk_bridge.compiler.dag import postorder
from cntk_bridge.graph.nodes import Node, Var
from cntk_bridge.graph.walk import leaves
from cntk_bridge.serialization.reader import items
from cntk_bridge.serialization.restoring import Restoration
from cntk_bridge.training.learners.base import Learner
from cntk_bridge.values.dictionary.types import CNTKDictionary
from cntk_bridge.values.view import NDArrayView

_STATE = "smoothed_gradients"


def reordering_restorer(learner: Learner, state: CNTKDictionary, graphs: Restoration) -> Callable[[], None]:
    """Like `Learner.restorer`. The state is reordered if the learner was given a graph's `Parameters()`."""
    parameters = [x.var for x in learner.Parameters()]
    own, saved = graphs.roots
    models = own.inputs[0].owner, saved.inputs[0].owner
    for current, former in (models, (own, saved)):
        if current and former and _among(leaves(current), parameters) == parameters:
            order = _among([graphs.originals.get(var) for var in _former_leaves(former)], parameters)
            # If the shapes do not fit, the program listed the parameters itself, and the order is unchanged.
            with suppress(ValueError):
                arrays = dict(zip(order, items(state, _STATE, NDArrayView), strict=True))
                return learner.restorer({**state, _STATE: [arrays[var] for var in parameters]})
    return learner.restorer(state)


def _among(variables: list[Var] | list[Var | None], wanted: list[Var]) -> list[Var | None]:
    kept = set(wanted)
    return [var for var in variables if var in kept]


def _former_leaves(root: Node) -> list[Var]:
    return postorder(root.inputs, lambda var: var.owner.inputs if var.owner else ())
