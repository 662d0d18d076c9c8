"""Stopping early and planning, against published bounds and simulations. `pytest -s` prints the shares."""

from dataclasses import replace
from statistics import fmean

import numpy as np
import pytest

from nelcraft.stats.looks import SHARES, bounds, first_verdict, looks
from nelcraft.stats.power import Design, cheapest_repeats, half_width, pass_chance, smallest_limits
from tests.support.stats import compare_rewards, judge, verdict_on

# With this ease of tasks, the score is 0.6 and the variance within a task is 0.12.
EASE, SCORE, VARIANCE = (0.6, 0.4), 0.6, 0.12


def answers(rng, tasks, repeats, loss=0.0):
    """The baseline's and the candidate's rewards."""
    ease = rng.beta(*EASE, (tasks, 1))
    return [(rng.random((tasks, repeats)) < ease * kept).astype(float) for kept in (1, 1 - loss / SCORE)]


def stopped(baseline, candidate, margin, complete=None):
    def verdict_at(look):
        gain = compare_rewards(baseline[: look.tasks].tolist(), candidate[: look.tasks].tolist())
        return verdict_on(gain, margin=margin, tails=(look.pass_tail, look.fail_tail))

    return first_verdict(looks(len(baseline)), len(baseline) if complete is None else complete, verdict_at)


@pytest.mark.parametrize(("rate", "power"), [(0.025, 2), (0.025, 1), (0.0025, 1)])
def test_the_bounds_spend_the_error_rate_as_planned(rate, power):
    shares = np.array(SHARES)
    steps = np.random.default_rng(1).normal(0, np.sqrt(np.diff(shares, prepend=0)), (400_000, len(shares)))
    crossed = np.maximum.accumulate(steps.cumsum(axis=1) / np.sqrt(shares) > bounds(rate, power), axis=1).mean(axis=0)
    planned = rate * shares**power
    assert np.all(np.abs(crossed - planned) < 4 * np.sqrt(planned / len(steps)))


def test_looks_of_too_few_tasks_are_skipped_and_several_benchmarks_pass_only_at_the_end():
    assert [look.tasks for look in looks(300)] == [38, 75, 150, 225, 300]
    assert looks(30) == ((30, 0.025, 0.025),)
    *early, last = looks(300, 4, capped=True)
    assert [look.pass_tail for look in (*early, last)] == [0, 0, 0, 0, 0.025]
    assert all(shared.fail_tail < alone.fail_tail / 4 for shared, alone in zip(early, looks(300), strict=False))


def test_the_verdict_does_not_depend_on_when_it_is_asked_for():
    sides = answers(np.random.default_rng(1), 2000, 1, loss=0.2)
    verdict, look = stopped(*sides, 0.03)
    assert (verdict, look.tasks <= 250) == ("FAIL", True)
    assert stopped(*sides, 0.03, look.tasks - 1) is None
    assert {stopped(*sides, 0.03, complete) for complete in range(look.tasks, 2000, 250)} == {(verdict, look)}


@pytest.mark.parametrize(("tasks", "repeats"), [(120, 1), (60, 4)])
def test_looks_seldom_pass_a_loss_at_the_margin_even_when_wrong_answers_finish_last(tasks, repeats):
    """The controller looks at a random moment, and again at the end. All samples of the candidate start at once."""
    rng, margin, trials = np.random.default_rng(tasks), 0.1, 4000
    verdicts, by_finished_rows = [], []
    for trial in range(trials):
        baseline, candidate = answers(rng, tasks, repeats, loss=margin)
        seconds = np.arange(tasks)[:, None] / tasks + rng.exponential(np.where(candidate, 0.02, 0.3))
        done = (seconds < rng.uniform(0.3, 1.5)).all(axis=1)
        prefix = tasks if done.all() else int(done.argmin())
        verdicts.append((stopped(baseline, candidate, margin, prefix) or stopped(baseline, candidate, margin))[0])
        if trial < 200:
            by_finished_rows.append(judge(compare_rewards(baseline[done].tolist(), candidate[done].tolist()), margin))
    passed, failed, naive = (
        verdicts.count("PASS") / trials,
        verdicts.count("FAIL") / trials,
        by_finished_rows.count("PASS"),
    )
    print(
        f"\n{tasks} x {repeats}: false PASS {passed:.1%}, FAIL {failed:.1%}; by finished rows {naive / 200:.0%}", end=""
    )
    assert max(passed, failed) <= 0.035
    assert naive / 200 > 0.035


@pytest.mark.parametrize(
    ("sizes", "margin", "cap"),
    [
        ([(500, 1)], 0.05, None),
        ([(198, 8)], 0.03, None),
        ([(30, 16)], 0.08, None),
        ([(30, 16)], 0.06, None),
        ([(100, 8), (300, 1)], 0.07, None),
        ([(100, 8), (300, 1), (30, 16)], 0.03, 0.08),
    ],
)
def test_the_plans_chance_of_a_pass_is_close_to_the_truth(sizes, margin, cap):
    rng = np.random.default_rng(1)

    def passes():
        runs = [answers(rng, *size) for size in sizes]
        if len(runs) == 1:
            return stopped(*runs[0], margin)[0] == "PASS"
        found = [compare_rewards(*(side.tolist() for side in sides)) for sides in runs]
        if cap:
            return verdict_on(*found, margin=margin, cap=cap) == "PASS"
        return all(judge(each, margin) == "PASS" for each in found)

    designs = [Design(*size, VARIANCE, SCORE, pass_tail=looks(size[0], len(sizes))[-1].pass_tail) for size in sizes]
    planned, true = pass_chance(designs, margin, cap), fmean(passes() for _ in range(300))
    print(f"\n{sizes}, margin {margin}, cap {cap}: planned {planned:.0%}, simulated {true:.0%}", end="")
    assert planned == pytest.approx(true, abs=0.1)


def test_the_cheapest_repeats_reach_the_wanted_chance_and_no_fewer_do():
    designs = [Design(198, 8, VARIANCE, SCORE), Design(12_000, 1, VARIANCE, SCORE), Design(100, 4, VARIANCE, SCORE)]

    def chance(repeats):
        return pass_chance([replace(each, repeats=n) for each, n in zip(designs, repeats, strict=True)], 0.02, 0.04)

    first, second, third = found = cheapest_repeats(designs, 0.02, 0.04)
    assert second == 1
    assert chance(found) >= 0.8 > max(chance((first, 1, third - 1)), chance((first - 1, 1, third)))


@pytest.mark.parametrize("design", [Design(300, 1, 0.025, SCORE, greedy=True), Design(30, 8, VARIANCE, SCORE)])
def test_when_no_repeats_help_a_wider_margin_does(design):
    assert cheapest_repeats([design], 0.02) is None
    margin, _ = smallest_limits([design], 0.02)
    assert pass_chance([design], margin) >= 0.8 > pass_chance([design], margin - 0.001)
    assert half_width(design) < margin


def test_a_cap_that_is_in_the_way_grows_too():
    designs = [Design(30, 8, VARIANCE, SCORE), Design(2000, 1, VARIANCE, SCORE)]
    margin, cap = smallest_limits(designs, 0.02, 0.05)
    assert margin < cap > 0.05
    assert pass_chance(designs, margin, cap) >= 0.8
