"""HEALTHY needs evidence, and the noise of a healthy run is no fault."""

import json

from tests.support.job_logs import AGENT, CLAUDE, GPT, POLICY, RESOURCES, WORKER, codes

THROTTLED = "[model_retry url=http://judge/v1 status=429 kind=rate_limit try={} max_tries=1800 error_msg=busy]"


def unseen(report):
    return [item.name for item in report.evidence if not item.seen]


def test_an_empty_job_is_too_early(job):
    assert job.check().verdict == "TOO_EARLY"


def test_no_fault_is_not_enough(running):
    report = running.check()
    assert (report.verdict, unseen(report)) == ("TOO_EARLY", ["reasoning", "tool calls", "judges", "rows"])


def test_the_first_row_makes_it_healthy_and_gives_the_time_left(running):
    report = running.score([0, 1]).bar(2, "1:00:00").check()
    assert (report.verdict, report.rows.done, report.rows.planned) == ("HEALTHY", 2, 10)
    assert report.seconds_left == 4 * 3600


def test_rows_do_not_show_that_the_sandbox_ran(job):
    report = job.plan().start_gym(sandbox=False).score(range(10)).finish().check()
    assert (report.verdict, unseen(report)) == ("TOO_EARLY", ["sandbox"])


def test_a_judge_that_was_called_must_have_answered(running):
    running.score([0], judge="gpt-5.5").server(CLAUDE, THROTTLED.format(2))
    assert unseen(running.check()) == ["judges"]
    assert running.score([1], judge="claude-opus-4.8").check().verdict == "HEALTHY"


def test_judging_again_needs_no_sandbox_and_no_policy(job):
    job.append("artifacts/gdpval_job.json", json.dumps({"judge_only": True, "mode": "rubric"}))
    report = job.plan().start_gym(sandbox=False).score(range(10), thought="", tool=None).finish().check()
    assert (report.verdict, [item.name for item in report.evidence]) == ("HEALTHY", ["judges", "rows"])


def test_rows_that_reuse_deliverables_take_their_evidence_from_the_failures_before_them(running):
    running.fail(range(10)).resume().start_gym().score(range(10), thought="Judge-only mode: ", tool=None).finish()
    assert running.check().verdict == "HEALTHY"


def test_the_log_shows_reasoning_and_tools_before_any_row(running):
    running.server(AGENT, f"{WORKER}│ <think>First the ledger.   │", f"{WORKER}╭─ ✓ ToolResult │ agent │ code_exec ─╮")
    assert unseen(running.check()) == ["judges", "rows"]


def test_a_multistage_run_counts_by_its_progress_bar_until_rows_are_saved(job):
    stage = {"stage_index": 0, "status": "planned", "task_ids": ["t0", "t1", "t2", "t3"]}
    job.append("artifacts/evaluator_rollouts_multistage_state.jsonl", json.dumps(stage))
    job.tasks = 4
    report = job.start_gym().bar(3, "03:00").check()
    assert (report.verdict, report.rows.done, report.rows.planned, report.seconds_left) == ("TOO_EARLY", 3, 4, 60)


def test_a_task_of_another_harness_is_healthy_by_its_results(job):
    assert job.client("working").check().verdict == "TOO_EARLY"
    assert job.append("artifacts/results.yml", "results: {}").check().verdict == "HEALTHY"


def test_noise_is_passed_over(running):
    running.server(POLICY, "WARNING:nemo_gym.vllm_model: dropping the request's top-level chat_template_kwargs")
    running.server(GPT, THROTTLED.format(3)).server(RESOURCES, "INFO: Uvicorn running on http://127.0.0.1:14012")
    running.client("[gcs_client.cc:205] Failed to connect to GCS", "Some processes didn't shutdown within 1s")
    running.client("- 0 hit max_attempts=3 → not retried", "(raylet) A worker died: error 401")
    report = running.score(range(4)).check()
    assert (report.verdict, report.warnings) == ("HEALTHY", ())


def test_what_the_policy_or_a_task_says_is_no_event(running):
    faults = [
        "[stirrup-legitimate] t1: RuntimeError: Apptainer container not found at /x",
        "GDPVal setup failed: no",
        "bash: line 1: frob: command not found",
        "Finished rollout collection!",
    ]
    running.server(AGENT, *(f"{WORKER}{edge}{text}" for text in faults for edge in ("", "│ ")))
    running.server(AGENT, f"{WORKER}│ Warning: failed to download a.csv │")
    report = running.score([0]).check()
    assert (report.verdict, report.state) == ("HEALTHY", "unknown")


def test_the_scripts_own_text_is_no_event(job):
    job.log("slurm", '+ echo "server process 7 died"', "+ echo 'Health check timeout after 5s'")
    job.client("[I 2026-01-01T00:00:00.000] Running command: cat <<END", "GDPVal setup failed: a text", "Error: too")
    job.client("END logger=nemo_evaluator.core.utils", "+ echo 'GDPVal setup failed: traced'")
    assert job.check().verdict == "TOO_EARLY"
    assert codes(job.client("GDPVal setup failed: for real").check().problems) == ["setup-failed"]


def test_bytes_that_are_no_text_change_nothing(running):
    with (running.root / "logs" / "client-98.log").open("ab") as log:
        log.write(b"\xe2\x94\n\xff\x00" + b"(" * 100_000 + b"\n")
    assert running.score([0]).check().verdict == "HEALTHY"
