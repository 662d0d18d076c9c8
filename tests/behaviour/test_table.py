"""The table of several models and benchmarks, in all three forms."""

import fcntl
import json
import re
import threading
from dataclasses import replace

import pytest
from markdown_it import MarkdownIt
from scipy import stats

from nelcraft import api
from nelcraft.report.comparison.terminal import as_text
from tests.support.command import nelcraft
from tests.support.gym_runs import said, write_run
from tests.support.responses import response, write_model


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    return write_model(folder / "bf16"), write_model(folder / "fp8", tokens=120), write_model(folder / "nvfp4", cut=40)


def cells(html):
    rows = re.findall(r"<tr>(.*?)</tr>", html.partition("</table>")[0], re.DOTALL)
    return [[" ".join(re.sub("<.*?>", " ", cell).split()) for cell in re.split("</t[dh]>", row)[:-1]] for row in rows]


def test_one_table_of_models_by_benchmarks(models, tmp_path):
    result = nelcraft("compare", *models, "--margin", 0.03, "--cap", 0.05, "--output-dir", tmp_path)
    page = cells((tmp_path / "compare_report.html").read_text())
    card = cells(MarkdownIt("commonmark").enable("table").render((tmp_path / "compare_report.md").read_text()))
    assert page == card
    assert [row[:2] for row in page[1:4]] == [["algebra", "80.0"], ["law", "80.0"], ["mean", "80.0"]]
    assert (page[0], page[-1]) == (["benchmark", "bf16", "fp8", "nvfp4"], ["verdict", "", "PASS", "FAIL"])
    assert re.fullmatch(r"60\.0 \(75\.0%\) FAIL -20\.0 \(-26\.\d to -15\.\d\)", page[2][3])
    assert page[3][3].startswith("70.0 (87.5%) FAIL -10.0")
    assert "60.0 (75.0%) FAIL" in result.stdout
    assert "nvfp4 lost more than the margin of 3 points on average, and the cap of 5 points on law." in result.stdout
    assert "law: The whole loss of 20 points is responses cut off at 100 tokens." in result.stdout
    assert "on every benchmark.\n  Output tokens grew by 10%.\nFAIL" in result.stdout
    assert len(result.stdout.splitlines()) <= 40


def scores_on_card(folder):
    section = (folder / "compare_report.md").read_text().partition("## Scores")[2]
    return cells(MarkdownIt("commonmark").enable("table").render(section))


def with_wilson(right):
    low, high = stats.binomtest(right, 200).proportion_ci(method="wilson")
    return f"{right / 2:.1f} ({100 * low:.1f} to {100 * high:.1f})"


def test_the_model_card_gives_each_score_its_own_interval(models, tmp_path):
    api.write_reports(api.compare(*models, margin=0.03, cap=0.05), output_dir=tmp_path)
    assert scores_on_card(tmp_path) == [
        ["score (95% interval)", "bf16", "fp8", "nvfp4"],
        ["algebra", *[with_wilson(160)] * 3],
        ["law", with_wilson(160), with_wilson(160), with_wilson(120)],
    ]


def test_with_a_cap_the_causes_add_up_to_the_mean(models):
    found = api.compare(models[0], models[2], margin=0.03, cap=0.05).candidates[0]
    assert (found.loss_by_cause.cut_off, found.loss_by_cause.other) == pytest.approx((found.delta.value, 0))
    assert [row.loss_by_cause.cut_off for row in found.benchmarks] == pytest.approx([0, -0.2])
    assert found.behaviour.cut_off.candidate == pytest.approx(0.1)


@pytest.mark.parametrize(
    ("limits", "cost"),
    [({"margin": 20}, "law is 200 rollouts"), ({"margin": 10, "cap": 40}, "algebra, law is 400 rollouts")],
)
def test_advice_to_repeat_several_benchmarks_counts_the_rollouts_of_those_that_need_it(models, limits, cost):
    text = " ".join(as_text(api.compare(models[0], models[2], **limits)).split())
    assert f"Each further repeat of {cost} for each model." in text


def test_token_growth_on_one_benchmark_fails_the_candidate(models):
    result = api.compare(*models[:2], margin=0.05, max_token_growth=0.15)
    assert [row.verdict for row in (*result.candidates, *result.candidates[0].benchmarks)] == ["FAIL", "PASS", "FAIL"]
    assert "Output tokens grew by more than the limit of 15% on law." in as_text(result)


def test_changed_answers_are_not_pooled_over_benchmarks_that_count_them_differently(tmp_path):
    for name, reward in (("a", 1), ("b", 0)):
        write_run(tmp_path / name / "nemo_gym.0", {f"x{n}": [1, reward * (n % 2)] for n in range(20)}, agent="repeated")
        write_run(tmp_path / name / "nemo_gym.1", {"u": reward, "v": 1}, agent="once")
    found = api.compare(tmp_path / "a", tmp_path / "b").candidates[0]
    assert [row.behaviour.answers_changed.share.value for row in found.benchmarks] == [0.5, 0.5]
    assert found.behaviour.answers_changed is None


def test_score_breaks_down_each_benchmark(models):
    found = api.score(models[2], by=["task_id"])
    assert [(each.benchmark, len(each.groups)) for each in found.breakdowns] == [("algebra", 200), ("law", 200)]
    assert [row.behaviour.cut_off.value for row in found.benchmarks] == pytest.approx([0, 0.2])


def test_a_run_that_stopped_early_is_marked_in_every_form(models, tmp_path):
    result = api.compare(*(path / "nemo_gym.1" for path in models), margin=0.05)
    stopped = result.candidates[1]
    rows = (replace(stopped.benchmarks[0], stopped_early=True),)
    result = replace(result, candidates=(result.candidates[0], replace(stopped, stopped_early=True, benchmarks=rows)))
    api.write_reports(result, output_dir=tmp_path)
    for text in (
        as_text(result),
        *((tmp_path / name).read_text() for name in ("compare_details.md", "compare_report.html")),
    ):
        assert re.findall(r"(\d+\.\d)\\?\*", text) == ["60.0"]
        assert "Decided early" in text
    assert "60.0" not in (tmp_path / "compare_report.md").read_text()
    assert scores_on_card(tmp_path)[1][1:] == [with_wilson(160), with_wilson(160), "-"]


def test_each_candidates_folder_gets_the_whole_table_and_its_own_json(models):
    nelcraft("compare", *models, "--margin", 0.05)
    for folder in models[1:]:
        assert cells((folder / "compare_report.html").read_text())[0] == ["benchmark", "bf16", "fp8", "nvfp4"]
        (only,) = json.loads((folder / "compare_report.json").read_text())["candidates"]
        assert only["candidate"]["runs"] == [str(folder)]


def test_a_second_writer_waits_and_says_so(models, tmp_path):
    result, waiting = api.compare(*models[:2]), threading.Event()
    options = {"output_dir": tmp_path, "progress": lambda _message: waiting.set()}
    writer = threading.Thread(target=api.write_reports, args=(result,), kwargs=options)
    with (tmp_path / ".compare_report.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        writer.start()
        assert waiting.wait(60)
        assert not list(tmp_path.glob("compare_report.*"))
    writer.join()
    assert sorted(path.suffix for path in tmp_path.iterdir()) == [".html", ".json", ".md", ".md"]


def test_the_reports_stay_small_however_long_the_responses(tmp_path):
    def side(name, reward):
        text = " ".join(f"{name}{number}" for number in range(6000))
        return write_run(tmp_path / name, [{"reward": reward, "response": response(said(text))}] * 100 + [0.5, 1])

    nelcraft("compare", side("a", 1), side("b", 0), "--output-dir", tmp_path)
    page = (tmp_path / "compare_report.html").read_text()
    assert all(text in page for text in ("b0 b1", "b5998 b5999", "characters left out"))
    assert max(path.stat().st_size for path in tmp_path.glob("compare_report.*")) < 200_000
