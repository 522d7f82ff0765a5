"""The blocks that ONNX has one operator for. All others are exported as what is inside them."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from cntk_bridge.graph.nodes import Block, Node, Signature
from cntk_bridge.graph.walk import Flat
from cntk_bridge.onnx.exporter.builder import Term, concat
from cntk_bridge.onnx.exporter.context import aligned
from cntk_bridge.onnx.exporter.shaping import taken
from cntk_bridge.ops.attention import SEQUENCE_ATTENTION
from cntk_bridge.ops.stacked_matmul import is_stacked_product
from cntk_bridge.values.axis import Axis
from cntk_bridge.values.types import DataType, dtype_name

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


def _operator_of(node: Node) -> Operator | None:
    """For a block of one operand. ONNX's attributes are Float, so a Double block has none."""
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


# Takes a term for each of a block's operands, and gives that of its result.
BlockRule = Callable[..., Term]


def _erf(node: Node, x: Signature) -> BlockRule | None:
    return (lambda y: y.op("Erf")) if x.dtype == DataType.Float else None


def _layer_normalization(node: Node, x: Signature, scale: Signature, bias: Signature) -> BlockRule | None:
    count = len(node.attributes["axisVec"])
    same = all((y.shape, y.dtype, y.axes) == (x.shape[:count], x.dtype, ()) for y in (scale, bias))
    if x.dtype != DataType.Float or not same:
        return None
    return lambda y, *others: y.op(
        "LayerNormalization", *others, axis=-count, epsilon=node.attributes["epsilon"]
    )


def _matmul(node: Node, a: Signature, b: Signature) -> BlockRule | None:
    """The block's own formula would have ONNX store every product."""
    rank = max(len(a.shape), len(b.shape))
    if not is_stacked_product(node):
        return None
    dtype = dtype_name(node.outputs[0].signature.dtype)
    return lambda x, y: aligned(x.cast(dtype), a, rank).op("MatMul", aligned(y.cast(dtype), b, rank))


def _resize(node: Node, x: Signature, *referent: Signature) -> BlockRule | None:
    if x.dtype != DataType.Float or len(x.shape) != 3 or not x.axes:
        return None  # ONNX Runtime resizes only batches of images
    mode = "align_corners" if node.attributes["alignCorners"] else "half_pixel"
    scale = node.attributes["spatialScale"]
    sides = node.outputs[0].signature.shape[1::-1]
    if scale and (np.float32(scale) != scale or (node.attributes["alignCorners"] and scale % 1)):
        return None  # runtimes would round the new lengths in their own ways

    def rule(y: Term, *others: Term) -> Term:
        absent = Term(y.builder, "", y.dtype)
        if scale:
            settings = [y.builder.constant([1, 1, scale, scale], y.dtype)]
        else:
            rank = len(referent[0].shape) + bool(referent[0].axes) if others else 0
            size = others[0].op("Shape", start=rank - 2) if others else y.like(list(sides))
            settings = [absent, concat([y.op("Shape", end=2), size])]
        return y.op("Resize", absent, *settings, mode="linear", coordinate_transformation_mode=mode)

    return rule


# For each block name: its numbers of operands, and what gives its rule from the node and their signatures.
_OF_OPERANDS: dict[str, tuple[tuple[int, ...], Callable[..., BlockRule | None]]] = {
    "Bridge::Erf": ((1,), _erf),
    "Bridge::LayerNormalization": ((3,), _layer_normalization),
    "Bridge::ResizeBilinear": ((1, 2), _resize),
    "Bridge::Take": ((2,), lambda node, *operands: partial(taken, node.attributes["axis"], *operands)),
    "MatMul": ((2,), _matmul),
}


def rule_of(node: Node) -> BlockRule | None:
    """How a block is exported as a whole, if it is."""
    if operator := _operator_of(node):
        return lambda x: x.op(operator[0], **operator[1])
    counts, choose = _OF_OPERANDS.get(node.op_name, ((), None))
    if not choose or not isinstance(node.op, Block) or len(node.op.placeholders) not in counts:
        return None
    return choose(node, *(x.signature for x in node.op.placeholders))


class ExportedGraph(Flat):
    """A graph with all blocks inlined, except those that ONNX has an operator for."""

    def opens(self, block: Node) -> bool:
        return not rule_of(block) and block.op_name != SEQUENCE_ATTENTION
