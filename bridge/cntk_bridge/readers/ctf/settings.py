"""The dictionary that describes a CTF file."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping
from typing import Any

from cntk_bridge.readers.arguments import whole_number
from cntk_bridge.readers.chunks import Errors
from cntk_bridge.readers.config import StreamConfiguration
from cntk_bridge.readers.ctf.file import TextFile
from cntk_bridge.readers.streams import StreamInformation
from cntk_bridge.values.dictionary import CNTKDictionary, SizeT
from cntk_bridge.values.shape import NDShape
from cntk_bridge.values.types import DataType, StorageFormat, dtype_name

TYPE = "CNTKTextFormatDeserializer"
LARGEST_DENSE, LARGEST_SPARSE = 2**24, 2**31 - 1


def CTFDeserializer(
    fileName: str | os.PathLike[str],
    streams: Iterable[StreamConfiguration],
    *,
    dataType: DataType = DataType.Float,
) -> CNTKDictionary:
    """Describe a file in CNTK's text format, for a MinibatchSourceConfig."""
    inputs = CNTKDictionary()
    for stream in streams:
        if not isinstance(stream, StreamConfiguration):
            raise TypeError(f"Expected a StreamConfiguration, not {stream!r}.")
        name, most = stream.m_streamName, LARGEST_SPARSE if stream.m_isSparse else LARGEST_DENSE
        alias = stream.m_streamAlias or name
        if not re.fullmatch(r"[^#\s|][^\s|]*", alias):
            raise ValueError(f"{alias!r} cannot name a stream in a file: it must be one word, without '|'.")
        if name in inputs or any(other["alias"] == alias for other in inputs.values()):
            raise ValueError(f"Two streams have the name '{name if name in inputs else alias}'.")
        inputs[name] = CNTKDictionary(
            alias=alias,
            dim=SizeT(whole_number(f"The dimension of stream '{name}'", stream.m_dim, 1, most)),
            format="sparse" if stream.m_isSparse else "dense",
            definesMBSize=bool(stream.m_definesMbSize),
        )
    if not inputs:
        raise ValueError("A CTF file needs at least one stream.")
    precision = "float" if dtype_name(dataType) == "float32" else "double"
    return CNTKDictionary(type=TYPE, file=os.fspath(fileName), input=inputs, precision=precision)


def open_text(settings: Mapping[str, Any], errors: Errors) -> TextFile:
    """The file that CTFDeserializer described."""
    streams = [
        StreamInformation(
            name,
            m_storageFormat=StorageFormat.SparseCSC if stream["format"] == "sparse" else StorageFormat.Dense,
            m_elementType=DataType.Double if settings["precision"] == "double" else DataType.Float,
            m_sampleLayout=NDShape([int(stream["dim"])]),
            m_definesMbSize=stream["definesMBSize"],
        )
        for name, stream in settings["input"].items()
    ]
    return TextFile(settings["file"], streams, [x["alias"] for x in settings["input"].values()], errors)
