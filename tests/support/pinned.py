"""The pinned outside packages, for tests that hold nelcraft against them."""

from uv import find_uv_bin

from nelcraft.base import pins
from nelcraft.machine.environments import cached, run_installer


def gym_source():
    """The files of the Gym wheel. Reading them needs neither its Python nor its dependencies."""
    requirement = f"nemo-gym=={pins.GYM}"
    options = ["--no-deps", "--python-version", "3.13.99", "--target"]
    return cached(
        "gym-source",
        [requirement],
        lambda folder: run_installer(find_uv_bin(), "pip", "install", *options, folder, requirement),
    )
