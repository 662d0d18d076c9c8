import json

import pytest

from tests.support.command import REPOSITORY, nelcraft, nelcraft_json
from tests.support.configs import SERVED, SITE, manifest, new, resolved, try_new

RECORDED = REPOSITORY / "examples" / "rehearsals" / "baseline"
DELIVERABLES = "artifacts/gdpval/deliverables_cache"
INVOCATION = "/runs/20260101_120000-0123456789abcdef"


def mount_of(config, target):
    return {at: source for source, at in config["execution"]["mounts"]["evaluation"].items()}[target]


@pytest.mark.parametrize(("count", "two_stages", "calls"), [(1, False, 880), (4, False, 3520), (5, True, 1060)])
def test_references_decide_stages_and_cost(tmp_path, count, two_stages, calls):
    output = tmp_path / "gdpval.yaml"
    options = ("--site", SITE, "-o", output, *SERVED, "--mode", "comparison", "--references", manifest(tmp_path, count))
    status, report = nelcraft_json("new", "gdpval", *options)
    assert (status, report["configs"][0]["judge_calls"]) == (0, calls)
    config = resolved(output)
    assert (config["gdpval"]["mode"], config["gdpval"]["two_stages"]) == ("comparison", two_stages)
    assert config["gdpval"]["references"]["model0"] == 800
    assert mount_of(config, "/references/model0:ro") == "/references/of0"
    assert "model0: 800 # made up" in output.read_text()


@pytest.mark.parametrize(
    "run", [INVOCATION, f"{INVOCATION}/nemo_gym.0/", f"{INVOCATION}/nemo_gym.0/{DELIVERABLES}", "01234567"]
)
def test_a_baseline_on_the_cluster_is_found_by_folder_or_id(tmp_path, monkeypatch, run):
    data = {"username": "u", "hostname": "h", "slurm_job_id": 1, "remote_rundir_path": f"{INVOCATION}/nemo_gym.0"}
    (tmp_path / "db").write_text(json.dumps({"job_id": "0123456789abcdef.0", "executor": "slurm", "data": data}))
    monkeypatch.setenv("NEMO_EVALUATOR_EXEC_DB_FILE", str(tmp_path / "db"))
    config = resolved(new(tmp_path, *SERVED, "--against", run))
    assert mount_of(config, "/references/baseline:ro") == f"{INVOCATION}/nemo_gym.0/{DELIVERABLES}"
    assert config["export"]["mlflow"]["tags"]["mode"] == "head-to-head"


@pytest.mark.parametrize(("run", "noted"), [("baseline", True), (RECORDED, False), (INVOCATION, False)])
def test_a_local_copy_of_a_baseline_is_pointed_out(tmp_path, monkeypatch, run, noted):
    monkeypatch.chdir(RECORDED.parent)
    printed = nelcraft("new", "gdpval", "--site", SITE, "-o", tmp_path / "a.yaml", *SERVED, "--against", run)
    assert (printed.exit_code, "the cluster must see" in printed.output) == (0, noted)


@pytest.mark.parametrize(
    ("by_id", "options", "difference"),
    [
        (False, ("--temperature", 0.6), None),
        (True, (), "--temperature 0.6, but this run would use 1.0"),
        (False, ("--temperature", 0.6, "--context", 131072), "--context 262144"),
        (True, ("--temperature", 0.6, "--thinking", "{}"), "--thinking"),
    ],
)
def test_a_baseline_must_have_had_the_same_context_and_sampling(tmp_path, monkeypatch, by_id, options, difference):
    config = resolved(new(tmp_path, *SERVED, "--temperature", 0.6, name="baseline.yaml"))
    if by_id:
        data = {"username": "u", "hostname": "h", "slurm_job_id": 1, "remote_rundir_path": f"{INVOCATION}/nemo_gym.0"}
        (tmp_path / "db").write_text(
            json.dumps({"job_id": "0123.0", "executor": "slurm", "data": data, "config": config})
        )
        monkeypatch.setenv("NEMO_EVALUATOR_EXEC_DB_FILE", str(tmp_path / "db"))
    else:
        (tmp_path / "run" / DELIVERABLES / "task_a").mkdir(parents=True)
        (tmp_path / "run/artifacts/metadata.yaml").write_text(json.dumps({"launcher_resolved_config": config}))
    result = try_new(tmp_path, *SERVED, "--against", "0123" if by_id else tmp_path / "run", *options)
    assert result.exit_code == (2 if difference else 0)
    assert difference in result.stderr if difference else "could be read" not in result.stdout


@pytest.mark.parametrize(
    ("file", "content", "difference"),
    [
        ("run_config.yml", {"config": {"params": {"temperature": 0.6}}}, "--temperature 0.6"),
        ("results.yml", {"config": {"params": {"temperature": 1.0, "top_p": 0.8}}}, "--top-p 0.8"),
        ("config.yml", {"deployment": {"command": "vllm serve /checkpoint --max-model-len 64K"}}, "--context 65536"),
        ("run_config.yml", {"config": {"params": {"temperature": 1, "top_p": 0.95}}}, ""),
    ],
)
def test_a_baselines_setup_is_found_in_any_config_that_it_saved(tmp_path, file, content, difference):
    (tmp_path / "run/artifacts/deliverables/task_a").mkdir(parents=True)
    (tmp_path / "run/artifacts" / file).write_text(json.dumps(content))
    result = try_new(tmp_path, *SERVED, "--against", tmp_path / "run")
    assert (result.exit_code, difference in result.stderr) == (2 if difference else 0, True)


def test_a_baseline_whose_setup_is_unknown_gets_a_note(tmp_path):
    assert "the baseline's --context" in try_new(tmp_path, *SERVED, "--against", INVOCATION).stdout


def test_judging_again_serves_no_model_and_reads_the_run_only(tmp_path):
    config = resolved(new(tmp_path, "--rejudge", RECORDED, "--set", "judge.models=another"))
    assert mount_of(config, "/graded:ro") == str(RECORDED / DELIVERABLES)
    assert (config["deployment"]["type"], config["execution"]["gres"]) == ("none", None)
    assert (config["gdpval"]["judge_only"], config["gdpval"]["judge_models"]) == (True, ["another"])


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ((*SERVED, "--mode", "comparison"), "--references or --against"),
        ((*SERVED, "--mode", "rubric", "--against", RECORDED), "for comparison mode"),
        ((*SERVED, "--against", RECORDED.parent), "several sets"),
        ((*SERVED, "--against", REPOSITORY / "docs"), "no deliverables"),
        ((*SERVED, "--rejudge", RECORDED), "no model runs"),
        (("--rejudge", RECORDED, "--against", RECORDED), "both sides"),
    ],
)
def test_a_grading_that_cannot_work_is_refused(tmp_path, options, reason):
    result = try_new(tmp_path, *options)
    assert result.exit_code == 2
    assert reason in result.stderr


@pytest.mark.parametrize(
    ("entry", "reason"),
    [
        ("a: {deliverables: /a, elo: 1000}", "'source' is a required property"),
        ("a: {deliverables: /a, elo: high, source: s}", "references.a.elo: must be of type number"),
        ("a: {deliverables: /a, elo: .nan, source: s}", "references.a.elo"),
        ("a.b: {deliverables: /a, elo: 1000, source: s}", "'a.b' does not match"),
        ("baseline: {deliverables: /a, elo: 1000, source: s}", "--against"),
    ],
)
def test_a_faulty_manifest_is_refused(tmp_path, entry, reason):
    (tmp_path / "references.yaml").write_text(f"references:\n  {entry}\n")
    result = try_new(tmp_path, *SERVED, "--references", tmp_path / "references.yaml")
    assert result.exit_code == 2
    assert reason in result.stderr
