"""`python -m tools.workspace.conda FOLDER PLATFORM PACKAGE...` stands in for micromamba.

An empty PLATFORM is this machine's.
"""

import asyncio
import sys

import rattler


async def install(folder: str, platform: str, *packages: str) -> None:
    subdir = rattler.Subdir(platform) if platform else rattler.Subdir.current()
    system = [package.into_generic() for package in rattler.VirtualPackage.detect()]
    if platform.startswith("win"):
        windows = rattler.PackageName("__win"), rattler.Version("10"), rattler.BuildString("0")
        system = [rattler.GenericVirtualPackage(*windows)]
    records = await rattler.solve(
        ["conda-forge"], packages, platforms=[subdir, "noarch"], virtual_packages=system
    )
    await rattler.install(records, folder, platform=subdir)


if __name__ == "__main__":
    asyncio.run(install(*sys.argv[1:]))
