"""Turns a docstring's Markdown into the XML of a C# comment, without what only Python users need."""

import builtins
import re
import textwrap
from collections.abc import Mapping
from xml.sax.saxutils import escape

# The assembly's Interpreter.Translate makes the same choice. Anything else is an ApplicationException.
_EXCEPTIONS = {
    ValueError: "ArgumentOutOfRangeException",
    LookupError: "ArgumentOutOfRangeException",
    TypeError: "ArgumentException",
    NotImplementedError: "NotSupportedException",
    MemoryError: "InsufficientMemoryException",
}
_KEYWORDS = {"None": "null", "null": "null", "True": "true", "False": "false"}
_PYTHON_ONLY = re.compile(
    r"(?i:python|numpy|scipy|dlpack|pickl|keyword)|\bnp\.|\bdataType=|`with`|__\w+__"
    r"|\bis (?:also )?a (?:tuple|dict)\b|KeyboardInterrupt"
)
_SENTENCE_BREAK = re.compile(r"(?<=[.!?])\s+(?=[A-Z`\d])")
_INLINE = re.compile(
    r"`(?P<code>[^`]+)`|\[(?P<link>[^\]]+)\]\([^)\s]+\)"
    r"|\b(?P<word>None(?! of)|(?<=[a-z,;] )(?:True|False)|[A-Z]\w+Error|dict)\b"
)
_BLOCK = re.compile(
    r"^```(?P<language>\w*)\n(?P<fenced>(?s:.*?))\n```"
    r"|(?P<list>^[-*] .*(?:\n(?:[-*] | +).*)*)"
    r"|(?P<indented>^ {4}.*(?:\n+ {4}.*)*)"
    r"|(?P<prose>^\S.*(?:\n(?![-*] |```| {4}).+)*)",
    re.MULTILINE,
)


def exception_for(python_name: str) -> str:
    """The .NET exception that a program sees in place of this Python one."""
    error = getattr(builtins, python_name, Exception)
    matches = (name for base, name in _EXCEPTIONS.items() if issubclass(error, base))
    return next(matches, "ApplicationException")


class Converter:
    """Converts the texts of one member.

    Args:
        name: The member's name. Lines that start with a call of it list Python's overloads, and are dropped.
        parameters: The C# parameter that each name in backticks refers to.
    """

    def __init__(self, name: str, parameters: Mapping[str, str]) -> None:
        self._call_form = re.compile(rf"`?{re.escape(name)}\(")
        self._parameters = parameters

    def text(self, markdown: str) -> str:
        """One run of sentences."""
        sentences = _SENTENCE_BREAK.split(" ".join(markdown.split()))
        kept = " ".join(sentence for sentence in sentences if not self._is_python_only(sentence))
        return _INLINE.sub(self._inline, escape(kept))

    def blocks(self, markdown: str) -> list[str]:
        """A `<para>`, `<list>` or `<code>` for each block."""
        blocks = []
        introduction = ""  # the sentence that ends in a colon just before this block
        for block in _BLOCK.finditer(markdown):
            if block["prose"]:
                introduction = self._add_prose(block["prose"], blocks)
                continue
            element = self._list(block["list"]) if block["list"] else self._code(block)
            if element and not self._is_python_only(introduction):
                blocks += [f"<para>{self.text(introduction)}</para>", element] if introduction else [element]
            introduction = ""
        return blocks

    def _add_prose(self, prose: str, blocks: list[str]) -> str:
        """Appends a paragraph. A last sentence that introduces a block is returned, to share its fate."""
        lines = [line for line in prose.splitlines() if not self._call_form.match(line)]
        sentences = _SENTENCE_BREAK.split(" ".join(lines))
        introduction = sentences.pop() if sentences[-1].endswith(":") else ""
        if text := self.text(" ".join(sentences)):
            blocks.append(f"<para>{text}</para>")
        return introduction

    def _list(self, markdown: str) -> str:
        texts = [self.text(item) for item in re.split(r"(?m)^[-*] ", markdown)]
        items = "".join(f"<item>{text}</item>" for text in texts if text)
        return f'<list type="bullet">{items}</list>' if items else ""

    def _code(self, block: re.Match[str]) -> str:
        """Formulas are kept, and Python code is not."""
        code = textwrap.dedent(block["fenced"] or block["indented"] or "")
        if block["language"] in ("python", "py", "pycon") or code.startswith(">>>"):
            return ""
        return "" if self._is_python_only(code) else f"<code>\n{escape(code)}\n</code>"

    def _is_python_only(self, text: str) -> bool:
        return bool(_PYTHON_ONLY.search(text) or self._call_form.match(text))

    def _inline(self, found: re.Match[str]) -> str:
        if found["link"]:
            return _INLINE.sub(self._inline, found["link"])
        word = found["code"] or found["word"]
        if word in _KEYWORDS:
            return f'<see langword="{_KEYWORDS[word]}"/>'
        if word.endswith("Error") and hasattr(builtins, word):
            return f'<see cref="System.{exception_for(word)}"/>'
        if found["word"]:
            return "dictionary" if word == "dict" else word
        if word in self._parameters:
            return f'<paramref name="{self._parameters[word]}"/>'
        return f"<c>{word}</c>"
