import pytest

from cntk_bridge import DeviceDescriptor
from cntk_bridge.compiler import debug
from tools.record.fixtures import *  # noqa: F403

debug.verifying = True
pytest_plugins = ["tests.support.nvrtc_check", "tests.support.simulated_gpu.plugin"]


@pytest.fixture(params=DeviceDescriptor.AllDevices()[::-1][:2], ids=str)
def device(request):
    """The CPU, and a GPU if there is one."""
    return request.param
