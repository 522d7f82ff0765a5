"""The mean and the deviation of each element of a stream."""

from __future__ import annotations

import numpy as np

from cntk_bridge.readers.samples import Data
from cntk_bridge.readers.streams import StreamInformation
from cntk_bridge.values.device import DeviceDescriptor
from cntk_bridge.values.sparse import SparseData
from cntk_bridge.values.view import NDArrayView

_SMALLEST_VARIANCE = 1e-10  # CNTK's, so a constant element's inverse deviation is 1e5


class Moments:
    """A running mean and variance, by Chan's pairwise update, which stays accurate if the mean is large."""

    def __init__(self, stream: StreamInformation) -> None:
        self._stream = stream
        self._count = 0
        self._mean, self._squares = np.zeros((2, stream.m_sampleLayout.TotalSize))

    def add(self, data: Data) -> None:
        """Count some more samples."""
        size = len(self._mean)
        if isinstance(data, SparseData):
            count = data.columns
            (rows, _, values) = data.entries()
            mean = np.bincount(rows, values, size) / count
            zeros = count - np.bincount(rows, minlength=size)
            squares = np.bincount(rows, (values - mean[rows]) ** 2, size) + zeros * mean**2
        else:
            samples = data.reshape(-1, size)
            count = len(samples)
            mean = samples.mean(0, np.float64)
            squares = ((samples - mean) ** 2).sum(0)
        shift = mean - self._mean
        weight = count / (self._count + count)
        self._squares += squares + shift**2 * self._count * weight
        self._mean += shift * weight
        self._count += count

    def views(
        self, given: tuple[NDArrayView | None, NDArrayView | None] | None, device: DeviceDescriptor
    ) -> tuple[NDArrayView, ...]:
        """The means and the inverse deviations, in the given views or else in new ones."""
        if not self._count:
            raise ValueError("The MinibatchSource has no samples left to take the mean of.")
        inverse = np.maximum(self._squares / self._count, _SMALLEST_VARIANCE) ** -0.5
        stream = self._stream
        views = []
        for numbers, view in zip((self._mean, inverse), given or (None, None), strict=True):
            made = NDArrayView(stream.m_sampleLayout, numbers, device, dataType=stream.m_elementType)
            if view is not None:
                view.CopyFrom(made)
            views.append(made if view is None else view)
        return tuple(views)
