"""From the name of an lm-eval task, group or tag, and the user's options for it, to benchmarks for the runner.

lm-eval writes a task's prompts into a file once, on this machine, where it gets the user's keys for gated data. Every
job of a study then gets that file.
"""

import hashlib
import re
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import msgspec

from nelcraft.base import pins
from nelcraft.base.errors import NelcraftError
from nelcraft.base.files import write_atomically
from nelcraft.base.progress import Progress, silent
from nelcraft.base.wording import excerpt, some_of
from nelcraft.catalog.benchmarks import CATALOG, gym_index, on_gym
from nelcraft.catalog.lm_eval import PREFIX, TASKS, Recipe, folders_by_name
from nelcraft.config.inputs import Inputs
from nelcraft.config.spelling import did_you_mean
from nelcraft.config.variables import submit_environment
from nelcraft.machine import toolchain
from nelcraft.runner.job import LM_EVAL, JobBenchmark, digest
from nelcraft.runner.lm_eval.figures import Header, read_header
from nelcraft.runner.lm_eval.process import LmEvalError, LmEvalProcess

_MOST_DESCRIBED = 6


@dataclass(frozen=True, kw_only=True)
class LmEvalOptions:
    """Those that are None are as the catalog or the task has them."""

    include_path: Path | None = None
    num_fewshot: int | None = None
    apply_chat_template: bool | None = None
    metric: str | None = None
    limit: int | None = None
    # The folder of the study.
    home: Path = Path()
    progress: Progress = silent

    @property
    def given(self) -> dict[str, object]:
        return {name: value for name in Recipe.__struct_fields__ if (value := getattr(self, name, None)) is not None}


@dataclass(frozen=True)
class TaskFile:
    header: Header
    text: str
    # The user's own files that it was made from.
    sources: Sequence[str]


@dataclass(frozen=True)
class LmEvalBenchmark:
    name: str
    recipe: Recipe
    tasks: int
    file_name: str
    # None if it is written at the launch.
    file: TaskFile | None = None


def task_named(name: str, options: LmEvalOptions) -> str | None:
    """Without its prefix, which only a name that Gym or the suite also has needs. None if it is not lm-eval's."""
    if name.startswith(PREFIX):
        return name.removeprefix(PREFIX)
    is_taken = name.lower() in CATALOG or on_gym(name) or name.removesuffix("/config") in gym_index().benchmarks
    return name if not is_taken and (options.include_path or name in TASKS or name in folders_by_name()) else None


def benchmarks_of(task: str, options: LmEvalOptions, *, run_model_code: bool) -> Iterator[LmEvalBenchmark]:
    known, include = TASKS.get(task), options.include_path
    if not (known or include or task in folders_by_name()):
        advice = did_you_mean(task, [*TASKS, *folders_by_name()]) or "; for a task of your own, add --include-path DIR"
        raise NelcraftError(f"lm-eval {pins.LM_EVAL} has no task `{excerpt(task)}`{advice}")
    if include and not include.is_dir():
        raise NelcraftError(f"--include-path {include}: give the folder that holds your task's YAML file")
    recipe = msgspec.convert((msgspec.to_builtins(known) if known else {"task": task}) | options.given, Recipe)
    # Without the data, nothing shows how many documents a limit leaves, or whether the user's folder has this name.
    if known and not (include or options.limit or options.metric):
        yield LmEvalBenchmark(task, recipe, known.size, _name_of_later_file(task, recipe))
        return
    homes = [options.home.resolve(), *([include, include.parent] if include else ())]
    python = partial(toolchain.lm_eval, options.progress)
    with LmEvalProcess(python, submit_environment(None), run_model_code=run_model_code) as lm_eval:
        files = _export(lm_eval, recipe, options.progress, include, homes, run_model_code=run_model_code)
    for file in files:
        name = task if known else folder_name(file.header.name)
        content = hashlib.sha256(file.text.encode()).hexdigest()[:12]
        yield LmEvalBenchmark(name, recipe, file.header.tasks, f"{name}-{content}.jsonl", file)


def check_options(options: LmEvalOptions, benchmarks: Sequence[LmEvalBenchmark], inputs: Inputs) -> None:
    """An option that would have no effect is refused."""
    for name in () if benchmarks else [*options.given, *["include_path"] * bool(options.include_path)]:
        option = f"--{'no-' * (getattr(options, name) is False)}{name.replace('_', '-')}"
        own = ". Questions from --tasks are always sent as chat messages" * (name == "apply_chat_template")
        inputs.refuse(option, f"applies only to lm-eval's tasks, such as lm-eval:arc_easy{own}")
    scorings = [each.file.header.about for each in benchmarks if each.file]
    parts = set((options.metric or "").split(","))
    if options.metric and scorings and not any(parts <= set(each.figure.split(",")) for each in scorings):
        inputs.refuse("--metric", f"choose among {some_of((name for each in scorings for name in each.figures), 8)}")


def notes_on(benchmarks: Sequence[LmEvalBenchmark], *, are_repeated: bool) -> Iterator[str]:
    if not benchmarks:
        return
    with_template = [each.name for each in benchmarks if each.recipe.apply_chat_template]
    template = f"on for {some_of(with_template)}" if with_template else "off (--apply-chat-template turns it on)"
    repeats = ", and a greedy task is run once whatever --repeats says" * are_repeated
    yield f"lm-eval's tasks have their own sampling, which is usually greedy{repeats}. The chat template is {template}"
    for each in benchmarks:
        if each.file and len(benchmarks) <= _MOST_DESCRIBED:
            about = each.file.header.about
            yield f"{each.name}: version {about.version}, {about.examples}-shot, scored by {about.figure}"
        if gated := each.name in TASKS and TASKS[each.name].gated:
            yield f"{each.name}: its data is gated, so accept the terms of {gated} on Hugging Face and set HF_TOKEN"
    if any(each.file is None for each in benchmarks):
        yield "the launch downloads lm-eval and the data to this machine, before any server starts"


def folder_name(text: str) -> str:
    return re.sub(r"[^\w.-]+", "-", text).strip("-.")[:80]


def write_missing_files(
    benchmarks: Iterable[JobBenchmark], folder: Path, progress: Progress, env_file: str | Path | None = None
) -> None:
    """Those of the catalog's tasks, which are written only when a job needs them."""
    python = partial(toolchain.lm_eval, progress)
    missing = {}
    for benchmark in (each for each in benchmarks if each.server == LM_EVAL and "task" in each.verifier):
        recipe = msgspec.convert(benchmark.verifier, Recipe)
        file = folder / _name_of_later_file(benchmark.name, recipe)
        if file.name == benchmark.tasks_file and not file.exists():
            missing[file] = recipe
    if missing:
        with LmEvalProcess(python, submit_environment(env_file), run_model_code=False) as lm_eval:
            for file, recipe in missing.items():
                write_atomically(file, _export(lm_eval, recipe, progress)[0].text)


def _name_of_later_file(benchmark: str, recipe: Recipe) -> str:
    return f"{benchmark}-{digest(recipe, pins.LM_EVAL)[:12]}.jsonl"


def _export(
    lm_eval: LmEvalProcess,
    recipe: Recipe,
    progress: Progress,
    include: Path | None = None,
    homes: Sequence[Path] = (),
    *,
    run_model_code: bool = False,
) -> list[TaskFile]:
    """One for each benchmark that the task stands for. Relative paths in a user's YAML start in one of `homes`."""
    progress(f"{PREFIX}{recipe.task}: loading its data and writing its prompts")
    with tempfile.TemporaryDirectory(prefix="nelcraft-") as output:
        try:
            written = lm_eval.ask(
                "export",
                None,
                recipe=recipe,
                folders_by_name=folders_by_name(),
                include=include and str(include),
                homes=[str(folder) for folder in (*homes, Path.cwd())],
                output=output,
                run_model_code=run_model_code,
            )
        except LmEvalError as error:
            raise NelcraftError(f"{PREFIX}{recipe.task}: {error}") from None
        texts = [Path(file).read_text(encoding="utf-8") for file in written["files"]]
    headers = [read_header(msgspec.json.decode(text[: text.index("\n")]), recipe.task) for text in texts]
    return [TaskFile(header, text, written["sources"]) for header, text in zip(headers, texts, strict=True)]
