"""Put conda-forge's Python for Windows into the folder that the argument names."""

import asyncio
import os
import sys

import rattler


async def fetch(folder):
    packages = await rattler.solve(["conda-forge"], ["python 3.12.*"], platforms=["win-64", "noarch"])
    # Those for no particular system, such as pip, would be installed by running the Python that this fetches.
    packages = [package for package in packages if not package.noarch.python]
    await rattler.install(packages, folder, platform=rattler.Platform("win-64"), show_progress=False)


if __name__ == "__main__":
    asyncio.run(fetch(sys.argv[1]))
    os._exit(0)  # rattler's threads can crash a Python that shuts down around them
