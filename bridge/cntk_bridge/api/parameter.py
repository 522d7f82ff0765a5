"""Parameter and Constant: the variables that carry their own value."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial
from typing import Any, ClassVar, Self, cast, overload

import numpy as np

from cntk_bridge.api.variable import Operand, Variable, handle
from cntk_bridge.graph.build import leaf
from cntk_bridge.graph.nodes import VariableKind, stored_signature
from cntk_bridge.values.arguments import check, checked, dispatched
from cntk_bridge.values.device import CPU, DeviceDescriptor, or_default
from cntk_bridge.values.dictionary.types import CNTKDictionary
from cntk_bridge.values.initializers import ConstantInitializer, initial_value, seeded
from cntk_bridge.values.shape import INFERRED, NDShape
from cntk_bridge.values.types import DataType, dtype_name, type_of
from cntk_bridge.values.view import NDArrayView


class _Stored(Variable):
    __slots__ = ()
    _kind: ClassVar[VariableKind]

    def __init_subclass__(cls) -> None:
        Variable.classes.setdefault(cls._kind, cls)

    @overload
    def __new__(cls, variable: Operand) -> Self:
        var = variable.var
        if var.kind != cls._kind:
            raise ValueError(f"{var} is not a {cls._kind.name}.")
        return cast(Self, handle(var))

    @overload
    def __new__(cls, value: NDArrayView, name: str = "") -> Self:
        trainable = cls._kind == VariableKind.Parameter
        var = leaf(cls._kind, stored_signature(value.Shape, value.DataType), name, trainable)
        if trainable and value.IsReadOnly:
            raise ValueError(f"{var} cannot share a read-only view. Give it the view's DeepClone(false).")
        var.value = value.Alias()  # each variable needs its own view, by which plans identify it
        return cast(Self, handle(var))

    @overload
    def __new__(
        cls,
        shape: Iterable[int],
        dataType: DataType,
        initValue: float | CNTKDictionary,
        device: DeviceDescriptor | None = None,
        name: str = "",
    ) -> Self:
        return cls._initialized(NDShape(shape), dataType, initValue, or_default(device), name)

    @overload
    def __new__(
        cls,
        shape: Iterable[int],
        dataType: DataType,
        initializer: CNTKDictionary,
        device: DeviceDescriptor | None = None,
        name: str = "",
    ) -> Self:
        return cls._initialized(NDShape(shape), dataType, initializer, or_default(device), name)

    @overload
    def __new__(
        cls,
        shape: Iterable[int],
        initValue: float | CNTKDictionary,
        device: DeviceDescriptor | None = None,
        name: str = "",
        *,
        dataType: DataType | None = None,
    ) -> Self:
        kind = type_of(initValue) if dataType is None else dataType
        return cls._initialized(NDShape(shape), kind, initValue, or_default(device), name)

    def __new__(cls, *arguments: Any, **named: Any) -> Any:
        """Make one from a shape and an initial value, or from a view; or cast a variable that is one.

        In Python, without a `dataType` it is Float, unless `initValue` is a numpy.float64.

        Args:
            shape: Dimensions may be NDShape.InferredDimension. The first operation that uses the variable
                fills them in.
            initValue: The value of every element.
            initializer: How to draw the values, such as CNTKLib.GlorotUniformInitializer().
            value: A view, whose storage is shared and not copied.

        Raises:
            ValueError: A dimension is free or 0, a Parameter is given a read-only view, or the variable is of
                another kind.
        """
        try:
            form = check(_Stored.__new__, cls, *arguments, **named)
        except TypeError as error:
            raise TypeError(str(error).replace(_Stored.__name__, cls.__name__, 1)) from None
        return form(cls, *arguments, **named)

    @classmethod
    def _initialized(
        cls,
        shape: NDShape,
        data_type: DataType,
        start: float | CNTKDictionary,
        device: DeviceDescriptor,
        name: str,
    ) -> Self:
        typed = data_type != DataType.Unknown  # else the first operation on it gives it a type
        if typed:
            dtype_name(data_type)
        if shape.HasFreeDimension or 0 in shape:
            raise ValueError(f"A {cls._kind.name} cannot have a free or empty dimension, as in {shape}.")
        initializer = (
            seeded(start) if isinstance(start, CNTKDictionary) else ConstantInitializer(float(start))
        )
        var = leaf(cls._kind, stored_signature(shape, data_type), name, cls._kind == VariableKind.Parameter)
        var.make_value = partial(initial_value, initializer, data_type=data_type, device=device)
        if typed and not shape.HasUnboundDimension and not shape.IsUnknown:
            var.stored_value()
        return cast(Self, handle(var))

    def Value(self) -> NDArrayView:
        """The value, shared: it follows training, and writing to it changes the model."""
        return self.GetValue()

    @checked
    def SetValue(self, value: NDArrayView) -> None:
        """Overwrite the value in place.

        Raises:
            ValueError: The view has another shape or data type.
        """
        var = self.var
        if var.value is None:
            if value.DataType != self.DataType:
                raise ValueError(f"{var} is {self.DataType.name}, but is given {value.DataType.name} data.")
            own = self.Shape
            fits = len(own) == len(value.Shape) and all(
                a in (b, INFERRED) for a, b in zip(own, value.Shape, strict=True)
            )
            if fits or own.IsUnknown:
                var.signature = stored_signature(value.Shape, value.DataType)
        self.Value().CopyFrom(value)

    def RecordValueUpdate(self) -> None:
        """Advance CurrentValueTimeStamp. Computations see a change to the value without this."""
        self._stamp += 1


class Parameter(_Stored):
    """A variable with a value of its own, which learners change: a model's weights."""

    __slots__ = ()
    _kind = VariableKind.Parameter


class Constant(_Stored):
    """A variable with a value of its own, which learners leave alone."""

    __slots__ = ()
    _kind = VariableKind.Constant

    @overload
    @staticmethod
    def Scalar(dataType: DataType, value: float, device: DeviceDescriptor = CPU) -> Constant:
        return Constant((), dataType, value, device)

    @overload
    @staticmethod
    def Scalar(
        value: float, device: DeviceDescriptor | None = None, *, dataType: DataType | None = None
    ) -> Constant:
        return Constant((), value, device or CPU, dataType=dataType)

    @staticmethod
    @dispatched
    def Scalar(*arguments: Any, **named: Any) -> Any:
        """A constant that is a single number, with no axes. By default it is on the CPU."""

    @checked
    def CloneAs(self, dataType: DataType) -> Constant:
        """A new constant with this one's values in another type."""
        view = self.Value()
        return Constant(NDArrayView(view.Shape, np.asarray(view), view.Device, dataType=dataType), self.Name)
