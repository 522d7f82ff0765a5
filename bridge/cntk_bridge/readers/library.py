"""The readers' part of CNTKLib."""

from cntk_bridge.readers.ctf.settings import CTFDeserializer
from cntk_bridge.readers.source import CreateCompositeMinibatchSource, MinibatchSource

TextFormatMinibatchSource = MinibatchSource.TextFormatMinibatchSource

__all__ = ["CTFDeserializer", "CreateCompositeMinibatchSource", "TextFormatMinibatchSource"]
