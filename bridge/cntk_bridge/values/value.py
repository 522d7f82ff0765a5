"""Value: a minibatch of data for one variable."""

from __future__ import annotations

from collections.abc import Iterable, Sized
from functools import lru_cache
from typing import Any, Protocol

import numpy as np
from numpy.typing import DTypeLike, NDArray

from cntk_bridge.values.device import DeviceDescriptor, checked
from cntk_bridge.values.layout import Layout
from cntk_bridge.values.mask import NDMask
from cntk_bridge.values.packing import Packed, Padded, Tight, packed
from cntk_bridge.values.shape import NDShape
from cntk_bridge.values.sparse import SparseData
from cntk_bridge.values.storage import Storage
from cntk_bridge.values.types import DataType, StorageFormat, type_of
from cntk_bridge.values.view import NDArrayView


class _Variable(Protocol):
    @property
    def Shape(self) -> NDShape: ...

    @property
    def DynamicAxes(self) -> Sized: ...


@lru_cache(maxsize=256, typed=True)
def _batch_shape(elements: int, *sample: int) -> NDShape:
    shape = NDShape(sample)
    size = shape.TotalSize
    if not elements or not size:
        raise ValueError(
            f"A batch cannot be empty: it has {elements} elements, for samples of shape {shape}."
        )
    if elements % size:
        raise ValueError(f"{elements} elements are not a whole number of samples of shape {shape}.")
    return NDShape((*shape, 1, elements // size))


class Value:
    """Samples in sequences. Its shape is a sample's, then the steps, then the sequences.

    Value(data) shares the storage of an NDArrayView.
    """

    __slots__ = ("_contents", "plain")

    def __init__(self, data: NDArrayView, mask: NDMask | None = None) -> None:
        if not isinstance(data, NDArrayView):
            raise TypeError(
                f"A Value is made from an NDArrayView, not {type(data).__name__}; see Value.CreateBatch."
            )
        plain = mask is None and not data.IsSparse
        self.plain: NDArrayView | None = data if plain else None
        self._contents: Tight | Padded | None = None if plain else Padded(data, mask)

    @staticmethod
    def from_packed(
        data: Any, sample_shape: NDShape, layout: Layout, dynamic_axes: int, device: DeviceDescriptor
    ) -> Value:
        """Takes over a flat array or SparseData, which holds the real samples."""
        value, storage = object.__new__(Value), Storage(data, device)
        if layout.regular and type(data) is not SparseData:
            shape = tuple.__new__(NDShape, sample_shape + layout.dimensions(dynamic_axes))
            value.plain, value._contents = NDArrayView.over(storage, shape), None
        else:
            view = NDArrayView.over(storage, tuple.__new__(NDShape, (*sample_shape, layout.samples)))
            value.plain, value._contents = None, Tight(view, layout, dynamic_axes)
        return value

    def packed(self, sample_shape: NDShape, dynamic_axes: int, variable: object) -> Packed:
        """The real samples, as a variable's axes divide them."""
        return packed(*self._held.split(sample_shape, dynamic_axes, variable))

    @property
    def _held(self) -> Tight | Padded:
        if self.plain is not None:
            return Padded(self.plain, None)
        if self._contents is None:
            raise ValueError("This Value has been erased.")
        return self._contents

    @staticmethod
    def CreateBatch(
        sampleShape: Iterable[int], batch: Any, *rest: Any, dataType: DataType | None = None, **named: Any
    ) -> Value:
        """A sequence of one step for each sample. The data is copied.

        CreateBatch(sampleShape, batch, device, readOnly=False)
        CreateBatch(sampleShape, dataBuffer, dataStart, dataSize, device, readOnly=False)
        """
        if not rest and "device" not in named:
            raise TypeError("Value.CreateBatch needs a device after the data.")
        make = _from_range if len(rest) > 2 or "dataSize" in named else _from_batch
        return make(sampleShape, batch, dataType or type_of(batch), *rest, **named)

    @property
    def Data(self) -> NDArrayView:
        """The data, shared."""
        if isinstance(held := self._held, Tight):
            held = self._contents = held.padded()
        return held.view

    @property
    def nbytes(self) -> int:
        return self._held.view.nbytes if self.IsValid else 0

    @property
    def Shape(self) -> NDShape:
        """A sample's dimensions, then the dynamic ones."""
        return self._held.shape

    @property
    def Device(self) -> DeviceDescriptor:
        """Where the data lives."""
        return self._held.view.Device

    @property
    def IsValid(self) -> bool:
        """False after `Erase`."""
        return self.plain is not None or self._contents is not None

    @property
    def IsSparse(self) -> bool:
        """Whether only the non-zero elements are stored."""
        return self._held.view.IsSparse

    @property
    def IsReadOnly(self) -> bool:
        """Whether writing is refused."""
        return self._held.view.IsReadOnly

    def GetDenseData(
        self, outputVariable: _Variable, *, dataType: DataType | None = None
    ) -> list[NDArray[Any]]:
        """A new, flat array for each sequence, as the variable's axes divide the data."""
        if dataType not in (None, self.DataType):
            raise TypeError(f"The Value holds {self.DataType.name} data, not {DataType(dataType).name}.")
        variable = getattr(outputVariable, "Output", outputVariable)
        if not hasattr(variable, "DynamicAxes"):
            raise TypeError(f"Expected a Variable or a Function, not {type(variable).__name__}.")
        _, layout, view = self._held.split(variable.Shape, len(variable.DynamicAxes), variable)
        return [x.ravel() for x in np.split(np.array(view), layout.starts[1:])]

    def DeepClone(self, readOnly: bool | None = None) -> Value:
        """A copy on the same device."""
        return Value(self.Data.DeepClone(None, readOnly))

    def Alias(self, readOnly: bool = False) -> Value:
        """Another Value on the same storage."""
        return Value(self.Data.Alias(readOnly))

    def CopyFrom(self, source: Value) -> None:
        """Overwrite the data with that of a Value of the same shape."""
        if not isinstance(source, Value):
            raise TypeError(f"Expected a Value, not {type(source).__name__}.")
        self.Data.CopyFrom(source.Data)

    def Erase(self) -> None:
        """Let go of the data. The Value cannot be used afterwards."""
        self.plain = self._contents = None

    def AsString(self) -> str:
        """The shape and the device."""
        return f"Value({self.Shape}, {self.Device})" if self.IsValid else "Value(erased)"

    __repr__ = AsString

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return self.Data.__array__(dtype, copy)

    def __dlpack__(self, **options: Any) -> Any:
        return self.Data.__dlpack__(**options)

    def __dlpack_device__(self) -> Any:
        return self.Data.__dlpack_device__()

    # Last, as from here on these two names mean the properties.
    @property
    def DataType(self) -> DataType:
        """The type of the elements."""
        return self._held.view.DataType

    @property
    def StorageFormat(self) -> StorageFormat:
        """Dense or sparse."""
        return self._held.view.StorageFormat


def _from_batch(
    shape: Iterable[int], batch: Any, data_type: DataType, device: DeviceDescriptor, readOnly: bool = False
) -> Value:
    storage = Storage.copy_of(batch, data_type, checked(device))
    return Value(NDArrayView.over(storage, _batch_shape(storage.array.size, *shape), readOnly))


def _from_range(
    shape: Iterable[int],
    buffer: Any,
    data_type: DataType,
    dataStart: int,
    dataSize: int,
    device: DeviceDescriptor,
    readOnly: bool = False,
) -> Value:
    flat = buffer.reshape(-1) if hasattr(buffer, "reshape") else buffer
    if dataStart < 0 or dataSize < 0 or dataStart + dataSize > len(flat):
        raise ValueError(f"{dataSize} elements from {dataStart} on are not within a buffer of {len(flat)}.")
    return _from_batch(shape, flat[dataStart : dataStart + dataSize], data_type, device, readOnly)
