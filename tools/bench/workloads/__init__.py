"""The workloads. Each file here defines a list called WORKLOADS; adding a file is enough to run it."""

from importlib import import_module
from pkgutil import iter_modules

from tools.bench.workload import Workload

WORKLOADS: dict[str, Workload] = {
    workload.name: workload
    for module in iter_modules(__path__)
    for workload in import_module(f"{__name__}.{module.name}").WORKLOADS
}
