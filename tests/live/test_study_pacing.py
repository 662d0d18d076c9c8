"""A study on this machine pauses a real Gym job that is ahead, and lets it go on. The models are scripted."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from examples.demo.downloads import fetch_all
from tests.support.command import PROGRAM, REPOSITORY, nelcraft_json
from tests.support.loopback import on_loopback

pytestmark = pytest.mark.live
TASKS = 1600


def test_a_candidate_waits_at_a_look_until_the_baseline_arrives(tmp_path, monkeypatch):
    fetch_all()
    monkeypatch.chdir(tmp_path)
    driver = on_loopback(sys.executable, Path(__file__).with_name("hold_the_baseline.py"), PROGRAM, TASKS)
    done = subprocess.run(driver, env=os.environ | {"PYTHONPATH": str(REPOSITORY)}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    at_rest, in_the_end = map(int, done.stdout.split())
    assert TASKS / 16 <= at_rest < in_the_end
    assert at_rest < TASKS / 2
    _, compared = nelcraft_json("compare", "study.yaml")
    assert [each["verdict"] for each in compared["candidates"]] == ["PASS"]
