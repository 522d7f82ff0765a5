"""The built assembly, seen by reflection, against the API tables."""

import re
from collections import defaultdict

import pytest

from tools.csharp import surface, table

ROWS = table.rows(table.FOLDER / "cntk.tsv") + table.rows(table.FOLDER / "bridge.tsv")


def plain(signature):
    return re.sub(r"virtual |override ", "", signature)


@pytest.fixture(scope="module")
def built(run_program):
    """For each type, its supertypes and the signatures that it declares and inherits."""
    types = defaultdict(lambda: defaultdict(set))
    for line in run_program("Checks", "PrintSignatures").splitlines():
        name, relation, text = line.split("\t")
        types[name][relation].add(text)
    return dict(types)


def test_every_declared_member_is_in_the_table(built):
    allowed = defaultdict(set)
    for row in ROWS:
        signature = plain(row["signature"])
        # A setter or trailing optional parameters may be left out while Python lacks them.
        allowed[row["type"]] |= {signature, signature.replace(" set;", "")}
        while (shorter := re.sub(r"(, )?[^,(]+ = [^,]+\)$", ")", signature)) != signature:
            allowed[row["type"]].add(signature := shorter)
    strangers = {name: found["declared"] - allowed[name] for name, found in built.items()}
    assert {name: signatures for name, signatures in strangers.items() if signatures} == {}


def test_every_member_that_python_has_is_built(built):
    def name_of(signature):
        return re.sub(r"\(.*| \{.*", "", plain(signature))

    for name, type_ in surface.select().items():
        found = [name_of(signature) for signature in built[name]["declared"]]
        wanted = [name_of(member.signature) for member in type_.members if not type_.is_container]
        assert [member for member in wanted if found.count(member) < wanted.count(member)] == []


def test_containers_and_their_enumerators_are_complete(built):
    containers = {name for name, type_ in surface.select().items() if type_.is_container}
    assert {
        "LearnerVector",
        "ParameterVector",
        "PairSizeTDouble",
        "UnorderedMapVariableValuePtr",
    } <= containers
    missing = [
        (row["type"], row["signature"])
        for row in ROWS
        if row["type"].split(".")[0] in containers and row["kind"] != "class"
        if plain(row["signature"]) not in built[row["type"]]["declared"] | built[row["type"]]["inherited"]
    ]
    assert missing == []


def test_base_classes_and_interfaces_are_the_tables(built):
    declarations = [row for row in ROWS if row["kind"] == "class" and row["type"] in built]
    assert len(declarations) > 40
    for row in declarations:
        wanted = set(table.split(row["signature"].partition(" : ")[2])) - {"object"}
        assert wanted <= built[row["type"]]["supertype"], row["type"]
