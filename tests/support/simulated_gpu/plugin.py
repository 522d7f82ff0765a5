"""`pytest --simulate-gpu`: the GPUs are simulated, and the `device` fixture includes the first."""

import os
import shutil
import sys

import pytest

from cntk_bridge import DeviceDescriptor
from cntk_bridge.jit import cache

# In test names, so that `-k SimulatedGPU` selects them and no report passes for a GPU's.
NAME = "SimulatedGPU"
NEWEST_CUPY = "14.3"


def obstacle():
    """Why the simulation cannot run here, if it cannot."""
    if sys.platform != "linux":
        return "The simulated GPU needs Linux."
    return None if shutil.which("g++") else "The simulated GPU needs g++."


def install(cupy=NEWEST_CUPY, with_nvrtc=False):
    """Put the stubs under CuPy, and in the place of cuBLAS, for the rest of this process."""
    from tests.support.simulated_gpu.wheel import load_cupy

    # Code for the host would crowd the real kernels out of the cache.
    os.environ["CNTK_BRIDGE_CACHE"] = f"{cache.directory()}".removesuffix("-simulated") + "-simulated"
    stubs = load_cupy(cupy)
    from cntk_bridge.backends.cuda import libraries, nvrtc

    real_library, compile_module = libraries.library, nvrtc.compile_module

    def source_as_image(source, capability):
        if with_nvrtc:
            compile_module(source, capability)
        return source.encode()

    libraries.library = lambda name: stubs if name == "cublas" else real_library(name)
    from cntk_bridge.backends.cuda import executable

    executable.compile_module = source_as_image


def pytest_addoption(parser):
    parser.addoption("--simulate-gpu", action="store_true", help="also test on a GPU simulated on the host")
    parser.addoption("--cupy", default=NEWEST_CUPY, help="the version of CuPy that runs on the simulation")


def pytest_configure(config):
    if config.getoption("simulate_gpu"):
        if reason := obstacle():
            raise pytest.UsageError(reason)
        install(config.getoption("cupy"), config.getoption("nvrtc") == "all")
        DeviceDescriptor.GPUDevice(0)  # A failed self-test must end the run, and not deselect its tests.


def pytest_make_parametrize_id(config, val):
    if isinstance(val, DeviceDescriptor):
        simulated = config.getoption("simulate_gpu") and val.hardware is not DeviceDescriptor.CPUDevice
        return NAME if simulated else str(val)
    return None


@pytest.fixture(autouse=True)
def _no_unreported_faults(pytestconfig):
    yield
    if pytestconfig.getoption("simulate_gpu"):
        from tests.support.simulated_gpu.calls import faults

        found, faults[:] = faults[:], []
        assert not found
