"""The onnx package's own cases. `python -m tools.onnx_cases` runs all of them."""

import re

from cntk_bridge.onnx.importer.nodes import OPERATORS
from tools import onnx_cases
from tools.workspace import ROOT


def test_no_case_gives_a_wrong_number():
    results = {case.name: onnx_cases.run(case) for case in onnx_cases.cases()[::3]}
    assert {name: reason for name, (result, reason) in results.items() if result == onnx_cases.WRONG} == {}
    assert sum(result == onnx_cases.REFUSED for result, _ in results.values()) < len(results) / 4


def test_the_guide_lists_the_operators():
    guide = (ROOT / "docs" / "guide" / "onnx.md").read_text(encoding="utf-8")
    table = guide.partition("| Kind | Operators |\n|---|---|\n")[2].partition("\n\n")[0]
    assert {
        name for cell in re.findall(r"\| ([^|]+) \|$", table, re.M) for name in cell.split(", ")
    } == OPERATORS
