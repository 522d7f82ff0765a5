"""The settings of a MinibatchSource that reads files."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from cntk_bridge.api.functions.utilities import GetTraceLevel
from cntk_bridge.values.arguments import checked
from cntk_bridge.values.dictionary.types import copied

FULL_DATA_SWEEP = 2**64 - 2
INFINITELY_REPEAT = 2**64 - 1
DEFAULT_WINDOW = 128
_LARGEST_UINT = 2**32 - 1


@dataclass
class StreamConfiguration:
    """Declares one stream of a CTF file, or renames one of a CBF file.

    Args:
        streamName: The name by which the program finds the stream.
        dim: The number of elements in a sample.
        isSparse: Whether the file lists samples as index:value pairs.
        streamAlias: The stream's name in the file, if that differs.
        definesMbSize: Whether a minibatch's size is counted in this stream's samples.

    Attributes:
        m_streamName: The name by which the program finds the stream.
        m_dim: The number of elements in a sample.
        m_isSparse: Whether the file lists samples as index:value pairs.
        m_streamAlias: The stream's name in the file, or an empty string.
        m_definesMbSize: Whether a minibatch's size is counted in this stream's samples.
    """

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
        self.m_streamName = streamName
        self.m_dim = dim
        self.m_isSparse = isSparse
        self.m_streamAlias = streamAlias
        self.m_definesMbSize = definesMbSize


class MinibatchSourceConfig:
    """The settings for `CNTKLib.CreateCompositeMinibatchSource`.

    Args:
        deserializers: The files to read, as functions such as `CNTKLib.CTFDeserializer` describe them.
        randomize: Whether to shuffle the sequences in each sweep.

    Attributes:
        MaxSamples: The number of samples after which the source ends. By default there is no limit.
        MaxSweeps: The number of sweeps after which the source ends. Set at most one of the two limits.
        randomizationWindowInChunks: How many chunks are shuffled together: 128, or 0 for no shuffling.
        randomizationWindowInSamples: The same window in samples. To use it, set the one in chunks to 0.
        randomizationSeed: The seed of the shuffle.
        traceLevel: Has no effect.
        truncationLength: The number of steps into which sequences are cut for truncated backpropagation
            through time. With 0, they stay whole.
        isFrameModeEnabled: Whether a sequence of more than one sample is an error.
        maxErrors: How many malformed sequences or unreadable images are skipped, with a warning.
    """

    @checked
    def __init__(self, deserializers: Iterable[Mapping[str, object]], randomize: bool = True) -> None:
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
    def deserializers(self) -> list[Mapping[str, object]]:
        """Copies of the deserializers. As in CNTK, a key that is added to an original later is not seen."""
        return self._deserializers

    @deserializers.setter
    def deserializers(self, given: Iterable[Mapping[str, object]]) -> None:
        self._deserializers = [copied(deserializer) for deserializer in given]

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
        """End the source after this many samples."""
        self.MaxSamples = i_maxSamples

    def GetMaxSweeps(self) -> int:
        """Return the number of sweeps after which the source ends."""
        return self.MaxSweeps

    @checked
    def SetMaxSweeps(self, i_maxSweeps: int) -> None:
        """End the source after this many sweeps."""
        self.MaxSweeps = i_maxSweeps
