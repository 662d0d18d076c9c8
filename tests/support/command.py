"""Calling nelcraft as a user does."""

import json
import sys
from pathlib import Path

from click.testing import CliRunner

from nelcraft.cli.main import cli

REPOSITORY = Path(__file__).resolve().parents[2]
PROGRAM = Path(sys.executable).with_name("nelcraft")


def nelcraft(*words, env=None):
    """Run a command in this process. A traceback fails the test."""
    return CliRunner().invoke(cli, [str(word) for word in words], env=env, catch_exceptions=False)


def nelcraft_json(*words, env=None):
    """Exit status and parsed result."""
    result = nelcraft(*words, "--format", "json", env=env)
    assert result.stdout, result.stderr
    return result.exit_code, json.loads(result.stdout)
