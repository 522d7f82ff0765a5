"""PyTorch. Its options are "dense", "sparse" or "compiled", then "graph" for a CUDA graph."""

import sys
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from tools.bench.workers.job import Job, serve
from tools.bench.workloads import WORKLOADS

Step = Callable[..., Tensor]


def dense_lookup(table: Tensor, indices: Tensor) -> Tensor:
    # The gradient of index_select is one index_add, which is quicker than embedding's.
    return table.index_select(0, indices)


def sparse_lookup(table: Tensor, indices: Tensor) -> Tensor:
    return torch.nn.functional.embedding(indices, table, sparse=True)


def eager_step(job: Job, parameters: list[Tensor], sparse: bool) -> Step:
    formula = WORKLOADS[job.name].loss
    lookup = sparse_lookup if sparse else dense_lookup
    optimizer = torch.optim.SGD([p.requires_grad_() for p in parameters], job.rate, fused=not sparse)

    def step(*inputs: Tensor) -> Tensor:
        optimizer.zero_grad()
        loss = formula(torch, lookup, parameters, inputs)
        loss.backward()
        optimizer.step()
        return loss.detach()

    return step


def compiled_step(job: Job, parameters: list[Tensor]) -> Step:
    """Compile forward, backward and update as one graph, so that they can fuse."""
    formula = WORKLOADS[job.name].loss
    differentiate = torch.func.grad_and_value(lambda p, inputs: formula(torch, dense_lookup, p, inputs))

    def step(*inputs: Tensor) -> Tensor:
        gradients, loss = differentiate(parameters, inputs)
        for parameter, gradient in zip(parameters, gradients, strict=True):
            parameter.sub_(gradient, alpha=job.rate)
        return loss

    return torch.compile(step, fullgraph=True, dynamic=False)


def captured(step: Step, parameters: list[Tensor], example: list[Tensor]) -> Step:
    """Return a step that copies a batch from pinned memory to fixed buffers and replays a CUDA graph."""
    buffers = [data.cuda() for data in example]
    starting_values = [parameter.detach().clone() for parameter in parameters]
    warm_up = torch.cuda.Stream()
    warm_up.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(warm_up):
        for _ in range(3):
            step(*buffers)
    torch.cuda.current_stream().wait_stream(warm_up)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        loss = step(*buffers)
    for parameter, value in zip(parameters, starting_values, strict=True):
        parameter.detach().copy_(value)  # undo the warm-up's training

    def replay(*batch: Tensor) -> Tensor:
        for buffer, data in zip(buffers, batch, strict=True):
            buffer.copy_(data, non_blocking=True)
        graph.replay()
        return loss

    return replay


def main(folder: str, device_name: str, *options: str) -> None:
    job = Job(folder)
    device = torch.device("cuda" if device_name == "gpu" else "cpu")
    parameters = [torch.from_numpy(table).to(device) for table in job.tables()]
    batches = [[torch.from_numpy(data) for data in batch] for batch in job.batches(np.int64)]
    if device_name == "gpu":
        batches = [[data.pin_memory() for data in batch] for batch in batches]  # as a DataLoader would
    if "compiled" in options:
        train = compiled_step(job, parameters)
    else:
        train = eager_step(job, parameters, "sparse" in options)
    in_graph = "graph" in options
    if in_graph:
        train = captured(train, parameters, batches[0])
    loss = torch.zeros(())

    def step(batch: list[Tensor]) -> None:
        nonlocal loss
        loss = train(*batch) if in_graph else train(*(data.to(device, non_blocking=True) for data in batch))

    # item() waits for the stream, on which the update is already queued.
    serve(batches, step, lambda: loss.item() / job.batch_size)


if __name__ == "__main__":
    main(*sys.argv[1:])
