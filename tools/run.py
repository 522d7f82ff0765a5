#!/usr/bin/env python3
"""Sets up, builds, tests and runs this project. It needs only Python 3.11 or newer.

usage: python3 tools/run.py COMMAND [ARGS]

  glove [ARGS]   build and run the C# GloVe sample
  test [ARGS]    run every test, the linters and the C# analyzers; ARGS go to pytest
  test --windows | --arm64 | --lowest | --newest [ARGS]
                 test under Wine, under qemu, with the lowest declared versions, or on the newest Python
  setup          prepare .venv and the .NET SDK, and build the assembly
  docs           build the manual and the API reference as a searchable site, in build/site
  pack           leave the wheel and the NuGet packages in dist/
  bench [ARGS]   run the benchmarks
  gpu-check [ARGS]
                 test and time a GPU with this Python's packages, and write a report
  dotnet ARGS    run the .NET SDK
"""

import os
import subprocess
import sys
from pathlib import Path

if sys.version_info < (3, 11):
    sys.exit("This project needs Python 3.11 or newer.")

sys.path[0] = str(Path(__file__).resolve().parents[1])

from tools.platforms import arm64, versions, windows
from tools.workspace import ROOT, venv
from tools.workspace.sdk import ASSEMBLY, Sdk

PLATFORMS = {
    "--windows": windows.test,
    "--arm64": arm64.test,
    "--lowest": versions.lowest,
    "--newest": versions.newest,
}


def glove(arguments: list[str]) -> None:
    sdk = Sdk.prepare(venv.prepare())
    sdk.run(sdk.dotnet, sdk.build(ROOT / "samples" / "glove"), *arguments)


def test(arguments: list[str]) -> None:
    python = venv.prepare("test")
    if arguments and arguments[0] in PLATFORMS:
        PLATFORMS[arguments[0]](python, arguments[1:])
    else:
        Sdk.prepare(python).run(python, "-m", "pytest", *arguments, cwd=ROOT)


def setup(arguments: list[str]) -> None:
    Sdk.prepare(venv.prepare("test")).build(ASSEMBLY)


def docs(arguments: list[str]) -> None:
    subprocess.run([venv.prepare("docs"), "-m", "tools.docs"], cwd=ROOT, check=True)


def pack(arguments: list[str]) -> None:
    Sdk.prepare(venv.prepare()).pack(ROOT / "dist")


def bench(arguments: list[str]) -> None:
    sdk = Sdk.prepare(venv.prepare("bench"))
    sdk.build(ROOT / "tools" / "bench")
    sdk.run(sdk.python, "-m", "tools.bench", *arguments, cwd=ROOT)


def gpu_check(arguments: list[str]) -> None:
    """It installs nothing, because a machine with a GPU often has no network."""
    python = os.environ.get("CNTK_BRIDGE_PYTHON") or (venv.PYTHON if venv.PYTHON.exists() else sys.executable)
    subprocess.run([python, "-m", "tools.gpu_check", *arguments], cwd=ROOT, check=True)


def dotnet(arguments: list[str]) -> None:
    sdk = Sdk.prepare(venv.prepare())
    sdk.run(sdk.dotnet, *arguments)


def main(name: str = "", *arguments: str) -> int | str:
    functions = glove, test, setup, docs, pack, bench, gpu_check, dotnet
    commands = {command.__name__.replace("_", "-"): command for command in functions}
    if name in ("-h", "--help"):
        print(__doc__)
        return 0
    if name not in commands:
        return f"There is no command '{name}'.\n\n{__doc__}" if name else __doc__
    if arguments and name in ("setup", "docs", "pack"):
        return f"The command '{name}' takes no arguments."
    # The programs that we start search for others, and must not look in the working directory.
    os.environ["PATH"] = os.pathsep.join(x for x in os.get_exec_path() if Path(x).is_absolute())
    os.environ["NODEFAULTCURRENTDIRECTORYINEXEPATH"] = "1"
    try:
        commands[name](list(arguments))
    except subprocess.CalledProcessError as error:
        return error.returncode  # The program that failed has already said why.
    except KeyboardInterrupt:
        return 130
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
