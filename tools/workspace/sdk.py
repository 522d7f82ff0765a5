"""Finds or installs the .NET SDK, and builds with it."""

import os
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from . import ROOT, find_program, programs, say

ASSEMBLY = ROOT / "dotnet" / "CntkBridge"

_MAJOR = 10
_PREFIX = ROOT / ".dotnet"


@dataclass(frozen=True)
class Sdk:
    """A `dotnet` command, and the Python that its builds and programs use."""

    dotnet: Path
    python: Path

    @classmethod
    def prepare(cls, python: Path) -> Self:
        return cls(_find() or _install(python), python)

    @property
    def environment(self) -> dict[str, str]:
        return {
            "DOTNET_CLI_TELEMETRY_OPTOUT": "1",
            "DOTNET_NOLOGO": "1",
            "DOTNET_GENERATE_ASPNET_CERTIFICATE": "false",
            # A strong name is signed with SHA-1, which Fedora and RHEL otherwise refuse.
            "OPENSSL_ENABLE_SHA1_SIGNATURES": "1",
            **os.environ,
            "DOTNET_ROOT": str(self.dotnet.parent),
            "PATH": os.pathsep.join([str(self.dotnet.parent), *os.get_exec_path()]),
            "CNTK_BRIDGE_PYTHON": str(self.python),
        }

    def run(self, *command: str | Path, cwd: Path | None = None) -> None:
        subprocess.run(command, cwd=cwd, env=self.environment, check=True)

    def build(self, folder: Path) -> Path:
        """Builds the project in a folder, and returns where a program's dll is."""
        (project,) = folder.glob("*.csproj")
        say(f"Building {project.name}")
        command = [self.dotnet, "build", project, "--disable-build-servers", "--verbosity", "quiet"]
        result = subprocess.run(command, cwd=ROOT, env=self.environment, stdout=subprocess.PIPE, text=True)
        if result.returncode:
            say(result.stdout)
        result.check_returncode()
        return folder / "bin" / "Release" / f"net{_MAJOR}.0" / f"{project.stem}.dll"

    def pack(self, folder: Path) -> None:
        """Leaves the wheel in a folder, the NuGet package that carries it, and the package of templates."""
        for old in folder.glob("cntk_bridge-*.whl"):
            old.unlink()
        build = ["wheel", "--quiet", "--no-deps", "--wheel-dir", folder, ROOT]
        self.run(self.python, "-m", "pip", *build, cwd=ROOT)
        (wheel,) = folder.glob("cntk_bridge-*.whl")
        options = ["--disable-build-servers", "--output", folder, f"-property:Wheel={wheel}"]
        self.build(ROOT / "dotnet" / "BuildTool")  # which builds the assembly too
        self.run(self.dotnet, "pack", ASSEMBLY, "--no-build", *options, cwd=ROOT)
        self.run(self.dotnet, "pack", ROOT / "dotnet" / "Templates", *options, cwd=ROOT)


def _find() -> Path | None:
    # conda-forge's package unpacks into the first folder on Linux and macOS, into the second on Windows.
    own = [_PREFIX / "lib" / "dotnet", _PREFIX / "dotnet"]
    file = "dotnet.exe" if os.name == "nt" else "dotnet"
    # DOTNET_ROOT and the checkout are trusted. Only what a search finds needs find_program's checks.
    named = [Path(folder, file) for folder in [os.environ.get("DOTNET_ROOT"), *own] if folder]
    searched = (find_program("dotnet", [folder]) for folder in [*os.get_exec_path(), Path.home() / ".dotnet"])
    for dotnet in [*named, *searched]:
        if dotnet and dotnet.is_absolute() and dotnet.is_file():
            listing = subprocess.run([dotnet, "--list-sdks"], capture_output=True, text=True).stdout
            # The listing names the real folder, even if the command on PATH is a link or a script.
            if found := re.search(rf"^{_MAJOR}\.\S+ \[(.+)\]$", listing, re.MULTILINE):
                return Path(found[1]).parent / file
    return None


def _install(python: Path) -> Path:
    # This package has the SDK, and also ASP.NET Core, which a sample needs.
    programs.install(python, _PREFIX, f"dotnet={_MAJOR}")
    return _find() or sys.exit(
        f"The .NET {_MAJOR} SDK could not be installed from conda-forge, which does not have it for every "
        "platform. Install it from Microsoft, and put dotnet on PATH or set DOTNET_ROOT."
    )
