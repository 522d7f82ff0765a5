"""`mpirun -n 2 dotnet Workers.dll`"""

import pytest

from tests.support.mpirun import mpirun
from tools.workspace import ROOT


@pytest.fixture(scope="module")
def job(sdk):
    program = sdk.build(ROOT / "dotnet" / "Workers")
    # .NET would otherwise leave its diagnostic sockets behind when a rank is killed.
    environment = sdk.environment | {"DOTNET_EnableDiagnostics": "0"}
    return lambda ending: mpirun(2, sdk.dotnet, program, ending, environment=environment)


@pytest.mark.parametrize("ending", ["return", "finalize"])
def test_two_workers_train_as_one(job, ending):
    result = job(ending)
    assert result.returncode == 0, result.stdout + result.stderr
    # Each step goes half way to its minibatch's mean: from 0 towards 4, then towards 6.
    assert result.stdout.splitlines() == ["from 0: 4.000000 7 3"] * 2


@pytest.mark.parametrize(
    ("ending", "message"), [("throw", "last worker fails"), ("leave", "leaving the job")]
)
def test_a_worker_that_ends_early_stops_the_job(job, ending, message):
    result = job(ending)
    assert result.returncode != 0
    assert message in result.stderr
    assert "from 0" not in result.stdout
