"""The readers of this project or, with the option "cntk", of real CNTK under its Python 3.6.

Reading.cs is the same for C#. A step is one sweep. The result comes from a sweep that is not timed, and
does not depend on its order: each stream of a sequence is summed with weights that rise evenly to 1 along a
sample, those sums are multiplied, and the products of all sequences are added.
"""

# Python 3.6 has no strict zip.
# ruff: noqa: B905

import operator
import sys
from functools import lru_cache, reduce
from typing import Any

import numpy as np

from .job import description_in, finished, serve

SIDE_RATIO = (0.8, 1.0)


def ramp(shape: tuple) -> np.ndarray:
    size = int(np.prod(shape))
    return np.float32(np.arange(1, size + 1) / size)


class Ours:
    def __init__(self, job: dict, device_name: str) -> None:
        import cntk_bridge as api

        self.api, self.job = api, job
        self.device = (
            api.DeviceDescriptor.GPUDevice(0) if device_name == "gpu" else api.DeviceDescriptor.CPUDevice
        )
        self.info, self.read = api.MinibatchSource.StreamInfo, api.MinibatchSource.GetNextMinibatch
        self.ends_sweep = operator.attrgetter("sweepEnd")

    def open(self, sweeps: int) -> Any:
        api, lib, job = self.api, self.api.CNTKLib, self.job
        if job["kind"] == "words":
            vocabulary = api.Vocabulary(job["path"], job["min_count"])
            return api.CooccurrenceMinibatchSource(job["path"], vocabulary, job["window"], sweeps)
        if job["kind"] == "ctf":
            file = lib.CTFDeserializer(job["path"], [api.StreamConfiguration(*x) for x in job["streams"]])
        elif job["kind"] == "cbf":
            file = lib.CBFDeserializer(job["path"])
        else:
            crop = lib.ReaderCrop("randomside", (0, 0), SIDE_RATIO, jitterType="uniratio")
            transforms = [crop, lib.ReaderScale(job["side"], job["side"], 3), lib.ReaderMean(job["mean"])]
            file = lib.ImageDeserializer(job["path"], "y", job["streams"][1][1], "x", transforms)
        config = api.MinibatchSourceConfig([file])
        config.MaxSweeps = sweeps
        config.randomizationWindowInChunks = job.get("window", config.randomizationWindowInChunks)
        return lib.CreateCompositeMinibatchSource(config)

    def products(self, streams: list) -> Any:
        """Return a function from a minibatch to the total of its products."""
        api, lib, inputs, sums = self.api, self.api.CNTKLib, [], []
        for stream, (name, _, sparse) in zip(streams, self.job["streams"]):
            shape, axes = stream.m_sampleLayout, [api.Axis(name), api.Axis.DefaultBatchAxis()]
            inputs.append(api.Variable.InputVariable(shape, api.DataType.Float, name, axes, sparse))
            weights = api.Constant(api.NDArrayView([1, *shape], ramp(shape), self.device))
            sums.append(lib.SequenceReduceSum(lib.Times(weights, inputs[-1])))
        model = reduce(lib.ElementTimes, sums)

        def total(minibatch: dict) -> float:
            outputs = {model.Output: None}
            model.Evaluate({x: minibatch[s].data for x, s in zip(inputs, streams)}, outputs, self.device)
            return np.asarray(outputs[model.Output]).sum(dtype=float)

        return total


class RealCntk:
    def __init__(self, job: dict, device_name: str) -> None:
        import cntk

        self.cntk, self.job = cntk, job
        self.device = cntk.gpu(0) if device_name == "gpu" else cntk.cpu()
        source = cntk.cntk_py.MinibatchSource  # below the Python layer, as C# is
        self.info, self.read = source.stream_info, source.get_next_minibatch
        self.ends_sweep = operator.attrgetter("sweep_end")

    def open(self, sweeps: int) -> Any:
        api, job = self.cntk.cntk_py, self.job
        if job["kind"] == "ctf":
            file = api.ctf_deserializer(job["path"], [api.StreamConfiguration(*x) for x in job["streams"]])
        elif job["kind"] == "cbf":
            file = api.cbf_deserializer(job["path"])
        else:
            crop = api.reader_crop("randomside", (0, 0), SIDE_RATIO, (0.0, 0.0), (1.0, 1.0), "uniratio")
            transforms = [crop, api.reader_scale(job["side"], job["side"], 3), api.reader_mean(job["mean"])]
            file = api.image_deserializer(job["path"], "y", job["streams"][1][1], "x", transforms)
        config = api.MinibatchSourceConfig([file], True)
        config.max_sweeps = sweeps
        config.randomization_window_in_chunks = job.get("window", config.randomization_window_in_chunks)
        return api.create_composite_minibatch_source(config)

    def products(self, streams: list) -> Any:
        cntk, inputs, sums = self.cntk, [], []
        for stream, (name, _, sparse) in zip(streams, self.job["streams"]):
            shape = stream.m_sample_layout.dimensions()
            inputs.append(
                cntk.sequence.input_variable(shape, is_sparse=sparse, sequence_axis=cntk.Axis(name))
            )
            sums.append(cntk.sequence.reduce_sum(cntk.times(inputs[-1], ramp(shape).reshape(*shape, 1))))
        model = reduce(operator.mul, sums)

        def total(minibatch: dict) -> float:
            outputs = {model.output: None}
            arguments = {x: minibatch[s].data for x, s in zip(inputs, streams)}
            cntk.cntk_py.Function.evaluate(model, arguments, outputs, self.device)
            return cntk.cntk_py.Value.data(outputs[model.output]).to_ndarray().sum(dtype=float)

        return total


def main(folder: str, device_name: str, *options: str) -> None:
    job = description_in(folder)
    reader = (RealCntk if "cntk" in options else Ours)(job, device_name)
    names = [stream[0] for stream in job["streams"]]

    def sweep(source: Any, each: Any = None) -> None:
        stream, minibatch = reader.info(source, names[0]), None
        while minibatch is None or not reader.ends_sweep(minibatch[stream]):
            minibatch = reader.read(source, job["batch_size"], reader.device)
            if each:
                each(minibatch)

    @lru_cache(1)
    def result(_: None) -> float:
        source, totals = reader.open(1), []
        total = reader.products([reader.info(source, name) for name in names])
        sweep(source, lambda minibatch: totals.append(total(minibatch)))
        return sum(totals)

    kept = reader.open(2**30) if job["later"] else None
    serve([None], lambda _: sweep(kept or reader.open(1)), finished, result)


if __name__ == "__main__":
    main(*sys.argv[1:])
