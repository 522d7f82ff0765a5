"""Prints this interpreter's executable and shared library if it can be embedded.

It then fails, saying why, unless it also has the right cntk-bridge. The assembly pipes this script to each
candidate. It runs at every start, so it imports little, and old Pythons must be able to parse it.
"""

import os
import sys

# An embedded interpreter does not search the working directory.
sys.path[:] = filter(None, sys.path)
needed, newest_minor, processor = os.environ["CNTK_BRIDGE_SCRIPT_ARGUMENTS"].split("\n")
if not (3, 11) <= sys.version_info[:2] <= (3, int(newest_minor)):
    sys.exit("it is Python {}.{}".format(*sys.version_info))
if sys.maxsize < 2**32:
    sys.exit("it is a 32-bit Python")
if "free-threading" in sys.version:
    sys.exit("it is a free-threaded Python, which pythonnet cannot embed")
if "windowsapps" in sys.base_prefix.lower().split("\\"):
    sys.exit("it is the Microsoft Store's Python, whose library other programs may not load")

import sysconfig
from importlib.machinery import PathFinder


def own_processor() -> str:
    """In .NET's words. Windows and macOS on Arm also run x64 programs, but one process cannot mix the two."""
    name = sysconfig.get_platform() if sys.platform == "win32" else os.uname().machine
    return {"win-amd64": "x64", "x86_64": "x64", "win-arm64": "arm64", "aarch64": "arm64"}.get(name, name)


def installed_version() -> str:
    spec = PathFinder.find_spec("cntk_bridge")
    if spec is None or spec.origin is None:
        sys.exit("it does not have cntk-bridge")
    names = {}
    with open(os.path.join(os.path.dirname(spec.origin), "version.py"), encoding="utf-8") as source:
        exec(source.read(), names)
    return names["__version__"]


def library() -> str:
    # Py_ENABLE_SHARED is no guide: conda's Python claims to be static and ships a library all the same.
    if sys.platform == "win32":
        paths = [os.path.join(sys.base_prefix, "python{}{}.dll".format(*sys.version_info))]
    else:
        settings = sysconfig.get_config_vars("LDVERSION", "LIBDIR", "MULTIARCH")
        version, folder, architecture = (setting or "" for setting in settings)
        paths = [
            os.path.join(place, f"libpython{version}{suffix}")
            for place in (os.path.join(sys.base_prefix, "lib"), folder, os.path.join(folder, architecture))
            for suffix in (".so.1.0", ".so", ".dylib")
        ]
    for path in paths:
        if os.path.exists(path):
            return path
    sys.exit(f"it has no shared library {paths[0]} (install Debian's libpython3-dev, or conda's libpython)")


if processor in ("x64", "arm64") and own_processor() != processor:
    sys.exit(f"it is for {own_processor()}, and this process is {processor}")
print(sys.executable, library(), sep="\n")
installed = installed_version()
if installed != needed:
    sys.exit(f"it has cntk-bridge {installed}, and this assembly needs {needed}")
