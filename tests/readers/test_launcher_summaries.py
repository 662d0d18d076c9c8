"""`score` and `check` on the jobs of the benchmarks beside GDPVal."""

import json
import shutil

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from nelcraft.catalog.benchmarks import BENCHMARKS
from tests.support.command import nelcraft, nelcraft_json
from tests.support.gym_runs import codes, file_of, message, rubric, write_run
from tests.support.suite_runs import scores, waiting_job, write_job, write_responses, write_task


def rows(result):
    return {row["name"]: row for row in result["benchmarks"]}


@pytest.mark.parametrize("name", BENCHMARKS)
def test_the_headline_is_found_among_its_neighbours(tmp_path, name):
    known = BENCHMARKS[name]
    value, error = (points * (known.scale[1] / 100) for points in (64, 1.5))
    job = write_job(tmp_path, name, value, stderr=error, responses={"stop": 990, "length": 10})
    status, result = nelcraft_json("score", job)
    row, questions = rows(result)[name], known.questions or 200
    assert (status, result["mode"], result["reportable"]) == (0, "summary", True)
    assert (result["score"]["name"], result["score"]["value"]) == (known.metric, pytest.approx(value))
    assert result["score"]["ci95"] == pytest.approx(stats.t.interval(0.95, questions - 1, value, error))
    assert (row["scale"], row["questions"], row["repeats"]) == (list(known.scale), questions, known.repeats)
    assert (row["responses"], row["cut_off"]) == (1000, 0.01)


def test_a_run_goes_by_its_file_its_folders_or_a_lone_copy(tmp_path):
    job = write_job(tmp_path / "output" / "invocation", "gpqa", 70.5)
    results = job / "artifacts" / "results.yml"
    bare = tmp_path / "copy.yml"
    bare.write_text(yaml.safe_dump({"results": yaml.safe_load(results.read_text())["results"]}).replace("@", "_at_"))
    for run in (results, results.parent, job, job.parent, job.parents[1], bare):
        assert nelcraft_json("score", run)[1]["score"]["value"] == 70.5


@pytest.mark.parametrize("error", [{}, {"stderr": 0}, {"stderr": 0.004}])
def test_without_a_usable_error_the_interval_is_the_widest_possible(tmp_path, error):
    row = rows(nelcraft_json("score", write_job(tmp_path, "gpqa", 50, questions=100, **error))[1])["gpqa"]
    assert (row["error_from"], row["standard_error"]) == ("bound", pytest.approx(5))


def test_a_perfect_score_has_an_interval_within_its_scale(tmp_path):
    low, high = nelcraft_json("score", write_job(tmp_path, "aime", 1.0, stderr=0))[1]["score"]["ci95"]
    assert (0.85 < low < 0.95, high) == (True, 1)


def test_with_no_error_and_no_count_there_is_no_interval(tmp_path):
    status, result = nelcraft_json("score", write_job(tmp_path, "hle", 20, questions=None))
    assert (status, result["score"]["ci95"], codes(result)) == (0, None, {"no-interval"})


def test_scicode_is_the_mean_of_its_runs_and_a_replay_is_no_run(tmp_path):
    values = [40, 42, 39, 41, 40, 44, 38, 43]
    jobs = [write_job(tmp_path, "scicode", value) for value in values]
    shutil.copytree(jobs[5], tmp_path / "ns_scicode.8")
    status, result = nelcraft_json("score", tmp_path)
    row = rows(result)["scicode"]
    assert (status, row["runs"], row["error_from"], codes(result)) == (0, 8, "runs", {"replayed-responses"})
    assert row["ci95"] == pytest.approx(stats.ttest_1samp(values, 0).confidence_interval())
    assert codes(nelcraft_json("score", jobs[0])[1]) == {"few-repeats"}


def test_a_failed_run_among_several_needs_a_lower_coverage(tmp_path):
    for value in (40, 42, 39):
        write_job(tmp_path, "scicode", value)
    waiting_job(tmp_path, "ns_scicode")
    assert [nelcraft("score", tmp_path, "--min-coverage", share).exit_code for share in (1, 0.8, 0.75)] == [1, 1, 0]


def test_an_invocation_accounts_for_every_job(tmp_path):
    first = write_job(tmp_path, "gpqa", 70)
    waiting_job(tmp_path, "ns_hle_aa")
    (write_job(tmp_path, "ifbench", 50) / "artifacts" / "results.yml").write_text("results: [")
    (write_job(tmp_path, "aime", 0.5) / "artifacts" / ".nemo_evaluator_interrupted").touch()
    write_run(tmp_path / "nemo_gym.4", {"a": [rubric(0.5)], "b": [rubric(0.7)]})
    names = ["ns_gpqa", "ns_hle_aa", "ns_ifbench", "AIME_2025_aa_v2", "nemo_gym", "ns_mmlu_pro"]
    (first / "artifacts" / "config.yml").write_text(json.dumps({"evaluation": {"tasks": [{"name": n} for n in names]}}))
    status, result = nelcraft_json("score", tmp_path)
    assert (status, result["reportable"], result["score"]["value"]) == (1, False, None)
    values = {name: row["value"] for name, row in rows(result).items()}
    assert values == {"gpqa": 70, "gdpval": 0.6} | dict.fromkeys(("hle", "ifbench", "aime", "mmlu-pro"))
    text = nelcraft("score", tmp_path).stdout
    assert text.startswith("NOT REPORTABLE: hle, ifbench, aime, mmlu-pro\n")
    assert all(cause in text for cause in ("has no results", "results.yml:", "was interrupted", "is missing from"))


@pytest.mark.parametrize(
    ("job", "status", "code"),
    [
        ({"name": "gpqa", "value": 70, "params": {"limit_samples": 2}}, 1, "partial-data-set"),
        ({"name": "tau2", "value": 70}, 1, "off-scale"),
        ({"name": "gpqa", "value": 0.7}, 0, "off-scale"),
        ({"name": "gpqa", "value": 70, "responses": {"length": 100}}, 0, "cut-off"),
        ({"name": "gpqa", "value": 70, "responses": {"refused": {"429": 90}}}, 0, "refused-requests"),
        ({"name": "gpqa", "value": 70, "responses": {"stop": 3}}, 0, "replayed-responses"),
    ],
)
def test_what_stands_against_a_score_is_named(tmp_path, job, status, code):
    found, result = nelcraft_json("score", write_job(tmp_path, **job))
    assert (found, codes(result)) == (status, {code})


def test_dialogues_that_failed_spoil_tau2(tmp_path):
    job = write_job(tmp_path, "tau2", 0.6)
    (job / "artifacts" / "run_termination_summary.json").write_text('{"skipped_samples": 12}')
    assert "12 dialogues failed" in message(nelcraft_json("score", job)[1], "failed-rollouts")
    assert (nelcraft("score", job).exit_code, nelcraft("check", job).exit_code) == (1, 1)


def test_runs_of_two_models_are_not_averaged_as_one(tmp_path):
    write_job(tmp_path, "gpqa", 70, model="old")
    write_job(tmp_path, "gpqa", 60, model="new")
    assert codes(nelcraft_json("score", tmp_path)[1], "error") == {"mixed-runs"}


@pytest.mark.parametrize(("task", "code"), [("ifeval", "unknown-task"), ("ns_ifbench", "no-headline")])
def test_without_a_known_headline_the_metrics_are_shown_and_none_is_picked(tmp_path, task, code):
    job = write_task(tmp_path, task, {"ifbench": {"metrics": {"pass@1": scores(average_score=61.5, odd=float("nan"))}}})
    status, result = nelcraft_json("score", job)
    assert (status, result["score"]["value"], codes(result)) == (1, None, {code})
    assert result["benchmarks"][0]["metrics"] == {"ifbench/pass@1/average_score": 61.5}
    assert "ifbench/pass@1/average_score  61.5" in nelcraft("score", job).stdout


def test_a_folder_of_rollouts_is_no_invocation_whatever_lies_beside_them(tmp_path):
    rollouts = file_of(write_run(tmp_path, [0, 1]))
    write_job(rollouts.parent.rename(tmp_path / "mine"), "gpqa", 70)
    assert nelcraft_json("score", tmp_path / "mine")[1]["score"]["value"] == 0.5


@given(st.data())
def test_no_value_in_the_files_makes_a_traceback(tmp_path_factory, data):
    folder = tmp_path_factory.mktemp("runs")
    sound, job = (write_job(folder, "gpqa", 70, stderr=1, count=9) for _ in range(2))
    path = job / "artifacts" / data.draw(st.sampled_from(["results.yml", "eval_factory_metrics.json"]))
    tree = parent = yaml.safe_load(path.read_text())
    while isinstance(parent[key := data.draw(st.sampled_from(sorted(parent)))], dict) and parent[key]:
        if data.draw(st.integers(0, 5)) == 5:
            break
        parent = parent[key]
    parent[key] = data.draw(st.sampled_from([None, -1, 0, 1e308, 10**400, True, "text", [], [{}], {}]))
    path.write_text(json.dumps(tree))
    assert nelcraft("score", folder).exit_code in (0, 1)
    assert nelcraft("compare", sound, job, "--margin", 2).exit_code in (0, 1, 2, 3)


def test_a_damaged_file_and_gyms_options_are_wrong_usage(tmp_path):
    job = write_job(tmp_path, "gpqa", 70)
    assert nelcraft("score", job, "--margin", 1).exit_code == 2
    (job / "artifacts" / "results.yml").write_text("results: [")
    assert nelcraft("score", job).exit_code == 2


def test_check_follows_a_job_without_asking_for_gyms_evidence(tmp_path):
    def seen(job):
        report = nelcraft_json("check", job)[1]
        return report["verdict"], report["rows"]["done"], {problem["code"] for problem in report["problems"]}

    job = waiting_job(tmp_path, "ns_gpqa")
    assert seen(job) == ("TOO_EARLY", 0, set())
    write_responses(job, stop=100)
    assert seen(job) == ("TOO_EARLY", 100, set())
    write_responses(job, stop=0, refused={"404": 100})
    assert seen(job) == ("UNHEALTHY", 0, {"policy-refused"})
    canary = write_job(tmp_path, "gpqa", 50, questions=2, params={"limit_samples": 2}, responses={"stop": 32})
    assert seen(canary) == ("HEALTHY", 32, set())
