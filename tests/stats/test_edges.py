"""Perfect scores, ties, sweeps, rare failures, weighted headlines and the rule with a cap."""

import random

import pytest
from scipy import stats

from nelcraft.stats.difference import Difference, Measured, compare_summaries, mean_difference
from nelcraft.stats.elo import Matchup, compare_ratings, elo
from nelcraft.stats.verdict import too_few_tasks
from tests.support.stats import compare_rewards, judge, mean_reward, verdict_on, weighting


def once(rewards):
    return [[reward] for reward in rewards]


@pytest.mark.parametrize("right", [0, 1, 17, 29, 30])
def test_right_or_wrong_answers_get_wilsons_interval(right):
    found = mean_reward(once([1] * right + [0] * (30 - right)))
    assert found.ci95 == pytest.approx(stats.binomtest(right, 30).proportion_ci(method="wilson"))


@pytest.mark.parametrize("tasks", [[[0.7]] * 30, [[1, 1, 1]] * 29 + [[1, 0, 1]], [[1.0]] * 29 + [[0.2]], [[0, 1]] * 30])
def test_a_score_has_an_interval_with_width_inside_its_range(tasks):
    found = mean_reward(tasks)
    low, high = found.ci95
    assert 0 <= low < found.value < high <= 1
    assert high - low > 0.05


def test_equal_graded_runs_leave_room_for_tasks_that_were_not_seen():
    rewards = once([0.5, 0.9] * 25)
    unseen = 0.7 * stats.binomtest(0, 50).proportion_ci().high
    assert compare_rewards(rewards, rewards).estimate().ci95 == pytest.approx((-unseen, unseen))


def test_a_pass_needs_a_margin_that_the_tasks_can_resolve():
    found = compare_rewards(once([0.8] * 50), once([0.79, 0.81] * 25))
    assert found.estimate().ci95[0] > -0.005
    assert (judge(found, 0.05), too_few_tasks(found, 0.05)) == ("INCONCLUSIVE", True)
    assert (judge(found, 0.06), too_few_tasks(found, 0.06)) == ("PASS", False)


def test_a_proven_gain_offsets_failures_that_were_not_seen():
    assert judge(compare_rewards(once([0.6] * 50), once([0.79, 0.81] * 25)), 0.01) == "PASS"


@pytest.mark.parametrize("collapsed", [1, 3, 8])
def test_the_worst_case_of_a_few_collapses_is_near_the_exact_bound(collapsed):
    found = compare_rewards(once([0.8] * 400), once([0] * collapsed + [0.8] * (400 - collapsed)))
    assert found.worst_case() == pytest.approx(-0.8 * stats.binomtest(collapsed, 400).proportion_ci().high, rel=0.03)


def test_a_change_in_one_of_several_repeats_counts_at_its_size():
    before = [[1, 1, 1, 1]] * 30
    partly, wholly = ([changed] * 6 + before[6:] for changed in ([1, 1, 1, 0], [0, 0, 0, 0]))
    found = compare_rewards(before, partly)
    assert found.estimate().ci95 == pytest.approx(compare_rewards(before, wholly).scaled(1 / 4).estimate().ci95)
    assert found.worst_case() == pytest.approx(-0.05 - stats.binomtest(0, 30).proportion_ci().high)


def test_a_clean_sweep_can_fail_and_pass():
    rng = random.Random(1)
    mixed = [[Matchup(1000, wins, 4 - wins, 0)] for wins in rng.choices(range(5), k=220)]
    lost, won = [[Matchup(1000, 0, 4, 0)]] * 220, [[Matchup(1000, 4, 0, 0)]] * 220
    pairs = (mixed, lost), (won, mixed), (mixed, won), (won, won), (lost, lost)
    assert [judge(compare_ratings(*pair), 50) for pair in pairs] == ["FAIL", "FAIL", "PASS", *["INCONCLUSIVE"] * 2]


def test_ties_prove_only_as_much_as_their_number():
    few, many = [[Matchup(1000, 0, 0, 4)]] * 3, [[Matchup(1000, 0, 0, 4)]] * 220
    assert elo(few).ci95[0] < 800 < 1200 < elo(few).ci95[1]
    assert [judge(compare_ratings(ties, ties), 50) for ties in (few, many)] == ["INCONCLUSIVE", "PASS"]


def test_a_ratio_of_sums_weighs_each_task_by_its_denominator():
    steps = weighting(weights=[1, 3, 6, 0])
    before, after = once([1, 1 / 3, 3 / 6, 1]), once([0, 2 / 3, 1 / 6, 0])
    assert mean_reward(before, steps).value == pytest.approx(5 / 10)
    assert compare_rewards(before, after, steps).value == pytest.approx(3 / 10 - 5 / 10)


def test_a_macro_average_ignores_the_sizes_of_its_groups_and_the_gaps_between_them():
    domains = weighting(groups="aabbbb")
    found = mean_reward(once([0.1, 0.12, 0.9, 0.9, 0.92, 0.92]), domains)
    assert found.value == pytest.approx((0.11 + 0.91) / 2)
    assert found.ci95 == pytest.approx((0.51, 0.51), abs=0.03)


def test_the_mean_of_differences_adds_their_variances():
    parts = [compare_summaries(Measured(0, error), Measured(value, 0)) for value, error in ((1, 3), (-3, 4))]
    assert mean_difference(parts).estimate().ci95 == pytest.approx(stats.norm.interval(0.95, -1, 2.5))
    assert mean_difference([*parts, Difference(5)]).estimate().ci95 is None


def test_a_difference_on_another_scale_gives_the_same_verdicts():
    found = compare_rewards(once([0.8] * 50), once([0] + [0.79, 0.81] * 24 + [0.8]))
    assert found.scaled(100).worst_case() == pytest.approx(100 * found.worst_case())


@pytest.mark.parametrize(
    ("values", "verdict"),
    [
        ([0] * 6, "PASS"),
        ([0.02] * 5 + [-0.12], "FAIL"),
        ([-0.04] * 6, "FAIL"),
        ([0.02] * 5 + [-0.04], "INCONCLUSIVE"),
        # Beyond the cap by 2.3 standard errors, which would fail a benchmark on its own.
        ([0.02] * 5 + [-0.08], "INCONCLUSIVE"),
    ],
)
def test_the_margin_is_for_the_mean_and_the_cap_for_each(values, verdict):
    differences = [compare_summaries(Measured(0, 0.013), Measured(value, 0)) for value in values]
    assert verdict_on(*differences, margin=0.02, cap=0.05) == verdict


def test_with_a_cap_all_tasks_together_rule_out_rare_failures():
    small = compare_rewards(once([0.8] * 30), once([0.79, 0.81] * 15))
    large = compare_rewards(once([0.8] * 300), once([0.79, 0.81] * 150))
    assert too_few_tasks(small, 0.05)
    assert verdict_on(small, large, margin=0.02, cap=0.05) == "PASS"
    assert verdict_on(small, small, margin=0.02, cap=0.05) == "INCONCLUSIVE"
