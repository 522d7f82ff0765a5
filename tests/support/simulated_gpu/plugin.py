"""`pytest --simulate-gpu`: GPUDevice(0) is simulated, and the `device` fixture includes it."""

import sys

import pytest

from cntk_bridge import DeviceDescriptor
from cntk_bridge.backends.cuda import cublas, nvrtc
from cntk_bridge.values import device

# In test names, so that `-k SimulatedGPU` selects them and no report passes for a GPU's.
NAME = "SimulatedGPU"


class SimulatedDevice(DeviceDescriptor):
    def __str__(self):
        return NAME


def obstacle():
    """Why the simulation cannot run here, if it cannot."""
    if sys.platform != "linux":
        return "The simulated GPU needs Linux."
    from tests.support.simulated_gpu.kernels import COMPILER

    return None if COMPILER else "The simulated GPU needs g++ or clang++."


def install():
    """Put the stand-ins in the place of CuPy, cuBLAS and NVRTC for the rest of this process."""
    from tests.support.simulated_gpu import cublas as simulated_cublas
    from tests.support.simulated_gpu import cupy, kernels

    real = nvrtc.compile_module

    def compile_module(source, capability):
        simulated = capability == cupy.Device.compute_capability
        return kernels.compile_for_host(source) if simulated else real(source, capability)

    nvrtc.compile_module = compile_module
    cublas.library = {"cublas": simulated_cublas}.__getitem__
    sys.modules["cupy"] = cupy
    # A real GPU may have been found already.
    sys.modules.pop("cntk_bridge.backends.cuda.backend", None)
    device._gpus.cache_clear()
    (gpu,), _ = device._gpus()
    gpu.__class__ = SimulatedDevice


def pytest_addoption(parser):
    parser.addoption("--simulate-gpu", action="store_true", help="also test on a GPU simulated on the host")


def pytest_configure(config):
    if config.getoption("simulate_gpu"):
        if reason := obstacle():
            raise pytest.UsageError(reason)
        install()


def _chooses_its_device(test):
    return any(mark.args[0] == "device" for mark in test.iter_markers("parametrize"))


@pytest.hookimpl(tryfirst=True)
def pytest_generate_tests(metafunc):
    takes_any_device = "device" in metafunc.fixturenames and not _chooses_its_device(metafunc.definition)
    if metafunc.config.getoption("simulate_gpu") and takes_any_device:
        devices = [DeviceDescriptor.CPUDevice, DeviceDescriptor.GPUDevice(0)]
        # A mark takes the place of the fixture's own parameters.
        mark = pytest.mark.parametrize("device", devices, ids=str, indirect=True)
        metafunc.definition.add_marker(mark)
