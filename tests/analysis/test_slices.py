"""Where a loss is, and that noise is not called out."""

from pathlib import Path

import numpy as np
import pytest

from nelcraft import api
from nelcraft.analysis.compare.measurement import Options, measure
from nelcraft.analysis.compare.slices import slices_of
from nelcraft.model.run import Metric, Run
from nelcraft.model.sample import Sample
from nelcraft.report.comparison.terminal import as_text
from tests.support.gym_runs import write_run
from tests.support.harness_runs import lm_eval_row, write_lm_eval
from tests.support.responses import write_model
from tests.support.tables import write_table

# One prompt in ten is long, whatever its subject.
QUESTIONS = [f"Question {number:03d} " + "word " * (600 if number % 10 == 0 else 8) for number in range(300)]
SUBJECTS = ["law", "maths", "art"] * 100


def as_table(path, scores):
    return write_table(path.with_suffix(".csv"), question=QUESTIONS, Subject=SUBJECTS, correct=scores)


def as_gym(path, scores):
    rows = (
        {"reward": score, "subject": subject, "responses_create_params": {"input": question}}
        for question, subject, score in zip(QUESTIONS, SUBJECTS, scores, strict=True)
    )
    write_run(path, list(rows))
    next(path.rglob("*_materialized_inputs.jsonl")).unlink()
    return path


def as_lm_eval(path, scores):
    rows = [lm_eval_row(number, QUESTIONS[number], acc=float(score)) for number, score in enumerate(scores)]
    for row, subject in zip(rows, SUBJECTS, strict=True):
        row["doc"]["subject"] = subject
    write_lm_eval(path, {"quiz": rows}, model=path.name)
    return path


@pytest.mark.parametrize("write", [as_table, as_gym, as_lm_eval])
def test_a_loss_on_long_prompts_is_named_although_the_whole_passes(tmp_path, write):
    scores = [int(number % 10 > 0 or number >= 120) for number in range(300)]
    result = api.compare(write(tmp_path / "a", [1] * 300), write(tmp_path / "b", scores), margin=10)
    [found] = result.candidates
    [spot] = found.weak_spots
    assert (found.verdict, spot.by, spot.tasks, spot.gain.value) == ("PASS", "prompt length", 30, pytest.approx(-0.4))
    assert [(each.by, len(each.groups)) for each in found.slices] == [("prompt length", 2), ("subject", 3)]
    assert "characters (-40.0 points on 30 tasks, +0.0 elsewhere)" in as_text(result)


def test_the_weak_benchmark_is_named(tmp_path):
    found = api.compare(write_model(tmp_path / "a"), write_model(tmp_path / "b", cut=40)).candidates[0]
    assert [(spot.by, spot.name) for spot in found.weak_spots] == [("benchmark", "law")]


def test_a_loss_that_is_the_same_everywhere_seldom_names_a_slice():
    random, kinds = np.random.default_rng(2), [(("subject", str(number % 20)),) for number in range(1000)]

    def run(scores):
        samples = [Sample(task, score=float(score), categories=kinds[task]) for task, score in enumerate(scores)]
        return [
            Run(benchmark="quiz", harness="table", path=Path(str(id(samples))), metric=Metric("acc"), samples=samples)
        ]

    def named(shares_lost):
        candidate = run(random.random(1000) > np.tile(shares_lost, 50))
        return [spot.name for spot in slices_of([measure("quiz", baseline, candidate, Options())])[1]]

    baseline = run([1] * 1000)
    assert sum(bool(named([0.2] * 20)) for _ in range(60)) <= 4
    assert named([0.6] + [0.2] * 19) == ["0"]
