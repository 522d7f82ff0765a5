import pytest

from cntk_bridge import DeviceDescriptor
from cntk_bridge.compiler import debug
from tools.record.fixtures import *  # noqa: F403

debug.verifying = True
pytest_plugins = [
    "tests.support.nvrtc_check",
    "tests.support.simulated_gpu.plugin",
    "tests.support.simulated_gpu.background",
]


@pytest.hookimpl(tryfirst=True)
def pytest_generate_tests(metafunc):
    """The devices are looked for only now, so that the simulation can be installed first."""
    chooses_its_own = any(
        mark.args[0] == "device" for mark in metafunc.definition.iter_markers("parametrize")
    )
    if "device" in metafunc.fixturenames and not chooses_its_own:
        *gpus, cpu = DeviceDescriptor.AllDevices()
        metafunc.parametrize("device", [cpu, *gpus[:1]], indirect=True)


@pytest.fixture
def device(request):
    """The CPU, and a GPU if there is one."""
    return request.param
