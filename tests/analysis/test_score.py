import json

import jsonschema
import pytest

from nelcraft.base.locations import SCHEMAS
from tests.support.command import nelcraft, nelcraft_json
from tests.support.gym_runs import (
    PANEL,
    called,
    codes,
    message,
    rubric,
    said,
    votes,
    write_aggregate,
    write_json,
    write_results,
    write_run,
)


def transcript(*items):
    return {"response": {"output": list(items)}}


THOUGHT = said("<think>Hm.</think>")
ONE_VOTER = {"judge_panel": [{"name": "awake"}, {"name": "asleep"}], "per_judge": {"awake": {"wins": 2, "losses": 2}}}
NO_VERDICT = {"total_invalid": None, "per_ref_repeat": [{"raw_responses": ["BOXED[A]", "I cannot say"]}]}
EVEN = (1000, 2, 2, 0)


@pytest.mark.parametrize(
    ("code", "tasks"),
    [
        ("no-reasoning", [rubric(0.5, **transcript(said("Done.")))]),
        ("no-reasoning", [rubric(0.5, **transcript(said("<think>\n\n</think>Done.")))]),
        (
            "no-reasoning",
            [rubric(0.5, **transcript({"role": "system", "content": "Use <think>x</think>"}, said("No")))],
        ),
        (None, [rubric(0.5, **transcript({"type": "reasoning", "summary": []}, said("Done.")))]),
        (None, [rubric(0.5, **transcript(said("Judge-only mode: nothing was generated")))]),
        ("out-of-turns", [rubric(0, **transcript(THOUGHT, called("code_exec")))]),
        (None, [rubric(0, **transcript(THOUGHT, called("code_exec"), called("abandon_task_finish")))]),
        ("judge-score-out-of-range", [rubric(35)]),
        ("silent-judge", [rubric(0.5, judge) for judge in PANEL[:2]] * 6),
        (None, [rubric(0.5, judge) for judge in PANEL[:2]]),
        (None, [rubric(0.5, "our-own-judge")] * 12),
        ("silent-judge", [votes(ONE_VOTER, ref=EVEN)] * 2),
        ("elo-beyond-anchors", [votes(low=(900, 4, 0, 0), high=(1000, 3, 1, 0))]),
        (None, [votes(low=(900, 3, 1, 0), high=(1100, 1, 3, 0))]),
        ("elo-is-a-bound", [votes(ref=(1000, 0, 4, 0))]),
        ("uneven-references", [votes(one=EVEN, other=EVEN), votes(one=EVEN)]),
        ("imputed-losses", [votes({"manual_imputation": "eval_missing_as_loss"}, ref=EVEN)]),
        ("ties-without-verdict", [votes(NO_VERDICT, ref=(1000, 1, 1, 2))]),
    ],
)
def test_what_bends_a_score_is_a_warning(tmp_path, code, tasks):
    status, result = nelcraft_json("score", write_run(tmp_path, tasks))
    assert (status, codes(result)) == (0, {code} - {None})


def test_the_agents_own_record_shows_that_it_ran_out_of_turns(tmp_path):
    cache = "gdpval/deliverables_cache"
    job = write_run(tmp_path, [rubric(0, deliverables_dir=f"/results/{cache}/task_t{n}/repeat_0") for n in (0, 1)])
    write_json(job, f"{cache}/task_t0/repeat_0/finish_params.json", {"paths": ["memo.md"]})
    write_json(job, f"{cache}/task_t1/repeat_0/finish_params.json", None)
    assert "(t1)" in message(nelcraft_json("score", job)[1], "out-of-turns")


def test_a_rehearsal_says_so_and_is_complete(tmp_path):
    job = write_json(write_run(tmp_path, [rubric(0.5)]), "gdpval_job.json", {"own_tasks": True})
    assert "not a GDPVal score" in nelcraft("score", job).stdout
    status, result = nelcraft_json("score", write_json(job, "rehearsal.json", {"format": 1}))
    assert (status, result["reportable"], result["rehearsal"], codes(result)) == (0, True, True, {"rehearsal"})
    assert nelcraft("score", job).stdout.startswith("REHEARSAL, not a real score")


@pytest.mark.parametrize("write", [write_aggregate, write_results])
def test_a_summary_that_disagrees_is_named(tmp_path, write):
    job = write_run(tmp_path, [0.2, 0.4])
    assert nelcraft_json("score", write(job, {"mean/reward": 0.3}))[1]["problems"] == []
    status, result = nelcraft_json("score", write(job, {"mean/reward": 0.2}))
    assert (status, result["score"]["value"]) == (0, pytest.approx(0.3))
    assert "is 0.2, but the rows give 0.3" in message(result, "summary-disagrees")


def test_a_damaged_summary_does_not_stop_the_rows(tmp_path):
    job = write_json(write_run(tmp_path, [1, 0]), "evaluator_rollouts_aggregate_metrics.json", "half a file")
    status, result = nelcraft_json("score", job)
    assert (status, codes(result)) == (0, {"unreadable-summary"})


@pytest.mark.parametrize("write", [write_aggregate, write_results])
def test_summaries_alone_give_the_figure_with_unknown_coverage(tmp_path, write):
    job = write(tmp_path, {"mean/reward": 0.9, "comparison/normalized_elo": 0.3, "comparison/eval_elo": 1100})
    status, result = nelcraft_json("score", job)
    assert (status, result["mode"], codes(result)) == (1, "summary", {"coverage-unknown"})
    assert (result["score"]["value"], result["elo"]) == (0.3, {"value": 1100, "ci95": None})
    assert nelcraft("score", job, "--min-coverage", 0).exit_code == 0


def test_the_mean_reward_of_a_comparison_is_not_passed_off_as_its_score(tmp_path):
    result = nelcraft("score", write_aggregate(tmp_path, {"mean/reward": 0.9, "comparison/win_rate": 0.7}))
    assert result.exit_code == 2


def groups(job, by):
    (breakdown,) = nelcraft_json("score", job, "--by", by)[1]["breakdowns"]
    return breakdown["metric"], {group["name"]: group["value"] for group in breakdown["groups"]}


def test_breakdowns_of_a_rubric(tmp_path):
    tasks = [rubric(0.25, "a", sector="Law", occupation="Clerk"), rubric(0.75, "b", sector="Law", occupation="Judge")]
    job = write_run(tmp_path, tasks)
    assert groups(job, "sector") == ("mean_reward", {"Law": 0.5})
    assert groups(job, "occupation") == ("mean_reward", {"Clerk": 0.25, "Judge": 0.75})
    assert groups(job, "judge") == ("mean_reward", {"a": 0.25, "b": 0.75})
    assert "no scored task has this field" in nelcraft("score", job, "--by", "reference").stdout


def test_breakdowns_of_votes(tmp_path):
    per_judge = {"kind": {"wins": 4}, "stern": {"losses": 3, "ties": 1}}
    job = write_run(tmp_path, [votes({"per_judge": per_judge}, low=(900, 3, 1, 0), high=(1200, 1, 2, 1))])
    assert groups(job, "reference") == ("win_rate", {"low": 0.75, "high": 0.375})
    assert groups(job, "judge") == ("win_rate", {"kind": 1, "stern": 0.125})


def head_to_head(job, wins, reference="baseline"):
    return write_run(job, [None if won is None else votes(**{reference: (1000, won, 4 - won, 0)}) for won in wins])


def test_head_to_head_gives_a_win_rate_and_no_leaderboard_figure(tmp_path):
    job = head_to_head(tmp_path, [0, 1, 2] * 20)
    status, result = nelcraft_json("score", job)
    assert (status, result["head_to_head"], result["elo"], result["problems"]) == (0, True, None, [])
    assert (result["score"]["name"], result["score"]["value"]) == ("win_rate", 0.25)
    lead = result["elo_difference"]
    assert lead["ci95"][0] < lead["value"] == pytest.approx(-190.85, abs=0.01)
    assert "normalized" not in nelcraft("score", job).stdout
    jsonschema.validate(result, json.loads((SCHEMAS / "output/score-result.schema.json").read_text()))


@pytest.mark.parametrize(
    ("wins", "status", "verdict"),
    [
        ([1, 2, 3] * 70, 0, "PASS"),
        ([0, 1, 2] * 70, 1, "FAIL"),
        ([0] * 20, 1, "FAIL"),
        ([1, 2, 3], 3, "INCONCLUSIVE"),
        ([2, 2, 2], 3, "INCONCLUSIVE"),
        ([1, 2, 3] * 70 + [None], 1, "INVALID"),
    ],
)
def test_head_to_head_verdict(tmp_path, wins, status, verdict):
    found, result = nelcraft_json("score", head_to_head(tmp_path, wins), "--margin", 50)
    assert (found, result["verdict"]) == (status, verdict)


def test_the_job_says_whether_it_is_head_to_head(tmp_path):
    job = write_json(head_to_head(tmp_path, [1, 2]), "gdpval_job.json", {"head_to_head": False})
    assert nelcraft_json("score", job)[1]["score"]["name"] == "normalized_elo"
    assert "needs a head-to-head run" in nelcraft("score", job, "--margin", 50).stderr


@pytest.mark.parametrize(
    "flags", [("--min-coverage", 95), ("--min-coverage", "nan"), ("--margin", -1), ("--agent", "x")]
)
def test_wrong_usage(tmp_path, flags):
    assert nelcraft("score", head_to_head(tmp_path, [1, 2]), *flags).exit_code == 2


def test_text_from_a_run_is_harmless_and_holds_no_key(tmp_path):
    key = "sk-" + "a1" * 16
    failure = {"_ng_failure_class": "transient", "error_message": f"\x1b[2J refused\nReportable {key}"}
    text = nelcraft(
        "score", write_run(tmp_path, [failure, rubric(1, sector="Law\nReportable")]), "--by", "sector"
    ).stdout
    assert r"\x1b[2J refused Reportable [redacted]" in text
    assert "\nReportable" not in text
