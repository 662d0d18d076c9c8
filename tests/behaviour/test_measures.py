import random
from dataclasses import astuple
from itertools import permutations, product
from statistics import fmean

import pytest
from msgspec.structs import replace

from nelcraft.analysis import behaviour
from nelcraft.analysis.behaviour import FAULTS
from nelcraft.analysis.compare import explanation
from nelcraft.analysis.compare.explanation import explain, mean_loss
from nelcraft.analysis.compare.results import LossByCause
from nelcraft.analysis.matching import Pairs
from nelcraft.base.wording import shortened
from nelcraft.model.columns import Samples, Tasks
from nelcraft.model.sample import Sample
from nelcraft.stats.difference import Difference
from nelcraft.stats.estimate import Estimate
from nelcraft.stats.verdict import Evidence, Rule, decide


def as_tasks(tasks):
    numbered = [replace(one, task=number) for number, task in enumerate(tasks) for one in task]
    return Tasks.of(Samples.of(numbered))


def on_lists(measure):
    return lambda before, after, *more: measure(Pairs(as_tasks(before), as_tasks(after)), *more)


loss_by_cause, compare_behaviour = on_lists(explanation.loss_by_cause), on_lists(behaviour.compare_behaviour)
token_growth, lengths = on_lists(behaviour.token_growth), on_lists(behaviour.lengths)


def behaviour_of(tasks):
    return behaviour.behaviour_of(as_tasks(tasks))


def sample(score=1, *faults, **fields):
    return Sample("task", score=score, **{fault: fault in faults for fault in FAULTS}, **fields)


def with_tokens(counts):
    return [[sample(output_tokens=count)] for count in counts]


@pytest.mark.parametrize("seed", range(20))
def test_the_causes_add_up_to_the_difference_under_any_weighting(seed):
    rng = random.Random(seed)

    def side():
        def one():
            return sample(rng.choice([-1, 0, 1, rng.random()]), *rng.sample(FAULTS, rng.randrange(3)))

        return [[one() for _ in range(rng.randint(1, 4))] for _ in range(30)]

    before, after = side(), side()
    for task in before if seed % 2 else ():
        task[0].weight, task[0].stratum, task[0].passage_hash = rng.randint(1, 5), rng.choice("abc"), rng.randint(1, 20)
    pairs = Pairs(as_tasks(before), as_tasks(after))
    old, new = (pairs.weighting.mean(tasks.rewards().means).value for tasks in pairs.sides)
    assert sum(astuple(loss_by_cause(before, after, 100))) == pytest.approx(100 * (new - old))


def test_a_sample_has_the_first_cause_that_applies_and_a_right_one_loses_nothing():
    after = [sample(0, "loop", "cut_off"), sample(0.5, "cut_off", "empty"), sample(1, "loop"), sample(0)]
    assert loss_by_cause([[sample()]] * 4, [[one] for one in after]) == LossByCause(-0.25, -0.125, 0, 0, -0.25)


def test_a_fault_that_one_side_does_not_record_is_not_compared():
    before, after = [[Sample("task", score=1)]] * 2, [[sample(0, "cut_off")]] * 2
    assert loss_by_cause(before, after) == LossByCause(0, 0, 0, 0, -1)
    assert compare_behaviour(before, after).cut_off is None
    assert behaviour_of(before) is None


def test_the_mean_over_benchmarks_puts_each_on_one_scale():
    parts = [(LossByCause(-10, 0, 0, 0, -2), 100), (LossByCause(0, -0.2, 0, 0, 0), 1), (None, 1)]
    assert astuple(mean_loss(parts, -0.2)) == pytest.approx((-0.1 / 3, -0.2 / 3, 0, 0, -0.1, 0, 0, 0))


@pytest.mark.parametrize(
    ("parts", "start"),
    [
        ((0, -9, 0, -2.5, -2.5), "9 of the 14 points lost are responses cut off at 8,192 tokens. Run both models"),
        ((-4, 0, 0, 0, -6), "6 of the 10 points lost are wrong answers, and 4 are responses stuck in a loop. Try"),
        ((0, 0, -1, 0, 0), "The whole loss of 1 point is empty answers. Check"),
        ((0, 0, 0, -9, 2), "Invalid tool calls cost 9 points. The net loss is 7, because the baseline also"),
    ],
)
def test_the_sentence_names_the_main_cause_and_a_next_step(parts, start):
    assert explain(LossByCause(*parts), 100, 8192, is_certain=True).startswith(start)


def test_wrong_answers_are_not_blamed_alone_where_cut_offs_are_unknown():
    assert "or cut-offs" in explain(LossByCause(0, 0, 0, 0, -0.2), 1, None, is_certain=True, knows_cut_offs=False)


def test_noise_and_gains_get_no_advice():
    assert explain(LossByCause(0, 0, 0, 0, -0.02), 1, None, is_certain=False).endswith("This may be noise.")
    assert explain(LossByCause(-0.01, 0, 0, 0, 0.03), 1, None, is_certain=True) is None


def test_repeats_of_a_task_do_not_narrow_an_interval():
    tasks = [[sample(0, *["loop"] * (number < 5), output_tokens=number)] for number in range(50)]
    once, often = behaviour_of(tasks), behaviour_of([task * 8 for task in tasks])
    assert once == often
    assert (once.loop.value, once.output_tokens.value, once.empty.value) == (0.1, 24.5, 0)
    assert once.loop.ci95 == pytest.approx((0.0435, 0.2136), abs=1e-4)
    assert once.empty.ci95[1] > 0.05


def test_changed_answers_are_counted_over_every_pair_of_responses():
    rng = random.Random(1)
    before, after = ([rng.choices("abc", k=repeats) for _ in range(20)] for repeats in (3, 2))
    found = compare_behaviour(
        *([[sample(answer_hash=answer) for answer in task] for task in side] for side in (before, after))
    ).answers_changed
    between = fmean(a != b for old, new in zip(before, after, strict=True) for a, b in product(old, new))
    within = fmean(a != b for old in before for a, b in permutations(old, 2))
    assert (found.share.value, found.between_baseline_repeats.value) == pytest.approx((between, within))


def test_without_answers_right_and_wrong_stand_in_but_grades_do_not():
    found = compare_behaviour([[sample(1)], [sample(0)]], [[sample(0)], [sample(0)]]).answers_changed
    assert (found.basis, found.share.value, found.between_baseline_repeats) == ("score", 0.5, None)
    assert compare_behaviour([[sample(0.5)]], [[sample(0.6)]]).answers_changed is None


def test_the_interval_of_token_growth_covers_the_truth():
    rng = random.Random(2)
    covered = 0
    for _ in range(300):
        levels = [rng.lognormvariate(6, 0.7) for _ in range(100)]
        sides = (with_tokens(level * factor * rng.lognormvariate(0, 0.4) for level in levels) for factor in (1, 1.1))
        low, high = token_growth(*sides).ci95
        covered += low < 0.1 < high
    assert 0.91 < covered / 300 < 0.99


@pytest.mark.parametrize(
    ("on_score", "interval", "verdict"),
    [
        ("PASS", (-0.3, 0.04), "PASS"),
        ("PASS", (0.01, 0.09), "INCONCLUSIVE"),
        ("PASS", None, "INCONCLUSIVE"),
        ("PASS", (0.06, 0.09), "FAIL"),
        ("INCONCLUSIVE", (0.06, 0.09), "FAIL"),
        ("FAIL", (0, 0.01), "FAIL"),
        ("INVALID", (0.06, 0.09), "INVALID"),
        (None, (0, 0.01), None),
        (None, (0.06, 0.09), "FAIL"),
    ],
)
def test_the_limit_on_tokens_joins_the_verdict(on_score, interval, verdict):
    ends = {"PASS": (0, 0), "FAIL": (-1, -1)}.get(on_score, (-1, 0))
    gain = Difference(ends[0], lambda _tail: ends)
    evidence = [Evidence(gain=gain, token_growth=Estimate(0, interval), is_invalid=on_score == "INVALID")]
    margin = on_score and 0.02
    assert decide(evidence, Rule(margin, token_growth=0.05)).overall.verdict == verdict
    assert decide(evidence, Rule(margin)).overall.verdict == on_score


@pytest.mark.parametrize("counts", [[7], [0, 0, 3], [0, 1, 25], range(0, 100_000, 37)])
def test_the_histogram_holds_every_sample_in_few_bins(counts):
    found = lengths(with_tokens(counts), with_tokens([7]))
    assert (sum(found.baseline), sum(found.candidate)) == (len(counts), 1)
    assert len(found.edges) - 1 == len(found.baseline) <= 24


@pytest.mark.parametrize("padding", [0, 100_000])
def test_shortening_never_leaves_part_of_a_key(padding):
    key = "nvapi-" + "k9" * 16
    for offset in range(60, 100, 5):
        text = shortened(f"{'a' * offset} {key} {'b' * (300 + padding)} {key} {'c' * offset}", 200)
        assert "k9" not in text
        assert (text[0], text[-1], len(text) < 260) == ("a", "c", True)
