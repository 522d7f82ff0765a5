"""Compiling and loading C++."""

import ctypes
import shutil
import subprocess
import tempfile
from pathlib import Path

from cntk_bridge.jit.cache import cached, digest

COMPILER = shutil.which("g++")
HERE = Path(__file__).parent


def text_of(name):
    return (HERE / name).read_text("utf-8")


def build(source, *options):
    """The bytes of a shared library."""
    command = [
        COMPILER,
        "-std=c++17",
        "-shared",
        "-fPIC",
        "-pipe",
        "-w",
        "-s",
        "-fno-strict-aliasing",
        *options,
    ]

    def run():
        with tempfile.TemporaryDirectory() as folder:
            target = Path(folder, "library.so")
            done = subprocess.run(
                [*command, "-o", target, "-xc++", "-"], input=source, text=True, capture_output=True
            )
            if done.returncode:
                raise RuntimeError(f"The simulated GPU could not compile:\n{done.stderr[:3000]}")
            return target.read_bytes()

    return cached("s" + digest(*command, source), run)


def load(code, mode=ctypes.RTLD_LOCAL):
    # The loader knows a library by its path, so the path must follow from the contents.
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, digest(code.hex()) + ".so")
        path.write_bytes(code)
        return ctypes.CDLL(str(path), mode)
