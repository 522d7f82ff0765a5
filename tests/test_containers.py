"""Python has each name of CNTK's C# API, its vectors, pairs and maps included."""

import inspect

import pytest

import cntk_bridge
from cntk_bridge import (
    IntVector,
    NDShape,
    PairSizeTDouble,
    SizeTVector,
    UnorderedMapStringDictionaryValue,
    VariablePair,
    float16,
)
from tools.csharp import introspection, surface, table
from tools.workspace import ROOT

# Python has its own spelling of these.
LANGUAGE = {"Dispose", "Equals", "GetHashCode", "ToString", *surface.OPERATORS}


def test_every_member_has_a_name_a_docstring_and_annotations():
    problems = []
    for name, type_ in table.read().items():
        cls = introspection.find(name)
        cls = getattr(cls, "__origin__", cls)
        for member in (member for member in type_.members if member.name not in LANGUAGE):
            found = cls if member.kind == "ctor" else introspection.find(f"{name}.{member.name}")
            if found is introspection.MISSING and not introspection.has_attribute(cls, member.name):
                problems.append(f"{name}.{member.name} is missing")
            if (callable(found) or isinstance(found, property)) and not introspection.summary(found):
                problems.append(f"{name}.{member.name} has no docstring")
            if inspect.isroutine(found) and "return" not in inspect.get_annotations(inspect.unwrap(found)):
                problems.append(f"{name}.{member.name} has no annotations")
    assert problems == []
    assert {name for name in table.read() if "." not in name} <= set(cntk_bridge.__all__)


def test_a_vector_is_a_list_with_csharps_members():
    vector = IntVector(10)
    vector.Add(1)
    vector.AddRange(IntVector.Repeat(2, 2))
    vector.Insert(0, 3)
    vector.InsertRange(4, [4, 5])
    assert (vector, vector.Count) == ([3, 1, 2, 2, 4, 5], 6)
    assert (vector.IndexOf(2), vector.LastIndexOf(2), vector.IndexOf(9), vector.LastIndexOf(9)) == (
        2,
        3,
        -1,
        -1,
    )
    assert (vector.Remove(2), vector.Remove(9), vector.Contains(2)) == (True, False, True)
    vector.Reverse(1, 3)
    vector.SetRange(3, [7, 8])
    assert vector.GetRange(1, 3).Count == 3
    vector.RemoveAt(0)
    vector.Reverse()
    assert list(vector.GetEnumerator()) == [8, 7, 2, 4]
    array = [0] * 6
    vector.CopyTo(array, 2)
    vector.CopyTo(1, array, 0, 1)
    assert array == [7, 0, 8, 7, 2, 4]
    vector.Clear()
    assert vector == []


@pytest.mark.parametrize(
    "mistake",
    [
        lambda vector: vector.Insert(3, 0),
        lambda vector: vector.RemoveAt(-1),
        lambda vector: vector.RemoveRange(1, 2),
        lambda vector: vector.SetRange(1, [0, 0]),
        lambda vector: vector.CopyTo([0]),
        lambda vector: vector.Repeat(0, -1),
    ],
)
def test_a_range_outside_a_vector_is_refused(mistake):
    vector = IntVector([1, 2])
    with pytest.raises(IndexError, match="not within"):
        mistake(vector)
    assert vector == [1, 2]


@pytest.mark.parametrize(
    "mistake",
    [
        lambda: SizeTVector("12"),
        lambda: SizeTVector(True),
        lambda: SizeTVector([1]).AddRange({1: 2}),
        lambda: SizeTVector([1]).RemoveAt(False),
        lambda: SizeTVector([1]).CopyTo(),
        lambda: SizeTVector([1]).CopyTo(0, [0], 0),
        lambda: PairSizeTDouble("12"),
        lambda: PairSizeTDouble(1, 2, 3),
        lambda: UnorderedMapStringDictionaryValue().Add("ab"),
    ],
)
def test_junk_is_refused(mistake):
    with pytest.raises(TypeError):
        mistake()


def test_a_pair_can_be_changed_and_copied():
    pair = PairSizeTDouble(2, 0.5)
    copy = PairSizeTDouble(pair)
    pair.first, pair.second = 3, 0.25
    assert [(each.first, each.second) for each in (pair, copy)] == [(3, 0.25), (2, 0.5)]
    assert (PairSizeTDouble(), VariablePair()) == ([0, 0], [None, None])


def test_a_map_is_a_dict_with_csharps_members():
    map_ = UnorderedMapStringDictionaryValue()
    assert map_.empty()
    map_.Add("a", 1)
    map_.Add(("b", 2))
    with pytest.raises(ValueError, match="already has the key 'a'"):
        map_.Add("a", 3)
    assert (map_.Keys, map_.Values, map_.Count) == (["a", "b"], [1, 2], 2)
    assert (map_.TryGetValue("a"), map_.TryGetValue("c")) == ((True, 1), (False, None))
    entries = [None] * 3
    map_.CopyTo(entries, 1)
    assert entries == [None, *map_.GetEnumerator()]
    assert [map_.Remove(each) for each in [("a", 2), ("a", 1), "b", "b"]] == [False, True, True, False]


def test_an_unsigned_vector_carries_open_dimensions():
    vector = SizeTVector([2])
    NDShape.CSharp_SizeTVector_AddExt(vector, NDShape.InferredDimension)
    assert vector == [2, 2**32 - 1]
    assert NDShape(vector) == (2, NDShape.InferredDimension)


def test_float16_says_that_it_is_not_supported():
    with pytest.raises(NotImplementedError, match="float16"):
        float16.create(1.0)


def test_the_porting_guides_example_gives_what_it_says():
    guide = (ROOT / "docs" / "guide" / "porting.md").read_text(encoding="utf-8")
    names = {}
    exec(guide.partition("```python")[2].partition("```")[0], names)
    assert names["result"].tolist() == [2, 2, 2]
