"""A new project's first run, and its deployment, on Linux and on Windows."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.dotnet.machines import CREATING, EXE, TRAINED
from tests.dotnet.processes import PATIENCE

WINDOWS = os.name == "nt"


def test_the_first_run_installs_says_so_and_trains(with_pip):
    machine, output, errors = with_pip
    assert output == TRAINED
    assert CREATING in errors
    assert len(machine.environments) == 1


def test_the_published_program_finds_that_environment_and_says_nothing(with_pip, project):
    assert with_pip[0].run(project / "published" / f"App{EXE}") == (TRAINED, "")


@pytest.fixture(scope="module")
def windowless(new_project):
    command = "publish", "--output", "out", "-p:CntkBridgeBundlePython=true"
    return new_project("Windowless.cs", *command, properties="<OutputType>WinExe</OutputType>")


def run_without_a_console(machine, program, **settings):
    """The lines of the program's log."""
    log = machine.folder / "log.txt"
    detached = {"creationflags": subprocess.DETACHED_PROCESS} if WINDOWS else {}
    options = {"cwd": machine.folder, "env": machine.settings | settings, "timeout": PATIENCE}
    code = subprocess.run([program, log], **options, **detached).returncode
    lines = log.read_text(encoding="utf-8").splitlines()
    assert code == 0, "\n".join(lines)
    assert lines[:2] == [f"has standard error: {not WINDOWS}", "the first call failed"]
    assert lines[-1] == "result: 8"
    return lines


def test_a_program_without_a_console_follows_the_installation_and_trains(new_machine, windowless):
    machine = new_machine(uv=True)
    (built,) = windowless.glob(f"bin/Release/*/App{EXE}")
    lines = run_without_a_console(machine, built)
    progress = [line for line in lines if line.startswith("progress: ")]
    assert f"{CREATING} in {machine.environments[0].parent}" in progress[0]
    assert any("llvmlite" in line for line in progress)
    assert Path(lines[-2].removeprefix("interpreter: ")).is_relative_to(machine.environments[0])


def bytecode_dates(folder):
    (package,) = folder.glob(f"cntk-bridge-python/{'Lib' if WINDOWS else 'lib/*'}/site-packages/cntk_bridge")
    return {path: path.stat().st_mtime_ns for path in package.rglob("*.pyc")}


def test_a_bundled_python_needs_no_python_no_network_and_no_home(new_machine, windowless):
    machine = new_machine(python=False)
    folder = machine.folder / "app"
    if WINDOWS:
        (windowless / "out").rename(folder)
    else:
        # As after a zip file, the files have new dates, and no links or permissions.
        shutil.copytree(windowless / "out", folder, copy_function=shutil.copyfile)
        (folder / "App").chmod(0o755)
    # Permissions would not stop root, but nothing can be made inside a file.
    nowhere = machine.folder / "file" / "home"
    nowhere.parent.touch()
    homes = "HOME XDG_CACHE_HOME XDG_DATA_HOME CNTK_BRIDGE_CACHE CNTK_BRIDGE_ENVIRONMENTS PYTHONHOME"
    settings = dict.fromkeys(homes.split(), str(nowhere)) | {"PIP_NO_INDEX": "1", "UV_OFFLINE": "1"}
    (machine.folder / "numpy.py").write_text("raise SystemExit('this is not the bundled NumPy')")
    before = bytecode_dates(folder)

    lines = run_without_a_console(machine, folder / f"App{EXE}", PYTHONPATH=str(machine.folder), **settings)

    assert lines[2:-1] == [f"interpreter: {folder / 'cntk-bridge-python' / f'python{EXE}'}"]
    assert bytecode_dates(folder) == before != {}  # so it was all there, and still valid


@pytest.mark.parametrize(
    ("manifest", "message"),
    [("sunos-x64\nmanifest", "is for sunos-x64. Publish the program with --runtime"), ("", "is incomplete")],
    ids=["foreign", "incomplete"],
)
def test_a_bundle_that_cannot_run_is_explained(new_machine, project, tmp_path, manifest, message):
    folder = shutil.copytree(project / "published", tmp_path / "app")
    (folder / "cntk-bridge-python").mkdir()
    (folder / "cntk-bridge-python" / "manifest").write_text(manifest)
    assert message in new_machine().run(folder / f"App{EXE}", succeeds=False)[1]


def test_a_32_bit_target_gets_a_warning_and_no_bundle(builder, tmp_path):
    properties = "<PlatformTarget>x86</PlatformTarget><UseAppHost>false</UseAppHost>"
    builder.write(tmp_path, "Program.cs", properties=properties)
    output = builder.run(
        tmp_path, "publish", "--runtime", "win-x86", "-p:CntkBridgeBundlePython=true", succeeds=False
    )
    assert "warning CNTKB001: CntkBridge needs a 64-bit process" in output
    assert "but not for 'win-x86'" in output
