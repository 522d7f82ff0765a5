"""The dictionary that describes a CTF file."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable

from cntk_bridge.readers.chunks import ErrorBudget
from cntk_bridge.readers.config import StreamConfiguration
from cntk_bridge.readers.ctf.file import TextFile
from cntk_bridge.readers.settings import Settings
from cntk_bridge.readers.streams import StreamInformation
from cntk_bridge.values.arguments import checked, one_of, whole_number
from cntk_bridge.values.dictionary.types import CNTKDictionary, SizeT
from cntk_bridge.values.shape import NDShape
from cntk_bridge.values.types import DataType, StorageFormat, dtype_name

TYPE = "CNTKTextFormatDeserializer"
LARGEST_DENSE = 2**24
LARGEST_SPARSE = 2**31 - 1


@checked
def CTFDeserializer(
    fileName: str | os.PathLike[str],
    streams: Iterable[StreamConfiguration],
    *,
    dataType: DataType = DataType.Float,
) -> CNTKDictionary:
    """Describe a file in CNTK's text format (CTF), for a `MinibatchSourceConfig`.

    Args:
        fileName: The file.
        streams: The streams to read. Others in the file are skipped.
        dataType: Whether the numbers are read as Float or as Double.
    """
    inputs = CNTKDictionary()
    for stream in streams:
        name = stream.m_streamName
        if name in inputs:
            raise ValueError(f"Two streams have the name '{name}'.")
        inputs[name] = CNTKDictionary(
            dim=SizeT(whole_number(f"The dimension of stream '{name}'", stream.m_dim, 0)),
            format="sparse" if stream.m_isSparse else "dense",
            definesMBSize=bool(stream.m_definesMbSize),
        )
        if stream.m_streamAlias:
            inputs[name]["alias"] = stream.m_streamAlias
    settings = CNTKDictionary(type=TYPE, file=os.fspath(fileName), input=inputs)
    if dtype_name(dataType) == "float64":
        settings["dataType"] = "double"
    return settings


def open_text(settings: Settings, errors: ErrorBudget) -> TextFile:
    """The file that CTFDeserializer described."""
    dtype = (
        DataType.Double if settings.choice("dataType", ("float", "double")) == "double" else DataType.Float
    )
    streams: dict[str, StreamInformation] = {}
    for name, stream in settings.streams().items():
        alias = stream.text("alias", name)
        if not re.fullmatch(r"[^#\s|][^\s|]*", alias):
            raise ValueError(f"{alias!r} cannot name a stream in a file: it must be one word, without '|'.")
        if alias in streams:
            raise ValueError(f"Two streams have the name '{alias}'.")
        sparse = one_of("format", stream.text("format"), ("dense", "sparse")) == "sparse"
        most = LARGEST_SPARSE if sparse else LARGEST_DENSE
        dimension = whole_number(f"The dimension of stream '{name}'", stream.number("dim"), 1, most)
        storage = StorageFormat.SparseCSC if sparse else StorageFormat.Dense
        streams[alias] = StreamInformation(
            name, 0, storage, dtype, NDShape([dimension]), stream.flag("definesMBSize")
        )
    if not streams:
        raise ValueError("A CTF file needs at least one stream.")
    if own_limit := settings.whole("maxErrors", 0, default=0):
        errors = ErrorBudget(own_limit)
    skip_ids = settings.flag("skipSequenceIds")
    chunk_bytes = settings.whole("chunkSizeInBytes", 0, default=0)
    return TextFile(
        settings.text("file"), list(streams.values()), list(streams), errors, skip_ids, chunk_bytes
    )
