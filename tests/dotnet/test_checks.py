"""Reports each check of dotnet/Checks as a test. One process runs them all."""

import json
import re

import pytest

from tools.workspace import ROOT

CHECKS = [
    f"{path.stem}.{method}"
    for path in sorted((ROOT / "dotnet" / "Checks").glob("*Checks.cs"))
    for method in re.findall(r"public static void (\w+)\(\)", path.read_text(encoding="utf-8"))
]


@pytest.fixture(scope="module")
def outcomes(run_program):
    return json.loads(run_program("Checks"))


def test_every_check_is_reported(outcomes):
    assert sorted(outcomes) == sorted(CHECKS)


@pytest.mark.parametrize("check", CHECKS)
def test_check(outcomes, check):
    assert outcomes[check] == "passed", outcomes[check]
