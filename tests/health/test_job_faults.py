"""Jobs that die, are cut off, are cancelled, or lose their export."""

import pytest

from nelcraft.readers.job_folder.status import ExecutionStatus
from tests.support.job_logs import GPT, POLICY, RESOURCES, codes

EVALUATOR_FAILED = "RuntimeError: Evaluation failed! Please consult the logs below:"
CANCELLED = "slurmstepd: error: *** JOB 98 ON n1 CANCELLED AT 2026-01-01T04:00:00{} ***"
REFUSED = "[model_retry_stop url=http://up/v1 status=401 error_msg=no]"
RUNNING = ExecutionStatus(state="running")


@pytest.mark.parametrize(
    ("line", "code"),
    [
        ("GDPVal setup failed: no Python", "setup-failed"),
        ("/tmp/a.sh: line 9: ++limit=2: command not found", "command-failed"),
        ("pre_cmd.sh: line 2: syntax error near unexpected token `}'", "command-failed"),
        ("bash: line 1: KEY: unbound variable", "command-failed"),
        ("jinja2.exceptions.UndefinedError: 'topp' is undefined", "config-error"),
        ("pydantic_core._pydantic_core.ValidationError: 1 validation error", "config-error"),
        ("mismatched input '=' expecting <EOF>", "config-error"),
        ("gym eval run: error: no such benchmark", "config-error"),
        ("Error: no such server", "config-error"),
        ("slurmstepd: error: pyxis: couldn't start container", "container-failed"),
        ("slurmstepd: error: Detected 1 oom_kill event in StepId=98.1", "out-of-memory"),
        ("ConnectionError: the Hub is out of reach", "job-crashed"),
    ],
)
def test_a_job_that_dies_before_gym_writes_anything(job, line, code):
    report = job.client("starting", line).check()
    assert (report.state, codes(report.problems), report.problems[0].line) == ("failed", [code], 2)
    assert line in report.problems[0].message


def test_a_failure_of_no_known_kind_quotes_the_end_of_the_log(job):
    (problem,) = job.client("one", "the disk is {full}").append(".exit_status", "7").check().problems
    assert (problem.code, problem.line) == ("job-failed", 2)
    assert "exit status 7" in problem.message
    assert "the disk is {full}" in problem.message


def test_the_end_of_the_log_is_the_commands_and_not_the_evaluators(job):
    job.client("cp: no such folder", "[I 2026-01-01T00:00:00.000] Output reading completed. logger=x", "Traceback")
    (problem,) = job.client(EVALUATOR_FAILED, "other words").check().problems
    assert job.line_of(problem) == "cp: no such folder\r"


def test_a_slip_before_gym_went_to_work_is_not_the_cause(job):
    job.client("pre_cmd.sh: line 1: nvidia-smi: command not found", "", "", "").plan().start_gym().score([0])
    assert job.check().verdict == "HEALTHY"
    assert codes(job.client("OSError: disk quota", EVALUATOR_FAILED).check().problems) == ["job-crashed"]


def test_an_endpoint_that_gym_waits_for_before_it_starts(job):
    job.client("Waiting for 1 model endpoint(s) to answer: http://judge/v1 (openai_base_url)")
    assert job.client("  still waiting, 30s elapsed").check().verdict == "TOO_EARLY"
    (problem,) = job.client("  still waiting, 60s elapsed").check().problems
    assert (problem.code, "http://judge/v1" in problem.message) == ("endpoint-unreachable", True)
    assert job.plan().start_gym().check().problems == ()


def test_a_server_of_gyms_that_dies_as_it_starts(job):
    job.server(RESOURCES, "RuntimeError: libreoffice could not be ensured")
    job.client(f"RuntimeError: Process `{RESOURCES}` finished unexpectedly!")
    (problem,) = job.check().problems
    assert "libreoffice could not be ensured" in problem.message


@pytest.mark.parametrize(
    "line",
    [
        "(EngineCore_DP0 pid=9) ERROR 01-01 00:00:00 [core.py:9] torch.OutOfMemoryError: CUDA out of memory",
        "(APIServer pid=1) ValueError: max_model_len is too large",
        "vllm serve: error: unrecognized arguments: --frob",
    ],
)
def test_a_model_server_that_dies_as_it_starts_is_named_in_its_own_words(job, line):
    job.model_server("loading", line, "RuntimeError: Engine core initialization failed")
    (problem,) = job.log("slurm", "server process 41 died").check().problems
    assert (problem.code, job.line_of(problem)) == ("model-server-died", line)


def test_a_model_that_needs_its_own_python_is_told_apart(job):
    job.model_server(
        "(APIServer pid=1) pydantic_core._pydantic_core.ValidationError: 1 validation error for ModelConfig",
        "(APIServer pid=1) Please pass the argument `trust_remote_code=True` to allow custom code to be run.",
    )
    (problem,) = job.log("slurm", "server process 41 died").check().problems
    assert "add --trust-remote-code" in problem.message


def test_a_model_server_that_never_gets_ready(job):
    assert codes(job.log("slurm", "Health check timeout after 600s").check().problems) == ["model-server-died"]


def test_a_model_server_that_dies_later_explains_the_failed_calls(running):
    running.model_server("(APIServer pid=1) ERROR 01-01 [async_llm.py:9] vllm.v1.engine.exceptions.EngineDeadError: x")
    running.server(POLICY, "🚨 [upstream_request_failed] server=S status=500").fail(range(5), "transient")
    assert codes(running.check().problems) == ["model-server-died"]


def test_a_model_server_that_is_killed_without_a_word(running):
    running.score([0]).log("slurm", "srun: error: n1: task 0: Killed")
    assert codes(running.check(RUNNING).problems) == ["model-server-died"]


def test_a_model_servers_errors_as_slurm_stops_it_are_noise(running):
    running.score([0]).log("slurm", CANCELLED.format(" DUE TO TIME LIMIT"))
    running.model_server("slurmstepd: error: *** STEP 98.0 ON n1 CANCELLED AT 04:00 ***", "EngineDeadError: stopped")
    report = running.check()
    assert (report.verdict, report.state) == ("HEALTHY", "resuming")


def test_a_cancelled_job_is_judged_by_itself_and_not_by_its_successor(running):
    running.score([0]).log("slurm", CANCELLED.format(""))
    running.append("logs/slurm-99.log", "previous SLURM_JOB_ID 98 finished with 'CANCELLED' state. EXIT!")
    report = running.check()
    assert (report.attempt, codes(report.problems)) == ("98", ["job-cancelled"])


def test_an_interrupted_local_job(running):
    assert codes(running.append(".exit_status", "130").check().problems) == ["job-cancelled"]


def test_a_walltime_without_a_successor_ends_the_chain(running):
    report = running.score([0]).check(ExecutionStatus(state="failed", detail="TIMEOUT", cut_off=True))
    assert codes(report.problems) == ["chain-ended"]


def test_a_chain_that_has_used_up_its_time(running):
    running.score([0]).resume().log("slurm", "ERROR: Maximum total walltime (1:00:00) exceeded.")
    assert codes(running.check().problems) == ["walltime-spent"]


def test_a_resumed_run_is_judged_by_its_latest_attempt(running):
    running.server(GPT, REFUSED).fail(range(5)).score([5])
    assert running.check().verdict == "UNHEALTHY"
    assert running.resume().client("installing").check().problems == ()
    report = running.start_gym().score([0]).check()
    assert (report.verdict, report.attempt, report.warnings) == ("HEALTHY", "100", ())
    assert codes(running.server(GPT, REFUSED).check().problems) == ["judge-refused"]


def test_silence_is_a_warning_and_then_an_error(running):
    running.score([0])
    assert codes(running.age(3700).check(RUNNING).warnings) == ["job-stalled"]
    assert codes(running.age(5 * 3600).check(RUNNING).problems) == ["job-stalled"]
    assert codes(running.check().problems) == ["job-stalled"], "also when Slurm cannot be asked"


def test_a_job_that_holds_its_nodes_after_gym_has_finished(running):
    running.score(range(10)).finish()
    assert running.check(RUNNING).verdict == "HEALTHY"
    assert codes(running.age(1000).check(RUNNING).problems) == ["job-hung"]


@pytest.fixture
def finished(job):
    return job.plan().start_gym().score(range(10)).finish()


@pytest.mark.parametrize(
    ("lines", "words"),
    [
        (["ValidationError: experiment is no key", "Export to mlflow failed"], "experiment is no key"),
        (
            ["[E 00:00] Error exporting job a.0: refused", "Export completed: {}", "Some jobs failed to export."],
            "refused",
        ),
        (["Export completed: {'error': 'no such store'}", "Some jobs failed to export."], "failed: no such store;"),
        (["bash: nemo-evaluator-launcher: not found", "Export to mlflow failed"], "Export to mlflow failed"),
    ],
)
def test_a_lost_export(finished, lines, words):
    (problem,) = finished.append("logs/export-99.log", *lines).check().problems
    assert problem.code == "export-lost"
    assert words in problem.message


def test_an_export_that_was_repeated_with_success(finished):
    finished.log("slurm", "WARNING: Failed to submit export job: invalid partition")
    assert codes(finished.check().problems) == ["export-lost"]
    finished.append("logs/export-120.log", "ERROR: pip's resolver has a remark", "Export completed: {}")
    assert finished.check().verdict == "HEALTHY"


def test_an_export_that_ends_without_a_word(finished):
    finished.append("logs/export-99.log", "installing")
    assert finished.check(ExecutionStatus(state="finished")).verdict == "HEALTHY"
    assert codes(finished.check(ExecutionStatus(state="finished", export_end="TIMEOUT")).problems) == ["export-lost"]
