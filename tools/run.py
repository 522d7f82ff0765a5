#!/usr/bin/env python3
"""Sets up, builds, tests and runs this project. It needs only Python 3.11 or newer.

usage: python3 tools/run.py COMMAND [ARGS]

  glove [ARGS]   build and run the C# GloVe sample
  test [ARGS]    run every test, the linters and the C# analyzers; ARGS go to pytest
  setup          prepare .venv and the .NET SDK, and build the assembly
  docs           build the manual and the API reference as a searchable site, in build/site
  pack           leave the wheel and the NuGet package in dist/
  bench [ARGS]   run the benchmarks
  dotnet ARGS    run the .NET SDK
"""

import os
import subprocess
import sys
from pathlib import Path

if sys.version_info < (3, 11):
    sys.exit("This project needs Python 3.11 or newer.")

sys.path[0] = str(Path(__file__).resolve().parents[1])

from tools.workspace import ROOT, venv
from tools.workspace.sdk import ASSEMBLY, Sdk


def glove(arguments: list[str]) -> None:
    sdk = Sdk.prepare(venv.prepare())
    sdk.run(sdk.dotnet, sdk.build(ROOT / "samples" / "glove"), *arguments)


def test(arguments: list[str]) -> None:
    sdk = Sdk.prepare(venv.prepare("test"))
    sdk.run(sdk.python, "-m", "pytest", *arguments, cwd=ROOT)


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


def dotnet(arguments: list[str]) -> None:
    sdk = Sdk.prepare(venv.prepare())
    sdk.run(sdk.dotnet, *arguments)


def main(name: str = "", *arguments: str) -> int | str:
    commands = {command.__name__: command for command in (glove, test, setup, docs, pack, bench, dotnet)}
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
