"""Reads the manual's Markdown."""

from markdown_it import MarkdownIt


def parse(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def code(page, label):
    """The code blocks whose opening fence has this label, joined in their order."""
    blocks = [token.content for token in parse(page) if token.type == "fence" and token.info == label]
    assert blocks, f"{page} has no code block that is labelled '{label}'."
    return "\n".join(blocks)
