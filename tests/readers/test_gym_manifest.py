"""A job of several benchmarks, and the headlines that are not a mean of rewards."""

import json

import pytest

from tests.support.command import nelcraft, nelcraft_json
from tests.support.gym_runs import codes, compared, file_of, write_json, write_run

STEPS = [{"reward": 0, "num_steps_passed": passed, "num_steps_total": total} for passed, total in ((1, 2), (2, 8))]
DOMAINS = [
    {"reward": reward, "config": {"domain": name}} for name, reward in (("air", 1), ("air", 1), ("air", 0), ("shop", 0))
]
VERDICTS = [
    {"reward": int(word == "correct"), "verdict": word} for word in ("correct", "incorrect", "incorrect", "partial")
]


def write_job(job, benchmarks, stated=None, **manifest):
    listed = []
    for name, tasks in benchmarks.items():
        folder = job / "artifacts" / name
        folder.mkdir(parents=True)
        listed.append({"name": name, "rollouts": f"{name}/rollouts.jsonl", "tasks": len(tasks)})
        if tasks:
            source = write_run(job.with_name(f"{job.name}-{name}"), tasks)
            for ending in (".jsonl", "_materialized_inputs.jsonl"):
                file_of(source, ending).rename(folder / f"rollouts{ending}")
        if stated:
            (folder / "rollouts_aggregate_metrics.json").write_text(json.dumps([{"agent_metrics": stated}]))
    return write_json(job, "nelcraft_job.json", {"format": 1, "benchmarks": listed} | manifest)


@pytest.mark.parametrize(
    ("name", "tasks", "value", "key"),
    [
        ("scicode", STEPS, 0.3, "subtask_accuracy"),
        ("tau2", DOMAINS, 1 / 3, "macro_average"),
        ("omniscience", VERDICTS, -25, "pass@1[avg-of-1]/judge_omni_index"),
    ],
)
def test_the_headline_is_the_catalogs_and_is_checked_against_gyms(tmp_path, name, tasks, value, key):
    status, result = nelcraft_json("score", write_job(tmp_path / "a", {name: tasks}, {key: value}))
    assert (status, result["score"]["value"], result["problems"]) == (0, pytest.approx(value), [])
    assert key.endswith(result["score"]["name"])
    stale = write_job(tmp_path / "b", {name: tasks}, {key: value / 2})
    assert codes(nelcraft_json("score", stale)[1]) == {"summary-disagrees"}


def test_a_ratio_of_sums_is_compared_as_one(tmp_path):
    worse = [STEPS[0], STEPS[1] | {"num_steps_passed": 0}]
    runs = write_job(tmp_path / "a", {"scicode": STEPS}), write_job(tmp_path / "b", {"scicode": worse})
    assert compared(*runs)[1]["delta"]["value"] == pytest.approx(-0.2)


def test_every_benchmark_of_the_manifest_is_accounted_for(tmp_path):
    job = write_job(tmp_path / "job", {"gpqa": [1, 1, 1, 0], "scicode": STEPS, "hle": []})
    status, result = nelcraft_json("score", job)
    assert {row["name"]: row["value"] for row in result["benchmarks"]} == {"gpqa": 0.75, "scicode": 0.3, "hle": None}
    assert (status, codes(result, "error")) == (1, {"job-unfinished"})
    for one in (job / "artifacts/scicode", job / "artifacts/scicode/rollouts.jsonl"):
        assert nelcraft_json("score", one)[1]["score"]["value"] == 0.3
    report = nelcraft_json("check", job)[1]
    assert (report["verdict"], report["rows"]["done"]) == ("TOO_EARLY", 6)


def test_a_manifest_of_a_later_format_is_refused_also_among_other_jobs(tmp_path):
    write_run(tmp_path / "run/nemo_gym.0", [1, 0])
    write_json(write_run(tmp_path / "run/nemo_gym.1", [1, 0]), "nelcraft_job.json", {"format": 2, "benchmarks": 7})
    refused = nelcraft("score", tmp_path / "run")
    assert (refused.exit_code, "nelcraft_job.json has format 2" in refused.stderr) == (2, True)
