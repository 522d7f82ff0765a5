"""What a source says about each of its streams, and what it delivers for one."""

from dataclasses import dataclass, field

from cntk_bridge.values.shape import NDShape
from cntk_bridge.values.types import DataType, StorageFormat
from cntk_bridge.values.value import Value


@dataclass(unsafe_hash=True)
class StreamInformation:
    """One stream of a MinibatchSource. It is the key of that stream's data in a minibatch."""

    m_name: str = ""
    m_id: int = 0
    m_storageFormat: StorageFormat = field(default=StorageFormat.Dense, hash=False)
    m_elementType: DataType = field(default=DataType.Float, hash=False)
    m_sampleLayout: NDShape = field(default_factory=lambda: NDShape([]), hash=False)
    m_definesMbSize: bool = field(default=False, hash=False)
    m_isBinary: bool = field(default=False, hash=False)

    def AsString(self) -> str:
        """Describe the stream by its name and sample shape."""
        return f"{self.m_name}({self.m_sampleLayout.AsString()})"


class MinibatchData:
    """One stream's share of a minibatch.

    The arguments are `()`, `(value)`, `(value, numSamples[, sweepEnd])` or
    `(value, numSequences, numSamples, sweepEnd)`. With one count, every sample is a sequence.
    """

    def __init__(self, value: Value | None = None, *counts: int | bool, sweepEnd: bool = False) -> None:
        if len(counts) > 3:
            raise TypeError("MinibatchData takes a Value, then at most two counts and sweepEnd.")
        if len(counts) > 1:
            counts, sweepEnd = counts[:-1], bool(counts[-1])
        self.data = value
        self.numberOfSequences = counts[0] if counts else 0
        self.numberOfSamples = counts[-1] if counts else 0
        self.sweepEnd = sweepEnd

    def AsString(self) -> str:
        """Describe the Value and the counts."""
        data = "None" if self.data is None else self.data.AsString()
        return f"MinibatchData(data={data}, samples={self.numberOfSamples}, seqs={self.numberOfSequences})"

    __repr__ = AsString
