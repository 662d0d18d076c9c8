"""A study's sizes, speeds and recommendation, and finishing it for a model card."""

import json
import re
from pathlib import Path

import pytest

from nelcraft.api import check_study, compare_study, launch_study
from nelcraft.runner import speed
from nelcraft.study.file import read_study
from tests.support.command import nelcraft
from tests.support.local_studies import BAD, BASE, GOOD, done, new, served
from tests.support.logprob_servers import StandIn
from tests.support.quiz_models import write_questions


@pytest.fixture(autouse=True)
def _any_speed_counts(monkeypatch):
    monkeypatch.setattr(speed, "_MOST_DISTURBANCE", 1000)


def card():
    return Path("study/compare_report.md").read_text()


def test_launch_ends_with_rows_that_add_up_and_finish_makes_the_card(models, folder):
    new(models, GOOD, BAD, tasks=str(folder / "quiz.csv"), margin=8)
    printed = nelcraft("launch", "study.yaml").stdout
    rows = re.findall(r"(?:PASS|FAIL) +\d+ +([\d.]+) +([\d.]+)\* +(\S+) .* ([\d.]+)%", printed)
    assert len(rows) == 2
    for before, after, difference, recovery in (map(float, row) for row in rows):
        assert (after - before, 100 * after / before) == pytest.approx((difference, recovery), abs=0.16)
    assert f"Recommended: {GOOD}" in printed
    assert "nelcraft launch study.yaml --finish" in printed
    assert not re.search(r"\d\.\d", card().partition("## Method")[0])

    stopped = done(check_study("study.yaml"))[BAD]
    assert nelcraft("launch", "study.yaml", "--finish").exit_code == 0
    assert done(check_study("study.yaml")) == {BASE: (None, 320), GOOD: ("PASS", 320), BAD: stopped}
    # A request that was in flight at the verdict is made again.
    assert (len(set(models.questions(GOOD))), models.streamed) == (320, [])
    good = compare_study("study.yaml").candidates[0]
    assert (good.stopped_early, good.tasks.paired) == (False, 320)
    assert f"| {GOOD} | PASS | {100 * good.candidate_score.value:.1f}" in card()
    assert f"| {BAD} | FAIL | - | - | - | - |" in card()
    assert all(text in card() for text in ("tasks: 320", "temperature: 1", "nelcraft 0."))
    assert not any(text in card() for text in (str(folder), "127.0.0.1", "What follows"))
    Path("again.yaml").write_text(re.search("```yaml\n(.*?)```", card(), re.DOTALL)[1])
    assert read_study(Path("again.yaml")).tasks == "quiz.csv"


def test_launch_writes_the_report_that_compare_writes(models):
    models.scorers = {name: StandIn(models=(name,), noise=0.1 * (name != BASE)) for name in (BASE, GOOD, BAD)}
    new(models, GOOD, BAD, margin=8, drift=True)
    reports = []
    for command in ("launch", "compare"):
        nelcraft(command, "study.yaml")
        reports.append(json.loads((report := Path("study/compare_report.json")).read_text()))
        report.unlink()
    assert reports[0] == reports[1]
    assert [(each["verdict"], bool(each["drift"])) for each in reports[0]["candidates"]] == [
        ("PASS", True),
        ("FAIL", True),
    ]


def test_finishing_takes_back_a_pass_that_all_the_tasks_do_not_bear_out(models):
    new(models, GOOD, margin=8, concurrency=1)
    assert done(launch_study("study.yaml"))[GOOD][0] == "PASS"
    models.step_in = lambda asked: "wrong" if asked.model == GOOD else None
    assert done(launch_study("study.yaml", finish=True))[GOOD] in (("FAIL", 320), ("INCONCLUSIVE", 320))
    assert compare_study("study.yaml").recommended is None


def test_endpoints_are_timed_for_a_user_who_prefers_speed(models):
    write_questions(Path("quiz.csv"), 20)
    new(models, GOOD, prefer="speed")
    launch_study("study.yaml")
    assert models.streamed == [BASE] * 3 + [GOOD] * 3
    assert compare_study("study.yaml").choice.by == "speed"


@pytest.mark.parametrize(("parallel", "reason"), [(1, None), (2, "shared")])
def test_served_models_have_a_size_and_if_they_ran_alone_a_speed(vllm, parallel, reason):
    write_questions(Path("quiz.csv"), 20)
    served(GOOD, parallel=parallel)
    weights = Path(GOOD, "model.safetensors")
    size = weights.stat().st_size
    weights.unlink()
    [found] = compare_study("study.yaml").candidates
    assert (found.size_bytes, found.no_speed_because, found.tokens_per_second is None) == (size, reason, bool(reason))
    assert ("tokens/s" in nelcraft("compare", "study.yaml").stdout) == (reason is None)


@pytest.mark.parametrize(("candidate", "lines"), [(GOOD, [f"Recommended: {GOOD}."]), (BAD, [])])
def test_a_single_candidate_is_recommended_if_it_passes(models, candidate, lines):
    new(models, candidate, margin=8)
    assert re.findall("Recommended.*", nelcraft("launch", "study.yaml").stdout) == lines
