"""Every member of the API refuses, with a TypeError, an argument that C#'s compiler would refuse."""

import re
from collections import defaultdict

import numpy as np
import pytest

from cntk_bridge import CNTKLib, DataType, DeviceDescriptor, Value, Variable
from tests.dotnet.hosted.examples import Examples, argument
from tests.dotnet.hosted.test_overloads import MEMBERS, in_python
from tools.csharp import support

CPU = DeviceDescriptor.CPUDevice
WHOLE, REAL = "int|uint|long|ulong", "float|double|T"
# Each piece of junk, and the C# types for which it is none.
JUNK = [
    (object(), "object"),
    ({}, "IDictionary.*|UnorderedMap.*|CNTKDictionary"),
    (CPU, "DeviceDescriptor"),
    ("1", "string"),
    (Variable.InputVariable([1], DataType.Float), "Variable|Function"),
    (1.5, REAL),
    (True, "bool"),
    (1, f"{WHOLE}|{REAL}"),
]
FAMILIES = defaultdict(list)
# Any object can be compared or sent to other workers, and a writer's empty methods are to be overridden.
OPEN = re.compile(r".*\.Equals|ProgressWriter\.(On.*|Write)|DistributedCommunicator\.(Broadcast|Sum)")
for each in MEMBERS:
    name = f"{each.owner}.{each.name}"
    if each.kind in ("ctor", "method", "static") and not OPEN.fullmatch(name) and not support.refusal(each):
        FAMILIES[name].append(each)


def spoilt_calls(member, family, arguments):
    """The place of the junk, and arguments with junk that no overload has a use for there."""
    yield "a surplus argument", [*arguments, object()]
    for position, parameter in enumerate(member.inputs):
        allowed = {x.inputs[position].type for x in family if len(x.inputs) > position}
        if position == len(arguments) - 1 and any(p.name == "name" for x in family for p in x.inputs):
            allowed.add("string")  # a name may follow any of the optional arguments
        if parameter.name == "metrics":  # one may stand for a list of it
            allowed.add("Function")
        if "DictionaryValue" in allowed:  # it stands for a plain value of any type
            continue
        for junk, types in JUNK:
            if not any(re.fullmatch(types, name) for name in allowed):
                yield (
                    f"{junk!r} as {parameter.name}",
                    [*arguments[:position], junk, *arguments[position + 1 :]],
                )


def is_longest(member, family):
    own = [x.type for x in member.inputs]
    return not any([x.type for x in other.inputs[:-1]] == own for other in family if other.inputs)


@pytest.mark.parametrize("name", FAMILIES)
def test_junk_is_a_type_error(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    family, faults = FAMILIES[name], set()
    for member in (x for x in family if is_longest(x, family)):
        examples = Examples()
        this = (
            None
            if member.is_static or member.kind == "ctor"
            else argument(examples, member, "this", member.owner)
        )
        arguments = [argument(examples, member, x.name, x.type) for x in member.inputs]
        for what, spoilt in spoilt_calls(member, family, arguments):
            try:
                in_python(member, this, spoilt)
                faults.add(f"{what} is accepted")
            except TypeError:
                pass
            except Exception as error:
                faults.add(f"{what} raises {type(error).__name__}")
    assert not faults, "; ".join(sorted(faults))


def vector():
    return Variable.InputVariable([2], DataType.Float, "x")


def evaluation(*rest, **named):
    x = vector()
    negated = CNTKLib.Negate(x)
    outputs = {negated: None}
    negated.Evaluate({x: Value.CreateBatch([2], [1, 2], CPU)}, outputs, *rest, **named)
    return outputs[negated].GetDenseData(negated)[0].tolist()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: evaluation({}, CPU), "createPersistentOutputValues must be True or False, not {}"),
        (lambda: evaluation(CPU, CPU), "CPU is one argument too many"),
        (lambda: evaluation(device=CPU), "there is no parameter device"),
        (lambda: evaluation(), "computeDevice is missing"),
        (lambda: CNTKLib.Plus(vector(), vector(), vector()), r"Plus: name must be a string, not Input\('x'"),
        (lambda: CNTKLib.Plus(vector(), 1), "rightOperand must be a Variable or a Function, not 1"),
        (lambda: CNTKLib.TopK(vector(), 1.0), "k must be an integer, not 1.0"),
        (lambda: CNTKLib.Reshape(vector(), [2.0]), r"newShape must be a list.*integer, not \[2.0\]"),
        (lambda: CNTKLib.Exp(vector(), operand=vector()), "operand is given twice"),
        (lambda: CNTKLib.GlorotUniformInitializer(1, 1, 0, "7"), "seed must be an integer or None"),
        (lambda: Variable.InputVariable(2, DataType.Float), "shape must be a list"),
    ],
)
def test_the_argument_is_named(call, message):
    with pytest.raises(TypeError, match=message):
        call()


def test_what_stands_for_csharps_types_is_accepted():
    assert (
        evaluation(np.True_, CPU)
        == evaluation(computeDevice=CPU)
        == evaluation(False, computeDevice=CPU)
        == [-1, -2]
    )
    x = Variable.InputVariable(np.array([4, 4, 1]), DataType.Float, isSparse=np.False_)
    assert CNTKLib.TopK(x, np.int64(2)).Outputs[0].Shape == (2, 4, 1)
    assert CNTKLib.LeakyReLU(x, np.float32(0.5)).Output.Shape == CNTKLib.LeakyReLU(x, 1).Output.Shape
    assert CNTKLib.Reshape(CNTKLib.Exp(x), (n for n in (2, 8))).Output.Shape == (2, 8)
    assert CNTKLib.Sum(iter([x, x]), name="sum").Name == "sum"
