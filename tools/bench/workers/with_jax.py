"""JAX: the whole step under `jit`, with the state donated so that it is updated in place."""

import sys
from collections.abc import Callable
from functools import partial

import jax
import numpy as np
from jax import Array
from jax import numpy as jnp

from tools.bench.workers.jax_layers import JaxLayers, arranged, starting_statistics
from tools.bench.workers.job import ADAGRAD_EPSILON, ADAM_MOMENTA, Job, checksum, finished, serve
from tools.bench.workloads import all_workloads


def adam(weights: dict, gradients: dict, moments: tuple, rate: float) -> tuple[dict, tuple]:
    (mu, nu), (count, means, squares) = ADAM_MOMENTA, moments
    count += 1
    means = jax.tree.map(lambda mean, g: mu * mean + (1 - mu) * g, means, gradients)
    squares = jax.tree.map(lambda square, g: nu * square + (1 - nu) * g * g, squares, gradients)
    step = rate * jnp.sqrt(1 - nu**count) / (1 - mu**count)
    weights = jax.tree.map(lambda w, m, s: w - step * m / (jnp.sqrt(s) + 1e-8), weights, means, squares)
    return weights, (count, means, squares)


def adagrad(weights: dict, gradients: dict, squares: dict, rate: float) -> tuple[dict, dict]:
    squares = jax.tree.map(lambda square, g: square + g * g, squares, gradients)
    steps = jax.tree.map(lambda g, square: g * jax.lax.rsqrt(square + ADAGRAD_EPSILON), gradients, squares)
    return jax.tree.map(lambda w, step: w - rate * step, weights, steps), squares


def train(job: Job, formula: Callable, batches: list, weights: dict, statistics: dict) -> None:
    @partial(jax.jit, donate_argnums=0)
    def update(state: tuple, batch: tuple) -> tuple[tuple, Array]:
        weights, statistics, moments = state

        def forward(weights: dict) -> tuple[Array, dict]:
            net = JaxLayers(weights, statistics, training=True)
            return formula(net, batch), net.statistics

        loss, pull_back, statistics = jax.vjp(forward, weights, has_aux=True)
        if rule := {"adam": adam, "adagrad": adagrad}.get(job.learner):
            weights, moments = rule(weights, *pull_back(job.dtype(1)), moments, job.rate)
        else:  # With the rate inside the gradient, XLA can scatter straight into the tables.
            weights = jax.tree.map(jnp.add, weights, *pull_back(job.dtype(-job.rate)))
        return (weights, statistics, moments), loss

    zeros = partial(jax.tree.map, jnp.zeros_like, weights)
    if job.learner == "adam":
        state = weights, statistics, (jnp.zeros((), job.dtype), zeros(), zeros())
    else:
        state = weights, statistics, zeros() if job.learner == "adagrad" else ()

    def step(batch: tuple) -> Array:
        nonlocal state
        state, loss = update(state, batch)
        return loss

    def wait_for_loss(loss: Array) -> float:
        jax.block_until_ready(state)
        return float(loss) / job.batch_size

    serve(batches, step, wait_for_loss)


def main(folder: str, device_name: str) -> None:
    job = Job(folder)
    jax.config.update("jax_platforms", "cuda" if device_name == "gpu" else "cpu")
    jax.config.update("jax_enable_x64", job.dtype is np.float64)
    formula, weights = all_workloads(job.seed)[job.name].formula, arranged(job.weights())
    statistics = starting_statistics(weights)
    batches = [
        tuple(np.ascontiguousarray(data.transpose(0, 2, 3, 1)) if data.ndim == 4 else data for data in batch)
        for batch in job.array_batches(np.int32)
    ]
    if job.task == "train":
        train(job, formula, batches, weights, statistics)
    else:  # The weights are constants here, which XLA may fold.
        evaluate = jax.jit(partial(formula, JaxLayers(weights, statistics, training=False)))
        serve(batches, lambda batch: np.asarray(evaluate(batch)), finished, checksum)


if __name__ == "__main__":
    main(*sys.argv[1:])
