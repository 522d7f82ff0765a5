"""Prints a hash of the generated LLVM and CUDA code for the random programs and the benchmark's models.

A refactoring should leave every line as it was:

    python -m tools.kernels > before.txt
    python -m tools.kernels | diff before.txt -

With --code FOLDER the code itself is written too, so that `diff -r` shows what has changed.
"""

import argparse
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from fnmatch import fnmatch
from functools import partial
from pathlib import Path
from unittest.mock import patch

from cntk_bridge.backends.cpu.backend import CpuBackend
from cntk_bridge.backends.cpu.linking import Linker
from cntk_bridge.backends.cuda.grouping import launches, unnested
from cntk_bridge.compiler import target
from cntk_bridge.compiler.ir.canonical import canonical
from cntk_bridge.compiler.ir.dtypes import FLOAT32, FLOAT64
from cntk_bridge.compiler.ir.program import Program
from cntk_bridge.compiler.schedule.scheduler import schedule
from cntk_bridge.jit.cache import digest
from tests.support.random_programs import RandomProgram
from tools.bench.workers.ours import Ours
from tools.bench.workload import Workload
from tools.bench.workloads import all_workloads

RANDOM_PROGRAMS = 60


class _Captured(Exception):
    """Ends a step before anything is compiled."""


def program_of(workload: Workload) -> Program:
    with tempfile.TemporaryDirectory() as folder:
        workload.write_job(Path(folder))
        worker = Ours(folder, "cpu")
        model = worker.build(worker.job.data)
        step = worker.training(model)[0] if workload.task == "train" else worker.evaluation(model)
        with patch.object(CpuBackend, "compile", side_effect=_Captured) as compile_, suppress(_Captured):
            step(worker.batches[0])
    return compile_.call_args.args[0]


def random_program(seed: int) -> Program:
    return RandomProgram(seed, FLOAT32 if seed % 2 else FLOAT64).program


def programs(pattern: str) -> Iterator[tuple[str, Program]]:
    makers = {f"random-{seed}": partial(random_program, seed) for seed in range(RANDOM_PROGRAMS)}
    for name, workload in all_workloads().items():
        if workload.task in ("train", "evaluate"):
            makers[name] = partial(program_of, workload)
    return ((name, canonical(make()).program) for name, make in makers.items() if fnmatch(name, pattern))


def code_of(program: Program) -> dict[str, str]:
    """The code of every step in order, by the file ending that it is written under."""
    code = {"ll": "\n\n".join(x.text() for x in Linker(schedule(program, target.CPU)).sources)}
    for ending, kind in (("cu", target.GPU), ("deterministic.cu", target.DETERMINISTIC_GPU)):
        work = unnested(launches(schedule(program, kind)))
        code[ending] = "\n".join(getattr(item, "source", "// cuBLAS") for item in work)
    return code


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="?", default="*", help="a pattern such as 'random-*' or 'glove'")
    parser.add_argument("--code", type=Path, metavar="FOLDER")
    options = parser.parse_args()
    for name, program in programs(options.names):
        for ending, text in code_of(program).items():
            print(digest(text), f"{name}.{ending}")
            if options.code:
                options.code.mkdir(parents=True, exist_ok=True)
                (options.code / f"{name}.{ending}").write_text(text, "utf-8")


if __name__ == "__main__":
    main()
