"""Lint the given configs, or else the skill's templates and recipes. Takes the options of `nelcraft lint`."""

import sys

from nelcraft.base.locations import SKILL
from nelcraft.cli.main import cli

if __name__ == "__main__":
    cli(["lint", *(sys.argv[1:] or ["--template", "--strict", str(SKILL)])], prog_name="nelcraft")
