import json
import math
import random

import pytest

from nelcraft.base.errors import NelcraftError
from tests.support.command import nelcraft, nelcraft_json
from tests.support.gym_runs import codes, write_lines
from tests.support.harness_runs import (
    TIME,
    compared,
    lm_eval_results,
    lm_eval_row,
    lm_eval_rows,
    only_run,
    runs_in,
    text_of,
    write_json,
    write_lm_eval,
)

BETTER, WORSE = [1.0] * 36 + [0.0] * 4, [1.0] * 16 + [0.0] * 24


def shuffled(rows):
    return [row | {"doc_id": at} for at, row in enumerate(random.Random(1).sample(rows, len(rows)))]


def scores(run):
    return [sample.score for sample in run.samples]


def two_filters():
    return [
        lm_eval_row(at, f"Question {at}", filter_name=name, exact_match=float(at < right))
        for name, right in (("strict", 1), ("flexible", 3))
        for at in range(4)
    ]


def without(rows, *keys):
    return [{key: value for key, value in row.items() if key not in keys} for row in rows]


@pytest.mark.parametrize("named", ["..", ".", f"results_{TIME}.json", f"samples_sums_{TIME}.jsonl"])
def test_shuffled_data_pairs_by_content_from_any_path(tmp_path, named):
    baseline = write_lm_eval(tmp_path / "a" / "bf16", {"sums": lm_eval_rows(BETTER)}).parent
    candidate = write_lm_eval(tmp_path / "b" / "int4", {"sums": shuffled(lm_eval_rows(WORSE))}).parent
    result = compared(baseline / named, candidate / named)
    assert (result["verdict"], result["delta"]["value"]) == ("FAIL", pytest.approx(-0.5))
    assert (result["tasks"]["paired"], result["tasks"]["improved"]) == (40, 0)


def test_samples_without_their_results_still_give_a_verdict(tmp_path):
    for name, values in (("a", BETTER), ("b", WORSE)):
        write_lm_eval(tmp_path / name, {"sums": lm_eval_rows(values)}).unlink()
        write_lines(tmp_path / f"samples_{name}.jsonl", lm_eval_rows(values))
    assert compared(tmp_path / "a", tmp_path / "b")["verdict"] == "FAIL"
    assert compared(tmp_path / "samples_a.jsonl", tmp_path / "samples_b.jsonl")["verdict"] == "FAIL"


def test_results_without_samples_give_a_verdict_and_the_way_to_get_rows(tmp_path):
    for name, values in (("a", BETTER), ("b", WORSE)):
        write_lm_eval(tmp_path / name, {"sums": lm_eval_rows(values)}, with_samples=False)
    result = nelcraft("compare", tmp_path / "a", tmp_path / "b", "--margin", 0.05)
    assert (result.exit_code, "FAIL" in result.stdout, "--log_samples" in result.stdout) == (1, True, True)


@pytest.mark.parametrize(
    ("wanted", "figure", "right"),
    [(None, "strict", 1), ("exact_match,flexible", "flexible", 3), ("flexible", "flexible", 3)],
)
def test_metric_chooses_a_figure_and_a_task_with_one_keeps_it(tmp_path, wanted, figure, right):
    write_lm_eval(tmp_path, {"sums": two_filters(), "sums_a": lm_eval_rows([1, 0])})
    runs = runs_in(tmp_path, metric=wanted)
    assert (runs["sums"].metric.name, sum(scores(runs["sums"]))) == (f"exact_match,{figure}", right)
    assert (runs["sums_a"].metric.name, scores(runs["sums_a"])) == ("acc,none", [1, 0])


def test_a_metric_that_no_task_has_is_refused_with_those_there_are(tmp_path):
    result = nelcraft("score", write_lm_eval(tmp_path, {"sums": two_filters()}), "--metric", "f1")
    assert (result.exit_code, "exact_match,flexible" in result.stderr) == (2, True)


def test_rows_from_before_filters_were_named_and_documents_hashed(tmp_path):
    write_lm_eval(tmp_path / "new", {"sums": two_filters()})
    write_json(tmp_path / "old" / "results.json", lm_eval_results({"sums": two_filters(), "long_sums": two_filters()}))
    old_rows = without(two_filters(), "filter", "metrics", "doc_hash", "prompt_hash")
    old_rows = [row | {"arguments": [["Question", {}]]} for row in old_rows]
    write_json(tmp_path / "old" / "pretrained__acme,dtype__auto_sums.jsonl", old_rows)
    write_json(tmp_path / "old" / "pretrained__acme,dtype__auto_long_sums.jsonl", old_rows[:1])
    old, new = (runs_in(tmp_path / name, metric="flexible")["sums"] for name in ("old", "new"))
    assert [(sample.task, sample.score) for sample in old.samples] == [(s.task, s.score) for s in new.samples]
    assert text_of(old, 2).question == "Question 2"


def test_samples_inside_the_results_and_renamed_files(tmp_path):
    tasks = {"sums": lm_eval_rows([1, 0, 1])}
    write_json(tmp_path / "inside" / "int4.json", lm_eval_results(tasks, samples=tasks))
    write_lm_eval(tmp_path / "renamed", tasks).rename(tmp_path / "renamed" / "int4.json")
    for name in ("inside", "renamed"):
        run = only_run(tmp_path / name)
        assert (scores(run), run.stated.value, text_of(run, 1).question) == ([1, 0, 1], 2 / 3, "Question 1")


def test_version_0_3_has_only_summaries(tmp_path):
    figures = {"piqa": {"acc": 0.75, "acc_stderr": 0.01}, "lambada": {"ppl": 4.2, "ppl_stderr": 0.1}}
    write_json(tmp_path / "out.json", {"results": figures, "versions": {"piqa": 0}, "config": {"model": "hf-causal"}})
    runs = runs_in(tmp_path)
    assert (runs["piqa"].stated.value, runs["piqa"].stated.standard_error) == (0.75, 0.01)
    assert runs["lambada"].metric.lower_is_better


def test_equal_documents_each_count_and_a_row_written_twice_counts_once(tmp_path):
    rows = [lm_eval_row(at, "Same", acc=score) for at, score in enumerate([1, 0, 0])]
    write_lm_eval(tmp_path, {"sums": rows})
    write_lines(tmp_path / f"samples_sums_{TIME}.jsonl", rows[::-1] * 2)
    run = only_run(tmp_path)
    assert (scores(run), len(run.tasks)) == ([1, 0, 0], 3)


def test_an_image_address_in_a_document_does_not_change_its_identity(tmp_path):
    for name, address in (("a", "0x7f01"), ("b", "0x7f02")):
        write_lm_eval(tmp_path / name, {"mmmu": [lm_eval_row(0, f"<PIL.Image at {address}>", acc=1)]})
    assert only_run(tmp_path / "a").samples[0].task == only_run(tmp_path / "b").samples[0].task


def test_key_pairs_documents_that_differ_in_another_field(tmp_path):
    for name in "ab":
        rows = [row | {"doc": row["doc"] | {"made": name}, "doc_hash": None} for row in lm_eval_rows(["True", "0.5"])]
        write_lm_eval(tmp_path / name, {"t": rows}, stated={"t": {"acc,none": 0.75}})
    for key, pairs in ((None, False), ("question", True), ("doc_id", True)):
        ours, theirs = (only_run(tmp_path / name, key=key) for name in "ab")
        assert ({each.task for each in ours.samples} == {each.task for each in theirs.samples}, scores(ours)) == (
            pairs,
            [1, 0.5],
        )


def test_multiple_choice_shows_the_options_and_the_choice(tmp_path):
    row = lm_eval_row(0, "Pick.", acc=0.0, acc_norm=1.0) | {
        "target": "1",
        "arguments": {
            f"gen_args_{at}": {"arg_0": "Pick.", "arg_1": f" {text}"} for at, text in enumerate(["no", "perhaps"])
        },
        "resps": [[["-1.0", "False"]], [["-2.0", "False"]]],
        "filtered_resps": [["-1.0", "False"], ["-2.0", "False"]],
    }
    write_lm_eval(tmp_path, {"pick": [row]})
    raw, normalised = only_run(tmp_path), only_run(tmp_path, metric="acc_norm")
    assert (text_of(raw).expected, text_of(raw).answer, text_of(normalised).answer) == ("perhaps", "no", "perhaps")
    assert (raw.samples[0].empty, raw.samples[0].answer_hash) == (None, 0)


def test_a_response_that_is_a_number_is_still_text(tmp_path):
    write_lm_eval(tmp_path, {"sums": [lm_eval_row(0, "2 + 2", "4", acc=1), lm_eval_row(1, "1 + 1", " ", acc=0)]})
    assert [sample.empty for sample in only_run(tmp_path).samples] == [False, True]


def custom(task, metric, aggregation="def agg(items): ...", **entry):
    return {task: {"metric_list": [{"metric": metric, "aggregation": aggregation, **entry}]}}


def test_a_list_for_each_document_is_weighted_by_its_length(tmp_path):
    rows = lm_eval_rows([[True], [False, False, True]], "inst_acc")
    write_lm_eval(tmp_path, {"if": rows}, stated={"if": {"inst_acc,none": 0.5}}, configs=custom("if", "inst_acc"))
    assert nelcraft_json("score", tmp_path)[1]["score"]["value"] == 0.5


@pytest.mark.parametrize(
    ("metric", "values"),
    [("bleu", [["a", "b"]] * 2), ("macro_f1", [[0, 1], [1, 1]]), ("median", [0.0, 1.0])],
)
def test_a_figure_that_is_no_mean_has_no_samples(tmp_path, metric, values):
    stated = {"t": {f"{metric},none": 0.9}}
    write_lm_eval(tmp_path, {"t": lm_eval_rows(values, metric)}, stated=stated, configs=custom("t", metric))
    run = only_run(tmp_path)
    assert (run.samples, run.metric.from_samples, run.stated.value) == ((), False, 0.9)
    assert "--log_samples" not in nelcraft("score", tmp_path).stdout


@pytest.mark.parametrize(("after", "verdict"), [(9.0, "FAIL"), (3.0, "PASS")])
def test_a_lower_perplexity_is_better(tmp_path, after, verdict):
    for name, value in (("a", 5.0), ("b", after)):
        stated = {"t": {"perplexity,none": value, "perplexity_stderr,none": 0.1}}
        write_lm_eval(
            tmp_path / name, {"t": lm_eval_rows([-1.0] * 50, "perplexity")}, stated=stated, with_samples=False
        )
    assert compared(tmp_path / "a", tmp_path / "b")["verdict"] == verdict


def test_nan_is_a_failed_sample_unless_the_task_skips_it(tmp_path):
    rows = lm_eval_rows([1.0, math.nan, 0.0])
    write_lm_eval(tmp_path / "mean", {"t": rows})
    write_lm_eval(tmp_path / "nan", {"t": rows}, stated={"t": {"acc,none": 0.5}}, configs=custom("t", "acc", "nanmean"))
    assert [sample.status for sample in only_run(tmp_path / "mean").samples] == ["scored", "failed", "scored"]
    assert (scores(only_run(tmp_path / "nan")), only_run(tmp_path / "nan").planned) == ([1, 0], 2)


def test_lost_rows_and_a_wrong_summary_are_reported(tmp_path):
    write_lm_eval(tmp_path / "short", {"t": lm_eval_rows(BETTER)})
    write_lines(tmp_path / "short" / f"samples_t_{TIME}.jsonl", lm_eval_rows(BETTER)[:20])
    status, result = nelcraft_json("score", tmp_path / "short")
    assert (status, result["rollouts"]["missing"]) == (1, 20)
    write_lm_eval(tmp_path / "wrong", {"t": lm_eval_rows(BETTER)}, stated={"t": {"acc,none": 0.5}})
    _, result = nelcraft_json("score", tmp_path / "wrong")
    assert "summary-disagrees" in [problem["code"] for problem in result["problems"]]


def test_limit_counts_only_if_it_left_documents_out(tmp_path):
    sizes = {"big": {"original": 90, "effective": 2}, "small": {"original": 2, "effective": 2}}
    tasks = dict.fromkeys(sizes, lm_eval_rows([1, 0]))
    write_lm_eval(tmp_path, tasks, config={"limit": 2.0}, **{"n-samples": sizes})
    assert {name: run.limit for name, run in runs_in(tmp_path).items()} == {"big": "--limit 2", "small": None}


def test_a_subset_from_samples_is_partial_although_it_sets_no_limit(tmp_path):
    write_lm_eval(tmp_path, {"t": lm_eval_rows([1, 0])}, **{"n-samples": {"t": {"original": 9, "effective": 2}}})
    assert (only_run(tmp_path).limit, only_run(tmp_path).tasks_left_out) == ("--samples", 7)


def test_runs_with_one_limit_get_a_verdict_on_that_part(tmp_path):
    limited = {"config": {"limit": 40}, "n-samples": {"t": {"original": 90, "effective": 40}}}
    sides = [
        write_lm_eval(tmp_path / name, {"t": lm_eval_rows(values)}, **limited)
        for name, values in (("a", BETTER), ("b", WORSE))
    ]
    result = compared(*sides)
    assert (result["verdict"], [problem["code"] for problem in result["problems"]]) == ("FAIL", ["partial-data-set"])
    limited = {"config": {"limit": 30}, "n-samples": {"t": {"original": 90, "effective": 30}}}
    fewer = write_lm_eval(tmp_path / "c", {"t": lm_eval_rows(WORSE[:30])}, **limited)
    assert compared(sides[0], fewer)["verdict"] == "INVALID"


def write_groups(folder, first, **changes):
    """`all` weighs its three tasks by size, and `ab` counts its two equally."""
    values = {"a": first, "b": [1.0] * 30, "c": [1.0, 0.0] * 10}
    stated = {"all": {"acc,none": (sum(first) + 40) / 60}, "ab": {"acc,none": (sum(first) / 10 + 1) / 2}, "list": {}}
    members = {"list": ["all"], "all": ["ab", "c"], "ab": ["a", "b"], "a": []}
    tasks = {name: lm_eval_rows(each) for name, each in values.items()}
    return write_lm_eval(folder, tasks, stated=stated, group_subtasks=members, **changes)


def test_groups_are_weighted_as_lm_eval_did_and_no_task_counts_twice(tmp_path):
    baseline, candidate = write_groups(tmp_path / "x", [1.0] * 10), write_groups(tmp_path / "y", [0.0] * 6 + [1.0] * 4)
    result = compared(baseline, candidate, "--cap", 90)
    deltas = {row["name"]: row["delta"]["value"] for row in result["benchmarks"]}
    assert deltas == pytest.approx({"all": -0.1, "ab": -0.3, "a": -0.6, "b": 0, "c": 0})
    assert result["delta"]["value"] == pytest.approx(-0.1)
    group = runs_in(baseline)["all"]
    assert (group.members, text_of(group, 59).fields["task"]) == (("ab", "c"), "c")


def test_groups_of_early_versions_are_known_by_their_indentation(tmp_path):
    results = lm_eval_results({name: lm_eval_rows([1, 0]) for name in "abc"})
    aliases = {"all": "all", "ab": " - ab", "a": "  - a", "b": "  - b", "c": "c"}
    results["results"] = {name: {"acc,none": 0.5, "alias": alias} for name, alias in aliases.items()}
    members = {name: run.members for name, run in runs_in(write_json(tmp_path / "results.json", results)).items()}
    assert members == {"all": ("ab",), "ab": ("a", "b"), "a": (), "b": (), "c": ()}


def test_of_several_runs_in_a_folder_the_newest_full_one_counts(tmp_path):
    write_lm_eval(tmp_path, {"sums": lm_eval_rows([0, 0]), "other": lm_eval_rows([1])}, time="2026-03-01T08-00-00")
    write_lm_eval(tmp_path, {"sums": lm_eval_rows([1, 1])}, time="2026-03-01T09-00-00")
    limited = {"config": {"limit": 1}, "n-samples": {"sums": {"original": 2, "effective": 1}}}
    write_lm_eval(tmp_path, {"sums": lm_eval_rows([0])}, time="2026-03-01T10-00-00", **limited)
    runs = runs_in(tmp_path)
    assert {name: scores(run) for name, run in runs.items()} == {"sums": [1, 1], "other": [1]}
    assert [problem.code for problem in runs["sums"].problems] == ["several-runs"]
    write_lm_eval(tmp_path, {"sums": lm_eval_rows([1, 1])}, time="2026-03-01T11-00-00", model="another")
    with pytest.raises(NelcraftError, match="several models"):
        runs_in(tmp_path)


@pytest.mark.parametrize(
    ("change", "verdict"),
    [
        ({"configs": {"sums": {"num_fewshot": 5}}}, "INVALID"),
        ({"system_instruction": "Be brief."}, "INVALID"),
        ({"chat_template": "{{ messages }}"}, "INVALID"),
        ({"versions": {"sums": 2.0}}, "INVALID"),
        ({"model": "a"}, "INVALID"),
        ({"config": {"model": "vllm", "model_args": "pretrained=b,dtype=auto,max_model_len=512"}}, "INVALID"),
        ({"config": {"model": "hf", "model_args": {"pretrained": "a", "load_in_4bit": True}, "batch_size": 8}}, "FAIL"),
    ],
)
def test_another_setup_is_invalid_and_another_quantization_is_not(tmp_path, change, verdict):
    write_lm_eval(tmp_path / "a", {"sums": lm_eval_rows(BETTER)})
    write_lm_eval(tmp_path / "b", {"sums": lm_eval_rows(WORSE)}, **change)
    assert compared(tmp_path / "a", tmp_path / "b")["verdict"] == verdict


def test_addresses_and_keys_are_no_settings(tmp_path):
    for name in "ab":
        configs = {"sums": {"process_docs": f"<function clean at 0x7f{name}>"}}
        config = {"model_args": f"model={name},api_key=made-up-key-{name}"}
        write_lm_eval(tmp_path / name, {"sums": lm_eval_rows(BETTER)}, configs=configs, config=config)
    assert only_run(tmp_path / "a").settings == only_run(tmp_path / "b").settings
    assert codes(compared(tmp_path / "a", tmp_path / "b"), "error") == set()


def test_a_file_in_no_known_format_gets_the_list_of_formats(tmp_path):
    (tmp_path / "results.json").write_text(json.dumps({"results": [1, 2]}))
    result = nelcraft("score", tmp_path / "results.json")
    assert result.exit_code == 2
    assert all(name in result.stderr for name in ("lm-evaluation-harness", "Inspect", "tau2", "CSV"))
    assert "delete" not in result.stderr
