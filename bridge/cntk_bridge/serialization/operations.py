"""The operations that a model file can name."""

from __future__ import annotations

import importlib
import pkgutil
import sys
from collections.abc import Container
from functools import cache

from cntk_bridge import ops
from cntk_bridge.graph.build import COMBINE
from cntk_bridge.graph.nodes import Op

BLOCK_CODE = 57
WITH_TWO_OUTPUTS = ("TopK", "UnpackSequenceOp")

# All of CNTK's, in the order of their codes, with the numbers of operands that each takes: 1 if none is
# given, and any number for a star.
_CNTK_OPS = """
    Negate Sigmoid Tanh ReLU Exp Log Sqrt Floor Abs Reciprocal
    Softmax Hardmax TransposeAxes Where Slice Dropout Reshape Pooling SumAll Plus:2
    Minus:2 ElementTimes:2 Equal:2 NotEqual:2 Less:2 LessEqual:2 Greater:2 GreaterEqual:2 PackedIndex:2
    GatherPacked:2 ScatterPacked:3 Times:2 TransposeTimes:2 Convolution:2 SquaredError:2
    CrossEntropyWithSoftmax:2 ClassificationError:2,3 PastValue:2 FutureValue:2 ReduceElements
    BatchNormalization:6 Clip:3 Select:3 Splice:* Combine:* RandomSample RandomSampleInclusionFrequency
    ROIPooling:2 Logistic:2,3 OptimizedRNNStack:2
    ReconcileDynamicAxis:2 LogSoftmax LogPlus:2 CosDistance:2 Sin Cos Pass Block:* Unpooling:2 LambdaRank:3
    NDCG:3 EditDistanceError:2 NoOp LabelsToGraph StopGradient ELU ForwardBackward:2
    CosDistanceWithNegativeSamples:4 OneHotOp Pow:2
    ToSequenceOp:1,2 ToSequenceLikeOp:2 UnpackSequenceOp Assign:2 Gather:2 StableSigmoid
    RandomDistribution:0,1 Sinh Cosh UnpackBatchAxis
    ToBatchAxis Asin Acos Pad Crop:2,4 Atanh Asinh TopK Squeeze ConstantOp
    LatticeSequenceWithSoftmax:4 Cast EyeLikeOp CustomProxyOp:* StraightThrough Tan Atan
    ConvolutionSequenceShape:2
"""


def _declaration(text: str) -> tuple[str, Container[int]]:
    name, _, counts = text.partition(":")
    return name, range(1, sys.maxsize) if counts == "*" else {*map(int, (counts or "1").split(","))}


_DECLARED = [*map(_declaration, _CNTK_OPS.split())]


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
    if not 0 <= code < len(_DECLARED):
        raise ValueError(f"CNTK 2.7 has no operation with the code {code}")
    return _DECLARED[code][0]


def check_operand_count(code: int, count: int) -> None:
    name, counts = _DECLARED[code]
    if count not in counts:
        raise ValueError(f"{name} cannot take {count} operands")
