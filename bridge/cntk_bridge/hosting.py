"""Python as the host: loads a .NET assembly that was built against CntkBridge, and shares objects with it."""

import importlib
import os
from pathlib import Path


def load(path: str | os.PathLike[str]) -> None:
    """Make the namespaces of an assembly importable. `CntkBridge.dll` must be in the same folder.

    This package's objects are then passed to its methods as they are, and CNTK objects in its results
    are this package's objects. It starts the newest installed .NET unless pythonnet has started another.
    """
    assembly = Path(path).absolute()
    bridge = assembly.with_name("CntkBridge.dll")
    for file in assembly, bridge:
        if not file.is_file():
            raise FileNotFoundError(f"There is no assembly {file}.")
    try:
        pythonnet = importlib.import_module("pythonnet")
    except ModuleNotFoundError as error:
        raise ImportError("Loading a .NET assembly needs pythonnet. Install cntk-bridge[dotnet].") from error
    if pythonnet.get_runtime_info() is None:
        pythonnet.load(os.environ.get("PYTHONNET_RUNTIME", "coreclr"))
    clr = importlib.import_module("clr")
    clr.AddReference(str(bridge))
    importlib.import_module("CNTK.Bridge").PythonHost.ShareObjects()
    clr.AddReference(str(assembly))
