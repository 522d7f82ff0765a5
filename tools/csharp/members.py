"""Prints the members of a forwarding class."""

import json

from . import callbacks, documentation, introspection
from .forms import Form, form_of
from .surface import OPERATORS, type_argument
from .table import Member, Parameter, Type

# The DictionaryValue.Type of each C# number that Python cannot recognise.
_HELD_AS = {"uint": "SizeT", "float": "Float"}

# Python has these in a second form that gives all the sequences in one array, so they cross together.
_JOINED = {
    "Value.GetDenseData": "joined_dense",
    "Value.GetDenseArray": "flat_dense",
    "Value.GetOneHotData": "joined_one_hot",
}


def print_member(member: Member, types: dict[str, Type]) -> list[str]:
    comment = documentation.of_member(member, types)
    if member.kind == "enum value":
        return [*comment, f"{member.signature},"]
    attributes = ["[Obsolete]"] if "[Obsolete]" in member.modifiers else []
    modifiers = member.modifiers.replace("[Obsolete] ", "")
    if _introduces(member, types):
        modifiers = modifiers.replace("override ", "")
    return [*comment, *attributes, f"public {modifiers}{_definition(member, types)}"]


def _introduces(member: Member, types: dict[str, Type]) -> bool:
    """Whether no base class has the member. Then there is nothing to override."""
    base = types[member.owner].base
    return base is None or all(other.name != member.name for other in types[base].members)


def _definition(member: Member, types: dict[str, Type]) -> str:
    parameters = ", ".join(map(str, member.parameters))
    arguments = [_argument(parameter, member, types) for parameter in member.inputs]
    if element := type_argument(member):
        arguments.append(f"Argument.ElementType.Of<{element}>()")
    # Python cannot tell int from uint, or float from double.
    if member.owner == "DictionaryValue" and member.kind == "ctor":
        arguments += [f"Type.{_HELD_AS[p.type]}" for p in member.parameters if p.type in _HELD_AS]
    type_parameters = "<T>" if member.is_generic else ""
    head = f"{member.result} {member.name}{type_parameters}".strip()

    # Programs call these three for each sample, so the assembly spares them most calls into Python.
    names = [parameter.name for parameter in member.parameters]
    if member.owner == "NDArrayView" and names[:2] == ["viewShape", "dataBuffer"]:
        return f"{head}({parameters}) : base(DeferredView.Create({', '.join(names)})) {{ }}"
    if (member.owner, member.name) == ("NDShape", "CreateNDShape"):
        return f"{head}({parameters}) => Interned.Shape({names[0]});"
    if (member.owner, member.name) == ("DeviceDescriptor", "CPUDevice"):
        return f"{head} => Interned.CpuDevice();"

    match member.kind:
        case "ctor":
            handle = f"Interpreter.Create<{member.owner}>({', '.join(arguments)})"
            return f"{head}({parameters}) : base({handle}) {callbacks.constructor_body(member)}"
        case "static field":
            # Read now: a static constructor that waited for the GIL could deadlock.
            return f"{head} = {json.dumps(introspection.find(f'{member.owner}.{member.name}'))};"
        case "property" | "static property":
            return f"{head} {{ {_accessors(member, types)} }}"
        case "indexer":
            return f"{head}[{parameters}] => {_call(member.result, 'this', '__getitem__', arguments)};"
        case "operator":
            return f"{head}({parameters}) => {_operator(member, arguments)};"
        case "conversion":
            return f"{head}({parameters}) => {_conversion(member)};"
    if member.name == "Equals":
        return f"{head}({parameters}) => Equals((object){member.parameters[0].name});"
    if member.name == "CSharp_SizeTVector_AddExt":  # the vector is a managed one
        return f"{head}({parameters}) => Argument.NotNull(vectorSizeT, nameof(vectorSizeT)).Add((uint)dim);"
    if member.name == "CopyVariableValueTo":
        getter = "GetDenseData<T>" if member.is_generic else "GetOneHotData"
        call = f"Argument.Refill(sequences, nameof(sequences), {getter}(outputVariable))"
        return f"{head}({parameters}) => {call};"
    if joined := _JOINED.get(f"{member.owner}.{member.name}"):
        return f"{head}({parameters}) => {_call(member.result, 'this', joined, arguments)};"
    target = None if member.is_static else "this"
    name = f"cntk_bridge.{member.owner}.{member.name}" if member.is_static else member.name
    outputs = [parameter for parameter in member.parameters if parameter.is_out]
    if outputs:
        call = _call(f"Tuple<{', '.join(output.type for output in outputs)}>", target, name, arguments)
        lists = [output.name for output in outputs if output.type.startswith("IList<")]
        statements = [f"({', '.join(output.name for output in outputs)}) = {call};"]
        statements += [f"{each} = Element.InVector({each});" for each in lists]
        return f"{head}({parameters}) {{ {' '.join(statements)} }}"
    call = _call(member.result, target, name, arguments)
    return f"{head}({parameters}) {callbacks.method_body(member, call)}"


def _argument(parameter: Parameter, member: Member, types: dict[str, Type]) -> str:
    form = form_of(parameter, member, types)
    name = parameter.name
    if parameter.type == "Action":
        return f"Callbacks.Weak({name}, nameof({name}))"
    if parameter.type.startswith("Func<"):  # only for delegates that are done with when the call returns
        return f"Interpreter.Callable(Argument.NotNull({name}, nameof({name})))"
    if member.owner == "Value" and parameter.type == "IEnumerable<NDArrayView>":
        return f"Argument.Views({name}, nameof({name}))"
    return name if form == Form.SCALAR else f"Argument.{form.value}({name}, nameof({name}))"


def _call(result: str, target: str | None, name: str, arguments: list[str]) -> str:
    """A call of a method of the target or, without one, of the function at a dotted path."""
    type_arguments = "" if result == "void" else f"<{result}>"
    call = ", ".join([json.dumps(name), *arguments])
    if target:
        return f"Interpreter.CallMethod{type_arguments}({target}, {call})"
    return f"Interpreter.Call{type_arguments}({call})"


def _accessors(member: Member, types: dict[str, Type]) -> str:
    owner = f"typeof({member.owner})" if member.is_static else "this"
    read = f'Interpreter.Get<{member.result}>({owner}, "{member.name}")'
    if member.has_setter and member.result.endswith("Vector"):
        read += f".WrittenThrough(vector => {member.name} = vector)"
    getter = f"get => {read};"
    if not member.has_setter:
        return getter
    value = _argument(Parameter(member.result, "value"), member, types)
    return f'{getter} set => Interpreter.Set({owner}, "{member.name}", {value});'


def _operator(member: Member, arguments: list[str]) -> str:
    return _call(member.result, None, f"operator.{OPERATORS[member.name]}", arguments)


def _conversion(member: Member) -> str:
    """Null converts to null, so that the call it was meant for names the missing argument."""
    source = member.parameters[0].name
    python_name = OPERATORS[member.name]
    if python_name == "CreateNDShape":
        return f"{source} is null ? null : {python_name}({source})"
    return f"{source}?.{python_name}{'()' if python_name == 'ToFunction' else ''}"
