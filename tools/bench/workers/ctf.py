"""Reads a CTF file sweep by sweep. It runs on this package, and under Python 3.6 on CNTK's binding.

The argument is a job in JSON. It prints each sweep's seconds and CPU seconds, opening included, a checksum
of the minibatches' sizes, and the growth of the peak resident memory.
"""

import json
import sys
import time
from pathlib import Path
from typing import Any


def ours() -> Any:
    import cntk_bridge as api

    def open_file(path: str, streams: list, window: int) -> Any:
        configurations = [api.StreamConfiguration(*stream) for stream in streams]
        endless = api.MinibatchSource.InfinitelyRepeat
        source = api.MinibatchSource.TextFormatMinibatchSource(path, configurations, endless, True, window)
        key, device = source.StreamInfo("x"), api.DeviceDescriptor.CPUDevice

        def read(size: int) -> tuple:
            data = source.GetNextMinibatch(size, device)[key]
            return data.numberOfSamples, data.sweepEnd

        return read

    return open_file


def real_cntk() -> Any:
    from cntk import cntk_py as api  # below the Python layer, as C# is

    def open_file(path: str, streams: list, window: int) -> Any:
        configurations = [api.StreamConfiguration(*stream) for stream in streams]
        config = api.MinibatchSourceConfig([api.ctf_deserializer(path, configurations)], True)
        config.randomization_window_in_chunks = window
        source = api.create_composite_minibatch_source(config)
        key, device = source.stream_info("x"), api.DeviceDescriptor.cpu_device()

        def read(size: int) -> tuple:
            data = source.get_next_minibatch(size, device)[key]
            return data.number_of_samples, data.sweep_end

        return read

    return open_file


def peak_bytes() -> int:
    """Linux only. Unlike getrusage's figure, it does not start from the parent's size."""
    status = Path("/proc/self/status")
    return int(status.read_text().split("VmHWM:")[1].split()[0]) * 1024 if status.exists() else 0


def main() -> None:
    job = json.loads(sys.argv[1])
    open_file = real_cntk() if sys.argv[2:] == ["cntk"] else ours()
    open_file(job["warm_up"], job["streams"], job["window"])(job["size"])  # loads each side's code
    before, marks = peak_bytes(), [(time.perf_counter(), time.process_time())]
    read, checksum = open_file(job["path"], job["streams"], job["window"]), 0
    for _ in range(job["sweeps"]):
        sweep_end = False
        while not sweep_end:
            samples, sweep_end = read(job["size"])
            checksum = (checksum * 31 + samples) % 1000003
        marks.append((time.perf_counter(), time.process_time()))
    times = [[marks[i + 1][clock] - marks[i][clock] for i in range(job["sweeps"])] for clock in (0, 1)]
    print(
        json.dumps({"wall": times[0], "cpu": times[1], "checksum": checksum, "bytes": peak_bytes() - before})
    )


if __name__ == "__main__":
    main()
