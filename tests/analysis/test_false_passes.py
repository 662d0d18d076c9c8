"""Tables whose true loss is known, through the reader and the verdict. `pytest -s` prints the shares."""

import os

import numpy as np
import pytest

from nelcraft.analysis.compare.judging import judge
from nelcraft.analysis.compare.measurement import Options
from nelcraft.model.margin import Margin
from nelcraft.readers.search import read_runs
from tests.support.tables import write_table

TRIALS = int(os.environ.get("TRIALS", 250))
# The figures need every setting and trial. Without TRIALS, a share that is far from its limit gets fewer.
FOR_FIGURES = "TRIALS" in os.environ
FEW_TRIALS = TRIALS if FOR_FIGURES else 60
# With few trials, the limit widens to three standard errors of the simulation itself.
MOST_FALSE_PASSES = max(0.035, 0.025 + 3 * (0.025 * 0.975 / TRIALS) ** 0.5)
ROWS, SCORE, MARGIN = 600, 0.8, 0.05
# The share of the baseline's wrong answers that a candidate gets right.
GAINED = 0.1


def answers(rng, tasks, loss, sway=1.0):
    """Right or wrong on both sides. `sway` is how much more than the average each task is likely to be lost."""
    before = rng.random(tasks) < SCORE
    lost = (loss + (1 - SCORE) * GAINED) / SCORE
    return before, np.where(before, rng.random(tasks) >= lost * sway, rng.random(tasks) < GAINED)


def table(right, **columns):
    return {"correct": right * 1} | columns


def copies(rng, loss, times):
    questions = np.arange(ROWS // times).repeat(times)
    return [table(side[questions], question=questions) for side in answers(rng, ROWS // times, loss)]


def passages(rng, loss, size):
    """One passage in four takes all the losses."""
    sway = (4.0 * (rng.random(ROWS // size) < 0.25)).repeat(size)
    columns = {"question": range(ROWS), "passage": np.arange(ROWS) // size}
    return [table(side, **columns) for side in answers(rng, ROWS, loss, sway)]


def cut(right, where):
    return table(right & ~where, finish_reason=np.where(where, "length", "stop"))


def damaged_baseline(rng, loss, share):
    before, after = answers(rng, ROWS, loss)
    return cut(before, rng.random(ROWS) < share), cut(after, np.zeros(ROWS, bool))


def few_cut_offs(rng, loss, share):
    """Long tasks run into the limit on both sides, and a few others on either."""
    long = rng.random(ROWS) < share
    return [cut(side, long | (rng.random(ROWS) < 0.005)) for side in answers(rng, ROWS, loss)]


def share_of_passes(folder, simulate, setting, loss, trials, hidden=()):
    """The columns in `hidden` are left out, which shows what they are needed for."""
    rng, options, passes = np.random.default_rng(1), Options(margin=Margin(100 * MARGIN)), 0
    for _ in range(trials):
        sides = ({name: side[name] for name in side if name not in hidden} for side in simulate(rng, loss, setting))
        runs = [read_runs(write_table(folder / f"{name}.csv", **side)) for name, side in zip("ab", sides, strict=True)]
        passes += judge(*runs, options).decision.overall.verdict == "PASS"
    return passes / trials


@pytest.mark.parametrize(
    ("simulate", "setting", "trials"),
    [
        (copies, 10, TRIALS),
        (passages, 20, FEW_TRIALS),
        (damaged_baseline, 0.02, TRIALS),
        (damaged_baseline, 0.2, FEW_TRIALS),
    ]
    + [(copies, 2, TRIALS), (passages, 5, TRIALS)] * FOR_FIGURES,
)
def test_a_loss_at_the_margin_seldom_passes(tmp_path, simulate, setting, trials):
    passed = share_of_passes(tmp_path, simulate, setting, MARGIN, trials)
    naive = share_of_passes(tmp_path, simulate, setting, MARGIN, FEW_TRIALS, ("question", "passage", "finish_reason"))
    print(f"\n{simulate.__name__} {setting}: false PASS {passed:.1%}, with the columns left out {naive:.1%}", end="")
    assert passed <= MOST_FALSE_PASSES
    assert naive > MOST_FALSE_PASSES


@pytest.mark.parametrize(("simulate", "setting"), [(few_cut_offs, 0.03), (copies, 2), (passages, 5)])
def test_a_model_that_lost_nothing_usually_passes(tmp_path, simulate, setting):
    passed = share_of_passes(tmp_path, simulate, setting, 0, FEW_TRIALS)
    print(f"\n{simulate.__name__} {setting}: a lossless model passes {passed:.1%}", end="")
    assert passed > 0.9
