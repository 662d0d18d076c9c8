"""The tutorial's commands, as written, on the real models."""

import os
import re
import subprocess

import pytest

from examples.demo.downloads import fetch_all
from tests.support.command import PROGRAM, REPOSITORY
from tests.support.loopback import on_loopback
from tests.support.real_models import HEAVY, ORIGINAL, gguf_file

pytestmark = pytest.mark.live


def test_the_tutorial_ends_with_a_verdict(tmp_path):
    models = tmp_path / "build" / "demo" / "models"
    models.mkdir(parents=True)
    for precision in (ORIGINAL, HEAVY):
        (models / f"{precision}.gguf").symlink_to(gguf_file(precision))
    fetch_all()
    (tmp_path / "examples").symlink_to(REPOSITORY / "examples")
    environment = os.environ | {"PATH": f"{PROGRAM.parent}{os.pathsep}{os.environ['PATH']}"}

    def run(command):
        done = subprocess.run(
            on_loopback("bash", "-c", command), cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        print(done.stdout, done.stderr)
        return done

    page = (REPOSITORY / "docs" / "tutorial.md").read_text()
    planned, launched, compared = map(run, re.findall(r"```sh\n(.*?)```", page, re.DOTALL))
    assert planned.returncode == launched.returncode == 0
    assert planned.stdout in page
    assert (compared.stdout.partition(".")[0], compared.returncode) in {("PASS", 0), ("FAIL", 1), ("INCONCLUSIVE", 3)}
    assert "paired" in compared.stdout
