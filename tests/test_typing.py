"""What mypy makes of the package from a user's folder, where only `py.typed` lets it read the annotations."""

import inspect
import os
import re
import shutil
import subprocess
import sys
import typing
from collections import defaultdict
from enum import Enum
from pathlib import Path

import pytest

import cntk_bridge
from cntk_bridge import CNTKLib, containers
from tools.csharp import table
from tools.workspace import ROOT

PRELUDE = """\
import numpy as np
from cntk_bridge import *
cpu, real = DeviceDescriptor.CPUDevice, DataType.Float
x = Variable.InputVariable([3], real)
w = Parameter([2, 3], real, 0.5, cpu)
z = CNTKLib.Times(w, x)
v = Value.CreateBatch([3], [1, 2, 3], cpu)
outputs: dict[Variable, Value | None] = {z.Output: None}
"""
RIGHT = [
    'CNTKLib.Times(w, x, "z")',
    'CNTKLib.Times(w, CNTKLib.Tanh(x), 1, "z").Output.Shape.Rank',
    'CNTKLib.ReduceSum(z, [Axis(0)], "sum")',
    'CNTKLib.ClassificationError(z, z, "errors")',
    "CNTKLib.PastValue(x, 2)",
    'CNTKLib.InputVariable([3], True, real, "words")',
    'CNTKLib.PlaceholderVariable("state")',
    "CNTKLib.SequenceGather(x, CNTKLib.SequenceIsFirst(x), PairSizeTInt(0, 1))",
    "w * x + z",
    "Value.CreateBatch([3], np.zeros((2, 3)), cpu, dataType=real)",
    "Value.CreateBatch([1, 1, 2], [[[[1.0]], [[2]]]], cpu)",
    "Value.CreateBatch(10, range(4), 1, 2, cpu)",
    "Value.CreateSequence(4, 1, [0, 1], [2], [1.5], False, cpu)",
    "Value.CreateBatchOfSequences([1], [[1, 2], np.ones(3)], [True, False], cpu)",
    "NDArrayView([2], (n for n in [1, 2]), cpu, True).DeepClone(False)",
    "z.Evaluate({x: v}, outputs, cpu)",
    "z.Evaluate({x: v}, {z: None}, True, cpu)",
    "z.Clone(ParameterCloningMethod.Share, {x: CNTKLib.Tanh(x), w: w})",
    "v.GetDenseData(CNTKLib.Tanh(x))[0].sum()",
    "UnorderedMapVariableValuePtr().Add(x, v)",
]
WRONG = [
    "CNTKLib.Times(w)",
    "CNTKLib.Times(w, 2)",
    "CNTKLib.Times(w, x).Shape",
    "CNTKLib.Convolution(w, x, stride=[1])",
    "CNTKLib.Softmax(x, 0)",
    'CNTKLib.InputVariable([3], "x")',
    "CNTKLib.Relu(x)",
    'Parameter([2], real, "glorot", cpu)',
    "Constant.Scalar(cpu)",
    "Value.CreateBatch([3], [1, 2, 3])",
    'Value.CreateBatch([3], ["1", "2", "3"], cpu)',
    "Value.CreateBatchOfSequences([1], [1, 2], cpu)",
    "NDArrayView([2], cpu)",
    "z.Evaluate({x: v}, outputs)",
    "z.Evaluate({x: [1, 2, 3]}, outputs, cpu)",
    'z.Evaluate({"x": v}, outputs, cpu)',
    "v.GetDenseData(cpu)",
    "IntVector().Add(1.5)",
    'PairSizeTDouble(1, "2")',
    "UnorderedMapVariableValuePtr().Add(v, x)",
]


def public_members():
    """An expression for each member that has a capital first, as in C#, or that the API tables list."""
    listed = {member.name for type_ in table.read().values() for member in type_.members}
    for name in cntk_bridge.__all__:
        owner = getattr(cntk_bridge, name)
        cls = typing.get_origin(owner) or owner
        if inspect.isclass(cls) and issubclass(cls, Enum):
            continue
        if inspect.isclass(cls):
            yield name
        for member in dir(cls):
            if member[0].isupper() or member in listed:
                yield f"{name}.{member}" if owner is CNTKLib else f"cast({name}, None).{member}"


MEMBERS = [*public_members()]


@pytest.fixture(scope="module")
def findings(tmp_path_factory):
    """For each file, the line numbers and texts of what `mypy --strict` says about it."""
    folder = tmp_path_factory.mktemp("user")
    readme = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(encoding="utf-8"), re.DOTALL)
    assert readme
    sources = {
        "readme": "\n".join(readme),
        "right": PRELUDE + "\n".join(RIGHT),
        "wrong": PRELUDE + "\n".join(WRONG),
        "members": f"from typing import cast; from cntk_bridge import {', '.join(cntk_bridge.__all__)}\n"
        + "\n".join(f"reveal_type({member})" for member in MEMBERS),
    }
    for name, source in sources.items():
        (folder / f"{name}.py").write_text(source, encoding="utf-8")
    (folder / "samples").mkdir()
    for sample in ROOT.glob("samples/*/*.py"):
        shutil.copy(sample, folder / "samples")
    # To mypy, a package that it finds on Python's path is an installed one.
    environment = os.environ | {"PYTHONPATH": str(Path(cntk_bridge.__file__).parent.parent)}
    command = [sys.executable, "-m", "mypy", "--strict", "--cache-dir", ROOT / ".mypy_cache/user", "."]
    result = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert result.returncode == 1, result.stdout + result.stderr
    found = defaultdict(list)
    for file, line, text in re.findall(r"^(\w+)\S*\.py:(\d+): (.*)$", result.stdout, re.MULTILINE):
        found[file].append((int(line), text))
    return found


@pytest.mark.parametrize("file", ["readme", "samples", "right"])
def test_right_programs_pass(findings, file):
    assert not findings[file], "\n".join(f"{line}: {text}" for line, text in findings[file])


def test_the_right_calls_also_run():
    exec(PRELUDE + "\n".join(RIGHT), {})


def test_each_wrong_call_is_an_error(findings):
    lines = (PRELUDE + "\n".join(WRONG)).splitlines()
    assert {lines[line - 1] for line, text in findings["wrong"] if text.startswith("error")} == set(WRONG)


def test_no_public_member_is_untyped(findings):
    assert [text for _, text in findings["members"] if not text.startswith("note: Revealed type")] == []
    assert len(findings["members"]) == len(MEMBERS) > 700
    # NumPy's way to say "any shape", and "any element type".
    of_arrays = r"ndarray\[tuple\[Any, \.\.\.\]|dtype\[Any\]|(floating|integer)\[Any\]"
    untyped = [
        f"{MEMBERS[line - 2]}: {text}"
        for line, text in findings["members"]
        if re.search(r"\bAny\b", re.sub(of_arrays, "", text))
    ]
    assert not untyped, "\n".join(untyped)


def test_every_container_is_exported():
    assert set(containers.__all__) <= set(cntk_bridge.__all__)


def test_overloads_state_the_real_defaults():
    for function in vars(CNTKLib).values():
        for overload in typing.get_overloads(function) if inspect.isfunction(function) else []:
            real = inspect.signature(function).parameters
            for name, declared in inspect.signature(overload).parameters.items():
                if name in real and declared.default not in (declared.empty, ...):
                    assert declared.default == real[name].default, (function.__name__, name)
