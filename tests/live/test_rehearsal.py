"""Rubric rehearsals on the real evaluator, Gym, Apptainer and LibreOffice."""

import json
import signal
import subprocess
import time

import pytest

from nelcraft.base import pins
from nelcraft.config.yaml_file import load_yaml
from tests.support.command import PROGRAM, nelcraft, nelcraft_json
from tests.support.configs import SERVED, edit, new
from tests.support.rehearsals import processes_naming, rehearse, requests

pytestmark = pytest.mark.live
PREPARE = "gym eval prepare --benchmark gdpval"


def test_score_returns_the_mean_that_the_judge_was_set_to_give(baseline):
    status, report, artifacts = baseline
    assert (status, report["problems"]) == (0, [])
    status, scored = nelcraft_json("score", artifacts.parent)
    assert (status, scored["rehearsal"], scored["rollouts"]["scored"]) == (0, True, 8)
    assert scored["score"]["value"] == pytest.approx(0.75)
    assert "REHEARSAL" in nelcraft("score", artifacts.parent).stdout


def test_results_yml_has_the_mean_under_the_published_name(baseline):
    name = "gdpval_stirrup_agent/mean/reward"
    metrics = load_yaml(baseline[2] / "results.yml")["results"]["groups"]["nemo_gym"]["metrics"]
    assert metrics[name]["scores"][name]["value"] == pytest.approx(0.75)


def test_the_pinned_versions_ran_and_are_printed(baseline):
    log = (baseline[2].parent / "logs/client-1.log").read_text()
    assert f"Versions: nemo-gym {pins.GYM}, nemo-evaluator {pins.EVALUATOR}" in log


def test_the_model_gets_its_name_sampling_tools_and_thinking(baseline):
    sent = requests(baseline[2], "policy")
    assert len(sent) == 16
    for request in sent:
        assert (request["model"], request["temperature"], request["top_p"]) == ("acmé/30b#fp8", 0.6, 0.95)
        assert (request["tool_choice"], request["chat_template_kwargs"]) == ("auto", {"enable_thinking": True})


def test_the_whole_panel_is_the_users_and_sees_office_files_through_libreoffice(baseline):
    sent = requests(baseline[2], "judge")
    assert {request["model"] for request in sent} == {"gpt-5.5", "gemini-3.1-pro-preview", "claude-opus-4-8"}
    assert {request["task"] for request in sent if request["pdf"]} == {"budget", "leaflet"}
    delivered = {file.name for file in baseline[2].glob("gdpval/deliverables_cache/*/*/*")}
    assert {"budget.xlsx", "leaflet.docx"} <= delivered


@pytest.mark.parametrize(
    ("old", "broken", "cause"),
    [
        (PREPARE, "gymm eval prepare", "gymm: command not found"),
        ("lit:/sandbox/", "lit:/nowhere/", "Apptainer cannot run the sandbox image"),
        ("--convert-to pdf", "--convert-to nothing", "LibreOffice cannot convert"),
    ],
)
def test_a_broken_job_stops_before_any_rollout_and_names_the_cause(tmp_path, old, broken, cause):
    status, report, artifacts = rehearse(edit(new(tmp_path, *SERVED), old, broken))
    assert status == 1
    assert cause in report["problems"][0]["message"]
    assert not (artifacts / "scripted_requests.jsonl").exists()


def test_a_leaked_key_is_found_and_the_job_can_reach_nothing(tmp_path):
    probe = "cat /proc/net/dev >/results/interfaces; touch /usr/probe 2>/results/writing || true"
    leak = 'echo "$HF_TOKEN" >/results/leak; timeout 2 sh -c "sleep 9" "$JUDGE_API_KEY"'
    config = edit(new(tmp_path, *SERVED), PREPARE, f"{probe}; {leak}")
    status, report, artifacts = rehearse(config)
    assert status == 1
    found = {problem["code"]: problem["message"].split()[0] for problem in report["problems"]}
    assert (found["key-in-file"], found["key-in-arguments"]) == ("HF_TOKEN", "JUDGE_API_KEY")
    assert (artifacts / "leak").read_text().strip() not in json.dumps(report)
    assert [line.split(":")[0].strip() for line in (artifacts / "interfaces").read_text().splitlines()[2:]] == ["lo"]
    assert "Read-only" in (artifacts / "writing").read_text()


def test_ctrl_c_leaves_no_process_behind(tmp_path):
    config = edit(
        new(tmp_path, *SERVED), PREPARE, f"setsid sh -c 'sleep 600; :' {tmp_path}/orphan & touch /results/up; wait"
    )
    with subprocess.Popen([PROGRAM, "rehearse", config, "--output-dir", tmp_path]) as process:
        while not list(tmp_path.glob("*/*/artifacts/up")):
            assert process.poll() is None
            time.sleep(0.2)
        assert processes_naming(f"{tmp_path}/orphan")
        process.send_signal(signal.SIGINT)
    assert process.returncode == 130
    assert processes_naming(str(tmp_path)) == []


def test_a_limit_limits_and_lost_rows_fail_the_job(tmp_path):
    config = edit(new(tmp_path, *SERVED), "limit_samples: null", "limit_samples: 2")
    status, report, artifacts = rehearse(edit(config, "    JUDGE_API_KEY: host:JUDGE_API_KEY\n", ""))
    assert {request["task"] for request in requests(artifacts, "policy")} == {"budget", "orders"}
    assert (status, (artifacts.parent / ".exit_status").read_text()) == (1, "1\n")
    assert "401" in report["problems"][0]["message"]
    assert not (artifacts / "results.yml").exists()


def test_the_job_ends_its_own_orphans_and_no_other_process(tmp_path):
    """In Gym's place, a command that leaves a worker behind, in a process group of its own and holding stdout."""
    gym = "setsid bash -c 'set -m; (exec -a orphaned-worker sleep 600) & exit 1'"
    config = edit(new(tmp_path, *SERVED), "setsid gym eval run", gym)
    edit(config, 'bash "$JOB_FILES/gdpval_job/prepare.sh"', "true")
    bystander = "    (exec -a another-job sleep 600) >/dev/null 2>&1 &\n"
    edit(config, "  pre_cmd: |\n", f"  post_cmd: ps -eo args >/results/left\n  pre_cmd: |\n{bystander}")
    _, _, artifacts = rehearse(config)
    left = {line.split()[0] for line in (artifacts / "left").read_text().splitlines()}
    assert left & {"another-job", "orphaned-worker"} == {"another-job"}
