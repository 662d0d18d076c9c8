import pytest

from tests.support.command import nelcraft
from tests.support.gym_runs import codes, compared, edit_lines, file_of, read_lines, write_lines, write_run

TASKS = {f"task {number}": number / 10 for number in range(6)}
PLAN = "_materialized_inputs.jsonl"


def two_runs(folder, change=None, *, reorder=True, plans=True):
    """The same results twice; the second time with the data set in reverse."""
    runs = write_run(folder / "a", TASKS), write_run(folder / "b", dict(sorted(TASKS.items(), reverse=reorder)))
    for run in runs:
        for ending in (".jsonl", PLAN) if change else ():
            edit_lines(file_of(run, ending), change)
        if not plans:
            file_of(run, PLAN).unlink()
    return runs


def one_prompt(row):
    row["responses_create_params"]["input"] = "Play."


def known_by(field):
    def change(row):
        one_prompt(row)
        row[field] = row.pop("task_id")

    return change


@pytest.mark.parametrize(
    ("change", "plans", "key"),
    [
        (None, True, "task_id"),
        (known_by("instance_id"), False, "instance_id"),
        (lambda row: row.update(verifier_metadata={"id": row.pop("task_id")}), True, "verifier_metadata.id"),
        (lambda row: row.update(task_id="one family"), True, "planned inputs"),
        (lambda row: row.pop("task_id"), False, "inputs"),
        (known_by("expected_answer"), False, "inputs"),
        (known_by("level"), True, "whole plan row"),
    ],
)
def test_order_does_not_matter(tmp_path, change, plans, key):
    status, result = compared(*two_runs(tmp_path, change, plans=plans))
    assert (status, result["key"], result["tasks"]["identical"], result["tasks"]["flipped"]) == (0, key, 6, 0)


def test_rows_without_indices_are_joined(tmp_path):
    runs = two_runs(tmp_path, lambda row: (row.pop("_ng_task_index"), row.pop("_ng_rollout_index")), plans=False)
    assert compared(*runs)[1]["tasks"]["identical"] == 6
    assert compared(*runs, "--key", "position")[1]["tasks"]["flipped"] == 6


def test_tasks_that_nothing_tells_apart_need_a_key(tmp_path):
    runs = two_runs(tmp_path, known_by("level"), plans=False)
    status, result = compared(*runs)
    assert (status, codes(result, "error")) == (1, {"no-task-identity"})
    assert compared(*runs, "--key", "level")[1]["tasks"]["flipped"] == 0
    assert compared(*runs, "--key", "position")[1]["tasks"]["flipped"] == 6
    assert "does not identify the tasks" in nelcraft("compare", *runs, "--key", "agent_ref.name").stderr


@pytest.mark.parametrize(("reorder", "key"), [(False, "position"), (True, None)])
def test_position_serves_only_where_the_inputs_prove_the_order(tmp_path, reorder, key):
    def two_share_a_prompt(row):
        if row.pop("task_id") in ("task 0", "task 1"):
            one_prompt(row)

    assert compared(*two_runs(tmp_path, two_share_a_prompt, reorder=reorder, plans=False))[1]["key"] == key


def test_a_renamed_sole_agent_just_works(tmp_path):
    status, result = compared(write_run(tmp_path / "a", TASKS), write_run(tmp_path / "b", TASKS, agent="renamed"))
    assert (status, result["tasks"]["paired"]) == (0, 6)


def test_two_agents_of_one_run(tmp_path):
    job, other = write_run(tmp_path / "a", [1, 1], agent="careful"), write_run(tmp_path / "b", [0, 1], agent="hasty")
    for ending in (".jsonl", PLAN):
        write_lines(file_of(job, ending), read_lines(file_of(job, ending)) + read_lines(file_of(other, ending)))
    assert nelcraft("compare", job, job).exit_code == 2
    assert compared(job, job, "--baseline-agent", "careful", "--candidate-agent", "hasty")[1]["delta"]["value"] == -0.5
    assert compared(job, other, "--agent", "hasty")[1]["delta"]["value"] == 0
