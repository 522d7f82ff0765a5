"""Variables and the operations that connect them."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, NamedTuple

from cntk_bridge.values.axis import BATCH, SEQUENCE, UNKNOWN_AXES, Axis
from cntk_bridge.values.dictionary.types import copied
from cntk_bridge.values.shape import UNKNOWN_SHAPE, NDShape
from cntk_bridge.values.types import DataType
from cntk_bridge.values.view import NDArrayView

MAX_OUTPUTS = 64
_uids = itertools.count()


def new_uid(prefix: str) -> str:
    return f"{prefix}{next(_uids)}"


class VariableKind(IntEnum):
    """Where a variable's value comes from."""

    Input = 0
    Output = 1
    Parameter = 2
    Constant = 3
    Placeholder = 4


@dataclass(frozen=True)
class Signature:
    """What is known of a variable before it has a value. `axes` are the dynamic ones, batch last."""

    shape: NDShape = UNKNOWN_SHAPE
    dtype: DataType = DataType.Unknown
    axes: tuple[Axis, ...] = UNKNOWN_AXES
    sparse: bool = False


UNKNOWN_SIGNATURE = Signature()
_STORED = frozenset({VariableKind.Parameter, VariableKind.Constant})


def stored_signature(shape: NDShape, dtype: DataType) -> Signature:
    """The signature of a parameter or a constant, which has no dynamic axes."""
    return Signature(shape, DataType(dtype), ())


@dataclass(eq=False, repr=False)
class Var:
    """An edge of the graph. Programs see it through its `handle`, a Variable."""

    kind: VariableKind
    signature: Signature
    name: str
    uid: str
    needs_gradient: bool = False
    owner: Node | None = None
    # A parameter or a constant has its value, or makes it once its shape and type are known.
    value: NDArrayView | None = None
    make_value: Callable[..., NDArrayView] | None = None
    handle: Any = None  # the public Variable

    @property
    def stored(self) -> bool:
        """Whether the variable carries its own value."""
        return self.kind in _STORED

    def stored_value(self) -> NDArrayView:
        if self.value is None:
            if self.make_value is None:
                raise ValueError(f"{self} has no value of its own: only a Parameter or a Constant does.")
            if self.signature.shape.HasUnboundDimension or self.signature.shape.IsUnknown:
                raise ValueError(f"{self} has no value yet, because its shape has not been inferred.")
            self.signature = stored_signature(self.signature.shape, self.signature.dtype or DataType.Float)
            self.value = self.make_value(self.signature.shape, data_type=self.signature.dtype)
        return self.value

    def __repr__(self) -> str:
        symbols = {BATCH: "#", SEQUENCE: "*", UNKNOWN_AXES[0]: "???"}
        axes = ", ".join(symbols.get(axis, axis.Name) for axis in self.signature.axes)
        return f"{self.kind.name}('{self.name or self.uid}', {self.signature.shape}, [{axes}])"


class LayOut(NamedTuple):
    """How an operation makes the layout of its output's new dynamic axes.

    `compute` takes the node, the batch metadata and flat host data for the inputs that `needs` lists.
    `probe` is given such an input's position and tensor, and reduces it to the data that `compute` needs.
    """

    compute: Callable[..., Any]
    needs: Callable[[Node], tuple[int, ...]] = lambda node: ()
    probe: Callable[[int, Any], Any] = lambda position, tensor: tensor


@dataclass(frozen=True, eq=False)
class Op:
    """One of CNTK's primitive operations, with its number in model files.

    `infer` takes an `OpContext` and gives each output's signature. `lower` takes that, the
    `LoweringContext` and a tensor for each input, and gives a tensor for each output.
    """

    name: str
    code: int
    infer: Callable[..., Any]
    lower: Callable[..., Any]
    # Whether all inputs are brought to the first output's element type, and dynamic axes, for `lower`.
    same_type: bool = True
    same_axes: bool = True
    # Whether `infer` can do with operands of unknown shape, as it must for a loop to be worked out.
    partial: bool = False
    # Whether `infer` is used whatever is unknown, because the output's dynamic axes are not the operands'.
    own_axes: bool = False
    # Whether the first input is read at other time steps. In a loop, `lower` is given None for it.
    delays: bool = False
    # Whether it leaves a state for sequences that go on in the next minibatch.
    carries: bool = False
    lay_out: LayOut | None = None
    outputs: int = 1  # how many it has while its operands' shapes are unknown
    second_output: str = ""  # what CNTK appends to the node's name for it; it takes no gradient


@dataclass(eq=False)
class Block:
    """A graph used as one operation. Its placeholders stand for the last inputs of its node."""

    op_name: str
    root: Node
    placeholders: list[Var]


def own_copy(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """Attributes for another node. Lists are shared, as only dictionaries are ever changed in place."""
    return {key: copied(x) if isinstance(x, dict) else x for key, x in attributes.items()}


@dataclass(eq=False, repr=False)
class Node:
    """One application of an operation or a block. Programs see it through a Function."""

    op: Op | Block
    inputs: list[Var]
    attributes: dict[str, Any]
    name: str
    uid: str
    outputs: list[Var] = field(default_factory=list)
    state: NDArrayView | None = None  # what the operation keeps between runs, such as a step count
    handle: Any = None  # the public Function for this node alone
    runners: dict[Hashable, Any] = field(default_factory=dict)  # compiled evaluations that end here

    @property
    def op_name(self) -> str:
        return self.op.op_name if isinstance(self.op, Block) else self.op.name

    def add_output(self, signature: Signature = UNKNOWN_SIGNATURE) -> Var:
        index = len(self.outputs)
        suffix = self.op.second_output if index and self.name and isinstance(self.op, Op) else ""
        var = Var(
            VariableKind.Output, signature, self.name + suffix, f"{self.uid}_Output_{index}", False, self
        )
        self.outputs.append(var)
        return var

    def arguments(self) -> list[tuple[Var, Var]]:
        """For a block, each placeholder and the variable that it stands for."""
        if not isinstance(self.op, Block):
            return []
        placeholders = self.op.placeholders
        return list(zip(placeholders, self.inputs[len(self.inputs) - len(placeholders) :], strict=True))

    def __repr__(self) -> str:
        return f"{self.op_name} '{self.name}'" if self.name else self.op_name
