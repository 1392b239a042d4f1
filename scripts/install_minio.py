"""Installs conda-forge's MinIO server into the given folder, for the tests."""

import asyncio
import sys

import rattler


async def install(folder: str) -> None:
    records = await rattler.solve(
        ["conda-forge"], ["minio-server", "minio-client"], virtual_packages=rattler.VirtualPackage.detect()
    )
    await rattler.install(records, folder, show_progress=False)


asyncio.run(install(sys.argv[1]))
