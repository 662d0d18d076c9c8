"""What a margin means on each scale, and which way a figure gets better."""

import random

import pytest

from nelcraft.base.errors import NelcraftError
from nelcraft.model.margin import Margin
from nelcraft.readers.figures import metric_named
from tests.support.command import nelcraft
from tests.support.gym_runs import codes, compared, votes, write_run
from tests.support.tables import write_table


@pytest.mark.parametrize(("given", "points"), [("2%", 2), (" 2 % ", 2), (2, 2), (0.02, 2), ("0.5%", 0.5), (0.07, 7)])
def test_the_forms_of_a_margin(given, points):
    margin = Margin.parse(given)
    assert (margin.size, Margin.parse(str(margin)).size, Margin.parse(margin.number).size) == (points,) * 3


@pytest.mark.parametrize("given", [0.1, "0.5", 0.99, -1, "nan", "inf", "two", "", "%", "2,5"])
def test_an_ambiguous_or_impossible_margin_is_refused(given):
    with pytest.raises(NelcraftError, match="--margin"):
        Margin.parse(given)


@pytest.mark.parametrize("top", [1, 10, 100])
@pytest.mark.parametrize(("kept", "verdict"), [(0.995, "PASS"), (0.9, "FAIL")])
def test_two_points_are_the_same_on_every_scale(tmp_path, top, kept, verdict):
    rng = random.Random(1)
    before = [top * rng.uniform(0.6, 0.95) for _ in range(400)]
    after = [score * kept * rng.uniform(0.99, 1.01) for score in before]
    sides = write_table(tmp_path / "a.csv", score=before), write_table(tmp_path / "b.csv", score=after)
    assert {compared(*sides, "--margin", margin)[1]["verdict"] for margin in ("2%", 2, 0.02)} == {verdict}


def test_a_loss_below_one_is_no_share(tmp_path):
    before = [0.05 + task / 1e5 for task in range(300)]
    sides = (
        write_table(tmp_path / "a.csv", loss=before),
        write_table(tmp_path / "b.csv", loss=[1.3 * x for x in before]),
    )
    assert compared(*sides, "--metric", "loss", "--margin", 2)[1]["verdict"] == "FAIL"


def test_on_one_rating_a_bare_number_counts_elo_points(tmp_path):
    sides = [write_run(tmp_path / side, [votes(ref=(1000, won, 4 - won, 0)) for won in (1, 3)]) for side in "ab"]
    assert [compared(*sides, "--margin", margin)[1]["margin"] for margin in (150, "2%")] == [150, 40]


@pytest.mark.parametrize(
    ("direction", "lower", "names"),
    [
        ("named", False, "correct isCorrect mmlu_acc scores.f1 exact_match pass@1 match/accuracy judge_score"),
        ("named", True, "wer word_perplexity bits_per_byte error_rate eval_loss latency_ms"),
        ("guessed", False, "error_free no_errors quality acc_drop risk_score attack_success"),
        ("guessed", True, "hallucinated failed toxicity_score incorrect not_correct accuracy_loss"),
    ],
)
def test_what_a_name_says_of_the_direction(direction, lower, names):
    found = {name: metric_named(name, (0, 1)) for name in names.split()}
    assert {
        name for name, each in found.items() if (each.direction, each.lower_is_better) != (direction, lower)
    } == set()


@pytest.fixture
def rising(tmp_path):
    before, after = [1] * 100 + [0] * 300, [1] * 220 + [0] * 180
    return write_table(tmp_path / "a.csv", flagged=before), write_table(tmp_path / "b.csv", flagged=after)


def test_a_pass_may_not_rest_on_a_guess(rising):
    words = *rising, "--metric", "flagged", "--margin", 2
    refused = nelcraft("compare", *words)
    assert (refused.exit_code, "--higher-is-better or --lower-is-better" in refused.stderr) == (2, True)
    assert [compared(*words, f"--{way}-is-better")[1]["verdict"] for way in ("higher", "lower")] == ["PASS", "FAIL"]


def test_other_verdicts_only_name_the_guess(rising, tmp_path):
    result = compared(*rising[::-1], "--metric", "flagged", "--margin", 2)[1]
    assert (result["verdict"], "direction-guessed" in codes(result)) == ("FAIL", True)
    equal = write_table(tmp_path / "c.csv", flagged=[1] * 100 + [0] * 300)
    assert compared(rising[0], equal, "--metric", "flagged", "--margin", 2)[1]["verdict"] == "PASS"


def test_an_option_cannot_overrule_the_harness(tmp_path):
    sides = write_run(tmp_path / "a", [1] * 50), write_run(tmp_path / "b", [1, 0] * 25)
    refused = nelcraft("compare", *sides, "--margin", 2, "--lower-is-better")
    assert (refused.exit_code, "leave out --lower-is-better" in refused.stderr) == (2, True)
