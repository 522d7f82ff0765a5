"""CNTK's speech readers, which exist only to say that they are not supported."""

from __future__ import annotations

from collections.abc import Iterable

from cntk_bridge.readers.config import INFINITELY_REPEAT
from cntk_bridge.values.arguments import checked
from cntk_bridge.values.dictionary.types import CNTKDictionary


def _unsupported(format: str) -> NotImplementedError:
    return NotImplementedError(
        f"{format} files are not supported. Convert the data to CNTK's text format, "
        "or load it into an ArrayMinibatchSource."
    )


class HTKFeatureConfiguration:
    """Describes a stream of HTK features, so that old programs compile. The files cannot be read."""

    @checked
    def __init__(
        self,
        streamName: str,
        scp: str,
        dim: int,
        left: int,
        right: int,
        broadcast: bool,
        definesMbSize: bool = False,
        maxSequenceLength: int = INFINITELY_REPEAT,
    ) -> None:
        self.m_streamName = streamName
        self.m_scp = scp
        self.m_dim = dim
        self.m_left = left
        self.m_right = right
        self.m_broadcast = broadcast
        self.m_definesMbSize = definesMbSize
        self.m_maxSequenceLength = min(maxSequenceLength, 2**32 - 1)


def HTKFeatureDeserializer(streams: Iterable[HTKFeatureConfiguration]) -> CNTKDictionary:
    """Not supported: always throws."""
    raise _unsupported("HTK feature")


def HTKMLFDeserializer(
    streamName: str,
    labelMappingFile: str,
    dimension: int,
    mlfFiles: Iterable[str],
    phoneBoundaries: bool = False,
) -> CNTKDictionary:
    """Not supported: always throws."""
    raise _unsupported("HTK label")


def HTKMLFBinaryDeserializer(streamName: str, mlfFiles: Iterable[str], dimension: int) -> CNTKDictionary:
    """Not supported: always throws."""
    raise _unsupported("HTK label")


def LatticeDeserializer(streamName: str, latticeIndexFile: str) -> CNTKDictionary:
    """Not supported: always throws."""
    raise _unsupported("Speech lattice")
