"""The Markdown's links and anchors lead somewhere, and the source files that it names exist."""

import os
import re
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest

from tests.docs.pages import parse
from tools.workspace import ROOT

SOURCE_FOLDERS = ("bridge", "docs", "dotnet", "samples", "tests", "tools")
SOURCE_SUFFIXES = (".py", ".cs", ".csproj", ".props", ".cuh", ".h", ".tsv", ".md", "/")
# Folders that a build makes.
GENERATED = {"dist/", "dotnet/CntkBridge/obj/generated/"}


def source_paths():
    """Every file and folder of the sources, as /folder/file or /folder/."""
    paths = {f"/{path.name}" for path in ROOT.iterdir() if path.is_file()}
    for top in SOURCE_FOLDERS:
        for folder, children, files in os.walk(ROOT / top):
            children[:] = set(children) - {"bin", "obj", "__pycache__"}
            prefix = f"/{Path(folder).relative_to(ROOT).as_posix()}/"
            paths.update(prefix + file for file in files)
            if files or children:
                paths.add(prefix)
    return paths


PATHS = source_paths()
PAGES = sorted(path[1:] for path in PATHS if path.endswith(".md"))


def inline_tokens(page):
    return [child for token in parse(page) for child in token.children or []]


def anchors(page):
    """The anchors that GitHub gives a page's headings."""
    tokens = parse(page)
    headings = [tokens[i + 1].content for i, token in enumerate(tokens) if token.type == "heading_open"]
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def broken_links(page):
    broken = []
    for token in inline_tokens(page):
        link = token.attrGet("href") or token.attrGet("src")
        if not link or urlsplit(link).scheme:
            continue
        path, _, anchor = unquote(link).partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    return broken


def missing_paths(page):
    """The paths in code spans that no source has. A page may leave out the folders above a path."""
    missing = []
    for token in inline_tokens(page):
        name = token.content
        if token.type != "code_inline" or name in GENERATED or not re.fullmatch(r"\w[\w./-]*", name):
            continue
        top, slash, _ = name.partition("/")
        is_source = name.endswith(SOURCE_SUFFIXES) or (slash and top in SOURCE_FOLDERS)
        if is_source and not any(path.endswith((f"/{name}", f"/{name}/")) for path in PATHS):
            missing.append(name)
    return missing


@pytest.mark.parametrize("page", PAGES)
def test_links_and_anchors_exist(page):
    assert broken_links(ROOT / page) == []


@pytest.mark.parametrize("page", PAGES)
def test_named_source_paths_exist(page):
    assert missing_paths(ROOT / page) == []


def test_mistakes_are_noticed(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# A `title`\n"
        "[good](#a-title) [good](page.md) [bad](#other) [bad](other.md) ![bad](other.svg)\n"
        "`tools/run.py` `cntk_bridge/` `tools/walk` `walking.py`\n"
    )
    assert broken_links(page) == ["#other", "other.md", "other.svg"]
    assert missing_paths(page) == ["tools/walk", "walking.py"]
