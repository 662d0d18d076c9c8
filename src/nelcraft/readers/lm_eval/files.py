"""Finding lm-eval's files, whose names and layout changed between versions.

From 0.4.3 they are `results_<time>.json` and `samples_<task>_<time>.jsonl`. Before that they were `results.json`
and `<model_args>_<task>.jsonl`, which holds a JSON array. A script that saves what `simple_evaluate` returns has
the samples inside the results.
"""

import re
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec

from nelcraft.base.errors import NelcraftError
from nelcraft.model.fields import Fields
from nelcraft.model.run import Responses, Stated
from nelcraft.readers.figures import as_number
from nelcraft.readers.jsonl import RowFile, first_bytes, read_json

_TIME = re.compile(r"_(\d{4}-\d\d-\d\dT\d\d[-:]\d\d[-:]\d\d(?:\.\d+)?)")
_ROWS_SUFFIX = re.compile(r"\.jsonl?(?:\.gz)?$")
_RESULTS_KEY = re.compile(rb'"(?:results|configs|bootstrap_iters)"\s*:')
_ROW_START = re.compile(rb'\[?\s*\{\s*"(?:doc_id|acc\w*|arguments)"\s*:')
_ROW_KEYS = {"doc_id", "filtered_resps"}
_NOT_FIGURES = ("sample_len", "samples")


class Results(msgspec.Struct, rename={"sizes": "n-samples"}):
    results: dict[str, Fields] = {}
    group_subtasks: dict[str, list[str]] = {}
    groups: Fields = {}
    configs: dict[str, Fields] = {}
    versions: Fields = {}
    higher_is_better: Fields = {}
    sizes: dict[str, Fields] = {}
    config: Fields = {}
    samples: dict[str, list[msgspec.Raw]] | None = None
    date: Any = None
    max_length: Any = None
    lm_eval_version: Any = None
    model_name: Any = None
    system_instruction: Any = None
    chat_template: Any = None
    fewshot_as_multiturn: Any = None


@dataclass
class Evaluation:
    """One call of lm-eval. `results` is empty if only a samples file is at hand."""

    path: Path
    results: Results = field(default_factory=Results)
    # A samples file that the user named, by its task.
    given: dict[str, Path] = field(default_factory=dict)

    @property
    def knows_task_names(self) -> bool:
        return bool(self.results.results) or _has_standard_name(self.path)

    @property
    def started(self) -> str:
        return _time_in(self.path) or "0"

    @cached_property
    def members(self) -> dict[str, list[str]]:
        """Each group's direct members."""
        listed = {group: names for group, names in self.results.group_subtasks.items() if names and names != [group]}
        return listed or _members_by_indentation(self.results)

    @cached_property
    def tasks(self) -> list[str]:
        groups = {*self.members, *self.results.groups}
        return [name for name in self.results.results if name not in groups and self.figures(name)]

    def figures(self, name: str) -> dict[str, float | None]:
        """A task's or group's figures by `metric,filter`. The value is None where lm-eval wrote NaN."""
        return {
            key: as_number(value)
            for key, value in self.results.results.get(name, {}).items()
            if (value is None or isinstance(value, int | float))
            and key not in _NOT_FIGURES
            and not key.partition(",")[0].endswith("_stderr")
        }

    def responses(self, name: str, figure: str) -> Responses | None:
        """A filter missed the answer at least in those replies that only another filter scores as right."""
        figures = {
            key: value for key, value in self.figures(name).items() if key.startswith("exact_match,") and "@" not in key
        }
        best, own = max(filter(None, figures.values()), default=0), figures.get(figure)
        return Responses(no_answer=best - own) if own is not None and own < best <= 1 else None

    def stated(self, name: str, figure: str, size: int | None) -> Stated | None:
        if (value := self.figures(name).get(figure)) is None:
            return None
        metric, comma, filter_name = figure.partition(",")
        error = as_number(self.results.results[name].get(f"{metric}_stderr{comma}{filter_name}"))
        return Stated(value, error, size, 1, self.path)

    def rows_of(self, task: str) -> RowFile | None:
        if self.results.samples and task in self.results.samples:
            return RowFile(self.path, self.results.samples[task])
        path = self.given.get(task) or self.samples_files.get(task)
        return RowFile(path) if path else None

    @cached_property
    def samples_files(self) -> dict[str, Path]:
        """Those with the same time. If either name has lost its time, a file belongs to its folder's only results."""
        files = sorted(path for path in self.path.parent.iterdir() if _ROWS_SUFFIX.search(path.name))
        time = _time_in(self.path)
        ours = [path for path in files if path != self.path and time and _time_in(path) == time]
        if not ours and not any(is_results(path) for path in files if path != self.path):
            ours = [path for path in files if not (time and _time_in(path))]
        return {task: path for path in ours if (task := self._task_of(path)) and is_samples(path)}

    def _task_of(self, path: Path) -> str | None:
        stem = _stem(path)
        exact = [task for task in self.tasks if stem in (task, f"samples_{task}")]
        # In `pretrained__acme_mmlu_anatomy`, the task is the longest name that fits.
        endings = [task for task in self.tasks if stem.endswith(f"_{task}") and not stem.startswith("samples_")]
        return max(exact or endings, key=len, default=None)


def is_results(path: Path) -> bool:
    if path.suffix != ".json":
        return False
    start = first_bytes(path)
    if not start.startswith(b"{") or not _RESULTS_KEY.search(start):
        return False
    try:
        found = read_json(path, Results)
    except NelcraftError:
        # Reading it will then say that it is damaged.
        return path.name.startswith("results_") and bool(_time_in(path))
    has_filters = any("," in key for figures in found.results.values() for key in figures)
    return bool(found.results) and (has_filters or bool(found.versions and found.config))


def is_samples(path: Path) -> bool:
    if not _ROWS_SUFFIX.search(path.name) or not path.is_file():
        return False
    if _has_standard_name(path):
        return True
    if path.suffix != ".gz" and not _ROW_START.match(first_bytes(path)):
        return False
    try:
        return RowFile(path).first().keys() >= _ROW_KEYS
    except NelcraftError:
        return False


def read_results(path: Path) -> Evaluation:
    return Evaluation(path, read_json(path, Results))


def evaluation_of_samples(path: Path) -> tuple[Evaluation, str]:
    """The evaluation that a samples file belongs to, and the name of its task."""
    time = _time_in(path)
    beside = (file for file in sorted(path.parent.glob("*.json")) if not time or _time_in(file) in (time, None))
    for evaluation in map(read_results, filter(is_results, beside)):
        for task, file in evaluation.samples_files.items():
            if file == path:
                return evaluation, task
    task = _stem(path).removeprefix("samples_")
    return Evaluation(path, given={task: path}), task


def _members_by_indentation(results: Results) -> dict[str, list[str]]:
    """Before 0.4.2, the only record of nested groups is the indentation of each alias, as in ` - stem`."""
    members: dict[str, list[str]] = {}
    above: list[tuple[int, str]] = []
    for name, figures in results.results.items():
        alias = str(figures.get("alias", name))
        depth = len(alias) - len(alias.lstrip(" "))
        above = [(indent, group) for indent, group in above if indent < depth]
        if above:
            members.setdefault(above[-1][1], []).append(name)
        above.append((depth, name))
    return members


def _has_standard_name(samples: Path) -> bool:
    return samples.name.startswith("samples_") and bool(_time_in(samples))


def _time_in(path: Path) -> str | None:
    return found[1] if (found := _TIME.search(path.name)) else None


def _stem(path: Path) -> str:
    return _TIME.sub("", _ROWS_SUFFIX.sub("", path.name))
