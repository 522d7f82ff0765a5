"""The operations that a model file can name."""

from __future__ import annotations

import importlib
import pkgutil
import sys
from collections.abc import Container
from functools import cache
from typing import NamedTuple

from cntk_bridge import ops
from cntk_bridge.graph.build import COMBINE
from cntk_bridge.graph.nodes import Node, Op

BLOCK_CODE = 57
_ANY = range(1, sys.maxsize)


class Declaration(NamedTuple):
    """What the loader accepts for one operation code."""

    name: str
    operands: Container[int] = (1,)  # each number of operands that it can take
    outputs: int = 1  # the most that it can have


# All primitive operations, by their codes in a file.
DECLARATIONS = {
    0: Declaration("Negate"),
    1: Declaration("Sigmoid"),
    2: Declaration("Tanh"),
    3: Declaration("ReLU"),
    4: Declaration("Exp"),
    5: Declaration("Log"),
    6: Declaration("Sqrt"),
    7: Declaration("Floor"),
    8: Declaration("Abs"),
    9: Declaration("Reciprocal"),
    10: Declaration("Softmax"),
    11: Declaration("Hardmax"),
    12: Declaration("TransposeAxes"),
    13: Declaration("Where"),
    14: Declaration("Slice"),
    15: Declaration("Dropout"),
    16: Declaration("Reshape"),
    17: Declaration("Pooling"),
    18: Declaration("SumAll"),
    19: Declaration("Plus", operands=(2,)),
    20: Declaration("Minus", operands=(2,)),
    21: Declaration("ElementTimes", operands=(2,)),
    22: Declaration("Equal", operands=(2,)),
    23: Declaration("NotEqual", operands=(2,)),
    24: Declaration("Less", operands=(2,)),
    25: Declaration("LessEqual", operands=(2,)),
    26: Declaration("Greater", operands=(2,)),
    27: Declaration("GreaterEqual", operands=(2,)),
    28: Declaration("PackedIndex", operands=(2,)),
    29: Declaration("GatherPacked", operands=(2,)),
    30: Declaration("ScatterPacked", operands=(3,)),
    31: Declaration("Times", operands=(2,)),
    32: Declaration("TransposeTimes", operands=(2,)),
    33: Declaration("Convolution", operands=(2,)),
    34: Declaration("SquaredError", operands=(2,)),
    35: Declaration("CrossEntropyWithSoftmax", operands=(2,)),
    36: Declaration("ClassificationError", operands=(2, 3)),
    37: Declaration("PastValue", operands=(2,)),
    38: Declaration("FutureValue", operands=(2,)),
    39: Declaration("ReduceElements"),
    40: Declaration("BatchNormalization", operands=(6,)),
    41: Declaration("Clip", operands=(3,)),
    42: Declaration("Select", operands=(3,)),
    43: Declaration("Splice", operands=_ANY),
    44: Declaration("Combine", operands=_ANY),
    45: Declaration("RandomSample"),
    46: Declaration("RandomSampleInclusionFrequency"),
    47: Declaration("ROIPooling", operands=(2,)),
    48: Declaration("Logistic", operands=(2, 3)),
    49: Declaration("OptimizedRNNStack", operands=(2,)),
    50: Declaration("ReconcileDynamicAxis", operands=(2,)),
    51: Declaration("LogSoftmax"),
    52: Declaration("LogPlus", operands=(2,)),
    53: Declaration("CosDistance", operands=(2,)),
    54: Declaration("Sin"),
    55: Declaration("Cos"),
    56: Declaration("Pass"),
    57: Declaration("Block", operands=_ANY),
    58: Declaration("Unpooling", operands=(2,)),
    59: Declaration("LambdaRank", operands=(3,)),
    60: Declaration("NDCG", operands=(3,)),
    61: Declaration("EditDistanceError", operands=(2,)),
    62: Declaration("NoOp"),
    63: Declaration("LabelsToGraph"),
    64: Declaration("StopGradient"),
    65: Declaration("ELU"),
    66: Declaration("ForwardBackward", operands=(2,)),
    67: Declaration("CosDistanceWithNegativeSamples", operands=(4,)),
    68: Declaration("OneHotOp"),
    69: Declaration("Pow", operands=(2,)),
    70: Declaration("ToSequenceOp", operands=(1, 2)),
    71: Declaration("ToSequenceLikeOp", operands=(2,)),
    72: Declaration("UnpackSequenceOp", outputs=2),
    73: Declaration("Assign", operands=(2,)),
    74: Declaration("Gather", operands=(2,)),
    75: Declaration("StableSigmoid"),
    76: Declaration("RandomDistribution", operands=(0, 1)),
    77: Declaration("Sinh"),
    78: Declaration("Cosh"),
    79: Declaration("UnpackBatchAxis"),
    80: Declaration("ToBatchAxis"),
    81: Declaration("Asin"),
    82: Declaration("Acos"),
    83: Declaration("Pad"),
    84: Declaration("Crop", operands=(2, 4)),
    85: Declaration("Atanh"),
    86: Declaration("Asinh"),
    87: Declaration("TopK", outputs=2),
    88: Declaration("Squeeze"),
    89: Declaration("ConstantOp"),
    90: Declaration("LatticeSequenceWithSoftmax", operands=(4,)),
    91: Declaration("Cast"),
    92: Declaration("EyeLikeOp"),
    93: Declaration("CustomProxyOp", operands=_ANY),
    94: Declaration("StraightThrough"),
    95: Declaration("Tan"),
    96: Declaration("Atan"),
    97: Declaration("ConvolutionSequenceShape", operands=(2,)),
    # Ours, which CNTK 2.7 cannot load.
    200: Declaration("Length", operands=_ANY),
    201: Declaration("Positions", operands=_ANY),
    202: Declaration("ReshapeTo", operands=_ANY),
    203: Declaration("Take", operands=(2,)),
}


@cache
def registry() -> dict[int, Op]:
    """Every `Op` that a module of the ops package defines, by its code."""
    modules = [
        importlib.import_module(x.name) for x in pkgutil.walk_packages(ops.__path__, f"{ops.__name__}.")
    ]
    found = [x for module in modules for x in vars(module).values() if isinstance(x, Op)]
    return {op.code: op for op in (COMBINE, *found)}


@cache
def named(name: str) -> Op:
    return next(op for op in registry().values() if op.name == name)


def cntk_name(code: int) -> str:
    if code not in DECLARATIONS:
        raise ValueError(f"CNTK 2.7 has no operation with the code {code}")
    return DECLARATIONS[code].name


def check_operand_count(code: int, count: int) -> None:
    declared = DECLARATIONS[code]
    if count not in declared.operands:
        raise ValueError(f"{declared.name} cannot take {count} operands")


def why_not_loadable(op: Op, node: Node) -> str | None:
    """What must be added before the loader can rebuild this node of a primitive operation, if anything."""
    table = "DECLARATIONS in serialization/operations.py"
    declared = DECLARATIONS.get(op.code)
    if declared is None:
        return f"no operation has the code {op.code}. Add {op.name} to {table}"
    if declared.name != op.name:
        return (
            f"the code {op.code} is {declared.name}'s. Give {op.name} an unused code, and add it to {table}"
        )
    if registry().get(op.code) is not op:
        return (
            f"the loader would not find this Op. Define {op.name} once, at the top level of a module in ops/"
        )
    if len(node.inputs) not in declared.operands:
        return (
            f"it has {len(node.inputs)} operand(s). Add that number to the operands of {op.name} in {table}"
        )
    if op is not COMBINE and len(node.outputs) > declared.outputs:
        return f"it has {len(node.outputs)} outputs. Set that as the outputs of {op.name} in {table}"
    return None
