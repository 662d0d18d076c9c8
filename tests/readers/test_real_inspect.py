"""The real Inspect, against scripted models."""

import json
import subprocess

import pytest

from tests.support.command import nelcraft_json
from tests.support.harness_programs import SCRIPTED_URL, inspect_command, run_beside_scripted_models

pytestmark = pytest.mark.live

# The ids are positions, and each model gets the questions in another order.
TASK = """
import random
from inspect_ai import Epochs, Task, task
from inspect_ai.dataset import Sample
from inspect_ai.scorer import Score, accuracy, match, mean, scorer, stderr
from inspect_ai.solver import solver

@scorer(metrics={"polite": [mean(), stderr()], "short": [accuracy()]})
def style():
    async def score(state, target):
        text = state.output.completion
        return Score(value={"polite": int("answer" in text), "short": "C" if len(text) < 16 else "P"})
    return score

@solver
def ask():
    async def solve(state, generate):
        if "broken" in state.input_text:
            raise RuntimeError("the sandbox died")
        return await generate(state, seed=state.epoch)
    return solve

@task
def sums():
    samples = [Sample(input=f"What is {n} + {3 * n}?", target=str(4 * n)) for n in range(1, 21)]
    samples += [Sample(input="This is too hard.", target="1"), Sample(input="This one is broken.", target="1")]
    random.shuffle(samples)
    scorers = [match(numeric=True), style()]
    return Task(samples, solver=ask(), scorer=scorers, epochs=Epochs(2, ["mean", "max"]), fail_on_error=False)
"""
FIGURES = {
    None: ("match", "mean", "accuracy"),
    "match/max": ("match", "max", "accuracy"),
    "polite": ("polite", "mean", "mean"),
    "style/short": ("short", "mean", "accuracy"),
}
ALLOW = ("--allow", "incomplete-run")


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    """An archive and a JSON log, each with the figures that Inspect itself reads from it."""
    top, found = tmp_path_factory.mktemp("inspect"), []
    (top / "sums.py").write_text(TASK)
    for model, log_format in (("acme", "eval"), ("acme-worse", "json")):
        run_beside_scripted_models(
            top,
            *(*inspect_command(), "eval", "sums.py", "--model", f"openai-api/local/{model}", "--display", "none"),
            *("--model-base-url", SCRIPTED_URL, "--log-dir", model, "--log-format", log_format),
            env={"LOCAL_API_KEY": "made-up"},
        )
        (log,) = (top / model).glob(f"*.{log_format}")
        dump = [*inspect_command(), "log", "dump", "--header-only", log]
        header = json.loads(subprocess.check_output(dump) if log_format == "eval" else log.read_text())
        figures = {
            (score["name"], score["reducer"], name): metric["value"]
            for score in header["results"]["scores"]
            for name, metric in score["metrics"].items()
        }
        found.append((top / model, figures))
    return found


@pytest.mark.parametrize("wanted", FIGURES)
def test_scores_and_differences_equal_inspects_own(logs, wanted, tmp_path):
    (baseline, before), (candidate, after) = logs
    option = ("--metric", wanted) if wanted else ()
    for folder, figures in logs:
        _, result = nelcraft_json("score", folder, *option)
        assert result["score"]["value"] == pytest.approx(figures[FIGURES[wanted]])
    _, result = nelcraft_json(
        "compare", baseline, candidate, "--margin", 0.05, "--output-dir", tmp_path, *ALLOW, *option
    )
    (compared,) = result["candidates"]
    assert compared["tasks"]["paired"] == 21
    assert compared["delta"]["value"] == pytest.approx(after[FIGURES[wanted]] - before[FIGURES[wanted]])


def test_errors_and_cut_off_responses_are_counted(logs):
    for folder, _ in logs:
        _, result = nelcraft_json("score", folder)
        assert result["rollouts"] == {"planned": 44, "scored": 42, "failed": 2, "masked": 0, "missing": 0}
        assert result["behaviour"]["cut_off"]["value"] == pytest.approx(1 / 21)
