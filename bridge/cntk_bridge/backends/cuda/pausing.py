"""Performs a host call while a step is paused: its operands come down, and its results go up."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import cupy
import numpy as np
from numpy.typing import NDArray

from cntk_bridge.backends.host import Host, exact_shapes
from cntk_bridge.compiler.ir.kernel import Buffer, Call
from cntk_bridge.compiler.ir.routines import HostCall

runtime = cupy.cuda.runtime


def perform(host: Host, call: Call[HostCall], addresses: Mapping[Buffer, int]) -> None:
    def download(buffers: Sequence[Buffer], arrays: Sequence[NDArray[Any]]) -> None:
        for buffer, x in zip(buffers, arrays, strict=True):
            runtime.memcpy(x.ctypes.data, addresses[buffer], x.nbytes, runtime.memcpyDeviceToHost)

    counts = np.empty((len(call.counts), 1))
    download([*call.counts.values()], [*counts])
    if not counts.all():
        return
    shapes = exact_shapes(call, dict(zip(call.counts, map(int, counts.flat), strict=True)))
    buffers = (*call.operands, *call.results)
    arrays = [np.empty(shape, x.dtype) for x, shape in zip(buffers, shapes, strict=True)]
    operands, results = arrays[: len(call.operands)], arrays[len(call.operands) :]
    download(call.operands, operands)
    host.prepare(call, operands, results)()
    for buffer, x in zip(call.results, results, strict=True):
        runtime.memcpy(addresses[buffer], x.ctypes.data, x.nbytes, runtime.memcpyHostToDevice)
