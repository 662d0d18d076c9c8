"""nemo-evaluator 0.3: a folder for each benchmark, with results.jsonl and a summary, eval-<time>-<name>.json."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from nelcraft.base.errors import NelcraftError
from nelcraft.base.wording import counted
from nelcraft.model.fields import Fields, field_at, mapping_at
from nelcraft.model.problems import RunProblem
from nelcraft.model.run import MEAN_REWARD, Advice, Metric, Run, Stated
from nelcraft.model.sample import Sample, SampleText
from nelcraft.model.settings import Kind, recorded
from nelcraft.readers import ReadOptions
from nelcraft.readers.content import content_id, name_tasks, note_response
from nelcraft.readers.figures import as_number, scale_of
from nelcraft.readers.jsonl import RowFile, fields_in, first_bytes, read_rows

FORMAT = "nemo-evaluator 0.3 (results.jsonl)"

_ROWS, _STEPS, _PROGRESS = "results.jsonl", "trajectories.jsonl", "verified_log.jsonl"
_KINDS: dict[str, Kind] = {
    **dict.fromkeys(("temperature", "top_p", "max_tokens"), "sampling"),
    "system_prompt": "prompt",
    "scorers": "tasks",
}
_ADVICE = Advice(
    resume="run `nel eval run` again with --resume",
    get_samples="keep results.jsonl beside it",
    get_plan="keep its eval-*.json beside it",
)
# A response's tokens, and whether it was cut off.
_Ending = tuple[int | None, bool | None]


class _Row(msgspec.Struct):
    problem_idx: int
    repeat: int = 0
    reward: Any = None
    prompt: Any = None
    expected_answer: Any = None
    model_response: str | None = None
    extracted_answer: Any = None
    scoring_details: Fields | None = None


class _Step(msgspec.Struct):
    problem_idx: int
    repeat: int = 0
    model: Fields | None = None


def recognises(path: Path) -> bool:
    if path.is_dir():
        return bool(_summary_in(path)) or _has_rows(path / _ROWS) or (path / _PROGRESS).is_file()
    if path.suffix == ".json":
        return path.name.startswith("eval-") and path == _summary_in(path.parent)
    return path.suffix == ".jsonl" and _has_rows(path)


def read(path: Path, options: ReadOptions) -> Iterator[Run]:
    folder = path if path.is_dir() else path.parent
    rows = RowFile(path if path.suffix == ".jsonl" and path.name not in (_STEPS, _PROGRESS) else folder / _ROWS)
    # Rows under another name may be those of another run.
    is_in_place = rows.path.name == _ROWS
    run = _summary(_summary_in(folder) if is_in_place else None, rows.path)
    if not rows.path.is_file():
        yield run if run.stated else replace(run, unfinished="nemo-evaluator is still running, or was killed")
        return
    steps = read_rows(folder / _STEPS, _Step) if is_in_place and (folder / _STEPS).is_file() else ()
    endings = {(step.problem_idx, step.repeat): _ending(step.model) for _, step, _ in steps if step.model}
    latest = {(row.problem_idx, row.repeat): _sample(row, number, endings) for number, row, _ in rows.rows(_Row)}
    samples = [latest[place] for place in sorted(latest)]
    name_tasks(samples)
    yield replace(
        run,
        path=rows.path,
        metric=Metric(MEAN_REWARD, scale_of([sample.score for sample in samples])),
        samples=samples,
        planned=max(run.responses_needed, len(samples)) if run.responses_needed else None,
        # The summary counts a failed sample as 0.
        stated=run.stated if all(sample.status == "scored" for sample in samples) else None,
        fingerprint=run.fingerprint or content_id(*(line for _, _, line in rows.rows(_Row))),
        problems=rows.problems(),
        read_texts=partial(rows.texts, text_of=_text_of),
    )


def _has_rows(path: Path) -> bool:
    """Gym's rows have a reward too, and may have a `problem_idx` from their data set."""
    try:
        names = RowFile(path).first().keys() if b'"problem_idx"' in first_bytes(path) else set()
    except NelcraftError:
        return False
    return names >= {"problem_idx", "repeat", "reward"} and not names & {"_ng_task_index", "responses_create_params"}


def _summary_in(folder: Path) -> Path | None:
    """The newest, since each run overwrites the rows."""
    return max((path for path in folder.glob("eval-*.json") if b'"run_id"' in first_bytes(path)), default=None)


def _summary(path: Path | None, rows: Path) -> Run:
    summary = fields_in(path)
    config, benchmark = mapping_at(summary, "config"), mapping_at(summary, "benchmark")
    scores = mapping_at(benchmark, "scores")
    value = as_number(field_at(scores.get("pass@1") or scores.get(MEAN_REWARD), "value"))
    # Unlike the count of samples, this includes those of shards that were never merged.
    tasks = field_at(config, "shuffle.ds_effective_size") or benchmark.get("samples")
    whole, limit = field_at(config, "shuffle.ds_full_size"), config.get("max_problems")
    left_out = whole - tasks if whole and tasks else None
    errors = field_at(scores, "runtime.model_errors") or field_at(scores, "failures.categories.infra_error.count") or 0
    scored_zero = f"the summary counts {counted(errors, 'error')} as a score of 0; {_ADVICE.resume}"
    settings = {
        "config": recorded({name: config.get(name) for name in _KINDS}, kinds=_KINDS),
        "version": recorded({"nemo-evaluator's version": summary.get("sdk_version")}, "version"),
    }
    return Run(
        benchmark=str(benchmark.get("name") or rows.parent.name),
        named="name" in benchmark,
        harness="nemo-evaluator",
        path=path or rows,
        metric=Metric(MEAN_REWARD, scale_of([value or 0])),
        metrics=(MEAN_REWARD,),
        key="prompt and expected answer",
        limit=f"max_problems: {limit}" if limit and left_out != 0 else None,
        tasks_left_out=left_out or None,
        stated=None if value is None else Stated(value, None, tasks, benchmark.get("repeats"), path),
        model=config.get("model"),
        settings=settings if summary else {},
        temperature=as_number(config.get("temperature")),
        version=summary.get("sdk_version"),
        problems=[RunProblem("failed-rollouts", scored_zero, str(path))] if errors else [],
        fingerprint=content_id(summary["timestamp"], config.get("model"), value) if "timestamp" in summary else None,
        advice=_ADVICE,
    )


def _ending(model: Fields) -> _Ending:
    reason = model.get("finish_reason")
    return field_at(model, "tokens.completion"), reason == "length" if reason else None


def _sample(row: _Row, number: int, endings: dict[tuple[int, int], _Ending]) -> Sample:
    reward, details = as_number(row.reward), row.scoring_details or {}
    sample = Sample(content_id(row.prompt, row.expected_answer), row.repeat, label=row.problem_idx, at=number)
    sample.prompt_length = len(str(row.prompt or ""))
    sample.output_tokens, sample.cut_off = endings.get((row.problem_idx, row.repeat), (None, None))
    category = details.get("error_category")
    error = str(details.get("error") or category or "it has no reward")
    # A "graceful" error is one that the model may have caused, as when an agent runs out of turns.
    if reward is None or category not in (None, "graceful"):
        sample.status, sample.cause = "failed", error
        return sample
    sample.score, sample.noted_error = reward, error if category else None
    sample.prompt_hash = content_id(row.prompt) if row.prompt else None
    if row.model_response is not None:
        note_response(sample, row.model_response, answer=row.extracted_answer)
    return sample


def _text_of(row: Fields) -> SampleText:
    question, expected, response, answer, evidence = (
        None if row.get(name) in (None, {}) else str(row[name])
        for name in ("prompt", "expected_answer", "model_response", "extracted_answer", "scoring_details")
    )
    return SampleText(
        question=question,
        expected=expected,
        response=response,
        answer=answer,
        fields=mapping_at(row, "metadata"),
        evidence=evidence,
        evidence_source="the scorer",
    )
