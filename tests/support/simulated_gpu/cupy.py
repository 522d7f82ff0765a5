"""Stands in for the `cupy` module: one device, and only the names that the project uses."""

from contextlib import AbstractContextManager
from types import SimpleNamespace

from tests.support.simulated_gpu import kernels, memory, streams
from tests.support.simulated_gpu.arrays import asarray, asnumpy, empty, ndarray

__all__ = ["asarray", "asnumpy", "cuda", "empty", "ndarray"]


class Device(AbstractContextManager):
    compute_capability = "simulated"

    def __init__(self, device=None):
        if device:
            raise streams.CUDARuntimeError(f"There is no device {device}")

    def __exit__(self, *error):
        pass


cuda = SimpleNamespace(
    Device=Device,
    Event=streams.Event,
    Module=kernels.Module,
    Stream=streams.Stream,
    alloc_pinned_memory=memory.alloc_pinned_memory,
    get_current_stream=streams.get_current_stream,
    runtime=SimpleNamespace(
        CUDARuntimeError=streams.CUDARuntimeError,
        getDevice=lambda: 0,
        getDeviceCount=lambda: 1,
        memcpyAsync=memory.memcpyAsync,
        memcpyDefault=memory.DEFAULT,
        memcpyHostToDevice=memory.HOST_TO_DEVICE,
    ),
)
