"""Gym passes every failure on as a 500, and `check` finds what lies behind it."""

import json

import pytest

from nelcraft.readers.nested_errors import innermost_cause, short_cause
from tests.support.command import nelcraft
from tests.support.job_logs import AGENT, RESOURCES, codes, row

ROWS, FAILURES = "artifacts/evaluator_rollouts.jsonl", "artifacts/evaluator_rollouts_failures.jsonl"
ONLY_500 = "ClientResponseError: 500, message='Internal Server Error', url='http://127.0.0.1:1/verify'"
REFUSALS = [
    json.dumps({"error": {"message": "Incorrect API key provided", "code": "invalid_api_key"}}, indent=2),
    json.dumps({"type": "error", "error": {"type": "authentication_error", "message": "invalid x-api-key"}}),
    json.dumps({"error": {"message": "No such account", "code": "401"}}),
    json.dumps({"status": 401, "detail": "Bad credentials"}),
    json.dumps({"error": "Unauthorized"}),
    "Unauthorized",
]
CRASH = "RuntimeError: Evaluation failed! Please consult the logs"


def passed_on(body, *servers):
    for server in servers:
        body = f"Hit an exception in SimpleServer___{server} calling an inner server: {body.encode()!r}"
    return f"Error code: 500 - {body}"


def from_judge(body):
    return f"InternalServerError({passed_on(body, 'gdpval_judge_model')!r})"


def failure(index, **fields):
    return json.dumps({"_ng_task_index": index, "_ng_rollout_index": 0, "task_id": f"t{index}"} | fields)


def staged(job):
    plans = [{"stage_index": stage, "status": "planned", "task_ids": ["t0", "t1"]} for stage in (0, 1)]
    job.tasks = 2
    return job.append("artifacts/evaluator_rollouts_multistage_state.jsonl", *map(json.dumps, plans)).append(ROWS)


def vote(index, stage, **fields):
    votes = {"ref": {"wins": 2, "losses": 2, "ties": 0, "reference_elo": 1000}}
    judged = {"verify_mode": "comparison", "judge_response": {"total_invalid": 0}, "per_reference": votes}
    return json.dumps(row(index) | judged | {"stage_index": stage, "expected_final_stage_index": 1} | fields)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (REFUSALS[0], "HTTP 401: Incorrect API key provided"),
        (json.dumps({"error": {"message": "Slow down", "code": 429}}, indent=2), "HTTP 429: Slow down"),
        (json.dumps({"detail": [{"msg": "Field required", "type": "missing"}]}), "Field required"),
        ("<html>\n<head><title>502 Bad Gateway</title></head><body>...</body></html>", "502 Bad Gateway"),
        (json.dumps("TimeoutError()"), "TimeoutError()"),
        ("", "an empty error reply from judge"),
    ],
)
@pytest.mark.parametrize("around", [[], ["resources"], ["resources", "agent", "environment"]])
def test_the_cause_is_found_under_any_number_of_layers(body, cause, around):
    error = f"RuntimeError({'all matchups failed for a task; ' * 9 + repr(passed_on(body, 'judge', *around))!r})"
    assert short_cause(error).endswith(f"...: {cause}")


def test_a_number_in_a_message_is_no_status():
    assert "HTTP" not in innermost_cause(passed_on("the prompt has 401 tokens too many", "policy_model"))


@pytest.mark.parametrize("refusal", REFUSALS)
@pytest.mark.parametrize(
    "field", ["_ng_failure_judge_error", "failure_reason", "error_message", "_ng_failure_response_body"]
)
def test_a_failed_row_shows_the_judges_401(job, field, refusal):
    fields = {"_ng_failure_class": "judge_failed", "_ng_failure_message": ONLY_500, field: from_judge(refusal)}
    job.plan(1, 1).start_gym().append(FAILURES, failure(0, **fields))
    job.server(AGENT, f"[stirrup-verify-transient] t0: verify failed: {ONLY_500}").finish()
    [problem] = job.check().problems
    assert "HTTP 401" in problem.message
    assert "HTTP 401" in nelcraft("score", job.root).output


@pytest.mark.parametrize("refusal", REFUSALS)
@pytest.mark.parametrize("start", ["[gdpval] judge failed for task t0 ref a: ", "openai.InternalServerError: "])
def test_an_older_gym_shows_the_401_only_inside_another_servers_error(job, start, refusal):
    staged(job).start_gym().server(RESOURCES, start + from_judge(refusal))
    job.server(AGENT, f"[stirrup-verify-transient] t0: verify failed: {ONLY_500}").finish()
    assert codes(job.check().problems) == ["judge-refused"]


def test_the_models_401_is_not_blamed_on_the_judge(job):
    agent = "math_with_judge_simple_agent"
    error = passed_on(REFUSALS[0], "policy_model", agent)
    job.plan(1, 1).start_gym().server(agent, "🚨 [upstream_request_failed] server=S status=500", f"Error: {error}")
    job.append(FAILURES, failure(0, _ng_failure_class="agent_run_error", _ng_failure_response_body=error)).finish()
    [problem] = job.check().problems
    assert problem.code == "failed-rollouts"
    assert "HTTP 401" in problem.message


@pytest.mark.parametrize(
    ("server", "line", "cause"),
    [
        (RESOURCES, f"openai.InternalServerError: {passed_on('No such model', 'grader')}", "No such model"),
        ("grader_model", "🚨 [upstream_request_failed] server=S method=POST url=u status=401", "HTTP 401"),
    ],
)
@pytest.mark.parametrize("ending", ["Finished rollout collection!", CRASH])
def test_a_log_that_knows_the_cause_wins_over_a_bare_500(job, server, line, cause, ending):
    job.plan(1, 1).start_gym().server(AGENT, f"aiohttp.{ONLY_500}").fail([0], "verify-transient", ONLY_500)
    [problem] = job.server(server, line).client(ending).check().problems
    assert cause in problem.message


@pytest.mark.parametrize("stage", [{"stage_index": 0}, {}])
@pytest.mark.parametrize("ending", ["Finished rollout collection!", CRASH, "still at work"])
def test_failures_before_the_final_stage_are_explained(job, stage, ending):
    fields = {"_ng_failure_class": "transient", "error_message": from_judge(REFUSALS[0])} | stage
    staged(job).start_gym().append(FAILURES, failure(0, **fields), failure(1, **fields)).client(ending)
    report = job.check()
    assert report.verdict == "UNHEALTHY"
    assert "2 rollouts failed" in report.problems[0].message
    assert "HTTP 401" in report.problems[0].message
    assert "Incorrect API key" in job.line_of(report.problems[0])


@pytest.mark.parametrize("stage", [0, 1])
def test_a_row_whose_every_vote_failed_says_why(job, stage):
    reply = {"ref_errors": {"ref": [f"repeat_0: {from_judge(REFUSALS[0])}"]}}
    lost = vote(1, stage, judge_response=reply, per_reference={})
    [problem] = staged(job).start_gym().append(ROWS, vote(0, stage), lost).finish().check().problems
    assert "the judge failed" in problem.message
    assert "HTTP 401" in problem.message
    assert job.line_of(problem) == lost


def test_lost_votes_say_why(job):
    reply = {"total_invalid": 0, "ref_errors": {"other": [f"repeat_0: {from_judge(REFUSALS[0])}"]}}
    staged(job).start_gym().append(ROWS, vote(0, 1), vote(1, 1, judge_response=reply)).finish()
    [problem] = job.check().problems
    assert (problem.code, "HTTP 401" in problem.message) == ("lost-votes", True)


@pytest.mark.parametrize("stage", [{"stage_index": 0}, {}])
def test_a_failure_that_its_stage_made_up_for_is_not_mentioned(job, stage):
    staged(job).start_gym().append(FAILURES, failure(0, _ng_failure_class="transient", **stage))
    report = job.append(ROWS, vote(0, 0), vote(1, 0)).check()
    assert "failed-rollouts" not in codes(report.problems + report.warnings)


def test_an_early_failure_is_a_warning_while_few_and_forgotten_once_the_final_stage_has_scores(job):
    job.tasks = 20
    job.start_gym().append(ROWS, *(vote(index, 0) for index in range(1, 20)))
    report = job.append(FAILURES, failure(0, _ng_failure_class="transient", stage_index=0)).check()
    assert (codes(report.problems), "failed-rollouts" in codes(report.warnings)) == ([], True)
    report = job.append(ROWS, vote(0, 1), vote(1, 1)).check()
    assert "failed-rollouts" not in codes(report.problems + report.warnings)


def test_a_masked_row_gives_its_reason(job):
    job.plan(1, 1).start_gym().score([0], mask_sample=True, failure_reason=from_judge(REFUSALS[0])).finish()
    assert "HTTP 401" in nelcraft("score", job.root).output
