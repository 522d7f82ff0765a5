"""The settings of a MinibatchSource that reads files."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from cntk_bridge.model.library.utilities import GetTraceLevel
from cntk_bridge.values.dictionary import CNTKDictionary, copied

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

    def __init__(self, deserializers: Iterable[CNTKDictionary], randomize: bool = True) -> None:
        if isinstance(deserializers, dict):
            raise TypeError("MinibatchSourceConfig takes a list of deserializers, even if there is only one.")
        # As in CNTK, a key that is added to a dictionary afterwards does not reach the source.
        self.deserializers = [copied(x) if isinstance(x, dict) else x for x in deserializers]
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

    def SetMaxSamples(self, i_maxSamples: int) -> None:
        """End the source after so many samples."""
        self.MaxSamples = i_maxSamples

    def GetMaxSweeps(self) -> int:
        """Return the number of sweeps after which the source ends."""
        return self.MaxSweeps

    def SetMaxSweeps(self, i_maxSweeps: int) -> None:
        """End the source after so many sweeps."""
        self.MaxSweeps = i_maxSweeps
