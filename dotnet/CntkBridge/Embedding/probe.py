"""Prints this interpreter's executable and shared library, or exits saying why it cannot be embedded.

The assembly pipes this script to each candidate, with the version of cntk-bridge that it needs as the
argument. It runs at every start, so it imports little, and old Pythons must be able to parse it.
"""

import os
import sys

if sys.version_info < (3, 11):
    sys.exit("it is Python {}.{}".format(*sys.version_info))

import sysconfig
from importlib.machinery import PathFinder


def installed_version() -> str:
    # An embedded interpreter does not search the working directory.
    spec = PathFinder.find_spec("cntk_bridge", [folder for folder in sys.path if folder])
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
        version, folder, architecture = sysconfig.get_config_vars("LDVERSION", "LIBDIR", "MULTIARCH")
        paths = [
            os.path.join(place, f"libpython{version}{suffix}")
            for place in (os.path.join(sys.base_prefix, "lib"), folder, os.path.join(folder, architecture))
            for suffix in (".so.1.0", ".so", ".dylib")
        ]
    for path in paths:
        if os.path.exists(path):
            return path
    sys.exit(f"it has no shared library {paths[0]} (on Debian and Ubuntu, install libpython3-dev)")


installed = installed_version()
if installed != sys.argv[1]:
    sys.exit(f"it has cntk-bridge {installed}, and this assembly needs {sys.argv[1]}")
print(sys.executable, library(), sep="\n")
