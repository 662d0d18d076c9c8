"""Two studies that a release really ran with `--here`, on 40 questions and the models of quiz_models.py.

Each model worded its replies in its own way. Both studies have `margin: 0.2`, which means 20 points.
"""

from pathlib import Path

import pytest

from nelcraft.base.locations import cache_dir
from tests.support import endpoints, quiz_models, scripted_models
from tests.support.command import nelcraft_json
from tests.support.local_studies import edit
from tests.support.released import USER, unpack_study

TASKS = 40
SCORES = {"loses-0": 32 / TASKS, "loses-3": 31 / TASKS, "loses-60": 9 / TASKS}
DONE_AT_CTRL_C = {"loses-0": 12, "loses-3": 9, "loses-60": 6}


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("USER", USER)
    monkeypatch.setenv("NELCRAFT_CACHE", str(cache_dir()))


@pytest.fixture
def server():
    """It refuses every model, so a launch that wrongly asks again ends at its probe."""
    with endpoints.serving() as server:
        server.replies = dict.fromkeys(SCORES, (401, {}, {}))
        yield server


@pytest.fixture
def finished(tmp_path, server):
    unpack_study("finished-study-1.tar.xz", tmp_path, server.host)


@pytest.fixture
def unfinished(tmp_path, server):
    unpack_study("unfinished-study-1.tar.xz", tmp_path, server.host)


def progress(report):
    """For each model: its samples so far, and how many are planned."""
    return {
        model["name"]: (benchmark["done"], benchmark["planned"])
        for model in report["models"]
        for job in model["jobs"]
        for benchmark in job["benchmarks"]
    }


def verdicts(result):
    return [candidate["verdict"] for candidate in result["candidates"]]


def assert_the_whole_result():
    status, result = nelcraft_json("compare", "study.yaml")
    assert (status, verdicts(result)) == (1, ["PASS", "FAIL"])
    for candidate, name in zip(result["candidates"], ("loses-3", "loses-60"), strict=True):
        assert candidate["tasks"]["paired"] == TASKS
        assert candidate["baseline_score"]["value"] == pytest.approx(SCORES["loses-0"])
        assert candidate["candidate_score"]["value"] == pytest.approx(SCORES[name])


def test_a_finished_study_is_finished(finished):
    status, report = nelcraft_json("check", "study.yaml")
    assert (status, report["finished"], report["problems"]) == (0, True, [])
    assert progress(report) == dict.fromkeys(SCORES, (TASKS, TASKS))
    assert [model["verdict"] for model in report["models"]] == [None, "PASS", "FAIL"]


def test_a_finished_study_gives_its_verdicts_and_scores(finished):
    assert_the_whole_result()


def test_a_stored_margin_keeps_its_meaning(finished):
    assert "\nmargin: 0.2 " in Path("study.yaml").read_text()
    _, result = nelcraft_json("compare", "study.yaml")
    # The first candidate lost 2.5 points, so it would not pass a margin of 0.2 points or of 2.
    assert verdicts(result) == ["PASS", "FAIL"]
    assert [candidate["margin"] for candidate in result["candidates"]] == pytest.approx([0.2, 0.2])


def test_a_finished_study_keeps_its_questions_and_replies(finished):
    _, result = nelcraft_json("compare", "study.yaml")
    examples = str([flip["example"] for flip in result["candidates"][1]["flips"]])
    assert [text for text in ("What follows 10?", "The answer is 11.", "boxed{10}") if text not in examples] == []


def test_a_finished_study_asks_nothing_again(finished, server):
    status, report = nelcraft_json("launch", "study.yaml")
    assert (status, report["finished"], [each for each in server.requests if each["body"]]) == (0, True, [])
    assert_the_whole_result()


def test_each_run_of_a_finished_study_can_be_scored(finished):
    _, report = nelcraft_json("check", "study.yaml")
    results = {model["name"]: nelcraft_json("score", model["jobs"][0]["run"]) for model in report["models"]}
    assert {name: result["score"]["value"] for name, (_, result) in results.items()} == pytest.approx(SCORES)
    assert [status for status, _ in results.values()] == [0, 0, 0]


def test_an_unfinished_study_keeps_its_samples(unfinished):
    status, report = nelcraft_json("check", "study.yaml")
    assert (status, report["finished"], report["active"], report["problems"]) == (3, False, False, [])
    assert progress(report) == {name: (done, TASKS) for name, done in DONE_AT_CTRL_C.items()}


def test_an_unfinished_study_has_no_verdict_and_says_why(unfinished):
    status, result = nelcraft_json("compare", "study.yaml")
    assert (status, verdicts(result)) == (3, ["INCONCLUSIVE", "INCONCLUSIVE"])
    for candidate, name in zip(result["candidates"], ("loses-3", "loses-60"), strict=True):
        assert candidate["tasks"]["paired"] == DONE_AT_CTRL_C[name]
        assert "study-unfinished" in [problem["code"] for problem in candidate["problems"]]


@pytest.fixture
def models():
    with scripted_models.serving() as server:
        yield server


def test_an_unfinished_study_goes_on_with_its_old_requests_and_asks_only_for_what_it_lacks(tmp_path, models):
    unpack_study("unfinished-study-1.tar.xz", tmp_path, models.host)
    edit("stop_early: true", "stop_early: false")
    assert nelcraft_json("launch", "study.yaml")[0] == 0
    assert {name: TASKS - len(models.questions(name)) for name in SCORES} == DONE_AT_CTRL_C
    assert {tuple(sorted(asked.body)) for asked in models.asked} == {("messages", "model", "temperature", "top_p")}
    assert_the_whole_result()


def test_a_stored_study_may_be_moved_and_get_more_questions_and_candidates(tmp_path, models, monkeypatch):
    unpack_study("finished-study-1.tar.xz", tmp_path / "first", models.host)
    monkeypatch.chdir((tmp_path / "first").rename(tmp_path / "second"))
    assert_the_whole_result()
    quiz_models.write_questions(Path("quiz.csv"), TASKS + 5)
    edit("tasks:", f"- loses-1=http://{models.host}/v1\ntasks:")
    assert nelcraft_json("launch", "study.yaml")[0] == 0
    assert [len(models.questions(name)) for name in (*SCORES, "loses-1")] == [5, 5, 5, TASKS + 5]
    assert verdicts(nelcraft_json("compare", "study.yaml")[1]) == ["PASS", "FAIL", "PASS"]
