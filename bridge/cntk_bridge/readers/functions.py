"""The functions of CNTKLib that describe files and make sources."""

from cntk_bridge.readers.cbf.settings import CBFDeserializer
from cntk_bridge.readers.ctf.settings import CTFDeserializer
from cntk_bridge.readers.images.settings import (
    Base64ImageDeserializer,
    ImageDeserializer,
    ReaderColor,
    ReaderCrop,
    ReaderMean,
    ReaderScale,
)
from cntk_bridge.readers.source import CreateCompositeMinibatchSource, MinibatchSource
from cntk_bridge.readers.unsupported import (
    HTKFeatureDeserializer,
    HTKMLFBinaryDeserializer,
    HTKMLFDeserializer,
    LatticeDeserializer,
)

ComputeInputPerDimMeansAndInvStdDevs = MinibatchSource.ComputeInputPerDimMeansAndInvStdDevs
TextFormatMinibatchSource = MinibatchSource.TextFormatMinibatchSource

__all__ = [
    "Base64ImageDeserializer",
    "CBFDeserializer",
    "CTFDeserializer",
    "ComputeInputPerDimMeansAndInvStdDevs",
    "CreateCompositeMinibatchSource",
    "HTKFeatureDeserializer",
    "HTKMLFBinaryDeserializer",
    "HTKMLFDeserializer",
    "ImageDeserializer",
    "LatticeDeserializer",
    "ReaderColor",
    "ReaderCrop",
    "ReaderMean",
    "ReaderScale",
    "TextFormatMinibatchSource",
]
