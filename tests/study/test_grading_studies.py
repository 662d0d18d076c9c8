"""Studies with each kind of grader, and of tasks without answers."""

import json
import re
from collections import Counter
from pathlib import Path

import msgspec
import pytest

from nelcraft.api import compare, compare_study, launch_study
from nelcraft.base.errors import NelcraftError
from nelcraft.report.comparison.files import write_reports
from nelcraft.report.comparison.terminal import as_text
from nelcraft.runner.job import Job
from nelcraft.runner.run import Workplace, run_job
from nelcraft.study import pacing
from tests.support.local_studies import BAD, BASE, GOOD, codes, edit, launched, new, study
from tests.support.scripted_models import error


def prompts(count, key=lambda number: None):
    """Options for a study of so many prompts."""
    rows = (
        {"responses_create_params": {"input": f"What follows {number}?"}}
        | ({"expected_answer": key(number)} if key(number) else {})
        for number in range(count)
    )
    Path("log.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return {"tasks": "log.jsonl", "resources_server": "exact_answer", "margin": "20%", "concurrency": 4}


def judged_by(models):
    return {"settings": {"judge.url": models.url("judge"), "judge.models": "judge"}}


NO_JUDGE = {"site": "empty.yaml"}


@pytest.fixture(autouse=True)
def site_without_a_judge(folder, monkeypatch):
    (folder / "empty.yaml").write_text("{}")
    monkeypatch.setenv("JUDGE_API_KEY", "not-needed")


def as_json(asked):
    record = {"late": asked.model == BAD and asked.number % 3 > 0, "number": asked.number}
    return json.dumps(record, indent=2 if asked.model == GOOD else None)


def test_stored_replies_are_graded_again_for_both_sides_when_the_grader_changes(models):
    models.step_in = lambda asked: f"It is {asked.number + 1}.0" if asked.number % 2 else str(asked.number + 1)
    options = prompts(40, lambda number: str(number + 1)) | {"stop_early": False}
    assert study(models, GOOD, grader="exact", **options).baseline_score.value == 0.5
    edit("grader: exact", "grader: number")
    said = []
    launch_study("study.yaml", progress=said.append)
    result = compare_study("study.yaml").candidates[0]
    assert (result.baseline_score.value, result.candidate_score.value, len(models.asked)) == (1, 1, 80)
    assert sum("graded again" in line for line in said) == 1


@pytest.mark.parametrize(
    ("key", "case_sensitive", "is_said"), [("ACORN", False, True), ("ACORN", True, False), ("7", False, False)]
)
def test_the_plan_says_where_letter_case_is_ignored(models, key, case_sensitive, is_said):
    notes = new(models, GOOD, case_sensitive=case_sensitive, **prompts(30, lambda number: key)).notes
    assert any("--case-sensitive" in note for note in notes) == is_said


def test_a_reused_baseline_and_plain_compare_insist_on_one_grader(models):
    options = prompts(30, lambda number: str(number + 1)) | {"stop_early": False}
    study(models, GOOD, grader="contains", **options)
    new(models, BAD, baseline="old=study.yaml", output="second.yaml", **options)
    assert "grader: contains" in Path("second.yaml").read_text()
    with pytest.raises(NelcraftError, match="was graded with `contains`"):
        new(models, BAD, baseline="old=study.yaml", output="third.yaml", grader="number", **options)
    assert "graded as numbers" in " ".join(new(models, BAD, output="third.yaml", **options).notes)
    launched("third.yaml")
    result = compare(f"study/runs/{BASE}/job", f"third/runs/{BAD}/job", margin="20%").candidates[0]
    assert result.verdict == "INVALID"
    assert any("verifier.grader" in problem.message for problem in result.problems)


@pytest.mark.parametrize(
    ("grader", "key", "complaint"),
    [("numbr", "1", "number"), ("number", "Paris", "`Paris`"), ("regex", "(", "regular"), ("contains", None, "needs")],
)
def test_a_grader_that_does_not_fit_the_keys_is_refused(models, grader, key, complaint):
    with pytest.raises(NelcraftError, match=complaint):
        new(models, GOOD, grader=grader, **prompts(3, lambda number: key))


def test_a_judges_failure_is_no_grade_and_no_verdict_is_paid_twice(models):
    faults = {3: error(400, "no"), 4: "I cannot say whether that is correct or incorrect."}

    def step_in(asked):
        if asked.model != "judge":
            return f"{asked.model} has thought about it, and says number {asked.number + (asked.model != BAD)}"
        is_right = f"number {asked.number + 1}\n" in asked.body["messages"][0]["content"]
        return faults.get(asked.number) or f"Let me see.\n**{'CORRECT' if is_right else 'INCORRECT'}**"

    models.step_in = step_in
    options = prompts(20, lambda number: str(number + 1)) | judged_by(models) | {"margin": "1%", "stop_early": False}
    result = study(models, GOOD, grader="judge", **options)
    assert (result.tasks.paired, result.candidate_score.value, "unanswered" in codes(result)) == (18, 1, True)
    faults.clear()
    models.asked.clear()
    assert launched().tasks.paired == 20
    assert Counter((asked.model, asked.number) for asked in models.asked) == {("judge", 3): 2, ("judge", 4): 2}


@pytest.mark.parametrize("parallel", [1, 3])
def test_without_answers_a_changed_value_fails_early_and_another_layout_passes(models, monkeypatch, parallel):
    monkeypatch.setattr(pacing, "_FEWEST_SAMPLES_FOR_TURNS", 100, raising=False)
    models.step_in = as_json
    plan = new(models, GOOD, BAD, parallel=parallel, **prompts(240), **NO_JUDGE)
    assert "wider margin" in " ".join(plan.notes)
    assert plan.plan.rollouts == 4 * 240
    launch_study("study.yaml")
    result = write_reports(compare_study("study.yaml"), output_dir="reports")
    assert [(each.verdict, each.stopped_early) for each in result.candidates] == [("PASS", True), ("FAIL", True)]
    assert len(models.questions(BASE)) < 2 * 240
    for text in (as_text(result), *(Path(f"reports/compare_report.{kind}").read_text() for kind in ("md", "html"))):
        assert f"{BAD} changed more replies" in text
        assert not re.search(r"\blost\b|regressions", text)
    assert '{"late": true' in as_text(result)


def test_the_reference_has_its_own_seed_and_a_resumed_study_asks_only_for_the_rest(models):
    models.step_in = lambda asked: error(400, "down") if (asked.model, asked.number) == (BASE, 7) else as_json(asked)
    options = prompts(30) | NO_JUDGE | {"repeats": 2, "stop_early": False, "margin": "1%"}
    assert study(models, GOOD, **options).tasks.paired == 29
    seeds = {name: [a.body["seed"] for a in models.asked if (a.model, a.number) == (name, 1)] for name in (BASE, GOOD)}
    assert len(seeds[BASE]) == len(set(seeds[BASE])) == 3
    assert set(seeds[GOOD]) < set(seeds[BASE])
    models.step_in = as_json
    models.asked.clear()
    assert launched().tasks.paired == 30
    assert [(asked.model, asked.number) for asked in models.asked] == [(BASE, 7)] * 3

    new(models, BAD, baseline="old=study.yaml", output="second.yaml", **options)
    assert launched("second.yaml").verdict == "FAIL"
    # Another baseline has other references, against which the candidate's stored replies are graded.
    new(models, GOOD, baseline=BAD, **options)
    assert (launched().verdict, models.questions(GOOD)) == ("FAIL", [])


@pytest.mark.parametrize("wordings", [3, 10**9])
def test_free_text_that_seldom_repeats_cannot_pass_until_a_judge_reads_it(models, wordings):
    def step_in(asked):
        if asked.model == "judge":
            return "CORRECT"
        return f"There are many ways to say this, and here is way {asked.body['seed'] % wordings} of them"

    models.step_in = step_in
    result = study(models, GOOD, **prompts(60) | {"margin": "10%"}, **NO_JUDGE)
    assert (result.verdict, result.no_pass_because) == ("INCONCLUSIVE", ("baseline-too-low",))
    assert "add a judge" in " ".join(problem.message for problem in result.problems)
    assert study(models, GOOD, **prompts(60), **judged_by(models)).verdict == "PASS"
    assert len(models.questions(GOOD)) == 60


def test_two_runs_with_references_of_their_own_cannot_be_compared(models):
    models.step_in = lambda asked: "yes" if asked.model == BAD and asked.number < 5 else "no"
    for name, baseline in (("one", BASE), ("two", BAD)):
        new(models, GOOD, baseline=baseline, output=f"{name}.yaml", stop_early=False, **prompts(30), **NO_JUDGE)
        launch_study(f"{name}.yaml")
    result = compare(f"one/runs/{BASE}/job", f"two/runs/{BAD}/job", margin="20%").candidates[0]
    assert (result.verdict, "other-tasks" in codes(result)) == ("INVALID", True)


def test_on_a_cluster_the_candidates_wait_for_the_baseline_and_are_sent_its_references(models, cluster):
    def run_what_is_queued():
        for each in [each for each in cluster.launches.values() if each.state == "RUNNING"]:
            job = msgspec.json.decode(Path(f"study/jobs/{each.model}.json").read_bytes(), type=Job)
            mounts = each.config["execution"]["mounts"]["evaluation"]
            folders = {target.partition(":")[0].strip("/"): Path(source) for source, target in mounts.items()}
            url, artifacts = f"{models.url(each.model)}/chat/completions", each.folder / "artifacts"
            place = Workplace(artifacts=artifacts, replies=folders["replies"], tasks=folders["tasks"], url=url)
            assert run_job(msgspec.structs.replace(job, limit=each.limit), place).finished
            (artifacts / "results.yml").write_text("results: {groups: {}, tasks: {}}\n")
            each.state = "COMPLETED"

    models.step_in = as_json
    new(models, GOOD, BAD, here=False, **prompts(60))
    for _ in range(4):
        launch_study("study.yaml")
        run_what_is_queued()
    assert [each.model for each in cluster.launches.values()] == [BASE, BASE, GOOD, BAD, GOOD, BAD]
    assert [each.verdict for each in compare_study("study.yaml").candidates] == ["PASS", "FAIL"]
