"""`compare` on invocations of several benchmarks."""

import json
import random
import shutil
from statistics import fmean

import pytest
from scipy import stats

from nelcraft.stats.difference import Measured, across_runs, compare_summaries, largest_error
from tests.support.command import nelcraft, nelcraft_json
from tests.support.gym_runs import codes, message, rubric, votes, write_run
from tests.support.suite_runs import scores, waiting_job, write_job, write_task


@pytest.fixture
def sides(tmp_path):
    """Both have a GPQA that passes at two points."""
    write_job(tmp_path / "old", "gpqa", 70, stderr=0.3, model="old")
    write_job(tmp_path / "new", "gpqa", 69.8, stderr=0.3, model="new")
    return tmp_path / "old", tmp_path / "new"


def judged(*words, margin=2):
    status, result = nelcraft_json("compare", *words, *(["--margin", margin] if margin else []))
    (candidate,) = result["candidates"]
    return status, candidate, {row["name"]: row["verdict"] for row in candidate["benchmarks"]}


def test_one_benchmark_fills_the_fixed_keys_and_says_that_nothing_was_paired(sides):
    status, result, _ = judged(*sides)
    assert (status, result["verdict"], result["tasks"]["paired"], codes(result)) == (0, "PASS", 0, {"summaries-only"})
    assert result["delta"]["value"] == pytest.approx(-0.2)
    assert result["delta"]["ci95"] == pytest.approx(stats.t.interval(0.95, 398, -0.2, 0.3 * 2**0.5))
    assert judged(*sides, margin=None)[1]["verdict"] is None


@pytest.mark.parametrize("margin", [2, 0.02])
@pytest.mark.parametrize(
    ("name", "before", "after", "error", "verdict", "status"),
    [
        ("aime", 0.80, 0.795, 0.003, "PASS", 0),
        ("aime", 0.80, 0.78, 0.003, "INCONCLUSIVE", 3),
        ("aime", 0.80, 0.76, 0.003, "FAIL", 1),
        ("omniscience", -20, -20.5, 0.3, "PASS", 0),
        ("omniscience", -20, -24, 0.3, "FAIL", 1),
    ],
)
def test_one_margin_holds_on_every_scale_and_the_worst_decides(
    sides, margin, name, before, after, error, verdict, status
):
    for side, value in zip(sides, (before, after), strict=True):
        write_job(side, name, value, stderr=error)
    found, result, verdicts = judged(*sides, margin=margin)
    assert (found, result["verdict"], verdicts) == (status, verdict, {"gpqa": "PASS", name: verdict})


def test_a_margin_that_could_be_points_or_a_share_is_refused(sides):
    result = nelcraft("compare", *sides, "--margin", 0.5)
    assert (result.exit_code, "0.5%" in result.stderr) == (2, True)


def test_invocations_pool_into_runs_of_a_side(tmp_path):
    before, after = [40, 42, 39, 41], [38, 41, 37, 40]
    old, new = (
        [write_job(tmp_path / f"{side}{index}", "scicode", value).parent for index, value in enumerate(values)]
        for side, values in (("old", before), ("new", after))
    )
    _, result, _ = judged(old[0], *new, "--pool", *(f"--pool-baseline={run}" for run in [*old[1:], old[0]]))
    assert result["benchmarks"][0]["runs"] == [4, 4]
    low, high = stats.ttest_ind(after, before, equal_var=False).confidence_interval()
    # Welch's degrees of freedom are rounded down, which widens the interval a little.
    assert result["delta"]["ci95"] == pytest.approx((low, high), abs=0.15)
    assert result["delta"]["ci95"][0] <= low


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"params": {"temperature": 0.6}}, "other-sampling"),
        ({"params": {"extra": {"judge": {"model_id": "cheaper"}}}}, "other-judge"),
        ({"questions": 150}, "other-tasks"),
        ({"params": {"limit_samples": 200}}, "incomplete-run"),
    ],
)
def test_runs_that_were_made_differently_are_invalid_until_allowed(sides, change, reason):
    write_job(sides[0], "hle", 20, stderr=0.3)
    write_job(sides[1], "hle", 20, stderr=0.3, **change)
    status, result, verdicts = judged(*sides)
    assert (status, result["verdict"], codes(result, "error")) == (1, "INVALID", {reason})
    assert verdicts == {"gpqa": "PASS", "hle": "INVALID"}
    status, result, _ = judged(*sides, "--allow", reason)
    assert (status, result["allowed"]) == (0, [reason])


def test_a_benchmark_that_a_side_lacks_or_lost_is_never_a_pass(sides):
    write_job(sides[0], "hle", 20)
    assert judged(*sides)[2]["hle"] == "INVALID"
    allowed = nelcraft("compare", *sides, "--margin", 2, "--allow", "unequal-coverage")
    assert (allowed.exit_code, "on gpqa. Not compared: " in allowed.stdout) == (0, True)
    waiting_job(sides[1], "ns_hle_aa")
    assert "candidate: ns_hle_aa.1 has no results" in message(judged(*sides)[1], "incomplete-run")
    assert judged(*sides, "--allow", "incomplete-run")[1]["verdict"] == "INCONCLUSIVE"


def test_a_copy_of_the_baseline_is_no_candidate(sides, tmp_path):
    copy = shutil.copytree(sides[0], tmp_path / "copy")
    assert codes(judged(sides[0], copy)[1], "error") == {"same-run"}


def test_gdpval_is_paired_in_the_same_table(sides, tmp_path):
    rewards = {f"task{index}": 0.3 + index / 50 for index in range(20)}
    write_run(sides[0] / "nemo_gym.1", {task: [rubric(reward)] for task, reward in rewards.items()})
    write_run(tmp_path / "apart", {task: [rubric(reward * 0.8)] for task, reward in rewards.items()})
    assert judged(*sides)[2]["gdpval"] == "INVALID"
    status, result, verdicts = judged(*sides, tmp_path / "apart", "--pool")
    assert (status, verdicts, result["tasks"]["flipped"]) == (1, {"gpqa": "PASS", "gdpval": "FAIL"}, 20)
    assert [(row["paired"], row["margin"]) for row in result["benchmarks"]] == [(False, 2), (True, 0.02)]
    assert message(result, "summaries-only").endswith(": gpqa")


def test_a_point_of_an_elo_is_a_point_of_its_normalized_form(sides):
    for side in sides:
        write_run(side / "nemo_gym.1", {f"task{n}": [votes(ref=(1000, n % 5, 4 - n % 5, 0))] for n in range(10)})
    assert judged(*sides)[1]["benchmarks"][1]["margin"] == pytest.approx(40)


def test_an_unknown_task_is_undecided_and_its_names_stay_text_in_the_reports(sides):
    for side, value in zip(sides, (0.5, 0.25), strict=True):
        write_task(side, "mine", {"<b>": {"metrics": {"a|b": scores(**{"a|b": value})}}})
    status, result, verdicts = judged(*sides)
    assert (status, verdicts["mine"]) == (3, "INCONCLUSIVE")
    assert result["benchmarks"][1]["metrics"] == {"<b>/a|b": [0.5, 0.25]}
    page, markdown, data = (
        sides[1].joinpath(f"compare_{name}").read_text() for name in ("report.html", "details.md", "report.json")
    )
    assert '<td>gpqa</td><td><b class="PASS">PASS</b></td><td>70.00</td><td>69.80~</td>' in page
    assert "&lt;b&gt;/a|b</td>" in page
    assert "| gpqa | PASS | 70.00 | 69.80\\~ | -0.20 |" in markdown
    assert r" \<b\>/a\|b | 0.5 | 0.25 |" in markdown
    assert json.loads(data)["candidates"][0] == result


def test_the_intervals_cover_a_true_difference():
    """Both models answer the same 60 questions, of mixed difficulty, four times over."""
    draw = random.Random(7)
    covered = {"bound": 0, "runs": 0}
    for _ in range(400):
        chances = [draw.betavariate(0.8, 0.6) for _ in range(60)]
        runs = [[fmean(draw.random() < chance * kept for chance in chances) for _ in range(4)] for kept in (1, 0.9)]
        bounds = [Measured(side[0], largest_error(side[0], 0, 1, 60), 59) for side in runs]
        for method, sides in (("bound", bounds), ("runs", map(across_runs, runs))):
            low, high = compare_summaries(*sides).estimate().ci95
            covered[method] += low <= -0.1 * fmean(chances) <= high
    assert covered["bound"] >= 0.95 * 400
    assert 0.93 * 400 <= covered["runs"] <= 0.99 * 400
