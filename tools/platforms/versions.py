"""The two ends of the versions that pyproject.toml admits."""

import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tools.workspace import ROOT
from tools.workspace.sdk import Sdk

from . import ENGINE_TESTS, conda_install, dependencies, uv_install

OLDEST_PYTHON = "3.11"
NEWEST_PYTHON = "3.15"
PREVIOUS_PYTHON = "3.14"
TESTS = [*ENGINE_TESTS, "tests/dotnet/test_checks.py", "tests/dotnet/test_hosting.py"]
# These need ONNX Runtime or conda-forge's libpython, which the newest Python does not have yet.
_BEHIND = ["tests/onnx", "tests/cli", "tests/dotnet/test_checks.py"]
_EXTRAS = ("dotnet", "mpi", "onnx", "tensorboard")


def lowest(python: Path, arguments: list[str]) -> None:
    """The oldest Python, and the lowest declared version of each library that users install."""
    with _interpreter(python, OLDEST_PYTHON) as other:
        uv_install(python, "--python", other, *dependencies(*_EXTRAS, "test"), *_lowest(python, *_EXTRAS))
        _pytest(python, other, arguments or TESTS)
        # The extras need a newer protobuf than the package alone does.
        uv_install(python, "--python", other, *_lowest(python))
        _pytest(python, other, arguments or ["tests/values/dictionary", "tests/serialization/test_models.py"])


def newest(python: Path, arguments: list[str]) -> None:
    """The newest Pythons that pythonnet supports, and the newest libraries."""
    tools = [
        "cuda-bindings",
        "mpich",
        "nvidia-cuda-nvrtc-cu12",
        "psutil",
        "pytest",
        "pytest-xdist",
        "scipy",
        "uv",
    ]
    with _interpreter(python, NEWEST_PYTHON) as other:
        uv_install(python, "--python", other, *dependencies(*_EXTRAS), *tools)
        _pytest(python, other, arguments or [x for x in TESTS if x not in _BEHIND])
    with _interpreter(python, PREVIOUS_PYTHON) as other:
        uv_install(python, "--python", other, *dependencies(*_EXTRAS), *tools, "onnxruntime")
        _pytest(python, other, arguments or _BEHIND)


@contextmanager
def _interpreter(python: Path, version: str) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="cntk-bridge-versions-") as folder:
        prefix = Path(folder, "python")
        conda_install(python, prefix, f"python={version}")
        (prefix / f"lib/python{version}/site-packages/checkout.pth").write_text(str(ROOT / "bridge"))
        yield prefix / "bin" / "python"


def _lowest(python: Path, *extras: str) -> list[str]:
    options = ["--resolution=lowest-direct", "--only-binary=:all:", f"--python-version={OLDEST_PYTHON}"]
    options += ["--quiet", "--no-header", "--no-annotate", *(f"--extra={extra}" for extra in extras)]
    command = [python, "-m", "uv", "pip", "compile", "pyproject.toml", *options]
    pins = subprocess.check_output(command, cwd=ROOT, text=True).split()
    print(*pins, flush=True)
    return pins


def _pytest(python: Path, other: Path, arguments: list[str]) -> None:
    Sdk(Sdk.prepare(python).dotnet, other).run(other, "-m", "pytest", *arguments, cwd=ROOT)
