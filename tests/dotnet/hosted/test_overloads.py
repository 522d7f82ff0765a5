"""Every generated constructor, method, operator and property does from C# what it does from Python."""

import importlib
import itertools
import operator
import uuid
from collections.abc import Mapping
from enum import Enum
from pathlib import Path

import numpy as np
import pytest

import cntk_bridge as api
from cntk_bridge import CNTKLib, DataType
from cntk_bridge.values.dictionary.types import plain
from tests.dotnet.hosted.examples import CPU, Examples, argument, variable, view
from tools.csharp import introspection, support, surface
from tools.csharp.forms import Form, form_of

TYPES = surface.select()
MEMBERS = [
    member
    for type_ in TYPES.values()
    if not type_.is_container and not type_.is_enum and type_.name != "float16"
    for member in type_.members
    if member.kind != "static field" and "float16" not in member.signature
]
PROPERTIES = {
    name: [member.name for member in type_.members if member.kind == "property"]
    for name, type_ in TYPES.items()
}
# What tells two objects of a class apart, besides its properties.
STATE = {
    api.Parameter: lambda parameter: parameter.Value(),
    api.Constant: lambda constant: constant.Value(),
    api.NDArrayView: np.array,
    api.NDMask: np.array,
    api.DictionaryValue: lambda value: (value.ValueType(), plain(value) if value.HasValue() else None),
    api.TrainingParameterScheduleDouble: lambda schedule: schedule.Serialize(),
    api.Learner: lambda learner: (
        learner.Update({learner.Parameters()[0]: view(4)}, 3, False),
        learner.Parameters(),
        learner.CreateCheckpoint(),
    ),
    api.Trainer: lambda trainer: (
        trainer.LossFunction(),
        trainer.Model(),
        trainer.TotalNumberOfSamplesSeen(),
    ),
    api.Evaluator: lambda evaluator: evaluator.EvaluationFunction(),
    api.MinibatchSource: lambda source: source.GetNextMinibatch(4, CPU),
}


def describe(x, depth=2):
    """Plain data. The .NET collections have become lists, so these do too."""
    if callable(x):
        return "an action"
    if isinstance(x, Enum):
        return repr(x)
    if isinstance(x, (np.ndarray, np.generic)):
        return x.tolist()
    if isinstance(x, api.CNTKDictionary):
        return {key: describe(value, depth) for key, value in x.items()}
    if isinstance(x, (Mapping, list, tuple, bytes)):
        return [describe(element, depth) for element in (x.items() if isinstance(x, Mapping) else x)]
    if x is None or isinstance(x, (int, float, str)):
        return x if x == x else "NaN"
    if isinstance(x, api.Function):
        return [x.IsComposite, x.Save()]
    readers = [
        operator.attrgetter(name) for cls in type(x).__mro__ for name in PROPERTIES.get(cls.__name__, [])
    ]
    readers += [read for cls, read in STATE.items() if isinstance(x, cls)]
    return [type(x).__name__, *(attempt(read, x, depth - 1) for read in readers if depth)]


def attempt(read, x, depth):
    try:
        return describe(read(x), depth)
    except (RuntimeError, ValueError) as error:  # such as the size of an unknown shape
        return str(error)


def in_python(member, this, arguments):
    owner = this if this is not None else introspection.find(member.owner)
    keywords = {}
    if element := surface.type_argument(member):
        keywords["dataType"] = DataType.Float if element == "float" else DataType.Double
    if member.kind == "ctor":
        # C# tells these apart by their types.
        held = {"uint": [api.DictionaryValue.Type.SizeT], "float": [api.DictionaryValue.Type.Float]}
        extra = (
            held.get(member.parameters[0].type, []) if member.owner == "DictionaryValue" and arguments else []
        )
        return owner(*arguments, *extra, **keywords)
    if member.kind.endswith("property"):
        return setattr(owner, member.name, *arguments) if arguments else getattr(owner, member.name)
    special = {
        "Equals": lambda other: this == other,
        "this": lambda index: this[index],
        "operator +": operator.add,
        "operator *": operator.mul,
        "operator Variable": lambda function: function.Output,
        "operator Function": lambda variable: variable.ToFunction(),
        "operator NDShape": api.NDShape,
    }
    return (special.get(member.name) or getattr(owner, member.name))(*arguments, **keywords)


def in_csharp(hosted, member, this, arguments):
    key = f"{member.owner}\t{member.signature}".replace("virtual ", "").replace("override ", "")
    listed = [each.tolist() if isinstance(each, np.ndarray) else each for each in arguments]
    result, after = hosted.Call(key, this, listed)
    outputs = [value for parameter, value in zip(member.parameters, after, strict=False) if parameter.is_out]
    return outputs or result, after[: len(arguments)]


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    root = tmp_path_factory.mktemp("calls")
    return (root / str(number) for number in itertools.count())


@pytest.fixture
def prepare(monkeypatch, folders):
    """Gives the object and the arguments of a call, in a process that looks the same each time."""
    monkeypatch.setenv("CNTK_BRIDGE_DEVICE", "cpu")
    monkeypatch.setattr("cntk_bridge.backends.settings.settings.deterministic", False)

    for delay in CNTKLib.PastValue, CNTKLib.FutureValue:
        delay(variable(1))  # the first call in a process makes the default state, which takes a uid

    def prepare(member, sets=False):
        folder = next(folders)
        folder.mkdir()
        monkeypatch.chdir(folder)
        monkeypatch.setattr("cntk_bridge.graph.nodes._uids", itertools.count(10**6))
        monkeypatch.setattr("cntk_bridge.values.axis._names_in_use", set())
        monkeypatch.setattr("uuid.uuid4", lambda: uuid.UUID(int=0))
        CNTKLib.ResetRandomSeed(0)
        examples, wanted = Examples(), [(p.name, p.type) for p in member.inputs]
        this = (
            None
            if member.is_static or member.kind == "ctor"
            else argument(examples, member, "this", member.owner)
        )
        wanted += [("value", member.result)] * sets
        return this, [argument(examples, member, *each) for each in wanted]

    return prepare


def label(member):
    return f"{member.owner}.{member.name}({','.join(parameter.type for parameter in member.parameters)})"


CALLS = [pytest.param(member, False, id=label(member)) for member in MEMBERS if not support.refusal(member)]
CALLS += [pytest.param(member, True, id=f"{label(member)}=") for member in MEMBERS if member.has_setter]


@pytest.mark.parametrize(("member", "sets"), CALLS)
def test_csharp_agrees_with_python(hosted, prepare, member, sets):
    def effects(this, result, arguments):
        files = {path.name: path.read_bytes() for path in Path().iterdir() if path.is_file()}
        return describe([result, arguments, this]), files

    this, arguments = prepare(member, sets)
    expected = effects(this, in_python(member, this, arguments), arguments)
    this, arguments = prepare(member, sets)
    assert effects(this, *in_csharp(hosted, member, this, arguments)) == expected


@pytest.mark.parametrize("member", [member for member in MEMBERS if support.refusal(member)], ids=label)
def test_what_is_listed_as_unsupported_says_so(hosted, prepare, member):
    with pytest.raises(importlib.import_module("System").NotSupportedException, match="not supported"):
        in_csharp(hosted, member, *prepare(member))


@pytest.mark.parametrize("member", [member for member in MEMBERS if member.inputs], ids=label)
def test_each_null_is_named_and_no_negative_number_crashes(hosted, prepare, member):
    system = importlib.import_module("System")
    this, arguments = prepare(member)
    for position, parameter in enumerate(member.inputs):
        spoilt = [*arguments[:position], -7 if parameter.type == "int" else None, *arguments[position + 1 :]]
        if parameter.type == "int":
            try:
                in_csharp(hosted, member, this, spoilt)
            except system.Exception as error:
                assert isinstance(error, (system.ArgumentOutOfRangeException, system.NotSupportedException))
        elif form_of(parameter, member, TYPES) not in (Form.SCALAR, Form.OPTIONAL):
            if member.kind == "conversion" or member.name == "Equals":
                assert not in_csharp(hosted, member, this, spoilt)[0]
                continue
            with pytest.raises(system.ArgumentNullException) as raised:
                in_csharp(hosted, member, this, spoilt)
            assert raised.value.ParamName == parameter.name
