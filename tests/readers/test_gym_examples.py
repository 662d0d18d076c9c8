"""Both commands on every example rollouts file in the Gym wheel."""

import json

import pytest

from tests.support.command import nelcraft, nelcraft_json
from tests.support.pinned import gym_source


@pytest.fixture(scope="module")
def examples():
    files = sorted(gym_source().rglob("*example_rollouts*.jsonl"))
    return [path for path in files if not path.stem.endswith(("_materialized_inputs", "_reward_profiling"))]


def test_the_mean_is_that_of_each_aggregate(examples):
    aggregates = {path: path.with_name(f"{path.stem}_aggregate_metrics.json") for path in examples}
    stated = {
        path: json.loads(aggregate.read_text())[0]["agent_metrics"]["mean/reward"]
        for path, aggregate in aggregates.items()
        if aggregate.exists()
    }
    assert len(stated) == 19
    assert {path: nelcraft_json("score", path)[1]["score"]["value"] for path in stated} == pytest.approx(stated)


@pytest.mark.live
def test_each_is_scored_and_equals_itself(examples, tmp_path):
    assert len(examples) > 190
    for path in examples:
        scored = nelcraft("score", path, "--bayes-at-n")
        compared = nelcraft("compare", path, path, "--output-dir", tmp_path, "--format", "json")
        if scored.exit_code == 2:
            assert "<PLACEHOLDER" in path.read_text() or "several agents" in scored.stderr, path
            assert compared.exit_code == 2, path
        else:
            (candidate,) = json.loads(compared.stdout)["candidates"]
            assert (candidate["tasks"]["flipped"], candidate["delta"]["value"] or 0) == (0, 0), path
