import pytest

from tests.support.command import nelcraft
from tests.support.job_logs import JobFolder

ID = "0123456789abcdef"


@pytest.mark.parametrize(
    ("invocation", "ran_here", "advice"),
    [
        (f"20260301_120000-{ID}", False, f"resume the run with `nel resume {ID}`"),
        (f"20260301_120000-{ID}", True, "resume the run by repeating its `nelcraft launch` command"),
        ("a-copy", False, "`nel ls runs` lists it"),
    ],
)
def test_the_advice_to_resume_fits_how_the_job_was_started(tmp_path, invocation, ran_here, advice):
    job = JobFolder(tmp_path / invocation).plan(3, 3).start_gym().score([0]).append(".exit_status", "130")
    if ran_here:
        job.append(".lock")
    assert [advice in nelcraft(command, job.root).stdout for command in ("score", "check")] == [True, True]


def test_check_gives_the_command_that_asks_slurm(tmp_path):
    job = JobFolder(tmp_path / f"20260301_120000-{ID}").plan(3, 3).start_gym().score([0])
    assert f"`nelcraft check {ID}`" in nelcraft("check", job.root).stdout
