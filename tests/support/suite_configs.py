"""Configs made by `nelcraft new suite`."""

from tests.support.command import nelcraft
from tests.support.configs import SITE


def try_suite(folder, *options, site=SITE):
    return nelcraft("new", "suite", "--site", site, "--output", folder / "suite.yaml", *options)


def new_suite(folder, *options):
    result = try_suite(folder, *options)
    assert result.exit_code == 0, result.output
    return folder / "suite.yaml"
