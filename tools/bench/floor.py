"""The least time that the device could take for some work, by its measured peak and bandwidth.

Run as `floor.py DEVICE DTYPE OPERATIONS BYTES`, in a process of its own that then frees the device.
"""

import os
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module

SECONDS = 0.15  # for each of the two measurements


def best_time(work: Callable[[], object]) -> float:
    times: list[float] = []
    while len(times) < 3 or sum(times[1:]) < SECONDS:
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def floor(device: str, dtype: str, operations: float, size: float) -> float:
    on_gpu = device == "gpu"
    os.environ["CUPY_TF32"] = "1"  # the peers' convolutions and LSTMs use it
    xp = import_module("cupy" if on_gpu else "numpy")
    wait = xp.cuda.Device().synchronize if on_gpu else lambda: None

    # An array as large as the work's, so that it sits in the same level of cache, updated in place.
    threads = 1 if on_gpu else os.cpu_count()
    length = int(max(size / 2 / threads, 2**24 if on_gpu else 2**18)) // 4
    parts, passes = [xp.ones(length, "float32") for _ in range(threads)], max(2**24 // length, 1)

    def stream(part: object) -> None:
        for _ in range(passes):
            xp.negative(part, out=part)
        wait()

    with ThreadPoolExecutor(threads) as pool:
        bandwidth = 8 * length * threads * passes / best_time(lambda: list(pool.map(stream, parts)))

    side = 8192 if on_gpu else 1024
    a, b, product = (xp.ones((side, side), dtype) for _ in range(3))
    peak = 2 * side**3 / best_time(lambda: (xp.matmul(a, b, out=product), wait()))
    return max(operations / peak, size / bandwidth)


if __name__ == "__main__":
    print(floor(*sys.argv[1:3], *map(float, sys.argv[3:])))
