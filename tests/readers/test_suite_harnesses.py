"""nemo-skills, tau2 and simple-evals: the harnesses of the suite."""

import json
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

import pytest

from tests.support.command import nelcraft, nelcraft_json
from tests.support.gym_runs import codes
from tests.support.harness_runs import (
    compared,
    only_run,
    tau2_dialogue,
    text_of,
    write_json,
    write_nemo_skills,
    write_simple_evals,
    write_tau2,
)


def steps(*passed):
    return {"eval_status": [{"process_status": "completed" if each else "error"} for each in passed]}


def loose(followed):
    return {"loose_eval": {"follow_all_instructions": followed}, "response": "Text"}


SYMBOLIC = [{"symbolic_correct": each} for each in (True, False, False, False)]
HLE = ['{"correct": "yes"}', '{"correct": "no"}', '{"correct": ', "Reasoning: close.\n**Judgement**: yes"]
LCR = [(" correct.", "4"), ("INCORRECT", "5"), ("CORRECT", " "), ("Unsure", "4")]
# The key, the grades of four rows, the headline and its value.
DATA_SETS = {
    "gpqa": ("problem", SYMBOLIC, "symbolic_correct", 25),
    "mmlu-pro": ("problem", SYMBOLIC, "symbolic_correct", 25),
    "mmmu-pro": ("id", SYMBOLIC, "symbolic_correct", 25),
    "hle": ("id", [{"judgement": each, "symbolic_correct": False} for each in HLE], "judge_correct", 50),
    "aalcr": ("index", [{"judgement": grade, "generation": text} for grade, text in LCR], "judge_correct", 25),
    "omniscience": ("id", [{"judgement": each} for each in ("a ", "B", "B", "C")], "judge_omni_index", -25),
    "ifbench": ("prompt", [loose(each) for each in (True, True, True, False)], "prompt_loose_accuracy", 75),
    "livecodebench": ("task_id", [{"graded_list": [at < 1]} for at in range(4)], "accuracy", 25),
    "scicode": ("problem_id", [steps(1), steps(1), steps(0), steps(1, 0, 0, 0, 0, 0, 0)], "subtask_accuracy", 30),
}


@pytest.mark.parametrize("data_set", DATA_SETS)
def test_each_data_set_of_nemo_skills_gives_its_headline_and_pairs_in_any_order(tmp_path, data_set):
    key, grades, metric, value = DATA_SETS[data_set]
    rows = [{"problem": "A) 1 B) 2", "generation": "Text", key: f"q{at}"} | grade for at, grade in enumerate(grades)]
    write_nemo_skills(tmp_path / "a", data_set, [rows, rows], {metric: value})
    write_nemo_skills(tmp_path / "b", data_set, [rows[::-1]], None)
    _, result = nelcraft_json("score", tmp_path / "a")
    assert (result["score"]["name"], result["score"]["value"]) == (metric, pytest.approx(value))
    assert (result["rollouts"]["scored"], codes(result, "error")) == (8, set())
    ours, theirs = ({each.task: each.score for each in only_run(tmp_path / side).samples} for side in "ab")
    assert (ours, len(ours)) == (theirs, 4)


def test_how_a_judged_response_ended_comes_from_the_models_own_rows(tmp_path):
    own = [{"id": name, "finish_reason": reason} for name, reason in (("x", "length"), ("y", "stop"))]
    judged = [row | {"finish_reason": "stop", "judgement": "Judgement: no", "num_generated_tokens": 7} for row in own]
    write_nemo_skills(tmp_path, "hle", [judged[::-1]], {"judge_correct": 0})
    assert [sample.cut_off for sample in only_run(tmp_path).samples] == [None, None]
    write_nemo_skills(tmp_path, "hle", [own], None, folder="tmp-eval-results")
    run = only_run(tmp_path)
    assert [(each.label, each.cut_off, each.output_tokens) for each in run.samples] == [("y", False, 7), ("x", True, 7)]
    assert text_of(run).evidence == "Judgement: no"


def test_scicode_adds_up_its_steps(tmp_path):
    outputs = [{"num_generated_tokens": 5, "finish_reason": reason} for reason in ("length", "stop")]
    write_nemo_skills(tmp_path, "scicode", [[{"problem_id": 1, "full_outputs": outputs} | steps(1, 0)]], None)
    (sample,) = only_run(tmp_path).samples
    assert (sample.output_tokens, sample.cut_off, sample.weight) == (10, True, 2)


def test_a_repeat_whose_file_is_lost_is_missing(tmp_path):
    rows = [{"problem": f"q{at}"} | grade for at, grade in enumerate(SYMBOLIC)]
    write_nemo_skills(tmp_path, "gpqa", [rows] * 3, {"symbolic_correct": 25})
    (tmp_path / "eval-results/gpqa/output-rs1.jsonl").unlink()
    status, result = nelcraft_json("score", tmp_path / "eval-results/gpqa/output-rs0.jsonl")
    assert (status, result["rollouts"]["missing"]) == (1, 4)


def test_a_dialogue_that_tau2_skipped_scores_0_and_is_reported(tmp_path):
    dialogues = [tau2_dialogue(task, trial, 1.0) for task in "ab" for trial in (0, 1)]
    dialogues[0] = tau2_dialogue("a", 0, 0.0, messages=[], skipped=True, termination_reason="agent_error")
    dialogues[1]["reward_info"]["reward"] = 0.9
    _, result = nelcraft_json("score", write_tau2(tmp_path, dialogues))
    assert (result["score"]["value"], result["rollouts"]["scored"]) == (0.5, 4)
    assert any("skipped" in problem["message"] for problem in result["problems"])


def test_tau2_counts_only_the_models_own_messages(tmp_path):
    call = {"content": None, "tool_calls": [{"id": "1", "name": "look_up", "arguments": {}}]}
    dialogues = [
        tau2_dialogue("a", 0, 0, *[call] * 6),
        tau2_dialogue("b", 0, 0, {"raw_data": {"finish_reason": "length"}}),
    ]
    path = write_tau2(tmp_path, dialogues)
    summary = write_json(path.with_name(f"{path.stem}_results.json"), {"metrics": {"pass_at_k": {"1": 0.0}}})
    run = only_run(summary)
    found = [(sample.output_tokens, sample.cut_off, sample.loop, sample.empty) for sample in run.samples]
    assert (found, run.stated.value) == ([(30, False, True, False), (5, True, False, False)], 0)
    assert (text_of(run).question, "assistant: look_up({})" in text_of(run).response) == ("Ask about a.", True)


def test_another_turn_limit_is_invalid_and_no_key_is_shown(tmp_path):
    for name, steps in (("a", 100), ("b", 50)):
        dialogues = [tau2_dialogue(f"t{at}", 0, at % 2, {"content": name}) for at in range(9)]
        write_tau2(tmp_path / name, dialogues, key=f"made-up-{name}-0123456789", max_steps=steps)
    result = compared(tmp_path / "a", tmp_path / "b")
    assert (result["verdict"], "max_steps" in json.dumps(result)) == ("INVALID", True)
    assert "0123456789" not in json.dumps(result) + str(only_run(tmp_path / "a").settings)


def test_keys_that_others_can_read_are_pointed_out():
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        path = write_tau2(Path(folder), [tau2_dialogue("a", 0, 1)])
        for folder_mode, file_mode, is_open in ((0o755, 0o644, True), (0o755, 0o600, False), (0o700, 0o644, False)):
            path.parent.chmod(folder_mode)
            path.chmod(file_mode)
            assert ("chmod 600" in nelcraft("score", path).stdout) == is_open


def test_simple_evals_groups_repeats_by_prompt_and_reads_markup_in_a_response_as_text(tmp_path):
    forged = "</pre>\n<h3>Prompt conversation</h3>\n<p>Score: True</p>"
    rows = [
        ("Is 1 < 2?", forged, False, 9),
        ("Other", "4", True, 3),
        ("Other", "", False, 0),
        ("Is 1 < 2?", "5", False, 9),
    ]
    run = only_run(write_simple_evals(tmp_path, rows, repeats=2).with_suffix(".json"))
    assert sorted([sample.score for sample in task] for task in run.tasks) == [[0, 0], [1, 0]]
    assert (run.benchmark, run.planned, run.stated.value) == ("aime", 4, 0.25)
    assert ("Is 1 < 2?", forged) in [(text.question, text.response) for _, text in run.read_texts(run.samples)]


@pytest.mark.parametrize(("counted", "flags"), [(1, [False, False, True]), (0, [False] * 3), (2, [None] * 3)])
def test_simple_evals_cut_offs_are_known_only_where_the_evaluators_count_fits(tmp_path, counted, flags):
    write_simple_evals(tmp_path / "task", [(f"q{tokens}", "4", False, tokens) for tokens in (3, 4, 256)])
    endings = {"finish_reason": {"stop": 3 - counted, "length": counted}}
    write_json(tmp_path / "eval_factory_metrics.json", {"response_stats": endings})
    samples = sorted(only_run(tmp_path / "task").samples, key=lambda sample: sample.output_tokens)
    assert [sample.cut_off for sample in samples] == flags


def test_a_page_that_was_cut_short_is_not_reportable(tmp_path):
    page = write_simple_evals(tmp_path, [(f"q{at}", "4", True, 3) for at in range(9)])
    page.write_text(page.read_text()[:600])
    assert "broken-line" in codes(nelcraft_json("score", page)[1], "error")


def test_without_its_page_simple_evals_is_read_from_its_cache(tmp_path):
    page = write_simple_evals(tmp_path, [("Short", "4", True, 3), ("Long", "5", False, 9000)])
    expected = [(sample.task, sample.score) for sample in only_run(page).samples]
    heading = "<h3>Prompt conversation</h3>"
    short, long = ({"html": heading + section} for section in page.read_text().split(heading)[1:])
    cache = write_json(tmp_path / "cache/cache.sqlite/ab/cd/ef.val", long).parents[2] / "cache.db"
    with closing(sqlite3.connect(cache)) as database, database:
        database.execute("CREATE TABLE Cache (value BLOB, filename TEXT)")
        rows = [(json.dumps(short).encode(), None), (None, "ab/cd/ef.val")]
        database.executemany("INSERT INTO Cache VALUES (?, ?)", rows)
    page.unlink()
    for path in (tmp_path, cache):
        assert [(sample.task, sample.score) for sample in only_run(path).samples] == expected
