"""Stopping early and planning, against published bounds and simulations. `pytest -s` prints the shares."""

import os
from dataclasses import replace
from statistics import fmean

import numpy as np
import pytest

from nelcraft.stats.looks import SHARES, Schedule, bounds, reached, verdicts
from nelcraft.stats.power import Design, cheapest_repeats, early_pass_chances, half_width, pass_chance, smallest_limits
from nelcraft.stats.verdict import Evidence, Rates, Rule, decide
from tests.support.simulated_studies import AA, EASE, SCORE, VARIANCE, Benchmark, SimulatedStudy, planned_chance
from tests.support.stats import compare_rewards, judge


def answers(rng, tasks, repeats, loss=0.0):
    """The baseline's and the candidate's rewards."""
    ease = rng.beta(*EASE, (tasks, 1))
    return [(rng.random((tasks, repeats)) < ease * kept).astype(float) for kept in (1, 1 - loss / SCORE)]


def stopped(baseline, candidate, margin, complete=None):
    """The verdict and the tasks that it took, or None if `complete` tasks are too few."""

    def evidence_at(look):
        first = slice(look.each["one"].tasks)
        return {"one": Evidence(gain=compare_rewards(baseline[first].tolist(), candidate[first].tolist()))}

    tasks = len(baseline)
    taken = reached(Schedule().looks({"one": tasks}), {"one": tasks if complete is None else complete})
    found = ((verdict, look.each["one"].tasks) for look, verdict in verdicts(taken, evidence_at, Rule(margin)))
    return next((each for each in found if each[0] != "INCONCLUSIVE" or each[1] == tasks), None)


def studies(trials, *design):
    return [SimulatedStudy(np.random.default_rng(seed), *design) for seed in range(trials)]


def gain_of(lost, tasks=400, **more):
    return Evidence(gain=compare_rewards([[1]] * tasks, [[0]] * lost + [[1]] * (tasks - lost)), **more)


@pytest.mark.parametrize(("rate", "power"), [(0.025, 2), (0.025, 1), (0.0025, 1)])
def test_the_bounds_spend_the_error_rate_as_planned(rate, power):
    shares = np.array(SHARES)
    steps = np.random.default_rng(1).normal(0, np.sqrt(np.diff(shares, prepend=0)), (400_000, len(shares)))
    crossed = np.maximum.accumulate(steps.cumsum(axis=1) / np.sqrt(shares) > bounds(rate, power), axis=1).mean(axis=0)
    planned = rate * shares**power
    assert np.all(np.abs(crossed - planned) < 4 * np.sqrt(planned / len(steps)))


def test_looks_of_too_few_tasks_are_skipped_and_a_small_benchmark_runs_ahead():
    def tasks(**sizes):
        return [[own.tasks for own in look.each.values()] for look in Schedule(len(sizes)).looks(sizes)]

    assert tasks(one=300) == [[38], [75], [150], [225], [300]]
    assert tasks(large=300, small=80, tiny=12)[:3] == [[38, 30, 12], [75, 30, 12], [150, 40, 12]]
    assert [look.each for look in Schedule().looks({"one": 30})] == [{"one": (30, 0.025, 0.025, False)}]


def test_a_look_waits_for_a_benchmark_unless_it_is_far_behind_and_then_cannot_pass():
    planned = Schedule(2, capped=True).looks({"a": 6400, "b": 6400})
    assert list(reached(planned, {"a": 500, "b": 399})) == []
    for lost, verdict in ((0, "INCONCLUSIVE"), (100, "FAIL")):
        taken = reached(planned, {"a": 500, "b": 0})
        assert [found for _, found in verdicts(taken, lambda _, n=lost: {"a": gain_of(n)}, Rule(0.1, 0.1))] == [verdict]


def test_a_benchmark_that_has_not_run_counts_as_having_lost_nothing():
    found = [decide([gain_of(60)], Rule(0.05, 0.5), rates=Rates(absent=count)).overall.verdict for count in (0, 1, 3)]
    assert found == ["FAIL", "FAIL", "INCONCLUSIVE"]


def test_a_benchmark_that_looks_low_after_a_few_tasks_is_not_left_out_of_a_pass():
    def verdict(*evidence):
        return decide(evidence, Rule(0.05, 0.3)).overall.verdict

    assert verdict(gain_of(0), gain_of(40, headroom=0)) == "PASS"
    assert verdict(gain_of(0), gain_of(40, headroom=0, stopped_early=True)) == "INCONCLUSIVE"
    # Nor may it dilute the loss of the others.
    assert verdict(gain_of(20), gain_of(0, stopped_early=True)) == "PASS"
    assert verdict(gain_of(20), gain_of(0, headroom=0, stopped_early=True)) == "INCONCLUSIVE"


def test_on_the_sizes_of_aa_a_loss_fails_early_and_no_loss_passes_as_planned():
    """benchmarks/early_stopping.py has more trials and more cases."""
    rule = Rule(0.02, 0.05)
    found, work = zip(
        *(study.run(later=["gdpval"]) for study in studies(30, AA, dict.fromkeys(AA, 0.06), rule)), strict=True
    )
    assert (set(found), fmean(work) <= 0.25) == ({"FAIL"}, True)
    passed = fmean(study.run()[0] == "PASS" for study in studies(60, AA, {}, rule))
    assert passed == pytest.approx(planned_chance(AA, rule), abs=0.12)


def test_the_chances_of_an_early_pass_are_close_to_the_truth():
    benchmarks, rule = {"a": Benchmark(1000, 1), "b": Benchmark(100, 8)}, Rule(0.06, 0.1)
    designs = {name: Design(each.tasks, each.repeats, VARIANCE, SCORE) for name, each in benchmarks.items()}
    work = np.array([study.run()[1] for study in studies(100, benchmarks, {}, rule)])
    planned = early_pass_chances(designs, Schedule(2, capped=True), rule.margin, rule.cap)
    assert list(planned.values()) == pytest.approx([(work <= share).mean() for share in planned], abs=0.12)
    assert (len(planned), max(planned.values()) > 0.8) == (5, True)


def test_extensions_seldom_pass_a_loss_at_the_margin_only_if_the_study_remembers_them():
    def false_passes(**options):
        every = studies(300, {"one": Benchmark(60, 2)}, {"one": 0.1}, Rule(0.1))
        return fmean(study.extended(SimulatedStudy.with_twice_the_tasks, **options) == "PASS" for study in every)

    assert false_passes() <= 0.035 < false_passes(remembers=False)


def test_the_advised_extension_decides_as_often_as_it_says():
    """The true losses are spread around the margin, as the advice takes them to be."""
    said, decided = [], []
    for seed in range(150):
        rng = np.random.default_rng(seed)
        study = SimulatedStudy(rng, {"one": Benchmark(300, 2)}, {"one": rng.uniform(0, 0.12)}, Rule(0.06))
        if study.run()[0] == "INCONCLUSIVE" and (chance := study.as_advised(1)):
            said.append(chance)
            decided.append(study.run(1)[0] != "INCONCLUSIVE")
    assert (len(said) > 30, fmean(decided)) == (True, pytest.approx(fmean(said), abs=0.15))


def test_the_verdict_does_not_depend_on_when_it_is_asked_for():
    sides = answers(np.random.default_rng(1), 2000, 1, loss=0.2)
    verdict, tasks = stopped(*sides, 0.03)
    assert (verdict, tasks <= 250) == ("FAIL", True)
    assert stopped(*sides, 0.03, tasks - 1) is None
    assert {stopped(*sides, 0.03, complete) for complete in range(tasks, 2000, 250)} == {(verdict, tasks)}


@pytest.mark.parametrize(("tasks", "repeats"), [(120, 1), (60, 4)])
def test_looks_seldom_pass_a_loss_at_the_margin_even_when_wrong_answers_finish_last(tasks, repeats):
    """The controller looks at a random moment, and again at the end. All samples of the candidate start at once."""
    rng, margin, trials = np.random.default_rng(tasks), 0.1, int(os.environ.get("TRIALS", 1500))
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
    benchmarks, rule = {str(size): Benchmark(*size) for size in sizes}, Rule(margin, cap)
    planned = planned_chance(benchmarks, rule)
    true = fmean(study.run()[0] == "PASS" for study in studies(300, benchmarks, {}, rule))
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
