"""`python -m tools.csharp FOLDER` writes what the assembly's build needs. Its project file runs this."""

import sys
from importlib import metadata
from pathlib import Path

from .classes import print_file
from .surface import select


def main(folder: Path) -> None:
    types = select()
    files = {
        f"{name}.cs": print_file(type_, types).encode() for name, type_ in types.items() if "." not in name
    }
    wheel = {file.name: file for file in metadata.files("pythonnet") or []}
    files["Python.Runtime.dll"] = wheel["Python.Runtime.dll"].read_binary()
    files["pythonnet-LICENSE.txt"] = wheel["LICENSE"].read_binary()

    folder.mkdir(parents=True, exist_ok=True)
    for stale in folder.glob("*.cs"):
        if stale.name not in files:
            stale.unlink()
    # An unchanged file keeps its date, so that most edits to the Python package recompile nothing.
    for name, contents in files.items():
        path = folder / name
        if not path.exists() or path.read_bytes() != contents:
            path.write_bytes(contents)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
