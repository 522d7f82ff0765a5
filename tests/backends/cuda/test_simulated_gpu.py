"""The simulation finds the faults that it is meant to."""

import re
from contextlib import suppress

import numpy as np
import pytest

from cntk_bridge.backends.budget import BoundedCache
from tests.support.gpu_models import Regression

ROTATE = "__shared__ float s[64]; s[i] = i; BARRIER x[i] = s[(i + 1) % 64];"
ROTATE_WARP = "__shared__ float s[64]; s[i] = i; BARRIER x[i] = s[i ^ 1];"


@pytest.fixture
def kernel(simulation, cupy):
    def load(body):
        head = 'extern "C" __global__ void __launch_bounds__(64) k(float* x)'
        module = cupy.cuda.Module()
        module.load(f"{head} {{ const int i = threadIdx.x; {body} }}".encode())
        return module.get_function("k")

    yield load
    simulation.calls.faults.clear()


@pytest.fixture
def run(kernel, cupy):
    def run(body, blocks=1, threads=64):
        x, function = cupy.cuda.Memory(256), kernel(body)
        array = cupy.ndarray(64, np.float32, cupy.cuda.MemoryPointer(x, 0))
        function((blocks,), (threads,), (np.uint64(x.ptr),))
        return array.get()

    return run


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("if (i) __syncthreads();", "reach __syncthreads"),
        ("if (i != 5) __shfl_xor_sync(~0u, i, 1);", "reach __shfl_xor_sync"),
        ("if (i < 2) __shfl_xor_sync(3, i, 2);", "outside the mask"),
        ("__syncwarp(1);", "not in its own mask"),
        ("*(float4*)(x + 1) = make_float4(0, 0, 0, 0);", "misaligned"),
        ("x[i + 1] = 0;", "thread 63: access out of bounds"),
        ("__shared__ float s[12289]; x[i] = s[i];", "48 KB"),
        (ROTATE.replace("BARRIER", ""), "races"),
        (ROTATE.replace("BARRIER", "__syncwarp();"), "races"),
        (ROTATE_WARP.replace("BARRIER", "__shfl_xor_sync(~0u, i, 1);"), "races"),
        ("const float old = x[0]; __syncwarp(); if (i == 40) x[0] = old;", "a write races"),
        ("if (i) atomicAdd(x, 1.0f); else x[1] = x[0];", "races"),
    ],
)
def test_a_faulty_kernel_fails(run, body, message):
    with pytest.raises(RuntimeError, match=message):
        run(body)


def test_barriers_order_threads_but_not_blocks(run):
    assert run(ROTATE.replace("BARRIER", "__syncthreads();")).tolist() == [*range(1, 64), 0]
    assert run(ROTATE_WARP.replace("BARRIER", "__syncwarp();")).tolist() == [i ^ 1 for i in range(64)]
    with pytest.raises(RuntimeError, match=r"block 0, thread \d+: a write races with block 1"):
        run(ROTATE.replace("BARRIER", "__syncthreads();"), blocks=2)


@pytest.mark.parametrize(
    ("pattern", "replacement"),
    [(r"atomicAdd\(target \+ i, (.*)\);", r"target[i] += \1;"), (r"sync_row<\d+>\(\);", "")],
    ids=["atomic", "barrier"],
)
def test_what_is_dropped_from_generated_code_is_missed(gpu, simulation, monkeypatch, pattern, replacement):
    """The simulation's threads take turns, so without its atomic the sum would still be right."""
    from cntk_bridge.backends.cuda import executable

    monkeypatch.setattr(
        executable, "compile_module", lambda text, _: re.sub(pattern, replacement, text).encode()
    )
    monkeypatch.setattr(gpu.backend, "programs", BoundedCache(lambda program: 0))
    model = Regression(gpu)
    with pytest.raises(RuntimeError, match="races with"):
        model.train([200]).values()
    while simulation.calls.faults:  # the rest of the step is still queued
        simulation.calls.faults.clear()
        with suppress(RuntimeError):
            gpu.backend.stream.synchronize()


def test_launch_limits_hold(run):
    with pytest.raises(RuntimeError, match="cannot launch"):
        run("", 1, 65)


def test_branches_of_a_graph_race_unless_an_edge_orders_them(kernel, cupy):
    x, function = cupy.zeros(64, np.float32), kernel("x[i] += 1;")
    main, side = (cupy.cuda.Stream(non_blocking=True) for _ in range(2))

    def add_twice(ordered):
        main.begin_capture()
        side.wait_event(main.record())
        function((1,), (64,), (np.uint64(x.data.ptr),), stream=main)
        if ordered:
            side.wait_event(main.record())
        function((1,), (64,), (np.uint64(x.data.ptr),), stream=side)
        main.wait_event(side.record())
        graph = main.end_capture()
        graph.launch()
        return x.get()

    assert (add_twice(ordered=True) == 2).all()
    with pytest.raises(RuntimeError, match="races with another node"):
        add_twice(ordered=False)


def test_a_copy_happens_only_when_it_is_waited_for(simulation, cupy):
    runtime, stream = cupy.cuda.runtime, cupy.cuda.Stream(non_blocking=True)
    host, x = np.frombuffer(cupy.cuda.alloc_pinned_memory(8), np.float64, 1), cupy.zeros(1)
    host[0] = 1
    runtime.memcpyAsync(x.data.ptr, host.ctypes.data, 8, runtime.memcpyHostToDevice, stream.ptr)
    assert x.get()[0] == 0
    host[0] = 2
    cupy.cuda.Stream.null.wait_event(stream.record())
    assert x.get()[0] == 2


def test_unloading_a_module_spoils_a_capture(simulation, kernel, cupy):
    function, stream = kernel(""), cupy.cuda.Stream(non_blocking=True)
    stream.begin_capture()
    del function
    with pytest.raises(RuntimeError, match="spoilt"):
        stream.end_capture()
    assert simulation.calls.faults.pop() == "Unloading a module during a capture"
