"""No PASS where a loss could not have shown."""

import json
import math

import pytest

from tests.support.command import nelcraft, nelcraft_json
from tests.support.gym_runs import (
    codes,
    compared,
    edit_lines,
    file_of,
    message,
    read_lines,
    rubric,
    said,
    votes,
    write_aggregate,
    write_json,
    write_lines,
    write_run,
)
from tests.support.harness_runs import (
    inspect_header,
    inspect_sample,
    lm_eval_choices,
    lm_eval_filtered,
    lm_eval_rows,
    write_inspect,
    write_lm_eval,
)
from tests.support.suite_runs import write_job
from tests.support.tables import write_table

MARGIN = ("--margin", 5)
GOOD = [1, 1, 1, 1, 0] * 100
# It lost 16 points, all after the first 100 tasks.
WORSE = GOOD[:100] + [0, 1, 1, 1, 0] * 80
DAMAGE = {
    "cut off": {"response": {"output": [said("So")], "incomplete_details": {"reason": "max_output_tokens"}}},
    "empty": {"response": {"output": [said("")]}},
    "loop": {"response": {"output": [said("!" * 300)]}},
    "refused": {"response": {"output": [said("No.")], "incomplete_details": {"reason": "content_filter"}}},
}


def outcome(*words):
    result = compared(*words, *MARGIN)[1]
    return result["verdict"], result["no_pass_because"]


def damaged(kind, count, scores=GOOD):
    return [DAMAGE[kind] | {"reward": 0}] * count + scores[count:]


@pytest.mark.parametrize("kind", ["cut off", "empty", "loop"])
def test_a_damaged_baseline_does_not_lower_the_bar(tmp_path, kind):
    sides = write_run(tmp_path / "a", damaged(kind, 100)), write_run(tmp_path / "b", WORSE)
    assert compared(*sides, "--margin", 6, "--allow", "baseline-damaged")[1]["verdict"] == "PASS"
    status, result = compared(*sides, "--margin", 6)
    assert (status, result["no_pass_because"], result["repeats_needed"]) == (3, ["baseline-damaged"], None)
    assert "may have cost it 20 points" in nelcraft("compare", *sides, "--margin", 6).stdout.split("\n\n")[0].replace(
        "\n ", ""
    )


def test_refusals_count_as_damage_and_a_candidate_may_still_clear_the_repaired_baseline(tmp_path):
    baseline = write_run(tmp_path / "a", damaged("refused", 40))
    worse = write_run(tmp_path / "b", GOOD[:300] + WORSE[300:])
    assert outcome(baseline, worse) == ("INCONCLUSIVE", ["baseline-damaged"])
    assert outcome(baseline, write_run(tmp_path / "c", GOOD)) == ("PASS", [])


@pytest.mark.parametrize(("count", "expected"), [(50, ("PASS", [])), (200, ("INCONCLUSIVE", ["mostly-damaged"]))])
def test_cut_offs_on_both_sides_count_as_scored_unless_they_are_many(tmp_path, count, expected):
    assert outcome(*(write_run(tmp_path / side, damaged("cut off", count)) for side in "ab")) == expected


def test_with_repeats_only_the_baselines_excess_is_repaired(tmp_path):
    cut = damaged("cut off", 1)[0]
    baseline = write_run(tmp_path / "a", [[cut, cut, 1, 1]] * 40 + [[1, 1, 1, 0]] * 160)
    candidate = write_run(tmp_path / "b", [[cut, 1, 1, 1]] * 40 + [[1, 1, 1, 0]] * 160)
    assert "may have cost it 5 points" in message(compared(baseline, candidate)[1], "baseline-damaged")


def test_a_damaged_baseline_is_repaired_in_a_rating_too(tmp_path):
    even = [votes(ref=(1000, won, 4 - won, 0)) for won in (1, 2, 3, 2) * 100]
    lost = [votes(ref=(1000, 0, 4, 0)) | DAMAGE["empty"]] * 100
    sides = (
        write_run(tmp_path / "a", lost + even[100:]),
        write_run(tmp_path / "b", even[:300] + [votes(ref=(1000, 0, 4, 0))] * 100),
    )
    assert compared(*sides, "--margin", 50)[1]["no_pass_because"] == ["baseline-damaged"]


@pytest.mark.parametrize(
    ("counts", "expected"),
    [
        ({"finish_reason": {"stop": 2800, "length": 400}}, ("INCONCLUSIVE", ["baseline-damaged"])),
        (
            {"finish_reason": {"stop": 2800}, "status_codes": {"200": 2800, "400": 400}},
            ("INCONCLUSIVE", ["baseline-damaged"]),
        ),
        # These were tried again with success.
        ({"finish_reason": {"stop": 3200}, "status_codes": {"200": 3200, "429": 400}}, ("PASS", [])),
    ],
)
def test_damage_that_only_a_summary_counts(tmp_path, counts, expected):
    sides = [write_job(tmp_path / side, "gpqa", 70, stderr=0.3) for side in "ab"]
    for job, stats in zip(sides, (counts, {"finish_reason": {"stop": 3200}}), strict=True):
        write_json(job, "eval_factory_metrics.json", {"response_stats": stats})
    assert outcome(*sides) == expected


def test_failed_requests_in_a_table_are_damage(tmp_path):
    baseline = write_table(tmp_path / "a.csv", correct=[0] * 45 + GOOD[45:], error=["timeout"] * 45 + [""] * 455)
    candidate = write_table(tmp_path / "b.csv", correct=GOOD[:300] + WORSE[300:], error=[""] * 500)
    assert outcome(baseline, candidate) == ("INCONCLUSIVE", ["baseline-damaged"])


CHANCE = [1, 0, 0, 0] * 125


def lm_eval_sides(tmp_path, before, after, **changes):
    return [write_lm_eval(tmp_path / name, tasks, **changes) for name, tasks in (("a", before), ("b", after))]


def test_a_baseline_at_chance_cannot_pass_but_can_fail(tmp_path):
    sides = lm_eval_sides(tmp_path, {"t": lm_eval_choices(CHANCE, 1)}, {"t": lm_eval_choices(CHANCE, 2)})
    assert outcome(*sides) == ("INCONCLUSIVE", ["baseline-too-low"])
    worse = write_lm_eval(tmp_path / "c", {"t": lm_eval_choices(CHANCE[:100] + [0] * 400, 3)})
    assert outcome(sides[0], worse) == ("FAIL", [])


@pytest.mark.parametrize(("scores", "recorded"), [(CHANCE, ["baseline-too-low"]), (GOOD, [])])
def test_a_pass_that_rests_on_allowing_a_low_baseline_says_so(tmp_path, scores, recorded):
    sides = lm_eval_sides(tmp_path, {"t": lm_eval_choices(scores, 1)}, {"t": lm_eval_choices(scores, 2)})
    result = compared(*sides, *MARGIN, "--allow", "baseline-too-low")[1]
    assert (result["verdict"], result["allowed"]) == ("PASS", recorded)
    assert codes(result) & {"baseline-too-low"} == set(recorded)


def test_the_answer_key_of_a_table_shows_chance(tmp_path):
    sides = (write_table(tmp_path / f"{side}.csv", correct=CHANCE, gold=list("ABCD") * 125) for side in "ab")
    assert outcome(*sides) == ("INCONCLUSIVE", ["baseline-too-low"])


@pytest.mark.parametrize("floor", [lambda seed: lm_eval_choices(CHANCE, seed), lambda _: lm_eval_rows([0.0] * 500)])
def test_a_benchmark_at_the_floor_does_not_dilute_the_mean(tmp_path, floor):
    slightly_worse = GOOD[:325] + WORSE[325:]
    before, after = (
        {"hard": floor(seed), "easy": lm_eval_rows(scores)} for seed, scores in ((1, GOOD), (2, slightly_worse))
    )
    result = compared(*lm_eval_sides(tmp_path, before, after), *MARGIN, "--cap", 20)[1]
    assert (result["verdict"], result["delta"]["value"]) == ("INCONCLUSIVE", pytest.approx(-0.07))
    assert {row["name"]: row["left_out"] for row in result["benchmarks"]} == {"easy": False, "hard": True}
    same = write_lm_eval(tmp_path / "c", {"hard": floor(3), "easy": lm_eval_rows(GOOD)})
    printed = nelcraft("compare", tmp_path / "a", same, *MARGIN)
    assert (printed.exit_code, "Left out, because no loss could show: hard." in printed.stdout) == (0, True)


@pytest.mark.parametrize("strict", [[0] * 500, GOOD[:40] + [0] * 460])
def test_a_figure_that_works_replaces_one_that_cannot_show_a_loss(tmp_path, strict):
    sides = lm_eval_sides(tmp_path, {"t": lm_eval_filtered(strict, GOOD)}, {"t": lm_eval_filtered(strict, WORSE)})
    result = compared(*sides, "--margin", 2)[1]
    assert (result["verdict"], result["metric"], codes(result)) == ("FAIL", "exact_match,lenient", {"other-figure"})
    chosen = compared(*sides, "--margin", 2, "--metric", "strict")[1]
    assert (chosen["metric"], chosen["verdict"] == "PASS") == ("exact_match,strict", False)


def test_the_candidate_has_no_say_in_the_figure(tmp_path):
    strict = GOOD[:250] + [0] * 250
    sides = lm_eval_sides(tmp_path, {"t": lm_eval_filtered(GOOD, GOOD)}, {"t": lm_eval_filtered(strict, GOOD)})
    result = compared(*sides, *MARGIN)[1]
    assert (result["verdict"], result["loss_by_cause"]["not_extracted"]) == ("FAIL", pytest.approx(-0.4))
    assert "is replies from which the harness extracted no answer" in result["explanation"]


@pytest.mark.parametrize(("replayed", "verdict"), [(500, "INVALID"), (250, "INVALID"), (20, "PASS")])
def test_equal_log_likelihoods_show_that_the_candidate_was_not_exercised(tmp_path, replayed, verdict):
    before = lm_eval_choices(GOOD, 1)
    after = before[:replayed] + lm_eval_choices(GOOD, 2)[replayed:]
    result = compared(*lm_eval_sides(tmp_path, {"t": before}, {"t": after}), *MARGIN)[1]
    assert (result["verdict"], "not-exercised" in codes(result)) == (verdict, verdict == "INVALID")


@pytest.mark.parametrize(
    ("caches", "verdict"), [(("c/lm", "./c/lm"), "INVALID"), (("c/a", "c/b"), "PASS"), ((None, None), "PASS")]
)
def test_equal_short_answers_are_normal_unless_one_cache_gave_them(tmp_path, caches, verdict):
    for name, cache in zip("ab", caches, strict=True):
        config = {"model": "vllm", "model_args": f"pretrained={name}", "use_cache": cache}
        write_lm_eval(tmp_path / name, {"t": lm_eval_rows(GOOD)}, config=config)
    assert outcome(tmp_path / "a", tmp_path / "b")[0] == verdict


@pytest.mark.parametrize(("models", "verdict"), [(("acme", "acme"), "INVALID"), (("bf16", "fp8"), "PASS")])
def test_inspects_cache_tells_models_apart_only_by_name(tmp_path, models, verdict):
    samples = [inspect_sample(at, f"Question {at}", score) for at, score in enumerate(GOOD)]
    for side, model in zip("ab", models, strict=True):
        header = inspect_header(samples, 0.8, model, model_generate_config={"cache": True}, task_id=side)
        write_inspect(tmp_path / f"{side}.json", header, samples)
    assert outcome(tmp_path / "a.json", tmp_path / "b.json")[0] == verdict


@pytest.mark.parametrize(
    ("temperature", "equal", "verdict"), [(1, 300, "INCONCLUSIVE"), (0, 500, "INCONCLUSIVE"), (0, 300, "PASS")]
)
def test_long_replies_that_agree_word_for_word(tmp_path, temperature, equal, verdict):
    for side in "ab":
        replies = [" ".join(f"step {at * n}" for n in range(1, 40)) + side * (at >= equal) for at in range(1, 501)]
        replies[-1] = replies[-1].removesuffix(side * (equal == 500))
        write_table(tmp_path / f"{side}.csv", correct=GOOD, response=replies, temperature=[temperature] * 500)
    assert outcome(tmp_path / "a.csv", tmp_path / "b.csv") == (verdict, ["replayed-responses"] * (verdict != "PASS"))


def stale_summary(baseline, _candidate):
    write_aggregate(baseline, {"mean/reward": 0.95})


def luckier_duplicates(_baseline, candidate):
    rows = read_lines(file_of(candidate))
    write_lines(file_of(candidate), [row | {"reward": 0} for row in rows[:100]] + rows)


def no_thinking(baseline, _candidate):
    edit_lines(file_of(baseline), lambda row: row["response"].update(output=[said(f"It is {row['task_id']}")]))


def damaged_config(baseline, _candidate):
    (baseline / "artifacts/config.yml").write_text("deployment: [")


@pytest.mark.parametrize(
    ("spoil", "code"),
    [
        (stale_summary, "summary-disagrees"),
        (luckier_duplicates, "duplicate-rows"),
        (no_thinking, "no-reasoning"),
        (damaged_config, "unreadable-config"),
    ],
)
def test_a_warning_that_could_hide_more_than_the_margin_blocks_a_pass(tmp_path, spoil, code):
    sides = write_run(tmp_path / "a", GOOD), write_run(tmp_path / "b", GOOD)
    spoil(*sides)
    assert outcome(*sides) == ("INCONCLUSIVE", [code])
    assert outcome(*sides, "--allow", code) == ("PASS", [])
    if code != "unreadable-config":
        assert outcome(*sides[::-1]) == ("PASS", [])


@pytest.mark.parametrize(("clamped", "verdict"), [(2, "PASS"), (60, "INCONCLUSIVE")])
def test_clamped_scores_block_a_pass_by_their_share(tmp_path, clamped, verdict):
    graded = [rubric(0.6 + task % 5 / 20) for task in range(300)]
    sides = write_run(tmp_path / "a", graded), write_run(tmp_path / "b", [rubric(35)] * clamped + graded[clamped:])
    assert outcome(*sides, "--margin", 5)[0] == ("PASS" if clamped == 2 else verdict)


def test_copies_and_passages_widen_the_interval_but_a_shared_prefix_does_not(tmp_path):
    def width(name, change):
        sides = []
        for side, scores in (("a", sorted(GOOD)), ("b", [0] * 50 + sorted(GOOD)[50:450] + [0] * 50)):
            rows = lm_eval_rows(scores)
            for at, row in enumerate(rows):
                row["doc"] |= change(at) | {"id": at}
            sides.append(write_lm_eval(tmp_path / name / side, {"t": rows}))
        result = compared(*sides)[1]
        assert result["delta"]["value"] == pytest.approx(-0.1)
        return result["delta"]["ci95"][1] - result["delta"]["ci95"][0], "clustered-tasks" in codes(result)

    plain, _ = width("plain", lambda at: {})
    assert width("prefix", lambda at: {"context": "Here are five examples."}) == (plain, False)
    for name, change in (("copies", "question"), ("passages", "passage")):
        wider, is_named = width(name, lambda at, field=change: {field: f"Text {at // 10}"})
        assert (wider > 2.5 * plain, is_named) == (True, True)


def test_gym_tasks_that_differ_only_in_their_id_are_copies(tmp_path):
    job = write_run(tmp_path / "a", sorted(GOOD))
    plain = nelcraft_json("score", job)[1]["score"]["ci95"]
    for ending in (".jsonl", "_materialized_inputs.jsonl"):
        edit_lines(
            file_of(job, ending),
            lambda row: row["responses_create_params"].update(input=f"Question {row['_ng_task_index'] // 10}"),
        )
    result = nelcraft_json("score", job)[1]
    assert result["score"]["ci95"][0] < plain[0] - 0.05
    assert "these 500 tasks as 50" in message(result, "clustered-tasks")


@pytest.mark.parametrize(
    ("grader", "verdict"),
    [
        ('"""Other words."""\ndef grade(reply):  # why\n  return reply == "4"', "PASS"),
        ("def grade(reply):\n  return True", "INVALID"),
    ],
)
def test_the_version_of_our_grader_is_part_of_the_setup(tmp_path, grader, verdict):
    sides = [write_run(tmp_path / side, GOOD, agent="exact_answer_agent") for side in "ab"]
    for job, source in zip(sides, ("def grade(reply):\n    return reply == '4'\n", grader), strict=True):
        write_json(job, "config.yml", {"job_files": {"resources_servers/exact_answer/grading.py": source}})
    assert outcome(*sides)[0] == verdict


def test_advice_to_add_runs_names_the_risk(tmp_path):
    sides = write_run(tmp_path / "a", [1] * 70 + [0] * 30), write_run(tmp_path / "b", [0] * 10 + [1] * 70 + [0] * 20)
    printed = " ".join(nelcraft("compare", *sides, *MARGIN).stdout.split())
    assert ("--pool" in printed, "another chance of a false PASS" in printed) == (True, True)


def test_nan_is_named_as_the_cause(tmp_path):
    after = lm_eval_choices([0] * 100 + GOOD[100:], 2)
    for row in after[:100]:
        row["filtered_resps"] = [["nan", "False"]] * 4
    result = compared(*lm_eval_sides(tmp_path, {"t": lm_eval_choices(GOOD, 1)}, {"t": after}), *MARGIN)[1]
    assert "Log-likelihoods that are NaN cost 20 points" in result["explanation"]
    table = write_table(tmp_path / "c.csv", score=[math.nan, *GOOD])
    assert "its `score` is NaN" in json.dumps(nelcraft_json("score", table)[1]["problems"])
    summary = write_lm_eval(
        tmp_path / "d", {"t": []}, with_samples=False, stated={"t": {"bits_per_byte,none": math.nan}}
    )
    assert codes(nelcraft_json("score", summary)[1], "error") == {"not-a-number"}


def test_a_cached_run_cannot_hide_in_a_pool(tmp_path):
    runs = {"a": 1, "b": 2, "c": 3, "d": 4, "e": 1}
    paths = [
        write_lm_eval(tmp_path / name, {"t": lm_eval_choices(GOOD, seed)}, model=str(name == "a"), date=ord(name))
        for name, seed in runs.items()
    ]
    assert outcome(*paths[:-1], "--pool")[0] == "PASS"
    assert codes(compared(*paths, "--pool")[1], "error") == {"not-exercised"}


def test_a_summary_alone_shows_that_its_filter_misses_answers(tmp_path):
    strict = GOOD[:100] + [0] * 400
    before, after = {"t": lm_eval_filtered(strict, GOOD)}, {"t": lm_eval_filtered(strict, WORSE)}
    result = compared(*lm_eval_sides(tmp_path, before, after, with_samples=False), *MARGIN)[1]
    assert (result["verdict"], result["metric"]) == ("FAIL", "exact_match,lenient")


def test_a_well_known_task_has_its_chance_without_rows(tmp_path):
    tasks = {"hellaswag": lm_eval_rows(CHANCE)}
    assert outcome(*lm_eval_sides(tmp_path, tasks, tasks, with_samples=False))[1] == ["baseline-too-low"]


@pytest.mark.parametrize(
    ("usual", "spoiled", "code"),
    [
        ({"response": "It is 4"}, {"response": None}, "baseline-damaged"),
        ({"response": "It is 4"}, {"response": "<think>Let me see"}, "baseline-damaged"),
        ({"output_tokens": 5, "max_tokens": 64}, {"output_tokens": 64}, "baseline-damaged"),
        ({"truncated": False}, {"truncated": True}, "baseline-damaged"),
        ({}, {"error": "HTTP 503"}, "baseline-damaged"),
        ({"prediction": "4"}, {"prediction": ""}, "baseline-not-extracted"),
    ],
)
def test_the_signs_of_damage_in_a_table(tmp_path, usual, spoiled, code):
    rows = [{"id": at, "correct": score} | usual for at, score in enumerate(GOOD * 2)]
    baseline = write_lines(tmp_path / "a.jsonl", rows[:910] + [row | spoiled | {"correct": 0} for row in rows[910:]])
    candidate = write_lines(tmp_path / "b.jsonl", [row | {"correct": 0} for row in rows[:90]] + rows[90:])
    assert outcome(baseline, candidate) == ("INCONCLUSIVE", [code])


@pytest.mark.parametrize(
    ("fields", "is_clustered"),
    [
        (lambda at: {"question": f"Q{at}", "metadata": {"passage": f"P{at // 10}"}}, True),
        (lambda at: {"doc": {"question": f"Q{at // 10}"}}, True),
        (lambda at: {"prompt": "Classify this.", "input": f"Text {at}", "gold": at % 2}, False),
        (lambda at: {"prompt": "Classify the image.", "gold": at % 2}, False),
        (lambda at: {"question": f"Q{at}", "context": "N/A" if at % 2 else f"P{at}"}, False),
        (lambda at: {"question": f"Q{at}", "context": 4096 << at % 2}, False),
    ],
)
def test_what_makes_a_cluster_in_a_table(tmp_path, fields, is_clustered):
    table = write_lines(
        tmp_path / "a.jsonl", [{"id": at, "correct": score} | fields(at) for at, score in enumerate(GOOD)]
    )
    assert ("clustered-tasks" in codes(nelcraft_json("score", table)[1])) == is_clustered


def test_stock_sentences_and_errors_of_the_models_own_code_are_normal(tmp_path):
    replies = [f"The correct answer to this question is option {'ABCD'[at % 4]}." for at in range(500)]
    errors = ["" if score else "AssertionError" for score in GOOD]
    columns = {"correct": GOOD, "response": replies, "error": errors, "temperature": [1] * 500}
    assert outcome(*(write_table(tmp_path / f"{side}.csv", **columns) for side in "ab")) == ("PASS", [])


def test_the_candidates_failed_requests_are_not_called_wrong_answers(tmp_path):
    failed = {"reward": 0, "response": {"output": [], "error": {"message": "HTTP 503"}}}
    sides = write_run(tmp_path / "a", [1] * 500), write_run(tmp_path / "b", [failed] * 45 + [1] * 455)
    assert compared(*sides, *MARGIN)[1]["explanation"].startswith("The whole loss of 9 points is requests that failed.")


def test_fewer_responses_than_questions_may_be_a_replay(tmp_path):
    sides = write_job(tmp_path / "a", "gpqa", 70, stderr=0.3), write_job(tmp_path / "b", "gpqa", 70.1, stderr=0.3)
    write_json(sides[1], "eval_factory_metrics.json", {"response_stats": {"count": 0}})
    assert outcome(*sides) == ("INCONCLUSIVE", ["replayed-responses"])


@pytest.mark.parametrize(("perplexity", "verdict"), [(4.123456789, "INVALID"), (4.123456788, "PASS")])
def test_an_equal_perplexity_in_two_summaries_shows_the_same(tmp_path, perplexity, verdict):
    for side, value in (("a", 4.123456789), ("b", perplexity)):
        stated = {"t": {"perplexity,none": value}}
        write_lm_eval(tmp_path / side, {"t": lm_eval_rows(GOOD)}, stated=stated, with_samples=False)
    assert outcome(tmp_path / "a", tmp_path / "b")[0] == verdict


def test_a_few_cut_off_turns_of_an_agent_do_not_count_as_lost_tasks(tmp_path):
    sides = [write_run(tmp_path / side, [1, 0] * 250) for side in "ab"]
    for job, cut_off in zip(sides, (240, 200), strict=True):
        write_json(
            job, "eval_factory_metrics.json", {"response_stats": {"finish_reason": {"stop": 20_000, "length": cut_off}}}
        )
    assert outcome(*sides) == ("PASS", [])
