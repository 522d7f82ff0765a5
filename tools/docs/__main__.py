"""Builds the manual as a searchable site with Sphinx. Any warning is an error."""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path

from sphinx.cmd.build import build_main

from tools.docs import reference
from tools.workspace import ROOT

HERE = Path(__file__).parent
# The pages, and the files that they link to. They keep their places, so a link works here as in the checkout.
SOURCES = (
    "CHANGELOG.md",
    "CONTRIBUTING.md",
    "docs/**/*.*",
    "samples/**/README.md",
    "samples/*/*.cs",
    "samples/*/*.py",
    "tools/api/*.tsv",
    "tools/bench/README.md",
    "tools/bench/**/*.py",
)


def gather(folder: Path) -> None:
    """Puts the site's sources in a folder. The front page is the README, with the table of contents added."""
    pages = {Path("index.md"): _read(ROOT / "README.md") + "\n" + _read(HERE / "contents.md.in")}
    pages |= {Path("api", f"{name}.rst"): text for name, text in reference.pages().items()}
    (folder / "api").mkdir()
    for path, text in pages.items():
        (folder / path).write_text(text, encoding="utf-8")
    for pattern in SOURCES:
        for source in ROOT.glob(pattern):
            target = folder / source.relative_to(ROOT)
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(source, target)


def _read(path: Path) -> str:
    return path.read_text(encoding="utf-8")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "site", nargs="?", type=Path, default=ROOT / "build" / "site", help="the folder to write to"
    )
    site = parser.parse_args().site.resolve()
    with tempfile.TemporaryDirectory() as scratch:
        sources = Path(scratch, "sources")
        sources.mkdir()
        gather(sources)
        options = [
            "--fail-on-warning",
            "--quiet",
            "--conf-dir",
            HERE,
            "--doctree-dir",
            Path(scratch, "trees"),
        ]
        status = build_main([str(argument) for argument in (*options, sources, site)])
    if status == 0:
        print(f"Open {(site / 'index.html').as_uri()}")
    return status


if __name__ == "__main__":
    sys.exit(main())
