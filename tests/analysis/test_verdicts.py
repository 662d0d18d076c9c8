import json
import math
import random

import pytest
from scipy import stats

from tests.support.command import nelcraft, nelcraft_json
from tests.support.gym_runs import (
    codes,
    compared,
    edit_lines,
    file_of,
    read_lines,
    votes,
    write_aggregate,
    write_lines,
    write_results,
    write_run,
)

RNG = random.Random(4)
GRADED = [RNG.uniform(0.4, 0.8) for _ in range(60)]
NOISE = [RNG.uniform(-0.1, 0.1) for _ in range(30)]
NOISY = [reward + noise for reward, noise in zip(GRADED, NOISE + [-noise for noise in NOISE], strict=True)]


@pytest.fixture
def baseline(tmp_path):
    return write_run(tmp_path / "baseline", GRADED)


@pytest.mark.parametrize(
    ("loss", "flags", "status", "verdict"),
    [
        (0.2, ("--margin", 0.02), 1, "FAIL"),
        (0, ("--margin", 0.05), 0, "PASS"),
        (0, ("--margin", 0.005), 3, "INCONCLUSIVE"),
        (0.2, (), 0, None),
    ],
)
def test_graded_rewards(tmp_path, baseline, loss, flags, status, verdict):
    rewards = [reward - loss for reward in NOISY]
    found, result = compared(baseline, write_run(tmp_path / "candidate", rewards), *flags)
    assert (found, result["verdict"], result["problems"]) == (status, verdict, [])
    assert result["delta"]["ci95"] == pytest.approx(stats.ttest_rel(rewards, GRADED).confidence_interval())
    assert result["relative_change"] == pytest.approx(-loss * len(GRADED) / sum(GRADED))


def test_no_flip_in_few_tasks_proves_little(tmp_path):
    runs = [write_run(tmp_path / name, [1, 0] * 25) for name in "ab"]
    status, result = compared(*runs, "--margin", 0.02)
    assert (status, result["method"], result["repeats_needed"]["best_case"]) == (3, "Tango", True)


def test_says_how_many_repeats_would_decide_or_that_none_would(tmp_path, baseline):
    text = nelcraft("compare", baseline, write_run(tmp_path / "once", NOISY), "--margin", 0.005).stdout
    half_width = stats.ttest_rel(NOISY, GRADED).confidence_interval().high
    repeats = math.ceil((half_width / 0.005) ** 2)
    assert f"At best, about {repeats} repeats" in text
    assert f"That is {(repeats - 1) * len(NOISY):,} more rollouts for each model." in " ".join(text.split())
    # Here the repeats agree, so the spread lies in the tasks.
    steady = write_run(tmp_path / "steady", [[reward] * 2 for reward in NOISY])
    assert "No number of repeats" in nelcraft("compare", baseline, steady, "--margin", 0.005).stdout


def test_the_rollouts_that_a_side_has_already_are_not_asked_for_again(tmp_path):
    runs = write_run(tmp_path / "a", [[1, 0]] * 100), write_run(tmp_path / "b", [1, 0] * 50)
    needed = compared(*runs, "--margin", 5)[1]["repeats_needed"]
    ours, theirs = (100 * (needed["repeats"] - has) for has in (2, 1))
    assert needed["more_rollouts"] == [ours, theirs]
    text = " ".join(nelcraft("compare", *runs, "--margin", 5).stdout.split())
    assert f"That is {theirs:,} more rollouts for the candidate and {ours:,} for the baseline." in text


def test_elo_is_compared_in_points(tmp_path):
    before = write_run(tmp_path / "a", [votes(ref=(1000, won, 4 - won, 0)) for won in (1, 2, 3) * 30])
    after = write_run(tmp_path / "b", [votes(ref=(1000, won, 4 - won, 0)) for won in (1, 0, 2) * 30])
    status, result = compared(before, after, "--margin", 50)
    assert (status, result["verdict"], result["relative_change"]) == (1, "FAIL", None)
    assert (result["baseline_score"]["value"], result["delta"]["value"]) == pytest.approx((1000, -190.85), abs=0.01)
    assert "odd-margin" in codes(compared(before, after, "--margin", 0.02)[1])


def test_head_to_head_runs_show_no_absolute_elo(tmp_path):
    runs = [write_run(tmp_path / n, [votes(baseline=(1000, won, 4 - won, 0)) for won in (1, 3)]) for n in "ab"]
    assert compared(*runs)[1]["baseline_score"]["value"] == 0


def test_a_pass_that_proves_little_is_flagged(tmp_path, baseline):
    refused = nelcraft("compare", baseline, write_run(tmp_path / "b", NOISY), "--margin", 100)
    assert (refused.exit_code, "one point is 1%" in refused.stderr) == (2, True)
    assert codes(compared(baseline, write_run(tmp_path / "c", GRADED), "--margin", 0.01)[1]) == {"few-differences"}


@pytest.mark.parametrize(
    ("margin", "limit", "verdict"), [(1, 0.01, "FAIL"), (15, 0.15, "PASS"), ("0.5%", 0.005, "FAIL")]
)
def test_a_margin_of_one_or_more_is_in_points(tmp_path, baseline, margin, limit, verdict):
    result = compared(baseline, write_run(tmp_path / "b", [reward - 0.05 for reward in NOISY]), "--margin", margin)[1]
    assert (result["margin"], result["verdict"]) == (limit, verdict)


def test_the_worst_candidate_sets_the_status(tmp_path, baseline):
    same, worse = write_run(tmp_path / "same", NOISY), write_run(tmp_path / "worse", [0.1] * len(GRADED))
    status, result = nelcraft_json("compare", baseline, same, worse, "--margin", 0.005)
    assert (status, [candidate["verdict"] for candidate in result["candidates"]]) == (1, ["INCONCLUSIVE", "FAIL"])
    for job, verdict in ((same, "INCONCLUSIVE"), (worse, "FAIL")):
        (own,) = json.loads((job / "artifacts/compare_report.json").read_text())["candidates"]
        assert own["verdict"] == verdict


def test_pooled_runs_are_repeats(tmp_path, baseline):
    shifted = [[reward + shift for reward in NOISY] for shift in (0, -0.1, 0.05)]
    first, second, more_baseline = (write_run(tmp_path / f"run{n}", rewards) for n, rewards in enumerate(shifted))
    pooled = compared(baseline, first, second, "--pool", "--pool-baseline", more_baseline)[1]
    repeated = [
        write_run(tmp_path / name, [list(pair) for pair in zip(*side, strict=True)])
        for name, side in (("before", (GRADED, shifted[2])), ("after", shifted[:2]))
    ]
    assert pooled["delta"] == compared(*repeated)[1]["delta"]
    assert "given twice" in nelcraft("compare", baseline, first, file_of(first), "--pool").stderr


def test_a_replay_is_pointed_out(tmp_path, baseline):
    replay = write_run(tmp_path / "replay", GRADED)
    write_lines(file_of(replay), read_lines(file_of(baseline)))
    edit_lines(file_of(replay), lambda row: row["response"]["output"][0].update(id="new"))
    assert codes(compared(baseline, replay)[1]) == {"replayed-responses"}


def test_summaries_give_a_difference_but_never_a_pass(tmp_path):
    runs = [write_results(tmp_path / name, {"mean/reward": mean}) for name, mean in (("a", 0.66), ("b", 0.46))]
    status, result = compared(*runs, "--margin", "30%")
    assert (status, result["delta"]) == (3, {"value": pytest.approx(-0.2), "ci95": None})


def test_shared_metrics_do_not_balloon(tmp_path):
    runs = []
    for name, tokens in (("a", 100), ("b", 300)):
        job = write_run(tmp_path / name, [{"reward": 1, "tokens": tokens + n, f"only_{name}": 1} for n in range(3)])
        family = {f"pass@{k}/accuracy": tokens / k for k in range(1, 65)}
        runs.append(write_aggregate(job, family | {"mean/tokens": tokens + 1, "max/tokens": 9, "mean/reward": 1}))
    metrics = {metric["name"]: metric["delta"] for metric in compared(*runs)[1]["metrics"]}
    assert list(metrics) == ["pass@1/accuracy", "pass@64/accuracy", "tokens"]
    assert metrics["tokens"]["ci95"][0] < metrics["tokens"]["value"] == 200


@pytest.mark.parametrize("flags", [("--margin", -0.1), ("--margin", "inf"), ("--tail", -1), ("--logs-root", "absent")])
def test_wrong_usage(baseline, flags):
    assert nelcraft("compare", baseline, baseline, *flags).exit_code == 2


def test_the_figures_of_an_invalid_comparison_are_marked(tmp_path):
    runs = write_run(tmp_path / "a", [0.2, 0.6, 0.9]), write_run(tmp_path / "b", [None, 0.7, 0.8])
    printed = nelcraft("compare", *runs, "--output-dir", tmp_path).stdout
    assert "b INVALID 75.0 - - -" in " ".join(printed.split())
    assert "over the paired tasks only" in printed
    page = (tmp_path / "compare_details.md").read_text()
    assert "| b | INVALID | 75.0 | - | - | - |" in page
    assert "over the paired tasks only" in page
