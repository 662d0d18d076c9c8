"""Run by the Python of py-rattler's environment: install packages from conda-forge into a folder.

Usage: conda_forge_script.py FOLDER DOWNLOADS SPEC...
"""

import asyncio
import sys
from pathlib import Path

from rattler import Gateway, VirtualPackage, install, solve


async def main(folder: str, downloads: str, *specs: str) -> None:
    gateway = Gateway(cache_dir=Path(downloads, "index"))
    records = await solve(["conda-forge"], specs, gateway=gateway, virtual_packages=VirtualPackage.detect())
    await install(records, folder, cache_dir=Path(downloads, "packages"), show_progress=False)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
