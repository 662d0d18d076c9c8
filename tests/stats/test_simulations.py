"""Intervals and verdicts on simulated runs whose truth is known. `pytest -s` prints the shares."""

import os
from statistics import fmean

import numpy as np
import pytest
from scipy import optimize, special

from nelcraft.stats.elo import Matchup, compare_ratings, elo, win_rate
from nelcraft.stats.verdict import repeats_to_decide
from tests.support.stats import compare_rewards, judge, mean_reward, noise_share, weighting

SIZES = (30, 50, 220)
TRIALS = int(os.environ.get("TRIALS", 700))
# With few trials, the limits widen to three standard errors of the simulation itself.
MOST_FALSE_PASSES = max(0.035, 0.025 + 3 * (0.025 * 0.975 / TRIALS) ** 0.5)
LEAST_COVERAGE = min(0.93, 0.945 - 3 * (0.05 * 0.95 / TRIALS) ** 0.5)
LOGITS_PER_POINT = np.log(10) / 400
ANCHORS = np.array([900.0, 1000.0, 1150.0, 1300.0])
# How far tasks differ in the model's strength on them, in Elo points. It makes a task's four votes alike.
TASK_SPREAD = 200


def graded(rng, ease, repeats):
    return rng.beta(8 * ease[:, None], 8 * (1 - ease[:, None]), (len(ease), repeats)).tolist()


def solved(rng, ease, repeats):
    return (rng.random((len(ease), repeats)) < ease[:, None]).astype(float).tolist()


def score(rng, tasks, draw, repeats):
    return mean_reward(draw(rng, rng.beta(3, 2, tasks), repeats)), 0.6


def nearly_perfect(rng, tasks):
    return mean_reward(solved(rng, np.full(tasks, 0.95), 1)), 0.95


def reward_difference(rng, tasks, draw, repeats):
    ease = rng.beta(3, 2, tasks)
    return compare_rewards(draw(rng, ease, repeats), draw(rng, ease * 0.8, repeats)), -0.12


def ratio_of_sums(rng, tasks):
    ease, steps = rng.beta(3, 2, tasks), rng.integers(1, 10, tasks)
    sides = ((rng.binomial(steps, ease * kept) / steps)[:, None].tolist() for kept in (1, 0.8))
    return compare_rewards(*sides, weighting(weights=steps.tolist())), -0.12


def macro_average(rng, tasks):
    """The domain with a fifth of the tasks loses three times as much as the other."""
    small = np.arange(tasks) % 5 == 0
    ease = rng.beta(3, 2, tasks)
    sides = solved(rng, ease, 4), solved(rng, ease * np.where(small, 0.7, 0.9), 4)
    return compare_rewards(*sides, weighting(groups=small.tolist())), -0.12


def rare_flips(rng, tasks):
    """A deterministic model that loses six tasks of a run, on average."""
    before = rng.random(tasks) < 0.5
    after = before & (rng.random(tasks) > 12 / tasks)
    return compare_rewards(*((side[:, None] * 1.0).tolist() for side in (before, after))), -6 / tasks


def rare_collapses(rng, tasks, expected):
    """Graded rewards that hardly move, apart from the few that fall to 0."""
    before = rng.uniform(0.6, 1, (tasks, 1))
    after = (before + rng.normal(0, 0.028, (tasks, 1))) * (rng.random((tasks, 1)) > expected / tasks)
    return compare_rewards(before.tolist(), after.tolist()), -0.8 * expected / tasks


def battles(rng, strengths, anchors=ANCHORS):
    faced = rng.choice(anchors, len(strengths)) if len(anchors) != len(strengths) else anchors
    wins = rng.binomial(4, special.expit((strengths - faced) * LOGITS_PER_POINT))
    return [[Matchup(anchor, won, 4 - won, 0)] for anchor, won in zip(faced.tolist(), wins.tolist(), strict=True)]


def true_win_rate(strength, anchors=ANCHORS):
    offsets, weights = np.polynomial.hermite_e.hermegauss(40)
    chances = special.expit((strength + TASK_SPREAD * offsets[:, None] - anchors) * LOGITS_PER_POINT)
    return np.average(chances.mean(axis=1), weights=weights)


def true_elo(strength):
    """The rating that endless tasks would give."""
    rate = true_win_rate(strength)
    return optimize.brentq(lambda r: special.expit((r - ANCHORS) * LOGITS_PER_POINT).mean() - rate, 0, 3000)


TRUE_ELO = {strength: true_elo(strength) for strength in (1050, 1150)}
TRUE_WIN_RATE = true_win_rate(950, np.array([1000.0]))


def rating(rng, tasks):
    return elo(battles(rng, rng.normal(1150, TASK_SPREAD, tasks))), TRUE_ELO[1150]


def rating_difference(rng, tasks):
    strengths, anchors = rng.normal(1150, TASK_SPREAD, tasks), rng.choice(ANCHORS, tasks)
    found = compare_ratings(battles(rng, strengths, anchors), battles(rng, strengths - 100, anchors))
    return found, TRUE_ELO[1050] - TRUE_ELO[1150]


def head_to_head(rng, tasks):
    found = win_rate(battles(rng, rng.normal(950, TASK_SPREAD, tasks), np.full(tasks, 1000.0)))
    return found.mapped(lambda rate: rate - 0.5), TRUE_WIN_RATE - 0.5


def simulated(simulate, tasks, *settings):
    rng = np.random.default_rng(tasks)
    return [simulate(rng, tasks, *settings) for _ in range(TRIALS)]


def coverage(outcomes):
    return fmean(found.ci95[0] <= truth <= found.ci95[1] for found, truth in outcomes)


def by_interval_alone(found, margin):
    return "PASS" if found.ci95[0] > -margin else None


def false_passes(outcomes, rule=judge):
    return fmean(rule(found, -truth) == "PASS" for found, truth in outcomes)


@pytest.mark.parametrize("tasks", SIZES)
@pytest.mark.parametrize(
    ("simulate", "settings"),
    [
        pytest.param(score, (graded, 1), id="graded"),
        pytest.param(score, (solved, 3), id="right or wrong, 3 repeats"),
        pytest.param(nearly_perfect, (), id="right or wrong, 95% right"),
        pytest.param(rating, (), id="Elo"),
        pytest.param(head_to_head, (), id="head to head"),
    ],
)
def test_the_interval_of_a_score_covers_the_truth(simulate, settings, tasks, request):
    outcomes = simulated(simulate, tasks, *settings)
    print(f"\n{request.node.callspec.id}: covers {coverage(outcomes):.1%}", end="")
    assert LEAST_COVERAGE <= coverage(outcomes) <= 0.98
    if simulate is head_to_head:
        print(f", false PASS {false_passes(outcomes, by_interval_alone):.1%}", end="")
        assert false_passes(outcomes, by_interval_alone) <= MOST_FALSE_PASSES


@pytest.mark.parametrize("tasks", SIZES)
@pytest.mark.parametrize(
    ("simulate", "settings"),
    [
        pytest.param(reward_difference, (graded, 1), id="graded"),
        pytest.param(reward_difference, (solved, 3), id="right or wrong, 3 repeats"),
        pytest.param(reward_difference, (solved, 1), id="right or wrong"),
        pytest.param(rare_flips, (), id="right or wrong, rare flips"),
        pytest.param(ratio_of_sums, (), id="ratio of sums"),
        pytest.param(macro_average, (), id="macro average"),
        pytest.param(rating_difference, (), id="Elo"),
    ],
)
def test_a_difference_covers_the_truth_and_seldom_passes_a_loss_at_the_margin(simulate, settings, tasks, request):
    outcomes = simulated(simulate, tasks, *settings)
    covered, passed = coverage((found.estimate(), truth) for found, truth in outcomes), false_passes(outcomes)
    print(f"\n{request.node.callspec.id}: covers {covered:.1%}, false PASS {passed:.1%}", end="")
    assert LEAST_COVERAGE <= covered <= 0.98
    assert passed <= MOST_FALSE_PASSES


@pytest.mark.parametrize(("tasks", "expected"), [(30, 4), (50, 1.25), (50, 6), (220, 8)])
def test_rare_collapses_fool_a_t_interval_but_not_the_verdict(tasks, expected):
    outcomes = simulated(rare_collapses, tasks, expected)
    by_interval = false_passes(((found.estimate(), truth) for found, truth in outcomes), by_interval_alone)
    print(f"\n{expected} of {tasks} collapse: false PASS {false_passes(outcomes):.1%}, by t {by_interval:.1%}", end="")
    assert false_passes(outcomes) <= MOST_FALSE_PASSES < by_interval


def test_the_advised_repeats_bring_the_interval_to_the_margin():
    rng = np.random.default_rng(220)
    ease = rng.beta(3, 2, 220)
    sides = graded(rng, ease, 1), graded(rng, ease, 1)
    assert noise_share(*sides) is None
    found = compare_rewards(*sides).estimate()
    needed = repeats_to_decide(found.mapped(lambda end: end - found.value), 0.01, repeats=1, noise_share=1)
    again = compare_rewards(graded(rng, ease, needed), graded(rng, ease, needed)).estimate()
    assert (again.ci95[1] - again.ci95[0]) / 2 == pytest.approx(0.01, rel=0.15)
