"""A MinibatchSource of data that is already in memory."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from cntk_bridge.readers.chunks import Chunk, Deserializer
from cntk_bridge.readers.datasets import data_set
from cntk_bridge.readers.samples import Data, compact, stored
from cntk_bridge.readers.shuffle import Randomization
from cntk_bridge.readers.source import MinibatchSource
from cntk_bridge.readers.streams import StreamInformation
from cntk_bridge.readers.window import Column
from cntk_bridge.values.arguments import checked, whole_number
from cntk_bridge.values.arrays import host_array
from cntk_bridge.values.device import CPU
from cntk_bridge.values.packing import columns_of
from cntk_bridge.values.shape import NDShape
from cntk_bridge.values.types import type_of
from cntk_bridge.values.value import Value
from cntk_bridge.values.view import NDArrayView


class ArrayMinibatchSource(MinibatchSource):
    """A MinibatchSource of data that is already in memory. The data is copied.

    Args:
        streams: For each stream's name, a Value with all its sequences. In Python, it may also be an array or
            a SciPy sparse matrix with one sample in each row, or a list of arrays that are sequences.
        maxSweeps: The number of sweeps after which the source ends. By default there is no limit.
        randomize: Whether to shuffle the sequences in each sweep.
        seed: The seed of the shuffle.
        maxSamples: The number of samples after which the source ends. Set at most one of the two limits.
        truncationLength: The number of steps into which sequences are cut; with 0, they stay whole.
        sizeStream: The stream in whose samples a minibatch's size is counted. By default it is the longest.

    Raises:
        ValueError: A stream is empty, or the streams have different numbers of sequences.
    """

    @checked
    def __init__(
        self,
        streams: Mapping[str, object],
        maxSweeps: int = MinibatchSource.InfinitelyRepeat,
        randomize: bool = True,
        seed: int = 0,
        maxSamples: int = MinibatchSource.InfinitelyRepeat,
        truncationLength: int = 0,
        sizeStream: str = "",
    ) -> None:
        if sizeStream and sizeStream not in streams:
            raise ValueError(f"sizeStream is '{sizeStream}', but the streams are {', '.join(streams)}.")
        data = data_set(
            _Arrays(streams, sizeStream), Randomization(whole_number("seed", seed, 0), int(randomize))
        )
        super().__init__(data, maxSweeps, maxSamples, truncationLength)


class _Arrays(Deserializer):
    name = "the arrays"

    def __init__(self, given: Mapping[str, Any], sizing: str) -> None:
        streams = []
        self._columns = []
        counts = {}
        for name, source in given.items():
            value = _as_value(source, name)
            shape, layout, view = value._split_alone()
            if not layout.sequences or not layout.lengths.all():
                raise ValueError(f"Stream '{name}' is empty, or has an empty sequence.")
            data: Data
            if view.IsSparse:
                data = compact(columns_of(view).with_height(shape.TotalSize))
            else:
                copy = True if value is source else None  # a Value that was made here is already a copy
                data = np.array(view.host, copy=copy).reshape(layout.samples, -1)
            self._columns.append(Column(stored(data), layout.lengths))
            streams.append(
                StreamInformation(name, 0, value.StorageFormat, value.DataType, shape, name == sizing)
            )
            counts[name] = layout.sequences
        if len(set(counts.values())) > 1:
            found = ", ".join(f"'{name}' has {count}" for name, count in counts.items())
            raise ValueError(f"All streams need the same number of sequences, but {found}.")
        self.streams: Sequence[StreamInformation] = streams
        self._count = max(counts.values(), default=0)

    def load(self, chunks: Sequence[int]) -> Chunk:
        return Chunk(np.arange(self._count), self._columns, np.array([self._count]))


def _as_value(data: Any, name: str) -> Value:
    if isinstance(data, Value):
        return data
    if hasattr(data, "tocsr"):
        rows = data.tocsr()
        return Value(
            NDArrayView([rows.shape[1], 1, rows.shape[0]], rows.indptr, rows.indices, rows.data, CPU)
        )
    if isinstance(data, list | tuple) and data and all(isinstance(x, np.ndarray) for x in data):
        if len({x.shape[1:] for x in data}) > 1:
            raise ValueError(f"The sequences of stream '{name}' have samples of different shapes.")
        return Value.CreateBatchOfSequences(_sample_shape(data[0]), data, CPU)
    array = host_array(data, f"Stream '{name}'")
    return Value.CreateBatch(_sample_shape(array), array, CPU, dataType=type_of(data))


def _sample_shape(samples: Any) -> NDShape:
    return NDShape(samples.shape[:0:-1] or [1])
