"""Which stream of a source each input of a graph reads."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from cntk_bridge.api.function import Function, Key
from cntk_bridge.api.variable import Variable
from cntk_bridge.readers.source import MinibatchSource
from cntk_bridge.readers.streams import StreamInformation

# For each input variable, its stream or the name of that.
Streams = Mapping[Key, StreamInformation | str]


def match_streams(
    source: MinibatchSource, functions: Iterable[Function], given: Streams[Any] | None
) -> dict[Variable, StreamInformation]:
    """An input that `given` leaves out reads the stream of its own name."""
    if not isinstance(source, MinibatchSource):
        raise TypeError(f"Expected a MinibatchSource, not {source!r}.")
    if not isinstance(given, Mapping | None):
        raise TypeError(f"streams must map each input to its stream, not be a {type(given).__name__}.")
    streams = {}
    for variable in Function.Combine(functions).Arguments:
        stream = (given or {}).get(variable, variable.Name)
        try:
            streams[variable] = source.StreamInfo(stream if isinstance(stream, str) else stream.m_name)
        except ValueError as error:
            raise ValueError(f"Nothing feeds {variable}. {error}") from None
    if not streams:
        raise ValueError("The graph has no input for the source to feed.")
    return streams
