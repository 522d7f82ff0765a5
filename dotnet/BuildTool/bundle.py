"""Makes a folder with a Python and cntk-bridge that runs on another machine, from any place and read-only.

usage: bundle.py WHEEL RUNTIME EXTRAS CHANNEL FOLDER

The Python is conda-forge's, which is relocatable. It has this interpreter's minor version, so that the
bytecode can be compiled here. The script first installs the tools that fetch for another system, and then
runs again among them.
"""

import asyncio
import hashlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

TOOLS = ["py-rattler>=0.30,<0.31", "uv>=0.9"]
VERSION = "{}.{}".format(*sys.version_info)
# The engine uses none of these, or the system has them. A second OpenSSL would get in the way of .NET's.
UNUSED_PACKAGES = (
    *("_openmp", "ca-certificates", "icu", "ld_impl", "libedit", "libgcc", "libgomp", "libnsl", "libsqlite"),
    *("libstdcxx", "libxcrypt", "ncurses", "openssl", "readline", "tk", "tzdata", "ucrt", "vcomp"),
)
UNUSED_FILES = shutil.ignore_patterns(
    *("__pycache__", "test", "tests", "site-packages", "config-3*", "ensurepip", "idlelib", "pydoc_data"),
    *("lib2to3", "tkinter", "turtledemo", "_test*", "_ssl.*", "_hashlib.*", "*.pdb"),
)


class Target(NamedTuple):
    conda_platform: str
    uv_platform: str
    oldest_system: tuple[str, str]  # conda's virtual package and its version


TARGETS = {
    "win-x64": Target("win-64", "x86_64-pc-windows-msvc", ("__win", "10")),
    "linux-x64": Target("linux-64", "x86_64-manylinux_2_28", ("__glibc", "2.28")),
    "linux-arm64": Target("linux-aarch64", "aarch64-manylinux_2_28", ("__glibc", "2.28")),
}


async def fetch_python(target: Target, channel: str, prefix: Path) -> None:
    import rattler

    system = [
        rattler.GenericVirtualPackage(
            rattler.PackageName(name), rattler.Version(number), rattler.BuildString("0")
        )
        for name, number in (target.oldest_system, ("__unix", "0"))
    ]
    platforms = [target.conda_platform, "noarch"]
    # The build's name tells the usual Python from the free-threaded one.
    build = f"*_cp{VERSION.replace('.', '')}" if sys.version_info >= (3, 13) else "*_cpython"
    wanted = [f"python {VERSION}.* {build}"]
    if sys.version_info >= (3, 15) and target.conda_platform != "win-64":
        wanted.append("libpython")  # which Python no longer brings along
    records = await rattler.solve([channel], wanted, platforms=platforms, virtual_packages=system)
    used = [record for record in records if not record.name.normalized.startswith(UNUSED_PACKAGES)]
    platform = rattler.Subdir(target.conda_platform)
    await rattler.install(used, prefix, platform=platform, execute_link_scripts=False, show_progress=False)


def copy_for_windows(prefix: Path, folder: Path) -> tuple[str, list[str]]:
    """Returns the library and the module search path, relative to the folder."""
    for name in ("Lib", "DLLs"):
        shutil.copytree(prefix / name, folder / name, ignore=UNUSED_FILES)
    for file in [prefix / "python.exe", *prefix.glob("*.dll"), *prefix.glob("Library/bin/*.dll")]:
        shutil.copy(file, folder)
    return f"python{VERSION.replace('.', '')}.dll", ["Lib", "DLLs", "Lib/site-packages"]


def copy_for_linux(prefix: Path, folder: Path) -> tuple[str, list[str]]:
    """As `copy_for_windows`. Links may not survive a copy, so a library has only the name that loads it."""
    modules = f"lib/python{VERSION}"
    shutil.copytree(prefix / modules, folder / modules, ignore=UNUSED_FILES)
    libraries = list(prefix.glob("lib/*.so.*"))
    linked = {file.resolve().name for file in libraries if file.is_symlink()}
    for file in libraries:
        if file.name not in linked:
            shutil.copy(file, folder / "lib")
    return f"lib/libpython{VERSION}.so.1.0", [modules, f"{modules}/lib-dynload", f"{modules}/site-packages"]


def copy_licenses(prefix: Path, folder: Path) -> None:
    for path in prefix.glob("conda-meta/*.json"):
        record = json.loads(path.read_bytes())
        if (texts := Path(record["extracted_package_dir"], "info", "licenses")).is_dir():
            shutil.copytree(texts, folder / "licenses" / record["name"])


def install_packages(requirement: str, target: Target, packages: Path) -> None:
    where = ["--target", packages, "--python", sys.executable, "--python-platform", target.uv_platform]
    options = ["--quiet", "--only-binary", ":all:", "--link-mode", "copy", "--refresh-package", "cntk-bridge"]
    subprocess.run(
        [sys.executable, "-I", "-m", "uv", "pip", "install", *options, *where, requirement], check=True
    )
    for unused in [packages / "bin", packages / "onnx/backend/test", *packages.glob("*/**/tests")]:
        shutil.rmtree(unused, ignore_errors=True)
    (packages / ".lock").unlink(missing_ok=True)


def build(requirement: str, runtime: str, channel: str, folder: Path, stamp: str) -> None:
    target = TARGETS[runtime]
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        prefix = Path(scratch)
        try:
            asyncio.run(fetch_python(target, channel, prefix))
        except Exception as error:  # rattler's exceptions have no other common base
            sys.exit(
                f"cntk-bridge: Python {VERSION} for {runtime} could not be fetched from {channel}: {error}"
            )
        library, search_path = (copy_for_windows if runtime == "win-x64" else copy_for_linux)(prefix, folder)
        copy_licenses(prefix, folder)
    install_packages(requirement, target, folder / search_path[-1])
    # Copying changes the files' dates, which bytecode of the usual kind would then no longer match.
    options = ["-qq", "-f", "-j", "0", "--invalidation-mode", "unchecked-hash", "-s", folder.parent]
    subprocess.run([sys.executable, "-I", "-W", "ignore", "-m", "compileall", *options, folder], check=True)
    # With this file, Python ignores PYTHONHOME, PYTHONPATH, the registry and the user's packages.
    (folder / "python._pth").write_text("\n".join(search_path), newline="\n")
    (folder / "manifest").write_text(f"{runtime}\n{library}\n{stamp}", newline="\n")


def run_among_tools() -> None:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as tools:
        python = Path(tools, "Scripts/python.exe" if sys.platform == "win32" else "bin/python")
        subprocess.run([sys.executable, "-I", "-m", "venv", tools], check=True)
        options = [
            "--quiet",
            "--disable-pip-version-check",
            "--no-input",
            "--no-compile",
            "--only-binary",
            ":all:",
        ]
        subprocess.run([python, "-I", "-m", "pip", "install", *options, *TOOLS], check=True)
        settings = os.environ | {"CNTK_BRIDGE_HAS_TOOLS": "1"}
        sys.exit(subprocess.run([python, "-I", "-X", "utf8", *sys.argv], env=settings).returncode)


def main(wheel: str, runtime: str, extras: str, channel: str, output: str) -> None:
    if runtime not in TARGETS:
        sys.exit(f"cntk-bridge: Python can be bundled for {', '.join(TARGETS)}, but not for '{runtime}'.")
    folder = Path(output).absolute()
    stamp = hashlib.sha256(Path(wheel).read_bytes() + f"{runtime} {extras} {VERSION}".encode()).hexdigest()
    if "CNTK_BRIDGE_HAS_TOOLS" in os.environ:
        build(f"cntk-bridge[{extras}] @ {Path(wheel).resolve().as_uri()}", runtime, channel, folder, stamp)
    elif not ((folder / "manifest").exists() and (folder / "manifest").read_text().endswith(stamp)):
        print(f"cntk-bridge: bundling Python {VERSION} for {runtime}", flush=True)
        if folder.exists():
            shutil.rmtree(folder)
        run_among_tools()


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except subprocess.CalledProcessError:
        sys.exit("cntk-bridge: Python could not be bundled, for the reason above.")
