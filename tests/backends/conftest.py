import pytest

from cntk_bridge import DeviceKind


@pytest.fixture
def gpu(device):
    if device.Type != DeviceKind.GPU:
        pytest.skip("This needs a GPU, or --simulate-gpu.")
    return device


@pytest.fixture
def cupy(gpu):
    import cupy

    return cupy
