"""Settings are judged by what they do, perplexity is paired, and a result has one shape."""

import math
import random

import pytest

from nelcraft.model.settings import UNSET, has_same_effect
from tests.support.command import nelcraft, nelcraft_json
from tests.support.gym_runs import codes, compared, write_run
from tests.support.harness_runs import lm_eval_row, lm_eval_rows, write_lm_eval
from tests.support.suite_runs import write_job
from tests.support.tables import write_table

GOOD = [1.0, 1.0, 1.0, 0.0] * 100


@pytest.mark.parametrize(
    ("name", "ours", "theirs", "greedy", "same"),
    [
        ("generate.top_p", "1", UNSET, False, True),
        ("top_k", "-1", "0", False, True),
        ("max_tokens", "256", "256.0", False, True),
        ("enable_thinking", "True", "true", False, True),
        ("top_p", "0.95", UNSET, True, True),
        ("temperature", "0", UNSET, True, True),
        ("template", "{{ a + 'x' }}{# why #}", '{{a+"x"}}', False, True),
        ("top_p", "0.95", UNSET, False, False),
        ("temperature", "1", UNSET, False, False),
        ("repetition_penalty", "1.1", UNSET, True, False),
        ("lm-eval's version", "1.10", "1.1", False, False),
        ("template", "{{ a }} x", "{{ a }}x", False, False),
        ("template", "{{ 'a b' }}", "{{ 'ab' }}", False, False),
    ],
)
def test_what_two_values_do(name, ours, theirs, greedy, same):
    assert has_same_effect(name, ours, theirs, greedy) == has_same_effect(name, theirs, ours, greedy) == same


def run_with(arguments="", **top):
    return {"config": {"model": "vllm", "model_args": f"pretrained=NAME,{arguments}"}} | top


def sampling(**given):
    return {"configs": {"t": {"output_type": "generate_until", "generation_kwargs": given}}}


@pytest.mark.parametrize(
    ("ours", "theirs", "verdict"),
    [
        (run_with("max_length=4096"), run_with("max_model_len=4096"), "PASS"),
        (run_with("max_model_len=4096", max_length=4096), run_with("max_length=4096", max_length=4095), "PASS"),
        (run_with("max_model_len=4096", max_length=4096), run_with(max_length=4096), "PASS"),
        (run_with("max_length=4096"), run_with("max_model_len=2048"), "INVALID"),
        (sampling(do_sample=False), sampling(temperature=0.0, top_p=0.9, max_gen_toks=256), "PASS"),
        (sampling(max_new_tokens=512, until=["a", "b"]), sampling(max_gen_toks=512, until=["b", "a"]), "PASS"),
        (sampling(do_sample=False), sampling(do_sample=False, max_gen_toks=512), "INVALID"),
        ({"chat_template": "{{ messages[0].content }}"}, {"chat_template": "{{ messages | first }}"}, "PASS"),
    ],
)
def test_lm_eval_settings_under_other_names(tmp_path, ours, theirs, verdict):
    for side, changes in (("a", ours), ("b", theirs)):
        results = write_lm_eval(tmp_path / side, {"t": lm_eval_rows(GOOD)}, **changes)
        results.write_text(results.read_text().replace("NAME", side))
    assert compared(tmp_path / "a", tmp_path / "b", "--margin", 5)[1]["verdict"] == verdict


def test_another_template_counts_where_no_rows_show_the_prompts(tmp_path):
    for side, template in (("a", "{{ messages[0].content }}"), ("b", "{{ messages | first }}")):
        write_lm_eval(tmp_path / side, {"t": lm_eval_rows(GOOD)}, with_samples=False, chat_template=template)
    assert codes(compared(tmp_path / "a", tmp_path / "b")[1], "error") == {"other-tasks"}


def test_a_column_that_one_table_lacks_is_no_difference(tmp_path):
    baseline = write_table(tmp_path / "a.csv", correct=GOOD, max_tokens=[64] * 400, top_p=[0.9] * 400)
    for limit, verdict in ((64, "PASS"), (32, "INVALID")):
        candidate = write_table(tmp_path / "b.csv", correct=GOOD, max_new_tokens=[limit] * 400)
        assert compared(baseline, candidate, "--margin", 5)[1]["verdict"] == verdict


def write_documents(folder, factor):
    """62 documents of very different lengths, whose loss is `factor` times the original's."""
    rng, own, rows = random.Random(1), random.Random(factor), []
    for at in range(62):
        words = int(rng.lognormvariate(8, 0.8))
        total = -words * rng.uniform(2, 3) * (1 + (factor - 1) * own.uniform(0.5, 1.5))
        figures = {
            "word_perplexity": [total, words],
            "byte_perplexity": [total, 5 * words],
            "bits_per_byte": [total, 5 * words],
        }
        scored = {
            "arguments": {"gen_args_0": {"arg_0": f"Page {at}"}},
            "resps": [[str(total)]],
            "filtered_resps": [str(total)],
        }
        rows.append(lm_eval_row(at, f"Page {at}", **figures, perplexity=total / words) | scored)
    nats = -sum(row["word_perplexity"][0] for row in rows) / sum(row["word_perplexity"][1] for row in rows)
    stated = {
        "word_perplexity": math.exp(nats),
        "byte_perplexity": math.exp(nats / 5),
        "bits_per_byte": nats / 5 / math.log(2),
    }
    stated["perplexity"] = math.exp(-sum(row["perplexity"] for row in rows) / 62)
    write_lm_eval(folder, {"t": rows}, stated={"t": {f"{name},none": value for name, value in stated.items()}})
    return stated


@pytest.mark.parametrize("metric", ["word_perplexity", "byte_perplexity", "bits_per_byte", "perplexity"])
@pytest.mark.parametrize(("factor", "verdict"), [(1.003, "PASS"), (1.1, "FAIL")])
def test_every_form_of_perplexity_is_paired(tmp_path, metric, factor, verdict):
    before, after = write_documents(tmp_path / "a", 1)[metric], write_documents(tmp_path / "b", factor)[metric]
    result = compared(tmp_path / "a", tmp_path / "b", "--margin", 2, "--metric", metric)[1]
    assert (result["verdict"], result["tasks"]["paired"], result["problems"]) == (verdict, 62, [])
    assert (result["delta"]["value"], result["margin"]) == pytest.approx((after - before, 0.02 * before))


@pytest.mark.parametrize("cap", [(), ("--cap", 10)])
def test_with_one_benchmark_the_candidate_repeats_its_row(tmp_path, cap):
    gym = write_run(tmp_path / "a", GOOD), write_run(tmp_path / "b", [0.0] * 20 + GOOD[20:])
    suite = write_job(tmp_path / "c", "gpqa", 70, stderr=0.3), write_job(tmp_path / "d", "gpqa", 69, stderr=0.3)
    for sides, delta in ((gym, -15 / 400), (suite, -1)):
        document = nelcraft_json("compare", *sides, "--margin", 5, *cap)[1]
        [result] = document["candidates"]
        [row] = result["benchmarks"]
        shared = ("verdict", "metric", "delta", "margin", "behaviour", "loss_by_cause")
        assert [result[key] for key in (*shared, "baseline_score")] == [row[key] for key in (*shared, "baseline")]
        assert result["delta"]["value"] == pytest.approx(delta)
        assert (result["size_bytes"], result["tokens_per_second"]) == (None, None)
        assert document["recommended"] == (result["candidate"]["name"] if result["verdict"] == "PASS" else None)


def test_with_several_benchmarks_the_difference_is_their_mean_also_without_a_cap(tmp_path):
    for side, scores in (("a", GOOD), ("b", [0.0] * 80 + GOOD[80:])):
        write_lm_eval(tmp_path / side, {"same": lm_eval_rows(GOOD), "worse": lm_eval_rows(scores)})
    result = compared(tmp_path / "a", tmp_path / "b", "--margin", 5)[1]
    assert (result["delta"]["value"], result["loss_by_cause"]["other"]) == pytest.approx((-0.075, -0.075))
    assert (result["baseline_score"]["value"], result["tasks"]["paired"]) == (None, 800)


def test_nothing_is_claimed_of_what_was_not_read(tmp_path):
    questions = [f"Question {at}" for at in range(400)]
    sides = [
        write_table(tmp_path / f"{side}.csv", correct=scores, question=questions, gold=questions)
        for side, scores in (("a", GOOD), ("b", GOOD[::-1]))
    ]
    printed = nelcraft("compare", *sides).stdout
    assert ('expected "Question 0"\n' in printed, "gave nothing" in printed, "None" in printed) == (True, False, False)
