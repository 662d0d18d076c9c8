"""Each fault of a Gym run is named once, with its line."""

import gzip
import json

import pytest

from tests.support.job_logs import AGENT, CLAUDE, GPT, POLICY, RESOURCES, WORKER, codes


def upstream(status, body="{}"):
    return (
        f"🚨 [upstream_request_failed] server=S method=POST url=http://up/v1 status={status}",
        f"Response content: {body}",
    )


def stopped(status):
    return (f"[model_retry_stop url=http://up/v1 status={status} error_msg=no]",)


def retried(status, tries):
    return f"[model_retry url=http://up/v1 status={status} kind=any try={tries} max_tries=1800 error_msg=no]"


@pytest.mark.parametrize(
    ("server", "lines", "code", "words"),
    [
        (CLAUDE, stopped(401), "judge-refused", "HTTP 401"),
        (CLAUDE, upstream(403), "judge-refused", "HTTP 403"),
        (CLAUDE, stopped(429), "judge-quota", "quota"),
        (CLAUDE, upstream(404), "judge-error", "model"),
        (CLAUDE, upstream(400, "thinking is unknown"), "judge-error", "thinking is unknown"),
        (CLAUDE, upstream(429), "judge-throttled", "429"),
        (CLAUDE, ["Hit an exception while making a request (try 3): no route"], "judge-unreachable", "no route"),
        (RESOURCES, ["Rubric scoring failed: Error code: 500 - invalid_api_key"], "judge-refused", "401"),
        (RESOURCES, ["Rubric JSON was truncated, computed partial score: 0.0"], "judge-unparseable", "parsed"),
        (RESOURCES, ["WARNING:x:judge response has no BOXED[A|B|TIE] verdict"], "judge-unparseable", "BOXED"),
        (RESOURCES, ["[gdpval] no reference deliverable for task t1"], "reference-missing", "t1"),
        (AGENT, ["[stirrup-judge_only-missing] t1: nothing cached"], "deliverable-missing", "t1"),
        (POLICY, upstream(404), "policy-error", "404"),
        (POLICY, upstream(500, "no parser"), "policy-error", "no parser"),
    ],
)
def test_the_cause_of_lost_rows_is_named_and_its_symptoms_are_not(running, server, lines, code, words):
    running.server(server, *lines, *lines).server(RESOURCES, "Visual rubric scoring failed: Error code: 500")
    running.fail(range(3)).score(range(3, 10)).client("Rollouts missing from the score: 3 of 10").finish()
    (problem,) = running.check().problems
    assert problem.code == code
    assert words in problem.message
    assert lines[0] in running.line_of(problem)


@pytest.mark.parametrize(
    ("why", "code"),
    [
        ("RuntimeError: GDPval Apptainer container not found at /a.sif.", "sandbox-missing"),
        ("RuntimeError: GDPval requires the Apptainer sandbox", "sandbox-missing"),
        ("RuntimeError: Failed to start Apptainer shell for /a.sif: bad magic", "sandbox-broken"),
        ("KeyError: 'prompt'", "task-failed"),
    ],
)
def test_tasks_that_cannot_start(running, why, code):
    running.fail(range(10), "legitimate", why).client("RuntimeError: None of the 10 produced a result")
    report = running.check()
    assert (report.state, codes(report.problems)) == ("failed", [code])


def test_a_timeout_names_its_setting(running):
    [problem] = running.score(range(5)).fail(range(5, 10), "timeout_exceeded", "per-task timeout").check().problems
    assert "STIRRUP_PER_TASK_TIMEOUT_S" in problem.message


def test_a_failure_in_a_worker_is_named_by_the_end_of_rays_traceback(running):
    cause = "RuntimeError: Failed to start Apptainer shell for /a.sif: bad magic"
    running.fail([0], "legitimate", "RayTaskError(RuntimeError): ray::run()").server(AGENT, '  File "a.py"', cause)
    (problem,) = running.check().problems
    assert problem.code == "sandbox-broken"
    assert cause in running.line_of(problem)


def test_two_causes_are_both_named(running):
    running.server(GPT, *stopped(401)).server(RESOURCES, "Rubric JSON was truncated").fail([0, 1]).finish()
    assert codes(running.check().problems) == ["judge-refused", "judge-unparseable"]


def test_a_refused_key_is_an_error_before_any_row_fails(running):
    assert codes(running.server(GPT, *stopped(401)).check().problems) == ["judge-refused"]


def test_a_line_behind_a_progress_bar_and_another_servers_prefix_is_read(job):
    bar = "\rCollecting rollouts:  10%|█  | 1/10 [00:07<?, ?it/s]"
    report = job.plan().client(f"{bar}({RESOURCES}) ({GPT}) {stopped(401)[0]}").check()
    assert GPT in report.problems[0].message


def test_a_fault_that_was_made_good_is_not_mentioned(running):
    report = running.server(GPT, *upstream(503)).fail([0]).score(range(10)).finish().check()
    assert (report.verdict, report.warnings) == ("HEALTHY", ())


def test_a_member_that_is_shut_out_is_named_though_others_scored_every_row(running):
    running.server(CLAUDE, *stopped(401)).score(range(10), judge="gpt-5.5").finish()
    assert codes(running.check().problems) == ["judge-refused"]


def test_one_lost_row_among_many_is_a_warning_until_the_end(job):
    job.plan(40, 40).start_gym().server(GPT, *upstream(503)).fail([0]).score(range(1, 30))
    report = job.check()
    assert (report.verdict, codes(report.warnings)) == ("HEALTHY", ["judge-error"])
    assert codes(job.score(range(30, 40)).finish().check().problems) == ["judge-error"]


@pytest.mark.parametrize(
    ("server", "line", "code"),
    [
        (GPT, retried(429, 400), "judge-throttled"),
        (GPT, retried(503, 400), "judge-error"),
        (GPT, "[request_retry url=http://up/v1 error=ClientOSError retry=100 elapsed_s=51.0]", "judge-unreachable"),
        (POLICY, "[request_retry url=http://up/v1 error=ClientOSError retry=100 elapsed_s=51.0]", "policy-unreachable"),
    ],
)
def test_endless_retries_are_an_error_though_no_row_fails(running, server, line, code):
    assert codes(running.server(server, line).check().problems) == [code]


def test_long_throttling_that_has_passed_is_not_mentioned(job):
    report = job.plan().start_gym().server(GPT, retried(429, 400)).age(600).score(range(3)).check()
    assert (report.verdict, report.warnings) == ("HEALTHY", ())


def test_failed_rows_are_named_without_logs(job):
    job.plan().fail([4], "transient", "timed out").score([0, 1, 2, 3, 5, 6, 7, 8, 9])
    for log in job.root.rglob("*.log"):
        log.unlink()
    (problem,) = job.check().problems
    assert (problem.code, problem.line) == ("failed-rollouts", 1)
    assert "timed out" in problem.message
    assert "nelcraft check" not in problem.message


def test_a_run_that_ends_with_rows_missing(running):
    assert codes(running.score(range(9)).finish().check().problems) == ["missing-rollouts"]


def test_rows_that_gym_has_given_up(running):
    running.client("- 10 hit max_attempts=3 → not retried").finish()
    assert codes(running.check().problems) == ["attempts-spent"]


def test_lost_votes(running):
    votes = {"per_reference": {"a": {"wins": 2, "reference_elo": 1000}}, "judge_response": {"total_invalid": 2}}
    running.score(range(10), verify_mode="comparison", **votes).finish()
    assert codes(running.check().problems) == ["lost-votes"]


@pytest.mark.parametrize(
    ("features", "code"),
    [
        ({"thought": ""}, "no-reasoning"),
        ({"thought": "<think> </think>"}, "no-reasoning"),
        ({"tool": None}, "no-tool-calls"),
        ({"score": 35}, "judge-score-out-of-range"),
    ],
)
def test_rows_that_gym_scores_without_a_word(running, features, code):
    (problem,) = running.score([0]).score([1, 2], **features).check().problems
    assert (problem.code, problem.line) == (code, 2)


@pytest.mark.parametrize("words", ["failed to copy local file /a.csv", "failed to download http://hub/a.csv"])
def test_a_lost_input_file_spoils_the_run_across_a_resume(running, words):
    running.server(AGENT, f"{WORKER}Warning: {words} -> a.csv: gone").score([0])
    running.resume().start_gym().score(range(1, 10)).finish()
    assert codes(running.check().problems) == ["input-file-lost"]


def test_no_libreoffice_is_an_error_once_there_are_office_files(running, tmp_path):
    running.server(RESOURCES, "apt-get install libreoffice failed (rc=100): offline").score([0])
    assert codes(running.check().warnings) == ["libreoffice-missing"]
    assert codes(running.score([1], reference_files=["ledger.xlsx"]).check().problems) == ["libreoffice-missing"]
    for file in list(tmp_path.rglob("evaluator_rollouts.jsonl")):
        file.with_suffix(".jsonl.gz").write_bytes(gzip.compress(file.read_bytes()))
        file.unlink()
    assert "libreoffice-missing" in codes(running.check().problems)


def test_a_refused_search_is_a_warning(running):
    report = running.server(AGENT, f"{WORKER}│ <error>Tavily exhausted 1 attempt(s)").score([0]).check()
    assert (report.verdict, codes(report.warnings)) == ("HEALTHY", ["search-failed"])


def test_a_full_run_on_a_canarys_plan(job):
    job.plan(tasks=2).start_gym().score([0, 1]).finish()
    assert job.check().verdict == "HEALTHY"
    job.client("Resumed from cache. Found:", "- 0 rows that still need to be run").finish()
    assert codes(job.check().problems) == ["canary-resumed"]
    assert job.append("artifacts/gdpval_job.json", json.dumps({"limit": 2})).check().verdict == "HEALTHY"
