"""A user's machine and a user's project, outside the checkout."""

import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from uv import find_uv_bin

from cntk_bridge.version import __version__
from tests.dotnet.processes import PATIENCE, finish
from tools.workspace import ROOT

SOURCES = Path(__file__).with_name("consumer")
KEY = ROOT / "dotnet" / "CntkBridge.snk"
TRAINED = "21.00\n"  # what Program.cs there prints
CREATING = "creating a private Python environment"
BASE_PYTHON = Path(sys.executable).resolve()
EXE = ".exe" if os.name == "nt" else ""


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
        if os.name == "nt":  # a link needs a privilege there
            shutil.copy(find_uv_bin() if name == "uv" else target, path.with_suffix(EXE))
            return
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
            errors="replace",  # a Windows program writes in the console's code page
            start_new_session=True,
        )

    def run(self, *command, succeeds=True, **settings):
        return outcome(self.start(*command, **settings), succeeds)


def outcome(process, succeeds=True):
    output, errors = finish(process)
    assert (process.returncode == 0) == succeeds, output + errors
    return output, errors


@dataclass
class Builder:
    """The SDK with a folder of packages as its only feed."""

    dotnet: Path
    feed: Path
    environment: dict

    def run(self, folder, *arguments, succeeds=True, **settings):
        result = subprocess.run(
            [self.dotnet, *arguments],
            cwd=folder,
            env=self.environment | settings,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
            timeout=PATIENCE,
        )
        assert (result.returncode == 0) == succeeds, result.stdout
        return result.stdout

    def write(self, folder, source, framework="net10.0", properties="", items=""):
        """A program whose only tie to this project is a PackageReference."""
        shutil.copy(SOURCES / source, folder)
        (folder / "nuget.config").write_text(
            f'<configuration><packageSources><clear /><add key="local" value="{self.feed}" />'
            "</packageSources></configuration>",
            encoding="utf-8",
        )
        if source.endswith(".fs"):
            items += f'<Compile Include="{source}" />'
        (folder / f"App{Path(source).suffix}proj").write_text(
            '<Project Sdk="Microsoft.NET.Sdk"><PropertyGroup><OutputType>Exe</OutputType>'
            f"<TargetFramework>{framework}</TargetFramework>{properties}</PropertyGroup><ItemGroup>{items}"
            f'<PackageReference Include="CntkBridge" Version="{__version__}" /></ItemGroup></Project>',
            encoding="utf-8",
        )
