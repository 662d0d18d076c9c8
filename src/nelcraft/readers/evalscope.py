"""EvalScope 1: an output folder with reviews/, predictions/ and reports/, each with a folder for the model."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from nelcraft.base.errors import NelcraftError
from nelcraft.model.fields import Fields, field_at, mapping_at
from nelcraft.model.run import Advice, Run, Stated
from nelcraft.model.sample import Sample, SampleText
from nelcraft.model.settings import Kind, Settings, recorded
from nelcraft.readers import ReadOptions
from nelcraft.readers.content import categories_of, content_id, name_tasks, note_response, passage_hash
from nelcraft.readers.figures import as_number, chosen_figure, metric_named, scale_of
from nelcraft.readers.job_folder import read_yaml
from nelcraft.readers.jsonl import RowFile, decode, fields_in, first_bytes, lines_at, read_rows

FORMAT = "EvalScope (its output folder)"

_TIME = re.compile(r"\d{8}_\d{6}")
_KINDS: dict[str, Kind] = {
    "generation_config.*": "sampling",
    "judge*": "judge",
    "*version": "version",
    **dict.fromkeys(("*template", "*system_prompt", "*few_shot*"), "prompt"),
    "benchmark.*": "tasks",
    **dict.fromkeys(("model_args.*", "eval_type"), "server"),
}
_COMPARED = (
    *("generation_config", "chat_template", "model_args", "eval_type", "agent_config", "evalscope_version"),
    *("judge", "judge_strategy", "judge_model_args"),
)
_HARMLESS = (
    *("*.batch_size", "*.retries", "*.retry_interval", "*.timeout", "*.stream", "*.seed", "*.api_url"),
    # Where the data came from. The questions themselves are compared.
    *("benchmark.dataset_id", "benchmark.dataset_hub", "benchmark.local_path", "benchmark.description"),
)
_USABLE = (None, "success", "fallback", "degraded")
_ADVICE = Advice(
    resume="run EvalScope again with --use-cache and this run's folder",
    get_samples="keep reviews/ beside reports/",
    get_plan="let EvalScope finish, and keep reports/ beside reviews/",
)


class _Review(NamedTuple):
    position: int
    sample: Sample
    values: Fields
    # Random, and kept in a copy of the run and in a run that took its replies from the cache.
    message_id: str | None


def recognises(path: Path) -> bool:
    if path.is_dir():
        return any(map(_is_result, path.glob("re[vp]*/*/*.json*")))
    return _is_result(path)


def read(path: Path, options: ReadOptions) -> Iterator[Run]:
    top = path if path.is_dir() else path.parents[2]
    files = sorted(filter(_is_result, top.glob("re[vp]*/*/*.json*")))
    for model in sorted({file.parent.name for file in files}):
        reports = {file.stem: file for file in files if (file.parent.name, file.suffix) == (model, ".json")}
        configs = _configs(top, model)
        reviews: dict[str, list[Path]] = {name: [] for name in (*reports, *configs)}
        names = sorted(reviews, key=len, reverse=True)
        for file in files:
            if (file.parent.name, file.suffix) == (model, ".jsonl"):
                # The longest name that fits, since mmlu_pro_law.jsonl is no subset of mmlu.
                name = next((name for name in names if file.name.startswith(f"{name}_")), file.stem.rpartition("_")[0])
                reviews.setdefault(name or file.stem, []).append(file)
        for name, own in reviews.items():
            if path == top or path in (reports.get(name), *own):
                config = configs.get(name, {})
                run = _described(top, model, name, config)
                yield _scored(run, reports.get(name), own, options.metric, config.get("repeats") or 1)


def _is_result(path: Path) -> bool:
    kind = path.parent.parent.name, path.suffix
    if kind == ("reports", ".json"):
        return all(name in first_bytes(path) for name in (b'"dataset_name"', b'"model_name"'))
    return kind == ("reviews", ".jsonl") and b'"index"' in first_bytes(path, 64)


def _configs(top: Path, model: str) -> dict[str, Fields]:
    """By data set. Earlier versions add a file each time that a run is resumed."""
    configs: dict[str, Fields] = {}
    for path in sorted(top.glob("configs/task_config*.yaml"), key=lambda path: path.stat().st_mtime):
        if isinstance(config := read_yaml(path), NelcraftError):
            raise config
        if isinstance(config, dict) and config.get("model_id", model) == model:
            configs |= dict.fromkeys(map(str, config.get("datasets") or ()), config)
    return configs


def _described(top: Path, model: str, name: str, config: Fields) -> Run:
    benchmark = mapping_at(config, "resolved_benchmarks").get(name) or mapping_at(config, "dataset_args").get(name)
    compared = {key: config.get(key) for key in _COMPARED} | {"benchmark": benchmark}
    settings: Settings = {"config": recorded(compared, kinds=_KINDS, ignored=_HARMLESS)} if config else {}
    return Run(
        benchmark=name,
        harness="EvalScope",
        path=top / "reports" / model / f"{name}.json",
        metric=None,
        started=top.name,
        reruns_in=top.parent if _TIME.fullmatch(top.name) else top,
        key="prompt and target",
        limit=f"--limit {config['limit']}" if config.get("limit") else None,
        model=model,
        settings=settings,
        temperature=as_number(field_at(config, "generation_config.temperature")),
        token_limit=field_at(config, "generation_config.max_tokens"),
        version=config.get("evalscope_version"),
        fingerprint=config.get("work_dir"),
        advice=_ADVICE,
    )


def _scored(run: Run, report_path: Path | None, paths: Sequence[Path], wanted: str | None, repeats: int) -> Run:
    report = fields_in(report_path)
    primary = report.get("primary_metric_identity")
    entries = sorted(report.get("metrics") or (), key=lambda entry: entry.get("identity") != primary)
    stated = {_figure_of(entry): entry for entry in entries}
    files = [RowFile(path) for path in paths]
    subsets = [_reviews(file, file.path.stem.removeprefix(f"{run.benchmark}_")) for file in files]
    reviews = [review for subset in subsets for review in subset]
    in_rows = dict.fromkeys(name for review in reviews for name in review.values)
    names = sorted(in_rows, key=[*stated, *in_rows].index) or list(stated)
    if not names:
        return replace(run, unfinished=f"EvalScope has no scores for {run.benchmark}")
    figure = chosen_figure(names, wanted) or names[0]
    entry = stated.get(figure, {})
    figures = {name: value for name, each in stated.items() if (value := as_number(each.get("score"))) is not None}
    value = figures.pop(figure, None)
    samples = list(_samples(reviews, figure))
    direction = {"lower_is_better": True, "higher_is_better": False}.get(field_at(entry, "semantics.direction"))
    scale = scale_of([sample.score for sample in samples] or [value or 0])
    count = entry.get("num") or 0
    run = replace(
        run,
        metric=metric_named(figure, scale, lower_is_better=direction),
        metrics=tuple(names),
        stated=None if value is None else Stated(value, None, count // repeats or None, repeats, report_path),
        figures=figures,
    )
    if not reviews:
        is_incomplete = field_at(report, "execution_summary.incomplete")
        return replace(run, unfinished="EvalScope could not score every sample") if is_incomplete else run
    name_tasks(samples)
    # Earlier versions drop a failed request without a count, which leaves a gap in the numbers.
    numbered = sum(subset[-1].position - subset[0].position + 1 for subset in subsets if subset)
    requested = field_at(report, "execution_summary.requested") or numbered
    planned = max(requested - (len(reviews) - len(samples)), count, len(samples))
    ids = sorted(filter(None, (review.message_id for review in reviews)))
    replies = ((sample.task, sample.response_hash, sample.score) for sample in samples)
    return replace(
        run,
        path=paths[0],
        samples=samples,
        planned=planned if report else None,
        fingerprint=content_id(*ids or (run.fingerprint, report.get("model_name")), *replies),
        problems=[problem for file in files for problem in file.problems()],
        read_texts=partial(_texts, paths),
    )


def _figure_of(entry: Fields) -> str:
    """A plain mean has the name that its values have in the rows."""
    if identity := mapping_at(entry, "identity"):
        parts = identity.get("name"), identity.get("aggregation"), *mapping_at(identity, "dimensions").values()
        return "/".join(str(part) for part in parts if part != "mean")
    return str(entry.get("name")).removeprefix("mean_")


def _reviews(file: RowFile, subset: str) -> list[_Review]:
    """In the data set's order. A resumed run may hold a sample twice."""
    endings, fields = _endings(file.path), {"subset": subset}
    latest = {}
    for number, row, _ in file.rows(Fields):
        index, score = row.get("index"), mapping_at(row, "sample_score.score")
        if not (isinstance(index, int) and score):
            raise NelcraftError(f"{file.path}:{number} has no index or score; nelcraft reads EvalScope 1.0 and later")
        text, group = _text_of(subset, row), field_at(row, "sample_score.group_id")
        label = f"{subset}/{index if group is None else group}"
        sample = Sample(content_id(text.question, text.expected), label=label, fields=fields, at=(file.path, number))
        sample.prompt_hash, sample.passage_hash = content_id(text.question), passage_hash(text.fields)
        sample.prompt_length, sample.categories = len(text.question or ""), categories_of(text.fields)
        sample.output_tokens, sample.cut_off, sample.cause = endings.get(index, (None, None, None))
        if score.get("status") not in _USABLE or field_at(score, "metadata.execution_incomplete"):
            sample.cause = f"EvalScope could not score it (status: {score.get('status')})"
        if text.response is not None:
            note_response(sample, text.response, answer=text.answer)
        last = (row.get("messages") or [{}])[-1]
        latest[index] = _Review(index, sample, mapping_at(score, "value"), last.get("id"))
    return [latest[index] for index in sorted(latest)]


def _endings(reviews: Path) -> dict[object, tuple[int | None, bool | None, str | None]]:
    """Each response's tokens, whether it was cut off, and its error."""
    path = reviews.parents[2] / "predictions" / reviews.parent.name / reviews.name
    endings = {}
    for _, row, _ in read_rows(path, Fields) if path.is_file() else ():
        output = mapping_at(row, "model_output")
        reason = (output.get("choices") or [{}])[0].get("stop_reason")
        cut_off = reason in ("max_tokens", "model_length") if reason else None
        endings[row.get("index")] = field_at(output, "usage.output_tokens"), cut_off, output.get("error")
    return endings


def _samples(reviews: Sequence[_Review], figure: str) -> Iterator[Sample]:
    """A figure may cover only some of the questions."""
    repeats: Counter[str] = Counter()
    for _, sample, values, _ in reviews:
        if values and figure not in values and not sample.cause:
            continue
        sample.repeat = repeats[sample.label]
        repeats[sample.label] += 1
        if sample.cause or (score := as_number(values.get(figure))) is None:
            sample.status, sample.cause = "failed", sample.cause or "EvalScope gave it no score"
        else:
            sample.score = score
        yield sample


def _texts(paths: Sequence[Path], samples: Sequence[Sample]) -> Iterator[tuple[Sample, SampleText]]:
    for path in paths:
        wanted = {sample.at[1]: sample for sample in samples if sample.at[0] == path}
        for number, line in lines_at(path, wanted):
            sample = wanted[number]
            yield sample, _text_of(sample.label.rpartition("/")[0], decode(line, Fields))


def _text_of(subset: str, row: Fields) -> SampleText:
    score, target = mapping_at(row, "sample_score.score"), row.get("target")
    prompt = list(takewhile(lambda message: message.get("source") != "generate", row.get("messages") or ()))
    while prompt and prompt[-1].get("role") == "assistant":
        prompt.pop()
    return SampleText(
        question="\n\n".join(str(message.get("content")) for message in prompt) or str(row.get("input") or ""),
        expected=", ".join(map(str, target)) if isinstance(target, list) else None if target is None else str(target),
        response=score.get("prediction"),
        answer=score.get("extracted_prediction"),
        fields={**mapping_at(row, "sample_score.sample_metadata"), "subset": subset},
        evidence=score.get("explanation"),
        evidence_source="the scorer",
    )
