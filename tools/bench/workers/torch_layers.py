"""The layers of `tools.bench.layers` in PyTorch."""

from collections.abc import Callable, Mapping

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional


class Model(nn.Module):
    """Holds a workload's parameters and computes its formula."""

    def __init__(self, formula: Callable, weights: Mapping[str, np.ndarray], sparse: bool) -> None:
        super().__init__()
        self.formula, self.sparse = formula, sparse
        tensors = {name: torch.from_numpy(value) for name, value in weights.items()}
        if "lstm_input" in tensors:
            self.lstm = _lstm(*(tensors.pop(f"lstm_{part}") for part in ("input", "recurrent", "bias")))
        for name, tensor in tensors.items():
            self.register_parameter(name, nn.Parameter(tensor.ravel() if name.endswith("_bias") else tensor))
            if name.endswith("_scale"):
                self.register_buffer(f"{name}_mean", torch.zeros_like(tensor))
                self.register_buffer(f"{name}_variance", torch.ones_like(tensor))

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.formula(self, inputs)

    xp = torch
    sigmoid, relu, add = staticmethod(torch.sigmoid), staticmethod(torch.relu_), staticmethod(Tensor.add_)

    def lookup(self, name: str, indices: Tensor) -> Tensor:
        if self.sparse:
            return functional.embedding(indices, getattr(self, name), sparse=True)
        # The gradient of index_select is one index_add, which is quicker than embedding's.
        return getattr(self, name).index_select(0, indices)

    def dense(self, name: str, x: Tensor, inputs: int, outputs: int) -> Tensor:
        return torch.addmm(getattr(self, f"{name}_bias"), x, getattr(self, f"{name}_weights"))

    def convolution(
        self, name: str, x: Tensor, inputs: int, maps: int, width: int, stride: int, bias: bool
    ) -> Tensor:
        biases = getattr(self, f"{name}_bias") if bias else None
        return functional.conv2d(x, getattr(self, f"{name}_kernel"), biases, stride, width // 2)

    def normalise(self, name: str, x: Tensor, maps: int) -> Tensor:
        parts = [
            getattr(self, f"{name}_{part}") for part in ("scale_mean", "scale_variance", "scale", "bias")
        ]
        return functional.batch_norm(x, *parts, self.training)

    def max_pool(self, x: Tensor, width: int = 2) -> Tensor:
        return functional.max_pool2d(x, width, 2, (width - 1) // 2)

    def average_pool(self, x: Tensor) -> Tensor:
        return functional.avg_pool2d(x, 2)

    def concatenate(self, first: Tensor, second: Tensor) -> Tensor:
        return torch.cat([first, second], 1)

    def average(self, x: Tensor, side: int | None, maps: int) -> Tensor:
        return functional.adaptive_avg_pool2d(x, 1).flatten(1)

    def flatten(self, x: Tensor, size: int) -> Tensor:
        return x.flatten(1)

    def embed(self, tokens: Tensor, words: int, width: int) -> Tensor:
        return functional.embedding(tokens, self.embedding)

    def text_convolution(self, name: str, x: Tensor, inputs: int, maps: int, width: int) -> Tensor:
        kernel, bias = getattr(self, f"{name}_kernel"), getattr(self, f"{name}_bias")
        return functional.conv1d(x.transpose(1, 2), kernel, bias, padding=width // 2).amax(-1)

    def last_lstm_state(self, batch: tuple, words: int, width: int, units: int, by_gate: bool) -> Tensor:
        # Padded, because a packed sequence leaves oneDNN's fused kernel and cannot be in a CUDA graph.
        tokens, last_steps = batch
        states, _ = self.lstm(self.lookup("embedding", tokens.T.flatten()).view(-1, len(tokens), width))
        if last_steps is None:
            return states[-1]
        return states.gather(0, last_steps[None, :, None].expand(1, -1, units))[0]

    def cross_entropy(self, scores: Tensor, labels: Tensor) -> Tensor:
        return functional.cross_entropy(scores, labels, reduction="sum")


def _lstm(from_input: Tensor, from_state: Tensor, bias: Tensor) -> nn.LSTM:
    lstm = nn.LSTM(len(from_input), len(from_state), dtype=bias.dtype)
    values = from_input.T, from_state.T, bias, torch.zeros_like(bias)
    lstm.load_state_dict(dict(zip(lstm.state_dict(), values, strict=True)))
    lstm.bias_hh_l0.requires_grad_(False)  # CNTK's cell has one bias
    return lstm
