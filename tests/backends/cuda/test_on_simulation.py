"""The tests that take a device, on the simulated GPU under the real CuPy."""

import platform

import pytest

from tests.support.simulated_gpu.plugin import NAME

STEPS = "tests/compiler/test_random_programs.py::test_steps_match_the_reference"
NEWEST = [
    *("tests/backends", "tests/ops", "tests/training/learners", "tests/values/test_sequences.py"),
    *("tests/api/test_user_functions.py", "tests/api/test_profile.py", "tests/runtime/test_checks.py"),
    "tests/training/test_non_finite.py",
    "tests/compiler/ir/test_windows.py::test_convolutions_of_many_tiles",
    *(f"{STEPS}[{NAME}-{seed}]" for seed in range(12)),
]
OLDEST = ["--cupy=14.2", *(f"tests/backends/cuda/test_gpu_{x}.py" for x in ("training", "memory"))]
ON_X86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="Its stubs are jumps in x86 code.")


@pytest.mark.parametrize(
    "simulated_run",
    [pytest.param(NEWEST, id="CuPy 14.3"), pytest.param(OLDEST, id="CuPy 14.2", marks=ON_X86)],
    indirect=True,
)
def test_the_back_end_passes(simulated_run):
    status, output = simulated_run
    assert status == 0, output
