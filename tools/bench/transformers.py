"""Attention, its companions and imported ONNX models, beside PyTorch and ONNX Runtime.

    python -m tools.bench.transformers [PATTERN] [--threads N] [--cpu-time]

It runs on the CPU, and prints a Markdown table. The contenders take turns in one process, with pauses in
which the threads of the last one fall asleep. Each is timed only if its result is within 0.01% of ours.
"""

from __future__ import annotations

import argparse
import io
import math
import os
import re
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnxruntime
import torch
from huggingface_hub import hf_hub_download
from onnx import load, numpy_helper
from torch import nn
from torch.nn import functional

from cntk_bridge import (
    Axis,
    CNTKLib,
    DataType,
    DeviceDescriptor,
    Function,
    ModelFormat,
    Parameter,
    Trainer,
    TrainingParameterScheduleDouble,
    Value,
    Variable,
)

CPU = DeviceDescriptor.CPUDevice
OURS, TORCH, ORT = "Ours", "PyTorch", "ONNX Runtime"
Run = Callable[[], Any]
generator = np.random.default_rng(0)


class Contender(NamedTuple):
    """`run` is timed. `numbers` makes its first result an array that the contenders must agree on."""

    run: Run
    numbers: Callable[[Any], Any] = np.asarray


Row = dict[str, Contender]


def random(*shape: int) -> Any:
    return generator.standard_normal(shape, np.float32)


def batch_input(array: Any) -> Variable:
    return Variable.InputVariable(array.shape[:0:-1], DataType.Float, "", [Axis.DefaultBatchAxis()])


def batch_value(array: Any) -> Value:
    return Value.CreateBatch(array.shape[:0:-1], array.astype(np.float32).ravel(), CPU)


def evaluation(model: Function, feeds: dict[Variable, Value]) -> Contender:
    output = model.Outputs[0]

    def run() -> Value:
        results = {output: None}
        model.Evaluate(feeds, results, CPU)
        return results[output]

    return Contender(run, lambda value: np.concatenate(value.GetDenseData(output)))


def step(loss: Function, feeds: dict[Variable, Value], learner: Any) -> Contender:
    trainer = Trainer.CreateTrainer(loss, loss, None, [learner])

    def run() -> float:
        trainer.TrainMinibatch(feeds, False, CPU)
        return trainer.PreviousMinibatchLossAverage() * trainer.PreviousMinibatchSampleCount()

    return Contender(run)


def session(model: str | bytes, arrays: Sequence[Any]) -> Run:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    runner = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    feeds = {x.name: array for x, array in zip(runner.get_inputs(), arrays, strict=True)}
    return lambda: runner.run(None, feeds)[0]


class Wrapped(nn.Module):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.function = function

    def forward(self, *operands: Any) -> Any:
        return self.function(*operands)


def exported(module: nn.Module, tensors: Sequence[Any]) -> bytes:
    file = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(module.eval(), tuple(tensors), file, dynamo=False)
    return file.getvalue()


def peers(module: nn.Module, arrays: Sequence[Any], numbers: Callable[[Any], Any] = np.asarray) -> Row:
    tensors = [*map(torch.from_numpy, arrays)]
    return {
        TORCH: Contender(torch.inference_mode()(lambda: module(*tensors)), numbers),
        ORT: Contender(session(exported(module, tensors), arrays), numbers),
    }


def with_gradients(ours: Callable[..., Function], theirs: Callable[..., Any], feeds: Any, arrays: Any) -> Row:
    """An SGD step on the sum of the result's squares, with a learned factor on each operand."""
    scales = [Parameter([], DataType.Float, 1.0, CPU) for _ in feeds]
    loss = CNTKLib.Square(ours(*map(CNTKLib.ElementTimes, feeds, scales)))
    learner = CNTKLib.SGDLearner(scales, TrainingParameterScheduleDouble(1e-12))
    factors = [torch.ones((), requires_grad=True) for _ in arrays]
    tensors = [*map(torch.from_numpy, arrays)]
    optimizer = torch.optim.SGD(factors, 1e-12)

    def run() -> float:
        optimizer.zero_grad()
        total = theirs(*map(torch.mul, tensors, factors)).square().sum()
        total.backward()
        optimizer.step()
        return total.item()

    return {OURS: step(CNTKLib.ReduceSum(loss, Axis.AllStaticAxes()), feeds, learner), TORCH: Contender(run)}


def operation(ours: Any, theirs: Any, shapes: Sequence[Sequence[int]], training: bool) -> Row:
    arrays = [random(*shape) for shape in shapes]
    feeds = {batch_input(x): batch_value(x) for x in arrays}
    if training:
        return with_gradients(ours, theirs, feeds, arrays)
    return {OURS: evaluation(ours(*feeds), feeds), **peers(Wrapped(theirs), arrays)}


def ragged_attention(longest: int, count: int, training: bool) -> Row:
    """Lengths are log-uniform from 8 up. The peers get the padded batch and a mask."""
    lengths = np.geomspace(8, longest, count).astype(int)
    real = np.arange(longest) < lengths[:, None]
    arrays = [random(count, 8, longest, 64) for _ in range(3)]
    feeds = {}
    for array in arrays:
        rows = [x.swapaxes(0, 1)[:n].ravel() for x, n in zip(array, lengths, strict=True)]
        feeds[Variable.InputVariable([64, 8], DataType.Float)] = Value.CreateBatchOfSequences(
            [64, 8], rows, CPU
        )
    mask = torch.from_numpy(real)[:, None, None]
    ours = partial(CNTKLib.ScaledDotProductAttention, axis=Axis.OperandSequenceAxis())
    theirs = partial(functional.scaled_dot_product_attention, attn_mask=mask)
    if training:
        return with_gradients(ours, lambda *x: theirs(*x) * mask.transpose(2, 3), feeds, arrays)
    packed = peers(Wrapped(theirs), arrays, lambda y: np.asarray(y).swapaxes(1, 2)[real])
    return {OURS: evaluation(ours(*feeds), feeds), **packed}


def imported(make: Callable[[], nn.Module], shape: Sequence[int]) -> Row:
    layer, x = make().eval(), random(*shape)
    module = Wrapped(lambda y: result[0] if isinstance(result := layer(y), tuple) else result)
    module.layer = layer
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        path.write_bytes(exported(module, [torch.from_numpy(x)]))
        model = Function.Load(path, CPU, ModelFormat.ONNX)
    (argument,) = model.Arguments
    if len(argument.DynamicAxes) == 2:
        value = Value.CreateBatchOfSequences(argument.Shape, [row.ravel() for row in x], CPU)
    else:
        value = batch_value(x)
    return {OURS: evaluation(model, {argument: value}), **peers(module, [x])}


class MiniLm(nn.Module):
    """The same network from PyTorch's own fused layers, with the file's weights."""

    def __init__(self, path: str) -> None:
        super().__init__()
        graph = load(path).graph
        stored = {x.name: torch.tensor(numpy_helper.to_array(x)) for x in graph.initializer}
        matrices = (
            stored[x.input[1]].T for x in graph.node if x.op_type == "MatMul" and x.input[1] in stored
        )
        tables = (
            stored[f"embeddings.{kind}_embeddings.weight"] for kind in ("word", "position", "token_type")
        )
        self.words, self.places, self.kinds = map(nn.Parameter, tables)
        self.norm = nn.LayerNorm(384, 1e-12)
        self.norm.load_state_dict({key: stored[f"embeddings.LayerNorm.{key}"] for key in ("weight", "bias")})
        self.layers = nn.Sequential()
        for i in range(6):
            own = {name.removeprefix(f"encoder.layer.{i}."): x for name, x in stored.items()}
            biases = [own[f"attention.self.{kind}.bias"] for kind in ("query", "key", "value")]
            state = {"self_attn.in_proj_weight": torch.cat([next(matrices) for _ in biases])}
            state["self_attn.in_proj_bias"] = torch.cat(biases)
            dense = {"self_attn.out_proj": "attention.output", "linear1": "intermediate", "linear2": "output"}
            for name, source in dense.items():
                state |= {f"{name}.weight": next(matrices), f"{name}.bias": own[f"{source}.dense.bias"]}
            for name, source in {"norm1": "attention.output", "norm2": "output"}.items():
                state |= {f"{name}.{key}": own[f"{source}.LayerNorm.{key}"] for key in ("weight", "bias")}
            self.layers.append(nn.TransformerEncoderLayer(384, 12, 1536, 0, "gelu", 1e-12, batch_first=True))
            self.layers[i].load_state_dict(state)

    def forward(self, ids: Any) -> Any:
        embedded = functional.embedding(ids, self.words) + self.places[: ids.shape[1]] + self.kinds[0]
        return self.layers(self.norm(embedded))


def mini_lm(count: int, length: int, training: bool) -> Row:
    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    ids = generator.integers(1000, 30000, (count, length))
    arrays = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
    model, module, tensor = Function.Load(path, CPU, ModelFormat.ONNX), MiniLm(path), torch.from_numpy(ids)
    feeds = {x: batch_value(arrays[x.Name]) for x in model.Arguments}
    if not training:
        return {
            OURS: evaluation(model, feeds),
            TORCH: Contender(torch.inference_mode()(partial(module.eval(), tensor))),
            ORT: Contender(session(path, [*arrays.values()])),
        }
    optimizer = torch.optim.AdamW(module.parameters(), 1e-5, fused=True)

    def run() -> float:
        optimizer.zero_grad()
        loss = module(tensor).square().sum()
        loss.backward()
        optimizer.step()
        return loss.item()

    loss = CNTKLib.ReduceSum(CNTKLib.Square(model), Axis.AllStaticAxes())
    learner = CNTKLib.AdamWLearner(model.Parameters(), TrainingParameterScheduleDouble(1e-5))
    return {OURS: step(loss, feeds, learner), TORCH: Contender(run)}


def layer_normalization(x: Variable) -> Function:
    return CNTKLib.LayerNormalization(x, *(Parameter([384], DataType.Float, n, CPU) for n in (1.0, 0.0)))


ATTENTION = partial(CNTKLib.ScaledDotProductAttention, axis=Axis(1)), functional.scaled_dot_product_attention
UPSAMPLING = partial(CNTKLib.UpsampleBilinear, scale=2), nn.Upsample(scale_factor=2, mode="bilinear")
OPERATIONS = {
    "erf": (CNTKLib.Erf, torch.erf, [(512, 1536)]),
    "gelu": (CNTKLib.Gelu, functional.gelu, [(512, 1536)]),
    "layer-normalization": (layer_normalization, nn.LayerNorm(384), [(2048, 384)]),
    "bilinear": (*UPSAMPLING, [(8, 32, 64, 64)]),
    "attention-32": (*ATTENTION, [(16, 8, 32, 64)] * 3),
    "attention-512": (*ATTENTION, [(2, 8, 512, 64)] * 3),
}


def rows() -> Iterator[tuple[str, Callable[[], Row]]]:
    for training, verb in ((False, "evaluate"), (True, "train")):
        for name, settings in OPERATIONS.items():
            yield f"{verb}-{name}", partial(operation, *settings, training)
        for longest, count in ((64, 32), (512, 16)):
            yield f"{verb}-ragged-attention-{longest}", partial(ragged_attention, longest, count, training)
        for count, length in [(16, 32)] if training else [(1, 16), (16, 32), (1, 512)]:
            yield f"{verb}-minilm-{count}x{length}", partial(mini_lm, count, length, training)
    for kind in (nn.LSTM, nn.GRU):
        make = partial(kind, 128, 128, 2, batch_first=True)
        yield f"evaluate-imported-{kind.__name__.lower()}", partial(imported, make, (32, 50, 128))
    make = partial(nn.TransformerEncoderLayer, 256, 8, 1024, batch_first=True)
    yield "evaluate-imported-encoder-layer", partial(imported, make, (16, 64, 256))


def times(row: Row, clock: Callable[[], float]) -> dict[str, float]:
    """The best of three turns, each of which gives the median of a few runs."""
    results = {name: np.ravel(each.numbers(each.run())) for name, each in row.items()}
    for name, result in results.items():
        error = np.abs(result - results[OURS]).max() / np.abs(result).max()
        if not error < 1e-4:
            raise SystemExit(f"{name} differs from ours by {error:.2g}")
    best = dict.fromkeys(row, math.inf)
    for name in [*row] * 3:
        time.sleep(0.1)
        runs: list[float] = []
        while len(runs) < 3 or sum(runs) < 0.1:
            start = clock()
            row[name].run()
            runs.append(clock() - start)
        best[name] = min(best[name], float(np.median(runs)))
    return best


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression for the rows' names")
    parser.add_argument("--threads", type=int, default=os.cpu_count(), help="for every contender")
    parser.add_argument("--cpu-time", action="store_true", help="for a busy machine, with --threads 1")
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    CNTKLib.SetMaxNumCPUThreads(options.threads)
    print(f"| Row | {OURS}, ms | {TORCH} | {ORT} |\n|---|--:|--:|--:|")
    for name, make in rows():
        if re.search(options.pattern, name):
            found = times(make(), time.process_time if options.cpu_time else time.perf_counter)
            others = (
                f"{found[x] * 1e3:.3g} ({found[x] / found[OURS]:.1f}x)" if x in found else ""
                for x in (TORCH, ORT)
            )
            print(f"| `{name}` | {found[OURS] * 1e3:.3g} | {' | '.join(others)} |", flush=True)


if __name__ == "__main__":
    main()
