"""Small result files in the formats of lm-eval, Inspect, nemo-skills, tau2 and simple-evals."""

import functools
import hashlib
import html
import json
import random
import sys
from statistics import fmean

from nelcraft.readers import ReadOptions
from nelcraft.readers.search import read_runs
from tests.support.command import nelcraft_json
from tests.support.gym_runs import write_lines

if sys.version_info >= (3, 14):
    import zipfile
else:
    from backports.zstd import zipfile

TIME = "2026-03-01T10-00-00.000001"


def runs_in(path, **options):
    return {run.benchmark: run for run in read_runs(path, ReadOptions(**options))}


def only_run(path, **options):
    (run,) = read_runs(path, ReadOptions(**options))
    return run


def text_of(run, index=0):
    ((_, text),) = run.read_texts([run.samples[index]])
    return text


def compared(baseline, candidate, *options):
    """The result for the one candidate."""
    return nelcraft_json("compare", baseline, candidate, "--margin", 0.05, *options)[1]["candidates"][0]


def write_json(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value, indent=2))
    return path


@functools.cache
def _document_hash(question):
    return hashlib.sha256(json.dumps({"question": question, "answer": "4"}, indent=2).encode()).hexdigest()


def lm_eval_row(position, question, response="It is 4", filter_name="none", **figures):
    document = {"question": question, "answer": "4"}
    return {
        "doc_id": position,
        "doc": document,
        "target": "4",
        "arguments": {"gen_args_0": {"arg_0": question, "arg_1": {"until": ["\n"]}}},
        "resps": [[response]],
        "filtered_resps": [response[-1:]],
        "filter": filter_name,
        "metrics": list(figures),
        "doc_hash": _document_hash(question),
        "prompt_hash": hashlib.sha256(question.encode()).hexdigest(),
        **figures,
    }


def lm_eval_rows(scores, metric="acc"):
    return [lm_eval_row(at, f"Question {at}", **{metric: score}) for at, score in enumerate(scores)]


def lm_eval_results(tasks, model="acme", stated=None, **changes):
    """`tasks` maps names to rows. `stated` gives the figures that are not their means, and those of groups."""
    results = {name: {"alias": name} | _means(rows) for name, rows in tasks.items()}
    for name, figures in (stated or {}).items():
        results[name] = results.get(name, {}) | figures
    sizes = {name: len({row["doc_id"] for row in rows}) for name, rows in tasks.items()}
    return {
        "results": results,
        "configs": {name: {"task": name, "output_type": "generate_until", "num_fewshot": 0} for name in tasks},
        "versions": dict.fromkeys(tasks, 1.0),
        "n-samples": {name: {"original": size, "effective": size} for name, size in sizes.items()},
        "config": {"model": "vllm", "model_args": f"pretrained={model},dtype=auto"},
    } | changes


def _means(rows):
    values = {}
    for row in rows:
        for metric in row["metrics"]:
            if isinstance(row[metric], int | float):
                values.setdefault((metric, row["filter"]), []).append(row[metric])
    return {
        key: value
        for (metric, name), each in values.items()
        for key, value in {f"{metric},{name}": fmean(each), f"{metric}_stderr,{name}": 0.01}.items()
    }


def write_lm_eval(folder, tasks, *, time=TIME, with_samples=True, **changes):
    results = write_json(folder / f"results_{time}.json", lm_eval_results(tasks, **({"model": folder.name} | changes)))
    for name, rows in tasks.items() if with_samples else ():
        write_lines(folder / f"samples_{name}_{time}.jsonl", rows)
    return results


def inspect_sample(name, question, value, epoch=1, **changes):
    reply = {"role": "assistant", "content": "It is 4", "source": "generate"}
    return {
        "id": name,
        "epoch": epoch,
        "input": question,
        "target": "4",
        "messages": [{"role": "user", "content": question}, reply],
        "output": {"choices": [{"message": reply, "stop_reason": "stop"}], "usage": {"output_tokens": 3}},
        "scores": {"match": {"value": value, "answer": "4"}},
    } | changes


def inspect_header(samples, accuracy=None, model="acme", **changes):
    ids = list(dict.fromkeys(sample["id"] for sample in samples))
    spec = {
        "task": "evals/sums",
        "created": "2026-03-01T10:00:00+00:00",
        "model": model,
        "dataset": {"samples": len(ids), "sample_ids": ids},
        "config": {"epochs": max(sample["epoch"] for sample in samples)},
    }
    metrics = {"accuracy": {"value": accuracy}, "stderr": {"value": 0.02}}
    results = None if accuracy is None else {"scores": [{"name": "match", "scorer": "match", "metrics": metrics}]}
    return {"version": 2, "status": "success", "eval": spec | changes, "results": results}


def write_inspect(path, header, samples, compression=zipfile.ZIP_ZSTANDARD, header_name="header.json"):
    if path.suffix == ".json":
        return write_json(path, header | {"samples": samples})
    path.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w", compression) as archive:
        archive.writestr(header_name, json.dumps(header))
        for sample in samples:
            archive.writestr(f"samples/{sample['id']}_epoch_{sample['epoch']}.json", json.dumps(sample))
    return path


def write_nemo_skills(top, data_set, repeats, figures, folder="eval-results"):
    """`repeats` has the rows of each repeat."""
    place = top / folder / data_set
    place.mkdir(parents=True)
    for seed, rows in enumerate(repeats):
        write_lines(place / (f"output-rs{seed}.jsonl" if len(repeats) > 1 else "output.jsonl"), rows)
    mode = f"pass@1[avg-of-{len(repeats)}]" if len(repeats) > 1 else "pass@1"
    if figures is not None:
        modes = {"pass@2": dict.fromkeys(figures, 99), mode: {"num_entries": len(repeats[0])} | figures}
        write_json(place / "metrics.json", {f"{data_set}-Physics": {mode: dict.fromkeys(figures, 1)}, data_set: modes})
    return top


def tau2_dialogue(task, trial, reward, *replies, **changes):
    messages = [{"role": "assistant", "content": "Hello."}, {"role": "user", "usage": {"completion_tokens": 900}}]
    for reply in replies or [{}]:
        ending = {"usage": {"completion_tokens": 5}, "raw_data": {"finish_reason": "stop"}}
        messages.append({"role": "assistant", "content": "Restart it."} | ending | reply)
    return {"task_id": task, "trial": trial, "reward_info": {"reward": reward}, "messages": messages} | changes


def write_tau2(folder, dialogues, key="made-up-key-0123456789", time="2026-03-01T10:00:00", **changes):
    info = {
        "num_trials": 1 + max(dialogue["trial"] for dialogue in dialogues),
        "max_steps": 100,
        "agent_info": {"llm": f"openai/{folder.name}", "llm_args": {"temperature": 1.0, "api_key": key}},
        "user_info": {"llm": "openai/sim", "llm_args": {"api_key": key}},
        "environment_info": {"domain_name": "telecom"},
    }
    names = sorted({dialogue["task_id"] for dialogue in dialogues})
    tasks = [{"id": name, "user_scenario": {"instructions": f"Ask about {name}."}} for name in names]
    content = {"timestamp": time, "info": info | changes, "tasks": tasks, "simulations": dialogues}
    return write_json(folder / f"{time}_telecom_llm_agent_acme_user_simulator_sim.json", content)


def write_simple_evals(folder, rows, repeats=1):
    """Each row is a question, a response, a score and a number of tokens."""
    sections = [
        f"<h3>Prompt conversation</h3>\n<pre>{html.escape(question)}</pre>\n"
        f"<h3>Sampled message</h3>\n<pre>{html.escape(response)}</pre>\n"
        f"<h3>Results</h3>\n<p>Correct Answer: 4</p>\n<p>Score: {score}</p>\n<li>Completion Tokens: {tokens}</li>\n"
        for question, response, score, tokens in rows
    ]
    summary = {"score:std": 0.5, "score": fmean(row[2] for row in rows), "task_name": "AIME_2025", "n_repeats": repeats}
    page = write_json(folder / "AIME_2025.json", summary).with_suffix(".html")
    page.write_text(f"<html>\n{''.join(sections)}</html>")
    return page


def lm_eval_choices(right, seed):
    """Four choices. The seed makes the log-likelihoods, which no two models share."""
    rng, rows = random.Random(seed), []
    for at, is_right in enumerate(right):
        likelihoods = [[str(-rng.random() - (choice == is_right)), "False"] for choice in range(4)]
        requests = {f"gen_args_{n}": {"arg_0": f"Question {at}", "arg_1": f" {n}"} for n in range(4)}
        scored = {"arguments": requests, "resps": [[each] for each in likelihoods], "filtered_resps": likelihoods}
        rows.append(lm_eval_row(at, f"Question {at}", acc=float(is_right)) | scored)
    return rows


def lm_eval_filtered(strict, lenient):
    """Two filters. The strict one finds no answer where only the lenient one scores."""
    rows = []
    for name, right in (("strict", strict), ("lenient", lenient)):
        for at, is_right in enumerate(right):
            row = lm_eval_row(at, f"Question {at}", filter_name=name, exact_match=float(is_right))
            rows.append(row | ({"filtered_resps": ["[invalid]"]} if lenient[at] > is_right else {}))
    return rows
