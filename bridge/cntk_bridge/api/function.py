"""Function: a graph, or one operation of it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, MutableMapping, Sequence
from typing import Any, ClassVar, TypeVar, cast, overload

from cntk_bridge.api.parameter import Constant, Parameter
from cntk_bridge.api.pickling import carried_nodes
from cntk_bridge.api.profile import Profile, print_profile, profile_of
from cntk_bridge.api.variable import FunctionMakers, Operand, Variable, handle, var_of
from cntk_bridge.files import FilePath
from cntk_bridge.graph.build import COMBINE, make_block, make_node
from cntk_bridge.graph.clone import ParameterCloningMethod, clone, flattened
from cntk_bridge.graph.edit import replace_placeholders
from cntk_bridge.graph.nodes import MAX_OUTPUTS, Block, Node, Op, Var, VariableKind, new_uid
from cntk_bridge.graph.walk import leaves, nodes_below, preorder
from cntk_bridge.ops.elementwise import NO_OP
from cntk_bridge.ops.sequence_axes import RECONCILE
from cntk_bridge.runtime.diagnosis import Diagnosis
from cntk_bridge.runtime.gradients import GradientRunner
from cntk_bridge.runtime.runner import Runner
from cntk_bridge.serialization import models
from cntk_bridge.serialization.attributes import CUSTOM, to_file
from cntk_bridge.serialization.models import ModelFormat
from cntk_bridge.serialization.writer import VERSIONS, Model
from cntk_bridge.values.arguments import check, checked
from cntk_bridge.values.axis import BATCH, UNKNOWN_AXES
from cntk_bridge.values.device import DeviceDescriptor, or_default
from cntk_bridge.values.dictionary.types import CNTKDictionary, copied
from cntk_bridge.values.value import Value

# A dictionary's type is invariant. These let its keys be Variables, Parameters, Functions or a mixture.
Key = TypeVar("Key", bound=Operand)
OutputKey = TypeVar("OutputKey", bound=Operand)
OutputValue = TypeVar("OutputValue", bound=Value | None)
GradientKey = TypeVar("GradientKey", bound=Operand)
GradientValue = TypeVar("GradientValue", bound=Value | None)
Fetched = MutableMapping[Any, Any]


class Function(Operand):
    """A model, or one operation of it. The operations of CNTKLib make them.

    A composite Function is the whole graph that computes its outputs. A primitive Function, such as a
    composite's RootFunction, is a single operation, which may be a block with a graph inside.
    """

    __slots__ = ("_attributes", "_composite", "_name", "_uid", "node")
    MaxNumOutputs: ClassVar[int] = MAX_OUTPUTS

    def __init__(self, node: Node, name: str, composite: bool = True) -> None:
        self.node = node
        self._name = name
        self._composite = composite
        self._uid = new_uid("CompositeFunction") if composite else node.uid
        self._attributes = {} if composite else node.attributes

    @staticmethod
    @checked
    def Load(
        filepath: FilePath | bytes | bytearray | memoryview,
        computeDevice: DeviceDescriptor | None = None,
        format: ModelFormat = ModelFormat.CNTKv2,
    ) -> Function:
        """Read a model from a file, or from the bytes of one.

        Args:
            computeDevice: Where its parameters are put. By default, on the default device.
            format: CNTKv2, which also reads CNTK's version 1 models, or ONNX.

        Raises:
            OSError: The file cannot be read.
            ValueError: It is damaged, or is not a model in that format.
            NotImplementedError: The model uses something that is not supported.
        """
        source = bytes(filepath) if isinstance(filepath, bytearray | memoryview) else filepath
        model = models.load(source, or_default(computeDevice), format)
        function = Function(model.root, model.name)
        function._uid = model.uid
        return function

    @overload
    def Save(self) -> bytes: ...

    @overload
    def Save(self, filepath: FilePath, format: ModelFormat = ModelFormat.CNTKv2) -> None: ...

    @checked
    def Save(
        self, filepath: FilePath | None = None, format: ModelFormat = ModelFormat.CNTKv2
    ) -> bytes | None:
        """Write the whole graph, with its parameters, to a file. Without a path, return the file's bytes.

        An existing file is replaced in one step, so a failure leaves it as it was.

        Raises:
            OSError: The file cannot be written.
            NotImplementedError: The format is ONNX, and there is no path or an operation has no ONNX form.
        """
        model = Model(self.node, self.Name, Function.AsComposite(self).Uid)
        if filepath is not None:
            models.save(model, filepath, format)
            return None
        if format != ModelFormat.CNTKv2:
            raise NotImplementedError("An ONNX model is saved to a path, not to bytes.")
        return models.to_bytes(model)

    @checked
    def Restore(self, filepath: FilePath) -> None:
        """Take the parameters, constants and random states from a saved copy of this graph.

        Raises:
            OSError: The file cannot be read.
            ValueError: It is damaged, or holds another graph.
        """
        models.restore(self.node, filepath)

    @staticmethod
    @checked
    def Combine(operands: Iterable[Operand], name: str = "") -> Function:
        """One Function with all the outputs of the operands, to be computed or saved together."""
        variables: list[Var] = []
        for operand in operands:
            variables += operand.node.outputs if isinstance(operand, Function) else [var_of(operand)]
        if not variables:
            raise ValueError("Combine needs at least one operand.")
        return Function(make_node(COMBINE, variables, {}, name), name)

    @staticmethod
    @checked
    def Alias(operand: Operand, name: str = "") -> Function:
        """The operand under another name."""
        return operation(NO_OP, [operand], name)

    @staticmethod
    @checked
    def AsComposite(rootFunction: Operand, name: str = "") -> Function:
        """The whole graph below a primitive Function."""
        root = as_function(rootFunction)
        return root if root.IsComposite else Function(root.node, name)

    @property
    def var(self) -> Var:
        if len(self.node.outputs) != 1:
            raise ValueError(f"{self} has {len(self.node.outputs)} outputs; pick one of its Outputs.")
        return self.node.outputs[0]

    @property
    def Name(self) -> str:
        """The name that it was given, which may be empty."""
        return self._name if self._composite else self.node.name

    @property
    def Uid(self) -> str:
        """An identifier that it was given automatically. A loaded Function has the one in its file."""
        return self._uid

    @property
    def OpName(self) -> str:
        """A primitive Function's operation, such as "Times". For a composite, ask its RootFunction."""
        return "CompositeFunctionOpName" if self._composite else self.node.op_name

    @property
    def CurrentVersion(self) -> int:
        """The version of the record that a model file has for it."""
        return VERSIONS["CompositeFunction" if self._composite else "PrimitiveFunction"]

    def Attributes(self) -> CNTKDictionary:
        """A copy of a primitive Function's settings. For a composite, ask its RootFunction."""
        return cast(CNTKDictionary, copied(self._attributes if self._composite else to_file(self.node)))

    def GetCustomAttributes(self) -> CNTKDictionary:
        """A dictionary for the program's own use. An operation's is cloned and saved with it."""
        return cast(CNTKDictionary, self._attributes.setdefault(CUSTOM, CNTKDictionary()))

    def ResetCustomAttributes(self) -> None:
        """Empty the custom attributes."""
        self.GetCustomAttributes().clear()

    @property
    def IsComposite(self) -> bool:
        """Whether it is a whole graph."""
        return self._composite

    @property
    def IsPrimitive(self) -> bool:
        """Whether it is one operation, which may be a block."""
        return not self._composite

    @property
    def IsBlock(self) -> bool:
        """Whether it is one operation with a graph inside."""
        return not self._composite and isinstance(self.node.op, Block)

    @property
    def RootFunction(self) -> Function:
        """The last operation."""
        return primitive(self.node)

    @property
    def Output(self) -> Variable:
        """The only output.

        Raises:
            ValueError: There are several.
        """
        return handle(self.var)

    @property
    def Outputs(self) -> list[Variable]:
        """All the outputs."""
        return [*map(handle, self.node.outputs)]

    @property
    def Inputs(self) -> list[Variable]:
        """A composite's inputs, parameters, constants and placeholders; an operation's operands."""
        return [*map(handle, leaves(self.node) if self._composite else self.node.inputs)]

    @property
    def Arguments(self) -> list[Variable]:
        """The Inputs that have no value of their own, and so must be fed or replaced."""
        return [x for x in dict.fromkeys(self.Inputs) if not x.var.stored]

    def _inputs(self, kind: VariableKind) -> list[Variable]:
        return [x for x in dict.fromkeys(self.Inputs) if x.Kind == kind]

    def Parameters(self) -> list[Parameter]:
        """The parameters, depth first, left operand first."""
        return cast(list[Parameter], self._inputs(VariableKind.Parameter))

    def Constants(self) -> list[Constant]:
        """The constants, depth first, left operand first."""
        return cast(list[Constant], self._inputs(VariableKind.Constant))

    def Placeholders(self) -> list[Variable]:
        """The placeholders, depth first, left operand first."""
        return self._inputs(VariableKind.Placeholder)

    @checked
    def ReplacePlaceholders(self, placeholderReplacements: Mapping[Key, Operand]) -> Function:
        """Replace placeholders in this graph itself. This is how a recurrent loop is closed.

        Args:
            placeholderReplacements: Each placeholder, and what takes its place.

        Returns:
            This Function.

        Raises:
            ValueError: A key is not a placeholder of this graph, or a replacement does not fit. The graph is
                then unchanged.
        """
        replace_placeholders(self.node, _pairs(placeholderReplacements))
        return self

    @checked
    def ReplacePlaceholder(self, placeholderReplacement: Operand) -> Function:
        """Replace the only placeholder, as ReplacePlaceholders does.

        Raises:
            ValueError: There is not exactly one, or the replacement does not fit.
        """
        placeholders = self.Placeholders()
        if len(placeholders) != 1:
            raise ValueError(f"{self} has {len(placeholders)} placeholders; use ReplacePlaceholders.")
        return self.ReplacePlaceholders({placeholders[0]: placeholderReplacement})

    @checked
    def Clone(
        self,
        parameterCloneMethod: ParameterCloningMethod = ParameterCloningMethod.Share,
        replacements: Mapping[Key, Operand] | None = None,
    ) -> Function:
        """A copy of the graph.

        Args:
            parameterCloneMethod: Whether the parameters are shared, copied, or copied into constants.
            replacements: Variables of this graph, and what the copy has in their place. What only a replaced
                variable depends on is left out.

        Raises:
            ValueError: A replacement does not fit, or only some of the outputs are replaced.

        Warning:
            The copy has input variables of its own. Feed it through its own Arguments, or map each input to
            itself in `replacements`.
        """
        pairs = _pairs(replacements or {})
        if self.node.op is not COMBINE and not pairs.keys().isdisjoint(self.node.outputs):
            if not pairs.keys() >= set(self.node.outputs):
                raise ValueError(f"Either all the outputs of {self} are replaced, or none.")
            outputs = [handle(pairs[var]) for var in self.node.outputs]
            return as_function(outputs[0]) if len(outputs) == 1 else Function.Combine(outputs)
        return Function(clone(self.node, parameterCloneMethod, pairs), self.Name)

    @checked
    def CloneFlattened(
        self, parameterCloneMethod: ParameterCloningMethod = ParameterCloningMethod.Share
    ) -> Function:
        """A clone in which every block is replaced by what is inside it."""
        return Function(flattened(self.node, parameterCloneMethod), self.Name)

    @checked
    def FindAllWithName(self, name: str, nestedSearchInsideBlockFunction: bool = False) -> list[Function]:
        """The operations with this name, from the root down.

        Args:
            nestedSearchInsideBlockFunction: Whether to look inside blocks too.
        """
        return [
            primitive(node)
            for node in preorder(self.node, nestedSearchInsideBlockFunction)
            if node.name == name
        ]

    @checked
    def FindByName(self, name: str, nestedSearchInsideBlockFunction: bool = False) -> Function | None:
        """The one operation with this name, or null if there is none.

        Args:
            nestedSearchInsideBlockFunction: Whether to look inside blocks too.

        Raises:
            RuntimeError: Several have the name.
        """
        found = self.FindAllWithName(name, nestedSearchInsideBlockFunction)
        if len(found) > 1:
            raise RuntimeError(f"{len(found)} operations are named '{name}'; use FindAllWithName.")
        return found[0] if found else None

    @checked
    def SetName(self, name: str) -> None:
        """Name a Function that has no name yet.

        Raises:
            ValueError: It has one already.
        """
        if self.Name:
            raise ValueError(f"{self} is already named '{self.Name}'.")
        if self._composite:
            self._name = name
        else:
            self.node.name = name

    def _block(self) -> Block:
        if self._composite or not isinstance(self.node.op, Block):
            raise ValueError(f"{self} is not a block; a composite's RootFunction may be one.")
        return self.node.op

    def BlockRoot(self) -> Function:
        """The last operation inside a block.

        Raises:
            ValueError: This is not a block.
        """
        return primitive(self._block().root)

    def BlockArgumentsMapping(self) -> list[tuple[Variable, Variable]]:
        """Each placeholder inside a block, and the variable that it stands for.

        Raises:
            ValueError: This is not a block.
        """
        self._block()
        return [(handle(inner), handle(outer)) for inner, outer in self.node.arguments()]

    @overload
    def Evaluate(
        self,
        inputs: Mapping[Key, Value],
        outputs: MutableMapping[OutputKey, OutputValue],
        computeDevice: DeviceDescriptor,
    ) -> None: ...

    @overload
    def Evaluate(
        self,
        inputs: Mapping[Key, Value],
        outputs: MutableMapping[OutputKey, OutputValue],
        createPersistentOutputValues: bool,
        computeDevice: DeviceDescriptor,
    ) -> None: ...

    def Evaluate(self, inputs: Mapping[Any, Value], outputs: Fetched, *rest: Any, **named: Any) -> None:
        """Run the graph on a minibatch, without training it.

        The first call for a set of outputs compiles the graph, and later ones reuse the code. Calls from
        several threads take turns.

        Args:
            inputs: A Value for each input variable that the outputs depend on.
            outputs: Its keys are the variables to compute, which may be any in the graph. A null entry is
                given a new Value, and an existing Value is overwritten.
            createPersistentOutputValues: Has no effect: a result stays valid for as long as it is referenced.

        Raises:
            ValueError: An input is missing or does not fit its variable, or an output is not part of the
                graph.
        """
        # This is a hot path, so the full check of the arguments is only for unusual calls.
        device: Any = rest[-1] if rest else None
        usual = (
            type(inputs) is type(outputs) is dict
            and (len(rest) == 1 or (len(rest) == 2 and type(rest[0]) is bool))
            and type(device) is DeviceDescriptor
        )
        if named or not usual:
            check(Function.Evaluate, self, inputs, outputs, *rest, **named)
            device = named.get("computeDevice", device)
        wanted: tuple[Var, ...] = ()
        for key in outputs:
            wanted += (key._var if type(key) is Variable else var_of(key),)
        runner = self.node.runners.get(wanted) or self._runner(wanted)
        with runner.lock:
            results = runner.run(runner.prepare(by_var(inputs), device))
        deliver(results, outputs)

    def _runner(self, wanted: tuple[Var, ...]) -> Runner:
        if not wanted:
            raise ValueError("Evaluate needs at least one variable among the keys of `outputs`.")
        check_outputs(wanted, [self.node])
        memory = self.node.runners.setdefault("memory", {})
        runner: Runner = self.node.runners.setdefault(wanted, Runner(wanted, memory=memory))
        return runner

    @overload
    def Gradients(
        self,
        arguments: Mapping[Key, Value],
        gradients: MutableMapping[GradientKey, GradientValue],
        outputsToEvaluate: MutableMapping[OutputKey, OutputValue],
        computeDevice: DeviceDescriptor | None = None,
        training: bool = True,
    ) -> None: ...

    @overload
    def Gradients(
        self,
        arguments: Mapping[Key, Value],
        rootGradient: Value,
        gradients: MutableMapping[GradientKey, GradientValue],
        outputsToEvaluate: MutableMapping[OutputKey, OutputValue],
        computeDevice: DeviceDescriptor | None = None,
        training: bool = True,
    ) -> None: ...

    @overload
    def Gradients(
        self,
        arguments: Mapping[Key, Value],
        gradientRoot: Operand,
        gradients: MutableMapping[GradientKey, GradientValue],
        outputsToEvaluate: MutableMapping[OutputKey, OutputValue],
        computeDevice: DeviceDescriptor | None = None,
        training: bool = True,
    ) -> None: ...

    @overload
    def Gradients(
        self,
        arguments: Mapping[Key, Value],
        gradientRoot: Operand,
        rootGradient: Value,
        gradients: MutableMapping[GradientKey, GradientValue],
        outputsToEvaluate: MutableMapping[OutputKey, OutputValue],
        computeDevice: DeviceDescriptor | None = None,
        training: bool = True,
    ) -> None: ...

    @checked
    def Gradients(self, arguments: Mapping[Any, Value], *rest: Any, **named: Any) -> None:
        """Compute the gradients of the output with respect to parameters and inputs. No parameter changes.

        What is differentiated is the sum of the output's elements over the whole minibatch. The forward and
        the backward pass are compiled into one step at the first call. `Learner.Update` takes the results.

        Args:
            arguments: A Value for each input variable that the results depend on.
            gradientRoot: The variable to differentiate, if it is not this Function's only output.
            rootGradient: A weight for each element of the root, in the place of 1.
            gradients: Its keys are parameters, and inputs that were made with `needsGradient`. A null entry
                is given a new Value, and an existing Value is overwritten. A table that is only multiplied
                by sparse data has a sparse gradient.
            outputsToEvaluate: Further variables to compute, as by `Evaluate`. It may be empty.
            training: If true, as in CNTK, dropout drops elements, and batch normalisation uses the
                minibatch's statistics and updates its running ones. If false, the gradients are those of
                what `Evaluate` computes, as a saliency map needs.

        Raises:
            ValueError: An input is missing or does not fit its variable, or a key is not part of the graph
                or has no gradient.
        """
        if rest and isinstance(rest[0], Operand):
            named["gradientRoot"], rest = rest[0], rest[1:]
        if rest and isinstance(rest[0], Value):
            named["rootGradient"], rest = rest[0], rest[1:]
        self._gradients(arguments, *rest, **named)

    def _gradients(
        self,
        arguments: Mapping[Any, Value],
        gradients: Fetched,
        outputsToEvaluate: Fetched,
        computeDevice: DeviceDescriptor | None = None,
        training: bool = True,
        gradientRoot: Operand | None = None,
        rootGradient: Value | None = None,
    ) -> None:
        root = self.var if gradientRoot is None else var_of(gradientRoot)
        wanted, outputs = tuple(map(var_of, gradients)), tuple(map(var_of, outputsToEvaluate))
        key = root, wanted, outputs, rootGradient is not None, bool(training)
        runners = self.node.runners
        if key not in runners:
            check_outputs((root, *wanted, *outputs), [self.node])
            _check_differentiable(wanted)
            runners.setdefault(key, GradientRunner(*key, runners.setdefault("memory", {})))
        results = runners[key].run(by_var(arguments), rootGradient, or_default(computeDevice))
        deliver(results, gradients)
        deliver(results[len(wanted) :], outputsToEvaluate)

    @checked
    def FindNonFinite(
        self, arguments: Mapping[Key, Value], computeDevice: DeviceDescriptor | None = None
    ) -> str | None:
        """Name the operation that first makes a NaN or an infinity in what `Evaluate` would give.

        Args:
            arguments: A Value for each input variable.

        Returns:
            A description with its operands' ranges, or null if all the outputs are finite.
        """
        runners = self.node.runners
        if Diagnosis not in runners:
            runners[Diagnosis] = Diagnosis(self.node.outputs, None, False, runners.setdefault("memory", {}))
        diagnosis: Diagnosis = runners[Diagnosis]
        return diagnosis.find(by_var(arguments), or_default(computeDevice))

    def GetProfile(self) -> Profile:
        """The time and memory of its layers, in the evaluations since `CNTKLib.EnableNodeTiming`.

        If there has been none, it is the profile of the training steps that it is part of.

        Raises:
            RuntimeError: It has not run since then.
        """
        return profile_of([self.node], None)

    def PrintNodeTiming(self) -> None:
        """Print the table of `GetProfile`. If nothing has been timed, say so on standard error."""
        print_profile(self.GetProfile)

    @checked
    def AsString(self, doNotInferOutputs: bool = True) -> str:
        """A description of its operation, arguments and outputs.

        Args:
            doNotInferOutputs: Has no effect: the outputs are always known.
        """
        kind = f"Composite({self.node.op_name})" if self._composite else self.OpName
        return f"{kind}: {', '.join(map(str, self.Arguments))} -> {', '.join(map(str, self.Outputs))}"

    __repr__ = AsString

    def __reduce__(self) -> tuple[Any, ...]:
        own = (self._name, self._uid, self._attributes) if self._composite else None
        return _unpickled, (carried_nodes(self.node), self.node, own)


def _unpickled(nodes: list[Node], root: Node, composite: tuple[str, str, dict[str, Any]] | None) -> Function:
    if composite is None:
        return primitive(root)
    function = Function(root, "")
    function._name, function._uid, function._attributes = composite
    return function


def primitive(node: Node) -> Function:
    """The one public object for a single node."""
    if node.handle is None:
        node.handle = Function(node, node.name, composite=False)
    found: Function = node.handle
    return found


def as_function(operand: object) -> Function:
    """A Function as it is, or the graph that computes a Variable."""
    if isinstance(operand, Function):
        return operand
    var = var_of(operand)
    return Function(var.owner, var.owner.name) if var.owner else Function.Combine([handle(var)])


def operation(op: Op, operands: Iterable[Operand], name: str, **attributes: Any) -> Function:
    """Apply a primitive operation. The attributes have the names and types that model files use."""
    inputs = [*map(var_of, operands)]
    if len(inputs) == 2 and op.same_axes and inputs[0].signature.axes != inputs[1].signature.axes:
        inputs = [_along_sequence(op, inputs[0], inputs[1]), _along_sequence(op, inputs[1], inputs[0])]
    return Function(make_node(op, inputs, attributes, name), name)


Operand._makers = FunctionMakers(primitive, as_function, operation)


def _along_sequence(op: Op, var: Var, other: Var) -> Var:
    """As in CNTK, an operand without the other's sequence axis is broadcast along it by a node of its own.

    An operand whose axes are unknown may yet turn out to be a matmul's weights or a convolution's kernel,
    which must not be broadcast. So that is done only for the operations that can work with unknown shapes.
    """
    axes = var.signature.axes
    if len(other.signature.axes) == 2 and (axes == (BATCH,) or (axes == UNKNOWN_AXES and op.partial)):
        return make_node(RECONCILE, [var, other], {}, "").outputs[0]
    return var


def block(
    op_name: str, operands: Iterable[Operand], body: Callable[..., Function], name: str, **attributes: Any
) -> Function:
    """Apply a formula over other operations as one block, which is how CNTK defines many of them."""
    node = make_block(op_name, [*map(var_of, operands)], lambda *inner: body(*map(handle, inner)).node, name)
    node.attributes.update(attributes)
    return Function(node, name)


def _pairs(replacements: Mapping[Key, Operand]) -> dict[Var, Var]:
    return {var_of(old): var_of(new) for old, new in replacements.items()}


def by_var(values: Mapping[Any, Any]) -> dict[Var, Any]:
    found = {}
    for key in values:  # quicker than a comprehension, and every step comes through here
        found[key._var if type(key) is Variable else var_of(key)] = values[key]
    return found


def check_outputs(wanted: Iterable[Var], roots: Iterable[Node]) -> None:
    """Refuse variables that are not part of the graph."""
    known = {var for node in nodes_below(roots) for var in (*node.inputs, *node.outputs)}
    foreign = [var for var in wanted if var not in known]
    if foreign:
        raise ValueError(f"{', '.join(map(str, foreign))} cannot be fetched: it is not part of this graph.")


def _check_differentiable(wanted: Sequence[Var]) -> None:
    if not wanted:
        raise ValueError("Gradients needs at least one variable among the keys of `gradients`.")
    for var in wanted:
        if var.owner or not var.needs_gradient:
            raise ValueError(
                f"{var} has no gradient: only a Parameter does, or an input that is made with needsGradient."
            )


def deliver(results: Sequence[Value], outputs: Fetched) -> None:
    """Put results into the caller's dictionary."""
    for i, key in enumerate([*outputs]):
        if (existing := outputs[key]) is None:
            outputs[key] = results[i]
        elif isinstance(existing, Value):
            existing.CopyFrom(results[i])
        else:
            raise TypeError(f"The entry for {key} in outputs must be a Value or None, not {existing!r}.")
