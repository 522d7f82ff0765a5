"""JAX: the whole step under `jit`, with the parameters donated so that they are updated in place."""

import sys
from functools import partial

import jax
import numpy as np

from tools.bench.workers.job import Job, serve
from tools.bench.workloads import WORKLOADS


def lookup(table: jax.Array, indices: jax.Array) -> jax.Array:
    return table.at[indices].get(mode="promise_in_bounds")


def main(folder: str, device_name: str) -> None:
    jax.config.update("jax_platforms", "cuda" if device_name == "gpu" else "cpu")
    job = Job(folder)
    formula = WORKLOADS[job.name].loss
    parameters = [jax.numpy.asarray(table) for table in job.tables()]
    loss = jax.numpy.zeros(())

    @partial(jax.jit, donate_argnums=0)
    def train(parameters: list[jax.Array], batch: tuple) -> tuple[list[jax.Array], jax.Array]:
        loss, pull_back = jax.vjp(lambda p: formula(jax.numpy, lookup, p, batch), parameters)
        # With the rate inside the gradient, XLA can scatter straight into the tables.
        (changes,) = pull_back(np.float32(-job.rate))
        return [parameter + change for parameter, change in zip(parameters, changes, strict=True)], loss

    def step(batch: tuple) -> None:
        nonlocal parameters, loss
        parameters, loss = train(parameters, batch)

    def wait_for_loss() -> float:
        jax.block_until_ready(parameters)
        return float(loss) / job.batch_size

    serve(job.batches(np.int32), step, wait_for_loss)


if __name__ == "__main__":
    main(*sys.argv[1:])
