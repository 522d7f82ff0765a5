"""Value: a minibatch of data for one variable."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any, ClassVar, overload

import numpy as np
from numpy.typing import DTypeLike, NDArray

from cntk_bridge.values import creation, extraction, packing
from cntk_bridge.values.arguments import checked
from cntk_bridge.values.arrays import ArrayData, Joined, real_numbers
from cntk_bridge.values.device import CPU, DeviceDescriptor, checked_device
from cntk_bridge.values.layout import Layout, Numbers, divided_shape, fitted_sample
from cntk_bridge.values.mask import NDMask
from cntk_bridge.values.mblayout import MBLayout
from cntk_bridge.values.packing import Packed, Padded, Unpadded
from cntk_bridge.values.shape import NDShape
from cntk_bridge.values.sparse import ONE_HOT_SKIP, SparseData
from cntk_bridge.values.storage import Storage
from cntk_bridge.values.types import DataType, StorageFormat, as_flag, is_list, type_of
from cntk_bridge.values.view import NDArrayView

if TYPE_CHECKING:
    from cntk_bridge.api.function import Function
    from cntk_bridge.api.variable import Variable

# Hot paths make Values and shapes with these, which skip the constructors' checks.
_new = object.__new__
_tuple = tuple.__new__
_FLOAT, _DOUBLE = np.dtype(np.float32), np.dtype(np.float64)
# The arrays that need no conversion, by the dataType that is asked for.
_READY = {None: _FLOAT, DataType.Float: _FLOAT, DataType.Double: _DOUBLE}


class Value:
    """A minibatch of data for one variable: sequences of samples, dense or sparse.

    Its shape is a sample's, then the time steps, then the sequences. Make one with CreateBatch,
    CreateSequence or CreateBatchOfSequences, and read one with GetDenseData.
    """

    OneHotSkip: ClassVar[int] = ONE_HOT_SKIP

    # The data is in exactly one of three attributes:
    # - `plain` is the view of dense, new sequences of equal length.
    # - `bare` is the same data as (host array, shape, device, read-only). Most Values are used once and
    #   dropped, so the view is made only when `plain` is first read.
    # - `_contents` holds anything else: sparse data, or sequences that differ in length or are continued.
    bare: tuple[NDArray[Any], NDShape, DeviceDescriptor, bool] | None = None
    _contents: Unpadded | Padded | None = None
    _axes = 2  # how many of the last axes are dynamic, when no variable is there to say
    _mb_layout: MBLayout | None = None
    # CNTK calls a Value from a reader or from a graph "packed". A variable takes the samples and sequences of
    # such a Value as they are, but divides any other by its shape. This is a packed Value's number of dynamic
    # axes. It becomes 0 when the program looks at the data, which in CNTK unpacks it.
    packed_axes = 0
    _was_packed = False

    def __init__(self, data: NDArrayView, mask: NDMask | None = None) -> None:
        """A Value that shares the storage of a view and of a mask.

        Args:
            data: The samples, with each sequence padded to the longest.
            mask: Which time steps are padding, and which begin a sequence. Without one, all sequences are new
                and have no padding.

        Raises:
            ValueError: The data's shape does not end in the mask's.
        """
        if not isinstance(data, NDArrayView):
            raise TypeError(
                f"A Value is made from an NDArrayView, not {type(data).__name__}; see Value.CreateBatch."
            )
        self._axes = min(2, max(len(data.Shape) - 1, 0))
        if mask is not None:
            if not isinstance(mask, NDMask):
                raise TypeError(f"Expected an NDMask, not {type(mask).__name__}.")
            self._axes = len(mask.Shape)
            if data.Shape[max(len(data.Shape) - self._axes, 0) :] != mask.Shape:
                raise ValueError(
                    f"Data of shape {data.Shape} does not end in the mask's shape, {mask.Shape}."
                )
        self._hold(Padded(data, mask))

    @cached_property
    def plain(self) -> NDArrayView | None:
        if bare := self.bare:
            array, shape, device, read_only = bare
            storage = Storage(array, device)
            storage.loans = 1  # NumPy may have the array already
            vars(self).setdefault("plain", NDArrayView.over(storage, shape, read_only))
            self.bare = None
        view: NDArrayView = vars(self)["plain"]  # if two threads race, both get the first one's view
        return view

    def _hold(self, contents: Unpadded | Padded) -> None:
        if isinstance(contents, Unpadded) and contents.layout.regular and not contents.view.IsSparse:
            contents = contents.padded()
        if isinstance(contents, Padded) and contents.is_plain:
            self.plain, self._contents = contents.view, None
        else:
            self._contents, self.plain = contents, None

    @staticmethod
    def _of(contents: Unpadded | Padded, axes: int = 2, mb_layout: MBLayout | None = None) -> Value:
        value = _new(Value)
        value._hold(contents)
        value._axes, value._mb_layout = axes, mb_layout
        return value

    @staticmethod
    def from_packed(
        data: Any,
        sample_shape: NDShape,
        layout: Layout | MBLayout,
        dynamic_axes: int,
        device: DeviceDescriptor,
    ) -> Value:
        """Takes over a flat array or SparseData, which holds the real samples."""
        if not isinstance(layout, MBLayout):
            return Value.wrapper(sample_shape, layout, dynamic_axes, device)(data)
        value = Value.from_packed(data, sample_shape, layout.packing, dynamic_axes, device)
        value._mb_layout = layout
        return value

    @staticmethod
    def wrapper(
        sample_shape: NDShape, layout: Layout, dynamic_axes: int, device: DeviceDescriptor
    ) -> Callable[[Any], Value]:
        """A function that does `from_packed` quickly, for many minibatches of one shape and layout."""
        shape = _tuple(NDShape, sample_shape + layout.dimensions(dynamic_axes))
        regular = layout.regular

        def wrap(data: Any) -> Value:
            value = _new(Value)
            value._axes = value.packed_axes = dynamic_axes
            value.nbytes = data.nbytes
            if regular and type(data) is np.ndarray:
                value.bare = data, shape, device, False
            elif regular and type(data) is not SparseData:
                value.plain = NDArrayView.over(Storage(data, device), shape)
            else:
                view = NDArrayView.over(
                    Storage(data, device), _tuple(NDShape, (*sample_shape, layout.samples))
                )
                value.plain, value._contents = None, Unpadded(view, layout, dynamic_axes)
            return value

        return wrap

    @overload
    @staticmethod
    def CreateBatch(
        sampleShape: Iterable[int] | int,
        batch: ArrayData,
        device: DeviceDescriptor,
        readOnly: bool = False,
        *,
        dataType: DataType | None = None,
    ) -> Value: ...

    @overload
    @staticmethod
    def CreateBatch(
        sampleShape: Iterable[int] | int,
        batch: ArrayData,
        dataStart: int,
        dataSize: int,
        device: DeviceDescriptor,
        readOnly: bool = False,
        *,
        dataType: DataType | None = None,
    ) -> Value: ...

    @staticmethod
    def CreateBatch(
        sampleShape: Iterable[int] | int,
        batch: Any,
        *rest: Any,
        dataType: DataType | None = None,
        **named: Any,
    ) -> Value:
        """A batch of samples, each of which is a sequence of one time step. The data is copied.

        In Python, the data is Double if it is an array of float64, and otherwise Float, unless `dataType`
        says which.

        Args:
            sampleShape: The shape of one sample. A single number is the dimension of one-hot samples, and the
                data is then their indices.
            batch: The samples, one after another, each in column-major order. The index OneHotSkip gives a
                sample of zeros.
            dataStart, dataSize: The part of the data to use, counted in elements.

        Raises:
            ValueError: The data is empty or is not a whole number of samples, or an index is out of range.
        """
        # The usual call ends in `device` or `device, readOnly`. Any other is turned into that one.
        count = len(rest)
        if named or not 0 < count < 3 or not isinstance(device := rest[0], DeviceDescriptor):
            if count > 2 or "dataSize" in named:
                return Value.CreateBatch(sampleShape, *_in_range(batch, *rest, **named), dataType=dataType)
            return Value.CreateBatch(
                sampleShape, batch, *_device_and_read_only("CreateBatch", *rest, **named), dataType=dataType
            )
        read_only = count == 2 and rest[1] is not False and as_flag("readOnly", rest[1])
        if type(sampleShape) is not NDShape and type(sampleShape) is not list:
            if creation.is_dimension(sampleShape):
                kind = dataType or DataType.Float
                return Value._of(creation.one_hot_batch(sampleShape, batch, kind, device, read_only))
            sampleShape = NDShape(sampleShape)
        value = _new(Value)
        if type(batch) is np.ndarray and batch.dtype is _READY.get(dataType):
            array = batch.flatten()
            value.bare = array, _batch_shape(array.size, *sampleShape), device, read_only
        else:
            storage = Storage.copy_of(batch, dataType or type_of(batch), device)
            array = storage.array
            value.plain = NDArrayView.over(storage, _batch_shape(array.size, *sampleShape), read_only)
        value.nbytes = array.nbytes
        return value

    @overload
    @staticmethod
    def CreateSequence(
        sampleShape: Iterable[int] | int,
        sequence: ArrayData,
        device: DeviceDescriptor,
        readOnly: bool = False,
        *,
        dataType: DataType | None = None,
        sequenceStartFlag: bool = True,
    ) -> Value: ...

    @overload
    @staticmethod
    def CreateSequence(
        sampleShape: Iterable[int] | int,
        sequence: ArrayData,
        sequenceStartFlag: bool,
        device: DeviceDescriptor,
        readOnly: bool = False,
        *,
        dataType: DataType | None = None,
    ) -> Value: ...

    @overload
    @staticmethod
    def CreateSequence(
        sampleShape: Iterable[int] | int,
        sequenceLength: int,
        colStarts: ArrayData,
        rowIndices: ArrayData,
        nonZeroValues: ArrayData,
        /,
        device: DeviceDescriptor,
        readOnly: bool = False,
        *,
        dataType: DataType | None = None,
        sequenceStartFlag: bool = True,
    ) -> Value: ...

    @overload
    @staticmethod
    def CreateSequence(
        sampleShape: Iterable[int] | int,
        sequenceLength: int,
        colStarts: ArrayData,
        rowIndices: ArrayData,
        nonZeroValues: ArrayData,
        /,
        sequenceStartFlag: bool,
        device: DeviceDescriptor,
        readOnly: bool = False,
        *,
        dataType: DataType | None = None,
    ) -> Value: ...

    @staticmethod
    def CreateSequence(
        sampleShape: Iterable[int] | int,
        sequence: Any,
        *rest: Any,
        dataType: DataType | None = None,
        **named: Any,
    ) -> Value:
        """One sequence, from dense samples, one-hot indices or compressed sparse columns. The data is copied.

        In Python, the data is Double if it is an array of float64, and otherwise Float, unless `dataType`
        says which.

        Args:
            sampleShape: The shape of one sample. A single number is the dimension of one-hot samples, and the
                data is then their indices.
            sequence: The samples, one after another, each in column-major order.
            sequenceLength: The number of samples in the sparse columns.
            colStarts: Where each column begins in `rowIndices` and `nonZeroValues`, and then where the last
                one ends.
            rowIndices, nonZeroValues: The row and the value of each non-zero element.
            sequenceStartFlag: False if the sequence continues the one in the previous minibatch.

        Raises:
            ValueError: The data is empty or is not a whole number of samples, or an index is out of range.
        """
        sparse = creation.is_dimension(sequence) and len(rest) > 2
        parts = rest[:3] if sparse else ()
        rest = rest[len(parts) :]
        flag, rest = _start_flags(rest, named, "sequenceStartFlag", True)
        if not isinstance(flag, (bool, np.bool_)):
            raise TypeError(f"sequenceStartFlag must be true or false, not {flag!r}.")
        flags = () if flag else (False,)
        place = _device_and_read_only("CreateSequence", *rest, **named)
        if sparse:
            return Value._of(creation.csc(sampleShape, sequence, parts, flags, dataType, *place))
        data = real_numbers(sequence, "The sequence")
        make = creation.one_hot if creation.is_dimension(sampleShape) else creation.dense
        joined = Joined(data, np.array([data.size]))
        return Value._of(make(sampleShape, joined, flags, dataType or type_of(sequence), *place))

    @overload
    @staticmethod
    def CreateBatchOfSequences(
        sampleShape: Iterable[int] | int,
        batchOfSequences: Iterable[ArrayData],
        device: DeviceDescriptor,
        readOnly: bool = False,
        *,
        dataType: DataType | None = None,
        sequenceStartFlags: Iterable[bool] = (),
    ) -> Value: ...

    @overload
    @staticmethod
    def CreateBatchOfSequences(
        sampleShape: Iterable[int] | int,
        batchOfSequences: Iterable[ArrayData],
        sequenceStartFlags: Iterable[bool],
        device: DeviceDescriptor,
        readOnly: bool = False,
        *,
        dataType: DataType | None = None,
    ) -> Value: ...

    @staticmethod
    def CreateBatchOfSequences(
        sampleShape: Iterable[int] | int,
        batchOfSequences: Any,
        *rest: Any,
        dataType: DataType | None = None,
        **named: Any,
    ) -> Value:
        """Sequences of any lengths, from dense samples or one-hot indices. The data is copied.

        In Python, the data is Double if it is an array of float64, and otherwise Float, unless `dataType`
        says which.

        Args:
            sampleShape: The shape of one sample. A single number is the dimension of one-hot samples, and the
                data is then their indices.
            batchOfSequences: For each sequence, its samples one after another.
            sequenceStartFlags: For each sequence, false if it continues the one in its place in the previous
                minibatch. An empty list means that all are new.

        Raises:
            ValueError: A sequence is empty or is not a whole number of samples, or an index is out of range.
        """
        flags, rest = _start_flags(rest, named, "sequenceStartFlags", ())
        place = _device_and_read_only("CreateBatchOfSequences", *rest, **named)
        data, kind = creation.join(creation.listed(batchOfSequences))
        make = creation.one_hot if creation.is_dimension(sampleShape) else creation.dense
        return Value._of(make(sampleShape, data, flags, dataType or kind, *place))

    @overload
    @staticmethod
    def Create(
        sampleShape: Iterable[int] | int,
        sequences: Iterable[NDArrayView | ArrayData],
        device: DeviceDescriptor,
        readOnly: bool = False,
        createNewCopy: bool = False,
        *,
        dataType: DataType | None = None,
        sequenceStartFlags: Iterable[bool] = (),
    ) -> Value: ...

    @overload
    @staticmethod
    def Create(
        sampleShape: Iterable[int] | int,
        sequences: Iterable[NDArrayView | ArrayData],
        sequenceStartFlags: Iterable[bool],
        device: DeviceDescriptor,
        readOnly: bool = False,
        createNewCopy: bool = False,
        *,
        dataType: DataType | None = None,
    ) -> Value: ...

    @staticmethod
    def Create(
        sampleShape: Iterable[int] | int,
        sequences: Any,
        *rest: Any,
        dataType: DataType | None = None,
        **named: Any,
    ) -> Value:
        """Sequences of any lengths, from views, real numbers or one-hot indices.

        The data is copied, except that a single view on the same device is shared.

        Args:
            sampleShape: The shape of one sample. A single number is the dimension of one-hot samples, and the
                data is then their indices.
            sequences: For each sequence, a view or its samples one after another.
            sequenceStartFlags: For each sequence, false if it continues the one in its place in the previous
                minibatch. An empty list means that all are new.
            createNewCopy: Whether even a single view is copied.

        Raises:
            ValueError: A sequence is empty or is not a whole number of samples, or an index is out of range.

        Warning:
            Integers are always taken as one-hot indices along axis 0, never as dense data.
        """
        flags, rest = _start_flags(rest, named, "sequenceStartFlags", ())
        copy = as_flag("createNewCopy", rest[2] if len(rest) == 3 else named.pop("createNewCopy", False))
        place = _device_and_read_only("Create", *(rest[:2] if len(rest) == 3 else rest), **named)
        if isinstance(sequences, creation.JoinedViews):
            return Value._of(creation.of_joined_views(sampleShape, sequences, flags, *place))
        sequences = creation.listed(sequences)
        if not isinstance(sequences[0], NDArrayView):
            data, kind = creation.join(sequences)
            indices = creation.is_dimension(sampleShape) or data.flat.dtype.kind in "iu"
            make = creation.one_hot if indices else creation.dense
            return Value._of(make(sampleShape, data, flags, dataType or kind, *place))
        if len(sequences) > 1:
            return Value._of(creation.of_views(sampleShape, sequences, flags, *place))
        views = [sequences[0].DeepClone(place[0])] if copy else sequences
        return Value._of(creation.of_views(sampleShape, views, flags, *place).padded())

    @staticmethod
    def CreateFromLayout(
        sampleShape: Iterable[int] | int,
        samples: ArrayData,
        layout: MBLayout,
        device: DeviceDescriptor,
        *,
        dataType: DataType | None = None,
    ) -> Value:
        """Sequences that lie in parallel lanes, as a layout describes them. The data is copied.

        Args:
            sampleShape: The shape of one sample. A single number is the dimension of one-hot samples, and the
                data is then their indices.
            samples: The samples of each of the layout's Sequences in turn, with nothing for the gaps.

        Raises:
            ValueError: The layout is not complete, or has another number of samples.
        """
        if not isinstance(layout, MBLayout):
            raise TypeError(f"Expected an MBLayout, not {type(layout).__name__}.")
        expected = layout.packing.samples
        batch = Value.CreateBatch(sampleShape, samples, device, dataType=dataType)
        if batch.Shape[-1] != expected:
            raise ValueError(f"The layout has {expected} samples, but the data has {batch.Shape[-1]}.")
        return Value.from_packed(batch._held.view.storage.array, NDShape(batch.Shape[:-2]), layout, 2, device)

    @property
    def _held(self) -> Unpadded | Padded:
        if self.plain is not None:
            return Padded(self.plain, None)
        if self._contents is None:
            raise ValueError("This Value has been erased.")
        return self._contents

    def _exposed(self) -> Padded:
        """The padded form. From now on it is the Value's contents, as the caller may write to it."""
        if isinstance(held := self._held, Unpadded):
            held = self._contents = held.padded()
        return held

    def packed(self, sample_shape: NDShape, dynamic_axes: int, variable: object) -> Packed:
        """The real samples, as a variable is fed them."""
        sample, layout, view = self._divided(sample_shape, dynamic_axes, variable)
        return Packed(sample, layout, packing.columns_of(view) if view.IsSparse else view)

    def _divided(self, sample: NDShape, dynamic_axes: int, variable: object) -> packing.Split:
        """The data as sequences of a variable's samples. `variable` is only named in errors."""
        held = self._held
        if (
            isinstance(held, Unpadded)
            and dynamic_axes == held.dynamic_axes
            and sample == held.view.Shape[:-1]
        ):
            return sample, held.layout, held.view
        # Unlike in CNTK, a Value that was once packed still feeds a variable that only its packed form fits.
        if self.packed_axes or (
            self._was_packed and isinstance(divided_shape(held.shape, sample, dynamic_axes), str)
        ):
            if (fitted := fitted_sample(held.shape, self._axes, sample)) is not None:
                _, layout, view = self._split_alone()
                held = Unpadded(view.AsShape((*fitted, layout.samples)), layout, 2)
            elif self._axes == 2 and len(held.shape) == 3:
                raise ValueError(
                    f"A Value of shape {held.shape} has samples of {held.shape[0]} elements, "
                    f"which cannot take the shape {sample} of {variable}."
                )
        return held.split(sample, dynamic_axes, variable)

    def made_sparse(self) -> Value:
        """A copy with only the non-zero elements."""
        sample, layout, view = self._split_alone()
        return Value.from_packed(packing.columns_of(view), sample, layout, self._axes, view.Device)

    def _unpack(self) -> None:
        """From now on the shape decides how a variable divides it, as it does in CNTK."""
        if self.packed_axes:
            self.packed_axes, self._was_packed = 0, True

    def _variable(
        self, output: Variable | Function, data_type: DataType | None
    ) -> tuple[NDShape, int, object]:
        """A Variable's or a Function's shape and number of dynamic axes, and the variable itself."""
        if data_type is not None and data_type != self.DataType:
            raise TypeError(f"The Value holds {self.DataType.name} data, not {DataType(data_type).name}.")
        variable: Any = getattr(output, "Output", output)
        if (axes := getattr(variable, "DynamicAxes", None)) is None:
            raise TypeError(f"Expected a Variable or a Function, not {type(variable).__name__}.")
        return variable.Shape, len(axes), variable

    def _split(self, output: Variable | Function, data_type: DataType | None = None) -> packing.Split:
        self._unpack()
        return self._divided(*self._variable(output, data_type))

    def _split_alone(self) -> packing.Split:
        """The data as sequences, when there is no variable to give the shape of a sample."""
        held = self._held
        sample = NDShape(held.shape[: len(held.shape) - self._axes])
        # A mask of one axis has the steps of one sequence.
        return held.split(sample, 2 if isinstance(held, Padded) and held.mask else self._axes, "its samples")

    @cached_property
    def nbytes(self) -> int:
        """The size of the data when first asked, which .NET reports to its garbage collector."""
        return (self.plain or self._held.view).nbytes if self.IsValid else 0

    @property
    def Data(self) -> NDArrayView:
        """The data, shared, with every sequence padded to the longest."""
        self._unpack()
        return self._padded_view()

    def _padded_view(self) -> NDArrayView:
        return self.plain or self._exposed().view

    @property
    def Mask(self) -> NDMask | None:
        """The mask, shared, or null if all sequences are new and equally long."""
        self._unpack()
        held = self._held
        return self._exposed().mask if isinstance(held, Padded) or held.layout.masked else None

    @property
    def MaskedCount(self) -> int:
        """The number of steps that are padding."""
        if isinstance(held := self._held, Unpadded):
            return held.layout.sequences * held.layout.steps - held.layout.samples
        return held.mask.MaskedCount if held.mask else 0

    @property
    def Shape(self) -> NDShape:
        """A sample's dimensions, then the dynamic ones."""
        return self.plain.Shape if self.plain else self._held.shape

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

    def joined_dense(self, output: Variable | Function, *, dataType: DataType | None = None) -> Joined:
        """GetDenseData in one block, which may be the Value's own memory."""
        return extraction.dense(*self._on_host(output, dataType))

    def flat_dense(self, output: Variable | Function, *, dataType: DataType | None = None) -> NDArray[Any]:
        """GetDenseArray, but it may be the Value's own memory."""
        return self._on_host(output, dataType)[2]

    def _on_host(
        self, output: Variable | Function, data_type: DataType | None
    ) -> tuple[NDShape, Layout, NDArray[Any]]:
        """`_split`, with the elements in a dense host array."""
        if (bare := self.bare) and (data_type is None or bare[0].dtype is _READY.get(data_type)):
            sample, axes, _ = self._variable(output, None)
            if not isinstance(found := divided_shape(bare[1], sample, axes), str):
                self._unpack()
                return *found, bare[0]
        sample, layout, view = self._split(output, data_type)
        return sample, layout, view.host

    def joined_one_hot(self, output: Variable | Function) -> Joined:
        """GetOneHotData in one block, which may be the Value's own memory."""
        return extraction.one_hot(*self._split(output))

    def GetDenseData(
        self, outputVariable: Variable | Function, *, dataType: DataType | None = None
    ) -> list[NDArray[Any]]:
        """A copy of the data: for each sequence, its samples one after another, without padding.

        Args:
            outputVariable: The variable whose shape and dynamic axes divide the data into samples and
                sequences.

        Raises:
            TypeError: The Value has another element type than the one asked for.
            ValueError: Its shape does not fit the variable.
        """
        return self.joined_dense(outputVariable, dataType=dataType).copy_apart()

    def GetDenseArray(
        self, outputVariable: Variable | Function, *, dataType: DataType | None = None
    ) -> NDArray[Any]:
        """A copy of the data in one flat array: the sequences one after another, without padding.

        For many short sequences, this is much quicker than `GetDenseData`, which makes a list of each.

        Args:
            outputVariable: The variable whose shape and dynamic axes divide the data into samples and
                sequences.

        Raises:
            TypeError: The Value has another element type than the one asked for.
            ValueError: Its shape does not fit the variable.
        """
        return self.flat_dense(outputVariable, dataType=dataType).copy()

    def CopyDenseDataTo(
        self,
        outputVariable: Variable | Function,
        destination: NDArray[Any],
        *,
        dataType: DataType | None = None,
    ) -> int:
        """Write what `GetDenseArray` gives into the start of an array, which can be used again and again.

        Args:
            outputVariable: The variable whose shape and dynamic axes divide the data into samples and
                sequences.
            destination: An array of the Value's element type. It may be longer than the data.

        Returns:
            The number of elements that were written.

        Raises:
            TypeError: The array has another element type than the Value.
            ValueError: The array is too short, or the Value's shape does not fit the variable.
        """
        return extraction.copy_into(destination, self.flat_dense(outputVariable, dataType=dataType))

    def GetSequenceLengths(self, outputVariable: Variable | Function) -> Numbers:
        """The number of samples in each sequence.

        Args:
            outputVariable: The variable whose shape and dynamic axes divide the data into samples and
                sequences.
        """
        return self._split(outputVariable)[1].lengths.copy()

    def GetOneHotData(self, outputVariable: Variable | Function) -> list[NDArray[Any]]:
        """For each sequence, the index of the 1 in each sample, or -1 for a sample of zeros.

        Args:
            outputVariable: The variable whose shape and dynamic axes divide the data into samples and
                sequences.

        Raises:
            ValueError: A sample is not one-hot.
        """
        return self.joined_one_hot(outputVariable).copy_apart()

    def GetSparseData(
        self, outputVariable: Variable | Function, *, dataType: DataType | None = None
    ) -> tuple[int, Numbers, Numbers, NDArray[Any], int]:
        """The only sequence, as compressed sparse columns.

        It gives the sequence's length, colStarts, rowIndices, nonZeroValues and the number of non-zero
        values.

        Args:
            outputVariable: The variable whose shape and dynamic axes divide the data into samples and
                sequences.

        Raises:
            ValueError: The Value has several sequences.
        """
        return extraction.csc(*self._split(outputVariable, dataType)[1:])

    def CopyVariableValueTo(
        self,
        outputVariable: Variable | Function,
        sequences: list[NDArray[Any]],
        *,
        dataType: DataType | None = None,
    ) -> None:
        """Refill a list with the sequences: an older form of GetDenseData and GetOneHotData.

        Given an element type, it gives dense data, and otherwise one-hot indices.

        Args:
            sequences: The list, whose earlier items are removed.
        """
        if not isinstance(sequences, list):
            raise TypeError(f"Expected a list to fill, not {type(sequences).__name__}.")
        if dataType is None:
            sequences[:] = self.GetOneHotData(outputVariable)
        else:
            sequences[:] = self.GetDenseData(outputVariable, dataType=dataType)

    @checked
    def Decimate(self, rank: int, workers: int, by: MBLayout | None = None) -> Value | None:
        """A copy of one worker's share of the sequences, or null if it has none.

        Args:
            rank: Which worker, counted from 0.
            workers: How many there are.
            by: The layout that decides the shares, by default this Value's. To keep the streams of a
                minibatch together, decimate them all by the layout of one.
        """
        _, layout, view = self._split_alone()
        own = self._describe(layout)
        by = own if by is None else by
        kept = by.share(rank, workers)
        if kept.size != layout.sequences:
            raise ValueError(f"The Value has {layout.sequences} sequence(s), but the layout has {kept.size}.")
        if own.cut and not np.array_equal(kept, own.share(rank, workers)):
            raise ValueError(
                "The Value has sequences that reach beyond it, in other lanes than the layout's."
            )
        if not kept.any():
            return None
        part = own.part(kept, workers)
        samples = packing.select(view, kept.repeat(layout.lengths))
        axes = 2 if layout.steps > 1 else self._axes
        return self._like(Unpadded(samples, part.packing, axes), axes, part)

    def _like(self, contents: Unpadded | Padded, axes: int, mb_layout: MBLayout | None) -> Value:
        """A Value of other contents that variables divide in the same way."""
        value = Value._of(contents, axes, mb_layout)
        value.packed_axes = axes if self.packed_axes else 0
        value._was_packed = self._was_packed
        return value

    def _describe(self, layout: Layout) -> MBLayout:
        """The MBLayout that the Value was given, unless its mask has changed since; else a new one."""
        given = self._mb_layout
        return given if given is not None and given.packing == layout else MBLayout.of(layout)

    def DeepClone(self, readOnly: bool | None = None) -> Value:
        """A copy on the same device."""
        held = self._held
        held = held._replace(view=held.view.DeepClone(None, readOnly))
        if isinstance(held, Padded) and held.mask:
            held = held._replace(mask=held.mask.DeepClone())
        return self._like(held, self._axes, self._mb_layout)

    def Alias(self, readOnly: bool = False) -> Value:
        """Another Value on the same storage."""
        held = self._exposed()
        return self._like(held._replace(view=held.view.Alias(readOnly)), self._axes, self._mb_layout)

    def CopyFrom(self, source: Value) -> None:
        """Overwrite the data, and the lengths of the sequences, with those of a Value of the same shape.

        Raises:
            ValueError: The shapes or the types differ, or this Value is read-only.
        """
        if not isinstance(source, Value):
            raise TypeError(f"Expected a Value, not {type(source).__name__}.")
        if self.plain is not None and source.plain is not None:
            self.plain.CopyFrom(source.plain)
        else:
            held = source._held
            self._hold(self._exposed().overwritten(held.padded() if isinstance(held, Unpadded) else held))
        self._axes, self._mb_layout = source._axes, source._mb_layout
        if self.packed_axes:
            self.packed_axes = source.packed_axes

    def Erase(self) -> None:
        """Let go of the data. The Value cannot be used afterwards."""
        self.plain = self.bare = self._contents = self._mb_layout = None
        self.nbytes = 0

    def AsString(self) -> str:
        """The shape and the device."""
        return f"Value({self.Shape}, {self.Device.Type.name})" if self.IsValid else "Value(###)"

    __repr__ = AsString

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if (bare := self.bare) and bare[2].hardware is CPU and not (bare[3] or dtype is not None or copy):
            return bare[0].reshape(bare[1][::-1])
        return self._padded_view().__array__(dtype, copy)

    def __dlpack__(self, **options: Any) -> Any:
        return self._padded_view().__dlpack__(**options)

    def __dlpack_device__(self) -> Any:
        return self._padded_view().__dlpack_device__()

    # These come last because they hide the classes of the same names from the annotations below them.
    @property
    def Layout(self) -> MBLayout:
        """The sequences, over parallel lanes."""
        held = self._held
        return self._describe(held.layout if isinstance(held, Unpadded) else self._split_alone()[1])

    @property
    def DataType(self) -> DataType:
        """The type of the elements."""
        return self._held.view.DataType

    @property
    def StorageFormat(self) -> StorageFormat:
        """Dense or sparse."""
        return self._held.view.StorageFormat

    StorgeFormat = StorageFormat  # as CNTK spelt it up to 2.2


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


def _start_flags(
    rest: tuple[Any, ...], named: dict[str, Any], name: str, default: Any
) -> tuple[Any, tuple[Any, ...]]:
    """The start flags, which may stand before the device, and the arguments after them."""
    if rest and not isinstance(rest[0], DeviceDescriptor) and (len(rest) > 1 or "device" in named):
        return rest[0], rest[1:]
    return named.pop(name, default), rest


def _device_and_read_only(
    method: str, device: DeviceDescriptor | None = None, readOnly: bool = False, *more: Any, **unknown: Any
) -> tuple[DeviceDescriptor, bool]:
    if more or unknown:
        raise TypeError(f"Value.{method} does not take {', '.join(map(repr, [*more, *unknown]))}.")
    if device is None:
        raise TypeError(f"Value.{method} needs a device after the data.")
    return checked_device(device), as_flag("readOnly", readOnly)


def _in_range(buffer: Any, dataStart: int, dataSize: int, *rest: Any, **named: Any) -> tuple[Any, ...]:
    """The part of the buffer, and the arguments after it."""
    if not (creation.is_dimension(dataStart) and creation.is_dimension(dataSize)):
        raise TypeError(f"dataStart and dataSize must be whole numbers, not {dataStart!r} and {dataSize!r}.")
    if not is_list(buffer):
        raise TypeError(f"dataBuffer must be an array or a list of numbers, not {buffer!r}.")
    flat = buffer.reshape(-1) if hasattr(buffer, "reshape") else buffer
    if dataStart < 0 or dataSize < 0 or dataStart + dataSize > len(flat):
        raise ValueError(f"{dataSize} elements from {dataStart} on are not within a buffer of {len(flat)}.")
    return flat[dataStart : dataStart + dataSize], *_device_and_read_only("CreateBatch", *rest, **named)
