"""Building nelcraft and installing it outside the checkout."""

import subprocess

from uv import find_uv_bin

from tests.support.command import REPOSITORY


def uv(*words):
    subprocess.run([find_uv_bin(), "--quiet", *words], check=True)


def build_wheel(folder, source=REPOSITORY):
    uv("build", "--wheel", "--out-dir", folder / "dist", source)
    [wheel] = (folder / "dist").glob("*.whl")
    return wheel


def install_into(venv, requirement, python, *options):
    """The installed `nelcraft` program."""
    uv("venv", "--no-project", "--python", python, venv)
    uv("pip", "install", "--python", venv, *options, requirement)
    return venv / "bin" / "nelcraft"
