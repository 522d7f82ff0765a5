import importlib
import os

import pytest

from cntk_bridge import hosting


@pytest.fixture(scope="session")
def hosted(sdk, build):
    """The class Hosted of dotnet/Checks, loaded into this process."""
    os.environ["DOTNET_ROOT"] = sdk.environment["DOTNET_ROOT"]
    hosting.load(os.environ.get("CHECKS_ASSEMBLY") or build("Checks"))
    return importlib.import_module("Checks").Hosted
