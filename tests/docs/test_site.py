"""The site builds without a warning, and its search finds the public API and the manual's words."""

import json
import subprocess
import sys

import pytest

import cntk_bridge
from tools.csharp import table
from tools.workspace import ROOT


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    command = [sys.executable, "-m", "tools.docs", folder]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return folder


@pytest.fixture(scope="module")
def index(site):
    script = (site / "searchindex.js").read_text(encoding="utf-8")
    return json.loads(script.removeprefix("Search.setIndex(").removesuffix(")"))


@pytest.fixture(scope="module")
def indexed_names(index):
    return {
        f"{prefix}.{entry[-1]}".lstrip(".") for prefix, group in index["objects"].items() for entry in group
    }


def test_search_finds_every_public_class_and_its_members(indexed_names):
    expected = set(cntk_bridge.__all__) - {"CNTKLib"}
    for kind in table.read().values():
        if not kind.is_container and hasattr(cntk_bridge, kind.name):
            owner = getattr(cntk_bridge, kind.name)
            names = {member.name for member in kind.members} & vars(owner).keys()
            expected |= {f"{kind.name}.{name}" for name in names}
    assert {"CNTKLib.Times", "Function.Evaluate", "TrainingSession.Train", "DataType.Float"} <= expected
    assert expected - indexed_names == set()


def test_search_finds_no_internal_member(indexed_names):
    assert not {"Variable.var", "NDArrayView.host", "CNTKLib.annotations"} & indexed_names


def test_search_finds_words_of_the_manual(index):
    assert index["docnames"][index["terms"]["dartboard"]] == "docs/tutorial"


def test_an_entry_has_its_docstring_and_its_csharp_signature(site):
    page = (site / "api" / "CNTKLib-training.html").read_text(encoding="utf-8")
    entry = page.partition('id="CNTKLib.SGDLearner"')[2].partition('id="CNTKLib.')[0]
    assert "w = w - rate * g" in entry
    assert "The parameters to update." in entry
    assert "ParameterVector" in entry
