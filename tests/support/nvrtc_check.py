"""`pytest --nvrtc all`: what a test compiles for the CPU must also compile for a GPU."""

import zlib

import pytest

from cntk_bridge.backends.cpu.backend import CpuBackend
from cntk_bridge.backends.cuda import nvrtc
from cntk_bridge.backends.cuda.grouping import launches, module_source
from cntk_bridge.compiler import target
from cntk_bridge.compiler.ir.attention import AttentionRoutine
from cntk_bridge.compiler.schedule.scheduler import schedule

ONE_IN = {"all": 1, "sample": 16, "none": 0}


def pytest_addoption(parser):
    parser.addoption(
        "--nvrtc",
        choices=ONE_IN,
        default="sample",
        help=f"the tests whose programs NVRTC also compiles; by default one in {ONE_IN['sample']}",
    )


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    one_in = ONE_IN[item.config.getoption("nvrtc")]
    if not one_in or zlib.crc32(item.nodeid.encode()) % one_in:
        return (yield)
    programs = []
    compile_for_cpu = CpuBackend.compile

    def recording(backend, program, resident):
        executable = compile_for_cpu(backend, program, resident)
        if not any(isinstance(x.attr, AttentionRoutine) for x in program.nodes()):  # the CPU's own
            programs.append(program)
        return executable

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(CpuBackend, "compile", recording)
        result = yield
    if work := [x for program in programs for x in launches(schedule(program, target.GPU))]:
        nvrtc.compile_module(module_source(work), "90")
    return result
