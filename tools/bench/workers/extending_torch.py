"""The rows of tools/bench/extending.py on PyTorch, with fused optimisers where it has them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from tools.bench.workers.extending import CHAIN, SAMPLES, Case

Tensors = Sequence[torch.Tensor]


class Softsign(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: torch.Tensor) -> torch.Tensor:
        y = x / (1 + x.abs())
        context.save_for_backward(y)
        return y

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> torch.Tensor:
        return gradient * (1 - context.saved_tensors[0].abs()).square()


class Idle(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: torch.Tensor) -> torch.Tensor:
        return x

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> torch.Tensor:
        return gradient


def cases(data: Mapping[str, np.ndarray], device_name: str) -> Iterator[tuple[str, Case]]:
    device = "cuda" if device_name == "gpu" else "cpu"
    images, labels = torch.from_numpy(data["images"]), torch.from_numpy(data["labels"].argmax(1))

    def weights(*names: str) -> list[torch.Tensor]:
        names = names or ("w1", "b1", "w2", "b2")
        return [torch.tensor(data[name], device=device, requires_grad=True) for name in names]

    def mlp(
        w: Tensors, activation: Callable[..., Any] = torch.relu_, reduction: str = "mean"
    ) -> torch.Tensor:
        scores = torch.addmm(w[3], activation(torch.addmm(w[1], images.to(device), w[0])), w[2])
        return functional.cross_entropy(scores, labels.to(device), reduction=reduction)

    def saliency(k1: torch.Tensor, k2: torch.Tensor, w3: torch.Tensor) -> Tensors:
        image = x = images.to(device).view(SAMPLES, 1, 28, 28).requires_grad_()
        for kernel in k1, k2:
            image = functional.max_pool2d(functional.conv2d(image, kernel, padding=1).relu_(), 2)
        loss = functional.cross_entropy(image.flatten(1) @ w3, labels.to(device), reduction="sum")
        return torch.autograd.grad(loss, x)

    def keeping(compute: Callable[[], Any], read: Callable[[Any], float]) -> Case:
        last = [None]
        return Case(lambda: last.__setitem__(0, compute()), lambda: read(last[0]))

    def magnitude(gradients: Tensors) -> float:
        return float(sum(x.abs().sum() for x in gradients))

    def training(
        w: Tensors, loss: Callable[[Tensors], torch.Tensor] = mlp, update: Callable[[], Any] | None = None
    ) -> Case:
        update = update or torch.optim.SGD(w, 0.1, fused=True).step

        def step() -> torch.Tensor:
            for x in w:
                x.grad = None
            value = loss(w)
            value.backward()
            update()
            return value.detach()

        return keeping(step, float)

    def adamw(w: Tensors) -> Case:
        optimiser = torch.optim.AdamW(w, 1e-3, fused=True)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, 10**6)
        clip = torch.nn.utils.clip_grad_norm_
        return training(w, update=lambda: (clip(w, 0.5, foreach=True), optimiser.step(), schedule.step()))

    def lion(w: Tensors) -> Case:
        averages = [*map(torch.zeros_like, w)]

        @torch.no_grad()
        def update() -> None:
            gradients = [x.grad for x in w]
            directions = torch._foreach_lerp(averages, gradients, 0.1)
            torch._foreach_sign_(directions)
            torch._foreach_add_(w, directions, alpha=-1e-4)
            torch._foreach_lerp_(averages, gradients, 0.01)

        return training(w, update=update)

    def chain(length: int) -> Case:
        targets = torch.tensor(data["labels"], device=device)
        return training(
            weights("b2"), lambda w: reduce(lambda x, _: Idle.apply(x), range(length), targets + w[0]).sum()
        )

    w = weights()
    yield "gradients", keeping(lambda: torch.autograd.grad(mlp(w, reduction="sum"), w), magnitude)
    step, _ = training(w, update=torch.optim.AdamW(w, 1e-3, fused=True).step)
    yield "update", Case(step, lambda: SAMPLES * magnitude([x.grad for x in w]))
    frozen = [x.detach() for x in weights("k1", "k2", "w3")]
    frozen[:2] = (x.contiguous(memory_format=torch.channels_last) for x in frozen[:2])
    yield "saliency", keeping(lambda: saliency(*frozen), magnitude)
    yield "adamw", adamw(weights())
    yield "lion", lion(weights())
    yield "softsign", training(weights(), lambda w: mlp(w, Softsign.apply))
    with torch.autograd.set_detect_anomaly(True):
        yield "check", training(weights())
    yield "no chain", chain(0)
    yield "chain", chain(CHAIN)
    with torch.profiler.profile():
        yield "profile", training(weights())
