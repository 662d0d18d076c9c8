import pytest

from tests.support.command import nelcraft, nelcraft_json
from tests.support.gym_runs import (
    codes,
    file_of,
    message,
    read_lines,
    rubric,
    votes,
    write_json,
    write_lines,
    write_run,
    write_stages,
)


def test_a_whole_run_is_reportable_and_weighs_tasks_alike(tmp_path):
    status, result = nelcraft_json("score", write_run(tmp_path, [[1, 1, 1], [0]], data_set=2))
    assert (status, result["reportable"], result["mode"], result["problems"]) == (0, True, "reward", [])
    assert result["score"]["value"] == 0.5
    assert result["rollouts"] == {"planned": 4, "scored": 4, "failed": 0, "masked": 0, "missing": 0}


def test_every_planned_rollout_is_accounted_for(tmp_path):
    masked = [{"reward": 1, "mask_sample": True}, {"reward": None}, {"reward": float("nan")}]
    job = write_run(tmp_path, [0.8, 0.4, None, None, rubric(0, invalid_judge_response=True), *masked, None, None])
    plan = read_lines(file_of(job, "_materialized_inputs.jsonl"))
    failure = {"reward": 0, "_ng_failure_class": "transient", "error_message": "the judge timed out"}
    # The first task failed before it succeeded, and the third failed twice.
    write_lines(file_of(job, "_failures.jsonl"), [plan[index] | failure for index in (0, 2, 2, 3)])
    status, result = nelcraft_json("score", job)
    assert (status, result["reportable"], result["coverage"]) == (1, False, 0.2)
    assert result["rollouts"] == {"planned": 10, "scored": 2, "failed": 3, "masked": 3, "missing": 2}
    assert result["score"]["value"] == pytest.approx(0.6)
    assert result["score"]["open_range"] == pytest.approx([0.12, 0.92])
    assert "the judge timed out" in message(result, "failed-rollouts")
    assert "t8, t9" in message(result, "missing-rollouts")
    assert "provisional" in nelcraft("score", job).stdout


@pytest.mark.parametrize(("share", "status"), [(0.7, 0), (0.71, 1)])
def test_min_coverage_allows_a_share(tmp_path, share, status):
    found, result = nelcraft_json("score", write_run(tmp_path, [1] * 7 + [None] * 3), "--min-coverage", share)
    assert (found, codes(result)) == (status, {"missing-rollouts"})


def test_nothing_scored_is_no_score_at_any_coverage(tmp_path):
    status, result = nelcraft_json("score", write_run(tmp_path, [None, None]), "--min-coverage", 0)
    assert (status, result["score"]["value"]) == (1, None)


@pytest.mark.parametrize("older_gym", [False, True])
def test_a_canary_is_not_a_score(tmp_path, older_gym):
    job = write_run(tmp_path, [1, 0], data_set=8)
    if older_gym:
        file_of(job, "/preprocessed_datasets").rename(job / "artifacts/preprocessed_datasets")
    status, result = nelcraft_json("score", job)
    assert (status, codes(result), result["coverage"]) == (1, {"partial-data-set"}, 0.25)
    assert result["score"]["open_range"] == [1 / 8, 7 / 8]


def test_a_limit_marks_a_canary_whose_data_set_is_gone(tmp_path):
    status, result = nelcraft_json("score", write_json(write_run(tmp_path, [1, 0]), "gdpval_job.json", {"limit": 2}))
    assert (status, codes(result), result["coverage"]) == (1, {"partial-data-set"}, None)


def test_rows_without_their_plan_have_unknown_coverage(tmp_path):
    job = write_run(tmp_path, [1, 0])
    file_of(job, "_materialized_inputs.jsonl").unlink()
    status, result = nelcraft_json("score", job)
    assert (status, codes(result), result["rollouts"]["planned"]) == (1, {"coverage-unknown"}, None)
    assert nelcraft("score", job, "--min-coverage", 0).exit_code == 0


def test_the_last_scored_duplicate_counts(tmp_path):
    job = write_run(tmp_path, [0.2, 0.4])
    first, second = read_lines(file_of(job))
    write_lines(file_of(job), [first, second, first | {"reward": 0.8}, second | {"mask_sample": True}])
    status, result = nelcraft_json("score", job)
    assert (status, codes(result), result["rollouts"]["scored"]) == (0, {"duplicate-rows"}, 2)
    assert result["score"]["value"] == pytest.approx(0.6)


@pytest.mark.parametrize("stranger", [{"_ng_task_index": 7}, {"task_id": "from elsewhere"}])
def test_a_row_of_another_run_is_left_out(tmp_path, stranger):
    job = write_run(tmp_path, [1, {"reward": 0} | stranger])
    status, result = nelcraft_json("score", job)
    assert (status, codes(result), result["score"]["value"]) == (1, {"unplanned-rows", "missing-rollouts"}, 1)


def test_rows_without_an_index_are_repeats_only_with_one_id_and_one_prompt(tmp_path):
    rows = [{"task_name": "sums", "question": question, "reward": int(question == "a")} for question in "aab"]
    path = write_lines(tmp_path / "rows.jsonl", rows)
    result = nelcraft_json("score", path)[1]
    assert (result["tasks"], result["score"]["value"]) == (2, 0.5)


def test_agents_stay_apart(tmp_path):
    job = write_run(tmp_path / "a", [1, 1], agent="careful")
    other = write_run(tmp_path / "b", [0, None], agent="hasty")
    for ending in (".jsonl", "_materialized_inputs.jsonl"):
        write_lines(file_of(job, ending), read_lines(file_of(job, ending)) + read_lines(file_of(other, ending)))
    refusal = nelcraft("score", job)
    assert (refusal.exit_code, "careful, hasty" in refusal.stderr) == (2, True)
    for agent, status, value in (("careful", 0, 1), ("hasty", 1, 0)):
        found, result = nelcraft_json("score", job, "--agent", agent)
        assert (found, result["score"]["value"], result["rollouts"]["planned"]) == (status, value, 2)


def test_lost_votes_are_counted_and_bound_the_elo(tmp_path):
    whole = votes(low=(900, 3, 1, 0), high=(1200, 1, 2, 1))
    refused = votes({"ref_errors": {"high": ["repeat_0: status 401"]}}, low=(900, 3, 1, 0))
    unparsed = votes({"total_invalid": 1}, low=(900, 2, 1, 0), high=(1200, 2, 2, 0))
    status, result = nelcraft_json("score", write_run(tmp_path, [whole, refused, unparsed, None]))
    assert (status, result["coverage"]) == (1, 19 / 32)
    assert result["votes"] == {"planned": 32, "wins": 11, "losses": 7, "ties": 1, "lost": 13}
    assert "status 401" in message(result, "lost-votes")
    low, high = result["score"]["open_range"]
    assert low < result["score"]["value"] < high


def test_a_comparison_row_without_votes_failed(tmp_path):
    no_deliverable = {"reward": 0, "verify_mode": "comparison", "judge_response": {"error": "eval_missing"}}
    result = nelcraft_json("score", write_run(tmp_path, [votes(ref=(1000, 2, 2, 0)), no_deliverable]))[1]
    assert "eval_missing" in message(result, "failed-rollouts")


FIRST_STAGE = {"a": votes(low=(800, 0, 4, 0)), "b": votes(high=(1200, 1, 3, 0))}
LAST_STAGE = {"a": votes(mid=(1000, 3, 1, 0)), "b": votes(mid=(1000, 1, 3, 0)), "c": votes(mid=(1000, 2, 2, 0))}


def test_the_final_stage_gives_the_elo(tmp_path):
    status, result = nelcraft_json("score", write_stages(tmp_path, [FIRST_STAGE, LAST_STAGE]), "--by", "stage")
    assert (status, result["rollouts"]["planned"], result["score"]["name"]) == (0, 3, "normalized_elo")
    assert (result["elo"]["value"], result["score"]["value"]) == pytest.approx((1000, 0.25))
    first, last = result["breakdowns"][0]["groups"]
    assert first["value"] < 800 < last["value"]


@pytest.mark.parametrize("journal", [True, False])
def test_an_incomplete_final_stage_is_not_believed_complete(tmp_path, journal):
    job = write_stages(tmp_path, [FIRST_STAGE, LAST_STAGE | {"c": None}])
    if not journal:
        file_of(job, "_multistage_state.jsonl").unlink()
    status, result = nelcraft_json("score", job)
    assert (status, result["rollouts"]["planned"], result["rollouts"]["missing"]) == (1, 3, 1)


def test_an_earlier_stage_does_not_stand_in_for_the_final_one(tmp_path):
    status, result = nelcraft_json("score", write_stages(tmp_path, [FIRST_STAGE], final=1))
    assert (status, result["elo"]["value"], codes(result)) == (1, None, {"final-stage-missing"})


def test_a_restart_drops_the_later_stages_plans(tmp_path):
    job = write_stages(tmp_path, [FIRST_STAGE, dict.fromkeys("abc")])
    journal = file_of(job, "_multistage_state.jsonl")
    assert nelcraft_json("score", job)[1]["rollouts"]["missing"] == 3
    write_lines(journal, [*read_lines(journal), {"stage_index": 0, "status": "restart_from_stage"}])
    assert codes(nelcraft_json("score", job)[1]) == {"final-stage-missing"}
