"""Programs from conda-forge, in folders of the checkout."""

import subprocess
from pathlib import Path

from . import ROOT, find_program, say, venv


def install(python: Path, package: str, folder: Path) -> None:
    """Installs a package. A failure is printed and not raised, so the caller must check for the program."""
    say(f"Installing {package} from conda-forge into {folder}")
    if micromamba := find_program("micromamba"):
        options = ["--yes", "--quiet", "-p", folder, "-c", "conda-forge"]
        subprocess.run([micromamba, "create", *options, package], cwd=ROOT)
    else:
        venv.install(python, "py-rattler")
        subprocess.run([python, "-m", "tools.workspace.conda", folder, package], cwd=ROOT)


def mono(python: Path) -> Path | None:
    """The prefix of a mono that has the reference assemblies of .NET Framework 4.6.1."""
    own = ROOT / ".mono"
    prefixes = [own]
    if on_path := find_program("mono"):
        prefixes.append(on_path.resolve().parents[1])

    def find() -> Path | None:
        return next((prefix for prefix in prefixes if (prefix / "lib" / "mono" / "4.6.1-api").is_dir()), None)

    if not find():
        install(python, "mono=6", own)
    return find()
