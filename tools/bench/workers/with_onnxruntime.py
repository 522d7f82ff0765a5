"""ONNX Runtime, with all of its graph optimisations."""

import sys

import onnxruntime

from tools.bench.workers.exported import named_batches, onnx_file
from tools.bench.workers.job import Job, checksum, finished, serve


def main(folder: str, device_name: str) -> None:
    onnxruntime.disable_telemetry_events()
    provider = "CUDAExecutionProvider" if device_name == "gpu" else "CPUExecutionProvider"
    session = onnxruntime.InferenceSession(onnx_file(folder), providers=[provider])
    names = [each.name for each in session.get_inputs()]
    batches = [{name: batch[name] for name in names} for batch in named_batches(Job(folder))]
    serve(batches, lambda batch: session.run(None, batch)[0], finished, checksum)


if __name__ == "__main__":
    main(*sys.argv[1:])
