"""The test that a GPU must pass at its first use, and `doctor --gpu`."""

import uuid
import warnings

import pytest

from cntk_bridge import DeviceDescriptor, DeviceKind
from cntk_bridge.cli import doctor
from cntk_bridge.values import device as devices
from tests.support.gpu_models import Dense, assert_alike

CPU = DeviceDescriptor.CPUDevice


@pytest.fixture
def restart(simulation, monkeypatch):
    """A function that forgets what this process knows of its GPUs. None has passed with this version yet."""
    from cntk_bridge.backends.cuda import self_test

    def restart():
        monkeypatch.setattr(devices, "_gpus", devices.cache(devices._gpus.__wrapped__))
        monkeypatch.setattr(DeviceDescriptor, "_default", None)
        monkeypatch.setattr(DeviceDescriptor, "_default_used", False)
        simulation.calls.counts.clear()

    monkeypatch.setattr(self_test, "__version__", uuid.uuid4().hex)
    monkeypatch.setattr(simulation.devices, "cards", simulation.devices.cards[:1])
    restart()
    return restart


def assert_refused(message):
    with pytest.raises(RuntimeError, match=rf"GPUDevice\(0\): .*{message}.*CNTK_BRIDGE_DEVICE=cpu"):
        DeviceDescriptor.GPUDevice(0)
    with pytest.warns(UserWarning, match=f"is (not )?used.*{message}"):
        assert DeviceDescriptor.UseDefaultDevice() is CPU
    with pytest.warns(UserWarning, match=message):
        assert DeviceDescriptor.AllDevices() == [CPU]


def test_a_pass_is_remembered_for_one_set_up(simulation, restart, monkeypatch):
    counts = simulation.calls.counts
    assert DeviceDescriptor.UseDefaultDevice().Type == DeviceKind.GPU
    assert counts["cudaGraphLaunch"]
    assert counts["cublasSgemm_v2"]
    restart()
    DeviceDescriptor.GPUDevice(0)
    # These need no context, so listing the GPUs takes none of their memory.
    assert all("Get" in name for name in counts)
    restart()
    monkeypatch.setattr(simulation.devices.cards[0], "capability", 89)
    DeviceDescriptor.GPUDevice(0)
    assert counts["cudaGraphLaunch"]


def test_wrong_numbers_are_named_and_not_remembered(simulation, restart, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(simulation.cublas, "error", 0.5)
        assert_refused(
            "wrong numbers came from cuBLAS, cuBLAS's sums over the batch, time loops.*doctor --gpu"
        )
    restart()
    assert DeviceDescriptor.GPUDevice(0)


@pytest.mark.parametrize(
    ("function", "status", "message"),
    [
        ("cuModuleLoadData", 222, "Update the NVIDIA driver"),
        ("cudaGetDeviceCount", 35, "Update the NVIDIA driver"),
        ("cudaMalloc", 2, "out of memory.*nvidia-smi"),
        ("cublasCreate_v2", 1, "cublasCreate_v2 failed"),
        ("cuLaunchKernel", 701, "cuLaunchKernel was made to fail"),
    ],
)
def test_a_failure_is_told_with_its_fix(simulation, restart, monkeypatch, function, status, message):
    monkeypatch.setitem(simulation.calls.failing, function, status)
    assert_refused(message)


def test_a_gpu_that_is_too_old_for_nvrtc_is_not_the_default(simulation, restart, monkeypatch):
    monkeypatch.setattr(simulation.devices.cards[0], "capability", 35)
    assert_refused(r"capability 3\.5.*cuda12")


def test_a_machine_without_a_gpu_gets_no_warning(simulation, restart, monkeypatch):
    monkeypatch.setitem(simulation.calls.failing, "cudaGetDeviceCount", 100)
    with warnings.catch_warnings(action="error"):
        assert DeviceDescriptor.AllDevices() == [CPU]


@pytest.mark.parametrize(
    "fault", ["cuBLAS", "cudaStreamBeginCapture", "cudaGraphInstantiate", "cudaGraphLaunch"]
)
def test_without_graphs_kernels_are_launched_plainly(simulation, restart, monkeypatch, fault):
    if fault == "cuBLAS":
        monkeypatch.setattr(simulation.cublas, "fails_in_capture", True)
    else:
        monkeypatch.setitem(simulation.calls.failing, fault, 1)
    with pytest.warns(UserWarning, match="cannot use CUDA graphs"):
        gpu = DeviceDescriptor.GPUDevice(0)
    simulation.calls.counts.clear()
    assert_alike(*(Dense(device, 50, 50, 3).train([9, 9, 9]) for device in (gpu, CPU)))
    assert not simulation.calls.counts["cudaStreamBeginCapture"]


def test_a_capture_that_fails_later_loses_no_step(simulation, restart, monkeypatch):
    gpu = DeviceDescriptor.GPUDevice(0)
    monkeypatch.setattr(simulation.cublas, "fails_in_capture", True)
    with pytest.warns(UserWarning, match="cannot use CUDA graphs"):
        assert_alike(*(Dense(device, 50, 50, 3).train([9, 9, 9]) for device in (gpu, CPU)))


def test_graphs_can_be_turned_off(simulation, restart, monkeypatch):
    monkeypatch.setenv("CNTK_BRIDGE_CUDA_GRAPHS", "0")
    Dense(DeviceDescriptor.GPUDevice(0), 50, 50, 3).train([9, 9, 9])
    assert not simulation.calls.counts["cudaStreamBeginCapture"]


def test_the_doctor_trains_each_kind_of_model(gpu, monkeypatch, capsys):
    monkeypatch.setattr(doctor, "all_gpus", lambda: [gpu])
    monkeypatch.setattr("cntk_bridge.cli.gpu_trials._TIMED_STEPS", 1)
    doctor.doctor(gpu=True)
    report = capsys.readouterr().out
    assert "self-test: passed, with CUDA graphs" in report
    assert report.count("agrees with the CPU") == len(doctor.TRIALS)


def test_the_doctor_reports_on_a_gpu_that_is_refused(simulation, restart, monkeypatch, capsys):
    monkeypatch.setattr(simulation.cublas, "error", 0.5)
    monkeypatch.setattr(doctor, "TRIALS", doctor.TRIALS[:1])
    with pytest.raises(SystemExit, match=r"GPU\[0\], GPU\[0\] self-test, GPU\[0\] dense layers"):
        doctor.doctor(gpu=True)
    report = capsys.readouterr().out
    assert "Simulated GPU, 16384 MB; compute capability 9.0" in report
    assert "dense layers: differs from the CPU" in report
