"""Finding Python, starting, exiting and memory, each in a process of its own."""

import os
import signal
import sys
import venv

import pytest

from cntk_bridge.version import __version__
from tests.dotnet.processes import INTERRUPTED, finish, interrupt


def test_an_active_environment_is_found(run_program):
    if sys.prefix == sys.base_prefix:
        pytest.skip("the tests are not running in a virtual environment")
    assert run_program("Checks", "PrintDevice", CNTK_BRIDGE_PYTHON=None, VIRTUAL_ENV=sys.prefix) == "CPU\n"


def test_a_missing_interpreter_is_named_with_the_fix(run_program, tmp_path):
    missing = tmp_path / "no-python"
    message = run_program("Checks", "PrintDevice", expected_code=1, CNTK_BRIDGE_PYTHON=missing)
    assert f"  {missing}: " in message
    assert "set CNTK_BRIDGE_PYTHON" in message


def test_an_interpreter_without_the_package_is_refused(run_program, tmp_path):
    builder = venv.EnvBuilder()
    builder.create(tmp_path)
    python = builder.ensure_directories(tmp_path).env_exe
    message = run_program(
        "Checks", "PrintDevice", expected_code=1, CNTK_BRIDGE_PYTHON=python, PYTHONPATH=None
    )
    assert "it does not have cntk-bridge" in message


def test_another_version_of_the_package_is_refused(run_program, tmp_path):
    package = tmp_path / "cntk_bridge"
    package.mkdir()
    (package / "__init__.py").touch()
    (package / "version.py").write_text('__version__ = "0.0.1"')
    message = run_program("Checks", "PrintDevice", expected_code=1, PYTHONPATH=tmp_path)
    assert f"it has cntk-bridge 0.0.1, and this assembly needs {__version__}" in message


def test_files_in_the_working_directory_do_not_shadow_modules(run_program, tmp_path):
    (tmp_path / "sysconfig.py").write_text("raise SystemExit(1)")
    assert run_program("Checks", "PrintDevice", cwd=tmp_path) == "CPU\n"


def test_a_wrong_python_home_is_an_exception_and_not_a_crash(run_program, tmp_path):
    assert "No usable Python" in run_program("Checks", "PrintDevice", expected_code=1, PYTHONHOME=tmp_path)


def test_a_setting_made_by_the_program_reaches_python(run_program):
    assert run_program("Checks", "ChooseTheCpuInCode", CNTK_BRIDGE_DEVICE=None) == "GPU[0] on the CPU\n"


def test_non_ascii_names_and_paths_need_no_locale(run_program, tmp_path):
    cache = tmp_path / "größe"
    locale = {"LANG": None, "LC_CTYPE": None, "LC_ALL": "C"}
    run_program("Checks", "UseNonAsciiText", cwd=tmp_path, CNTK_BRIDGE_CACHE=cache, **locale)
    assert any(cache.iterdir())


def test_returning_from_main_ends_busy_threads(run_program):
    assert run_program("Checks", "ReturnWhileThreadsWork", expected_code=7) == "ready\n"


def test_an_unhandled_exception_ends_the_process(start_program, tmp_path):
    process = start_program("Checks", "ThrowWhileThreadsWork", cwd=tmp_path)
    assert "Unhandled exception. System.ArgumentOutOfRangeException" in finish(process)[1]
    assert process.returncode == (0xE0434352 if os.name == "nt" else -signal.SIGABRT)


@pytest.mark.skipif(os.name == "nt", reason="sends a signal")
@pytest.mark.parametrize(
    ("scenario", "codes"), [("TrainUntilInterrupted", INTERRUPTED), ("HandleTheInterrupt", {9})]
)
def test_ctrl_c_is_left_to_dotnet(start_program, scenario, codes):
    assert interrupt(lambda: start_program("Checks", scenario), "ready\n") in codes


@pytest.mark.parametrize(
    "scenario",
    [
        "DropAMillionValues",
        "TrainWithoutDisposing",
        "KeepTheLatestLargeValues",
        "DropModels",
        "DropSources",
        "DropBorrowedArrays",
    ],
)
def test_undisposed_objects_keep_memory_flat(run_program, scenario):
    # Between the two readings each scenario drops at least 800 MB.
    early_megabytes, final_megabytes = map(int, run_program("Checks", scenario).split())
    assert final_megabytes - early_megabytes < 100
