from types import SimpleNamespace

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


@pytest.fixture
def simulation(gpu, pytestconfig):
    """The simulation's modules, for a test that counts or limits what the driver does."""
    if not pytestconfig.getoption("simulate_gpu"):
        pytest.skip("This needs --simulate-gpu.")
    from tests.support.simulated_gpu import calls, cublas, devices, memory, modules

    return SimpleNamespace(calls=calls, cublas=cublas, devices=devices, memory=memory, modules=modules)


@pytest.fixture
def dry_run(simulation, cupy, monkeypatch):
    """The simulation only counts, so that any size is quick."""
    cupy.cuda.runtime.deviceSynchronize()
    monkeypatch.setattr(simulation.devices.settings, "executing", False)
    yield simulation
    cupy.cuda.runtime.deviceSynchronize()
