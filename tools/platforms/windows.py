"""Windows builds of Python and the .NET SDK, under Wine, on a copy of the checkout."""

import json
import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path, PureWindowsPath
from threading import Thread
from urllib.request import urlretrieve

from tools.workspace import ROOT, say

from . import ENGINE_TESTS, conda_install, dependencies, required_program, uv_install

# From 3.12 on, Python copies files and asks for the system's version in ways that Wine 8 lacks.
VERSION = "3.11"
# Python is off PATH, in a folder whose name the ANSI code page cannot spell.
PYTHON = "Python größe 数"
CHECKOUT = "my checkout"
# All of them would take ten minutes. The simulated GPU needs a C++ compiler, and NVRTC is slow.
PYTHON_TESTS = [*ENGINE_TESTS, "--one-in=5", "--ignore=tests/backends/cuda", "-k", "not cuda"]
DOTNET_TESTS = [
    *(f"tests/dotnet/test_{name}.py" for name in ("checks", "process", "probe", "deployment")),
    "--deselect=tests/dotnet/test_process.py::test_undisposed_objects_keep_memory_flat",  # slow under Wine
]
# Only a hang takes this long.
SECONDS = 1500

_NOT_COPIED = shutil.ignore_patterns(".*", "__pycache__", "bin", "obj")


class Wine:
    """A Wine prefix of our own, with a server that lives until `stop`."""

    def __init__(self, prefix: Path) -> None:
        self.wine = required_program("wine", "wine wine64")
        self.server = required_program("wineserver", "wine wine64")
        self.drive = prefix / "drive_c"
        ours = ("CNTK_BRIDGE_", "CONDA_", "DISPLAY", "DOTNET_", "PYTHON", "VIRTUAL_ENV", "WINE")
        # pip's and uv's settings may name files, such as certificates. The drive Z: is this machine's root.
        with_paths = ("CURL_", "PIP_", "REQUESTS_", "SSL_", "UV_")
        self.environment = {
            name: f"Z:{value}" if name.startswith(with_paths) and value.startswith("/") else value
            for name, value in os.environ.items()
            if not name.startswith(ours)
        } | {
            "LC_ALL": "C.UTF-8",
            "WINEPREFIX": str(prefix),
            "WINEDEBUG": "-all",
            # Wine's C runtime lacks functions that NumPy calls. Its own C++ runtime would hide a missing one.
            "WINEDLLOVERRIDES": "ucrtbase=n,b;msvcp140=n;winedbg.exe,winemenubuilder.exe=d",
            "DOTNET_ROOT": r"C:\sdk\dotnet",
            "DOTNET_EnableWriteXorExecute": "0",
            "CntkBridgeUnderWine": "true",
            "CntkBridgeCondaChannel": "file:///C:/channel",
            # Wine has no ICU.
            "DOTNET_SYSTEM_GLOBALIZATION_INVARIANT": "1",
            "DOTNET_SYSTEM_GLOBALIZATION_PREDEFINED_CULTURES_ONLY": "0",
            "CNTK_BRIDGE_PYTHON": r"C:\venv\Scripts\python.exe",
        }

    def start(self) -> None:
        """The first program fills the prefix."""
        self.drive.mkdir(parents=True, exist_ok=True)
        for command in [self.server, "--persistent"], [self.wine, "winecfg", "-v", "win10"]:
            quiet = subprocess.DEVNULL
            subprocess.run(
                command, env=self.environment, stdout=quiet, stderr=quiet, timeout=SECONDS, check=True
            )

    def stop(self) -> None:
        for option in ("--kill", "--wait"):
            subprocess.run([self.server, option], env=self.environment)

    def run(self, *command: str | Path, folder: str = "", label: str = "") -> None:
        """Runs a program and relays its output, because Wine needs pipes as its standard streams."""
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        process = subprocess.Popen(
            [self.wine, *command], cwd=self.drive / folder, env=self.environment, **pipes
        )
        process.stdin.close()

        def relay() -> None:
            for line in process.stdout:
                say(label + line.decode(errors="replace").rstrip())

        # A service that Wine starts meanwhile keeps the pipe open, so its end is not waited for.
        relaying = Thread(target=relay, daemon=True)
        relaying.start()
        code = process.wait(SECONDS)
        relaying.join(2)
        if code:
            raise subprocess.CalledProcessError(code, command)


@contextmanager
def started(prefix: Path) -> Iterator[Wine]:
    wine = Wine(prefix)
    try:
        wine.start()
        yield wine
    finally:
        wine.stop()


def install(wine: Wine, python: Path) -> None:
    """Installs Python as its installer would, the .NET SDK, and an environment for the tests."""
    conda_install(python, wine.drive / "sdk", "dotnet-sdk=10", platform="win-64")
    conda_install(python, wine.drive / "python", f"python={VERSION}", platform="win-64")
    home = (wine.drive / "python").rename(wine.drive / PYTHON)
    # This would hide Lib from Wine.
    shutil.rmtree(home / "lib", ignore_errors=True)
    _complete_the_system(wine.drive / "windows" / "system32", home)
    _mirror(home, wine.drive / "channel")

    executable = str(PureWindowsPath("C:/", PYTHON, "python.exe"))
    key = rf"HKCU\Software\Python\PythonCore\{VERSION}\InstallPath"
    wine.run("reg", "add", key, "/v", "ExecutablePath", "/d", executable, "/f")
    wine.run(executable, "-m", "venv", "--without-pip", r"C:\venv")
    packages = wine.drive / "venv" / "Lib" / "site-packages"
    system = ["--python-platform", "x86_64-pc-windows-msvc", "--python-version", VERSION]
    uv_install(
        python, "--python", python, "--target", packages, *system, *dependencies("dotnet", "test"), "pip"
    )
    (packages / "checkout.pth").write_text(rf"C:\{CHECKOUT}\bridge")


def _complete_the_system(folder: Path, python_home: Path) -> None:
    (folder / "ucrtbase.dll").unlink()
    shutil.copy(python_home / "ucrtbase.dll", folder)
    # Rust programs, such as uv, get random numbers from a library that Wine 8 lacks, so this stands in.
    if not (library := folder / "bcryptprimitives.dll").exists():
        exports = library.with_suffix(".def")
        exports.write_text("EXPORTS\nProcessPrng = advapi32.SystemFunction036\n")
        linker = required_program("ld", "binutils")
        subprocess.run([linker, "-m", "i386pep", "--shared", "-e", "0", "-o", library, exports], check=True)


def _mirror(prefix: Path, channel: Path) -> None:
    """A conda channel with a prefix's packages, for the bundle. rattler's TLS does not work under Wine."""
    records = [json.loads(path.read_bytes()) for path in prefix.glob("conda-meta/*.json")]
    fields = "name", "version", "build", "build_number", "depends", "sha256", "size", "subdir"
    for subdir in ("win-64", "noarch"):
        (channel / subdir).mkdir(parents=True)
        index: dict[str, dict[str, object]] = {"packages": {}, "packages.conda": {}}
        for record in records:
            if record["subdir"] == subdir:
                urlretrieve(record["url"], channel / subdir / record["fn"])
                kind = "packages.conda" if record["fn"].endswith(".conda") else "packages"
                index[kind][record["fn"]] = {field: record[field] for field in fields}
        (channel / subdir / "repodata.json").write_text(json.dumps(index))


def copy_checkout(wine: Wine) -> None:
    """In a copy, the Windows SDK's output cannot mix with this system's."""

    def left_out(folder: str, names: list[str]) -> set[str]:
        ignored = _NOT_COPIED(folder, names) - {".template.config", ".gitignore"}
        return ignored | {"build", "dist"} if Path(folder) == ROOT else ignored

    shutil.copytree(ROOT, wine.drive / CHECKOUT, ignore=left_out, dirs_exist_ok=True)


def run_tests(wine: Wine, arguments: list[str]) -> None:
    """Runs the Python tests and the .NET ones side by side, or else the tests that the arguments name."""

    def pytest(label: str, selection: list[str]) -> None:
        command = [
            "-u",
            "tools/run.py",
            "test",
            "-q",
            "-p",
            "tools.platforms.wine_plugin",
            "--nvrtc=none",
            *selection,
        ]
        wine.run(wine.environment["CNTK_BRIDGE_PYTHON"], *command, folder=CHECKOUT, label=label)

    groups = {"": arguments} if arguments else {"Python | ": PYTHON_TESTS, ".NET   | ": DOTNET_TESTS}
    with ThreadPoolExecutor() as threads:
        list(threads.map(pytest, groups, groups.values()))


def test(python: Path, arguments: list[str]) -> None:
    with tempfile.TemporaryDirectory(prefix="cntk-bridge-wine-") as folder, started(Path(folder)) as wine:
        install(wine, python)
        copy_checkout(wine)
        run_tests(wine, arguments)
