"""CNTK's C# API, with the same names and column-major shapes, on compiled CPU and GPU kernels."""

# ruff: noqa: F403, F405
from cntk_bridge import cntklib as CNTKLib
from cntk_bridge.api.function import Function
from cntk_bridge.api.functions.utilities import MatmulPrecision, TraceLevel, Utils
from cntk_bridge.api.parameter import Constant, Parameter
from cntk_bridge.api.profile import LayerProfile, Profile
from cntk_bridge.api.user_function import UserFunction
from cntk_bridge.api.variable import Variable
from cntk_bridge.containers import *
from cntk_bridge.graph.clone import ParameterCloningMethod
from cntk_bridge.graph.nodes import VariableKind
from cntk_bridge.onnx.format import OnnxFormat as _OnnxFormat
from cntk_bridge.ops.pooling import PoolingType
from cntk_bridge.ops.slicing import PaddingMode
from cntk_bridge.readers.arrays import ArrayMinibatchSource
from cntk_bridge.readers.config import MinibatchSourceConfig, StreamConfiguration
from cntk_bridge.readers.ratings.interactions import Interactions
from cntk_bridge.readers.source import MinibatchSource
from cntk_bridge.readers.streams import MinibatchData, StreamInformation
from cntk_bridge.readers.unsupported import HTKFeatureConfiguration
from cntk_bridge.readers.words.cooccurrences import CooccurrenceMinibatchSource
from cntk_bridge.readers.words.vectors import WordVectors
from cntk_bridge.readers.words.vocabulary import Vocabulary
from cntk_bridge.serialization.models import OTHER_FORMATS as _OTHER_FORMATS
from cntk_bridge.serialization.models import ModelFormat
from cntk_bridge.training.distributed.communicator import DistributedCommunicator, DistributedWorkerDescriptor
from cntk_bridge.training.distributed.learner import DistributedLearner
from cntk_bridge.training.evaluator import Evaluator
from cntk_bridge.training.learners.base import Learner
from cntk_bridge.training.learners.options import AdditionalLearningOptions
from cntk_bridge.training.minibatch_info import MinibatchInfo
from cntk_bridge.training.progress.bar import ProgressBar
from cntk_bridge.training.progress.tensorboard import TensorBoardProgressWriter
from cntk_bridge.training.progress_writer import ProgressWriter
from cntk_bridge.training.schedule import TrainingParameterScheduleDouble
from cntk_bridge.training.session.loop import StopReason, TrainingSession
from cntk_bridge.training.session.validation import Validation
from cntk_bridge.training.trainer import DataUnit, Trainer
from cntk_bridge.values.axis import Axis
from cntk_bridge.values.device import DeviceDescriptor, DeviceKind
from cntk_bridge.values.dictionary.types import CNTKDictionary, DictionaryValue, SizeT
from cntk_bridge.values.half import float16
from cntk_bridge.values.mask import MaskKind, NDMask
from cntk_bridge.values.mblayout import MBLayout, SequenceInfo
from cntk_bridge.values.shape import NDShape
from cntk_bridge.values.types import DataType, StorageFormat
from cntk_bridge.values.value import Value
from cntk_bridge.values.view import NDArrayView
from cntk_bridge.version import __version__ as __version__

_OTHER_FORMATS[ModelFormat.ONNX] = _OnnxFormat()

# The containers are spelt out too, because mypy does not follow `__all__ += containers.__all__`.
__all__ = [
    "AdditionalLearningOptions",
    "ArrayMinibatchSource",
    "Axis",
    "AxisVector",
    "BoolVector",
    "CNTKDictionary",
    "CNTKLib",
    "CharVector",
    "Constant",
    "ConstantVector",
    "CooccurrenceMinibatchSource",
    "DataType",
    "DataUnit",
    "DeviceDescriptor",
    "DeviceDescriptorVector",
    "DeviceKind",
    "DictionaryValue",
    "DictionaryVector",
    "DistributedCommunicator",
    "DistributedLearner",
    "DistributedWorkerDescriptor",
    "DoubleVector",
    "DoubleVectorVector",
    "Evaluator",
    "FloatVector",
    "FloatVectorVector",
    "Function",
    "FunctionPtrVector",
    "HTKFeatureConfiguration",
    "HTKFeatureConfigurationVector",
    "IntVector",
    "Interactions",
    "LayerProfile",
    "Learner",
    "LearnerVector",
    "MBLayout",
    "MaskKind",
    "MatmulPrecision",
    "MinibatchData",
    "MinibatchInfo",
    "MinibatchSource",
    "MinibatchSourceConfig",
    "ModelFormat",
    "NDArrayView",
    "NDArrayViewPtrVector",
    "NDMask",
    "NDShape",
    "PaddingMode",
    "PairDoubleDouble",
    "PairFloatFloat",
    "PairIntInt",
    "PairNDArrayViewPtrNDArrayViewPtr",
    "PairSizeTDouble",
    "PairSizeTInt",
    "PairSizeTSizeT",
    "Parameter",
    "ParameterCloningMethod",
    "ParameterVector",
    "PoolingType",
    "Profile",
    "ProgressBar",
    "ProgressWriter",
    "ProgressWriterVector",
    "SequenceInfo",
    "SizeT",
    "SizeTVector",
    "SizeTVectorVector",
    "StopReason",
    "StorageFormat",
    "StreamConfiguration",
    "StreamConfigurationVector",
    "StreamInformation",
    "StringVector",
    "TensorBoardProgressWriter",
    "TraceLevel",
    "Trainer",
    "TrainingParameterScheduleDouble",
    "TrainingSession",
    "UnorderedMapParameterNDArrayViewPtr",
    "UnorderedMapStreamInformationMinibatchData",
    "UnorderedMapStreamInformationPairNDArrayViewPtrNDArrayViewPtr",
    "UnorderedMapStringDictionaryValue",
    "UnorderedMapVariableMinibatchData",
    "UnorderedMapVariableValuePtr",
    "UnorderedMapVariableVariable",
    "UnsignedCharVector",
    "UserFunction",
    "Utils",
    "Validation",
    "Value",
    "Variable",
    "VariableKind",
    "VariablePair",
    "VariablePairVector",
    "VariableVector",
    "VectorPairSizeTDouble",
    "Vocabulary",
    "WordVectors",
    "float16",
]
