"""A study on this machine with the real Gym's agent and graders. The models and the judge are scripted."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from nelcraft.machine import toolchain
from tests.support.command import REPOSITORY
from tests.support.loopback import on_loopback

pytestmark = pytest.mark.live


def test_gyms_requests_get_seeds_typed_failures_and_stored_replies(tmp_path):
    toolchain.gym()
    driver = on_loopback(sys.executable, Path(__file__).with_name("gym_study.py"))
    variables = os.environ | {"PYTHONPATH": str(REPOSITORY), "HF_HUB_OFFLINE": "1"}
    done = subprocess.run(driver, cwd=tmp_path, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
