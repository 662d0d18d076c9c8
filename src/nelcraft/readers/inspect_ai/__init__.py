"""Inspect: one log for each task and model, as an `.eval` archive or as JSON, scored by one of its figures."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from nelcraft.base.wording import excerpt
from nelcraft.model.fields import Fields, field_at, mapping_at
from nelcraft.model.problems import RunProblem
from nelcraft.model.run import Advice, Run, Stated
from nelcraft.model.sample import Sample, SampleText, by_task
from nelcraft.readers import ReadOptions
from nelcraft.readers.content import Duplicates, content_id, note_answer
from nelcraft.readers.figures import agree, as_number, chosen_figure, metric_named, scale_of
from nelcraft.readers.inspect_ai.log import (
    Log,
    LogHeader,
    generate_config,
    open_log,
    settings_of,
    text_of,
    unscored_sample,
)
from nelcraft.readers.jsonl import first_bytes

_SPREADS = ("stderr", "bootstrap_stderr", "bootstrap_std", "std", "var")
_GRADES = {"C": 1.0, "P": 0.5}

FORMAT = "Inspect (*.eval, or a log in JSON)"

_JSON_LOG = re.compile(rb'\{\s*(?:"(?:version|status)"\s*:\s*"?\w+"?\s*,\s*)+"eval"\s*:\s*\{')
_NO_ANSWER = "N"
_ADVICE = Advice(resume="finish it with `inspect eval-retry`", get_samples="run Inspect without --no-log-samples")


@dataclass(frozen=True)
class _ScorerFigure:
    scorer: str
    # For a scorer whose value is a dictionary.
    key: str | None = None
    # The rest is None for a score that the header does not summarise.
    metric: str | None = None
    reducer: str | None = None
    value: float | None = None
    standard_error: float | None = None
    tasks: int | None = None

    @property
    def name(self) -> str:
        reducer = None if self.averages_epochs else self.reducer
        return "/".join(filter(None, (self.scorer, self.key, self.metric, reducer)))

    @property
    def averages_epochs(self) -> bool:
        return self.reducer in (None, "mean")

    @property
    def is_mean(self) -> bool:
        return self.metric in (None, "accuracy", "mean")

    def score_in(self, value: Any) -> float | None:
        if self.key is not None:
            value = value.get(self.key) if isinstance(value, dict) else None
        return _as_score(value)


class _Attempt(NamedTuple):
    sample: Sample
    # By scorer.
    values: dict[str, Any]
    answers: dict[str, str]
    choices: int


def recognises(path: Path) -> bool:
    if path.suffix == ".json":
        return bool(_JSON_LOG.match(first_bytes(path, 256)))
    return path.suffix == ".eval" and path.is_file()


def read(path: Path, options: ReadOptions) -> list[Run]:
    log = open_log(path)
    attempts = _attempts(log)
    _name_tasks([one.sample for one in attempts], by_id=options.key == "id")
    stated = _stated_figures(log.header.results)
    figures = {each.name: each for each in stated + _unstated_figures((one.values for one in attempts), stated)}
    figure = figures.get(chosen_figure(list(figures), options.metric) or next(iter(figures), ""))
    summary = replace(
        _summary(log, figure),
        key="id" if options.key == "id" else "input and target",
        metrics=tuple(figures),
        figures={each.name: each.value for each in stated if each.value is not None and each is not figure},
    )
    return [_with_samples(summary, log, figure or _ScorerFigure("score"), attempts) if attempts else summary]


def _stated_figures(results: Fields | None) -> list[_ScorerFigure]:
    """With the log's headline first."""
    entries = field_at(results, "scores") or []
    figures = [figure for entry in entries if isinstance(entry, dict) for figure in _figures_of(entry)]
    headline = mapping_at(results, "headline")

    def is_headline(figure: _ScorerFigure) -> bool:
        own = figure.scorer, figure.key or figure.scorer, figure.metric, figure.reducer
        named = (headline.get(part) for part in ("scorer", "score", "metric", "reducer"))
        return all(theirs in (None, ours) for ours, theirs in zip(own, named, strict=True))

    return sorted(figures, key=lambda figure: not is_headline(figure))


def _unstated_figures(scores: Iterable[dict[str, Any]], stated: list[_ScorerFigure]) -> list[_ScorerFigure]:
    """Scores that the samples have, but no mean in the header does, as in a log that did not finish."""
    found = dict.fromkeys(
        (scorer, key)
        for values in scores
        for scorer, value in values.items()
        for key, part in (value.items() if isinstance(value, dict) else [(None, value)])
        if _as_score(part) is not None
    )
    covered = {(figure.scorer, figure.key) for figure in stated if figure.is_mean}
    return [_ScorerFigure(*source) for source in found if source not in covered]


def _figures_of(entry: Fields) -> Iterable[_ScorerFigure]:
    name = str(entry.get("name"))
    scorer = str(entry.get("scorer") or name)
    metrics = mapping_at(entry, "metrics")
    values = {key.rpartition("/")[2]: as_number(field_at(metric, "value")) for key, metric in metrics.items()}
    key = None if name == scorer else name
    for metric, value in values.items():
        if not metric.endswith(tuple(f"_{spread}" for spread in _SPREADS)) and metric not in _SPREADS:
            error = values.get(f"{metric.removesuffix('_acc')}_stderr")
            if metric in ("accuracy", "mean"):
                error = next((values[name] for name in _SPREADS[:3] if name in values), error)
            yield _ScorerFigure(scorer, key, metric, entry.get("reducer"), value, error, entry.get("scored_samples"))


def _as_score(value: Any) -> float | None:
    """As Inspect converts it, where any other text counts as 0."""
    if not isinstance(value, str):
        return as_number(value)
    with suppress(ValueError):
        return as_number(float(value)) or 0.0
    return _GRADES.get(value, float(value.lower() in ("yes", "true")))


def _attempts(log: Log) -> list[_Attempt]:
    model = str(log.header.eval.get("model"))
    attempts = []
    for place, logged in log.samples():
        scores = (logged.scores or {}).items()
        values = {scorer: score.get("value") for scorer, score in scores}
        answers = {scorer: _short(str(score["answer"])) for scorer, score in scores if score.get("answer")}
        attempts.append(_Attempt(unscored_sample(logged, place, model), values, answers, len(logged.choices or ())))
    order = {name: index for index, name in enumerate(field_at(log.header.eval, "dataset.sample_ids") or ())}
    attempts.sort(key=lambda one: (order.get(one.sample.label, len(order)), str(one.sample.label), one.sample.repeat))
    if any(one.sample.invalid_tool_call is not None for one in attempts):
        for sample, *_ in attempts:
            sample.invalid_tool_call = bool(sample.invalid_tool_call)
    return attempts


def _short(answer: str) -> str:
    """Some scorers give the whole response as the answer."""
    return answer if len(answer) <= 40 else content_id(answer)


def _name_tasks(samples: Sequence[Sample], *, by_id: bool) -> None:
    """Give all epochs of a sample one task. Samples with equal content are told apart by their ids."""
    contents = {sample.label: str(sample.task) for sample in reversed(samples)}
    times, duplicates = Counter(contents.values()), Duplicates()
    tasks = {
        name: f"{content}#{name}" if times[content] > 1 and isinstance(name, str) else duplicates.distinct(content)
        for name, content in sorted(contents.items(), key=lambda item: (isinstance(item[0], str), item[0]))
    }
    for sample in samples:
        sample.task = str(sample.label) if by_id else tasks[sample.label]


def _summary(log: Log, figure: _ScorerFigure | None) -> Run:
    header, spec = log.header, log.header.eval
    config, sampling = mapping_at(spec, "config"), generate_config(header)
    limits = [f"--{name.replace('_', '-')} {config[name]}" for name in ("limit", "sample_id") if config.get(name)]
    whole, chosen = field_at(spec, "dataset.samples"), field_at(spec, "dataset.sample_ids")
    left_out = whole - len(chosen) if whole and chosen else None
    metric = stated = None
    if figure:
        scale = scale_of([figure.value or 0])
        metric = replace(metric_named(figure.name, scale), from_samples=figure.is_mean)
        if figure.value is not None:
            stated = Stated(figure.value, figure.standard_error, figure.tasks, config.get("epochs"), log.path)
    url = spec.get("model_base_url")
    invalidated = "Inspect has marked samples of this log as invalid; run them again with `inspect eval-retry`"
    return Run(
        benchmark=str(spec.get("task")).rpartition("/")[2],
        harness="Inspect",
        path=log.path,
        started=str(spec.get("created")),
        metric=metric,
        limit=excerpt(limits[0], 60) if limits and left_out != 0 else None,
        tasks_left_out=left_out if limits else None,
        unfinished=_why_unfinished(log),
        stated=stated,
        model=spec.get("model"),
        settings=settings_of(header, figure.scorer if figure else None),
        temperature=as_number(sampling.get("temperature")),
        token_limit=sampling.get("max_tokens"),
        version=field_at(spec, "packages.inspect_ai"),
        fingerprint=f"{spec['task_id']} {stated and stated.value}" if spec.get("task_id") else None,
        problems=[RunProblem("invalidated-samples", invalidated, str(log.path))] if header.invalidated else [],
        # Inspect finds a response in its cache by the request, the model's name and its address.
        cache=f"of Inspect for {spec.get('model')}" + f" at {url}" * bool(url) if _uses_cache(header) else None,
        advice=_ADVICE,
    )


def _uses_cache(header: LogHeader) -> bool:
    steps = field_at(header.plan, "steps") or ()
    return bool(
        generate_config(header).get("cache")
        or any(field_at(step, "params.cache") or field_at(step, "params.kwargs.cache") for step in steps)
    )


def _why_unfinished(log: Log) -> str | None:
    if log.header.status == "success":
        return None
    if message := field_at(log.header.error, "message"):
        return f"Inspect stopped with an error: {excerpt(message)}"
    return "Inspect was cancelled" if log.header.status == "cancelled" else "Inspect is still running, or was killed"


def _with_samples(summary: Run, log: Log, figure: _ScorerFigure, attempts: list[_Attempt]) -> Run:
    has_answers = any(figure.scorer in one.answers for one in attempts)
    has_refusals = any(one.values.get(figure.scorer) == _NO_ANSWER for one in attempts)
    for sample, values, answers, _ in attempts:
        _set_score(sample, figure.score_in(values.get(figure.scorer)))
        if has_answers:
            note_answer(sample, answers.get(figure.scorer, ""))
        if has_refusals:
            sample.not_extracted = bool(sample.not_extracted) or values.get(figure.scorer) == _NO_ANSWER
    samples = [one.sample for one in attempts]
    epochs = field_at(log.header.eval, "config.epochs") or 1
    planned = len(field_at(log.header.eval, "dataset.sample_ids") or ()) * epochs
    planned = max(planned or field_at(log.header.results, "total_samples") or 0, len(samples))
    if not figure.averages_epochs:
        samples, planned = _reduced(log, figure, samples), -(-planned // epochs)
    scored = [sample for sample in samples if sample.status == "scored"]
    means = [fmean(sample.score for sample in task) for task in by_task(scored).values()]
    # Any other metric is taken for a mean only if the samples reproduce it.
    if not figure.is_mean and not (means and agree(fmean(means), figure.value)):
        return summary
    metric, choices = (
        metric_named(figure.name, scale_of([each.score for each in scored])),
        [one.choices for one in attempts],
    )
    is_choice = metric.scale and metric.direction == "named" and min(choices) > 1
    return replace(
        summary,
        metric=replace(metric, chance=fmean(1 / count for count in choices) if is_choice else None),
        samples=samples,
        planned=planned,
        read_texts=partial(_texts, log, figure.scorer),
    )


def _set_score(sample: Sample, score: float | None) -> None:
    if score is not None:
        sample.score, sample.status = score, "scored"
    elif sample.cause:
        sample.status = "failed"
    else:
        sample.status, sample.cause = "masked", "the scorer gave no numeric score"


def _reduced(log: Log, figure: _ScorerFigure, samples: list[Sample]) -> list[Sample]:
    """One sample a task, for reducers such as `max` and `pass_at_2`. Its text is that of the first epoch."""
    values = {
        str(entry.get("sample_id")): entry.get("value")
        for reduction in log.reductions()
        if (reduction.scorer, reduction.reducer) == (figure.scorer, figure.reducer)
        for entry in reduction.samples
    }
    reduced = []
    for epochs in by_task(samples).values():
        sample = epochs[0]
        sample.repeat, sample.cause = 0, next((each.cause for each in epochs if each.cause), None)
        _set_score(sample, figure.score_in(values.get(str(sample.label))))
        reduced.append(sample)
    return reduced


def _texts(log: Log, scorer: str, samples: Sequence[Sample]) -> Iterator[tuple[Sample, SampleText]]:
    for sample, (_, logged) in zip(samples, log.samples([sample.at for sample in samples]), strict=True):
        yield sample, text_of(logged, scorer)
