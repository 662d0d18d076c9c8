"""One candidate against the baseline on several benchmarks: a verdict for each, and one for the whole."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from nelcraft.catalog.benchmarks import GDPVAL
from nelcraft.compare.difference import common_metric
from nelcraft.compare.pairing import Options, compare_sides, count_tasks, with_allowances
from nelcraft.compare.reading import Reading
from nelcraft.compare.results import REASONS, BenchmarkComparison, Comparison, SideSummary
from nelcraft.errors import NelcraftError
from nelcraft.model.problems import RunProblem, has_error, warning
from nelcraft.runs.locate import find_run
from nelcraft.runs.suite.jobs import Job, by_benchmark, is_suite, jobs_in
from nelcraft.runs.suite.reading import JobReading
from nelcraft.runs.suite.scores import Scored, labelled, score_benchmark
from nelcraft.stats.elo import normalized
from nelcraft.stats.estimate import Estimate
from nelcraft.stats.unpaired import welch_difference
from nelcraft.stats.verdict import Verdict, decide
from nelcraft.wording import some_of

SUITE = "suite"
# A loss that is shown stands, whatever became of the other benchmarks.
_WORST_FIRST: tuple[Verdict, ...] = ("FAIL", "INVALID", "INCONCLUSIVE", "PASS")
_LARGEST_SHARE = 0.1
_ELO_PER_POINT = 0.01 / (normalized(1) - normalized(0))
# A task without a headline cannot be judged, which is not the fault of its run.
_UNDECIDABLE = ("unknown-task", "no-headline")
_OF_PAIRED_TASKS = ("rehearsal", "key", "tasks", "sectors", "flips", "masked_tasks", "missing_tasks")

_Row = tuple[BenchmarkComparison, list[RunProblem]]


class Side:
    """The runs that stand for one model. `read_gym` reads those of Gym among them."""

    def __init__(self, runs: Sequence[str | Path], read_gym: Callable[[Sequence[str | Path]], list[Reading]]) -> None:
        self.runs = runs
        self._read_gym = read_gym
        self.jobs: list[Job] = []
        self.gym_runs: list[str | Path] = []
        for run in runs:
            jobs = jobs_in(run)
            self.jobs += jobs
            if is_suite(jobs):
                self.gym_runs += [job.folder for job in jobs if job.is_gym]
            else:
                find_run(run)  # What is no run at all is wrong usage, and no verdict.
                self.gym_runs.append(run)

    def read_gym(self) -> list[Reading]:
        return self._read_gym(self.gym_runs)

    def describe(self) -> SideSummary:
        first = Path(self.runs[0]).expanduser().absolute()
        models = (JobReading(job).model for job in self.jobs if not job.is_gym)
        return SideSummary(
            runs=tuple(map(str, self.runs)),
            folder=str(first if first.is_dir() else first.parent),
            mode="summary",
            model=some_of(filter(None, models)) or None,
            agent=None,
            gym=None,
        )


def margin_in_points(margin: float | None) -> float | None:
    """The benchmarks' scales differ, so 0.02 and 2 both mean two points in a hundred."""
    if margin is not None and _LARGEST_SHARE <= margin < 1:
        raise NelcraftError(
            f"--margin {margin:g} could be {margin:g} points or {margin * 100:g}, as these benchmarks' scales differ; "
            f"give {margin / 100:g} for the first, or {margin * 100:g} for the second"
        )
    return margin and (margin * 100 if margin < 1 else margin)


def compare_suites(baseline: Side, candidate: Side, options: Options) -> Comparison:
    points = margin_in_points(options.margin)
    before, after = by_benchmark(baseline.jobs), by_benchmark(candidate.jobs)
    rows = [_benchmark(name, before.get(name), after.get(name), points, options) for name in before | after]
    result = Comparison(candidate=candidate.describe(), metric=SUITE, tasks=count_tasks(0, (), 0, 0))
    if baseline.gym_runs or candidate.gym_runs:
        row, paired = _gdpval(baseline, candidate, points, options)
        rows.append(row)
        if paired:
            result = replace(result, **{name: getattr(paired, name) for name in _OF_PAIRED_TASKS})
    benchmarks = tuple(row for row, _ in rows)
    problems = [problem for row, found in rows for problem in labelled(row.name, found)]
    if unpaired := [row.name for row in benchmarks if not row.paired and row.delta.value is not None]:
        message = f"only summaries, so no pairing and a wider interval: {some_of(unpaired, 12)}"
        problems.insert(0, warning("summaries-only", message))
    verdicts = {row.verdict for row in benchmarks}
    undecided: Verdict | None = None if points is None else "INCONCLUSIVE"
    result = replace(
        result,
        verdict=next((verdict for verdict in _WORST_FIRST if verdict in verdicts), undecided),
        benchmarks=benchmarks,
        margin_points=points,
        allowed=tuple(reason for reason in REASONS if reason in options.allow and reason in {p.code for p in problems}),
        problems=tuple(problems),
    )
    only, *others = benchmarks
    if others:
        return result
    return replace(result, baseline_score=only.baseline, candidate_score=only.candidate, delta=only.delta)


def _one_sided(name: str, lacking: str, options: Options) -> _Row:
    """With --allow it gets no verdict, and the whole is judged by the rest."""
    option = "--pool" if lacking == "candidate" else "--pool-baseline"
    gap = RunProblem("unequal-coverage", f"the {lacking} has no job of it; run it, and add that run with {option}")
    problems = list(with_allowances([gap], options.allow))
    return BenchmarkComparison(name=name, verdict="INVALID" if has_error(problems) else None), problems


def _benchmark(
    name: str, baseline: list[Job] | None, candidate: list[Job] | None, points: float | None, options: Options
) -> _Row:
    if not baseline or not candidate:
        return _one_sided(name, "candidate" if baseline else "baseline", options)
    before, after = score_benchmark(baseline), score_benchmark(candidate)
    problems = list(with_allowances([*_between(before, after), *_of_sides(before, after)], options.allow))
    delta = Estimate()
    if before.measured and after.measured:
        delta = welch_difference(before.measured, after.measured)
    elif before.score.value is not None and after.score.value is not None:
        delta = Estimate(after.score.value - before.score.value)
    known = baseline[0].benchmark
    margin = None if points is None else points * (known.point if known else 1)
    row = BenchmarkComparison(
        name=name,
        verdict="INVALID" if has_error(problems) else None if margin is None else decide(delta, margin),
        metric=before.score.metric,
        scale=before.score.scale,
        margin=margin if known else None,
        baseline=Estimate(before.score.value, before.score.ci95),
        candidate=Estimate(after.score.value, after.score.ci95),
        delta=delta,
        runs=(before.score.runs, after.score.runs),
        cut_off=(before.score.cut_off, after.score.cut_off),
        metrics={
            key: (value, after.score.metrics[key])
            for key, value in before.score.metrics.items()
            if key in after.score.metrics
        },
    )
    return row, problems


def _between(before: Scored, after: Scored) -> Iterator[RunProblem]:
    if not before.readings or not after.readings:
        return
    for reason, difference in before.readings[0].differences(after.readings[0]).items():
        yield RunProblem(reason, f"{difference}; `nelcraft new suite --baseline` writes configs that agree")
    if any(ours.replays(theirs) for ours in before.readings for theirs in after.readings):
        yield warning("replayed-responses", "one job, or a copy of it, stands on both sides; check the runs' names")


def _of_sides(before: Scored, after: Scored) -> Iterator[RunProblem]:
    """What `score` says of each side, and once what it says of both."""
    said = [{(problem.code, problem.message): problem for problem in side.problems} for side in (before, after)]
    for key, problem in (said[0] | said[1]).items():
        side = "both sides" if key in said[0] and key in said[1] else "baseline" if key in said[0] else "candidate"
        if problem.code in _UNDECIDABLE:
            problem = replace(problem, severity="warning")
        elif problem.severity == "error" and problem.code not in ("mixed-runs", "off-scale"):
            problem = replace(problem, code="incomplete-run")
        yield from labelled(side, [problem])


def _gdpval(baseline: Side, candidate: Side, points: float | None, options: Options) -> tuple[_Row, Comparison | None]:
    if not baseline.gym_runs or not candidate.gym_runs:
        return _one_sided(GDPVAL, "candidate" if baseline.gym_runs else "baseline", options), None
    try:
        before, after = baseline.read_gym(), candidate.read_gym()
    except NelcraftError as error:
        return (BenchmarkComparison(name=GDPVAL, verdict="INVALID"), [RunProblem("unreadable-run", str(error))]), None
    is_elo = common_metric([*before, *after]) == "elo"
    margin = None if points is None else points * (_ELO_PER_POINT if is_elo else 0.01)
    paired = compare_sides(before, after, replace(options, margin=margin))
    row = BenchmarkComparison(
        name=GDPVAL,
        verdict=paired.verdict,
        metric=paired.metric,
        scale=None if is_elo else (0, 1),
        margin=margin,
        baseline=paired.baseline_score,
        candidate=paired.candidate_score,
        delta=paired.delta,
        paired=bool(paired.tasks.paired),
        runs=(len(before), len(after)),
    )
    return (row, list(paired.problems)), paired
