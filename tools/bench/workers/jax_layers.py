"""The layers of `tools.bench.layers` in JAX, with channels last, as Flax has them."""

from collections.abc import Mapping

import jax
import numpy as np
from jax import Array, lax
from jax import numpy as jnp


def arranged(weights: Mapping[str, np.ndarray]) -> dict[str, Array]:
    """Return the starting values on the device, with kernels as height, width, inputs, maps."""
    return {name: jnp.asarray(w.transpose(2, 3, 1, 0) if w.ndim == 4 else w) for name, w in weights.items()}


def starting_statistics(weights: Mapping[str, Array]) -> dict[str, tuple[Array, Array]]:
    scales = {name.removesuffix("_scale"): w for name, w in weights.items() if name.endswith("_scale")}
    return {name: (jnp.zeros_like(scale), jnp.ones_like(scale)) for name, scale in scales.items()}


class JaxLayers:
    xp = jnp
    sigmoid, relu, add = staticmethod(jax.nn.sigmoid), staticmethod(jax.nn.relu), staticmethod(jnp.add)

    def __init__(self, weights: Mapping[str, Array], statistics: Mapping[str, tuple], training: bool) -> None:
        self.weights, self.statistics, self.training = weights, dict(statistics), training

    def lookup(self, name: str, indices: Array) -> Array:
        return self.weights[name].at[indices].get(mode="promise_in_bounds")

    def dense(self, name: str, x: Array, inputs: int, outputs: int) -> Array:
        return x @ self.weights[f"{name}_weights"] + self.weights[f"{name}_bias"]

    def convolution(
        self, name: str, x: Array, inputs: int, maps: int, width: int, stride: int, bias: bool
    ) -> Array:
        kernel, padding = self.weights[f"{name}_kernel"], [(width // 2, width // 2)] * 2
        layouts = "NHWC", "HWIO", "NHWC"
        y = lax.conv_general_dilated(x, kernel, (stride, stride), padding, dimension_numbers=layouts)
        return y + self.weights[f"{name}_bias"].ravel() if bias else y

    def normalise(self, name: str, x: Array, maps: int) -> Array:
        mean, variance = old_mean, old_variance = self.statistics[name]
        if self.training:
            mean = x.mean((0, 1, 2))
            variance = (x * x).mean((0, 1, 2)) - mean * mean
            self.statistics[name] = 0.9 * old_mean + 0.1 * mean, 0.9 * old_variance + 0.1 * variance
        factor = self.weights[f"{name}_scale"] * lax.rsqrt(variance + 1e-5)
        return (x - mean) * factor + self.weights[f"{name}_bias"]

    def max_pool(self, x: Array) -> Array:
        return lax.reduce_window(x, -np.inf, lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")

    def average(self, x: Array, side: int, maps: int) -> Array:
        return x.mean((1, 2))

    def flatten(self, x: Array, size: int) -> Array:
        return x.transpose(0, 3, 1, 2).reshape(-1, size)

    def last_lstm_state(self, batch: tuple, words: int, width: int, units: int, by_gate: bool) -> Array:
        tokens, last_steps = batch
        projected = (
            self.lookup("embedding", tokens.T) @ self.weights["lstm_input"] + self.weights["lstm_bias"]
        )

        def cell(state: tuple[Array, Array], x: Array) -> tuple[tuple[Array, Array], Array]:
            h, c = state
            enter, keep, candidate, show = jnp.split(x + h @ self.weights["lstm_recurrent"], 4, -1)
            c = self.sigmoid(keep) * c + self.sigmoid(enter) * jnp.tanh(candidate)
            h = self.sigmoid(show) * jnp.tanh(c)
            return (h, c), h

        zeros = jnp.zeros((len(tokens), units), projected.dtype)
        (last, _), states = lax.scan(cell, (zeros, zeros), projected)
        return last if last_steps is None else states[last_steps, jnp.arange(len(tokens))]

    def cross_entropy(self, scores: Array, labels: Array) -> Array:
        return -jnp.take_along_axis(jax.nn.log_softmax(scores), labels[:, None], 1).sum()
