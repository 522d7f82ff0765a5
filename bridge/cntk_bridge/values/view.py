"""NDArrayView: a shaped window on storage."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable
from enum import Enum
from numbers import Integral, Real
from typing import Any, overload

import numpy as np
from numpy.typing import DTypeLike, NDArray

from cntk_bridge.backends.base import Array
from cntk_bridge.values.arguments import check, checked
from cntk_bridge.values.arrays import ArrayData, whole_numbers
from cntk_bridge.values.device import CPU, DeviceDescriptor, checked_device, or_default
from cntk_bridge.values.half import float16
from cntk_bridge.values.random import streams
from cntk_bridge.values.shape import NDShape
from cntk_bridge.values.sparse import SparseData
from cntk_bridge.values.storage import Storage
from cntk_bridge.values.types import DataType, StorageFormat, as_flag, dtype_name, type_of

_FLAGS = (bool, np.bool_)
_REALS = (np.dtype(np.float32), np.dtype(np.float64))
_LARGEST_UNALIGNED = 4096


class NDArrayView:
    """An array on a device, dense or sparse, with its elements in column-major order.

    In Python, NumPy and DLPack see it in row-major order, with the shape reversed.
    """

    __slots__ = ("_offset", "_read_only", "_shape", "storage")
    storage: Storage
    _shape: NDShape
    _offset: int
    _read_only: bool

    @overload
    def __init__(
        self,
        viewShape: Iterable[int],
        dataBuffer: ArrayData,
        device: DeviceDescriptor,
        /,
        readOnly: bool = False,
        *,
        dataType: DataType | None = None,
    ) -> None: ...

    @overload
    def __init__(
        self,
        viewShape: Iterable[int],
        dataBuffer: ArrayData,
        numBufferElements: int,
        device: DeviceDescriptor,
        /,
        readOnly: bool = False,
        *,
        dataType: DataType | None = None,
    ) -> None: ...

    @overload
    def __init__(self, dataType: DataType, viewShape: Iterable[int], device: DeviceDescriptor, /) -> None: ...

    @overload
    def __init__(
        self,
        dataType: DataType,
        storageType: StorageFormat,
        viewShape: Iterable[int],
        device: DeviceDescriptor,
        /,
    ) -> None: ...

    @overload
    def __init__(
        self,
        viewShape: Iterable[int],
        colStarts: ArrayData,
        rowIndices: ArrayData,
        nonZeroValues: ArrayData,
        device: DeviceDescriptor,
        /,
        readOnly: bool = False,
        *,
        dataType: DataType | None = None,
    ) -> None: ...

    @overload
    def __init__(
        self,
        viewShape: Iterable[int],
        colStarts: ArrayData,
        rowIndices: ArrayData,
        nonZeroValues: ArrayData,
        numNonZeroValues: int,
        device: DeviceDescriptor,
        /,
        readOnly: bool = False,
        *,
        dataType: DataType | None = None,
    ) -> None: ...

    def __init__(self, *arguments: Any, readOnly: Any = False, dataType: Any = None) -> None:
        """A view of zeros, of dense data, or of compressed sparse columns that run along axis 0.

        Args:
            dataBuffer: The elements, in column-major order. It may be longer than the shape needs.
            numBufferElements: How many elements of the buffer may be used.
            colStarts: Where each column begins in `rowIndices` and `nonZeroValues`, and then where the last
                one ends.
            rowIndices, nonZeroValues: The row and the value of each non-zero element.
            numNonZeroValues: How many of those to use. By default all are.

        Raises:
            ValueError: There is too little data for the shape, or the sparse columns are malformed.

        Warning:
            A dense .NET array on the CPU is borrowed, as in CNTK: writing to either the array or the view
            changes both. Any other data is copied.
        """
        if arguments and isinstance(arguments[-1], _FLAGS):
            readOnly, arguments = bool(arguments[-1]), arguments[:-1]
        if len(arguments) == 3 and dataType is None and type(readOnly) is bool:
            # Programs make a view of each sample. Such small arrays gain nothing from being aligned.
            dimensions, data, device = arguments
            if (
                type(data) is np.ndarray
                and data.dtype in _REALS
                and data.size <= _LARGEST_UNALIGNED
                and type(device) is DeviceDescriptor
                and type(dimensions) in (NDShape, list, tuple)
            ):
                shape = dimensions if type(dimensions) is NDShape else NDShape(dimensions)
                if math.prod(shape) == data.size and (not shape or min(shape) > 0):
                    self.storage = Storage(data.flatten(), device)
                    self._shape, self._offset, self._read_only = shape, 0, readOnly
                    return
        readOnly = as_flag("readOnly", readOnly)
        if dataType is not None and not isinstance(dataType, DataType):
            raise TypeError(f"dataType must be a DataType or None, not {dataType!r}.")
        match arguments:
            case (DataType() as kind, dimensions, device):
                shape = NDShape.CreateNDShape(dimensions)
                storage = _zeros(shape, kind, StorageFormat.Dense, checked_device(device))
            case (DataType() as kind, StorageFormat() as storage_format, dimensions, device):
                shape = NDShape.CreateNDShape(dimensions)
                storage = _zeros(shape, kind, storage_format, checked_device(device))
            case (dimensions, data, *count, device) if len(count) < 2:
                shape = NDShape.CreateNDShape(dimensions)
                storage = _dense(shape, data, dataType, checked_device(device), *map(_count, count))
                if isinstance(data, Storage) and storage is not data:
                    readOnly = False  # in C#, the copy that a GPU gets is writable whatever was asked
            case (dimensions, starts, rows, data, *count, device) if len(count) < 2:
                shape = NDShape.CreateNDShape(dimensions)
                columns = _csc(shape, starts, rows, data, dataType or type_of(data), *map(_count, count))
                storage = Storage(columns, checked_device(device))
            case _:
                raise TypeError(f"No NDArrayView constructor takes these {len(arguments)} arguments.")
        self.storage = storage
        self._shape = shape
        self._offset = 0
        self._read_only = readOnly

    @staticmethod
    def over(storage: Storage, shape: NDShape, read_only: bool = False, offset: int = 0) -> NDArrayView:
        """A view of existing storage, without any check."""
        view = object.__new__(NDArrayView)
        view.storage = storage
        view._shape = shape
        view._offset = offset
        view._read_only = read_only
        return view

    @staticmethod
    @checked
    def RandomUniform(
        shape: Iterable[int],
        rangeBegin: float,
        rangeEnd: float,
        seed: int,
        device: DeviceDescriptor | None,
        *,
        dataType: DataType = DataType.Float,
    ) -> NDArrayView:
        """Uniform values from `rangeBegin` to `rangeEnd`. They are the ones that CNTK draws for this seed."""
        shape = NDShape(shape)
        values = streams.uniform(shape.TotalSize, rangeBegin, rangeEnd, seed, dataType)
        return NDArrayView.over(Storage(values, or_default(device)), shape)

    @staticmethod
    @checked
    def RandomNormal(
        shape: Iterable[int],
        mean: float,
        stdDev: float,
        seed: int,
        device: DeviceDescriptor | None,
        *,
        dataType: DataType = DataType.Float,
    ) -> NDArrayView:
        """Normally distributed values. They are the ones that CNTK draws for this seed."""
        shape = NDShape(shape)
        values = streams.normal(shape.TotalSize, mean, stdDev, seed, dataType)
        return NDArrayView.over(Storage(values, or_default(device)), shape)

    @property
    def flat(self) -> Array:
        """The elements, shared, wherever they are now; of a sparse view, a dense copy."""
        array = self.storage.array
        size = math.prod(self._shape)
        if type(array) is SparseData:
            return self.sparse.dense()
        return array if array.size == size else array[self._offset : self._offset + size]

    @property
    def sparse(self) -> SparseData:
        """The non-zero elements, in columns along axis 0."""
        data = self.storage.array
        height, columns = _matrix(self._shape)
        if not isinstance(data, SparseData):
            return SparseData.from_dense(height, self.host)
        # With columns of this height, the view is a run of whole columns of the storage.
        unit = math.gcd(data.height, self._offset, height * columns)
        return data.with_height(unit).part(self._offset // unit, height * columns // unit).with_height(height)

    @property
    def host(self) -> NDArray[Any]:
        """`flat` in host memory, to be read only."""
        return self.storage.backend.to_host(self.flat)

    @property
    def nbytes(self) -> int:
        array = self.storage.array
        size: int = (
            array.nbytes if type(array) is SparseData else array.dtype.itemsize * math.prod(self._shape)
        )
        return size

    @property
    def Shape(self) -> NDShape:
        """The dimensions."""
        return self._shape

    @property
    def Device(self) -> DeviceDescriptor:
        """Where the data lives."""
        return self.storage.device

    @property
    def IsSparse(self) -> bool:
        """Whether only the non-zero elements are stored."""
        return isinstance(self.storage.array, SparseData)

    @property
    def IsReadOnly(self) -> bool:
        """Whether writing through this view is refused."""
        return self._read_only

    def SetValue(self, value: float | float16) -> None:
        """Set every element to one number.

        Raises:
            ValueError: The view is sparse or read-only.
        """
        if not isinstance(value, Real) or isinstance(value, bool | Enum):
            raise TypeError(f"SetValue takes a number, not {value!r}; CopyFrom takes a view.")
        if self.IsSparse:
            raise ValueError(f"{self} is sparse, so it cannot be filled with a number.")
        self._assign(value)

    def CopyFrom(self, source: NDArrayView) -> None:
        """Overwrite the elements with those of another view, which may be dense or sparse and on any device.

        Raises:
            ValueError: The shapes or the types differ, or this view is read-only.
        """
        if not isinstance(source, NDArrayView):
            raise TypeError(f"Expected an NDArrayView, not {type(source).__name__}.")
        both_scalar = source.Shape.TotalSize == self._shape.TotalSize == 1
        if (source.Shape != self._shape and not both_scalar) or source.DataType != self.DataType:
            raise ValueError(
                f"Cannot copy {source.DataType.name} data of shape {source.Shape} "
                f"into {self.DataType.name} data of shape {self._shape}."
            )
        if not self.IsSparse:
            self._assign(source.flat)
            return
        storage = self._writable()
        size = self._shape.TotalSize
        if size == storage.array.height * storage.array.columns:
            storage.array = source.sparse
            return
        # With columns of this height, the view is a run of whole columns, which can be swapped for others.
        unit = math.gcd(storage.array.height, self._offset, size)
        whole = storage.array.with_height(unit)
        first = self._offset // unit
        end = first + size // unit
        before = whole.part(0, first)
        after = whole.part(end, whole.columns - end)
        storage.array = SparseData.join([before, source.sparse.with_height(unit), after])

    def _assign(self, source: Array | float) -> None:
        self._writable().backend.assign(self.flat, source)
        self.storage.version += 1

    def _writable(self) -> Storage:
        if self._read_only:
            raise ValueError(f"{self} is read-only.")
        return self.storage

    @overload
    def DeepClone(
        self, device: DeviceDescriptor | None = None, readOnly: bool | None = None
    ) -> NDArrayView: ...

    @overload
    def DeepClone(self, readOnly: bool, /) -> NDArrayView: ...

    def DeepClone(
        self, device: DeviceDescriptor | bool | None = None, readOnly: bool | None = None
    ) -> NDArrayView:
        """A copy with storage of its own.

        Args:
            device: Where the copy is. By default it is on this view's device.
            readOnly: By default the copy is writable if a device is given, and otherwise is as this view is.
        """
        if readOnly is not None and type(readOnly) is not bool:
            check(NDArrayView.DeepClone, self, device, readOnly)
        if isinstance(device, bool) and readOnly is None:
            device, readOnly = None, device
        if readOnly is None:
            readOnly = self._read_only and device is None
        device = self.Device if device is None else checked_device(device)
        if self.IsSparse:
            return NDArrayView.over(Storage(self.sparse, device), self._shape, readOnly)
        storage = Storage.allocate(self.flat.size, self.DataType, device)
        storage.backend.assign(storage.array, self.flat)
        return NDArrayView.over(storage, self._shape, readOnly)

    def Alias(self, readOnly: bool = False) -> NDArrayView:
        """Another view of the same storage."""
        if type(readOnly) is not bool:
            check(NDArrayView.Alias, self, readOnly)
        return NDArrayView.over(self.storage, self._shape, readOnly or self._read_only, self._offset)

    def AsShape(self, newShape: Iterable[int]) -> NDArrayView:
        """A view of the same storage with another shape.

        Raises:
            ValueError: The number of elements differs.
        """
        shape = NDShape.CreateNDShape(newShape)
        if shape.TotalSize != self._shape.TotalSize:
            raise ValueError(f"Shapes {self._shape} and {shape} differ in size.")
        return NDArrayView.over(self.storage, shape, self._read_only, self._offset)

    @checked
    def SliceView(
        self, startOffset: Iterable[int], extent: Iterable[int], readOnly: bool = False
    ) -> NDArrayView:
        """A view of a contiguous part of the same storage.

        Args:
            startOffset: Where the part begins, on every axis.
            extent: Its lengths. An inferred dimension reaches to the end. The axes that are left out are
                taken at their offset, and dropped.

        Raises:
            ValueError: The part is not within the view, or is not contiguous in memory.
        """
        starts, lengths = ([*map(operator.index, x)] for x in (startOffset, extent))
        shape = self._shape
        if len(starts) != len(shape) or len(lengths) > len(shape):
            raise ValueError(
                f"A slice of shape {shape} needs {len(shape)} offsets and at most as many extents."
            )
        lengths = [
            shape[i] - starts[i] if n == NDShape.InferredDimension else n for i, n in enumerate(lengths)
        ]
        offset = 0
        stride = 1
        partial = False  # whether an earlier axis is not taken whole
        for start, length, limit in zip(starts, lengths + [1] * len(shape), shape, strict=False):
            if start < 0 or length < 1 or start + length > limit:
                raise ValueError(f"The slice at {starts} of extent {lengths} is not within shape {shape}.")
            if partial and length > 1:
                raise ValueError(
                    f"The slice at {starts} of extent {lengths} is not contiguous in shape {shape}."
                )
            offset += start * stride
            stride *= limit
            partial = partial or length < limit
        return NDArrayView.over(
            self.storage, NDShape(lengths), readOnly or self._read_only, self._offset + offset
        )

    def ChangeDevice(self, device: DeviceDescriptor) -> None:
        """Move the storage, for all the views that share it."""
        self.storage.move(checked_device(device))

    def AsString(self) -> str:
        """The shape and the device."""
        return f"NDArrayView({self._shape}, {self.Device})"

    __repr__ = AsString

    def __reduce__(self) -> tuple[Any, ...]:
        return NDArrayView.over, (self.storage, self._shape, self._read_only, self._offset)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        on_gpu = self.storage.device.hardware is not CPU
        if copy is False and (on_gpu or self.IsSparse):
            raise ValueError(f"{self} cannot become a NumPy array without a copy.")
        shared = not (copy or on_gpu or self._read_only or self.IsSparse)
        array = (self.storage.lend(self.host) if shared else self.host).reshape(self._shape[::-1])
        if self._read_only:
            array.flags.writeable = False
        # Data that still waits on the host is copied too, so that a GPU's view never shares.
        return np.array(
            array, dtype, copy=True if on_gpu and isinstance(self.storage.array, np.ndarray) else copy
        )

    def _native(self) -> Array:
        if self.IsSparse:
            raise BufferError(f"{self} is sparse, and DLPack has only dense arrays.")
        self.storage.settle(self.Device)
        return np.asarray(self) if isinstance(self.flat, np.ndarray) else self.flat.reshape(self._shape[::-1])

    def __dlpack__(self, **options: Any) -> Any:
        return self._native().__dlpack__(**options)

    def __dlpack_device__(self) -> Any:
        return self._native().__dlpack_device__()

    # These come last because they hide the classes of the same names from the annotations below them.
    @property
    def DataType(self) -> DataType:
        """The type of the elements."""
        return type_of(self.storage.array)

    @property
    def StorageFormat(self) -> StorageFormat:
        """Dense or sparse."""
        return StorageFormat.SparseCSC if self.IsSparse else StorageFormat.Dense


def _matrix(shape: NDShape) -> tuple[int, int]:
    """The height and the number of columns of sparse data of this shape."""
    height = shape[0] if shape else 1
    return height, shape.TotalSize // max(height, 1)


def _count(count: object) -> int:
    if not isinstance(count, Integral) or isinstance(count, bool | Enum):
        raise TypeError(f"The number of elements must be an integer, not {count!r}.")
    return int(count)


def _zeros(
    shape: NDShape, kind: DataType, storage_format: StorageFormat, device: DeviceDescriptor
) -> Storage:
    if storage_format == StorageFormat.SparseBlockCol:
        raise NotImplementedError("StorageFormat.SparseBlockCol is not supported; use SparseCSC.")
    if storage_format == StorageFormat.SparseCSC:
        return Storage(SparseData.zeros(*_matrix(shape), dtype_name(kind)), device)
    storage = Storage.allocate(shape.TotalSize, kind, device)
    storage.backend.assign(storage.array, 0)
    return storage


def _dense(
    shape: NDShape, data: Any, kind: DataType | None, device: DeviceDescriptor, *count: int
) -> Storage:
    """A .NET array arrives as a borrowed Storage."""
    if isinstance(data, Storage) and device is CPU:
        storage = data
    else:
        numbers = data.array[: shape.TotalSize] if isinstance(data, Storage) else data
        storage = Storage.copy_of(numbers, kind or type_of(numbers), device, aligned=True)
    size = shape.TotalSize
    available = min([storage.array.size, *count])
    if available < size:
        raise ValueError(f"Shape {shape} needs {size} elements, but the data has {available}.")
    return storage


def _csc(
    shape: NDShape, starts: Any, rows: Any, data: Any, kind: DataType, count: int | None = None
) -> SparseData:
    rows = whole_numbers(rows, "rowIndices")
    values = Storage.copy_of(data, kind, CPU).array
    if count is not None and not 0 <= count <= min(rows.size, values.size):
        raise ValueError(
            f"numNonZeroValues is {count}, with {rows.size} rowIndices and {values.size} nonZeroValues."
        )
    return SparseData.from_csc(*_matrix(shape), starts, rows[:count], values[:count])
