"""GPUs at and beyond the ends of what the installed NVRTC knows."""

import pytest

from cntk_bridge.backends.cuda import nvrtc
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
