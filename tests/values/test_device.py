import copy
import os
import pickle
import subprocess
import sys

import numpy as np
import pytest

from cntk_bridge import CNTKLib, DataType, DeviceDescriptor, DeviceKind, Parameter, Value, Variable

CPU = DeviceDescriptor.CPUDevice


def in_new_process_without_cupy(code):
    """Which devices exist and which is the default are settled once for a process."""
    start = "import sys; sys.modules['cupy'] = None; from cntk_bridge import DeviceDescriptor as D; "
    environment = os.environ | {"CNTK_BRIDGE_DEVICE": ""}
    return subprocess.run(
        [sys.executable, "-c", start + code], env=environment, capture_output=True, text=True
    )


def test_a_gpu_without_cupy_says_what_to_install():
    result = in_new_process_without_cupy("print(D.AllDevices(), D.UseDefaultDevice()); D.GPUDevice(0)")
    assert result.stdout == "[CPU] CPU\n"
    assert "Install cntk-bridge[cuda12] or cntk-bridge[cuda13]" in result.stderr
    assert "CNTK_BRIDGE_DEVICE=cpu" in result.stderr


def test_excluded_devices_do_not_become_the_default():
    code = (
        "D.SetExcludedDevices([D.CPUDevice]); print(D.TrySetDefaultDevice(D.CPUDevice)); D.UseDefaultDevice()"
    )
    result = in_new_process_without_cupy(code)
    assert result.stdout == "False\n"
    assert "every device is excluded" in result.stderr


@pytest.fixture
def stand_in(monkeypatch):
    monkeypatch.setenv("CNTK_BRIDGE_DEVICE", "CPU")
    return DeviceDescriptor.GPUDevice(0)


def test_the_setting_gives_gpus_that_compute_on_the_cpu(stand_in, monkeypatch):
    assert DeviceDescriptor.AllDevices() == [stand_in, CPU]
    third = DeviceDescriptor.GPUDevice(3)
    assert (third.Type, third.Id, third.AsString()) == (DeviceKind.GPU, 3, "GPU[3] on the CPU")
    assert third.backend is CPU.backend
    with pytest.raises(ValueError, match="numbered from 0"):
        DeviceDescriptor.GPUDevice(-1)
    monkeypatch.setenv("CNTK_BRIDGE_DEVICE", "tpu")
    with pytest.raises(ValueError, match="must be cpu or unset, not 'tpu'"):
        DeviceDescriptor.GPUDevice(0)


def test_a_stand_in_can_become_the_default_after_the_cpu_was(stand_in, monkeypatch):
    monkeypatch.setattr(DeviceDescriptor, "_default", None)
    monkeypatch.setattr(DeviceDescriptor, "_default_used", False)
    assert DeviceDescriptor.UseDefaultDevice() is CPU
    assert DeviceDescriptor.TrySetDefaultDevice(stand_in)
    assert DeviceDescriptor.UseDefaultDevice() is stand_in


def test_mixing_a_stand_in_with_the_cpu_moves_and_compiles_nothing(stand_in, monkeypatch):
    x = Variable.InputVariable([2], DataType.Float)
    w, b = (Parameter([2], DataType.Float, 1.0, device) for device in (stand_in, CPU))
    shared, model = np.asarray(w.Value()), CNTKLib.ElementTimes(w, x) + b
    for step, device in enumerate([stand_in, CPU] * 3):
        shared[:] = step
        outputs = {model.Output: None}
        model.Evaluate({x: Value.CreateBatch([2], [1, 2], stand_in)}, outputs, device)
        assert np.ravel(outputs[model.Output]).tolist() == [step + 1, 2 * step + 1]
        assert (outputs[model.Output].Device, w.Value().Device, b.Value().Device) == (device, stand_in, CPU)
        if step == 1:
            monkeypatch.setattr(CPU.backend, "compile", None)


def test_a_copy_of_a_device_is_that_device(device, monkeypatch):
    def copies(device):
        return {copy.copy(device), copy.deepcopy(device), pickle.loads(pickle.dumps(device))}

    assert copies(device) == {device}
    monkeypatch.setenv("CNTK_BRIDGE_DEVICE", "cpu")
    assert copies(DeviceDescriptor.GPUDevice(2)) == {DeviceDescriptor.GPUDevice(2)}
