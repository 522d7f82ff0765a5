"""Learners' state from checkpoints that were saved while `Parameters()` had another order than CNTK's.

That was so for a PReLU, which listed its slope first, and for a graph whose root is part of a loop.
A learner keeps its state in the order of its parameters, so the same program now wants it in another.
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
    """A learner that has its parameters in the order of the model, or of the loss, had them so then."""
    parameters = [x.var for x in learner.Parameters()]
    own, saved = graphs.roots
    for now, then in ((own.inputs[0].owner, saved.inputs[0].owner), (own, saved)):
        if now and then and _among(leaves(now), parameters) == parameters:
            order = _among([*map(graphs.originals.get, _former_leaves(then))], parameters)
            with suppress(ValueError):  # the shapes show that the program had listed them itself
                arrays = dict(zip(order, items(state, _STATE, NDArrayView), strict=True))
                return learner.restorer({**state, _STATE: [arrays[var] for var in parameters]})
    return learner.restorer(state)


def _among(variables: list[Var] | list[Var | None], wanted: list[Var]) -> list[Var | None]:
    kept = set(wanted)
    return [var for var in variables if var in kept]


def _former_leaves(root: Node) -> list[Var]:
    return postorder(root.inputs, lambda var: var.owner.inputs if var.owner else ())
