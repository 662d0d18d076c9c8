"""Comparison mode and judging again, on the real Gym."""

import json

import pytest

from nelcraft.config.yaml_file import load_yaml
from tests.support.command import nelcraft_json
from tests.support.configs import ENDPOINT, SERVED, edit, manifest, new
from tests.support.gym_runs import read_lines
from tests.support.rehearsals import rehearse, requests

pytestmark = pytest.mark.live


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_multistage_elo_equals_gyms_own(tmp_path):
    status, report, artifacts = rehearse(new(tmp_path, *ENDPOINT, "--references", manifest(tmp_path, 5)))
    assert (status, report["problems"]) == (0, [])
    [aggregate] = json.loads((artifacts / "evaluator_rollouts_aggregate_metrics.json").read_text())
    assert aggregate["agent_metrics"]["comparison/num_stages"] == 2
    _, scored = nelcraft_json("score", artifacts.parent)
    assert scored["elo"]["value"] == pytest.approx(aggregate["agent_metrics"]["comparison/eval_elo"], abs=0.01)
    assert "gdpval_stirrup_agent/comparison/normalized_elo" in (artifacts / "results.yml").read_text()


@pytest.mark.thorough
def test_a_multistage_canary_is_bounded_by_its_stages(tmp_path):
    config = new(tmp_path, *SERVED, "--references", manifest(tmp_path, 5))
    status, _, artifacts = rehearse(edit(config, "limit_samples: null", "limit_samples: 2"))
    assert status == 0
    assert sorted(row["stage_index"] for row in read_lines(artifacts / "evaluator_rollouts.jsonl")) == [0, 0, 1, 1]
    assert len({request["task"] for request in requests(artifacts, "policy")}) == 2
    assert nelcraft_json("score", artifacts.parent)[1]["reportable"] is False


def test_the_weaker_policy_loses_head_to_head(tmp_path, baseline):
    before = contents(baseline[2])
    config = new(tmp_path, *SERVED, "--temperature", 0.6, "--against", baseline[2].parent)
    status, report, artifacts = rehearse(config, "--level", 0.55)
    assert (status, report["problems"]) == (0, [])
    status, scored = nelcraft_json("score", artifacts.parent, "--margin", 30)
    assert (status, scored["verdict"], scored["score"]["name"], scored["elo"]) == (1, "FAIL", "win_rate", None)
    assert scored["score"]["ci95"][1] < 0.5
    exported = load_yaml(artifacts / "results.yml")["results"]["groups"]["nemo_gym"]["metrics"]
    assert "gdpval_stirrup_agent/comparison/win_rate" in exported
    assert [name for name in exported if "elo" in name] == []
    assert contents(baseline[2]) == before


def test_judging_again_calls_no_policy_and_leaves_the_run_alone(tmp_path, baseline):
    before = contents(baseline[2])
    status, report, artifacts = rehearse(new(tmp_path, "--rejudge", baseline[2].parent, "--set", "judge.models=other"))
    assert (status, report["scores"]) == (0, {"gdpval": pytest.approx(0.75)})
    assert requests(artifacts, "policy") == []
    assert [request["model"] for request in requests(artifacts, "judge")] == ["other"] * 8
    assert contents(baseline[2]) == before


@pytest.mark.thorough
def test_a_rubric_runs_deliverables_can_be_judged_against_references(tmp_path, baseline):
    before = contents(baseline[2])
    status, _, artifacts = rehearse(
        new(tmp_path, "--rejudge", baseline[2].parent, "--references", manifest(tmp_path, 2))
    )
    assert (status, requests(artifacts, "policy")) == (0, [])
    _, scored = nelcraft_json("score", artifacts.parent)
    assert (scored["mode"], scored["reportable"], scored["votes"]["planned"]) == ("comparison", True, 8 * 2 * 4)
    assert scored["elo"]["value"] > 950
    assert contents(baseline[2]) == before
