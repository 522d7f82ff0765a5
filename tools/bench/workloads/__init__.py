"""The workloads. Each file here yields some from `workloads(seed)`; adding a file is enough to run them."""

from importlib import import_module
from pkgutil import iter_modules

from tools.bench.workload import Workload


def all_workloads(seed: int | None = None) -> dict[str, Workload]:
    """Return the workloads at their standard sizes, or at sizes drawn from a seed."""
    modules = [import_module(f"{__name__}.{module.name}") for module in iter_modules(__path__)]
    found = [workload for module in modules for workload in module.workloads(seed)]
    tasks = ["train", "evaluate", "build", "save", "load"]
    return {workload.name: workload for workload in sorted(found, key=lambda each: tasks.index(each.task))}
