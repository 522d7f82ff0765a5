"""The private environment's installation, on machines that lack one thing or another."""

import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.dotnet.machines import BASE_PYTHON, CREATING, KEY, SOURCES, TRAINED, outcome
from tests.dotnet.processes import INTERRUPTED, PATIENCE, interrupt
from tools.workspace import programs, venv

pytestmark = pytest.mark.skipif(os.name == "nt", reason="makes a PATH out of links and shell scripts")


@pytest.fixture(scope="module")
def offline(project, tmp_path_factory):
    """The published program, with the wheels beside it as the documentation says."""
    folder = shutil.copytree(project / "published", tmp_path_factory.mktemp("offline") / "my app")
    (wheel,) = folder.glob("*.whl")
    download = [sys.executable, "-m", "pip", "download", "--quiet", "--dest", folder / "cntk-bridge-wheels"]
    subprocess.run([*download, f"{wheel}[onnx]"], check=True)
    return folder / "App"


def test_net_framework_461_under_mono(with_pip, new_project):
    mono = programs.mono(Path(sys.executable))
    assert mono, "mono could not be installed"
    # Visual Studio's targeting pack would supply the reference assemblies.
    properties = (
        "<AutomaticallyUseReferenceAssemblyPackages>false</AutomaticallyUseReferenceAssemblyPackages>"
        f"<FrameworkPathOverride>{mono}/lib/mono/4.6.1-api</FrameworkPathOverride>"
        # The compiler warns if a signed program refers to an assembly without a strong name.
        f"<SignAssembly>true</SignAssembly><AssemblyOriginatorKeyFile>{KEY}</AssemblyOriginatorKeyFile>"
        "<WarningsAsErrors>CS8002</WarningsAsErrors>"
    )
    folder = new_project(
        "Program.cs", "publish", "--output", "out", framework="net461", properties=properties
    )
    machine, command = with_pip[0], [mono / "bin" / "mono", folder / "out" / "App.exe"]
    assert machine.run(*command) == (TRAINED, "")
    # mono has no handler for Ctrl+C, so Python would put in its own.
    assert interrupt(lambda: machine.start(*command, "wait"), TRAINED) in INTERRUPTED

    # As under classic ASP.NET, the program is in bin, and a shadow copy of it runs.
    shutil.copytree(folder / "out", folder / "site" / "bin")
    host = folder / "host" / "Host.exe"
    host.parent.mkdir()
    compiler = [mono / "bin" / "mono", mono / "lib" / "mono" / "4.5" / "mcs.exe"]
    subprocess.run([*compiler, f"-out:{host}", SOURCES / "ShadowCopyHost.cs"], check=True)
    assert machine.run(command[0], host, folder / "site") == (TRAINED, "")


def test_fsharp(with_pip, new_project):
    folder = new_project("Program.fs", "build", "--output", "out")
    assert with_pip[0].run(folder / "out" / "App") == (TRAINED, "")


def test_offline_two_programs_start_at_once_after_a_third_was_killed(new_machine, offline):
    machine = new_machine()
    machine.settings["UV_OFFLINE"] = "1"
    machine.provide("uv", script=f'echo > "{machine.folder}/midway"; exec {shutil.which("sleep")} {PATIENCE}')
    doomed = machine.start(offline)
    while not (machine.folder / "midway").exists():
        assert doomed.poll() is None, doomed.communicate()
        time.sleep(0.05)
    os.killpg(doomed.pid, signal.SIGKILL)
    outcome(doomed, succeeds=False)
    (abandoned,) = machine.environments

    machine.provide("uv")
    results = [outcome(process) for process in [machine.start(offline), machine.start(offline)]]

    assert [output for output, _ in results] == [TRAINED, TRAINED]
    assert sum(CREATING in errors for _, errors in results) == 1
    assert len(machine.environments) == 1
    assert not abandoned.exists()


def test_uv_supplies_python_and_a_driver_asks_for_cupy(new_machine, offline):
    machine = new_machine(python=False)
    # Stands in for the Python that uv would download.
    uv = shutil.which("uv", path=Path(sys.executable).parent)
    machine.provide("uv", script=f'[ "$1" = run ] && exec "{BASE_PYTHON}" -X utf8 -; exec "{uv}" "$@"')
    machine.provide("nvidia-smi", script="echo 'Driver Version: 560.1   CUDA Version: 12.6'")
    output, errors = machine.run(offline)
    assert output == TRAINED
    # The folder of wheels has no CuPy.
    assert "CuPy (cuda12)" in errors
    assert "going on without CuPy" in errors

    (environment,) = machine.environments
    shutil.rmtree(environment / "lib")
    machine.provide("nvidia-smi", script="exit 9")
    output, errors = machine.run(offline)
    assert output == TRAINED
    assert CREATING in errors
    assert "CuPy" not in errors


def test_with_no_python_the_error_lists_what_was_tried_and_the_fix(new_machine, offline):
    _, errors = new_machine(python=False).run(offline, succeeds=False)
    assert "System.ApplicationException: No usable Python was found" in errors
    assert "  python3: there is no such program" in errors
    assert "  uv: there is no such program" in errors
    assert "or uv, and put it on PATH" in errors


def test_a_failed_installation_is_explained_and_not_remembered(new_machine, project, tmp_path):
    folder = shutil.copytree(project / "published", tmp_path / "app")
    (folder / "cntk-bridge-wheels").mkdir()
    machine = new_machine()
    _, errors = machine.run(folder / "App", succeeds=False)
    message = errors.partition("System.ApplicationException")[2]
    assert "No matching distribution" in message
    assert f"put the wheels into {folder / 'cntk-bridge-wheels'}" in message
    assert not list(machine.folder.glob("environments/*/interpreter"))


def test_a_home_that_cannot_be_written_names_the_setting(new_machine, offline):
    machine = new_machine()
    (machine.folder / "environments").touch()
    assert "Set CNTK_BRIDGE_ENVIRONMENTS" in machine.run(offline, succeeds=False)[1]


def test_a_deployment_without_the_wheel_is_explained(new_machine, project, tmp_path):
    folder = shutil.copytree(project / "published", tmp_path / "app", ignore=shutil.ignore_patterns("*.whl"))
    assert "The wheel of cntk-bridge is not in" in new_machine().run(folder / "App", succeeds=False)[1]


@pytest.mark.parametrize(("capabilities", "extra"), [("9.0 7.5", "cuda13"), ("9.0 7.0", "cuda12")])
def test_an_old_gpu_gets_cuda_12_whatever_its_driver(tmp_path, monkeypatch, capabilities, extra):
    tool = tmp_path / "nvidia-smi"
    tool.write_text(f"#!/bin/sh\n[ -n \"$1\" ] && printf '%s\\n' {capabilities} || echo 'CUDA Version: 13.1'")
    tool.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert venv._gpu_extras() == [extra]
