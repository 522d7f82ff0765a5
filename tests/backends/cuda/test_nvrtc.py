"""GPUs at and beyond the ends of what the installed NVRTC knows."""

from importlib.metadata import distributions
from types import SimpleNamespace

import pytest

from cntk_bridge.backends.cuda import libraries, nvrtc
from cntk_bridge.backends.cuda.grouping import module_source
from cntk_bridge.backends.cuda.launch import Launch, Part, Round, covering
from cntk_bridge.compiler.ir.dtypes import FLOAT64
from cntk_bridge.compiler.ir.kernel import Buffer

ADD = Launch([Part("atomicAdd(x, 1.0);", {"double* x": Buffer((1,), FLOAT64)}, 32, covering(1, 32))])
SOURCE = module_source([Round([ADD])])


def test_a_newer_gpu_gets_ptx_for_its_driver_to_compile():
    code = nvrtc.compile_module(SOURCE, "990")
    assert f".entry {ADD.name}".encode() in code
    assert code.endswith(b"\0")


def test_too_old_a_gpu_is_told_which_cuda_serves():
    with pytest.raises(RuntimeError, match=r"capability 3\.5.*cuda12"):
        nvrtc.compile_module(SOURCE, "35")


def test_doubles_are_added_atomically_on_the_oldest_gpus():
    try:
        assert nvrtc.compile_module(SOURCE, "52").startswith(b"\x7fELF")
    except RuntimeError as error:
        if "compute capability" not in str(error):
            raise
        pytest.skip("CUDA 13 has dropped them.")


def test_the_library_for_cupys_cuda_is_taken_when_a_newer_one_is_found_first(monkeypatch):
    newer = SimpleNamespace(abs_path="/usr/local/cuda/lib64/libnvrtc.so.13")
    monkeypatch.setattr(libraries, "load_nvidia_dynamic_lib", lambda name: newer)
    monkeypatch.setattr(libraries, "_load", libraries._load.__wrapped__)
    monkeypatch.setattr(libraries, "cuda_version", lambda: 12)
    if not any(x.name == "nvidia-cuda-nvrtc-cu12" for x in distributions()):
        pytest.skip("This needs NVRTC for CUDA 12.")
    assert nvrtc.version().startswith("12.")
    monkeypatch.setattr(libraries, "cuda_version", lambda: 99)
    with pytest.raises(RuntimeError, match=r"libnvrtc\.so\.13 is for another version.*cuda99"):
        nvrtc.version()
