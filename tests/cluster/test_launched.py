"""Turning what the user typed into jobs, without a cluster."""

import json
import subprocess
import sys

import pytest

from nelcraft.base.errors import NelcraftError
from nelcraft.launcher.launched import jobs_by_id, local_copy
from nelcraft.launcher.slurm import chains
from nelcraft.launcher.ssh import Login
from tests.support.command import nelcraft


def slurm_record(job_id, slurm_id, host="login"):
    data = {"slurm_job_id": slurm_id, "remote_rundir_path": f"/runs/{job_id}", "hostname": host, "username": "me"}
    return json.dumps({"job_id": job_id, "executor": "slurm", "data": data})


@pytest.fixture(autouse=True)
def database(tmp_path, monkeypatch):
    local = {"job_id": "10ca100000000000.0", "executor": "local", "data": {"output_dir": str(tmp_path / "job.0")}}
    lines = [
        slurm_record("abcd000000000001.0", "10"),
        slurm_record("abcd000000000001.1", "11"),
        '{"job_id": "torn',
        "[]",
        slurm_record("abce000000000002.0", "20"),
        slurm_record("abce000000000002.0", "25"),  # as `nel resume` records it
        slurm_record("bad0000000000000.0", "30", host="-oProxyCommand=true"),
        json.dumps(local),
    ]
    path = tmp_path / "exec.v1.jsonl"
    path.write_text("\n".join(lines))
    monkeypatch.setenv("NEMO_EVALUATOR_EXEC_DB_FILE", str(path))
    monkeypatch.chdir(tmp_path)
    return path


@pytest.mark.parametrize(
    ("typed", "slurm_ids"),
    [("abcd000000000001", ["10", "11"]), ("abcd", ["10", "11"]), (" ABCD.1\r", ["11"]), ("abce", ["25"])],
)
def test_an_id_or_its_beginning_names_the_jobs(typed, slurm_ids):
    jobs = jobs_by_id(typed)
    assert [job.slurm_id for job in jobs] == slurm_ids
    assert {job.login for job in jobs} == {Login("me", "login")}


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ("abc", "is the start of 2 ids"),
        ("abcd.7", "that run has abcd000000000001.0, abcd000000000001.1"),
        ("ffff", "neither a path here nor"),
        ("bad0", "neither a path here nor"),
        ("results/run.jsonl", "does not exist"),
        ("", "does not exist"),
        ("x" * 5000, "does not exist"),
    ],
)
def test_what_names_no_run_is_refused(typed, message):
    with pytest.raises(NelcraftError, match=message):
        local_copy(typed)
    result = nelcraft("stop", typed)
    assert result.exit_code == 2
    assert message in result.stderr


def test_a_machine_that_never_launched_says_where_it_looked(database):
    database.unlink()
    with pytest.raises(NelcraftError, match=database.name):
        local_copy("abcd")


def test_a_path_wins_over_an_id(tmp_path):
    (tmp_path / "abcd").mkdir()
    assert local_copy("abcd").resolve() == tmp_path / "abcd"
    assert chains("abcd") == []


def test_a_run_of_the_local_executor_is_read_in_place_and_has_no_chain(tmp_path):
    assert local_copy("10ca1") == tmp_path / "job.0"
    assert "is not a Slurm run" in nelcraft("stop", "10ca1").stderr


def test_a_local_path_costs_no_heavy_imports():
    code = (
        "import sys; from nelcraft.launcher.launched import local_copy; local_copy('.');"
        "watched = ('nelcraft.launcher.', 'nelcraft.config', 'filelock');"
        "print(*(name for name in sys.modules if name.startswith(watched)))"
    )
    imported = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert sorted(imported) == ["nelcraft.launcher.launched", "nelcraft.launcher.ssh"]
