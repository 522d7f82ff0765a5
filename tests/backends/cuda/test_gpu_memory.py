"""What a GPU step allocates, copies and frees, as the driver sees it."""

import gc
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from cntk_bridge import CNTKLib, DataType, DeviceDescriptor, NDArrayView, Value, Variable
from cntk_bridge.values.arrays import as_array
from tests.support.gpu_models import Dense, Regression, assert_alike, evaluate

CPU = DeviceDescriptor.CPUDevice
GB = 10**9


@pytest.fixture
def empty_card(gpu, cupy, simulation, monkeypatch):
    """A function that leaves so many bytes free on the card, and returns how many are in use."""

    def leave_free(size):
        gc.collect()
        gpu.backend.arenas.free_idle()
        cupy.get_default_memory_pool().free_all_blocks()
        used = simulation.memory.used(0)
        monkeypatch.setattr(simulation.devices.cards[0], "memory", used + int(size))
        return used

    return leave_free


@pytest.mark.parametrize("seed", range(3))
def test_a_model_that_needs_most_of_the_card_trains_on_batches_of_any_size(gpu, dry_run, empty_card, seed):
    sizes = np.random.default_rng(seed).lognormal(0, 0.8, 200)
    sizes = np.ceil(sizes * 16_000 / sizes.max()).astype(int)
    before = empty_card(16 * GB)
    model = Dense(gpu, 4, 10_000, 4).train([sizes.max()])
    assert 2.5 * GB < dry_run.memory.used(0) - before < 2.6 * GB
    del model
    empty_card(3 * GB)
    Dense(gpu, 4, 10_000, 4).train(sizes)


def test_outgrown_and_abandoned_memory_goes_back_to_the_driver(gpu, dry_run, empty_card):
    before = empty_card(64 * GB)
    model = Dense(gpu, 4, 10_000, 4).train([1000, 2000, 4000, 8000, 16_000])
    assert dry_run.memory.used(0) - before < 1.5 * 2.6 * GB
    del model
    gc.collect()
    assert dry_run.memory.used(0) - before < 0.1 * GB


def test_a_step_without_room_changes_nothing_and_keeps_nothing(gpu, simulation, empty_card):
    model = Dense(gpu, 4, 600, 4).train([3])
    before = empty_card(4 << 20)
    with pytest.raises(MemoryError, match=r"no room for .* on the GPU.*Subdivisions = "):
        model.train([5000])
    assert simulation.memory.used(0) <= before
    twin = Dense(CPU, 4, 600, 4).train([3])
    twin.batch(5000)
    assert_alike(model.train([5]), twin.train([5]))


def test_scratch_memory_gives_way_to_the_callers_arrays(gpu, dry_run, empty_card):
    empty_card(3 * GB)
    model = Dense(gpu, 4, 10_000, 4).train([16_000])
    gpu.backend.empty(2 * GB, np.uint8)
    model.train([16_000])


def test_a_lack_of_pinned_memory_is_a_memory_error(gpu, simulation, monkeypatch):
    model = Dense(gpu, 4, 600, 4)
    monkeypatch.setattr(simulation.devices.settings, "pinned_memory", 0)
    with pytest.raises(MemoryError, match="page-locked host memory"):
        model.train([5])


@pytest.mark.parametrize("on_gpu", ["words_as", "targets_as"])
def test_only_what_is_on_the_host_is_uploaded(gpu, cupy, dry_run, on_gpu):
    def without_upload(data):
        return cupy.empty(data.shape, data.dtype)

    model, size = Regression(gpu).train([100_000]), 60_000
    before = dry_run.calls.counts["bytes uploaded"]
    model.train([size], **{on_gpu: without_upload})
    on_host = 4 * size * (20 if on_gpu == "words_as" else 1)
    assert on_host <= dry_run.calls.counts["bytes uploaded"] - before < on_host + 1000


def test_nothing_is_freed_during_another_threads_capture(gpu, cupy, simulation, monkeypatch):
    doomed = [Dense(gpu, 3, 5, 7).train([2, 50])]
    unloads, end_capture = simulation.calls.counts["cuModuleUnload"], cupy.cuda.Stream.end_capture

    def drop():
        doomed.clear()
        gpu.backend.programs.clear()
        gpu.backend.arenas.free_idle()
        gc.collect()

    def interrupted(stream):
        thread = threading.Thread(target=drop)
        thread.start()
        thread.join()
        return end_capture(stream)

    monkeypatch.setattr(cupy.cuda.Stream, "end_capture", interrupted)
    assert_alike(*(Regression(device).train([30] * 3) for device in (gpu, CPU)))
    assert gpu.backend.captures
    assert simulation.calls.counts["cuModuleUnload"] > unloads


@pytest.fixture
def queued_on_another_gpu(cupy):
    """An array of 3s, whose filling has only been queued."""
    if cupy.cuda.runtime.getDeviceCount() < 2:
        pytest.skip("This needs two GPUs.")
    with cupy.cuda.Device(1):
        array = cupy.zeros((2, 3), np.float32)
        cupy.cuda.Stream.null.synchronize()
        array.fill(3)
        return array


class ForeignArray:
    """Like PyTorch's tensors, it names no stream to wait for."""

    def __init__(self, array):
        self.array = array
        self.__cuda_array_interface__ = array.__cuda_array_interface__ | {"stream": None}


@pytest.mark.parametrize("wrap", [lambda x: x, ForeignArray], ids=["CuPy", "foreign"])
def test_data_from_another_gpu_is_waited_for(gpu, queued_on_another_gpu, wrap):
    assert as_array(wrap(queued_on_another_gpu), "Data").device.id == 1
    x = Variable.InputVariable([3], DataType.Float)
    assert np.ravel(evaluate(CNTKLib.Square(x), x, wrap(queued_on_another_gpu), gpu)).tolist() == [9] * 6


def test_sequences_may_be_on_different_gpus(gpu, cupy, queued_on_another_gpu):
    value = Value.CreateBatchOfSequences([3], [cupy.zeros((2, 3), np.float32), queued_on_another_gpu], gpu)
    assert np.ravel(value).tolist() == [0] * 6 + [3] * 6


def test_a_second_gpu_trains_while_the_first_is_current(gpu, cupy, queued_on_another_gpu):
    sizes = [20, 20, 90, 3]
    assert_alike(*(Regression(device).train(sizes) for device in (DeviceDescriptor.GPUDevice(1), CPU)))
    assert cupy.cuda.runtime.getDevice() == 0


def test_threads_share_the_gpu(gpu):
    """Sizes change, so one thread launches plainly or captures while another replays."""
    sizes = [3, 3, 3, 9, 9, 9, 30, 30, 3]
    with ThreadPoolExecutor(3) as pool:
        models = list(pool.map(lambda _: Dense(gpu, 50, 50, 3).train(sizes), range(3)))
    for model in models:
        assert_alike(model, Dense(CPU, 50, 50, 3).train(sizes))


def test_the_callers_stream_stays_in_use(gpu, cupy):
    stream = cupy.cuda.Stream(non_blocking=True).use()
    try:
        Regression(gpu).train([5]).values()
        assert cupy.cuda.get_current_stream() is stream
    finally:
        cupy.cuda.Stream.null.use()


@pytest.mark.parametrize(("source", "target"), [(0, 2), (3, 1)])
def test_views_that_overlap_are_copied_as_if_through_a_third(gpu, source, target):
    expected = np.arange(10, dtype=np.float32)
    view = NDArrayView([10], expected, gpu)
    view.storage.settle(gpu)
    view.SliceView([target], [6]).CopyFrom(view.SliceView([source], [6]))
    expected[target : target + 6] = expected[source : source + 6].copy()
    assert np.ravel(view).tolist() == expected.tolist()
