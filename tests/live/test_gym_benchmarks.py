"""Every benchmark of the catalog that can start offline, in one rehearsal on the real Gym."""

import json

import pytest

from nelcraft.catalog.benchmarks import CATALOG
from tests.support.command import nelcraft_json
from tests.support.configs import SERVED, new_gym
from tests.support.gym_runs import read_lines
from tests.support.rehearsals import rehearse, requests

pytestmark = [pytest.mark.live, pytest.mark.xdist_group("gym-benchmarks")]
ON_TEMPLATE = [name for name, known in CATALOG.items() if known.gym and not known.gym.sandbox]
# Gym's name for each headline, and what Gym's figure is multiplied by to give ours.
GYMS_HEADLINES = {
    "gpqa": ("pass@1[avg-of-2]/accuracy", 0.01),
    "hle": ("mean/reward", 1),
    "aa-lcr": ("mean/reward", 1),
    "scicode": ("subtask_accuracy", 1),
    "omniscience": ("pass@1[avg-of-2]/judge_omni_index", 1),
    "aime": ("pass@1[avg-of-2]/symbolic_accuracy", 0.01),
    "mmlu-pro": ("pass@1[avg-of-2]/accuracy", 0.01),
    "livecodebench": ("pass@1[avg-of-2]/accuracy", 0.01),
    "mrcr": ("pass@1[avg-of-2]/accuracy", 0.01),
    # Outside the catalog, and the user's own.
    "mmlu": ("mean/reward", 1),
    "quiz": ("mean/reward", 1),
}


@pytest.fixture(scope="module")
def rehearsal(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gym")
    (folder / "quiz.csv").write_text("question,answer\n" + "".join(f"Say {n} ${{HOME}},é{n}\n" for n in range(25)))
    options = ("--tasks", folder / "quiz.csv", "--repeats", 2, "--run-model-code", "--temperature", 0)
    return rehearse(new_gym(folder, *ON_TEMPLATE, "mmlu", *options, "--max-output-tokens", 20000, *SERVED))


def gyms_figures(artifacts, name):
    return json.loads((artifacts / name / "rollouts_aggregate_metrics.json").read_text())[0]["agent_metrics"]


def test_all_pass_but_those_that_need_the_network(rehearsal):
    status, report, _ = rehearsal
    assert (status, report["problems"]) == (0, [])
    assert set(report["skipped"]) == {"ifbench", "tau2", "tau3-banking"}
    assert set(report["scores"]) == set(GYMS_HEADLINES) >= set(ON_TEMPLATE) - set(report["skipped"])


def test_each_headline_from_score_equals_gyms_own(rehearsal):
    artifacts = rehearsal[2]
    ours = {row["name"]: row["value"] for row in nelcraft_json("score", artifacts.parent)[1]["benchmarks"]}
    gyms = {name: gyms_figures(artifacts, name)[key] * factor for name, (key, factor) in GYMS_HEADLINES.items()}
    assert ours == pytest.approx(gyms)
    assert all(0 < ours[name] < 1 for name in ours.keys() - {"omniscience"})
    assert ours["scicode"] != pytest.approx(gyms_figures(artifacts, "scicode")["mean/reward"])
    assert ours["omniscience"] != pytest.approx(100 * gyms_figures(artifacts, "omniscience")["mean/reward"])


def test_the_model_gets_its_sampling_and_never_judges(rehearsal):
    artifacts = rehearsal[2]
    asked, judged = requests(artifacts, "policy"), requests(artifacts, "judge")
    sent = {
        (each["model"], each["temperature"], each["max_tokens"], str(each["chat_template_kwargs"])) for each in asked
    }
    assert sent == {("acme", 0, 20000, "{'enable_thinking': True}")}
    assert {each["model"] for each in judged} == {"gpt-5.5"}
    rollouts = sum(len(read_lines(artifacts / name / "rollouts.jsonl")) for name in ("hle", "aa-lcr", "omniscience"))
    assert len(judged) == rollouts


def test_a_limit_counts_tasks_and_not_lines(rehearsal):
    rows = read_lines(rehearsal[2] / "quiz/rollouts.jsonl")
    assert (len(rows), len({row["task_id"] for row in rows})) == (20, 10)
