"""The packages, used from outside the checkout by someone who has prepared nothing."""

import os
import shutil
import signal
import subprocess
import sys
import time
import zipfile
from dataclasses import dataclass
from pathlib import Path

import pytest

from cntk_bridge.version import __version__
from tests.dotnet.processes import INTERRUPTED, PATIENCE, finish, interrupt
from tools.workspace import ROOT, programs, venv

pytestmark = pytest.mark.skipif(os.name == "nt", reason="makes a PATH out of links and shell scripts")

SOURCES = Path(__file__).with_name("consumer")
TRAINED = "21.00\n"
CREATING = "creating a private Python environment"
BASE_PYTHON = Path(sys.executable).resolve()


@dataclass
class Machine:
    """A user's machine, whose PATH has only the programs that a test puts there."""

    folder: Path
    settings: dict

    @property
    def environments(self):
        return list(self.folder.glob("environments/*/env-*"))

    def provide(self, name, target=None, script=None):
        path = self.folder / "path" / name
        path.unlink(missing_ok=True)
        if script:
            path.write_text(f"#!/bin/sh\n{script}\n")
            path.chmod(0o755)
        else:
            path.symlink_to(
                target or shutil.which(name, path=Path(sys.executable).parent) or shutil.which(name)
            )

    def start(self, *command, cwd=None, **settings):
        return subprocess.Popen(
            command,
            cwd=cwd or self.folder,
            env=self.settings | settings,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            start_new_session=True,
        )

    def run(self, *command, succeeds=True, **settings):
        return outcome(self.start(*command, **settings), succeeds)


def outcome(process, succeeds=True):
    output, errors = finish(process)
    assert (process.returncode == 0) == succeeds, output + errors
    return output, errors


@pytest.fixture(scope="module")
def new_machine(sdk, tmp_path_factory):
    def create(python=True, uv=False):
        folder = tmp_path_factory.mktemp("machine") / "größe und 数"
        (folder / "path").mkdir(parents=True)
        ours = (
            "CNTK_BRIDGE_PYTHON",
            "VIRTUAL_ENV",
            "CONDA_PREFIX",
            "PYTHONPATH",
            "LANG",
            "LC_CTYPE",
            "LC_ALL",
        )
        settings = {name: value for name, value in sdk.environment.items() if name not in ours} | {
            "PATH": str(folder / "path"),
            "CNTK_BRIDGE_ENVIRONMENTS": str(folder / "environments"),
            "DOTNET_SYSTEM_GLOBALIZATION_INVARIANT": "1",
            "UV_PYTHON_DOWNLOADS": "never",
            "UV_PYTHON_INSTALL_DIR": str(folder / "pythons"),
        }
        machine = Machine(folder, settings)
        if python:
            machine.provide("python3", BASE_PYTHON)
        if uv:
            machine.provide("uv")
        return machine

    return create


@pytest.fixture(scope="module")
def feed(sdk, tmp_path_factory):
    folder = tmp_path_factory.mktemp("feed")
    sdk.pack(folder)
    return folder


@pytest.fixture(scope="module")
def new_project(sdk, feed, tmp_path_factory):
    """Writes and builds a console project whose only tie to this one is a PackageReference."""
    # NuGet would go on using a package of the same version that it had unpacked before.
    unpacked = tmp_path_factory.mktemp("nuget")

    def dotnet(folder, *arguments):
        command = [sdk.dotnet, *arguments, "--disable-build-servers"]
        environment = sdk.environment | {"NUGET_PACKAGES": str(unpacked)}
        result = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr

    def create(source, *command, framework="net10.0", properties=""):
        folder = tmp_path_factory.mktemp("project")
        shutil.copy(SOURCES / source, folder)
        (folder / "nuget.config").write_text(
            f'<configuration><packageSources><clear /><add key="local" value="{feed}" /></packageSources>'
            "</configuration>"
        )
        listed = f'<Compile Include="{source}" />' * source.endswith(".fs")
        (folder / f"App{Path(source).suffix}proj").write_text(
            '<Project Sdk="Microsoft.NET.Sdk"><PropertyGroup><OutputType>Exe</OutputType>'
            f"<TargetFramework>{framework}</TargetFramework>{properties}</PropertyGroup><ItemGroup>{listed}"
            f'<PackageReference Include="CntkBridge" Version="{__version__}" /></ItemGroup></Project>'
        )
        dotnet(folder, *command)
        return folder

    return create


@pytest.fixture(scope="module")
def project(new_project):
    return new_project("Program.cs", "publish", "--output", "published")


@pytest.fixture(scope="module")
def offline(project, tmp_path_factory):
    """The published program, with the wheels beside it as the documentation says."""
    folder = shutil.copytree(project / "published", tmp_path_factory.mktemp("offline") / "my app")
    (wheel,) = folder.glob("*.whl")
    download = [sys.executable, "-m", "pip", "download", "--quiet", "--dest", folder / "cntk-bridge-wheels"]
    subprocess.run([*download, f"{wheel}[onnx]"], check=True)
    return folder / "App"


@pytest.fixture(scope="module")
def with_pip(new_machine, sdk, project):
    """A machine with only Python, after the first `dotnet run`; and what that printed."""
    machine = new_machine()
    return machine, *machine.run(sdk.dotnet, "run", "--no-build", "--configuration", "Release", cwd=project)


def test_the_package_has_the_documentation_beside_the_assembly(feed):
    (package,) = feed.glob("*.nupkg")
    with zipfile.ZipFile(package) as archive:
        assert b'<param name="leftOperand">' in archive.read("lib/netstandard2.0/CntkBridge.xml")


def test_the_first_run_installs_says_so_and_trains(with_pip):
    machine, output, errors = with_pip
    assert output == TRAINED
    assert f"{CREATING} in {machine.environments[0].parent}" in errors


def test_the_published_program_finds_that_environment_and_says_nothing(with_pip, project):
    assert with_pip[0].run(project / "published" / "App") == (TRAINED, "")


def test_net_framework_461_under_mono(with_pip, new_project):
    mono = programs.mono(Path(sys.executable))
    assert mono, "mono could not be installed"
    # Visual Studio's targeting pack would supply the reference assemblies.
    properties = (
        "<AutomaticallyUseReferenceAssemblyPackages>false</AutomaticallyUseReferenceAssemblyPackages>"
        f"<FrameworkPathOverride>{mono}/lib/mono/4.6.1-api</FrameworkPathOverride>"
    )
    folder = new_project(
        "Program.cs", "publish", "--output", "out", framework="net461", properties=properties
    )
    machine, command = with_pip[0], [mono / "bin" / "mono", folder / "out" / "App.exe"]
    assert machine.run(*command) == (TRAINED, "")
    # mono has no handler for Ctrl+C, so Python would put in its own.
    assert interrupt(lambda: machine.start(*command, "wait"), TRAINED) in INTERRUPTED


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


def run_sample(machine, **settings):
    """With the Python into which pip put the wheel."""
    folder = shutil.copytree(ROOT / "samples" / "glove", machine.folder / "glove", dirs_exist_ok=True,
                             ignore=shutil.ignore_patterns("bin", "obj"))  # fmt: skip
    (folder / "text.txt").write_text("the cat sat on the mat and the dog sat on the rug " * 50)
    python = machine.environments[0] / "bin" / "python"
    machine.run(python, "glove.py", "text.txt", "--output", "vectors.txt", cwd=folder, **settings)
    words = {line.split()[0] for line in (folder / "vectors.txt").read_text().splitlines()}
    (folder / "vectors.txt").unlink()
    assert {"cat", "dog", "rug"} <= words
    return Path(machine.run(python, "-c", "import cntk_bridge; print(cntk_bridge.__file__)", **settings)[0])


def test_the_wheel_runs_the_glove_sample_and_the_doctor(with_pip):
    machine = with_pip[0]
    assert run_sample(machine).is_relative_to(machine.environments[0])
    assert (
        "CPU: a training step works"
        in machine.run(machine.environments[0] / "bin" / "cntk-bridge", "doctor")[0]
    )


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="this is not a git checkout")
def test_a_git_url_runs_the_glove_sample(with_pip, tmp_path):
    install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", tmp_path]
    subprocess.run([*install, f"git+{ROOT.as_uri()}"], check=True)
    assert run_sample(with_pip[0], PYTHONPATH=str(tmp_path)).is_relative_to(tmp_path)


@pytest.mark.parametrize(("capabilities", "extra"), [("9.0 7.5", "cuda13"), ("9.0 7.0", "cuda12")])
def test_an_old_gpu_gets_cuda_12_whatever_its_driver(tmp_path, monkeypatch, capabilities, extra):
    tool = tmp_path / "nvidia-smi"
    tool.write_text(f"#!/bin/sh\n[ -n \"$1\" ] && printf '%s\\n' {capabilities} || echo 'CUDA Version: 13.1'")
    tool.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert venv._gpu_extras() == [extra]
