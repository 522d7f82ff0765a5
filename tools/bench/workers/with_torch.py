"""PyTorch. Its options are "sparse", "channels last", "compiled" and "graph", for a CUDA graph."""

import sys
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from tools.bench.workers.job import ADAGRAD_EPSILON, ADAM_MOMENTA, MOMENTUM, Job, checksum, finished, serve
from tools.bench.workers.torch_layers import Model
from tools.bench.workloads import all_workloads

Step = Callable[..., Tensor]


def make_optimizer(job: Job, model: Model, options: Sequence[str]) -> torch.optim.Optimizer:
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    if job.learner == "adam":
        return torch.optim.Adam(parameters, job.rate, ADAM_MOMENTA, fused=True, capturable="graph" in options)
    if job.learner == "adagrad":  # CNTK adds its epsilon under the root. The fused kernel is for the CPU.
        fused = "sparse" not in options and not parameters[0].is_cuda
        return torch.optim.Adagrad(
            parameters, job.rate, initial_accumulator_value=ADAGRAD_EPSILON, eps=0, fused=fused
        )
    momentum = MOMENTUM if job.learner == "momentum" else 0
    return torch.optim.SGD(parameters, job.rate, momentum, fused="sparse" not in options)


def usual_step(forward: Step, optimizer: torch.optim.Optimizer) -> Step:
    def step(*inputs: Tensor) -> Tensor:
        optimizer.zero_grad()
        loss = forward(*inputs)
        loss.backward()
        optimizer.step()
        return loss.detach()

    return step


def whole_compiled_step(job: Job, model: Model) -> Step:
    """Compile forward, backward and update as one graph, so that they can fuse."""
    parameters = {name: parameter.detach() for name, parameter in model.named_parameters()}
    differentiate = torch.func.grad_and_value(lambda p, inputs: torch.func.functional_call(model, p, inputs))

    def step(*inputs: Tensor) -> Tensor:
        gradients, loss = differentiate(parameters, inputs)
        for name, parameter in parameters.items():
            parameter.sub_(gradients[name], alpha=job.rate)
        return loss

    return torch.compile(step, fullgraph=True, dynamic=False)


def captured(step: Step, model: Model, optimizer_state: dict, example: list[Tensor]) -> Step:
    """Return a step that copies a batch from pinned memory to fixed buffers and replays a CUDA graph."""
    buffers = [data.cuda() for data in example]
    starting_values = {name: value.clone() for name, value in model.state_dict().items()}
    warm_up = torch.cuda.Stream()
    warm_up.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(warm_up):
        for _ in range(3):
            step(*buffers)
    torch.cuda.current_stream().wait_stream(warm_up)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = step(*buffers)
    model.load_state_dict(starting_values)  # undo the warm-up's training
    for state in optimizer_state.values():
        for value in filter(torch.is_tensor, state.values()):
            value.zero_()

    def replay(*batch: Tensor) -> Tensor:
        for buffer, data in zip(buffers, batch, strict=True):
            buffer.copy_(data, non_blocking=True)
        graph.replay()
        return result

    return replay


def main(folder: str, device_name: str, *options: str) -> None:
    job, on_gpu = Job(folder), device_name == "gpu"
    workload, training = all_workloads(job.seed)[job.name], job.task == "train"
    torch.backends.cudnn.benchmark = True
    torch.set_grad_enabled(training)
    model = Model(workload.formula, job.weights(), "sparse" in options).train(training)
    model.to("cuda" if on_gpu else "cpu")
    layout = torch.channels_last if "channels last" in options else torch.contiguous_format
    if "images" in workload.traits:
        model.to(memory_format=layout)

    def prepared(array: np.ndarray) -> Tensor:  # as a DataLoader would leave it
        data = torch.from_numpy(array)
        data = data.contiguous(memory_format=layout) if data.ndim == 4 else data
        return data.pin_memory() if on_gpu else data

    batches = [[prepared(data) for data in batch] for batch in job.array_batches(np.int64)]
    run, optimizer_state = model.forward, {}
    if "compiled" in options:
        run = torch.compile(model, dynamic=False, options={"freezing": not training})
    if job.bfloat16:
        run = torch.autocast("cuda" if on_gpu else "cpu", torch.bfloat16)(run)
    if training:
        # torch.func can take neither running statistics nor nn.LSTM.
        if (
            "compiled" in options
            and job.learner == "sgd"
            and not workload.traits & {"statistics", "recurrence"}
        ):
            run = whole_compiled_step(job, model)
        else:
            optimizer = make_optimizer(job, model, options)
            run, optimizer_state = usual_step(run, optimizer), optimizer.state
    if "graph" in options:
        run = captured(run, model, optimizer_state, batches[0])
    upload = on_gpu and "graph" not in options

    def step(batch: list[Tensor]) -> Tensor:
        return run(*(data.cuda(non_blocking=True) for data in batch)) if upload else run(*batch)

    if training:  # item() waits for the stream, on which the update is already queued.
        serve(batches, step, lambda loss: loss.item() / job.batch_size)
    else:
        with torch.inference_mode("compiled" not in options), torch.no_grad():
            serve(batches, lambda batch: step(batch).cpu().numpy(), finished, checksum)


if __name__ == "__main__":
    main(*sys.argv[1:])
