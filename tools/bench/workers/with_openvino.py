"""OpenVINO on the CPU, tuned for latency and held to the job's precision. Its default is bfloat16."""

import sys

from tools.bench.workers.exported import named_batches, onnx_file
from tools.bench.workers.job import Job, checksum, finished, serve


def main(folder: str, device_name: str) -> None:
    sys.modules["openvino_telemetry"] = None  # OpenVINO reports its use if it can import this.
    import openvino

    job = Job(folder)
    settings = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": "bf16" if job.bfloat16 else "f32"}
    model = openvino.Core().compile_model(onnx_file(folder), "CPU", settings)
    names = [name for each in model.inputs for name in each.names if name.startswith("input")]
    batches = [[batch[name] for name in names] for batch in named_batches(job)]
    request = model.create_infer_request()
    serve(batches, lambda batch: request.infer(batch, True, True)[0], finished, checksum)


if __name__ == "__main__":
    main(*sys.argv[1:])
