"""Linux on Arm, under qemu's user-mode emulation. That does not show Arm's weaker memory order."""

import os
import subprocess
import tempfile
from pathlib import Path

from tools.workspace import ROOT

from . import conda_install, dependencies, required_program, uv_install

VERSION = "3.11"
# The tests of generated code. Emulation is too slow for the rest, and cannot start another Python.
KERNEL_TESTS = [
    "tests/backends/test_kernel_forms.py",
    "tests/compiler/test_functions.py",
    "tests/compiler/test_random_programs.py",
    "tests/ops/test_convolution.py",
    "tests/ops/test_matmul.py",
    "tests/ops/test_recurrence.py",
    "tests/readers/ctf/test_ctf_parser.py",
    "tests/readers/words",
    "tests/training/learners/test_learners.py",
]


def test(python: Path, arguments: list[str]) -> None:
    qemu = required_program("qemu-aarch64", "qemu-user")
    with tempfile.TemporaryDirectory(prefix="cntk-bridge-arm64-") as folder:
        prefix = Path(folder, "python")
        system = [f"python={VERSION}", "sysroot_linux-aarch64=2.28", "libstdcxx"]
        conda_install(python, prefix, *system, platform="linux-aarch64")
        packages = prefix / "lib" / f"python{VERSION}" / "site-packages"
        target = [
            "--target",
            packages,
            "--python-platform",
            "aarch64-manylinux_2_28",
            "--python-version",
            VERSION,
        ]
        uv_install(
            python, "--python", python, *target, *dependencies("onnx"), "cuda-bindings", "pytest", "scipy"
        )
        emulator = [qemu, "-cpu", "neoverse-n1", "-L", prefix / "aarch64-conda-linux-gnu" / "sysroot"]
        command = [
            *emulator,
            prefix / "bin" / "python",
            "-m",
            "pytest",
            "--nvrtc=none",
            *(arguments or KERNEL_TESTS),
        ]
        settings = {"PYTHONPATH": str(ROOT / "bridge"), "CNTK_BRIDGE_CACHE": str(Path(folder, "cache"))}
        subprocess.run(command, cwd=ROOT, env=os.environ | settings, check=True)
