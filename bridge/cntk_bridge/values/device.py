"""DeviceDescriptor: where data lives and work is done."""

from __future__ import annotations

import importlib.util
import os
from collections.abc import Iterable
from enum import IntEnum
from functools import cache, cached_property
from typing import ClassVar

from cntk_bridge.backends.base import Backend
from cntk_bridge.backends.cpu.backend import CpuBackend


class DeviceKind(IntEnum):
    """The kinds of device."""

    CPU = 0
    GPU = 1


class DeviceDescriptor:
    """The CPU, or one GPU. There is one object for each."""

    CPUDevice: ClassVar[DeviceDescriptor]
    _default: ClassVar[DeviceDescriptor | None] = None
    _default_used: ClassVar[bool] = False
    _excluded: ClassVar[frozenset[DeviceDescriptor]] = frozenset()

    def __init__(self, kind: DeviceKind, number: int) -> None:
        self._kind, self._number = kind, number

    @property
    def Type(self) -> DeviceKind:
        """CPU or GPU."""
        return self._kind

    @property
    def Id(self) -> int:
        """The GPU's number; 0 for the CPU."""
        return self._number

    @cached_property
    def backend(self) -> Backend:
        if self._kind == DeviceKind.CPU:
            return CpuBackend()
        from cntk_bridge.backends.cuda.backend import CudaBackend

        return CudaBackend(self._number)

    @staticmethod
    def GPUDevice(deviceId: int) -> DeviceDescriptor:
        """A GPU by its CUDA number. With CNTK_BRIDGE_DEVICE=cpu it is the CPU."""
        if _cpu_only():
            return CPU
        gpus, problem = _gpus()
        if not gpus:
            raise RuntimeError(
                f"GPUDevice({deviceId}): {problem} To run on the CPU, set CNTK_BRIDGE_DEVICE=cpu."
            )
        if not 0 <= deviceId < len(gpus):
            raise ValueError(f"GPUDevice({deviceId}): this machine has GPUs 0 to {len(gpus) - 1}.")
        return gpus[deviceId]

    @staticmethod
    def AllDevices() -> list[DeviceDescriptor]:
        """The usable GPUs, then the CPU."""
        return [CPU] if _cpu_only() else [*_gpus()[0], CPU]

    @classmethod
    def UseDefaultDevice(cls) -> DeviceDescriptor:
        """The device that was set as default, else the first not excluded. It is fixed from now on."""
        if cls._default is None:
            allowed = [device for device in cls.AllDevices() if device not in cls._excluded]
            if not allowed:
                raise RuntimeError("There is no default device: every device is excluded.")
            cls._default = allowed[0]
        cls._default_used = True
        return cls._default

    @classmethod
    def TrySetDefaultDevice(cls, newDefaultDevice: DeviceDescriptor, acquireDeviceLock: bool = False) -> bool:
        """Choose the default device; false if it is excluded. Devices are never locked."""
        if checked(newDefaultDevice) is not cls._default and cls._default_used:
            raise RuntimeError(
                f"The default device cannot change: {cls._default} has already been used as such."
            )
        if newDefaultDevice in cls._excluded:
            return False
        cls._default = newDefaultDevice
        return True

    @classmethod
    def SetExcludedDevices(cls, excluded: Iterable[DeviceDescriptor]) -> None:
        """Keep devices from becoming the default."""
        cls._excluded = frozenset(map(checked, excluded))

    def IsLocked(self) -> bool:
        """False: no process reserves a device."""
        return False

    def AsString(self) -> str:
        """Such as "CPU" or "GPU[0]"."""
        return "CPU" if self._kind == DeviceKind.CPU else f"GPU[{self._number}]"

    __repr__ = AsString


CPU = DeviceDescriptor.CPUDevice = DeviceDescriptor(DeviceKind.CPU, 0)


def checked(device: object) -> DeviceDescriptor:
    if not isinstance(device, DeviceDescriptor):
        raise TypeError(f"Expected a DeviceDescriptor, not {device!r}.")
    return device


def or_default(device: DeviceDescriptor | None) -> DeviceDescriptor:
    return DeviceDescriptor.UseDefaultDevice() if device is None else checked(device)


def _cpu_only() -> bool:
    setting = os.environ.get("CNTK_BRIDGE_DEVICE", "").strip()
    if setting.lower() not in ("", "cpu"):
        raise ValueError(f"CNTK_BRIDGE_DEVICE must be cpu or unset, not {setting!r}.")
    return bool(setting)


@cache
def _gpus() -> tuple[list[DeviceDescriptor], str]:
    """The GPUs, and what to say if there are none."""
    if importlib.util.find_spec("cupy") is None:
        return (
            [],
            "CuPy is not installed. Install cntk-bridge[cuda12] or cntk-bridge[cuda13], to match the driver.",
        )
    try:
        from cntk_bridge.backends.cuda.backend import device_count

        return [DeviceDescriptor(DeviceKind.GPU, i) for i in range(device_count())], "CUDA reports no GPU."
    except (ImportError, RuntimeError) as error:
        return [], f"CuPy cannot reach a GPU: {error}."
