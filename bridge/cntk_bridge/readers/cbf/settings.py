"""The dictionary that describes a CBF file."""

from __future__ import annotations

import os
from collections.abc import Iterable

from cntk_bridge.readers.cbf.file import BinaryFile
from cntk_bridge.readers.chunks import ErrorBudget
from cntk_bridge.readers.config import StreamConfiguration
from cntk_bridge.readers.settings import Settings
from cntk_bridge.values.arguments import checked
from cntk_bridge.values.dictionary.types import CNTKDictionary

TYPE = "CNTKBinaryFormatDeserializer"


@checked
def CBFDeserializer(
    fileName: str | os.PathLike[str], streams: Iterable[StreamConfiguration] = ()
) -> CNTKDictionary:
    """Describe a file in CNTK's binary format (CBF), for a `MinibatchSourceConfig`.

    Args:
        fileName: The file. It describes its own streams, and all of them are read.
        streams: Streams to rename: the alias is the name in the file.
    """
    renamed = {
        x.m_streamName: CNTKDictionary(alias=x.m_streamAlias)
        for x in streams
        if x.m_streamAlias not in ("", x.m_streamName)
    }
    return CNTKDictionary(type=TYPE, file=os.fspath(fileName), input=CNTKDictionary(renamed))


def open_binary(settings: Settings, errors: ErrorBudget) -> BinaryFile:
    """The file that CBFDeserializer described. Damage in it cannot be skipped, so it is always an error."""
    names = {stream.text("alias", name): name for name, stream in settings.streams().items()}
    return BinaryFile(settings.text("file"), names)
