"""Intervals and verdicts on simulated runs of 220 tasks whose truth is known. `pytest -s` prints the shares."""

from statistics import fmean

import numpy as np
import pytest
from scipy import optimize, special

from nelcraft.stats.elo import Matchup, elo, elo_difference, win_rate
from nelcraft.stats.estimate import mean_of
from nelcraft.stats.paired import noise_share, paired_difference
from nelcraft.stats.verdict import decide, repeats_to_decide

TASKS = 220
RUNS = 2000
LOGITS_PER_POINT = np.log(10) / 400
ANCHORS = np.resize([900.0, 1000.0, 1150.0, 1300.0], TASKS)
# How far tasks differ in the model's strength on them, in Elo points. It makes a task's four votes alike.
TASK_SPREAD = 200


def graded(rng, ease, repeats):
    return rng.beta(8 * ease[:, None], 8 * (1 - ease[:, None]), (TASKS, repeats)).tolist()


def solved(rng, ease, repeats):
    return rng.binomial(1, ease[:, None], (TASKS, repeats)).tolist()


def mean_reward(rng, draw, repeats):
    return mean_of([fmean(task) for task in draw(rng, rng.beta(3, 2, TASKS), repeats)]), 0.6


def reward_difference(rng, draw, repeats):
    ease = rng.beta(3, 2, TASKS)
    return paired_difference(draw(rng, ease, repeats), draw(rng, ease * 0.95, repeats)), -0.03


def rare_flips(rng, repeats):
    """A nearly deterministic model that loses one task in a hundred for good."""
    before = rng.random(TASKS) < 0.5
    after = before & (rng.random(TASKS) > 0.02)
    return paired_difference(*(np.tile(side[:, None] * 1, repeats).tolist() for side in (before, after))), -0.01


def battles(rng, strengths, anchors=ANCHORS):
    wins = rng.binomial(4, special.expit((strengths - anchors) * LOGITS_PER_POINT))
    return [[Matchup(anchor, won, 4 - won, 0)] for anchor, won in zip(anchors.tolist(), wins.tolist(), strict=True)]


def true_win_rate(strength, anchors=ANCHORS[:4]):
    offsets, weights = np.polynomial.hermite_e.hermegauss(40)
    chances = special.expit((strength + TASK_SPREAD * offsets[:, None] - anchors) * LOGITS_PER_POINT)
    return np.average(chances.mean(axis=1), weights=weights)


def true_elo(strength):
    """The rating that endless tasks would give."""
    rate = true_win_rate(strength)
    return optimize.brentq(lambda r: special.expit((r - ANCHORS[:4]) * LOGITS_PER_POINT).mean() - rate, 0, 3000)


TRUE_ELO = {strength: true_elo(strength) for strength in (1100, 1150)}
TRUE_WIN_RATE = true_win_rate(950, np.array([1000.0]))


def rating(rng):
    return elo(battles(rng, rng.normal(1150, TASK_SPREAD, TASKS))), TRUE_ELO[1150]


def rating_difference(rng):
    strengths = rng.normal(1150, TASK_SPREAD, TASKS)
    return elo_difference(battles(rng, strengths), battles(rng, strengths - 50)), TRUE_ELO[1100] - TRUE_ELO[1150]


def head_to_head(rng):
    found = win_rate(battles(rng, rng.normal(950, TASK_SPREAD, TASKS), np.full(TASKS, 1000.0)))
    return found.mapped(lambda rate: rate - 0.5), TRUE_WIN_RATE - 0.5


@pytest.mark.parametrize(
    ("simulate", "settings", "most_coverage"),
    [
        pytest.param(mean_reward, (graded, 1), 0.97, id="graded mean"),
        pytest.param(mean_reward, (solved, 3), 0.97, id="binary mean, 3 repeats"),
        pytest.param(rating, (), 0.97, id="Elo"),
        pytest.param(head_to_head, (), 0.97, id="head to head"),
        pytest.param(reward_difference, (graded, 1), 0.97, id="graded difference"),
        pytest.param(reward_difference, (solved, 3), 0.97, id="binary difference, 3 repeats"),
        pytest.param(reward_difference, (solved, 1), 0.97, id="binary difference"),
        pytest.param(rare_flips, (1,), 1, id="binary difference, rare flips"),
        pytest.param(rare_flips, (2,), 1, id="binary difference, rare flips, 2 repeats"),
        pytest.param(rating_difference, (), 0.97, id="Elo difference"),
    ],
)
def test_interval_covers_the_truth_and_seldom_passes_a_loss_at_the_margin(simulate, settings, most_coverage, request):
    rng = np.random.default_rng(220)
    outcomes = [simulate(rng, *settings) for _ in range(RUNS)]
    covered = fmean(found.ci95[0] <= truth <= found.ci95[1] for found, truth in outcomes)
    print(f"\n{request.node.callspec.id}: covers {covered:.1%}", end="")
    assert 0.93 <= covered <= most_coverage
    if outcomes[0][1] < 0:
        passed = fmean(decide(found, -truth) == "PASS" for found, truth in outcomes)
        print(f", false PASS {passed:.1%}", end="")
        assert passed <= 0.035


def test_the_advised_repeats_bring_the_interval_to_the_margin():
    rng = np.random.default_rng(220)
    ease = rng.beta(3, 2, TASKS)
    sides = graded(rng, ease, 1), graded(rng, ease, 1)
    assert noise_share(*sides) is None
    found = paired_difference(*sides)
    needed = repeats_to_decide(found.mapped(lambda end: end - found.value), 0.01, repeats=1, noise_share=1)
    again = paired_difference(graded(rng, ease, needed), graded(rng, ease, needed))
    assert (again.ci95[1] - again.ci95[0]) / 2 == pytest.approx(0.01, rel=0.15)
