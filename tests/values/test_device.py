import os
import subprocess
import sys

import pytest

from cntk_bridge import DeviceDescriptor, DeviceKind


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


def test_the_setting_turns_a_gpu_into_the_cpu(monkeypatch):
    monkeypatch.setenv("CNTK_BRIDGE_DEVICE", "CPU")
    assert DeviceDescriptor.GPUDevice(3).Type == DeviceKind.CPU
    monkeypatch.setenv("CNTK_BRIDGE_DEVICE", "tpu")
    with pytest.raises(ValueError, match="must be cpu or unset, not 'tpu'"):
        DeviceDescriptor.GPUDevice(0)
