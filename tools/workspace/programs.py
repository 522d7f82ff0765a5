"""Programs from conda-forge, in folders of the checkout."""

import subprocess
from pathlib import Path

from . import ROOT, find_program, say, venv


def install(python: Path, folder: Path, *packages: str, platform: str | None = None) -> None:
    """Installs packages. A failure is printed and not raised, so the caller must check for the program."""
    say(f"Installing {' '.join(packages)} from conda-forge into {folder}")
    if micromamba := find_program("micromamba"):
        options = ["--yes", "--quiet", "-p", folder, "-c", "conda-forge"]
        system = ["--platform", platform] if platform else []
        subprocess.run([micromamba, "create", *options, *system, *packages], cwd=ROOT)
    else:
        venv.install(python, "py-rattler>=0.30,<0.31")
        subprocess.run([python, "-m", "tools.workspace.conda", folder, platform or "", *packages], cwd=ROOT)


def mono(python: Path) -> Path | None:
    """The prefix of a mono that has the reference assemblies of .NET Framework 4.6.1."""
    own = ROOT / ".mono"
    prefixes = [own]
    if on_path := find_program("mono"):
        prefixes.append(on_path.resolve().parents[1])

    def find() -> Path | None:
        return next((prefix for prefix in prefixes if (prefix / "lib" / "mono" / "4.6.1-api").is_dir()), None)

    if not find():
        install(python, own, "mono=6")
    return find()
