"""Which candidate is recommended, and the table and model card that go with it."""

import re
from dataclasses import replace

import numpy as np
import pytest

from nelcraft import api
from nelcraft.analysis.compare.compare import with_choice
from nelcraft.analysis.compare.results import Footprint
from nelcraft.checkpoints.model_files import total_bytes
from nelcraft.report.comparison import plots
from nelcraft.report.comparison.table import Overview
from nelcraft.report.comparison.terminal import as_text
from nelcraft.report.figures import without_places
from nelcraft.stats.difference import compare_rewards
from nelcraft.stats.rewards import Rewards
from nelcraft.stats.verdict import last_to_pass
from tests.support.command import nelcraft
from tests.support.harness_runs import lm_eval_rows, write_lm_eval
from tests.support.stats import judge
from tests.support.tables import write_table

# Of 400 tasks, with a margin of 5 points.
LOST = {"PASS": 1, "INCONCLUSIVE": 20, "FAIL": 80}


def compared(folder, *verdicts):
    """The candidates are called a, b, c and so on."""
    names = dict(zip("abcdefgh", map(LOST.get, verdicts), strict=False))
    runs = (
        write_table(folder / f"{name}.csv", correct=[int(lost <= task < 320) for task in range(400)])
        for name, lost in ({"base": 0} | names).items()
    )
    return api.compare(*runs, margin=5)


def given(result, prefer="size", **figures):
    rows = (dict(zip(figures, own, strict=True)) for own in zip(*figures.values(), strict=True))
    candidates = tuple(replace(each, **own) for each, own in zip(result.candidates, rows, strict=True))
    return with_choice(replace(result, candidates=candidates), prefer)


def said(result):
    return " ".join(as_text(result).split())


@pytest.mark.parametrize(
    ("verdicts", "recommended", "why"),
    [
        ("PASS PASS FAIL", "b", "Recommended: b, the last candidate that passes after a correction for trying 3."),
        ("FAIL PASS", "b", "Not every size is known, so your order decides."),
        ("PASS INCONCLUSIVE", "a", "b is later in your order, but undecided."),
        ("PASS INCONCLUSIVE PASS", "a", "The PASS of c (later in your order) could be luck"),
        ("INCONCLUSIVE PASS", None, "Settle a first."),
        ("FAIL FAIL", None, "Recommended: none. Try a milder quantization than a"),
    ],
)
def test_without_sizes_the_users_order_decides(tmp_path, verdicts, recommended, why):
    result = compared(tmp_path, *verdicts.split())
    assert [each.verdict for each in result.candidates] == verdicts.split()
    assert (result.recommended, why in said(result)) == (recommended, True)


def test_of_many_candidates_only_the_one_that_holds_up_the_choice_gets_advice(tmp_path):
    verdicts = as_text(compared(tmp_path, "PASS", *["INCONCLUSIVE"] * 6, "FAIL")).partition("\n\n")[0]
    assert re.findall(r"loss of (\w) is within .*\n  ", verdicts) == ["b"]


def test_the_smallest_or_the_fastest_is_recommended(tmp_path):
    result = compared(tmp_path, "PASS", "PASS", "PASS", "FAIL")
    figures = {"size_bytes": [4e9, 9e9, 8e9, 2e9], "tokens_per_second": [50, 90, 60, None], "timed_on": ["H100"] * 4}
    assert [given(result, prefer, **figures).recommended for prefer in ("size", "speed")] == ["a", "b"]
    apart = given(result, "speed", **figures | {"timed_on": ["H100", "B200", "H100", None]})
    assert (apart.recommended, {each.tokens_per_second for each in apart.candidates}) == ("a", {None})
    assert all(text in said(apart) for text in ("ran on different hardware", "Not every speed is known", "4.0 GB"))


def test_of_eight_candidates_at_the_margin_one_is_seldom_recommended():
    random, tasks, trials = np.random.default_rng(1), 600, 500
    owner, some_pass, recommended = np.arange(tasks), 0, 0
    for _ in range(trials):
        before, draws = random.random(tasks) < 0.8, random.random((8, tasks))
        # Each loses 8 points and gains 3.
        sides = [Rewards(side.astype(float), owner) for side in (before, *np.where(before, draws > 0.1, draws < 0.15))]
        verdicts = [judge(compare_rewards(sides[0], after), 0.05) for after in sides[1:]]
        some_pass += "PASS" in verdicts
        recommended += last_to_pass(verdicts) is not None
    print(f"\nsome candidate passes {some_pass / trials:.1%}, and one is recommended {recommended / trials:.1%}")
    assert some_pass / trials > 0.12
    assert recommended / trials <= 0.05


def test_sizes_come_from_the_weights_that_the_runs_name_and_the_card_has_no_path(tmp_path):
    for name, size, lost in (("bf16", 16_000, 0), ("int4", 4_000, 2), ("fp8", 8_000, 1)):
        (weights := tmp_path / "models" / name).mkdir(parents=True)
        (weights / "model.safetensors").write_bytes(bytes(size))
        (weights / "pytorch_model.bin").write_bytes(bytes(size))
        rows = lm_eval_rows([int(lost <= task < 240) for task in range(300)])
        write_lm_eval(tmp_path / name, {"quiz": rows}, config={"model_args": {"pretrained": str(weights)}})
    result = api.compare(*(tmp_path / name for name in ("bf16", "int4", "fp8")), margin=5)
    assert [each.size_bytes for each in (result.baseline_footprint, *result.candidates)] == [16_000, 4_000, 8_000]
    assert result.recommended == result.candidates[0].candidate.name
    api.write_reports(result, output_dir=tmp_path)
    card = (tmp_path / "compare_report.md").read_text()
    assert not re.search(r"\w/\w", card)
    assert all(text in card for text in ("25% of the size", "tasks: 300", "nelcraft compare bf16 int4 fp8 --margin 5"))
    assert 'class="trade-off"' in (tmp_path / "compare_report.html").read_text()


def test_a_model_that_lacks_a_shard_has_no_size():
    shards = {f"model-0000{number}-of-00002.safetensors": 5 for number in (1, 2)}
    assert (total_bytes(shards), total_bytes(dict([shards.popitem()]))) == (10, None)


def test_the_plot_has_size_on_a_logarithmic_scale_and_no_label_on_another(tmp_path):
    result = given(compared(tmp_path, "PASS", "INCONCLUSIVE", "FAIL"), size_bytes=[400, 101, 100])
    plot = plots.trade_off(Overview(replace(result, baseline_footprint=Footprint(size_bytes=1600))))
    assert [(dot.name, dot.gain.value) for dot in plot.dots] == [("base", 0), ("a", -0.25), ("b", -5), ("c", -20)]
    assert (plot.limit, plot.dots[1].depth * 2) == (-5, plot.dots[3].depth)
    assert plot.dots[3].depth_of_label - plot.dots[2].depth_of_label == pytest.approx(1)


@pytest.mark.parametrize(
    ("text", "public"),
    [
        ("--lora=/home/me/adapters/x --url http://gpu7.corp:8000/v1?a=b", "--lora=x --url URL"),
        ("{model: '~/m/fp8/', rpc: 10.1.2.3:50052, file: ../t.jinja}", "{model: 'fp8/', rpc: URL, file: t.jinja}"),
        ("acme/model-fp8 in tokens/s, 1 / 2 </think>", "acme/model-fp8 in tokens/s, 1 / 2 </think>"),
    ],
)
def test_what_is_published_has_no_folder_and_no_address(text, public):
    assert without_places(text) == public


def test_only_a_study_can_be_finished():
    assert "--finish is for a study" in nelcraft("launch", "gdpval.yaml", "--finish").stderr
