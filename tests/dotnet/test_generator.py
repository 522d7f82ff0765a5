"""How the generator reads the table, and decides whether Python takes an overload."""

from collections.abc import Iterable
from typing import overload

import numpy as np
import pytest

from cntk_bridge import Axis, DataType, NDShape
from tools.csharp import support, surface
from tools.csharp.introspection import bind


def reduce(shape: Iterable[int], axis: "Axis | str", rank: int = 1, *, dataType: DataType | None = None): ...


@overload
def scale(value: float): ...
@overload
def scale(kind: DataType, value: float): ...
def scale(*arguments): ...


@pytest.mark.parametrize(
    ("function", "arguments", "keywords", "expected"),
    [
        (reduce, [NDShape, Axis], [], True),
        (reduce, [np.ndarray, str, int], ["dataType"], True),
        (reduce, [NDShape], [], False),
        (reduce, [NDShape, Axis, int, str], [], False),
        (reduce, [int, Axis], [], False),
        (reduce, [NDShape, list], [], False),
        (reduce, [NDShape, Axis, bool], [], False),
        (reduce, [NDShape, Axis, DataType], [], False),
        (scale, [int], [], True),
        (scale, [DataType, float], [], True),
        (scale, [float, float], [], False),
        (scale, [float], ["dataType"], False),
    ],
)
def test_an_overload_needs_a_signature_that_admits_it(function, arguments, keywords, expected):
    assert (bind(function, arguments, keywords) is not None) == expected


def test_what_python_lacks_is_left_out(monkeypatch):
    monkeypatch.delattr("cntk_bridge.CNTKLib.Square")
    monkeypatch.delattr("cntk_bridge.Learner")
    types = surface.select()
    names = {member.name for member in types["CNTKLib"].members}
    assert "Plus" in names
    assert not {"Square", "SGDLearner", "CreateTrainer"} & names
    assert not {"Learner", "LearnerVector"} & types.keys()


def test_the_page_on_coverage_is_current():
    assert support.PAGE.read_text(encoding="utf-8") == support.page(), "run python -m tools.csharp.support"
