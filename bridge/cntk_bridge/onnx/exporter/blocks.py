"""The blocks that ONNX has one operator for. All others are exported as what is inside them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from cntk_bridge.graph.nodes import Block, Node
from cntk_bridge.graph.walk import Flat
from cntk_bridge.values.axis import Axis
from cntk_bridge.values.types import DataType

Operator = tuple[str, dict[str, Any]]


def _along(op_type: str) -> Callable[..., Operator | None]:
    def operator(rank: int, axis: Axis) -> Operator | None:
        fits = axis.IsStatic and -rank <= axis.StaticAxisIndex() < rank
        return (op_type, {"axis": -1 - axis.StaticAxisIndex() % rank}) if fits else None

    return operator


def _of_images(op_type: str, attributes: Callable[..., dict[str, Any]]) -> Callable[..., Operator | None]:
    return lambda rank, *settings: (op_type, attributes(*settings)) if rank == 3 else None


def _lrn_attributes(radius: int, bias: float, alpha: float, beta: float) -> dict[str, Any]:
    return {"size": 2 * radius + 1, "bias": float(bias), "alpha": float(alpha), "beta": float(beta)}


# For each block name: the attributes that CNTK's block has, which tell it from a user's block of that name,
# and a function from the operand's rank and those attributes to ONNX's operator.
_STANDARD: dict[str, tuple[str, Callable[..., Operator | None]]] = {
    "DepthToSpace": ("blockSize", _of_images("DepthToSpace", lambda size: {"blocksize": int(size)})),
    "ELU": ("alpha", lambda rank, alpha: ("Elu", {"alpha": float(alpha)})),
    "HardSigmoid": ("alpha beta", lambda rank, a, b: ("HardSigmoid", {"alpha": float(a), "beta": float(b)})),
    "LeakyReLU": ("alpha", lambda rank, alpha: ("LeakyRelu", {"alpha": float(alpha)})),
    "LocalResponseNormalization": ("depthRadius bias alpha beta", _of_images("LRN", _lrn_attributes)),
    "LogSoftmax": ("axis", _along("LogSoftmax")),
    "SELU": ("alpha gamma", lambda rank, a, g: ("Selu", {"alpha": float(a), "gamma": float(g)})),
    "Softmax": ("axis", _along("Softmax")),
    "SpaceToDepth": ("blockSize", _of_images("SpaceToDepth", lambda size: {"blocksize": int(size)})),
}


def operator_of(node: Node) -> Operator | None:
    """ONNX's operator for a block, if there is one. Its attributes are Float, so a Double block has none."""
    if not isinstance(node.op, Block) or node.op_name not in _STANDARD or len(node.op.placeholders) != 1:
        return None
    names, operator = _STANDARD[node.op_name]
    keys = names.split()
    operand = node.op.placeholders[0].signature
    if operand.dtype != DataType.Float or not operand.axes or any(key not in node.attributes for key in keys):
        return None
    if node.op_name == "LocalResponseNormalization":
        channels = operand.shape[-1] if operand.shape else 0
        if 0 < channels <= 2 * node.attributes["depthRadius"]:
            return None  # CNTK cuts the window to the number of channels, and ONNX does not
    return operator(len(operand.shape), *(node.attributes[key] for key in keys))


class ExportedGraph(Flat):
    """A graph with all blocks inlined, except those that ONNX has an operator for."""

    def opens(self, block: Node) -> bool:
        return not operator_of(block)
