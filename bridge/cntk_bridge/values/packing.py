"""The two forms of a Value's contents: real samples only, or CNTK's padded block with a mask."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cntk_bridge.values.layout import Layout, split_shape
from cntk_bridge.values.mask import NDMask
from cntk_bridge.values.shape import NDShape
from cntk_bridge.values.sparse import SparseData
from cntk_bridge.values.storage import Storage
from cntk_bridge.values.view import NDArrayView

Split = tuple[NDShape, Layout, NDArrayView]  # as Packed, but with sparse data in a view too


class Packed(NamedTuple):
    """What a variable is fed: the shape of a sample, and the real samples sequence after sequence."""

    shape: NDShape
    layout: Layout
    data: NDArrayView | SparseData


class Unpadded(NamedTuple):
    """Samples without padding, one sequence after another. The view's last axis counts them."""

    view: NDArrayView
    layout: Layout
    dynamic_axes: int

    @property
    def shape(self) -> NDShape:
        return tuple.__new__(NDShape, self.view.Shape[:-1] + self.layout.dimensions(self.dynamic_axes))

    def split(self, sample: NDShape, dynamic_axes: int, variable: object) -> Split:
        sample, block = split_shape(self.shape, sample, dynamic_axes, variable)
        if self.layout.regular:
            return sample, block, self.view.AsShape((*sample, block.samples))
        _check_block(self.layout.dimensions(2), block, variable)
        return sample, self.layout, self.view.AsShape((*sample, self.layout.samples))

    def padded(self) -> Padded:
        layout = self.layout
        if layout.ragged:
            view = spread(self.view, layout.cells().ravel()).AsShape(self.shape)
        else:
            view = self.view.AsShape(self.shape)
        if not layout.masked:
            return Padded(view, None, None if layout.regular else layout)
        return Padded(view, NDMask.of(layout, self.dynamic_axes), layout)


class Padded(NamedTuple):
    """Sequences padded to the longest, and their mask. The program can change both, so each use reads them.

    `origin` is the layout that they were made from. It has what a mask cannot say, such as lanes, and is
    valid until the mask is changed.
    """

    view: NDArrayView
    mask: NDMask | None
    origin: Layout | None = None

    @property
    def shape(self) -> NDShape:
        return self.view.Shape

    @property
    def is_plain(self) -> bool:
        """Whether a dense view says all that there is to say."""
        return self.mask is None and self.origin is None and not self.view.IsSparse

    def split(self, sample: NDShape, dynamic_axes: int, variable: object) -> Split:
        sample, block = split_shape(self.shape, sample, dynamic_axes, variable)
        view = self.view.AsShape((*sample, block.samples))
        layout = self.origin or block
        if self.mask is None:
            if self.origin:
                _check_block(layout.dimensions(2), block, variable)
            return sample, layout, view
        _check_block(self.mask.Shape, block, variable)
        if not self._unchanged(self.mask):
            layout = self.mask.layout(block.sequences)
        if layout.samples != block.samples:
            view = select(view, np.asarray(self.mask, bool).ravel())
        return sample, layout, view

    def overwritten(self, source: Padded) -> Padded:
        """Copies in place where possible, so that aliases see the new data."""
        self.view.CopyFrom(source.view)
        mask = self.mask
        if source.mask is None:
            if mask:
                mask.mark_all_new()
        elif mask and mask.Shape == source.mask.Shape:
            mask.CopyFrom(source.mask)
        else:
            mask = source.mask.DeepClone()
        return Padded(self.view, mask, source.origin)

    def _unchanged(self, mask: NDMask) -> bool:
        return self.origin is not None and np.array_equal(mask, NDMask.of(self.origin, len(mask.Shape)))


def _check_block(dimensions: tuple[int, ...], block: Layout, variable: object) -> None:
    """The axes that the variable takes as dynamic must be those that a mask or a layout describes."""
    if math.prod(dimensions) != block.samples or dimensions[1:] not in ((), (block.sequences,)):
        raise ValueError(
            f"The Value's steps and sequences are {NDShape(dimensions)}, "
            f"but the shape of {variable} leaves {NDShape(block.dimensions(2))} for them."
        )


def select(view: NDArrayView, kept: NDArray[np.bool_]) -> NDArrayView:
    """A copy of the marked positions of the last axis."""
    count = int(np.count_nonzero(kept))
    if view.IsSparse:
        sparse = columns_of(view)
        return _like(view, sparse.select(kept.repeat(sparse.columns // kept.size)), count)
    return _like(view, view.host.reshape(kept.size, -1).compress(kept, 0).ravel(), count)


def spread(view: NDArrayView, kept: NDArray[np.bool_]) -> NDArrayView:
    """The reverse of `select`, with zeros where there is no mark."""
    if view.IsSparse:
        sparse = columns_of(view)
        return _like(view, sparse.spread(kept.repeat(sparse.columns // view.Shape[-1])), kept.size)
    samples = view.host.reshape(view.Shape[-1], -1)
    block = np.zeros((kept.size, samples.shape[1]), samples.dtype)
    block[kept] = samples
    return _like(view, block.ravel(), kept.size)


def columns_of(view: NDArrayView) -> SparseData:
    """The non-zero elements of packed samples. A sample without axes is a column of its own."""
    return (view if len(view.Shape) > 1 else view.AsShape((1, *view.Shape))).sparse


def _like(view: NDArrayView, data: object, count: int) -> NDArrayView:
    return NDArrayView.over(Storage(data, view.Device), NDShape((*view.Shape[:-1], count)), view.IsReadOnly)
