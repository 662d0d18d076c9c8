import pytest

from tests.support.command import nelcraft
from tests.support.gym_runs import (
    PANEL,
    codes,
    compared,
    edit_lines,
    file_of,
    message,
    rubric,
    votes,
    write_json,
    write_run,
    write_stages,
)

SCORES = [0.2, 0.4, 0.6] * 4
GRADED = [rubric(score, judge) for score, judge in zip(SCORES, PANEL * 4, strict=True)]
MASKED = GRADED[0] | {"mask_sample": True}


def rows(tasks):
    return lambda job: write_run(job, tasks)


def with_file(name, value):
    return lambda job: write_json(write_run(job, GRADED), name, value)


def with_job(**facts):
    return with_file("gdpval_job.json", facts)


def edited(change, ending=".jsonl"):
    def write(job):
        edit_lines(file_of(write_run(job, GRADED), ending), change)
        return job

    return write


def anchored(anchor, name="ref", reply=None):
    return rows([votes(reply, **{name: (anchor, won, 4 - won, 0)}) for won in (1, 2, 3) * 4])


def panel_of(model):
    return anchored(1000, reply={"judge_panel": [{"name": "member", "model": model}]})


def launched_with(model):
    return with_file("config.yml", {"evaluation": {"env_vars": {"JUDGE_GPT_MODEL": f"lit:{model}"}}})


def evaluated_with(**config):
    return with_file("run_config.yml", config)


def thinking(on):
    payload = {"params_to_add": {"chat_template_kwargs": {"enable_thinking": on}}}
    return evaluated_with(target={"api_endpoint": {"adapter_config": {"interceptors": [{"config": payload}]}}})


WHOLE = rows(GRADED)


@pytest.mark.parametrize(
    ("reason", "baseline", "candidate"),
    [
        ("unequal-coverage", WHOLE, rows([None, *GRADED[1:]])),
        ("unequal-coverage", rows([MASKED, *GRADED[1:]]), WHOLE),
        ("unequal-coverage", WHOLE, rows([[GRADED[0], None], *GRADED[1:]])),
        ("unequal-coverage", WHOLE, rows(GRADED[:6])),
        ("incomplete-run", rows([None, *GRADED[1:]]), rows([None, *GRADED[1:]])),
        ("incomplete-run", anchored(1000), anchored(1000, reply={"total_invalid": 1})),
        ("other-tasks", rows({"a": 1, "b": 0}), rows({"a": 1, "c": 0})),
        ("other-tasks", WHOLE, edited(lambda row: row.update(prompt="Easier"), "_materialized_inputs.jsonl")),
        ("other-mode", WHOLE, anchored(1000)),
        ("other-anchors", anchored(1000), anchored(1060)),
        ("other-anchors", anchored(1000), anchored(1000, "another")),
        ("other-judge", with_job(judge={"models": ["a"]}), with_job(judge={"models": ["b"]})),
        ("other-judge", WHOLE, rows([rubric(score, PANEL[0]) for score in SCORES])),
        ("other-judge", panel_of("large"), panel_of("small")),
        ("other-judge", launched_with("large"), launched_with("small")),
        ("other-gym", with_job(gym="0.7.0"), with_job(gym="0.8.0")),
        ("other-gym", WHOLE, edited(lambda row: row.pop("mask_sample"))),
        ("other-gym", *(evaluated_with(command=f"pip install nemo-gym=={version}") for version in ("0.6", "0.7"))),
        ("other-sampling", WHOLE, edited(lambda row: row["responses_create_params"].update(temperature=0.6))),
        ("other-sampling", *(evaluated_with(config={"params": {"top_p": top_p}}) for top_p in (0.9, 1))),
        ("other-sampling", thinking(True), thinking(False)),
        ("rehearsal-against-real", WHOLE, with_file("rehearsal.json", {"format": 1})),
    ],
)
def test_each_reason_makes_it_invalid_until_its_flag_is_given(tmp_path, reason, baseline, candidate):
    runs = baseline(tmp_path / "baseline"), candidate(tmp_path / "candidate")
    status, result = compared(*runs)
    assert (status, result["verdict"], codes(result, "error")) == (1, "INVALID", {reason})
    status, result = compared(*runs, "--allow", reason)
    assert (status, result["verdict"], result["allowed"]) == (0, None, [reason])
    assert result["delta"]["value"] is not None
    assert f"allowed by --allow {reason}" in (runs[1] / "artifacts/compare_details.md").read_text()


def test_losing_the_hard_tasks_does_not_look_like_a_gain(tmp_path):
    baseline = write_run(tmp_path / "a", [1, 1, 0, 0, 0])
    candidate = write_run(tmp_path / "b", [1, 1, None, None, {"reward": 0, "mask_sample": True}])
    result = compared(baseline, candidate, "--margin", "50%")[1]
    assert (result["verdict"], result["delta"]["value"]) == ("INVALID", 0)
    assert (result["missing_tasks"], result["masked_tasks"]) == (["t2", "t3"], ["t4"])


def test_no_flag_compares_runs_without_a_task_in_common(tmp_path):
    runs = write_run(tmp_path / "a", {"a": 1}), write_run(tmp_path / "b", {"b": 1})
    assert compared(*runs, "--allow", "other-tasks")[1]["verdict"] == "INVALID"


def test_what_differs_without_harm(tmp_path):
    def at_temperature(job, temperature):
        edit_lines(file_of(job), lambda row: row["responses_create_params"].update(temperature=temperature))
        return job

    # More repeats, another draw of judges in a small run, and 1 for 1.0.
    baseline = at_temperature(write_run(tmp_path / "a", GRADED[:2]), 1)
    candidate = at_temperature(write_run(tmp_path / "b", [[row] * 2 for row in GRADED[1:3]]), 1.0)
    status, result = compared(baseline, candidate, "--allow", "other-gym")
    assert (status, result["problems"], result["allowed"]) == (0, [], [])


def test_what_the_files_do_not_tell_is_said(tmp_path):
    runs = WHOLE(tmp_path / "a"), with_job(judge={"models": list(PANEL)})(tmp_path / "b")
    assert "judge" in compared(*runs)[1]["not_checked"]
    assert "not checked  judge" in nelcraft("compare", *runs).stdout


def test_final_stages_may_meet_other_references(tmp_path):
    low, high = (
        {"a": votes(**{name: (anchor, 1, 3, 0)}), "b": votes(**{name: (anchor, 3, 1, 0)})}
        for name, anchor in (("low", 900), ("high", 1100))
    )
    first = {"a": low["a"], "b": high["b"]}
    status, result = compared(write_stages(tmp_path / "a", [first, high]), write_stages(tmp_path / "b", [first, low]))
    assert (status, result["delta"]["value"]) == (0, pytest.approx(-200))
    assert "other-final-references" in codes(result, "warning")


def test_pooled_runs_must_be_comparable_too(tmp_path):
    runs = [with_job(gym=gym)(tmp_path / name) for name, gym in (("a", "0.7.0"), ("b", "0.7.0"), ("c", "0.8.0"))]
    assert str(runs[2]) in message(compared(*runs, "--pool")[1], "other-gym")
