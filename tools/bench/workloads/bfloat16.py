"""The full-size models with the factors of matmuls in bfloat16, beside the peers that can do the same."""

from collections.abc import Iterator
from dataclasses import replace

from tools.bench.workload import BFLOAT16, FULL_SIZE, Workload
from tools.bench.workloads import full_size


def workloads(seed: int | None) -> Iterator[Workload]:
    for workload in full_size.workloads(seed):
        if not workload.name.endswith("-1"):
            yield replace(
                workload,
                name=BFLOAT16 + workload.name.removeprefix(FULL_SIZE),
                bfloat16=True,
                tolerance=3e-2,
                peers=("PyTorch, eager",) if workload.task == "train" else ("OpenVINO",),
            )
