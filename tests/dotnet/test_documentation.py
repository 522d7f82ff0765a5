"""The XML documentation: how docstrings become comments, and what the built file has."""

import re
from xml.etree import ElementTree

import pytest

from cntk_bridge import CNTKLib, Learner
from tools.csharp import documentation, surface
from tools.csharp.markup import Converter, exception_for

DOCSTRING = """Scale by `alpha` where x < 0 && y > 1. In Python, it also takes a NumPy array.

    A second paragraph, which gives None
    for `other`:

        y = a < b

    From Python, write:

        LeakyReLU(x)

    - One item.
    - A dict of two
      lines.

    Args:
        alpha (float): The slope: small
            and positive.
        absent: Only Python has this.

    Returns:
        The result, or None.

    Raises:
        ValueError: `alpha` is NaN.
        IndexError: Never.
        OSError: The disk is full.

    Warning:
        It is slow.

    Example:
        >>> LeakyReLU(x, 0.1)
    """


@pytest.fixture(scope="module")
def types():
    return surface.select()


def comment(types, owner, name, *parameters):
    member = next(
        member
        for member in types[owner].members
        if member.name == name and tuple(p.name for p in member.parameters) == parameters
    )
    return [line.removeprefix("/// ") for line in documentation.of_member(member, types)]


def test_each_section_becomes_its_tag(types, monkeypatch):
    def LeakyReLU(operand, alpha=0.01, name=""): ...

    LeakyReLU.__doc__ = DOCSTRING
    LeakyReLU.__module__ = "cntk_bridge"
    monkeypatch.setattr(CNTKLib, "LeakyReLU", LeakyReLU)
    alpha = '<paramref name="alpha"/>'
    null = '<see langword="null"/>'
    assert comment(types, "CNTKLib", "LeakyReLU", "operand", "alpha") == [
        f"<summary>Scale by {alpha} where x &lt; 0 &amp;&amp; y &gt; 1.</summary>",
        "<remarks>",
        f"<para>A second paragraph, which gives {null} for <c>other</c>:</para>",
        "<code>",
        "y = a &lt; b",
        "</code>",
        '<list type="bullet"><item>One item.</item><item>A dictionary of two lines.</item></list>',
        "<para><b>Warning:</b> It is slow.</para>",
        "</remarks>",
        """<param name="operand">The operation's input.</param>""",
        '<param name="alpha">The slope: small and positive.</param>',
        f"<returns>The result, or {null}.</returns>",
        f'<exception cref="System.ArgumentNullException"><paramref name="operand"/> is {null}.</exception>',
        f'<exception cref="System.ArgumentOutOfRangeException">{alpha} is NaN. Never.</exception>',
        '<exception cref="System.ApplicationException">The disk is full.</exception>',
    ]


def test_a_parameter_that_python_names_differently_is_found_by_position(types, monkeypatch):
    def Assign(target, operand):
        """Write to `target`.

        Args:
            target, operand: A variable.
        """

    Assign.__module__ = "cntk_bridge"
    monkeypatch.setattr(CNTKLib, "Assign", Assign)
    monkeypatch.setitem(documentation.GLOSSARY, "parameters", {})
    assert comment(types, "CNTKLib", "Assign", "arg0", "operand")[:3] == [
        '<summary>Write to <paramref name="arg0"/>.</summary>',
        '<param name="arg0">A variable.</param>',
        '<param name="operand">A variable.</param>',
    ]


def test_a_second_name_for_a_function_has_its_sections(types, monkeypatch):
    monkeypatch.setattr(Learner.SGDLearner, "__doc__", "The same as `CNTKLib.SGDLearner`.")
    monkeypatch.setattr(CNTKLib.SGDLearner, "__doc__", "Descend.\n\nWarning:\n    It is slow.")
    lines = comment(types, "Learner", "SGDLearner", "parameters", "learningRateSchedule", "additionalOptions")
    assert "<para><b>Warning:</b> It is slow.</para>" in lines


def test_pythons_call_forms_are_left_out():
    text = "Make one.\n\nCreate(shape, [flags,] device)\nCreate(view)\n\n```python\nx = 1\n```"
    assert Converter("Create", {}).blocks(text) == ["<para>Make one.</para>"]


@pytest.mark.parametrize(
    ("python", "dotnet"),
    [
        ("KeyError", "ArgumentOutOfRangeException"),
        ("TypeError", "ArgumentException"),
        ("NotImplementedError", "NotSupportedException"),
        ("MemoryError", "InsufficientMemoryException"),
        ("RuntimeError", "ApplicationException"),
    ],
)
def test_exceptions_get_dotnets_names(python, dotnet):
    assert exception_for(python) == dotnet


def test_every_overload_has_a_summary_and_all_its_parameters(types):
    missing = set()
    for member in (member for type_ in types.values() if not type_.is_container for member in type_.members):
        text = "\n".join(documentation.of_member(member, types))
        tags = ["<summary>", *(f'<param name="{parameter.name}">' for parameter in member.parameters)]
        missing |= {f"{member.owner}.{member.name}: {tag}" for tag in tags if tag not in text}
    assert not missing, "describe these in their docstrings"


def test_the_built_file_has_them_and_nothing_of_python(build):
    members = ElementTree.parse(build("Checks").with_name("CntkBridge.xml")).findall("members/member")
    cntk = {member.get("name"): member for member in members if ":CNTK.Bridge." not in member.get("name")}
    plus = cntk["M:CNTK.CNTKLib.Plus(CNTK.Variable,CNTK.Variable,System.String)"]
    assert [tag.get("name") for tag in plus.findall("param")] == ["leftOperand", "rightOperand", "name"]
    assert plus.findtext("returns")
    assert plus.find("exception").get("cref") == "T:System.ArgumentNullException"
    leak = re.compile(r"Python|NumPy|ValueError|TypeError|RuntimeError|\b(Args|Returns|Raises):|`")
    assert [name for name, member in cntk.items() if leak.search("".join(member.itertext()))] == []
