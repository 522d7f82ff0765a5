"""Process-wide settings, comparisons, and the names and sizes of enumerations' members."""

from __future__ import annotations

import operator
from enum import IntEnum

from cntk_bridge.api.variable import Operand, var_of
from cntk_bridge.backends.cpu import threadpool
from cntk_bridge.backends.settings import settings
from cntk_bridge.compiler.target import Precision
from cntk_bridge.graph.nodes import VariableKind
from cntk_bridge.runtime import timing
from cntk_bridge.values.arguments import checked
from cntk_bridge.values.axis import Axis
from cntk_bridge.values.device import DeviceDescriptor, DeviceKind
from cntk_bridge.values.shape import NDShape
from cntk_bridge.values.types import DataType, StorageFormat

__all__ = [
    "AreEqual",
    "AreNotEqual",
    "DataTypeName",
    "DataTypeSize",
    "DefaultUseMeanGradientValue",
    "DeviceKindName",
    "DisableCPUEvalOptimization",
    "DisableNodeTimeing",
    "EnableCPUEvalOptimization",
    "EnableNodeTiming",
    "ForceDeterministicAlgorithms",
    "GetMatmulPrecision",
    "GetMaxNumCPUThreads",
    "GetTraceLevel",
    "IsSparseStorageFormat",
    "SetDefaultUseMeanGradientValue",
    "SetMathLibTraceLevel",
    "SetMatmulPrecision",
    "SetMaxNumCPUThreads",
    "SetTraceLevel",
    "ShouldForceDeterministicAlgorithms",
    "ShouldUseSparseGradientAggregationInDataParallelSGD",
    "UseSparseGradientAggregationInDataParallelSGD",
    "VariableKindName",
]

Comparable = NDShape | list[int] | tuple[int, ...] | DeviceDescriptor | Axis | Operand
_SIZES = {DataType.Float: 4, DataType.Double: 8, DataType.Float16: 2, DataType.Int8: 1, DataType.Int16: 2}


class TraceLevel(IntEnum):
    """How much CNTK would log."""

    Error = 0
    Warning = 1
    Info = 2


class MatmulPrecision(IntEnum):
    """What the factors of a matmul or a convolution in Float may be rounded to.

    Attributes:
        Full: Nothing is rounded: 24 significant bits.
        TF32: 11 significant bits, on a GPU of compute capability 8.0 or more.
        BFloat16: 8 significant bits, on such a GPU or on a CPU with AVX-512's BF16 instructions.
    """

    Full = 0
    TF32 = 1
    BFloat16 = 2


_PRECISIONS: tuple[Precision, ...] = "full", "tf32", "bfloat16"
_trace_level = TraceLevel.Warning
_sparse_aggregation = True
_mean_gradient = False


@checked
def SetTraceLevel(value: TraceLevel) -> None:
    """Set what GetTraceLevel gives. This package logs nothing at any level."""
    global _trace_level
    _trace_level = value


@checked
def GetTraceLevel() -> TraceLevel:
    """The level that was last set; at first, Warning."""
    return _trace_level


def SetMathLibTraceLevel(traceLevel: int) -> None:
    """Has no effect: this package logs nothing at any level."""


def EnableNodeTiming() -> None:
    """Time every kernel from now on, for `GetProfile` and `PrintNodeTiming`. Earlier times are dropped.

    Each graph is compiled again at its next run, and is somewhat slower while timing is on.
    """
    timing.set_timing(True)


def DisableNodeTimeing() -> None:
    """Stop timing kernels. The times so far can still be read."""
    if settings.timing:
        timing.set_timing(False)


def EnableCPUEvalOptimization() -> None:
    """Has no effect: CNTK chooses MKL's kernels with it, and here every graph is compiled."""


def DisableCPUEvalOptimization() -> None:
    """Has no effect: CNTK avoids MKL's kernels with it, and here every graph is compiled."""


def UseSparseGradientAggregationInDataParallelSGD(enable: bool) -> None:
    """Has no effect beyond storing the setting: workers exchange a gradient in the form that it has."""
    global _sparse_aggregation
    _sparse_aggregation = bool(enable)


def ShouldUseSparseGradientAggregationInDataParallelSGD() -> bool:
    """What UseSparseGradientAggregationInDataParallelSGD was last given. At first it is true."""
    return _sparse_aggregation


def SetDefaultUseMeanGradientValue(value: bool) -> None:
    """Has no effect beyond storing the setting, as in CNTK 2.2, the last version to have it."""
    global _mean_gradient
    _mean_gradient = bool(value)


def DefaultUseMeanGradientValue() -> bool:
    """What SetDefaultUseMeanGradientValue was last given. At first it is false."""
    return _mean_gradient


@checked
def SetMaxNumCPUThreads(numCPUThreads: int) -> None:
    """Compute on at most this many threads, and never more than there are cores. 0 changes nothing."""
    if operator.index(numCPUThreads) < 0:
        raise ValueError(f"The number of threads cannot be {numCPUThreads}.")
    if numCPUThreads:
        threadpool.set_thread_count(numCPUThreads)


@checked
def GetMaxNumCPUThreads() -> int:
    """The number of threads that a computation on the CPU may use."""
    return threadpool.thread_count()


@checked
def SetMatmulPrecision(precision: MatmulPrecision) -> None:
    """Let large matmuls and convolutions in Float round their factors, where that is faster.

    Sums, parameters and everything else stay Float. The setting holds for the whole process, and each graph
    is compiled again at its next run.

    Args:
        precision: The least that is allowed. A device without instructions for it rounds nothing.
    """
    settings.set_precision(_PRECISIONS[precision])


def GetMatmulPrecision() -> MatmulPrecision:
    """What SetMatmulPrecision was last given. At first it is Full."""
    return MatmulPrecision(_PRECISIONS.index(settings.precision))


def ForceDeterministicAlgorithms() -> None:
    """Make runs on a GPU repeat bit for bit, as those on the CPU always do. Lookups become slower."""
    settings.force_deterministic()


def ShouldForceDeterministicAlgorithms() -> bool:
    """Whether ForceDeterministicAlgorithms has been called."""
    return settings.deterministic


def _identity(x: Comparable) -> object:
    if isinstance(x, Operand):
        return var_of(x)
    return NDShape(x) if isinstance(x, list) else x


def AreEqual(first: Comparable, second: Comparable) -> bool:
    """Whether two shapes, devices, axes or variables are the same."""
    return _identity(first) == _identity(second)


def AreNotEqual(first: Comparable, second: Comparable) -> bool:
    """Whether two shapes, devices, axes or variables differ."""
    return not AreEqual(first, second)


@checked
def DataTypeName(dataType: DataType) -> str:
    """The name of a data type, such as "Float"."""
    return DataType(dataType).name


@checked
def DataTypeSize(dataType: DataType) -> int:
    """The number of bytes in one element.

    Raises:
        ValueError: The type is Unknown or UChar.
    """
    if dataType not in _SIZES:
        raise ValueError(f"DataType.{DataTypeName(dataType)} has no size.")
    return _SIZES[dataType]


@checked
def DeviceKindName(deviceKind: DeviceKind) -> str:
    """The name of a kind of device: "CPU" or "GPU"."""
    return DeviceKind(deviceKind).name


@checked
def VariableKindName(variableKind: VariableKind) -> str:
    """The name of a kind of variable, such as "Parameter"."""
    return VariableKind(variableKind).name


@checked
def IsSparseStorageFormat(storageFormat: StorageFormat) -> bool:
    """Whether it is any format but Dense."""
    return StorageFormat(storageFormat) != StorageFormat.Dense


class Utils:
    """Those of CNTKLib's functions that C# also has under this name."""

    DataTypeName = staticmethod(DataTypeName)
    DataTypeSize = staticmethod(DataTypeSize)
    DeviceKindName = staticmethod(DeviceKindName)
    GetMaxNumCPUThreads = staticmethod(GetMaxNumCPUThreads)
    GetTraceLevel = staticmethod(GetTraceLevel)
    IsSparseStorageFormat = staticmethod(IsSparseStorageFormat)
    SetMaxNumCPUThreads = staticmethod(SetMaxNumCPUThreads)
    SetTraceLevel = staticmethod(SetTraceLevel)
    VariableKindName = staticmethod(VariableKindName)
