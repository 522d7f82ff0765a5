"""Starts real MPI ranks on this machine."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tools.workspace import ROOT


def mpirun(ranks, *command, environment=None):
    """The finished job. The launcher is the one that `tools/run.py test` installs beside Python."""
    launcher = shutil.which("mpirun", path=Path(sys.executable).parent)
    if launcher is None:
        pytest.skip("there is no mpirun in this environment")
    # Shared memory only, so that no network interface is opened.
    settings = (environment or os.environ) | {"UCX_TLS": "self,sm", "FI_PROVIDER": "shm"}
    arguments = [launcher, "-localhost", "127.0.0.1", "-n", ranks, *command]
    with subprocess.Popen(
        [*map(str, arguments)],
        cwd=ROOT,
        env=settings,
        text=True,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    ) as job:
        try:
            output, errors = job.communicate(timeout=300)
        finally:
            job.terminate()  # not kill: the launcher must live to stop its ranks
    return subprocess.CompletedProcess(arguments, job.returncode, output, errors)
