"""The template's own install step, in real bash."""

import shutil
import subprocess

import pytest

from nelcraft.base.locations import SKILL
from nelcraft.config.yaml_file import load_yaml

pytestmark = pytest.mark.skipif(not shutil.which("flock"), reason="jobs run on Linux, which has flock")
PRE_CMD = load_yaml(SKILL / "recipes/examples/gym.yaml")["evaluation"]["pre_cmd"]


def job(folder, build):
    functions = PRE_CMD[: PRE_CMD.index("python_range=")]
    script = f'{functions}\nbuild() {{ echo >>builds; {build}; }}\ninstall_once "$PWD/gym" build && ls gym'
    return subprocess.Popen(
        ["bash", "-c", script], cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )


def test_jobs_that_start_together_install_once_and_all_wait_for_it(tmp_path):
    jobs = [job(tmp_path, 'mkdir "$1" && sleep 0.3 && touch "$1/whole"') for _ in range(3)]
    assert [started.communicate()[0] for started in jobs] == ["whole\n"] * 3
    assert (tmp_path / "builds").read_text() == "\n"


def test_a_failed_install_stops_the_job_and_the_next_one_starts_afresh(tmp_path):
    failed = job(tmp_path, 'mkdir "$1" && touch "$1/half" && false')
    assert "Job setup failed: could not install" in failed.communicate()[0]
    assert failed.returncode == 1
    assert job(tmp_path, 'mkdir "$1" && touch "$1/whole"').communicate()[0] == "whole\n"
