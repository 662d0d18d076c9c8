import json

import pytest

from tests.support.command import nelcraft_json
from tests.support.gym_runs import edit_lines, file_of, message, read_lines, rubric, write_lines, write_run

PLAN = "_materialized_inputs.jsonl"


def refusal(job):
    status, result = nelcraft_json("score", job, "--bayes-at-n", "--min-coverage", 0)
    assert (status, result["bayes"]) == (1, None)
    return message(result, "bayes-refused")


def with_seed(row, seed):
    row["responses_create_params"]["metadata"] = {"extra_body": json.dumps({"seed": seed, "top_k": 20})}


def test_indices_ids_and_seeds_may_differ_among_repeats(tmp_path):
    job = write_run(tmp_path, [[0, 1, 1, 0, 1], [1, 1, 0, 1, 1]])

    def vary(row):
        with_seed(row, row["_ng_rollout_index"])
        row["_ng_rollout_id"] = f"{row['task_id']}-{row['_ng_rollout_index']}"
        row["_ng_rollout_index"] += 10 * row["_ng_task_index"]

    for ending in (".jsonl", PLAN):
        edit_lines(file_of(job, ending), vary)
    # Gym fills in defaults between the plan and the scored row.
    edit_lines(file_of(job), lambda row: row["responses_create_params"]["input"][0].update(type="message"))
    status, result = nelcraft_json("score", job, "--bayes-at-n")
    assert (status, result["score"]["value"]) == (0, pytest.approx(0.7))
    assert result["bayes"] == pytest.approx({"n": 5, "mean": 9 / 14, "std": (11 / 784) ** 0.5})


@pytest.mark.parametrize(
    ("tasks", "reason"),
    [
        ([[1, None], [0, None]], "2 missing trials"),
        ([[1, {"reward": 0, "mask_sample": True}]], "1 masked trial"),
        ([[1, {"reward": 0, "_ng_failure_class": "timeout"}]], "1 failed trial"),
        ([[1, 0.5]], "has 0.5"),
        ([[rubric(1), rubric(0)]], "partial credit"),
        ([[1, 0, 1], [1, 0]], "unequal trial counts"),
    ],
)
def test_refused_for_its_outcomes(tmp_path, tasks, reason):
    assert reason in refusal(write_run(tmp_path, tasks))


@pytest.mark.parametrize("ending", [".jsonl", PLAN])
@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda row: with_seed(row, 7), "seed is repeated"),
        (lambda row: row["responses_create_params"].update(seed=0), "seed is repeated"),
        (lambda row: row.update(level=row["_ng_rollout_index"]), "inputs changed"),
        (lambda row: row["responses_create_params"].update(top_p=0.5), "inputs changed"),
        (lambda row: row["responses_create_params"].update(input="Another question"), "inputs changed"),
        (lambda row: row.pop("_ng_task_index"), "_ng_task_index"),
        (lambda row: row.pop("_ng_rollout_index"), "_ng_rollout_index"),
    ],
)
def test_refused_for_its_inputs(tmp_path, ending, change, reason):
    job = write_run(tmp_path, [[1, 0], [0, 0]])
    for either in (".jsonl", PLAN):
        edit_lines(
            file_of(job, either), lambda row: row.update(level=0) or row["responses_create_params"].update(top_p=1)
        )
    edit_lines(file_of(job, ending), change)
    assert reason in refusal(job)


@pytest.mark.parametrize("ending", [".jsonl", PLAN])
def test_refused_for_a_duplicate_key(tmp_path, ending):
    job = write_run(tmp_path, [[1, 0]])
    rows = read_lines(file_of(job, ending))
    write_lines(file_of(job, ending), [*rows, rows[0]])
    assert "duplicate" in refusal(job)


def test_refused_without_a_plan(tmp_path):
    job = write_run(tmp_path, [[1, 0]])
    file_of(job, PLAN).unlink()
    assert "plan" in refusal(job)
