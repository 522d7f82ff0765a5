"""Creates a private environment from the wheel that came with a program, and prints its interpreter.

Each attempt has a folder of its own, and the marker names it only once it works. So an attempt that is
killed, even one whose pip lives on, harms no other. Only the standard library may be imported here.
The assembly finds and checks every path that it is given; this script searches for nothing.
"""

import os
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

# CNTK's own package could read and write ONNX, so programs expect that.
EXTRAS = "onnx"
# The first argument says whether the program shows progress, and so wants a line for each package.
VERBOSE, *PATHS = os.environ.get("CNTK_BRIDGE_SCRIPT_ARGUMENTS", "").split("\n")


def gpu_extras(tool: Path | None) -> list[str]:
    """The CuPy extra that suits the NVIDIA driver and its GPUs, if there is one. The tool is nvidia-smi."""

    def ask(*options: str) -> str:
        return subprocess.run([tool, *options], capture_output=True, text=True).stdout if tool else ""

    found = re.search(r"CUDA (?:\w+ )?Version: *(\d+)", ask())
    if not found or int(found[1]) < 12:
        return []
    # CUDA 13 cannot compile for GPUs before Turing.
    capabilities = re.findall(r"(?m)^\d+\.\d+$", ask("--query-gpu=compute_cap", "--format=csv,noheader"))
    return ["cuda12" if int(found[1]) == 12 or any(float(x) < 7.5 for x in capabilities) else "cuda13"]


def say(message: str) -> None:
    print(f"cntk-bridge: {message}", file=sys.stderr, flush=True)


def run(*command: str | Path) -> bool:
    return subprocess.run(command, stdin=subprocess.DEVNULL, stdout=sys.stderr).returncode == 0


def works(python: Path) -> bool:
    return python.exists() and run(python, "-I", "-c", "import cntk_bridge")


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """The system releases this lock when its holder dies."""

    def acquire() -> bool:
        try:
            if sys.platform == "win32":
                import msvcrt

                msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
            else:
                import fcntl

                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):
            return False
        return True

    with path.open("ab") as file:
        if not acquire():
            say("waiting for another program, which is creating the Python environment")
            while not acquire():
                time.sleep(0.2)
        yield


def install(folder: Path, requirement: str, wheels: Path | None, uv: Path | None) -> Path | None:
    """Tries uv, which is quicker, and then pip, which alone reads the settings in pip.conf."""
    environment = folder / f"env-{os.urandom(4).hex()}"
    environment.mkdir()
    python = environment / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")
    offline = ["--no-index", "--find-links", wheels.as_uri()] if wheels else []
    # Where the newest llvmlite has no wheel, as on an Intel Mac, an older one is better than a build.
    what = [*([] if VERBOSE else ["--quiet"]), "--only-binary", ":all:", *offline, requirement]
    # This script may be running in the damaged environment that it has just removed.
    venv = [sys._base_executable, "-I", "-m", "venv", environment]
    if uv:
        if run(*venv, "--without-pip") and run(uv, "pip", "install", "--python", python, *what):
            return python
        say("uv failed, so pip is tried")
    pip = [python, "-IuXutf8", "-m", "pip", "install", "--disable-pip-version-check", "--no-input"]
    if run(*venv) and run(*pip, *what):
        return python
    shutil.rmtree(environment, ignore_errors=True)
    return None


def create(wheel: Path, wheels: Path | None, marker: Path, uv: Path | None, nvidia_smi: Path | None) -> Path:
    folder = marker.parent
    for abandoned in folder.glob("env-*"):
        shutil.rmtree(abandoned, ignore_errors=True)
    say(f"creating a private Python environment in {folder}. This happens once.")
    python = None
    for extra in gpu_extras(nvidia_smi):
        say(f"there is an NVIDIA driver, so CuPy ({extra}) is installed too. That is a large download.")
        python = install(folder, f"{wheel}[{EXTRAS},{extra}]", wheels, uv)
        if not python:
            say(f"going on without CuPy, for the CPU only. To try again, delete {folder}")
    python = python or install(folder, f"{wheel}[{EXTRAS}]", wheels, uv)
    if not python or not works(python):
        sys.exit("cntk-bridge: the installation failed")
    draft = marker.with_suffix(".new")
    draft.write_text(str(python), encoding="utf-8")
    draft.replace(marker)
    say("the environment is ready")
    return python


def main(wheel: Path, wheels: Path | None, marker: Path, *tools: Path | None) -> None:
    os.umask(0o022)  # what others can write would not be trusted at the next start
    try:
        # On Windows, 0o700 in an elevated process admits only administrators. The profile is private already.
        marker.parent.mkdir(mode=0o777 if sys.platform == "win32" else 0o700, parents=True, exist_ok=True)
        with locked(marker.with_name("lock")):
            ready = Path(marker.read_text(encoding="utf-8")) if marker.exists() else None
            print(ready if ready and works(ready) else create(wheel, wheels, marker, *tools))
    except OSError as error:
        cause = f"{error.strerror}: '{error.filename}'" if error.filename else error
        sys.exit(f"cntk-bridge: {cause}. Set CNTK_BRIDGE_ENVIRONMENTS to a folder that can be written.")


if __name__ == "__main__":
    main(*(Path(path) if path else None for path in PATHS))
