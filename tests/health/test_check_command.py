"""`nelcraft check` as a user calls it, and the sources that its patterns rest on."""

import json

import jsonschema
import pytest

from nelcraft.base.locations import SCHEMAS
from nelcraft.machine.environments import launcher_environment
from nelcraft.readers.job_folder.leaks import NEVER_UPLOADED
from tests.support.command import nelcraft, nelcraft_json
from tests.support.job_logs import GPT
from tests.support.pinned import gym_source


def test_exit_status_and_document_follow_the_verdict(job):
    schema = json.loads((SCHEMAS / "output" / "check-report.schema.json").read_text())

    def outcome():
        status, report = nelcraft_json("check", job.root)
        jsonschema.validate(report, schema)
        return status, report["verdict"]

    job.plan().start_gym()
    assert outcome() == (3, "TOO_EARLY")
    job.score([0])
    assert outcome() == (0, "HEALTHY")
    job.server(GPT, "[model_retry_stop url=u status=401 error_msg=no]")
    assert outcome() == (1, "UNHEALTHY")


def test_text_gives_progress_and_the_place_of_a_problem(job):
    job.plan().start_gym().score([0, 1]).bar(2, "20:00").server(GPT, "[model_retry_stop url=u status=401 error_msg=]")
    headline, problem, *_ = nelcraft("check", job.root.parent).stdout.splitlines()
    assert headline.endswith("2 of 10 rows done, about 1 h 20 min left")
    assert problem.startswith(f"artifacts/nemo_gym_logs/{GPT}.log:2: error: ")


def test_text_says_when_the_job_may_have_been_killed(job):
    job.plan().start_gym().score([0])
    assert "do not show whether the job is still running" in nelcraft("check", job.root).stdout
    assert "cannot tell" not in nelcraft("check", job.finish().root).stdout


def test_what_is_no_run_is_refused(tmp_path):
    for run in (tmp_path, tmp_path / "absent"):
        result = nelcraft("check", run)
        assert (result.exit_code, str(run) in result.stderr) == (2, True)


@pytest.mark.parametrize(
    ("file", "phrases"),
    [
        ("nemo_gym/openai_utils.py", ["[model_retry_stop url=", "[model_retry url=", " try={tries}"]),
        ("nemo_gym/server_utils.py", ["🚨 [upstream_request_failed] ", "[request_retry url=", " retry={retries}"]),
        (
            "nemo_gym/rollout_collection.py",
            ["hit max_attempts", "rows that still need", "Finished rollout collection!"],
        ),
        ("resources_servers/gdpval/scoring.py", ["ubric scoring failed: ", "JSON was truncated"]),
        ("resources_servers/gdpval/comparison.py", ["judge response has no BOXED"]),
        ("responses_api_agents/stirrup_agent/app.py", ["[stirrup-{failure_class}] ", "[stirrup-verify-"]),
        ("responses_api_agents/stirrup_agent/tasks/gdpval.py", ["[gdpval] Using Apptainer", "Warning: failed to "]),
    ],
)
def test_the_pinned_gym_writes_these_lines(file, phrases):
    source = (gym_source() / file).read_text()
    assert [phrase for phrase in phrases if phrase not in source] == []


def test_the_pinned_launcher_leaves_out_these_files():
    (source,) = launcher_environment().glob("lib/*/site-packages/nemo_evaluator_launcher/exporters/utils.py")
    listed = source.read_text().partition("EXCLUDED_PATTERNS = [")[2].partition("]")[0]
    assert set(listed.replace('"', "").replace(",", "").split()) == set(NEVER_UPLOADED)
