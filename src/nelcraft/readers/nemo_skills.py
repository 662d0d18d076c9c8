"""nemo-skills: `eval-results/<data set>/` holds `metrics.json` and a file of rows for each repeat."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from nelcraft.base.errors import NelcraftError
from nelcraft.catalog.benchmarks import BENCHMARKS
from nelcraft.model.fields import Fields, field_at, mapping_at
from nelcraft.model.run import Advice, Run, Stated
from nelcraft.model.sample import Sample, SampleText
from nelcraft.readers import ReadOptions
from nelcraft.readers.content import (
    Duplicates,
    categories_of,
    content_id,
    note_response,
    passage_hash,
    question_hash,
    text_hash,
    with_reasoning,
)
from nelcraft.readers.figures import as_number, chosen_figure, error_across_runs, metric_named
from nelcraft.readers.jsonl import RowFile, fields_in, first_bytes

FORMAT = "nemo-skills (eval-results/<data set>/)"

_ROWS = re.compile(r"output(?:-rs(\d{1,6}))?\.jsonl(?:\.gz)?")
# A judge's rows are in eval-results, and the model's own rows stay here.
_BEFORE_JUDGING = "tmp-eval-results"
_VERDICT_IN_PROSE = re.compile(r"\*{0,2}judgement\*{0,2}\s*:[\s*]*(\w+)", re.IGNORECASE)
_QUESTIONS = ("problem", "question", "prompt", "question_content", "problem_description_main")
_OF_THE_QUESTION = (*_QUESTIONS, "expected_answer", "options", "image_path")
_ADVICE = Advice(resume="run nemo-skills again", get_samples="copy the output*.jsonl files in eval-results/ as well")


def _judged_correct(row: Fields) -> float:
    judgement = str(row["judgement"])
    with suppress(msgspec.DecodeError):
        return float(str(field_at(msgspec.json.decode(judgement), "correct")).lower() == "yes")
    verdicts = _VERDICT_IN_PROSE.findall(judgement)
    return float(bool(verdicts) and verdicts[-1].lower() == "yes")


def _grade(row: Fields) -> str:
    return str(row["judgement"]).strip().upper()


def _share(results: Sequence[object]) -> float:
    return sum(map(bool, results)) / max(len(results), 1)


class _Score(NamedTuple):
    of: Callable[[Fields], object]
    # For a figure that counts a task's parts: the list of them.
    parts: Callable[[Fields], Sequence[object]] | None = None


def _subtasks(row: Fields) -> list[bool]:
    return [step["process_status"] == "completed" for step in row["eval_status"]]


def _instructions(strictness: str) -> dict[str, _Score]:
    def followed(row: Fields) -> Any:
        return row[f"{strictness}_eval"]["follow_instruction_list"]

    return {
        f"prompt_{strictness}_accuracy": _Score(lambda row: row[f"{strictness}_eval"]["follow_all_instructions"]),
        f"instruction_{strictness}_accuracy": _Score(lambda row: _share(followed(row)), followed),
    }


class _DataSet(NamedTuple):
    # The field that identifies a task.
    key: str
    # By the name of each figure in metrics.json, with the headline first.
    scores: dict[str, _Score]


_SYMBOLIC = {"symbolic_correct": _Score(lambda row: row["symbolic_correct"])}
_JUDGED = {"judge_correct": _Score(_judged_correct)}
_DATA_SETS = {
    "gpqa": _DataSet("problem", _SYMBOLIC),
    "mmlu-pro": _DataSet("problem", _SYMBOLIC),
    "mmmu-pro": _DataSet("id", _SYMBOLIC),
    "hle": _DataSet("id", _JUDGED),
    "aalcr": _DataSet(
        "index",
        {"judge_correct": _Score(lambda row: _grade(row).startswith("CORRECT") and bool(_response(row).strip()))},
    ),
    "omniscience": _DataSet(
        "id",
        {
            "judge_omni_index": _Score(lambda row: {"A": 1, "B": -1}.get(_grade(row), 0)),
            "judge_correct": _Score(lambda row: _grade(row) == "A"),
        },
    ),
    "ifbench": _DataSet("prompt", _instructions("loose") | _instructions("strict")),
    "livecodebench": _DataSet("task_id", {"accuracy": _Score(lambda row: row["graded_list"][0])}),
    "scicode": _DataSet(
        "problem_id",
        {
            "subtask_accuracy": _Score(lambda row: _share(_subtasks(row)), _subtasks),
            "problem_accuracy": _Score(lambda row: all(_subtasks(row))),
        },
    ),
}
# Any other data set is known by a field that its rows have.
_BY_FIELD = {
    "loose_eval": _DATA_SETS["ifbench"],
    "graded_list": _DATA_SETS["livecodebench"],
    "eval_status": _DATA_SETS["scicode"],
    "judgement": _DataSet("problem", _JUDGED),
    "symbolic_correct": _DataSet("problem", _SYMBOLIC),
}


def recognises(path: Path) -> bool:
    folder = path.parent if path.name == "metrics.json" or _ROWS.fullmatch(path.name) else path
    if not folder.is_dir() or folder.parent.name == _BEFORE_JUDGING:
        return False
    if b'"pass@1' in first_bytes(folder / "metrics.json"):
        return True
    return (folder.parent.name == "eval-results" or folder.name in _DATA_SETS) and bool(_row_files(folder))


def read(path: Path, options: ReadOptions) -> Iterator[Run]:
    folder = (path if path.is_dir() else path.parent).absolute()
    summary = folder / "metrics.json"
    summaries = fields_in(summary)
    # The whole data set comes with subsets such as `gpqa-Physics`.
    name = folder.name if folder.name in summaries else min(summaries, key=len, default=folder.name)
    repeats, mean = _mean_over_repeats(summaries.get(name) or {})
    figures = {key: value for key in mean if (value := as_number(mean[key])) is not None}
    files = _row_files(folder)
    first = next((row for file in files.values() if (row := file.first())), {})
    data_set = _DATA_SETS.get(name) or next((known for field, known in _BY_FIELD.items() if field in first), None)
    names = list(data_set.scores if data_set else ()) or [name for name in figures if "correct" in name]
    figure = chosen_figure([*names, *figures], options.metric) or next(iter(names), None)
    score = data_set.scores.get(figure or "") if data_set else None
    known = next((each for each in BENCHMARKS.values() if each.data_set == name), None)
    tasks = int(figures.get("num_entries") or figures.get("num_problems") or 0) or None
    samples = [
        sample
        for repeat, file in files.items()
        if data_set and score
        for sample in _samples(file, repeat, data_set.key, score)
    ]
    scale = (-100, 100) if figure == "judge_omni_index" else (0, 100)
    share = as_number(field_at(mean, f"{figure}_statistics.std_err_across_runs"))
    error = error_across_runs(share, tasks, figures.get("num_subtasks")) if share else None
    chance = known.chance * 100 if known and known.chance else None
    yield Run(
        benchmark=known.name if known else name,
        harness="nemo-skills",
        path=next(iter(files.values())).path if files else summary,
        metric=replace(
            metric_named(figure, scale, lower_is_better=False if score else None),
            from_samples=bool(score) or not files,
            chance=chance,
        )
        if figure
        else None,
        metrics=tuple(names),
        samples=samples,
        key=data_set.key if data_set else "problem",
        planned=max(tasks * repeats, len(samples)) if tasks and samples else None,
        unfinished="nemo-skills has not finished" if not summaries and any(folder.glob("*.jsonl-async")) else None,
        stated=Stated(figures[figure], error, tasks, repeats, summary) if figure in figures else None,
        figures={other: value for other, value in figures.items() if other != figure},
        fingerprint=f"{first['generation_end_time']} {figures.get(figure or '')}"
        if "generation_end_time" in first
        else None,
        problems=[problem for file in files.values() for problem in file.problems()],
        advice=_ADVICE if summaries else Advice(get_plan="keep metrics.json beside the rows"),
        read_texts=partial(_texts, files),
    )


def _row_files(folder: Path) -> dict[int, RowFile]:
    """By repeat. `output.jsonl` counts only if there are no numbered files."""
    found = {match[1]: path for path in folder.glob("output*") if (match := _ROWS.fullmatch(path.name))}
    numbered = {int(seed): path for seed, path in found.items() if seed} or dict(enumerate(found.values()))
    return {repeat: RowFile(numbered[repeat]) for repeat in sorted(numbered)}


def _mean_over_repeats(modes: Fields) -> tuple[int, Fields]:
    """The number of repeats and the figures for it, as opposed to pass@k or a majority vote."""
    found = (re.fullmatch(r"pass@1(?:\[avg-of-(\d{1,6})\])?", mode) for mode in modes)
    repeats, mode = max(((int(match[1] or 1), match[0]) for match in found if match), default=(1, ""))
    return repeats, mapping_at(modes, mode)


def _samples(file: RowFile, repeat: int, key: str, score: _Score) -> Iterator[Sample]:
    duplicates, endings = Duplicates(), _endings_before_judging(file.path, key)
    for number, row, _ in file.rows(Fields):
        if key not in row:
            raise NelcraftError(f"{file.path}:{number}: the row has no `{key}`, which identifies its question")
        task = duplicates.distinct(content_id(row[key]))
        label = row[key] if key not in ("problem", "prompt") else f"line {number}"
        sample = Sample(task, repeat, label=label, at=number)
        try:
            sample.score = float(score.of(row))  # type: ignore[arg-type]
            sample.weight = len(score.parts(row)) if score.parts else 1.0
        except (LookupError, TypeError, ValueError):
            sample.status, sample.cause = "failed", "the row was not graded"
        # An id may be a position, so the question is compared as well.
        sample.prompt_hash = text_hash(_question(row))
        if sample.prompt_hash:
            sample.question_hash = question_hash({name: row.get(name) for name in _OF_THE_QUESTION})
        sample.passage_hash = passage_hash(row)
        sample.prompt_length, sample.categories = len(_question(row)), categories_of(row)
        steps = _steps(row)
        counts = [step.get("num_generated_tokens") for step in ([row] if "num_generated_tokens" in row else steps)]
        sample.output_tokens = sum(counts) if all(isinstance(count, int) for count in counts) else None  # type: ignore[arg-type]
        sample.cut_off = endings.get(task) if "judgement" in row else _is_cut_off(row)
        reasoning = "" if "judgement" in row else str(row.get("reasoning_content") or "")
        answer = row.get("predicted_answer")
        note_response(
            sample,
            _response(row),
            reasoning,
            answer="" if answer is None and "symbolic_correct" in row and "judgement" not in row else answer,
        )
        yield sample


def _endings_before_judging(judged: Path, key: str) -> dict[str, bool | None]:
    """In a judged row, `finish_reason` is the judge's."""
    own = judged.parent.parent.parent / _BEFORE_JUDGING / judged.parent.name / judged.name
    duplicates = Duplicates()
    rows = RowFile(own).rows(Fields) if own.is_file() else ()
    return {duplicates.distinct(content_id(row.get(key))): _is_cut_off(row) for _, row, _ in rows}


def _steps(row: Fields) -> list[Fields]:
    """SciCode asks once for each subtask."""
    steps = row.get("full_outputs")
    listed = steps.values() if isinstance(steps, dict) else steps if isinstance(steps, list) else ()
    return [step for step in listed if isinstance(step, dict)] or [row]


def _is_cut_off(row: Fields) -> bool | None:
    reasons = [step["finish_reason"] for step in _steps(row) if step.get("finish_reason")]
    return "length" in reasons if reasons else None


def _question(row: Fields) -> str:
    return next((str(row[field]) for field in _QUESTIONS if row.get(field)), "")


def _response(row: Fields) -> str:
    response = row.get("generation", row.get("response", row.get("completion"))) or ""
    return "\n\n".join(map(str, response.values())) if isinstance(response, dict) else str(response)


def _texts(files: dict[int, RowFile], samples: Sequence[Sample]) -> Iterator[tuple[Sample, SampleText]]:
    for repeat, file in files.items():
        yield from file.texts([sample for sample in samples if sample.repeat == repeat], _text_of)


def _text_of(row: Fields) -> SampleText:
    expected, answer, judgement = (row.get(name) for name in ("expected_answer", "predicted_answer", "judgement"))
    return SampleText(
        question=_question(row),
        expected=None if expected is None else str(expected),
        response=with_reasoning(_response(row), "" if judgement else str(row.get("reasoning_content") or "")),
        answer=None if answer is None else str(answer),
        fields=row,
        evidence=str(judgement) if judgement else None,
        evidence_source="the judge" if judgement else None,
    )
