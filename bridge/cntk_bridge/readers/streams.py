"""What a source says about each of its streams, and what it delivers for one."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, overload

from cntk_bridge.values.arguments import dispatched
from cntk_bridge.values.shape import NDShape
from cntk_bridge.values.types import DataType, StorageFormat
from cntk_bridge.values.value import Value


@dataclass(unsafe_hash=True)
class StreamInformation:
    """Describes one stream of a MinibatchSource, and is the key of that stream's data in a minibatch.

    Attributes:
        m_name: The stream's name.
        m_id: Its number in the source, from 0.
        m_storageFormat: Whether its data is dense or sparse.
        m_elementType: The type of its numbers.
        m_sampleLayout: The shape of one sample.
        m_definesMbSize: Whether a minibatch's size is counted in this stream's samples.
        m_isBinary: Not used by any source.
    """

    m_name: str = ""
    m_id: int = 0
    m_storageFormat: StorageFormat = field(default=StorageFormat.Dense, hash=False)
    m_elementType: DataType = field(default=DataType.Float, hash=False)
    m_sampleLayout: NDShape = field(default_factory=lambda: NDShape([]), hash=False)
    m_definesMbSize: bool = field(default=False, hash=False)
    m_isBinary: bool = field(default=False, hash=False)

    def __post_init__(self) -> None:
        if not isinstance(self.m_name, str):
            raise TypeError(f"A stream's name must be a string, not {self.m_name!r}.")

    def AsString(self) -> str:
        """Describe the stream by its name and sample shape."""
        return f"{self.m_name}({self.m_sampleLayout.AsString()})"


class MinibatchData:
    """One stream's data in a minibatch. A Trainer or an Evaluator takes it in place of a Value.

    Attributes:
        data: The samples.
        numberOfSequences: The number of sequences in the data.
        numberOfSamples: The number of samples in all those sequences.
        sweepEnd: Whether the minibatch reaches the end of a sweep.
    """

    @overload
    def __init__(self, value: Value | None = None, numSamples: int = 0, sweepEnd: bool = False) -> None:
        self._hold(value, numSamples, numSamples, sweepEnd)

    @overload
    def __init__(self, value: Value | None, numSequences: int, numSamples: int, sweepEnd: bool) -> None:
        self._hold(value, numSequences, numSamples, sweepEnd)

    @dispatched
    def __init__(self, *arguments: Any, **named: Any) -> None:
        """Wrap a Value with its counts.

        Args:
            value: The samples.
            numSequences: The number of sequences. Without it, every sample is a sequence.
            numSamples: The number of samples.
            sweepEnd: Whether the minibatch reaches the end of a sweep.
        """

    @staticmethod
    def unchecked(value: Value, sequences: int, samples: int, sweep_end: bool) -> MinibatchData:
        """Construct one without the cost of checking arguments, as a source does for every minibatch."""
        data = MinibatchData.__new__(MinibatchData)
        data._hold(value, sequences, samples, sweep_end)
        return data

    def _hold(self, value: Value | None, sequences: int, samples: int, sweep_end: bool) -> None:
        self.data = value
        self.numberOfSequences = sequences
        self.numberOfSamples = samples
        self.sweepEnd = sweep_end

    def AsString(self) -> str:
        """Describe the Value and the counts."""
        data = "None" if self.data is None else self.data.AsString()
        return f"MinibatchData(data={data}, samples={self.numberOfSamples}, seqs={self.numberOfSequences})"

    __repr__ = AsString
