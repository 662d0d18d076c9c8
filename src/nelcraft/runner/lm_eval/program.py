"""Runs in lm-eval's own environment, and answers each line of JSON on stdin with one on stdout.

`export` loads a task's data and writes its requests as rows. `grade` and `aggregate` need those rows, but no data.
"""

import functools
import glob
import math
import os
import random
import sys
import tempfile
import traceback
from collections import defaultdict
from collections.abc import Iterator
from contextlib import chdir, suppress
from pathlib import Path
from typing import Any

import lm_eval.tasks
import msgspec
import numpy as np
from lm_eval.api.group import Group
from lm_eval.api.instance import Instance
from lm_eval.api.task import ConfigurableTask
from lm_eval.defaults import DEFAULT_OTHER_SEED, DEFAULT_RANDOM_SEED
from lm_eval.evaluator_utils import _compute_task_aggregations
from lm_eval.models.utils import normalize_gen_kwargs
from lm_eval.tasks._yaml_loader import load_yaml

Json = dict[str, Any]
FORMAT = 1
_BUILT_IN = Path(lm_eval.tasks.__file__).parent
_LIKELIHOOD_FIGURES = ("bits_per_byte", "word_perplexity", "byte_perplexity", "perplexity")
# What a task learns from its first document, and needs for grading.
_LEARNT = ("features", "multiple_input", "multiple_target")
_GENERATION_FIELDS = ("top_k", "min_p", "repetition_penalty", "presence_penalty", "frequency_penalty")
# So many made-up replies are graded, so that a grader that cannot work fails before any model is asked.
_TRIAL_DOCUMENTS = 100
_real_download, _real_init = ConfigurableTask.download, ConfigurableTask.__init__


class Refusal(Exception):
    """What the user can put right."""


class _NoData(Exception):
    def __getitem__(self, split: str) -> None:
        raise self


def _download(task: Any, *arguments: Any, **options: Any) -> None:
    if getattr(task, "MULTIMODAL", False):
        raise Refusal("its questions have images or sound, which nelcraft cannot send")
    try:
        _real_download(task, *arguments, **options)
    except ImportError:
        raise
    except Exception as error:
        raise Refusal(
            f"its data set {task.DATASET_PATH} could not be loaded ({type(error).__name__}: {error}). Check the "
            "network and, for gated data, HF_TOKEN; or give your own questions with --tasks FILE"
        ) from error


def _init_without_data(task: Any, *arguments: Any, **options: Any) -> None:
    # A task sets up its metrics and filters before it first looks at its data.
    with suppress(_NoData):
        _real_init(task, *arguments, **options)


def _load(name: str, folders: list[str], include: str | None, *, with_data: bool) -> tuple[Any, Json]:
    """lm-eval's index, and what it loads for this name. Indexing only the folders that are needed saves seconds."""
    ConfigurableTask.download = _download if with_data else lambda task, *_, **__: setattr(task, "dataset", _NoData())
    ConfigurableTask.__init__ = _real_init if with_data else _init_without_data
    # The user's folder must not fill with __pycache__.
    sys.dont_write_bytecode = bool(include)
    paths = [*(_BUILT_IN / folder for folder in folders), *filter(None, [include])]
    manager = lm_eval.tasks.TaskManager(include_path=paths, include_defaults=False)
    if name not in manager.task_index:
        known = ", ".join(manager.all_tasks[:12]) or "no task"
        raise Refusal(f"lm-eval has no such task, and the YAML files in {include} have {known}")
    return manager.task_index, manager.load([name])


def export(
    recipe: Json,
    folders_by_name: dict[str, list[str]],
    include: str | None,
    homes: list[str],
    output: str,
    run_model_code: bool,
) -> Json:
    """Writes a file for each benchmark that the name stands for: a line about it, and then a row for each document."""
    task = recipe["task"]
    # A group of the user's may list lm-eval's own tasks.
    theirs = lm_eval.tasks.TaskManager(include_path=include, include_defaults=False).task_index.values()
    names = _strings([task, *(entry.cfg.get("task") for entry in theirs if entry.cfg and "group" in entry.cfg)])
    folders = sorted({folder for name in names for folder in folders_by_name.get(name, ())})
    planned = _load(task, folders, include, with_data=False)[1]["tasks"].values()
    if not run_model_code and any(getattr(each, "UNSAFE_CODE", False) for each in planned):
        raise Refusal("it runs the model's code with no sandbox; to accept that, use --run-model-code")
    patterns = sorted({pattern for each in planned for pattern in _data_patterns(each)}) if include else []
    home = max(homes, key=lambda folder: sum(bool(glob.glob(each, root_dir=folder)) for each in patterns))  # noqa: PTH207
    random.seed(DEFAULT_RANDOM_SEED)
    np.random.seed(DEFAULT_OTHER_SEED)
    with chdir(home):
        index, loaded = _load(task, folders, include, with_data=True)
        rows = {name: list(_rows(name, each, recipe)) for name, each in loaded["tasks"].items()}
    used = [index[name].yaml_path for name in (*loaded["tasks"], *loaded["groups"]) if name in index]
    own = _own_files([path for path in used if include and path.is_relative_to(include)], include)
    root = Path(os.path.commonpath([include, *own])) if include else Path()
    grader = {
        "task": task,
        "folders": folders,
        "include": include and str(Path(include).relative_to(root)),
        "files": {str(path.relative_to(root)): path.read_text(encoding="utf-8") for path in own},
        "learnt": {name: {key: getattr(each, key, 0) for key in _LEARNT} for name, each in loaded["tasks"].items()},
    }
    graded = _without_data(_encode(grader))["tasks"]
    figures = {name: _usable_figures(graded[name], rows[name]) for name in rows}
    top = [loaded["groups"][task]] if task in loaded["groups"] else loaded["tasks"].values()
    written: list[Path] = []
    for name, tasks, about in (found for item in top for found in _benchmarks(item, figures, recipe.get("metric"))):
        every = [row for each in tasks for row in rows[each]]
        header = {"format": FORMAT, "name": name, "about": about, "tasks": len(every), "grader": grader}
        header["runs_code"] = any(getattr(graded[each], "UNSAFE_CODE", False) for each in tasks)
        written.append(file := Path(output, f"{len(written)}.jsonl"))
        file.write_bytes(
            b"".join(_encode(line) + b"\n" for line in (header | _sampling(loaded["tasks"], tasks), *every))
        )
    data = [Path(home, found) for each in patterns for found in glob.glob(each, root_dir=home, recursive=True)]  # noqa: PTH207
    return {"files": written, "sources": [*own, *filter(Path.is_file, data)]}


def _strings(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    for each in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _strings(each)


def _data_patterns(task: Any) -> list[str]:
    given = task.config.dataset_kwargs or {}
    named = _strings([task.DATASET_PATH, given.get("data_files"), given.get("data_dir")])
    return [pattern for each in named for pattern in (each, f"{each}/**")]


def _own_files(configs: list[Path], include: str | None) -> list[Path]:
    """The user's YAML files and modules that the task is made of, and nothing else of their folder."""
    found = dict.fromkeys(configs)
    for config in configs:
        named = load_yaml(config, resolve_func=False, recursive=False).get("include", [])
        others = [(config.parent / each).resolve() for each in ([named] if isinstance(named, str) else named)]
        found |= dict.fromkeys(_own_files([path for path in others if not path.is_relative_to(_BUILT_IN)], None))
    # lm-eval names a user's module by its path.
    modules = (getattr(module, "__file__", None) for name, module in list(sys.modules.items()) if name.startswith("/"))
    return [*found, *sorted(Path(file) for file in modules if file and include)]


def _rows(name: str, task: Any, recipe: Json) -> Iterator[Json]:
    shots, is_chat = task.get_config("num_fewshot"), bool(recipe.get("apply_chat_template"))
    # As in lm-eval, a task that asks for no examples never gets any.
    task.set_config("num_fewshot", 0 if shots == 0 else recipe.get("num_fewshot", shots or 0))
    task.set_fewshot_seed(DEFAULT_OTHER_SEED)
    task.build_all_requests(
        limit=recipe.get("limit"),
        apply_chat_template=is_chat,
        fewshot_as_multiturn=is_chat,
        # The model's server applies the template, so the messages stay as they are.
        chat_template=(lambda messages, **_: messages) if is_chat else None,
    )
    by_document = defaultdict(list)
    for instance in task.instances:
        by_document[instance.doc_id].append(instance)
    for number, instances in by_document.items():
        instances.sort(key=lambda each: each.idx)
        document, prompt = instances[0].doc, instances[0].args[0]
        request = {"input": prompt, "metadata": {"requests": [_request(each, prompt) for each in instances]}}
        row = {"task_id": f"{name}/{number}", "lm_eval_task": name, "responses_create_params": request}
        yield row | _for_people(task, document) | {"verifier_metadata": document}


def _request(instance: Any, prompt: object) -> Json:
    first, *rest = instance.args
    request = {"type": instance.request_type} | ({} if first == prompt else {"prompt": first})
    if instance.request_type != "generate_until":
        return request | ({"continuation": str(rest[0])} if rest else {})
    given = normalize_gen_kwargs(rest[0])
    fields = {name: given[name] for name in _GENERATION_FIELDS if name in given} | {"max_tokens": given["max_gen_toks"]}
    stops = [each for each in given["until"] if each]
    return request | {"fields": fields | ({"stop": stops} if stops else {}), "repeats": instance.repeats or 1}


def _for_people(task: Any, document: Json) -> Json:
    """What a report shows of a document. A task is free to have none of it."""
    shown: Json = {}
    with suppress(Exception):
        question, key = task.doc_to_text(document), task.doc_to_target(document)
        if task.OUTPUT_TYPE == "multiple_choice":
            shown["options"] = options = list(map(str, task.doc_to_choice(document)))
            key = question if task.multiple_input else key
            key = options[key] if isinstance(key, int) else key
        shown |= {"question": question} if isinstance(question, str) and question else {}
        shown |= {} if task.OUTPUT_TYPE == "loglikelihood_rolling" else {"expected_answer": str(key)}
    return shown


def _sampling(loaded: Json, tasks: list[str]) -> Json:
    asked = (each for name in tasks for each in loaded[name].instances[:9] if each.request_type == "generate_until")
    given: Json = next((normalize_gen_kwargs(each.args[1]) for each in asked), {})
    return {"temperature": given.get("temperature", 0.0), "top_p": given.get("top_p", 1.0)}


def _usable_figures(task: Any, rows: list[Json]) -> dict[str, Json]:
    """The task's figures that are a mean over its documents, and so can be paired. The default comes first."""
    made_up = {"generate_until": "The answer is 1.", "loglikelihood": (-1.0, False), "loglikelihood_rolling": -1.0}
    values: Json = {}
    for row in msgspec.json.decode(_encode(rows[: 1 if getattr(task, "UNSAFE_CODE", False) else _TRIAL_DOCUMENTS])):
        requests = row["responses_create_params"]["metadata"]["requests"]
        replies = [[made_up[each["type"]]] * each.get("repeats", 1) for each in requests]
        values = _graded(task, row["verifier_metadata"], replies)["values"] | values
    metrics = list(dict.fromkeys([*task.aggregation(), *(figure.partition(",")[0] for figure in values)]))
    found = {}
    for metric in sorted(metrics, key=lambda name: name.endswith("perplexity")):
        for figure in (figure for figure in values if figure.partition(",")[0] == metric):
            if factor := 1 if metric in _LIKELIHOOD_FIGURES else _factor_of_mean(task, metric, values[figure]):
                is_weighted = isinstance(values[figure], list | tuple) or metric in _LIKELIHOOD_FIGURES
                higher = task.higher_is_better().get(metric)
                found[figure] = {"factor": factor, "higher_is_better": higher, "is_weighted": is_weighted}
    if not found:
        raise Refusal(
            f"the figures of {task.task_name} ({', '.join(metrics)}) are computed over all its documents at once, so "
            "they have no paired interval; choose another task"
        )
    return found


def _factor_of_mean(task: Any, metric: str, value: Any) -> int | None:
    """1 or 100 if the task's own function gives the mean, or that in percent."""
    is_listed = isinstance(value, list) and all(isinstance(each, bool | np.bool_) for each in value)
    if not (is_listed or isinstance(value, int | float | np.number | np.bool_)):
        return None
    with suppress(Exception):
        mean = task.aggregation().get(metric, np.mean)([[True, False], [True]] if is_listed else [0.0, 1.0, 1.0])
        return next((factor for factor in (1, 100) if math.isclose(mean, factor * 2 / 3, rel_tol=1e-3)), None)
    return None


def _benchmarks(item: Any, figures: dict[str, Json], wanted: str | None) -> Iterator[tuple[str, list[str], Json]]:
    """A group is one benchmark if it has a figure that all its tasks share. Otherwise each of its parts is one."""
    is_group = isinstance(item, Group)
    tasks = item.get_all_tasks() if is_group else [item]
    names = [task.task_name for task in tasks]
    shared = [figure for figure in figures[names[0]] if all(figure in figures[name] for name in names)]
    means = {each.metric: each for each in item.aggregate_metric_list or ()} if is_group else {}
    if is_group:
        shared = [
            each for each in shared if each.partition(",")[0] in means and not figures[names[0]][each]["is_weighted"]
        ]
    if not shared:
        yield from (found for child in item for found in _benchmarks(child, figures, wanted))
        return
    parts = set((wanted or "").split(","))
    figure = next((each for each in shared if parts <= set(each.split(","))), shared[0])
    mean = means.get(figure.partition(",")[0])
    about = {
        "figure": figure,
        "figures": shared,
        "factor": figures[names[0]][figure]["factor"],
        "higher_is_better": figures[names[0]][figure]["higher_is_better"],
        "version": str(item.version if is_group else item.VERSION),
        "examples": max(task.get_config("num_fewshot") for task in tasks),
        "subjects": ("by_size" if mean.weight_by_size else "equal") if mean else None,
    }
    yield item.name if is_group else item.task_name, names, about


@functools.cache
def _without_data(described: bytes) -> Json:
    grader = msgspec.json.decode(described)
    folder = Path(tempfile.mkdtemp())
    for name, text in grader["files"].items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")
    include = grader["include"] and str(folder / grader["include"])
    loaded: Json = _load(grader["task"], grader["folders"], include, with_data=False)[1]
    for name, task in loaded["tasks"].items():
        vars(task).update(grader["learnt"][name])
    return loaded


@functools.cache
def _loaded_for(file: str) -> Json:
    with Path(file).open("rb") as lines:
        return _without_data(_encode(msgspec.json.decode(lines.readline())["grader"]))


def grade(file: str, task: str, document: Json, replies: list[list[Any]]) -> Json:
    """`replies` has those to each of the document's requests."""
    as_given = [[tuple(each) if isinstance(each, list) else each for each in some] for some in replies]
    return _graded(_loaded_for(file)["tasks"][task], document, as_given)


def _graded(task: Any, document: Json, replies: list[list[Any]]) -> Json:
    # Some graders draw random numbers, and both sides must get the same.
    random.seed(DEFAULT_RANDOM_SEED)
    task._instances = [Instance(task.OUTPUT_TYPE, document, (), at, resps=some) for at, some in enumerate(replies)]
    task.apply_filters()
    values, answers = dict[str, Any](), task.instances[0].filtered_resps
    for name in answers:
        results = task.process_results(document, [each.filtered_resps[name] for each in task.instances])
        values |= {f"{metric},{name}": value for metric, value in results.items()}
    return {"values": values, "answers": answers}


def aggregate(file: str, name: str, values: dict[str, list[Json]]) -> Json:
    """lm-eval's own figures for a benchmark, from what `grade` gave for each document of each of its tasks."""
    loaded, figures = _loaded_for(file), {}
    for task, documents in values.items():
        found, size = dict[str, Any](), len(documents)
        for figure in dict.fromkeys(figure for each in documents for figure in each):
            listed = {tuple(figure.split(",", 1)): [each[figure] for each in documents if figure in each]}
            # The score comes from the rows, so a figure that cannot be computed costs only itself.
            with suppress(Exception):
                found |= _compute_task_aggregations(loaded["tasks"][task], listed, bootstrap_iters=0)[0]
        figures[task] = found | {"sample_len": size}
    summary = loaded["groups"][name].aggregate(figures) if name in loaded["groups"] else figures[name]
    return {figure: value for figure, value in summary.items() if "," in figure and "_stderr," not in figure}


def _encode(value: object) -> bytes:
    return msgspec.json.encode(value, enc_hook=lambda other: other.tolist() if hasattr(other, "tolist") else str(other))


def main() -> None:
    # Whatever lm-eval, a task or the model's code prints goes to the log, and none of them can read the requests.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    for line in requests:
        action, arguments = msgspec.json.decode(line)
        try:
            reply = _encode({"result": globals()[action](**arguments)})
        except Exception as error:
            traceback.print_exc()
            reply = _encode({"error": str(error) if isinstance(error, Refusal) else f"{type(error).__name__}: {error}"})
        replies.write(reply + b"\n")
        replies.flush()


if __name__ == "__main__":
    main()
