"""`python -m tools.workspace.conda FOLDER PACKAGE` installs from conda-forge where there is no micromamba."""

import asyncio
import sys

import rattler


async def install(folder: str, package: str) -> None:
    records = await rattler.solve(
        ["conda-forge"], [package], virtual_packages=rattler.VirtualPackage.detect()
    )
    await rattler.install(records, folder)


if __name__ == "__main__":
    asyncio.run(install(*sys.argv[1:]))
