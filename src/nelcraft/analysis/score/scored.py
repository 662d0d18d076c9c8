"""One model's score on one benchmark, from one run or from several that are pooled."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Literal

from nelcraft.analysis.matching import choose_key, pool
from nelcraft.analysis.provenance import different_models, is_same_run
from nelcraft.analysis.score.estimates import estimate
from nelcraft.analysis.score.soundness import coverage_problems, cut_off_counts, soundness, unanswered
from nelcraft.base.wording import counted, some_of
from nelcraft.catalog.benchmarks import BENCHMARKS
from nelcraft.model.columns import NO_TASKS, Tasks
from nelcraft.model.problems import Doubt, RunProblem, plain, warning
from nelcraft.model.run import Metric, Run, Stated
from nelcraft.stats.difference import Measured, across_runs, largest_error
from nelcraft.stats.estimate import Estimate, Z

RUNS_FOR_A_SPREAD = 3
# As a share of the scale. No benchmark is that precise, so a smaller error comes from replays or another scale.
_LEAST_ERROR = 0.0005
# A few duplicates in a data set are not worth a warning.
_NOTABLY_FEWER = 0.95
_NO_ESTIMATE = Estimate()
_REHEARSAL = "this is a rehearsal with a scripted model and judge, so the result is not a real score"
# The spread between runs, the harness's own error, the largest that so many questions allow, or the samples.
ErrorSource = Literal["runs", "harness", "bound", "rollouts"]


@dataclass(frozen=True, kw_only=True)
class Scored:
    # Those that have results, with copies left out.
    runs: Sequence[Run]
    problems: list[RunProblem]
    metric: Metric | None = None
    # In the unit of the metric.
    estimate: Estimate = _NO_ESTIMATE
    # For a comparison with a side that cannot be paired.
    measured: Measured | None = None
    error_from: ErrorSource | None = None
    tasks: int | None = None
    repeats: int | None = None
    # For each task, its scored samples in all the runs.
    scored_tasks: Tasks = NO_TASKS
    # The problems that may have moved the score, for each run.
    doubts: Sequence[Doubt] = ()

    @property
    def has_samples(self) -> bool:
        return bool(self.runs) and all(run.has_samples for run in self.runs)

    @property
    def is_unanswered(self) -> bool:
        """Whether most responses of any run hold no answer."""
        return any(unanswered(run, self.estimate) for run in self.runs)

    def cut_off(self) -> tuple[float | None, int | None]:
        """The share of the responses that were cut off, and their number."""
        counts = [cut_off_counts(run) for run in self.runs]
        responses = sum(total for _, total in counts)
        return (sum(cut for cut, _ in counts) / responses, responses) if responses > 0 else (None, None)


def score_benchmark(every: Sequence[Run], min_coverage: float = 1.0) -> Scored:
    """`min_coverage` is the share of each run's samples, and of the runs, that must have finished."""
    usable = [run for run in every if run.has_samples or not run.unfinished]
    runs = [run for index, run in enumerate(usable) if not any(is_same_run(run, other) for other in usable[:index])]
    each = [_own_estimate(run) for run in runs]
    problems = [*_unfinished(every, min_coverage), *_of_pool(runs, len(usable))]
    for run, score in zip(runs, each, strict=True):
        if run.rehearsal:
            problems.append(warning("rehearsal", _REHEARSAL))
        problems += [*coverage_problems(run, min_coverage), *run.problems, *soundness(run, score)]
    doubts = [problem for problem in problems if isinstance(problem, Doubt)]
    if not all(run.has_samples for run in runs):
        # Eight jobs with one fault are one problem.
        problems = list({(problem.code, problem.severity): problem for problem in problems}.values())
    scored = Scored(runs=runs, problems=plain(problems), doubts=doubts)
    metrics = [run.metric for run in runs if run.metric]
    if not runs or len(metrics) < len(runs):
        return scored
    scored = replace(scored, metric=metrics[0])
    key = choose_key(runs, None) if scored.has_samples and len(runs) > 1 else None
    if scored.has_samples and (key or len(runs) == 1):
        tasks = pool(runs, key).scored().filled() if key else runs[0].scored_tasks
        score = estimate(metrics[0], tasks, tasks.weighting) if key else each[0]
        stated = _as_stated(runs[0], score)
        return replace(
            scored,
            problems=[*scored.problems, *_clustered(tasks)],
            estimate=score,
            measured=Measured(stated.value, stated.standard_error, len(tasks) - 1)
            if stated and stated.standard_error
            else None,
            error_from="rollouts" if score.ci95 else None,
            tasks=len(tasks),
            scored_tasks=tasks,
            repeats=int(runs[0].tasks.sizes.max(initial=0)) or None,
        )
    figures = [stated for run, score in zip(runs, each, strict=True) if (stated := _as_stated(run, score))]
    return _from_summaries(scored, metrics[0], figures) if len(figures) == len(runs) else scored


def _own_estimate(run: Run) -> Estimate:
    if run.metric and run.has_samples:
        return estimate(run.metric, run.scored_tasks, run.scored_tasks.weighting)
    if not (run.metric and run.stated):
        return Estimate()
    found = _measure(run.metric, [run.stated])
    return found[0].estimate() if found else Estimate(run.stated.value)


def _as_stated(run: Run, score: Estimate) -> Stated | None:
    if not run.has_samples or score.value is None:
        return None if run.has_samples else run.stated
    reach = max(score.value - score.ci95[0], score.ci95[1] - score.value) if score.ci95 else 0
    return Stated(score.value, reach / Z or None, len(run.scored_tasks))


def _from_summaries(scored: Scored, metric: Metric, figures: Sequence[Stated]) -> Scored:
    value = fmean(stated.value for stated in figures)
    scored = replace(scored, estimate=Estimate(value), tasks=figures[0].tasks, repeats=figures[0].repeats)
    if found := _measure(metric, figures):
        low, high = metric.scale or (-math.inf, math.inf)
        interval = found[0].estimate().mapped(lambda end: min(max(end, low), high)).ci95
        scored = replace(scored, estimate=Estimate(value, interval), measured=found[0], error_from=found[1])
    return replace(scored, problems=[*scored.problems, *_of_summaries(scored)])


def _measure(metric: Metric, figures: Sequence[Stated]) -> tuple[Measured, ErrorSource] | None:
    """Two runs keep the error of one, since it may come from the questions, which they share."""
    values = [stated.value for stated in figures]
    least = _LEAST_ERROR * metric.unit if metric.scale else 1e-12
    if len(values) >= RUNS_FOR_A_SPREAD and (spread := across_runs(values)).error >= least:
        return spread, "runs"
    mean, tasks = fmean(values), figures[0].tasks
    freedom = max(tasks - 1, 1) if tasks else math.inf
    bound = largest_error(mean, *metric.scale, tasks) if metric.scale and tasks and metric.from_samples else None
    errors = [_on_scale(stated.standard_error or 0, metric, bound) for stated in figures]
    if min(errors) >= least:
        return Measured(mean, fmean(errors), freedom), "harness"
    return (Measured(mean, bound, freedom), "bound") if bound else None


def _on_scale(error: float, metric: Metric, bound: float | None) -> float:
    """Some harnesses state a share beside a score out of 100. It shows as about a hundredth of the largest error."""
    if not error or not metric.scale:
        return error
    if metric.unit == 1:
        # Others state points beside a share, which shows as far more than the largest error.
        return error / 100 if error > (10 * bound if bound else 0.5) else error
    if bound is None:
        return error * metric.unit if error < 0.1 and metric.from_samples else error
    # Between these, a share and an error in points cannot be told from a slip, so the bound is used.
    return error if error >= bound / 30 else error * metric.unit if error >= bound / 300 else 0


def _clustered(tasks: Tasks) -> Iterator[RunProblem]:
    if (clusters := tasks.weighting.clusters) is not None and clusters.max() + 1 < _NOTABLY_FEWER * len(tasks):
        yield warning(
            "clustered-tasks",
            f"the interval counts these {len(tasks):,} tasks as {clusters.max() + 1:,}, because copies of a question, "
            "and questions about one passage, are not independent",
        )


def _unfinished(every: Sequence[Run], min_coverage: float) -> Iterator[RunProblem]:
    if lacking := [run for run in every if run.unfinished]:
        has_rows = any(run.scored for run in lacking)
        finished = len(every) - len(lacking)
        is_enough = (finished > 0 or has_rows) and finished >= min_coverage * len(every)
        causes = some_of((run.unfinished for run in lacking), 2, 240)
        message = f"{causes}; run `nelcraft check` on the job's folder to find out why"
        yield (warning if is_enough else RunProblem)("job-unfinished", message, str(lacking[0].job or lacking[0].path))


def _of_pool(runs: Sequence[Run], with_copies: int) -> Iterator[RunProblem]:
    if with_copies > len(runs):
        copies = counted(with_copies - len(runs), "job")
        message = f"ignored {copies} with the same results as another; for a real repeat, launch the config again"
        yield warning("replayed-responses", message)
    if len(runs) > 1 and (models := different_models(runs)):
        yield RunProblem(
            "mixed-runs",
            f"the pooled runs are of different models ({some_of(models)}); give each model's runs separately",
        )


def _of_summaries(scored: Scored) -> Iterator[RunProblem]:
    run = scored.runs[0]
    if scored.estimate.ci95 is None and not run.advice.get_plan:
        remedy = f"pool {RUNS_FOR_A_SPREAD} or more runs"
        if run.greedy:
            can_pair = run.metric and run.metric.from_samples and run.advice.get_samples
            remedy = can_pair or "choose a figure that is a mean over tasks with --metric"
        yield warning("no-interval", f"{run.path.name} gives no standard error; for an interval, {remedy}")
    known = BENCHMARKS.get(run.benchmark) if run.job and not run.greedy else None
    if known and (answers := len(scored.runs) * (scored.repeats or known.repeats)) < known.runs * known.repeats:
        usual = known.runs * known.repeats
        message = f"each question was answered {counted(answers, 'time')} instead of the usual {usual}"
        yield warning("few-repeats", f"{message}, so the score is noisier")
