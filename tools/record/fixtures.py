"""The pytest fixtures that compare with recorded answers, and the option that records them."""

import itertools
import re
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

import pytest

from tools.record import answers

__all__ = ["from_cntk", "pytest_addoption", "real_cntk", "same_as_cntk"]

_TESTS = Path(__file__).parents[2] / "tests"
_read = cache(answers.read)
Scenario = Callable[[Any, Any], Any]


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--record-with", metavar="COMMAND", help="runs a Python 3.6 script with CNTK 2.7")


@pytest.fixture(scope="session")
def real_cntk(request: pytest.FixtureRequest) -> Iterator[Any]:
    """The real CNTK while recording, else None."""
    if command := request.config.getoption("--record-with"):
        from tools.record.proxy import RealCntk

        with RealCntk(command) as cntk:
            yield cntk
    else:
        yield None


def _test_name(request: pytest.FixtureRequest) -> str:
    """The name with all its parameters except the device, as one answer serves every device."""
    name = request.node.name
    if "device" in request.fixturenames:
        device = r"\w*[CG]PU(?:\[\d+\])?"
        name = re.sub(rf"\[{device}\]$|(?<=\[){device}-|-{device}(?=[-\]])", "", name, count=1)
    return name


@pytest.fixture
def from_cntk(request: pytest.FixtureRequest, real_cntk: Any) -> Callable[[Scenario], Any]:
    """`from_cntk(scenario)` is what the real CNTK returned for it."""
    path = _TESTS / "recorded" / request.path.relative_to(_TESTS).with_suffix(".json")
    name = _test_name(request)
    calls = itertools.count(1)

    def test_exists(key: str) -> bool:
        function_name = re.split(r"[\[#]", key)[0]
        return hasattr(request.module, function_name)

    def answer(scenario: Scenario) -> Any:
        key = f"{name}#{next(calls)}".removesuffix("#1")
        if real_cntk:
            found = real_cntk.run(scenario)
            kept = {old: x for old, x in _read(path).items() if test_exists(old)}
            answers.write(path, kept | {key: found})
            _read.cache_clear()
        if key not in _read(path):
            pytest.fail(
                f"No answer is recorded for {key}. Run pytest {request.path} --record-with=COMMAND, "
                "where COMMAND runs a Python 3.6 script with CNTK 2.7 (see docs/internals/testing.md).",
                pytrace=False,
            )
        return _read(path)[key]

    return answer


@pytest.fixture
def same_as_cntk(from_cntk: Callable[[Scenario], Any], device: Any) -> Callable[..., Any]:
    """`same_as_cntk(scenario)` fails unless our package returns what CNTK did. It gives our answer back.

    `tolerance` and `absolute` are those of `answers.differences`.
    """

    def check(scenario: Scenario, tolerance: float | None = None, absolute: float | None = None) -> Any:
        theirs = from_cntk(scenario)
        ours = answers.run_ours(scenario, device)
        if found := list(answers.differences(ours, theirs, tolerance, absolute)):
            pytest.fail("\n".join(found[:12]), pytrace=False)
        return ours

    return check
