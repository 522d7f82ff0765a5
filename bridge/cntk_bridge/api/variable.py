"""Variable: an input, an output, or something with a value of its own."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, overload

import numpy as np

from cntk_bridge.api.pickling import carried_nodes
from cntk_bridge.graph.build import leaf
from cntk_bridge.graph.nodes import Node, Signature, Var, VariableKind
from cntk_bridge.ops.elementwise import PLUS
from cntk_bridge.ops.matmul import TIMES
from cntk_bridge.values.arguments import checked, dispatched
from cntk_bridge.values.axis import BATCH, SEQUENCE, UNKNOWN_AXES, Axis
from cntk_bridge.values.shape import NDShape
from cntk_bridge.values.types import DataType, dtype_name
from cntk_bridge.values.view import NDArrayView

if TYPE_CHECKING:
    from cntk_bridge.api.function import Function


class FunctionMakers(NamedTuple):
    """The functions of function.py through which a variable leads back to a Function."""

    primitive: Callable[[Node], Function]
    as_function: Callable[[Operand], Function]
    operation: Callable[..., Function]


class Operand:
    """What an operation can be applied to: a Variable, or a Function with one output."""

    __slots__ = ()
    _described_as = "a Variable or a Function"
    # Function is built on this module, so function.py sets this.
    _makers: ClassVar[FunctionMakers]

    @property
    def var(self) -> Var:
        raise NotImplementedError

    def __add__(self, other: Operand) -> Function:
        """The elementwise sum, as CNTKLib.Plus."""
        return self._makers.operation(PLUS, [self, other], "")

    def __mul__(self, other: Operand) -> Function:
        """The matrix product, as CNTKLib.Times. For the elementwise product, use CNTKLib.ElementTimes."""
        return self._makers.operation(TIMES, [self, other], "", outputRank=1, inferInputRankToMap=-1)


def var_of(operand: object) -> Var:
    if not isinstance(operand, Operand):
        hint = "; make a number into one with Constant.Scalar" if isinstance(operand, int | float) else ""
        raise TypeError(f"Expected a Variable or a Function, not {type(operand).__name__}{hint}.")
    return operand.var


def dynamic_axes(axes: Iterable[Axis]) -> tuple[Axis, ...]:
    """The axes as the graph keeps them: at most a sequence axis, then the batch axis."""
    given = tuple(axes)
    sequences = [axis for axis in given if axis != BATCH]
    if given in ((), UNKNOWN_AXES):
        return given
    if (
        len(sequences) > 1
        or len(set(given)) < len(given)
        or not all(isinstance(x, Axis) and x.IsDynamic for x in given)
    ):
        raise ValueError(f"Dynamic axes are the batch axis and at most one sequence axis, not {list(given)}.")
    return (*sequences, BATCH)


class Variable(Operand):
    """An input, an output or a stored value of a graph. Variables can be the keys of a dictionary.

    Make an input with InputVariable, and stored values with Parameter and Constant. A Function with one
    output can be used wherever a Variable is expected.
    """

    __slots__ = ("_checksum", "_stamp", "_var")
    _var: Var
    # For CurrentValueTimeStamp: what it last saw of the value, and its count.
    _checksum: int | None
    _stamp: int
    # The class of handle for each kind of variable that has its own.
    classes: ClassVar[dict[VariableKind, type[Variable]]] = {}

    @overload
    def __new__(cls) -> Variable:
        return object.__new__(_Nothing)

    @overload
    def __new__(cls, function: Operand) -> Variable:
        return handle(function.var)

    @overload
    def __new__(
        cls,
        shape: Iterable[int],
        varType: VariableKind,
        dataType: DataType,
        value: NDArrayView | None,
        needsGradient: bool,
        dynamicAxes: Iterable[Axis],
        isSparse: bool = False,
        name: str = "",
        uid: str = "",
    ) -> Variable:
        signature = _signature(shape, dataType, dynamicAxes, isSparse)
        var = _declare(varType, signature, value, needsGradient, name)
        var.uid = uid or var.uid
        return handle(var)

    @dispatched
    def __new__(cls, *arguments: Any, **named: Any) -> Any:
        """A Function's only output, or a new variable of any kind. Without arguments, it stands for nothing.

        Args:
            varType: Its kind.
            value: The value of a parameter or a constant, which is shared unless it is read-only. Other kinds
                have none.
            uid: Its Uid. If empty, it gets a new one.
        """

    @staticmethod
    @checked
    def InputVariable(
        shape: Iterable[int],
        dataType: DataType,
        name: str = "",
        dynamicAxes: Iterable[Axis] | None = None,
        isSparse: bool = False,
        needsGradient: bool = False,
    ) -> Variable:
        """A variable that is given a Value on each call.

        Args:
            shape: The shape of one sample.
            isSparse: Whether it takes sparse data, such as one-hot indices.
            needsGradient: Whether gradients are computed for it.
            dynamicAxes: The batch axis, and at most one sequence axis. By default it has both.
        """
        axes = (SEQUENCE, BATCH) if dynamicAxes is None else dynamicAxes
        signature = _signature(shape, dataType, axes, isSparse)
        return handle(_declare(VariableKind.Input, signature, None, needsGradient, name))

    @staticmethod
    @checked
    def PlaceholderVariable(shape: Iterable[int], dynamicAxes: Iterable[Axis]) -> Variable:
        """A variable to be replaced later, by ReplacePlaceholders or Clone."""
        return Variable(shape, VariableKind.Placeholder, DataType.Unknown, None, False, dynamicAxes)

    @property
    def var(self) -> Var:
        return self._var

    @property
    def Shape(self) -> NDShape:
        """The shape of one sample."""
        return self._var.signature.shape

    @property
    def Name(self) -> str:
        """The name that it was given, which may be empty."""
        return self._var.name

    @property
    def Uid(self) -> str:
        """An identifier that it was given automatically. A loaded variable has the one in its file."""
        return self._var.uid

    @property
    def Kind(self) -> VariableKind:
        """Where its value comes from."""
        return self._var.kind

    @property
    def DynamicAxes(self) -> list[Axis]:
        """The sequence axis, if any, then the batch axis, if any."""
        return list(self._var.signature.axes)

    @property
    def IsSparse(self) -> bool:
        """Whether it was declared to take sparse data."""
        return self._var.signature.sparse and not self.IsOutput

    @property
    def IsInput(self) -> bool:
        """Whether it is given a Value on each call."""
        return self.Kind == VariableKind.Input

    @property
    def IsOutput(self) -> bool:
        """Whether a Function computes it."""
        return self.Kind == VariableKind.Output

    @property
    def IsParameter(self) -> bool:
        """Whether it is a Parameter."""
        return self.Kind == VariableKind.Parameter

    @property
    def IsConstant(self) -> bool:
        """Whether it is a Constant."""
        return self.Kind == VariableKind.Constant

    @property
    def IsPlaceholder(self) -> bool:
        """Whether it stands for a variable yet to be named."""
        return self.Kind == VariableKind.Placeholder

    @property
    def NeedsGradient(self) -> bool:
        """Whether gradients flow to it."""
        return self._var.needs_gradient

    @property
    def Owner(self) -> Function | None:
        """The primitive Function that computes it, or null if it is not an output."""
        return self._makers.primitive(self._var.owner) if self._var.owner else None

    def ToFunction(self) -> Function:
        """The graph that computes it."""
        return self._makers.as_function(self)

    def HasBatchAxis(self) -> bool:
        """Whether it has the batch axis."""
        return BATCH in self._var.signature.axes

    def HasSequenceAxis(self) -> bool:
        """Whether it has a sequence axis."""
        return len(self._var.signature.axes) > 1

    def GetValue(self) -> NDArrayView:
        """The value of a Parameter or a Constant. It is shared, not copied.

        Raises:
            ValueError: The variable is of another kind, or its shape has not been inferred yet.
        """
        return self._var.stored_value()

    @property
    def CurrentValueTimeStamp(self) -> int:
        """A count that grows when the value of a Parameter or a Constant has changed since it was last read.

        Reading it takes a checksum of the whole value.
        """
        # Compared on request, because compiled steps and shared views write without announcing it.
        checksum = zlib.crc32(np.ravel(self.GetValue()).data)
        if checksum != self._checksum:
            self._stamp += 1
        self._checksum = checksum
        return self._stamp

    def IsInitialized(self) -> bool:
        """Whether it stands for something: false only if it was constructed without arguments."""
        return not isinstance(self, _Nothing)

    def AsString(self) -> str:
        """Its kind, name, shape and dynamic axes."""
        return repr(self._var)

    __repr__ = AsString

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (carried_nodes(self._var.owner), self._var)

    # This comes last because it hides the class DataType from the annotations below it.
    @property
    def DataType(self) -> DataType:
        """The type of the elements."""
        return self._var.signature.dtype


class _Nothing(Variable):
    __slots__ = ()

    @property
    def _var(self) -> Var:  # type: ignore[override]
        raise ValueError("This Variable was made without arguments, and stands for nothing.")

    def __repr__(self) -> str:
        return "Variable()"

    def __reduce__(self) -> tuple[Any, ...]:
        return Variable, ()


def _unpickled(nodes: list[Node], var: Var) -> Variable:
    return handle(var)


def _signature(shape: Iterable[int], data_type: DataType, axes: Iterable[Axis], sparse: bool) -> Signature:
    return Signature(NDShape(shape), data_type, dynamic_axes(axes), bool(sparse))


def _declare(
    kind: VariableKind, signature: Signature, value: NDArrayView | None, needs_gradient: bool, name: str
) -> Var:
    if kind != VariableKind.Placeholder or signature.dtype != DataType.Unknown:
        dtype_name(signature.dtype)
    var = leaf(kind, signature, name, needs_gradient and kind != VariableKind.Constant)
    if 0 in signature.shape:
        raise ValueError(f"{var} cannot have an empty dimension.")
    if var.stored != (value is not None) or (var.stored and signature.axes):
        raise ValueError(
            f"{var}: parameters and constants, and only they, have a value, and no dynamic axes."
        )
    if value is not None:
        if value.Shape != signature.shape or value.DataType != signature.dtype:
            raise ValueError(f"{var} cannot have a {value.DataType.name} value of shape {value.Shape}.")
        var.value = value.DeepClone(readOnly=False) if value.IsReadOnly else value.Alias()
    return var


def handle(var: Var) -> Variable:
    """The one public object for a variable."""
    if var.handle is None:
        variable = object.__new__(Variable.classes.get(var.kind, Variable))
        variable._var = var
        variable._checksum = None
        variable._stamp = 0
        var.handle = variable
    found: Variable = var.handle
    return found
