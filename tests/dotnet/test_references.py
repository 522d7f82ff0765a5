"""The assembly releases each Python reference exactly once, and its types refuse the usual mistakes."""

import json
import re
import subprocess

import pytest

from tools.workspace import ROOT
from tools.workspace.sdk import ASSEMBLY


@pytest.fixture(scope="module")
def growth(run_program):
    """For each kind of call, the allocated blocks and the references that one call leaves behind."""
    return json.loads(run_program("Checks", "PrintReferenceCounts"))


def test_a_leak_would_be_seen(growth):
    blocks, references = growth["deliberate leak"]
    assert blocks >= 0.9
    assert references == 1


def test_counts_stay_flat(growth):
    assert len(growth) > 20
    # Python's own caches move the number of blocks a little.
    moved = {name for name, (blocks, references) in growth.items() if abs(blocks) > 0.5 or references}
    assert moved == {"deliberate leak"}, growth


MISTAKES = {
    "Native.NewDict();": "CA1806",
    "Native.Length(Native.NewDict().Borrow());": "CS9193",
}


def test_a_leak_does_not_compile(sdk, build, tmp_path):
    build("Checks")
    body = "\n".join(MISTAKES)
    (tmp_path / "Leaks.cs").write_text(
        "namespace CNTK.Bridge; internal static partial class Interpreter { public static void Leak() {\n"
        f"{body}\n}} }}"
    )
    (tmp_path / "Leaks.targets").write_text(
        '<Project><ItemGroup><Compile Include="$(MSBuildThisFileDirectory)Leaks.cs" /></ItemGroup></Project>'
    )
    options = [
        f"-property:CustomAfterMicrosoftCommonTargets={tmp_path / 'Leaks.targets'}",
        f"-property:IntermediateOutputPath={tmp_path / 'obj'}/",
        f"-property:OutputPath={tmp_path / 'bin'}/",
    ]
    command = [sdk.dotnet, "build", ASSEMBLY, "--disable-build-servers", "--no-restore", *options]
    output = subprocess.run(command, cwd=ROOT, env=sdk.environment, capture_output=True, text=True).stdout
    errors = set(re.findall(r"Leaks\.cs\((\d+),\d+\): error (\w+)", output))
    assert errors == {(str(line), code) for line, code in enumerate(MISTAKES.values(), start=2)}, output
