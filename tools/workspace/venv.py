"""The checkout's virtual environment, .venv."""

import hashlib
import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

from . import ROOT, find_program, say

FOLDER = ROOT / ".venv"
PYTHON = FOLDER / ("Scripts/python.exe" if os.name == "nt" else "bin/python")


def _gpu_extras() -> list[str]:
    installer = runpy.run_path(str(ROOT / "dotnet" / "CntkBridge" / "Embedding" / "install.py"))
    return installer["gpu_extras"](find_program("nvidia-smi"))


def prepare(*extras: str) -> Path:
    """Returns a Python with this package and the extras. One named by CNTK_BRIDGE_PYTHON is used as is."""
    if chosen := os.environ.get("CNTK_BRIDGE_PYTHON"):
        found = find_program(chosen) if Path(chosen).name == chosen else shutil.which(chosen)
        if not found:
            sys.exit(
                f"CNTK_BRIDGE_PYTHON is {chosen}, which is not a program, or one that others can change."
            )
        return Path(found).absolute()
    stamps = {extra: FOLDER / f"installed-{extra}" for extra in ("dotnet", *extras, *_gpu_extras())}
    wanted = hashlib.sha256(bytes(ROOT) + (ROOT / "pyproject.toml").read_bytes()).hexdigest()
    if all(stamp.exists() and stamp.read_text() == wanted for stamp in stamps.values()):
        return PYTHON
    say(f"Installing cntk-bridge[{','.join(stamps)}] into {FOLDER}")
    # Look for pip, because an attempt that failed for want of ensurepip leaves an interpreter behind.
    if not PYTHON.with_stem("pip").exists():
        subprocess.run([sys.executable, "-m", "venv", FOLDER], cwd=ROOT, check=True)
    install(PYTHON, "--editable", f".[{','.join(stamps)}]")
    for stamp in stamps.values():
        stamp.write_text(wanted)
    return PYTHON


def install(python: Path, *arguments: str) -> None:
    command = [python, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", *arguments]
    subprocess.run(command, cwd=ROOT, check=True)
