import math

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, stats

from nelcraft.stats.difference import Difference, tango
from nelcraft.stats.elo import Matchup, compare_ratings, elo, win_rate
from nelcraft.stats.estimate import Estimate, Z, mean_of, t_quantile
from nelcraft.stats.rewards import bayes_at_n
from nelcraft.stats.verdict import repeats_to_decide
from tests.support.stats import compare_rewards, judge, noise_share, paired_difference


@pytest.mark.parametrize("freedom", [*range(1, 12), 44, 219, 1000, 1001, 100_000])
def test_t_quantile_is_scipys(freedom):
    assert t_quantile(freedom) == pytest.approx(stats.t.ppf(0.975, freedom), abs=1e-8)
    assert t_quantile(freedom, 1e-4) == pytest.approx(stats.t.isf(1e-4, freedom), rel=1e-6)


@given(st.lists(st.integers(-100, 100), min_size=2, unique=True))
def test_interval_of_a_mean_is_scipys(values):
    assert mean_of(values).ci95 == pytest.approx(stats.ttest_1samp(values, 0).confidence_interval(), abs=1e-6)


def test_one_task_has_no_interval():
    assert mean_of([0.4]) == Estimate(0.4, None)
    assert elo([[Matchup(1000, 3, 1, 0)]]).ci95 is None
    assert mean_of([]) == Estimate(None, None)


@pytest.mark.parametrize(
    ("matchups", "gyms_elo"),
    [
        ([(1000, 500, 300, 80)], 1080.3659371122853),
        ([(1000, 60, 30, 10), (1300, 20, 70, 10)], 1108.2668012285012),
        ([(1000, 8, 0, 0), (1400, 4, 0, 0)], 2333.159528623726),
        ([(1000, 1999, 1, 0)], 2199.8261952903927),
        ([(1000, 0, 0, 0)], None),
    ],
)
def test_elo_is_gyms(matchups, gyms_elo):
    assert elo([[Matchup(*matchup)] for matchup in matchups]).value == pytest.approx(gyms_elo, abs=1e-8)


def test_elo_interval_by_hand():
    # At an even score each task is one point off, and the eight votes carry an information of 2.
    error = 400 / math.log(10) * math.sqrt(2 * 2) / 2
    half_width = stats.t.ppf(0.975, 1) * error
    tasks = [[Matchup(1000, 3, 1, 0)], [Matchup(1000, 1, 3, 0)]]
    assert elo(tasks).ci95 == pytest.approx((1000 - half_width, 1000 + half_width))


def test_a_clean_sweep_is_a_bound_without_an_interval():
    sweep, mixed = [[Matchup(1000, 4, 0, 0)]] * 2, [[Matchup(1000, 3, 1, 0)], [Matchup(1000, 1, 3, 0)]]
    assert elo(sweep).ci95 is None
    assert compare_ratings(mixed, sweep).value == pytest.approx(1199.83, abs=0.01)


def test_win_rate_of_tasks_that_all_agree_is_not_certain():
    exact = stats.binomtest(0, 20).proportion_ci()
    assert win_rate([[Matchup(1000, 0, 4, 0)]] * 20).ci95 == pytest.approx(exact)
    assert win_rate([[Matchup(1000, 0, 0, 4)]] * 20).ci95 == pytest.approx((0.5 - exact.high / 2, 0.5 + exact.high / 2))


@pytest.mark.parametrize(("gained", "lost", "tasks"), [(3, 9, 220), (1, 1, 10), (40, 12, 100)])
def test_tangos_ends_are_where_the_score_test_rejects(gained, lost, tasks):
    def score(difference):
        def unlikelihood(share):
            cells = (share + difference, share, 1 - 2 * share - difference)
            return -stats.multinomial.logpmf([gained, lost, tasks - gained - lost], tasks, cells)

        bounds = max(0, -difference) + 1e-9, (1 - difference) / 2 - 1e-9
        share = optimize.minimize_scalar(unlikelihood, bounds=bounds, options={"xatol": 1e-10}).x
        return (gained - lost - tasks * difference) / math.sqrt(tasks * (2 * share + difference * (1 - difference)))

    assert [score(end) for end in tango(gained, lost, tasks)] == pytest.approx([Z, -Z], abs=1e-4)


@given(st.integers(0, 30), st.integers(0, 30), st.integers(0, 30))
def test_tango_holds_the_difference_and_mirrors(gained, lost, same):
    tasks = max(gained + lost + same, 1)
    low, high = tango(gained, lost, tasks)
    assert -1 <= low <= (gained - lost) / tasks <= high <= 1
    assert low < high
    assert tango(lost, gained, tasks) == pytest.approx((-high, -low), abs=1e-7)


def test_binary_repeats_that_never_differ_prove_no_more_than_one():
    twice = [[1, 1], [0, 1]] * 25
    assert paired_difference(twice, twice) == Estimate(0, tango(0, 0, 50))
    assert compare_rewards(twice, [[0, 1], [0, 0]] * 25).method == "paired t"
    assert compare_rewards([[0.5]] * 50, [[0.5]] * 50).method == "paired t"


@pytest.mark.parametrize(
    ("successes", "trials", "mean", "variance"),
    [([3, 4], 5, 9 / 14, 11 / 784), ([1, 0, 1], 1, 5 / 9, 1 / 54), ([4, 4, 4], 4, 5 / 6, 5 / 756)],
)
def test_bayes_at_n(successes, trials, mean, variance):
    found = bayes_at_n(successes, trials)
    assert (found.n, found.mean, found.std**2) == pytest.approx((trials, mean, variance), abs=1e-15)


@pytest.mark.parametrize(
    ("interval", "verdict"),
    [
        ((-0.9, 3), "PASS"),
        ((-1, 3), "INCONCLUSIVE"),
        ((-3, -1), "INCONCLUSIVE"),
        ((-3, -1.1), "FAIL"),
        (None, "INCONCLUSIVE"),
    ],
)
def test_verdict_at_a_margin_of_one(interval, verdict):
    assert judge(Difference(0, interval and (lambda _tail: interval)), 1) == verdict


def test_repeats_shrink_only_the_noise():
    wide = Estimate(0, (-2.1, 2.1))
    assert repeats_to_decide(wide, 1, repeats=1, noise_share=1) == 5
    assert repeats_to_decide(wide, 1, repeats=2, noise_share=0.9) == 15
    assert repeats_to_decide(wide, 1, repeats=2, noise_share=0.5) is None
    assert repeats_to_decide(Estimate(-1, (-2, 0)), 1, repeats=1, noise_share=1) is None


def test_noise_is_known_only_from_repeats():
    assert noise_share([[0.1], [0.2]], [[0.3], [0.9]]) is None
    assert noise_share([[0.1, 0.1], [0.2, 0.2]], [[0.3, 0.3], [0.9, 0.9]]) == 0
    assert noise_share([[0, 1], [0, 1]], [[0.5], [0.6]]) == 1
