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
    """One stream of a MinibatchSource. It is the key of that stream's data in a minibatch."""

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
    """One stream's share of a minibatch."""

    @overload
    def __init__(self, value: Value | None = None, numSamples: int = 0, sweepEnd: bool = False) -> None:
        self._hold(value, numSamples, numSamples, sweepEnd)

    @overload
    def __init__(self, value: Value | None, numSequences: int, numSamples: int, sweepEnd: bool) -> None:
        self._hold(value, numSequences, numSamples, sweepEnd)

    @dispatched
    def __init__(self, *arguments: Any, **named: Any) -> None:
        """With one count, every sample is a sequence."""

    @staticmethod
    def unchecked(value: Value, sequences: int, samples: int, sweep_end: bool) -> MinibatchData:
        """For a source, which makes one for each stream of each minibatch."""
        data = MinibatchData.__new__(MinibatchData)
        data._hold(value, sequences, samples, sweep_end)
        return data

    def _hold(self, value: Value | None, sequences: int, samples: int, sweep_end: bool) -> None:
        self.data, self.numberOfSequences, self.numberOfSamples, self.sweepEnd = (
            value,
            sequences,
            samples,
            sweep_end,
        )

    def AsString(self) -> str:
        """Describe the Value and the counts."""
        data = "None" if self.data is None else self.data.AsString()
        return f"MinibatchData(data={data}, samples={self.numberOfSamples}, seqs={self.numberOfSequences})"

    __repr__ = AsString
