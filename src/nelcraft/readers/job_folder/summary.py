"""A job's results.yml: as a run of its own where no harness left rows, and as more facts where one did."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import msgspec

from nelcraft.base.errors import NelcraftError
from nelcraft.base.wording import counted, excerpt, some_of
from nelcraft.model.manifest import MANIFEST
from nelcraft.model.problems import Doubt, RunProblem, warning
from nelcraft.model.run import Advice, Metric, Responses, Run, Stated
from nelcraft.model.settings import recorded
from nelcraft.readers.figures import chosen_figure, metric_named, stated_count
from nelcraft.readers.job_folder import JobFolder
from nelcraft.readers.job_folder.figures import choices, headline_of, stated_by
from nelcraft.readers.jsonl import read_json

# The evaluator leaves one of these when it is stopped, and removes them when it starts again.
_UNFINISHED = (".nemo_evaluator_interrupted", ".nemo_evaluator_server_error")
_LIMITS = ("limit_samples", "extra.downsampling_ratio")
_ALMOST_NONE = 0.2
# What the evaluator's adapter counted of the model's responses.
COUNTS = "eval_factory_metrics.json"
# These end a response that has the status 200, but is no answer.
_FAILED = ("content_filter", "abort", "error")


class _Counts(msgspec.Struct, frozen=True):
    """Responses that came from the adapter's cache are not among them."""

    successful_count: int = 0
    finish_reason: dict[str, int] = {}
    status_codes: dict[str, int] = {}
    # These two only make the fingerprint.
    avg_completion_tokens: float | None = None
    last_request_time: float | None = None


class _Metrics(msgspec.Struct):
    response_stats: _Counts | None = None


class _Endings(msgspec.Struct):
    """tau2's count of how its dialogues ended."""

    skipped_samples: int = 0


def summary_run(job: JobFolder, wanted: str | None) -> Run:
    known = job.benchmark
    metric, stated, offered = _headline(job, wanted)
    responses, fingerprint = _responses(job, stated)
    tasks = recorded({"the number of questions": stated.tasks}, "tasks") if stated else {}
    run = Run(
        benchmark=job.name,
        named=bool(known or job.figures),
        harness=known.harness if known else "evaluator",
        path=job.results,
        job=job.root if known or job.figures else None,
        metric=metric,
        metrics=offered,
        stated=stated,
        figures={} if metric else {excerpt(f"{each.group}/{each.key}"): each.value for each in job.figures},
        responses=responses,
        fingerprint=fingerprint,
        limit=_limit(job),
        unfinished=_why_unfinished(job),
        settings={"number of questions": tasks} if tasks else {},
        advice=Advice(get_samples="name a copy of the job that has the harness's per-question files"),
    )
    return run if run.unfinished else replace(run, problems=[*_of_headline(run, job), *_skipped_dialogues(job)])


def with_summary(run: Run, job: JobFolder) -> Run:
    """For a run that a reader made from the job's files. Only the suite's jobs have one known headline."""
    if job.benchmark is None:
        return _with_counts_and_limit(run, job)
    summary = summary_run(job, None)
    is_same_figure = summary.metric and run.metric and summary.metric.name == run.metric.name
    if not run.has_samples and not run.stated:
        return replace(summary, problems=[*summary.problems, *run.problems])
    restated = [summary.stated] if summary.stated and is_same_figure else []
    has_no_error = not run.has_samples and run.stated and run.stated.standard_error is None
    stated = restated[0] if restated and (has_no_error or not run.stated) else run.stated
    metric = run.metric and replace(run.metric, chance=run.metric.chance or _chance(job, run.metric))
    return replace(
        run,
        benchmark=summary.benchmark,
        named=True,
        job=job.root,
        metric=metric,
        stated=stated,
        restated=restated if run.stated else (),
        responses=summary.responses or run.responses,
        fingerprint=run.fingerprint or summary.fingerprint,
        limit=run.limit or summary.limit,
        problems=[*run.problems, *(problem for problem in summary.problems if isinstance(problem, Doubt))],
        unfinished=run.unfinished or (summary.unfinished if job.figures or not run.stated else None),
    )


def _with_counts_and_limit(run: Run, job: JobFolder) -> Run:
    """For Gym under the evaluator. A job with a manifest has neither, or they cover several benchmarks."""
    if run.harness != "gym" or (job.artifacts / MANIFEST).is_file():
        return run
    # The limit does not reach Gym unless the config passes it on.
    tasks = stated_count(job.param("limit_samples"))
    limit = _limit(job) if tasks and run.tasks_left_out is None and 0 < len(run.tasks) <= tasks else None
    return replace(run, responses=_read_counts(job.artifacts)[0], limit=run.limit or limit)


def _chance(job: JobFolder, metric: Metric) -> float | None:
    return job.benchmark.chance * metric.unit if job.benchmark and job.benchmark.chance else None


def _headline(job: JobFolder, wanted: str | None) -> tuple[Metric | None, Stated | None, tuple[str, ...]]:
    """The figure, its value, and the names among which it was chosen."""
    known, offered = job.benchmark, choices(job.task, job.figures)
    if known:
        # The suite's other figures, such as `no_answer`, are averaged over the repeats like its headline.
        other = wanted and headline_of(msgspec.structs.replace(known, metric=wanted), job.figures)
        if stated := other or headline_of(known, job.figures):
            tasks = stated.tasks or (None if _limit(job) else known.questions)
            repeats = stated.repeats or stated_count(job.param(f"extra.{known.repeats_key}"))
            metric = metric_named(wanted, known.scale) if wanted and other else Metric(known.metric, known.scale)
            stated = replace(stated, tasks=tasks, repeats=repeats, path=job.results)
            return replace(metric, chance=_chance(job, metric)), stated, ()
    results = {name: stated_by(figure, job.figures) for name, figure in offered.items()}
    chosen = [name] if (name := chosen_figure(list(results), wanted)) else []
    if not chosen and not known:
        # The default is the first figure that has an error, or else the only figure if its tasks were counted.
        with_error = sorted(name for name, stated in results.items() if stated.standard_error is not None)
        is_one_data_set = len({figure.group for figure in offered.values()}) == 1
        sole = [name for name, stated in results.items() if stated.tasks and len(results) == 1]
        chosen = with_error[:1] if with_error and is_one_data_set else sole
    if len(chosen) != 1:
        return None, None, tuple(results)
    name, stated = excerpt(chosen[0]), replace(results[chosen[0]], path=job.results)
    scale = (0, 1 if stated.value <= 1 else 100) if 0 <= stated.value <= 100 else None
    return metric_named(name, scale), stated, tuple(results)


def _responses(job: JobFolder, stated: Stated | None) -> tuple[Responses | None, str | None]:
    responses, fingerprint = _read_counts(job.artifacts)
    known = job.benchmark
    if known and stated and (share := headline_of(msgspec.structs.replace(known, metric="no_answer"), job.figures)):
        responses = replace(responses or Responses(), no_answer=share.value / 100)
    return responses, fingerprint


def _read_counts(artifacts: Path) -> tuple[Responses | None, str | None]:
    """The counts, and the job's fingerprint: two runs can tie on the score, but not on their last response's time."""
    path = artifacts / COUNTS
    try:
        counts = read_json(path, _Metrics).response_stats if path.is_file() else None
    except NelcraftError:
        # A running job may be just writing the file.
        counts = None
    if counts is None:
        return None, None
    failed = {reason: counts.finish_reason.get(reason, 0) for reason in _FAILED}
    statuses = counts.status_codes | failed
    responses = Responses(
        answered=max((counts.successful_count or sum(counts.finish_reason.values())) - sum(failed.values()), 0),
        cut_off=counts.finish_reason.get("length", 0) if counts.finish_reason else None,
        refused={status: times for status, times in statuses.items() if status != "200" and times > 0},
    )
    return responses, repr(counts) if counts.last_request_time else None


def _limit(job: JobFolder) -> str | None:
    given = ((key, job.param(key)) for key in _LIMITS)
    return next((f"{key} {excerpt(value, 20)}" for key, value in given if value is not None), None)


def _why_unfinished(job: JobFolder) -> str | None:
    if isinstance(job.document, NelcraftError):
        return excerpt(job.document, 240)
    if not job.root.exists():
        return f"{job.root.name} is missing from this copy of the invocation"
    if not job.figures:
        return f"{job.root.name} has no {'number in its results.yml' if job.document else 'results'}"
    return f"{job.root.name} was interrupted" if any((job.artifacts / name).exists() for name in _UNFINISHED) else None


def _of_headline(run: Run, job: JobFolder) -> Iterator[RunProblem]:
    known, file = job.benchmark, str(job.results)
    if not (run.metric and run.stated):
        choose = f"choose one with --metric ({some_of(run.metrics, 5)})"
        if known:
            yield RunProblem("no-headline", f"results.yml has no `{known.metric}` for the whole data set; {choose}")
        else:
            yield RunProblem("unknown-task", f"nelcraft does not know which figure is this benchmark's score; {choose}")
        return
    name, value, (low, high) = run.metric.name, run.stated.value, run.metric.scale or (0, 0)
    if known and not low <= value <= high:
        yield RunProblem("off-scale", f"{name} is {value:g}, which is outside {low} to {high}; check the harness", file)
    elif (low, high) == (0, 100) and 0 < value <= 1:
        message = f"{name} is {value:g} of 100: either the run is broken, or the file's scale is 0 to 1"
        yield warning("off-scale", message, file)
    counts = _read_counts(job.artifacts)[0]
    if not (counts and counts.answered < (run.stated.tasks or 0)):
        return
    share = counts.answered / (run.stated.tasks or 1)
    # Answers from a cache would have raised the score above what so few responses can earn.
    if share < _ALMOST_NONE and low == 0 and value <= share * high and not counts.refused:
        message = (
            f"the model answered only {counts.answered:,} of {run.stated.tasks:,} questions, and the rest "
            "scored 0; look for timeouts and connection errors in logs/, and run it again"
        )
        yield RunProblem("failed-rollouts", message, file)
    # Refused requests explain it too, and have their own problem.
    elif counts.answered + sum(counts.refused.values()) < (run.stated.tasks or 0):
        message = (
            f"the model gave only {counted(counts.answered, 'response')}; if the rest came from a cache, "
            "this repeats an earlier run"
        )
        yield Doubt("replayed-responses", message, file, may_raise=1 - share, may_lower=1 - share, cancels=False)


def _skipped_dialogues(job: JobFolder) -> Iterator[RunProblem]:
    paths = job.artifacts.rglob("*_termination_summary.json") if job.benchmark and job.benchmark.tools else ()
    if skipped := sum(read_json(path, _Endings).skipped_samples for path in paths):
        message = f"{counted(skipped, 'dialogue')} failed and scored 0; lower `parallelism` to avoid rate limits"
        yield RunProblem("failed-rollouts", message, str(job.results))
