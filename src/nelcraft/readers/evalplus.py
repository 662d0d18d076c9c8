"""EvalPlus, and BigCodeBench, which has the same layout: one JSON file lists each task's solutions and how they did."""

import re
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import msgspec

from nelcraft.base.errors import NelcraftError
from nelcraft.base.wording import counted, some_of
from nelcraft.model.fields import Fields
from nelcraft.model.problems import Doubt
from nelcraft.model.run import Advice, Metric, Run, Stated
from nelcraft.model.sample import Sample, SampleText
from nelcraft.model.settings import Settings, recorded
from nelcraft.readers import ReadOptions
from nelcraft.readers.content import content_id, note_response
from nelcraft.readers.figures import as_number, chosen_figure
from nelcraft.readers.jsonl import fields_in, first_bytes, read_json

FORMAT = "EvalPlus and BigCodeBench (*eval_results.json)"

_START = re.compile(rb'\{\s*(?:"(?:date|hash)"\s*:\s*"[^"]*"\s*,\s*)+"eval"\s*:\s*\{')
_ENDING = "eval_results.json"
# The statuses that must all be "pass". The first figure that a file has is its default.
_FIGURES = {"plus_pass@1": ("base_status", "plus_status"), "base_pass@1": ("base_status",), "pass@1": ("status",)}
# The names that the programs give to the samples they generate are their only record of the sampling.
_GENERATED_NAMES = (
    re.compile(r"(?P<model>.+)_[a-z]+_temp_(?P<temperature>\d+(?:\.\d+)?)(?P<cleaning>\.raw|-sanitized)?"),
    re.compile(
        r"(?P<model>.+)--bigcodebench(?:-(?P<subset>hard))?-(?P<split>complete|instruct)"
        r"--\w+-(?P<temperature>\d+(?:\.\d+)?)-"
    ),
)
# The sizes of each data set's subsets, or of its versions.
_SIZES = {"humaneval": (164,), "mbpp": (378, 399), "bigcodebench": (148, 1140)}


class _File(msgspec.Struct):
    eval: dict[str, list[Fields] | Fields]
    date: str = "0"
    hash: str | None = None


def recognises(path: Path) -> bool:
    return path.suffix == ".json" and bool(_START.match(first_bytes(path, 256)))


def read(path: Path, options: ReadOptions) -> Iterator[Run]:
    file = read_json(path, _File)
    rows = {(task, at): row for task, own in file.eval.items() if isinstance(own, list) for at, row in enumerate(own)}
    figures = [name for name, parts in _FIGURES.items() if any(row.get(parts[-1]) for row in rows.values())]
    if not figures:
        raise NelcraftError(f"{path} has no status for any solution; evaluate the samples again with a newer version")
    figure = chosen_figure(figures, options.metric) or figures[0]
    samples = [_sample(task, repeat, row, _FIGURES[figure]) for (task, repeat), row in rows.items()]
    data_set, is_evalplus = next(iter(file.eval)).partition("/")[0].lower(), figure != "pass@1"
    # Only BigCodeBench writes a summary.
    summary_path = path.with_name(path.name.removesuffix(_ENDING) + "pass_at_k.json")
    summary = fields_in(summary_path)
    known = _named(path, data_set) | {name: summary[name] for name in ("split", "subset") if name in summary}
    variant = [known[name] for name in ("subset", "split") if known.get(name) not in (None, "full")]
    sizes = _SIZES.get(data_set, ())
    is_part = len(file.eval) not in sizes and len(file.eval) < max(sizes, default=0)
    temperature = float(known["temperature"]) if "temperature" in known else None
    settings: Settings = {
        "tests": recorded({"the data set's hash": file.hash}, "tasks"),
        "summary": recorded({"calibrated": summary.get("calibrated")}, "tasks"),
        "file name": recorded({"temperature": temperature}, "sampling")
        | recorded({"the cleaning of the solutions": known.get("cleaning")}),
    }
    stated = as_number(summary.get(figure))
    yield Run(
        benchmark="-".join([data_set, *map(str, variant)]),
        named=is_evalplus or bool(variant),
        harness="EvalPlus" if is_evalplus else "BigCodeBench",
        path=path,
        started=file.date,
        metric=Metric(figure),
        metrics=tuple(figures),
        samples=samples,
        key="task_id",
        planned=len(samples) + sum(not solutions for solutions in file.eval.values()),
        limit=counted(len(file.eval), "task") if is_part else None,
        stated=None if stated is None else Stated(stated, path=summary_path),
        model=known["model"] or None,
        settings={source: record for source, record in settings.items() if record},
        temperature=temperature,
        fingerprint=content_id(file.date, *sorted((each.label, each.response_hash, each.score) for each in samples)),
        problems=list(_doubts(path, rows, _FIGURES[figure], summary)),
        advice=Advice(resume="delete the results file and evaluate the samples again"),
        read_texts=partial(_texts, path),
    )


def _sample(task: str, repeat: int, row: Fields, parts: Sequence[str]) -> Sample:
    sample = Sample(task, repeat, float(all(row.get(part) == "pass" for part in parts)), label=task)
    if not all(row.get(part) for part in parts):
        sample.status, sample.cause = "failed", "its tests were not run"
    if isinstance(solution := row.get("solution"), str):
        note_response(sample, solution)
    return sample


def _named(path: Path, data_set: str) -> Fields:
    """A name that the user chose stands for the model, so that a folder of several models is not taken for one."""
    name = path.parent.name if path.name == _ENDING else path.name.removesuffix(_ENDING).removesuffix(".json")
    if match := next(filter(None, (pattern.match(name) for pattern in _GENERATED_NAMES)), None):
        return match.groupdict()
    return {"model": re.sub(rf"{re.escape(data_set)}(?:[_-]?plus|\+)?", "", name, flags=re.IGNORECASE).strip("._-")}


def _doubts(path: Path, rows: dict[tuple[str, int], Fields], parts: Sequence[str], summary: Fields) -> Iterator[Doubt]:
    """A slow or ill-equipped machine fails good solutions. On the baseline's side, that would hide a loss."""
    statuses = {place: {row.get(part) for part in parts} - {"pass"} for place, row in rows.items()}
    if slow := [task for (task, _), failures in statuses.items() if failures == {"timeout"}]:
        message = (
            f"{counted(len(slow), 'solution')} ran out of time and scored 0 ({some_of(slow)}); "
            "if the machine was busy, evaluate the samples again"
        )
        yield Doubt("tests-timed-out", message, str(path), may_lower=len(slow) / len(rows))
    # With --no_gt, every task is listed.
    unsolvable = set(summary.get("failed_tasks") or ()) if summary.get("gt_pass_rate") else set()
    if lost := [task for (task, _), failures in statuses.items() if task in unsolvable and failures - {"timeout"}]:
        message = (
            f"the reference solution failed too for {counted(len(set(lost)), 'task')} ({some_of(lost)}); "
            "check the packages and the network where the tests ran"
        )
        yield Doubt("reference-failed", message, str(path), may_lower=len(lost) / len(rows))


def _texts(path: Path, samples: Sequence[Sample]) -> Iterator[tuple[Sample, SampleText]]:
    tasks: Fields = read_json(path, _File).eval
    for sample in samples:
        row = tasks[sample.label][sample.repeat]
        outcome = (f"{name}: {value}" for name, value in row.items() if value and name not in ("task_id", "solution"))
        yield sample, SampleText(response=row.get("solution"), evidence="\n".join(outcome), evidence_source="the tests")
