import pytest

from cntk_bridge import DeviceDescriptor


@pytest.fixture(params=DeviceDescriptor.AllDevices()[::-1][:2], ids=str)
def device(request):
    """The CPU, and a GPU if there is one."""
    return request.param
