"""Runs tests on the simulated GPU while the others run, in processes that take only idle time.

The stubs cannot be taken out again, so they need processes of their own anyway.
"""

import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager

import pytest

from tests.support.simulated_gpu.plugin import NAME, obstacle


@contextmanager
def _started(config, arguments):
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "--simulate-gpu", "-k", NAME, *arguments]
    environment = os.environ | {"CNTK_BRIDGE_DEVICE": "", "OPENBLAS_NUM_THREADS": "1"}
    with tempfile.TemporaryFile("w+", encoding="utf-8") as output:
        process = subprocess.Popen(
            ["nice", "-n", "19", *command, "-p", "no:cacheprovider"],
            cwd=config.rootpath,
            env=environment,
            stdout=output,
            stderr=output,
        )
        try:
            yield process, output
        finally:
            process.kill()
            process.wait()


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: "simulated_run" in getattr(item, "fixturenames", ()))


def _why_not(config):
    return "This run is simulated already." if config.getoption("simulate_gpu") else obstacle()


@pytest.fixture(scope="session", autouse=True)
def _simulated_runs(request):
    wanted = [x for x in request.session.items if "simulated_run" in getattr(x, "fixturenames", ())]
    with ExitStack() as stack:
        yield {
            item: stack.enter_context(_started(request.config, item.callspec.params["simulated_run"]))
            for item in wanted
            if not _why_not(request.config)
        }


@pytest.fixture
def simulated_run(request, _simulated_runs):
    """Its parameter is pytest's arguments. It waits for that run, and gives its status and output."""
    if reason := _why_not(request.config):
        pytest.skip(reason)
    process, output = _simulated_runs[request.node]
    status = process.wait()
    output.seek(0)
    return status, output.read()
