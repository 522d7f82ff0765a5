"""The built assembly, seen by reflection, against the API tables."""

import re
from collections import defaultdict

import pytest

from tools.csharp import table

ROWS = table.all_rows()
MEMBERS = [row for row in ROWS if row["kind"] not in ("class", "enum")]


def plain(signature):
    return re.sub(r"virtual |override ", "", signature)


@pytest.fixture(scope="module")
def built(run_program):
    """For each type, its supertypes and the signatures that it declares and inherits."""
    types = defaultdict(lambda: defaultdict(set))
    for line in run_program("Checks", "PrintSignatures").splitlines():
        name, relation, text = line.split("\t")
        types[name][relation].add(text)
    return types


def test_every_member_of_the_tables_is_built(built):
    missing = [
        (row["type"], row["signature"])
        for row in MEMBERS
        if plain(row["signature"]) not in built[row["type"]]["declared"] | built[row["type"]]["inherited"]
    ]
    assert len(MEMBERS) > 2200
    assert missing == []


def test_nothing_else_is_public(built):
    allowed = {(row["type"], plain(row["signature"])) for row in MEMBERS}
    declared = {(name, signature) for name, found in built.items() for signature in found["declared"]}
    assert declared - allowed == set()


def test_what_could_be_overridden_still_can(built):
    methods = [
        row for row in MEMBERS if row["kind"] == "method" and plain(row["signature"]) != row["signature"]
    ]
    assert len(methods) > 100
    assert [row for row in methods if plain(row["signature"]) not in built[row["type"]]["virtual"]] == []


def test_base_classes_and_interfaces_are_the_tables(built):
    declarations = [row for row in ROWS if row["kind"] == "class"]
    assert len(declarations) >= 100
    for row in declarations:
        wanted = set(table.split(row["signature"].partition(" : ")[2])) - {"object"}
        assert wanted <= built[row["type"]]["supertype"], row["type"]
