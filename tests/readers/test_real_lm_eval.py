"""The real lm-eval, against scripted models and against really quantized ones."""

import json
import random
import sys
from statistics import fmean

import pytest
import yaml

from nelcraft.base.locations import cache_dir
from nelcraft.readers import ReadOptions
from nelcraft.readers.search import read_runs
from tests.support.command import REPOSITORY, nelcraft_json
from tests.support.gym_runs import write_lines
from tests.support.harness_programs import SCRIPTED_URL, lm_eval_command, run_beside_scripted_models, run_on_loopback
from tests.support.real_models import HEAVY, MAX_OUTPUT_TOKENS, ORIGINAL, WORDS, gguf_file, messages

pytestmark = pytest.mark.live

SUMS = [{"question": f"What is {n} + {3 * n}?", "answer": str(4 * n)} for n in range(1, 41)]
CHOICES = [{"question": f"Pick {n}.", "choices": ["no", "perhaps", "yes"], "gold": n % 3} for n in range(30)]
CHECKS = """
def results(doc, responses):
    followed = [doc["answer"] in responses[0], "answer" in responses[0], True][: 1 + int(doc["answer"]) % 3]
    return {"inst_acc": followed}

def pooled(items):
    return sum(map(sum, items)) / sum(map(len, items))
"""


def mean(name):
    return {"metric": name, "aggregation": "mean", "higher_is_better": True}


def regex(name, pattern):
    return {"name": name, "filter": [{"function": "regex", "regex_pattern": pattern}, {"function": "take_first"}]}


WRITTEN = {"output_type": "generate_until", "doc_to_target": "answer", "generation_kwargs": {"until": ["\n"]}}
CHOSEN = {"output_type": "multiple_choice", "doc_to_target": "gold", "doc_to_choice": "choices"}
CHOSEN |= {"metric_list": [mean("acc"), mean("acc_norm")]}
FILTERS = [regex("strict", r"answer is (\d+)"), regex("flexible", r"(\d+)")]
TASKS = {
    # One question is there twice.
    "sums": ([*SUMS, SUMS[0]], WRITTEN | {"metric_list": [mean("exact_match")], "filter_list": FILTERS}),
    "sums_bleu": (
        SUMS[:5],
        WRITTEN | {"doc_to_target": "The answer is {{answer}}", "metric_list": [{"metric": "bleu"}]},
    ),
    "rules": (SUMS[:12], WRITTEN),
    "prose": (SUMS[:6], {"output_type": "loglikelihood_rolling", "doc_to_text": "", "doc_to_target": "question"}),
    "pick_a": (CHOICES[:4], CHOSEN),
    "pick_b": (CHOICES[4:16], CHOSEN),
    "pick_c": (CHOICES[16:], CHOSEN),
}
RULES = """process_results: !function checks.results
metric_list: [{metric: inst_acc, aggregation: !function checks.pooled, higher_is_better: true}]
"""


def group(name, members, by_size):
    figures = [{"metric": metric, "weight_by_size": by_size} for metric in ("acc", "acc_norm")]
    return {"group": name, "task": members, "aggregate_metric_list": figures}


def write_task(folder, name, documents, config):
    write_lines(folder / f"{name}.jsonl", documents)
    data = {"dataset_path": "json", "dataset_kwargs": {"data_files": {"test": str(folder / f"{name}.jsonl")}}}
    config = {"task": name, **data, "test_split": "test", "doc_to_text": "question"} | config
    (folder / f"{name}.yaml").write_text(yaml.safe_dump(config) + RULES * (name == "rules"))


@pytest.fixture(scope="module")
def outputs(tmp_path_factory):
    """Each side has its data in another order."""
    top = tmp_path_factory.mktemp("lm-eval")
    for model in ("acme", "acme-worse"):
        tasks = top / f"tasks-{model}"
        tasks.mkdir()
        for name, (documents, config) in TASKS.items():
            write_task(tasks, name, random.Random(model).sample(documents, len(documents)), config)
        (tasks / "checks.py").write_text(CHECKS)
        (tasks / "pick.yaml").write_text(yaml.safe_dump(group("pick", ["pick_ab", "pick_c"], True)))
        (tasks / "pick_ab.yaml").write_text(yaml.safe_dump(group("pick_ab", ["pick_a", "pick_b"], False)))
        run_beside_scripted_models(
            top,
            *lm_eval_command(),
            *("--model", "local-completions", "--include_path", tasks, "--tasks", "sums,sums_bleu,rules,prose,pick"),
            *("--model_args", f"model={model},base_url={SCRIPTED_URL}/completions,tokenizer_backend=remote"),
            *("--log_samples", "--output_path", top / "out"),
        )
    return top / "out" / "acme", top / "out" / "acme-worse"


def stated(folder):
    (path,) = folder.glob("results_*.json")
    return json.loads(path.read_text())["results"]


def rebuilt(run):
    strata = {}
    for sample in run.samples:
        strata.setdefault(sample.stratum, []).append(sample)
    return fmean(fmean([s.score for s in each], [s.weight for s in each]) for each in strata.values())


def test_every_figure_that_is_rebuilt_from_rows_equals_lm_evals_own(outputs):
    for folder in outputs:
        theirs, checked = stated(folder), set()
        for wanted in (None, "acc_norm", "flexible"):
            for run in read_runs(folder, ReadOptions(metric=wanted)):
                if run.samples:
                    assert rebuilt(run) == pytest.approx(theirs[run.benchmark][run.metric.name]), run.benchmark
                    checked.add((run.benchmark, run.metric.name))
        picks = ("pick", "pick_ab", "pick_a", "pick_b", "pick_c")
        assert checked == {
            *((name, f"{metric},none") for name in picks for metric in ("acc", "acc_norm")),
            *(("sums", "exact_match,strict"), ("sums", "exact_match,flexible")),
            *(("rules", "inst_acc,none"), ("prose", "bits_per_byte,none")),
        }


def test_compare_pairs_shuffled_data_and_gives_lm_evals_differences(outputs, tmp_path):
    _, result = nelcraft_json("compare", *outputs, "--margin", 0.05, "--output-dir", tmp_path)
    (candidate,) = result["candidates"]
    before, after = map(stated, outputs)
    rows = {row["name"]: row for row in candidate["benchmarks"]}
    assert set(rows) == {*TASKS, "pick", "pick_ab"}
    for name, row in rows.items():
        assert row["delta"]["value"] == pytest.approx(after[name][row["metric"]] - before[name][row["metric"]]), name
    assert [name for name, row in rows.items() if not row["paired"]] == ["sums_bleu"]
    assert (candidate["verdict"], rows["prose"]["verdict"]) == ("FAIL", "FAIL")


SERVE_AND_RUN = """
import subprocess, sys
from tests.support.real_models import llama_server
precision, *command = sys.argv[1:]
with llama_server(precision) as url:
    subprocess.run([*command, "--model_args", f"model={precision},base_url={url}/chat/completions"], check=True)
"""


def test_a_really_quantized_model_is_paired_with_the_original(tmp_path):
    system, *examples, _ = (message["content"] for message in messages(""))
    shots = [{"question": word, "answer": word.upper()} for word in examples[::2]]
    config = WRITTEN | {
        "num_fewshot": len(shots),
        "fewshot_config": {"sampler": "first_n", "samples": shots},
        "generation_kwargs": {"until": [], "max_gen_toks": MAX_OUTPUT_TOKENS, "temperature": 0},
        "metric_list": [mean("exact_match")],
    }
    write_task(tmp_path, "capitals", [{"question": word, "answer": word.upper()} for word in WORDS[:30]], config)
    sides = ORIGINAL, HEAVY
    for precision in sides:
        gguf_file(precision)
        run_on_loopback(
            tmp_path,
            *(sys.executable, "-c", SERVE_AND_RUN, precision, *lm_eval_command(), "--model", "local-chat-completions"),
            *("--include_path", ".", "--tasks", "capitals", "--apply_chat_template", "--system_instruction", system),
            *("--log_samples", "--output_path", "."),
            env={"PYTHONPATH": str(REPOSITORY), "NELCRAFT_CACHE": str(cache_dir())},
        )
    before, after = (stated(tmp_path / side)["capitals"]["exact_match,none"] for side in sides)
    _, result = nelcraft_json("compare", *(tmp_path / side for side in sides), "--margin", 0.01)
    (candidate,) = result["candidates"]
    assert (candidate["tasks"]["paired"], candidate["delta"]["value"]) == (30, pytest.approx(after - before))
    # With so few tasks, another processor's rounding can move the interval across the margin.
    assert after < before
    assert candidate["verdict"] in ("FAIL", "INCONCLUSIVE")
