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
            self.lstm_layer = _lstm(*(tensors.pop(f"lstm_{part}") for part in ("input", "recurrent", "bias")))
        for name in [name.removesuffix("_input_bias") for name in tensors if name.endswith("gru_input_bias")]:
            parts = "input_weights", "state_weights", "input_bias", "state_bias"
            self.add_module(name, _gru(*(tensors.pop(f"{name}_{part}") for part in parts)))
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
        weights, bias = getattr(self, f"{name}_weights"), getattr(self, f"{name}_bias")
        return torch.addmm(bias, x, weights) if x.ndim == 2 else functional.linear(x, weights.T, bias)

    def convolution(
        self,
        name: str,
        x: Tensor,
        inputs: int,
        maps: int,
        width: int,
        stride: int,
        bias: bool,
        padded: bool = True,
    ) -> Tensor:
        biases = getattr(self, f"{name}_bias") if bias else None
        return functional.conv2d(
            x, getattr(self, f"{name}_kernel"), biases, stride, width // 2 if padded else 0
        )

    def depthwise_convolution(self, name: str, x: Tensor, maps: int, stride: int) -> Tensor:
        return functional.conv2d(x, getattr(self, f"{name}_kernel"), None, stride, 1, groups=maps)

    def transposed_convolution(self, name: str, x: Tensor, inputs: int, maps: int) -> Tensor:
        return functional.conv_transpose2d(x, getattr(self, f"{name}_kernel"), stride=2)

    def convolution_1d(self, name: str, x: Tensor, inputs: int, maps: int, width: int, stride: int) -> Tensor:
        return functional.conv1d(x, getattr(self, f"{name}_kernel"), None, stride, width // 2)

    def normalise(self, name: str, x: Tensor, maps: int) -> Tensor:
        parts = [
            getattr(self, f"{name}_{part}") for part in ("scale_mean", "scale_variance", "scale", "bias")
        ]
        return functional.batch_norm(x, *parts, self.training)

    def max_pool(self, x: Tensor, width: int = 2) -> Tensor:
        return functional.max_pool2d(x, width, 2, (width - 1) // 2)

    def average_pool(self, x: Tensor) -> Tensor:
        return functional.avg_pool2d(x, 2)

    def mean(self, x: Tensor, along: int, size: int) -> Tensor:
        return x.mean(-1 - along)

    def layer_norm(self, name: str, x: Tensor, width: int) -> Tensor:
        return functional.layer_norm(x, [width], getattr(self, f"{name}_gain"), getattr(self, f"{name}_bias"))

    def attention(self, projected: Tensor, width: int, heads: int) -> Tensor:
        query, key, value = projected.unflatten(-1, (3, heads, width // heads)).permute(2, 0, 3, 1, 4)
        return functional.scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2)

    def concatenate(self, first: Tensor, second: Tensor) -> Tensor:
        return torch.cat([first, second], 1)

    def average(self, x: Tensor, side: int | None, maps: int) -> Tensor:
        return functional.adaptive_avg_pool2d(x, 1).flatten(1)

    def flatten(self, x: Tensor, size: int) -> Tensor:
        return x.flatten(1)

    def embed(self, tokens: Tensor, words: int, width: int) -> Tensor:
        return functional.embedding(tokens, self.embedding, sparse=self.sparse)

    def text_convolution(self, name: str, x: Tensor, inputs: int, maps: int, width: int) -> Tensor:
        kernel, bias = getattr(self, f"{name}_kernel"), getattr(self, f"{name}_bias")
        return functional.conv1d(x.transpose(1, 2), kernel, bias, padding=width // 2).amax(-1)

    def last_lstm_state(self, batch: tuple, words: int, width: int, units: int, by_gate: bool) -> Tensor:
        # Padded, because a packed sequence leaves oneDNN's fused kernel and cannot be in a CUDA graph.
        tokens, last_steps = batch
        states, _ = self.lstm_layer(self.lookup("embedding", tokens.T.flatten()).view(-1, len(tokens), width))
        if last_steps is None:
            return states[-1]
        return states.gather(0, last_steps[None, :, None].expand(1, -1, units))[0]

    def lstm(self, x: Tensor, width: int, units: int) -> Tensor:
        return self.lstm_layer(x.transpose(0, 1))[0].transpose(0, 1)

    def gru(self, name: str, x: Tensor, width: int, units: int) -> Tensor:
        return getattr(self, f"{name}_gru")(x)[0]

    def last(self, x: Tensor) -> Tensor:
        return x[:, -1]

    def sentence_loss(self, scores: Tensor, words: Tensor) -> Tensor:
        losses = functional.cross_entropy(scores.flatten(0, 1), words.flatten(), reduction="none")
        return losses.view_as(words).sum(1)

    def squared_error(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return functional.mse_loss(outputs, targets, reduction="sum")

    def cross_entropy(self, scores: Tensor, labels: Tensor) -> Tensor:
        return functional.cross_entropy(scores, labels, reduction="sum")


def _gru(from_input: Tensor, from_state: Tensor, *biases: Tensor) -> nn.GRU:
    gru = nn.GRU(len(from_input), len(from_state), batch_first=True)
    gru.load_state_dict(dict(zip(gru.state_dict(), (from_input.T, from_state.T, *biases), strict=True)))
    return gru


def _lstm(from_input: Tensor, from_state: Tensor, bias: Tensor) -> nn.LSTM:
    lstm = nn.LSTM(len(from_input), len(from_state), dtype=bias.dtype)
    values = from_input.T, from_state.T, bias, torch.zeros_like(bias)
    lstm.load_state_dict(dict(zip(lstm.state_dict(), values, strict=True)))
    lstm.bias_hh_l0.requires_grad_(False)  # CNTK's cell has one bias
    return lstm
