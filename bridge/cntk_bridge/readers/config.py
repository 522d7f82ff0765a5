"""The settings of a MinibatchSource that reads files."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from cntk_bridge.api.functions.utilities import GetTraceLevel
from cntk_bridge.values.arguments import checked
from cntk_bridge.values.dictionary.types import copied

FULL_DATA_SWEEP = 2**64 - 2
INFINITELY_REPEAT = 2**64 - 1
DEFAULT_WINDOW = 128
_LARGEST_UINT = 2**32 - 1


@dataclass
class StreamConfiguration:
    """A stream of a CTF file. The alias is its name in the file, if that is another."""

    m_streamName: str
    m_dim: int
    m_isSparse: bool
    m_streamAlias: str
    m_definesMbSize: bool

    @checked
    def __init__(
        self,
        streamName: str,
        dim: int,
        isSparse: bool = False,
        streamAlias: str = "",
        definesMbSize: bool = False,
    ) -> None:
        self.m_streamName, self.m_dim, self.m_isSparse = streamName, dim, isSparse
        self.m_streamAlias, self.m_definesMbSize = streamAlias, definesMbSize


class MinibatchSourceConfig:
    """The deserializers of a source, and how their data is shuffled, limited and cut."""

    @checked
    def __init__(self, deserializers: Iterable[Mapping[str, Any]], randomize: bool = True) -> None:
        self.deserializers = list(deserializers)
        self.MaxSamples = INFINITELY_REPEAT
        self.MaxSweeps = INFINITELY_REPEAT
        self.randomizationWindowInChunks = DEFAULT_WINDOW if randomize else 0
        self.randomizationWindowInSamples = 0
        self.randomizationSeed = 0
        self.traceLevel = GetTraceLevel()
        self.truncationLength = 0
        self.isFrameModeEnabled = False
        self.maxErrors = 0

    @property
    def deserializers(self) -> list[Mapping[str, Any]]:
        """Copies of the dictionaries given. As in CNTK, a key added to an original afterwards is not seen."""
        return self._deserializers

    @deserializers.setter
    def deserializers(self, given: list[Mapping[str, Any]]) -> None:
        self._deserializers = [*map(copied, given)]

    @property
    def maxSamples(self) -> int:
        """MaxSamples in 32 bits, where no limit reads as the largest number."""
        return min(self.MaxSamples, _LARGEST_UINT)

    @maxSamples.setter
    def maxSamples(self, limit: int) -> None:
        self.MaxSamples = limit

    @property
    def maxSweeps(self) -> int:
        """MaxSweeps in 32 bits, where no limit reads as the largest number."""
        return min(self.MaxSweeps, _LARGEST_UINT)

    @maxSweeps.setter
    def maxSweeps(self, limit: int) -> None:
        self.MaxSweeps = limit

    def GetMaxSamples(self) -> int:
        """Return the number of samples after which the source ends."""
        return self.MaxSamples

    @checked
    def SetMaxSamples(self, i_maxSamples: int) -> None:
        """End the source after so many samples."""
        self.MaxSamples = i_maxSamples

    def GetMaxSweeps(self) -> int:
        """Return the number of sweeps after which the source ends."""
        return self.MaxSweeps

    @checked
    def SetMaxSweeps(self, i_maxSweeps: int) -> None:
        """End the source after so many sweeps."""
        self.MaxSweeps = i_maxSweeps
