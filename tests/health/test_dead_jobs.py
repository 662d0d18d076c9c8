"""A job that is dead or stopped is never HEALTHY, and an invocation is checked in one call."""

import json

import pytest

from nelcraft.launcher.local_folder import occupied
from nelcraft.readers.job_folder.status import ExecutionStatus
from nelcraft.readers.nested_errors import innermost_cause
from tests.support.command import nelcraft, nelcraft_json
from tests.support.job_logs import GPT, JobFolder, codes, row


@pytest.mark.parametrize(("minutes", "verdict"), [(1, "HEALTHY"), (20, "TOO_EARLY"), (2 * 24 * 60, "UNHEALTHY")])
def test_without_slurm_only_recent_output_shows_that_a_job_lives(job, minutes, verdict):
    assert job.plan().start_gym().score([0, 1]).age(minutes * 60).check().verdict == verdict


def test_a_complete_run_stays_healthy_however_old(job):
    assert job.plan().start_gym().score(range(10)).age(10**7).check().verdict == "HEALTHY"


def test_a_successor_that_never_came(job):
    job.plan().start_gym().score([0]).log("slurm", "*** JOB 98 ON n1 CANCELLED AT 12:00 DUE TO TIME LIMIT ***")
    assert codes(job.age(10**6).check().problems) == ["job-stalled"]


@pytest.mark.parametrize("last_words", ["KeyboardInterrupt", "Terminated", "Killed"])
def test_a_log_that_ends_in_a_signal(job, last_words):
    assert codes(job.plan().start_gym().score([0]).client(last_words).check().problems) == ["job-cancelled"]


def test_a_job_that_slurm_is_still_ending_for_its_walltime_has_no_dead_server(job):
    ending = (
        "*** JOB 98 ON n1 CANCELLED AT 12:00 DUE TO TIME LIMIT ***",
        "srun: error: n1: task 0: Exited with exit code 143",
    )
    report = job.plan().start_gym().score([0]).log("slurm", *ending).check(ExecutionStatus(state="running"))
    assert (report.state, report.problems) == ("resuming", ())


def test_a_suspended_job(job):
    report = job.plan().start_gym().score([0]).check(ExecutionStatus(state="pending", detail="SUSPENDED"))
    assert (report.verdict, report.evidence[-1].detail) == ("TOO_EARLY", "the job is on hold (SUSPENDED)")


def test_a_job_on_this_machine_lives_while_it_holds_its_lock(job):
    job.plan().start_gym().score([0])
    with occupied(job.root):
        assert nelcraft_json("check", job.root)[1]["state"] == "running"
    status, report = nelcraft_json("check", job.root)
    assert (status, report["state_detail"]) == (1, "killed")


def test_an_invocation_gets_the_worst_verdict_of_its_jobs(tmp_path):
    JobFolder(tmp_path).plan().start_gym().score(range(10)).finish().root.rename(tmp_path / "nemo_gym.1")
    JobFolder(tmp_path).plan().start_gym().score([0]).server(GPT, "[model_retry_stop url=u status=401 error_msg=]")
    status, report = nelcraft_json("check", tmp_path)
    assert (status, report["rows"]["done"], report["rows"]["planned"]) == (1, 11, 20)
    assert [each["verdict"] for each in report["jobs"]] == ["UNHEALTHY", "HEALTHY"]
    assert report["problems"][0]["message"].startswith("nemo_gym.0: the judge refused the key")
    assert nelcraft("check", tmp_path).stdout.startswith("UNHEALTHY: 1 of 2 jobs are healthy")


CAUSE = "This model's maximum context length is 4096 tokens"


def wrapped(body, *servers):
    for server in servers:
        body = json.dumps(f"Hit an exception in SimpleServer___{server} calling an inner server: {body.encode()!r}")
    return body


@pytest.mark.parametrize(
    "body",
    [
        wrapped(json.dumps({"error": {"message": CAUSE, "code": 400}}), "policy_model", "agent", "environment"),
        wrapped(json.dumps({"detail": CAUSE}), "policy_model"),
        wrapped(CAUSE, "policy_model", "agent"),
        json.dumps({"detail": f"Error code: 400 - {{'error': {{'message': {CAUSE!r}, 'param': None}}}}"}),
    ],
)
def test_a_failed_row_is_explained_by_its_innermost_cause(job, body):
    failure = row(0) | {
        "_ng_failure_class": "agent_run_error",
        "_ng_failure_message": "500, message='Internal Server Error'",
        "_ng_failure_response_body": body,
    }
    job.plan(1, 1).start_gym().append("artifacts/evaluator_rollouts_failures.jsonl", json.dumps(failure)).finish()
    [problem] = job.check().problems
    assert CAUSE in problem.message
    assert "Hit an exception" not in problem.message


def test_a_plain_error_stays_as_it_is():
    assert innermost_cause("KeyError: 'message'") == "KeyError: 'message'"
    assert innermost_cause(f"Error code: 500 - {wrapped('no GPU', 'judge')}") == "Error code: 500: no GPU"
