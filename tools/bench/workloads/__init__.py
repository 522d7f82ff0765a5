"""The workloads. Each file here yields some from `workloads(seed)`; adding a file is enough to run them."""

from collections.abc import Sequence
from importlib import import_module
from pkgutil import iter_modules

from tools.bench.workload import TASKS, Workload

FILES = [module.name for module in iter_modules(__path__)]
# Those of the main table.
MAIN = [name for name in FILES if name not in ("bfloat16", "changing", "full_size")]


def all_workloads(seed: int | None = None, files: Sequence[str] = FILES) -> dict[str, Workload]:
    """Return the workloads at their standard sizes, or at sizes drawn from a seed."""
    found = [workload for name in files for workload in import_module(f"{__name__}.{name}").workloads(seed)]
    return {workload.name: workload for workload in sorted(found, key=lambda each: TASKS.index(each.task))}
