"""DeviceDescriptor: where data lives and work is done."""

from __future__ import annotations

import importlib.util
import os
import warnings
from collections.abc import Container, Iterable, Iterator
from enum import IntEnum
from functools import cache, cached_property
from itertools import chain
from typing import Any, ClassVar, NamedTuple, cast

from cntk_bridge.backends.base import Backend
from cntk_bridge.backends.cpu.backend import CpuBackend
from cntk_bridge.values.arguments import checked


class DeviceKind(IntEnum):
    """The kinds of device."""

    CPU = 0
    GPU = 1


class DeviceDescriptor:
    """The CPU, or one GPU. There is one object for each.

    With CNTK_BRIDGE_DEVICE=cpu a GPU is a stand-in, which calls itself a GPU and computes on the CPU.
    """

    CPUDevice: ClassVar[DeviceDescriptor]
    _default: ClassVar[DeviceDescriptor | None] = None
    _default_used: ClassVar[bool] = False
    _excluded: ClassVar[frozenset[DeviceDescriptor]] = frozenset()

    def __init__(self, kind: DeviceKind, number: int, hardware: DeviceDescriptor | None = None) -> None:
        self._kind = kind
        self._number = number
        # The device that holds this one's data and does its work: itself, unless it is a stand-in.
        self.hardware: DeviceDescriptor = hardware or self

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
        if self.hardware is not self:
            return self.hardware.backend
        if self._kind == DeviceKind.CPU:
            return CpuBackend()
        from cntk_bridge.backends.cuda.backend import CudaBackend

        return CudaBackend(self._number)

    @staticmethod
    @checked
    def GPUDevice(deviceId: int) -> DeviceDescriptor:
        """A GPU by its CUDA number. With CNTK_BRIDGE_DEVICE=cpu it computes on the CPU.

        The first use of a GPU with a new driver, CUDA or version of this package runs a short self-test.

        Raises:
            RuntimeError: The GPU cannot be used. The message says why, and what to do.
            ValueError: There is no GPU of that number.
        """
        if deviceId < 0:
            raise ValueError(f"GPUDevice({deviceId}): GPUs are numbered from 0.")
        if _cpu_only():
            return _stand_in(int(deviceId))
        gpus, why_none, _ = _gpus()
        if gpus and deviceId >= len(gpus):
            raise ValueError(f"GPUDevice({deviceId}): this machine has GPUs 0 to {len(gpus) - 1}.")
        if problem := _problem_with(gpus[deviceId]) if gpus else why_none:
            raise RuntimeError(
                f"GPUDevice({deviceId}): {problem} To run on the CPU, set CNTK_BRIDGE_DEVICE=cpu."
            )
        return gpus[deviceId]

    @staticmethod
    def AllDevices() -> list[DeviceDescriptor]:
        """The usable GPUs, then the CPU. A GPU that fails its self-test is left out, with a warning."""
        return [_stand_in(0), CPU] if _cpu_only() else [*_usable_gpus(), CPU]

    @classmethod
    def UseDefaultDevice(cls) -> DeviceDescriptor:
        """The default device: the one that was set, or else the first of AllDevices that is not excluded.

        With CNTK_BRIDGE_DEVICE=cpu, the CPU comes first. After this call, the default cannot change.

        Raises:
            RuntimeError: Every device is excluded.
        """
        if cls._default is None:
            devices = [CPU, _stand_in(0)] if _cpu_only() else chain(_usable_gpus(cls._excluded), [CPU])
            cls._default = next((device for device in devices if device not in cls._excluded), None)
            if cls._default is None:
                raise RuntimeError("There is no default device: every device is excluded.")
        cls._default_used = True
        return cls._default

    @classmethod
    @checked
    def TrySetDefaultDevice(cls, newDefaultDevice: DeviceDescriptor, acquireDeviceLock: bool = False) -> bool:
        """Choose the default device.

        Args:
            acquireDeviceLock: Has no effect: devices are never locked.

        Returns:
            False if the device is excluded, else true.

        Raises:
            RuntimeError: Another device has already been used as the default.
        """
        if newDefaultDevice is cls._default:
            return True
        if cls._default_used and cls.UseDefaultDevice().hardware is not newDefaultDevice.hardware:
            raise RuntimeError(
                f"The default device cannot change: {cls._default} has already been used as such."
            )
        if newDefaultDevice in cls._excluded:
            return False
        cls._default = newDefaultDevice
        return True

    @classmethod
    @checked
    def SetExcludedDevices(cls, excluded: Iterable[DeviceDescriptor]) -> None:
        """Keep devices from becoming the default."""
        cls._excluded = frozenset(map(checked_device, excluded))

    def IsLocked(self) -> bool:
        """False: no process reserves a device."""
        return False

    def AsString(self) -> str:
        """Its name, such as "CPU" or "GPU[0]"."""
        if self._kind == DeviceKind.CPU:
            return "CPU"
        return f"GPU[{self._number}]" if self.hardware is self else f"GPU[{self._number}] on the CPU"

    __repr__ = AsString

    def __reduce__(self) -> str | tuple[Any, ...]:
        """A copy is the one object for that device in the process that makes it."""
        return "CPU" if self is CPU else (DeviceDescriptor.GPUDevice, (self._number,))

    def __deepcopy__(self, memo: object) -> DeviceDescriptor:
        return self


CPU = DeviceDescriptor.CPUDevice = DeviceDescriptor(DeviceKind.CPU, 0)


def checked_device(device: object) -> DeviceDescriptor:
    if not isinstance(device, DeviceDescriptor):
        raise TypeError(f"Expected a DeviceDescriptor, not {device!r}.")
    return device


def or_default(device: DeviceDescriptor | None) -> DeviceDescriptor:
    return DeviceDescriptor.UseDefaultDevice() if device is None else checked_device(device)


def _cpu_only() -> bool:
    setting = os.environ.get("CNTK_BRIDGE_DEVICE", "").strip()
    if setting.lower() not in ("", "cpu"):
        raise ValueError(f"CNTK_BRIDGE_DEVICE must be cpu or unset, not {setting!r}.")
    return bool(setting)


@cache
def _stand_in(number: int) -> DeviceDescriptor:
    return DeviceDescriptor(DeviceKind.GPU, number, CPU)


class _Gpus(NamedTuple):
    found: list[DeviceDescriptor]
    why_none: str
    is_fault: bool = False  # whether there may well be one that cannot be reached


@cache
def _gpus() -> _Gpus:
    """All of them, whether or not they work."""
    extras = "Install cntk-bridge[cuda12] or cntk-bridge[cuda13], to match the driver."
    if importlib.util.find_spec("cupy") is None:
        return _Gpus([], f"CuPy is not installed. {extras}")
    try:
        from cntk_bridge.backends.cuda.self_test import count_gpus

        return _Gpus(
            [DeviceDescriptor(DeviceKind.GPU, i) for i in range(count_gpus())], "CUDA reports no GPU."
        )
    except (ImportError, OSError) as error:
        return _Gpus([], f"CuPy cannot be loaded: {error}. {extras}", is_fault=True)
    except RuntimeError as error:
        return _Gpus([], f"CuPy cannot reach a GPU: {error}", is_fault=True)


def all_gpus() -> list[DeviceDescriptor]:
    """With those that fail their self-test."""
    return _gpus().found


@cache
def _problem_with(gpu: DeviceDescriptor) -> str | None:
    from cntk_bridge.backends.cuda.self_test import problem_with

    return problem_with(gpu.Id, lambda: cast(Any, gpu.backend))


def _usable_gpus(excluded: Container[DeviceDescriptor] = ()) -> Iterator[DeviceDescriptor]:
    """Each is tested only when it is asked for."""
    gpus, why_none, is_fault = _gpus()
    if is_fault:
        warnings.warn(f"No GPU is used. {why_none}", stacklevel=1)
    for gpu in (x for x in gpus if x not in excluded):
        if problem := _problem_with(gpu):
            warnings.warn(f"{gpu} is not used. {problem}", stacklevel=1)
        else:
            yield gpu
