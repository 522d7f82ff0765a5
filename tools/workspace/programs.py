"""Programs from conda-forge, in folders of the checkout."""

import shutil
import subprocess
from pathlib import Path

from . import ROOT, say, venv


def install(python: Path, package: str, folder: Path) -> None:
    """Says why if it fails, and leaves it to the caller to notice."""
    say(f"Installing {package} from conda-forge into {folder}")
    if micromamba := shutil.which("micromamba"):
        subprocess.run([micromamba, "create", "--yes", "--quiet", "-p", folder, "-c", "conda-forge", package])
    else:
        venv.install(python, "py-rattler")
        subprocess.run([python, "-m", "tools.workspace.conda", folder, package], cwd=ROOT)


def mono(python: Path) -> Path | None:
    """The prefix of a mono that has the reference assemblies of .NET Framework 4.6.1."""
    own = ROOT / ".mono"
    prefixes = [own, *(Path(found).resolve().parents[1] for found in [shutil.which("mono")] if found)]

    def find() -> Path | None:
        return next((prefix for prefix in prefixes if (prefix / "lib" / "mono" / "4.6.1-api").is_dir()), None)

    if not find():
        install(python, "mono=6", own)
    return find()
