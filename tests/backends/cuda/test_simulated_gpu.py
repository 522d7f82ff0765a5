"""The simulation finds the faults that it is meant to, and the CUDA back end passes on it."""

import subprocess
import sys

import numpy as np
import pytest

from tests.support.simulated_gpu import plugin

if reason := plugin.obstacle():
    pytest.skip(reason, allow_module_level=True)

from tests.support.simulated_gpu import cupy, kernels

cuda, runtime = cupy.cuda, cupy.cuda.runtime
ROTATE = "__shared__ float s[64]; s[i] = i; BARRIER x[i] = s[(i + 1) % 64];"


def run(body, blocks=1, threads=64):
    head = 'extern "C" __global__ void __launch_bounds__(64) k(float* x)'
    module, x = cuda.Module(), cupy.empty(64, np.float32)
    module.load(kernels.compile_for_host(f"{head} {{ const int i = threadIdx.x; {body} }}"))
    module.get_function("k")((blocks,), (threads,), (np.uint64(x.data.ptr),))
    return x.get()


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
    ],
)
def test_a_faulty_kernel_fails(body, message):
    with pytest.raises(RuntimeError, match=message):
        run(body)


@pytest.mark.parametrize(("blocks", "threads"), [(0, 64), (1, 65)])
def test_launch_limits_hold(blocks, threads):
    with pytest.raises(RuntimeError, match="cannot launch"):
        run("", blocks, threads)


def test_a_missing_barrier_gives_wrong_numbers():
    assert run(ROTATE.replace("BARRIER", "__syncthreads();")).tolist() == [*range(1, 64), 0]
    assert np.isnan(run(ROTATE.replace("BARRIER", ""))).any()


def test_a_copy_happens_only_when_it_is_waited_for():
    host, x = np.frombuffer(cuda.alloc_pinned_memory(8), np.float64), cupy.empty(1)
    stream = cuda.Stream(non_blocking=True)
    host[0] = 1
    runtime.memcpyAsync(x.data.ptr, host.ctypes.data, 8, runtime.memcpyHostToDevice, stream.ptr)
    assert np.isnan(x.get()[0])
    host[0] = 2
    cuda.Stream.null.wait_event(stream.record())
    assert x.get()[0] == 2


def test_captured_work_is_done_only_by_its_graph():
    x = cupy.empty(1)
    with cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        x[...] = 3
        with pytest.raises(RuntimeError, match="capturing"):
            x.get()
        graph = stream.end_capture()
        assert np.isnan(x.get()[0])
        graph.launch()
        assert x.get()[0] == 3


def test_a_device_array_does_not_pass_for_a_numpy_array():
    with pytest.raises(TypeError, match="implicitly"):
        np.asarray(cupy.empty(3))


def test_the_back_end_passes_on_the_simulated_gpu(pytestconfig, monkeypatch):
    """In a process of its own, as the stand-ins cannot be taken out again."""
    if pytestconfig.getoption("simulate_gpu"):
        pytest.skip("This run is simulated already.")
    monkeypatch.delenv("CNTK_BRIDGE_DEVICE", raising=False)
    steps = "tests/compiler/test_random_programs.py::test_steps_match_the_reference"
    chosen = ["tests/backends", *(f"{steps}[{seed}-{plugin.NAME}]" for seed in range(16))]
    chosen.append("tests/compiler/ir/test_windows.py::test_convolutions_of_many_tiles")
    command = [sys.executable, "-m", "pytest", "-q", "--simulate-gpu", "-k", plugin.NAME, *chosen]
    done = subprocess.run(command, cwd=pytestconfig.rootpath, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
