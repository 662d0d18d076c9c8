"""A benchmark's score over its jobs, and whether it may be reported."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Literal

from nelcraft.catalog.benchmarks import Benchmark
from nelcraft.model.problems import RunProblem, has_error, warning
from nelcraft.runs.suite.figures import Headline
from nelcraft.runs.suite.jobs import Job
from nelcraft.runs.suite.reading import JobReading
from nelcraft.stats.unpaired import Measured, across_runs, largest_error
from nelcraft.wording import counted, excerpt, some_of

RUNS_FOR_A_SPREAD = 3
# In points. No benchmark here is that precise, so a smaller error is on another scale or comes from replays.
_LEAST_ERROR = 0.05
_NOTABLE_SHARE = 0.02

# The error is the spread between runs, the harness's own, the most that so many questions allow, or from Gym's rows.
ErrorSource = Literal["runs", "harness", "bound", "rollouts"]


@dataclass(frozen=True, kw_only=True)
class BenchmarkScore:
    """Without a known headline, `metric` and `value` are null and `metrics` has all that the job wrote."""

    name: str
    jobs: tuple[str, ...]
    reportable: bool = False
    metric: str | None = None
    scale: tuple[int, int] | None = None
    value: float | None = None
    ci95: tuple[float, float] | None = None
    standard_error: float | None = None
    error_from: ErrorSource | None = None
    questions: int | None = None
    repeats: int | None = None
    runs: int = 0
    responses: int | None = None
    # The share of the responses that ended at the token limit.
    cut_off: float | None = None
    metrics: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Scored:
    score: BenchmarkScore
    problems: list[RunProblem]
    # The finished jobs, each replay left out.
    readings: Sequence[JobReading] = ()
    measured: Measured | None = None


def labelled(label: str, problems: Sequence[RunProblem]) -> list[RunProblem]:
    return [replace(problem, message=f"{label}: {problem.message}") for problem in problems]


def score_benchmark(jobs: Sequence[Job], min_coverage: float = 1.0) -> Scored:
    """The jobs are runs of one task. `min_coverage` is the share of them that must have finished."""
    every = [JobReading(job) for job in jobs]
    finished = [reading for reading in every if reading.is_finished]
    readings = [reading for index, reading in enumerate(finished) if not any(map(reading.replays, finished[:index]))]
    benchmark = jobs[0].benchmark
    score = BenchmarkScore(name=jobs[0].name, jobs=tuple(str(job.folder) for job in jobs), runs=len(readings))
    score = _with_responses(score, readings)
    measured = None
    headlines = [reading.headline for reading in readings if reading.headline]
    if benchmark and headlines and len(headlines) == len(readings):
        score, measured = _with_headline(score, benchmark, headlines)
    elif readings:
        figures = readings[0].job.figures
        score = replace(score, metrics={excerpt(f"{figure.group}/{figure.key}"): figure.value for figure in figures})
    of_jobs = {problem.code: problem for reading in readings for problem in reading.problems()}
    problems = [
        *_unfinished(every, min_coverage),
        *_mixed(readings, len(finished)),
        *of_jobs.values(),
        *_of_headline(score, benchmark),
        *_of_responses(score, readings),
    ]
    return Scored(replace(score, reportable=not has_error(problems)), problems, readings, measured)


def _with_responses(score: BenchmarkScore, readings: Sequence[JobReading]) -> BenchmarkScore:
    counts = [reading.responses for reading in readings if reading.responses and reading.responses.finish_reason]
    answered = sum(each.answered for each in counts)
    if answered <= 0:
        return score
    return replace(score, responses=answered, cut_off=sum(each.cut_off for each in counts) / answered)


def _with_headline(
    score: BenchmarkScore, benchmark: Benchmark, headlines: Sequence[Headline]
) -> tuple[BenchmarkScore, Measured | None]:
    first = headlines[0]
    score = replace(
        score,
        metric=benchmark.metric,
        scale=benchmark.scale,
        value=fmean(headline.value for headline in headlines),
        questions=first.questions,
        repeats=first.repeats,
    )
    found = _measure(benchmark, headlines)
    if found is None:
        return score, None
    measured, source = found
    low, high = benchmark.scale
    interval = measured.estimate().mapped(lambda end: min(max(end, low), high)).ci95
    return replace(score, ci95=interval, standard_error=measured.error, error_from=source), measured


def _measure(benchmark: Benchmark, headlines: Sequence[Headline]) -> tuple[Measured, ErrorSource] | None:
    """Two runs keep the error of one, since it may come from the questions, which they share."""
    values, least = [headline.value for headline in headlines], _LEAST_ERROR * benchmark.point
    if len(values) >= RUNS_FOR_A_SPREAD and (spread := across_runs(values)).error >= least:
        return spread, "runs"
    mean, questions = fmean(values), headlines[0].questions
    freedom = max(questions - 1, 1) if questions else math.inf
    stated = [headline.standard_error or 0 for headline in headlines]
    if min(stated) >= least:
        return Measured(mean, fmean(stated), freedom), "harness"
    return (Measured(mean, largest_error(mean, *benchmark.scale, questions), freedom), "bound") if questions else None


def _unfinished(every: Sequence[JobReading], min_coverage: float) -> Iterator[RunProblem]:
    lacking = [reading for reading in every if not reading.is_finished]
    if lacking:
        is_enough = len(lacking) < len(every) and len(every) - len(lacking) >= min_coverage * len(every)
        causes = some_of((reading.why_unfinished() for reading in lacking), 2, 240)
        message = f"{causes}; `nelcraft check` on a job's folder tells why"
        yield (warning if is_enough else RunProblem)("job-unfinished", message, str(lacking[0].job.folder))


def _mixed(readings: Sequence[JobReading], finished: int) -> Iterator[RunProblem]:
    if finished > len(readings):
        replays = counted(finished - len(readings), "job")
        yield warning("replayed-responses", f"left out as a copy or replay of another: {replays}; launch anew for more")
    differences = [text for other in readings[1:] for text in readings[0].differences(other).values()]
    if len(models := {reading.model for reading in readings} - {None}) > 1:
        differences.insert(0, f"the models are {some_of(sorted(map(str, models)))}")
    if differences:
        yield RunProblem("mixed-runs", f"its runs are no repeats of one another: {differences[0]}; name them apart")


def _of_headline(score: BenchmarkScore, benchmark: Benchmark | None) -> Iterator[RunProblem]:
    if not score.runs:
        return
    if benchmark is None:
        yield RunProblem("unknown-task", "nelcraft does not know its headline, so choose among its metrics yourself")
    elif score.value is None:
        message = f"results.yml has no single `{benchmark.metric}` for the whole data set, so its metrics are shown"
        yield RunProblem("no-headline", message)
    else:
        if score.ci95 is None:
            message = f"results.yml gives no error and no count; pool {RUNS_FOR_A_SPREAD} or more runs for an interval"
            yield warning("no-interval", message)
        answers, usual = score.runs * (score.repeats or benchmark.repeats), benchmark.runs * benchmark.repeats
        if answers < usual:
            message = f"each question was answered {counted(answers, 'time')}, where {usual} is usual; expect noise"
            yield warning("few-repeats", message)


def _of_responses(score: BenchmarkScore, readings: Sequence[JobReading]) -> Iterator[RunProblem]:
    if score.cut_off and score.cut_off >= _NOTABLE_SHARE:
        message = f"{score.cut_off:.1%} of the responses were cut off and scored so; say so, or raise max_new_tokens"
        yield warning("cut-off", message)
    counts = [reading.responses for reading in readings if reading.responses]
    refused = sum((Counter(each.refused) for each in counts), Counter())
    if refused and refused.total() >= _NOTABLE_SHARE * sum(each.answered for each in counts):
        message = (
            f"the server refused {counted(refused.total(), 'request')} (status {some_of(sorted(refused))}); "
            "those that no retry made good lower the score, so read logs/server-*.log"
        )
        yield warning("refused-requests", message)
