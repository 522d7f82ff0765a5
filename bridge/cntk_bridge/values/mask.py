"""NDMask: which steps of a padded Value hold samples."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from cntk_bridge.values.arguments import checked
from cntk_bridge.values.device import CPU, DeviceDescriptor
from cntk_bridge.values.layout import Layout
from cntk_bridge.values.shape import INFERRED, NDShape


class MaskKind(IntEnum):
    """What a mask says about one time step.

    Attributes:
        Invalid: It is padding.
        Valid: It holds a sample.
        SequenceBegin: It holds the first sample of a new sequence.
    """

    Invalid = 0
    Valid = 1
    SequenceBegin = 2


class NDMask:
    """A MaskKind for each time step of each sequence of a padded Value.

    In Python, NumPy sees the shape reversed.

    Warning:
        A new mask is all Valid, which says that each sequence continues one from the previous minibatch.
        MarkSequenceBegin makes a sequence new.
    """

    __slots__ = ("_device", "_kinds")

    @checked
    def __init__(self, shape: Iterable[int], device: DeviceDescriptor = CPU) -> None:
        """A mask of shape [time steps x sequences] that is all Valid."""
        shape = NDShape(shape)
        if len(shape) > 2 or min(shape, default=0) < 0:
            raise ValueError(
                f"A mask has at most two axes, of known lengths, so it cannot have shape {shape}."
            )
        self._kinds = np.full(shape[::-1], MaskKind.Valid, np.uint8)
        self._device = device

    @staticmethod
    def over(kinds: NDArray[np.uint8], device: DeviceDescriptor = CPU) -> NDMask:
        mask = object.__new__(NDMask)
        mask._kinds, mask._device = kinds, device
        return mask

    @staticmethod
    def of(layout: Layout, dynamic_axes: int) -> NDMask:
        kinds = layout.cells().astype(np.uint8)
        begins = layout.lengths > 0
        if layout.continued is not None:
            begins &= ~layout.continued
        kinds[begins, :1] = MaskKind.SequenceBegin
        return NDMask.over(kinds.reshape(layout.dimensions(dynamic_axes)[::-1]))

    def mark_all_new(self) -> None:
        """Mark every sequence as new and without padding, which is what having no mask means."""
        self.Clear()
        self._kinds[(..., 0) if self._kinds.ndim else ...] = MaskKind.SequenceBegin

    def layout(self, sequences: int) -> Layout:
        """The sequences that the mask describes."""
        kinds = self._kinds.reshape(sequences, -1)
        valid = kinds != MaskKind.Invalid
        layout = Layout(valid.sum(1), kinds[:, 0] == MaskKind.Valid)
        if not valid[:, 0].all():
            raise ValueError(f"The mask leaves out the first step of sequence {valid[:, 0].argmin()}.")
        holes = (valid[:, 1:] > valid[:, :-1]).any(1)
        if holes.any():
            raise ValueError(
                f"The mask has a hole in sequence {holes.argmax()}: only its last steps can be invalid."
            )
        return layout

    @property
    def Shape(self) -> NDShape:
        """The steps, then the sequences."""
        return NDShape(self._kinds.shape[::-1])

    @property
    def Device(self) -> DeviceDescriptor:
        """The device that it was made for."""
        return self._device

    @property
    def MaskedCount(self) -> int:
        """The number of invalid steps."""
        return self._kinds.size - int(np.count_nonzero(self._kinds))

    @checked
    def InvalidateSection(self, sectionOffset: Iterable[int], sectionShape: Iterable[int]) -> None:
        """Mark a block as padding. Only the last time steps of a sequence can be padding.

        Args:
            sectionOffset: The block's first time step and first sequence.
            sectionShape: Its lengths. One that is inferred or left out reaches to the end.

        Raises:
            ValueError: The block is not within the mask.
        """
        self._mark(sectionOffset, sectionShape, MaskKind.Invalid)

    @checked
    def MarkSequenceBegin(self, offset: Iterable[int], sectionShape: Iterable[int] | None = None) -> None:
        """Mark a time step, or a block of them, as the first of a new sequence.

        Args:
            offset: The time step and the sequence.
            sectionShape: The block's lengths. By default it is one time step of one sequence.

        Raises:
            ValueError: The block is not within the mask.
        """
        one_step = [1] * len(self.Shape)
        self._mark(offset, one_step if sectionShape is None else sectionShape, MaskKind.SequenceBegin)

    def _mark(self, offset: Iterable[int], section: Iterable[int], kind: MaskKind) -> None:
        starts = [*map(operator.index, offset)]
        lengths = NDShape(section)
        shape = self.Shape
        if len(starts) > len(shape) or len(lengths) > len(shape):
            raise ValueError(
                f"The section at {starts} of shape {lengths} has more axes than the mask, {shape}."
            )
        block = []
        for start, length, limit in zip((*starts, 0, 0), (*lengths, INFERRED, INFERRED), shape, strict=False):
            end = limit if length == INFERRED else start + length
            if not 0 <= start <= end <= limit:
                raise ValueError(
                    f"The section at {starts} of shape {lengths} is not within the mask, {shape}."
                )
            block.append(slice(start, end))
        self._kinds[tuple(block[::-1])] = kind

    def Clear(self) -> None:
        """Make every step Valid."""
        self._kinds[...] = MaskKind.Valid

    @checked
    def DeepClone(self, device: DeviceDescriptor | None = None) -> NDMask:
        """A copy."""
        return NDMask.over(self._kinds.copy(), self._device if device is None else device)

    def Alias(self) -> NDMask:
        """Another mask on the same storage."""
        return NDMask.over(self._kinds, self._device)

    def CopyFrom(self, source: NDMask) -> None:
        """Overwrite this mask with one of the same shape."""
        if not isinstance(source, NDMask):
            raise TypeError(f"Expected an NDMask, not {type(source).__name__}.")
        if source.Shape != self.Shape:
            raise ValueError(f"Cannot copy a mask of shape {source.Shape} into one of shape {self.Shape}.")
        self._kinds[...] = source._kinds

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("A mask cannot become a NumPy array without a copy.")
        return np.array(self._kinds, dtype)

    def __repr__(self) -> str:
        return f"NDMask({self.Shape}, {self._device})"
