"""Parameter and Constant: the variables that carry their own value."""

from __future__ import annotations

from numbers import Real
from typing import Any, ClassVar, Self, cast

import numpy as np

from cntk_bridge.graph.build import leaf
from cntk_bridge.graph.nodes import Var, VariableKind, stored_signature
from cntk_bridge.model.variable import Operand, Variable, handle
from cntk_bridge.values.device import CPU, DeviceDescriptor, or_default
from cntk_bridge.values.dictionary import CNTKDictionary
from cntk_bridge.values.initializers import ConstantInitializer, initial_value, seeded
from cntk_bridge.values.shape import NDShape
from cntk_bridge.values.types import DataType, dtype_name, type_of
from cntk_bridge.values.view import NDArrayView


class _Stored(Variable):
    __slots__ = ()
    _kind: ClassVar[VariableKind]

    def __init_subclass__(cls) -> None:
        Variable.classes.setdefault(cls._kind, cls)

    def __new__(cls, first: Any, *rest: Any, **named: Any) -> Self:
        if isinstance(first, Operand) and not rest and not named:
            var = first.var
            if var.kind != cls._kind:
                raise ValueError(f"{var} is not a {cls._kind.name}.")
        elif isinstance(first, NDArrayView):
            var = cls._from_view(first, *rest, **named)
        elif not rest and not named:
            raise TypeError(
                f"{cls.__name__} takes (shape, dataType, initValue) or an NDArrayView, not {first!r}."
            )
        elif rest and not isinstance(rest[0], DataType):
            var = cls._from_recipe(first, named.pop("dataType", type_of(rest[0])), *rest, **named)
        else:
            var = cls._from_recipe(first, *rest, **named)
        return cast(Self, handle(var))

    @classmethod
    def _leaf(cls, shape: NDShape, data_type: DataType, name: str) -> Var:
        return leaf(cls._kind, stored_signature(shape, data_type), name, cls._kind == VariableKind.Parameter)

    @classmethod
    def _from_view(cls, value: NDArrayView, name: str = "") -> Var:
        var = cls._leaf(value.Shape, value.DataType, name)
        var.value = value.DeepClone(readOnly=False)
        return var

    @classmethod
    def _from_recipe(
        cls,
        shape: Any,
        dataType: DataType,
        initValue: float | CNTKDictionary | None = None,
        device: DeviceDescriptor | None = None,
        name: str = "",
        initializer: CNTKDictionary | None = None,
    ) -> Var:
        given = initValue if initializer is None else initializer
        if not isinstance(given, Real | CNTKDictionary):
            raise TypeError(f"A {cls._kind.name} starts from a number or an initializer, not {given!r}.")
        shape, place = NDShape(shape), or_default(device)
        dtype_name(dataType)
        if shape.HasFreeDimension or 0 in shape:
            raise ValueError(f"A {cls._kind.name} cannot have a free or empty dimension, as in {shape}.")
        recipe = seeded(given) if isinstance(given, CNTKDictionary) else ConstantInitializer(float(given))
        var = cls._leaf(shape, dataType, name)
        var.make_value = lambda shape: initial_value(recipe, shape, dataType, place)
        if not shape.HasUnboundDimension and not shape.IsUnknown:
            var.stored_value()
        return var

    def Value(self) -> NDArrayView:
        """The value, shared: it follows training, and writing to it changes the model."""
        return self.GetValue()

    def SetValue(self, value: NDArrayView) -> None:
        """Overwrite the value, in place."""
        var = self.var
        if var.value is None and isinstance(value, NDArrayView):
            if value.DataType != self.DataType:
                raise ValueError(f"{var} is {self.DataType.name}, but is given {value.DataType.name} data.")
            own = self.Shape
            fits = len(own) == len(value.Shape) and all(
                a in (b, -1) for a, b in zip(own, value.Shape, strict=True)
            )
            if fits or own.IsUnknown:
                var.signature = stored_signature(value.Shape, value.DataType)
        self.Value().CopyFrom(value)

    def RecordValueUpdate(self) -> None:
        """Advance CurrentValueTimeStamp. Computations see a change to the value without this."""
        self._stamp += 1


class Parameter(_Stored):
    """A value that learners change.

    Parameter(shape, dataType, initValue or initializer, device=None, name="")
    Parameter(shape, initValue, device, name), Float unless initValue is a numpy.float64
    Parameter(view, name=""), with a copy of the view's data
    Parameter(variable), for a variable that is one
    """

    __slots__ = ()
    _kind = VariableKind.Parameter


class Constant(_Stored):
    """A value that learners leave alone. It has the constructors of Parameter."""

    __slots__ = ()
    _kind = VariableKind.Constant

    @staticmethod
    def Scalar(*arguments: Any, dataType: DataType | None = None, device: DeviceDescriptor = CPU) -> Constant:
        """Scalar(dataType, value, device=CPUDevice), or Scalar(value, device)."""
        if arguments and isinstance(arguments[0], DataType):
            dataType, arguments = arguments[0], arguments[1:]
        if len(arguments) not in (1, 2):
            raise TypeError("Constant.Scalar takes (dataType, value[, device]) or (value, device).")
        value, device = (*arguments, device)[:2]
        return Constant((), dataType or type_of(value), value, device)

    def CloneAs(self, dataType: DataType) -> Constant:
        """A new constant with this one's values in another type."""
        view = self.Value()
        return Constant(NDArrayView(view.Shape, np.asarray(view), view.Device, dataType=dataType), self.Name)
