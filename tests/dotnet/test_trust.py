"""Nothing that a search finds is run if another user could have put it there."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from cntk_bridge.trust import find_program
from cntk_bridge.version import __version__
from tests.dotnet.processes import PATIENCE
from tools.workspace import ROOT

pytestmark = pytest.mark.skipif(os.name == "nt", reason="sets owners and modes, and plants shell scripts")

STRANGER = 54321
WHEEL = f"app/cntk_bridge-{__version__}-py3-none-any.whl"


def give_away(path):
    if os.geteuid():
        pytest.skip("only root can give a file away")
    os.lchown(path, STRANGER, -1)


def open_to_all(path):
    path.chmod(0o777)


def open_to_a_group(path):
    if os.geteuid():
        pytest.skip("only root can choose any group")
    os.chown(path, -1, STRANGER)
    path.chmod(0o775)


def make_sticky(path):
    path.chmod(0o1777)


class Place:
    """A folder with a program in `app`, which is run from `work/here` with only `path` on PATH."""

    def __init__(self, folder, settings):
        self.folder, self.log = folder, folder / "log"
        self.settings = settings | {
            "PATH": str(folder / "path"),
            "CNTK_BRIDGE_ENVIRONMENTS": str(folder / "environments"),
        }
        self.here = self.make("work/here")
        self.make("path")

    def make(self, name):
        (self.folder / name).mkdir(parents=True, exist_ok=True)
        return self.folder / name

    def plant(self, name):
        """A program that notes its name and working directory."""
        program = self.make(Path(name).parent) / Path(name).name
        program.write_text(f'#!/bin/sh\necho "{name} $PWD" >> "{self.log}"\n')
        program.chmod(0o755)
        return program

    def plant_environment(self, name):
        self.make(f"{name}/lib/python3.11/site-packages").joinpath("start.pth").touch()
        (self.folder / name / "pyvenv.cfg").touch()
        self.plant(f"{name}/bin/python")

    def offer_installation(self):
        (self.folder / WHEEL).touch()
        (self.folder / "path/python3").symlink_to(Path(sys.executable).resolve())
        self.plant("path/uv")

    def run(self, *command, **settings):
        """The program's output, and the planted programs that ran."""
        self.log.write_text("")
        command = command or [self.folder / "app" / "Checks", "PrintDevice"]
        options = {"capture_output": True, "text": True, "timeout": PATIENCE}
        output = subprocess.run(command, cwd=self.here, env=self.settings | settings, **options).stdout
        return output, dict(line.split(" ", 1) for line in self.log.read_text().splitlines())


@pytest.fixture
def place(sdk, build, tmp_path):
    before = os.umask(0o022)
    shutil.copytree(build("Checks").parent, tmp_path / "app")
    ours = ("CNTK_BRIDGE_PYTHON", "VIRTUAL_ENV", "CONDA_PREFIX", "PYTHONPATH")
    yield Place(tmp_path, {name: value for name, value in sdk.environment.items() if name not in ours})
    os.umask(before)


@pytest.mark.parametrize("name", [".venv", "work/.venv"])
def test_the_users_own_environment_is_tried_away_from_the_working_directory(place, name):
    place.plant_environment(name)
    make_sticky(place.folder / "work")
    assert place.run()[1] == {f"{name}/bin/python": "/"}


@pytest.mark.parametrize(
    ("spoil", "part"),
    [
        (give_away, ".venv"),
        (give_away, "work/.venv"),
        (give_away, "work/.venv/bin/python"),
        (give_away, "work/.venv/pyvenv.cfg"),
        (give_away, "work/.venv/lib/python3.11/site-packages/start.pth"),
        (give_away, "work"),
        (open_to_all, "work"),
        (open_to_all, "work/.venv/bin/python"),
        (open_to_a_group, "work/.venv/bin"),
        (make_sticky, "work/.venv"),
        (make_sticky, "work/.venv/lib/python3.11/site-packages"),
    ],
)
def test_an_environment_that_another_user_could_have_made_is_passed_over(place, spoil, part):
    place.plant_environment(".venv" if part == ".venv" else "work/.venv")
    spoil(place.folder / part)
    output, ran = place.run()
    assert ran == {}
    assert "it was passed over, because" in output
    assert f" {place.folder / part}" in output.partition("because")[2]


@pytest.mark.parametrize(
    ("spoil", "part"),
    [
        (give_away, "path"),
        (give_away, "path/python3"),
        (give_away, "real/python3"),
        (open_to_all, "real"),
        (open_to_a_group, "path"),
        (make_sticky, "path"),
    ],
)
def test_a_program_on_path_is_judged_with_what_its_link_leads_to(place, spoil, part):
    place.plant("real/python3")
    (place.folder / "path/python3").symlink_to("../real/python3")
    later = place.plant("later/python3")
    folders = [place.folder / "path", later.parent]
    path = os.pathsep.join(map(str, folders))
    assert [*place.run(PATH=path)[1]] == ["real/python3"]
    assert find_program("python3", folders) == place.folder / "path/python3"
    spoil(place.folder / part)
    assert [*place.run(PATH=path)[1]] == ["later/python3"]
    assert find_program("python3", folders) == later


def test_the_users_private_group_may_write(place):
    program = place.plant("path/python3")
    if program.group() != program.owner():
        pytest.skip("this user has no private group")
    for path in program, program.parent:
        path.chmod(0o775)
    assert [*place.run()[1]] == ["path/python3"]
    assert find_program("python3", [program.parent]) == program


@pytest.mark.parametrize("settings", [{}, {"CNTK_BRIDGE_PYTHON": "python3"}])
def test_no_program_is_taken_from_the_working_directory_or_the_programs(place, settings, monkeypatch):
    (place.folder / WHEEL).touch()
    for folder in ("work/here", "work/here/bin", "app"):
        for name in ("python3", "python", "uv"):
            place.plant(f"{folder}/{name}")
    output, ran = place.run(PATH=":.:bin", **settings)
    assert (ran, "python3: there is no such program" in output) == ({}, True)
    monkeypatch.chdir(place.here)
    assert find_program("python3", ["", ".", "bin"]) is None


def test_what_the_user_names_is_run_whoever_could_change_it(place):
    place.plant_environment("shared")
    open_to_all(place.folder / "shared")
    assert place.run(VIRTUAL_ENV=str(place.folder / "shared"))[1]
    assert place.run(CNTK_BRIDGE_PYTHON="../../shared/bin/python")[1]
    assert not place.run(VIRTUAL_ENV="../../shared")[1]


def test_no_module_is_taken_from_a_working_directory_that_others_can_write(place):
    for name in ("sitecustomize", "numpy"):
        (place.here / f"{name}.py").write_text(f"open({str(place.log)!r}, 'a').write('{name} -\\n')")
    settings = {"CNTK_BRIDGE_PYTHON": sys.executable, "PYTHONPATH": f"{ROOT / 'bridge'}::."}
    assert [*place.run(**settings)[1]] == ["sitecustomize", "numpy"]
    make_sticky(place.here)
    assert place.run(**settings) == ("CPU\n", {})


def test_the_installer_runs_only_trusted_tools_and_away_from_local_settings(place):
    place.offer_installation()
    place.plant("path/nvidia-smi")
    assert place.run()[1] == {"path/nvidia-smi": "/", "path/uv": "/"}
    open_to_all(place.folder / "path/nvidia-smi")
    place.plant("work/here/nvidia-smi")
    assert place.run(PATH=f".:{place.folder / 'path'}")[1] == {"path/uv": "/"}


@pytest.mark.parametrize(
    ("spoil", "part"),
    [
        (give_away, WHEEL),
        (give_away, "app/cntk-bridge-wheels"),
        (give_away, "app/cntk-bridge-wheels/numpy.whl"),
        (make_sticky, "app/cntk-bridge-wheels"),
        (give_away, "environments"),
        (open_to_all, "environments"),
    ],
)
def test_nothing_is_installed_from_or_into_what_others_can_change(place, spoil, part):
    place.offer_installation()
    place.make("app/cntk-bridge-wheels").joinpath("numpy.whl").touch()
    place.make("environments")
    spoil(place.folder / part)
    output, ran = place.run()
    assert ran == {}
    assert f" {place.folder / part}" in output.partition("because")[2]


def test_wheels_may_belong_to_whoever_deployed_the_program(place):
    place.offer_installation()
    place.make("app/cntk-bridge-wheels").joinpath("numpy.whl").touch()
    for path in [place.folder / "app", *place.folder.glob("app/**/*")]:
        give_away(path)
    assert [*place.run()[1]] == ["path/uv"]


def test_a_private_environment_that_another_user_made_first_is_not_run(place):
    place.offer_installation()
    make_sticky(place.make("environments"))
    place.run()
    (folder,) = place.folder.glob("environments/*")
    (folder / "interpreter").write_text(str(place.plant("elsewhere/python")))
    assert "elsewhere/python" in place.run()[1]
    give_away(folder)
    output, ran = place.run()
    assert (ran, "Set CNTK_BRIDGE_ENVIRONMENTS" in output) == ({}, True)


def test_the_checkouts_own_tool_passes_over_them_too(place, sdk):
    place.plant("work/here/dotnet")
    open_to_all(place.plant("path/dotnet"))
    path = f".:{place.folder / 'path'}:{sdk.dotnet.parent}"
    code = "from tools.workspace import sdk; sdk._PREFIX /= 'none'; print(sdk._find())"
    found = place.run(sys.executable, "-c", code, PATH=path, DOTNET_ROOT="", PYTHONPATH=str(ROOT))
    assert found == (f"{sdk.dotnet}\n", {})
