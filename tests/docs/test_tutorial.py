"""The tutorial's programs, taken from the page, train, save and serve as it says in both languages.

A code block that is fenced as `python train` or `csharp serve` is a part of that program.
"""

import json
import re
import socket
import subprocess
import sys
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path

import pytest

from tests.docs.pages import code
from tests.dotnet.processes import PATIENCE
from tools.workspace import ROOT
from tools.workspace.sdk import ASSEMBLY, Sdk

PAGE = ROOT / "docs" / "tutorial.md"
NUMBER = r"\d+(?:\.\d+)?"
# What `dotnet new console` writes, with the assembly in place of its package.
PROJECT = """<Project Sdk="Microsoft.NET.Sdk">
  <PropertyGroup>
    <OutputType>Exe</OutputType>
    <TargetFramework>net10.0</TargetFramework>
    <ImplicitUsings>enable</ImplicitUsings>
    <Nullable>enable</Nullable>
    <TreatWarningsAsErrors>true</TreatWarningsAsErrors>
    <InvariantGlobalization>true</InvariantGlobalization>
  </PropertyGroup>
  <ItemGroup><ProjectReference Include="{assembly}" /></ItemGroup>
</Project>"""


@pytest.fixture(scope="module")
def sdk():
    return Sdk.prepare(Path(sys.executable))


@pytest.fixture(scope="module")
def commands(sdk, tmp_path_factory):
    """The command that runs each program, by language and name."""
    folder = tmp_path_factory.mktemp("tutorial")
    commands = {}
    for name in ("train", "serve"):
        (folder / name).mkdir()
        (folder / name / "Program.cs").write_text(code(PAGE, f"csharp {name}"))
        (folder / name / f"{name}.csproj").write_text(PROJECT.format(assembly=ASSEMBLY / "CntkBridge.csproj"))
        commands["csharp", name] = [sdk.dotnet, folder / name / "bin/Release/net10.0" / f"{name}.dll"]
        (folder / f"{name}.py").write_text(code(PAGE, f"python {name}"))
        commands["python", name] = [sys.executable, folder / f"{name}.py"]
    solution = folder / "Tutorial.slnx"
    solution.write_text(
        '<Solution><Project Path="train/train.csproj" /><Project Path="serve/serve.csproj" />'
        f'<Project Path="{ASSEMBLY / "CntkBridge.csproj"}" /></Solution>'
    )
    options = ["--configuration", "Release", "--disable-build-servers", "--verbosity", "quiet"]
    sdk.run(sdk.dotnet, "build", solution, *options, "--source", folder, cwd=ROOT)
    return commands


@contextmanager
def serving(command, **settings):
    """Starts a server on a free port, and gives a function from a query to the status and the answer."""
    with socket.create_server(("localhost", 0)) as unused:
        port = unused.getsockname()[1]

    def ask(query):
        with closing(HTTPConnection("localhost", port, timeout=PATIENCE)) as connection:
            connection.request("GET", f"/?{query}")
            response = connection.getresponse()
            return response.status, json.load(response)

    with subprocess.Popen([*command, str(port)], stdout=subprocess.PIPE, **settings) as server:
        try:
            assert server.stdout.readline() == "Ready\n"
            yield ask
        finally:
            server.kill()


@pytest.mark.parametrize(("trains", "serves"), [("python", "csharp"), ("csharp", "python")])
def test_one_language_trains_and_the_other_serves(sdk, commands, tmp_path, trains, serves):
    settings = {"cwd": tmp_path, "env": sdk.environment | {"CNTK_BRIDGE_DEVICE": "cpu"}, "text": True}
    printed = subprocess.check_output(commands[trains, "train"], timeout=PATIENCE, **settings)
    shown = code(PAGE, "text output")
    assert re.sub(NUMBER, "", printed) == re.sub(NUMBER, "", shown)
    assert losses(printed) == pytest.approx(losses(shown), abs=0.03)
    assert int(re.search(r"(\d+)%", printed)[1]) >= 97

    with serving(commands[serves, "serve"], **settings) as ask:
        for query in ("x=0.6", "x=left&y=0", "x=2&y=0", "x=NaN&y=0"):
            assert ask(query) == (400, {"error": "x and y must be numbers from -1 to 1"})
        for query, expected in {"x=0.6&y=0": "ring", "x=0&y=-0.1": "bull", "x=-0.9&y=0.9": "miss"}.items():
            status, probabilities = ask(query)
            assert status == 200
            assert probabilities[expected] > 0.99
            assert sum(probabilities.values()) == pytest.approx(1)


def losses(text):
    return [float(loss) for loss in re.findall(f"loss ({NUMBER})", text)]
