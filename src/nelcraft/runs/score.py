"""A run's score, its interval, and whether it may be reported."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from nelcraft.catalog.benchmarks import GDPVAL
from nelcraft.documents import Document
from nelcraft.errors import NelcraftError
from nelcraft.model.problems import RunProblem, has_error, warning
from nelcraft.runs.accounting import Mode, RolloutCounts, Run, VoteCounts, read_run
from nelcraft.runs.cautions import cautions, rehearsal_notice
from nelcraft.runs.coverage import coverage, coverage_problems, open_range
from nelcraft.runs.estimates import Breakdown, Dimension, break_down, estimate, metric_of
from nelcraft.runs.job import read_job
from nelcraft.runs.locate import RunFiles, find_run
from nelcraft.runs.suite.jobs import Job, by_benchmark, is_suite, jobs_in
from nelcraft.runs.suite.scores import BenchmarkScore, Scored, labelled, score_benchmark
from nelcraft.runs.summaries import ELO, disagreements, headline
from nelcraft.runs.trials import posterior
from nelcraft.stats.bayes import Posterior
from nelcraft.stats.elo import lead_at, normalized
from nelcraft.stats.estimate import Estimate
from nelcraft.stats.verdict import Verdict, decide


@dataclass(frozen=True)
class Score:
    """The headline: mean_reward, normalized_elo or, head to head, win_rate."""

    name: str
    value: float | None
    ci95: tuple[float, float] | None = None
    # Where the score could end up, were all that the run lacks to go worst or best.
    open_range: tuple[float, float] | None = None


@dataclass(frozen=True, kw_only=True)
class ScoreResult(Document):
    """A score that is not `reportable` is provisional, and the errors among `problems` say why."""

    run: str
    mode: Mode | Literal["summary"]
    reportable: bool
    rehearsal: bool
    head_to_head: bool = False
    score: Score
    elo: Estimate | None = None
    elo_difference: Estimate | None = None
    margin: float | None = None
    verdict: Verdict | None = None
    bayes: Posterior | None = None
    agent: str | None = None
    final_stage: int | None = None
    tasks: int | None = None
    coverage: float | None = None
    rollouts: RolloutCounts | None = None
    votes: VoteCounts | None = None
    breakdowns: tuple[Breakdown, ...] = ()
    # For the benchmarks beside GDPVal. With several, `score` has no value, as they have no common scale.
    benchmarks: tuple[BenchmarkScore, ...] = ()
    problems: tuple[RunProblem, ...] = ()


def score(
    run: str | Path,
    *,
    agent: str | None = None,
    min_coverage: float = 1.0,
    by: Sequence[Dimension] = (),
    margin: float | None = None,
    bayes_at_n: bool = False,
) -> ScoreResult:
    """Score a run from its rows, or from its summaries when it has no rows.

    `run` is a rollouts file, a summary, or a job or invocation folder. The result is reportable when the
    share `min_coverage` of the data set was scored. `margin`, in Elo points, asks for a verdict on a
    head-to-head run.
    """
    if not 0 <= min_coverage <= 1:
        raise NelcraftError("--min-coverage is a share from 0 to 1, such as 0.95")
    check_margin(margin)
    if is_suite(jobs := jobs_in(run)):
        if by or bayes_at_n or margin is not None:
            raise NelcraftError(
                "--by, --bayes-at-n and --margin are for one Gym job; for a verdict, `nelcraft compare`"
            )
        return _score_suite(run, jobs, agent, min_coverage)
    files = find_run(run)
    if files.has_rows:
        rows = read_run(files, agent)
        result = score_rows(rows, min_coverage)
        result = replace(result, breakdowns=tuple(break_down(rows, dimension) for dimension in dict.fromkeys(by)))
        if bayes_at_n:
            bayes, refusals = posterior(rows)
            result = replace(result, bayes=bayes, problems=(*refusals, *result.problems))
    else:
        result = score_summary(files, agent, min_coverage)
        if by or bayes_at_n:
            raise NelcraftError(f"--by and --bayes-at-n need the rollouts, and {files.root} has only summaries")
    return result if margin is None else _with_verdict(result, margin)


def check_margin(margin: float | None) -> None:
    if margin is not None and not 0 <= margin < math.inf:
        raise NelcraftError("--margin is the largest loss to accept, as a positive number such as 0.02")


def score_rows(run: Run, min_coverage: float = 1.0) -> ScoreResult:
    metric = metric_of(run)
    found = estimate(metric, run.scored_tasks)
    bounds = open_range(run)
    if metric == "elo":
        shown = found.mapped(normalized)
        top = Score(
            "normalized_elo", shown.value, shown.ci95, bounds and (normalized(bounds[0]), normalized(bounds[1]))
        )
    else:
        top = Score(metric, found.value, found.ci95, bounds)
    problems = [
        *rehearsal_notice(run.files),
        *coverage_problems(run, min_coverage),
        *cautions(run),
        *disagreements(run, found.value),
    ]
    return ScoreResult(
        run=str(run.files.rollouts or run.files.root),
        mode=run.mode,
        reportable=not has_error(problems),
        rehearsal=run.files.is_rehearsal,
        head_to_head=run.head_to_head,
        score=top,
        elo=found if metric == "elo" else None,
        elo_difference=found.mapped(lead_at) if metric == "win_rate" else None,
        agent=run.agent,
        final_stage=run.stage,
        tasks=len(run.scored_tasks),
        coverage=coverage(run),
        rollouts=run.counts,
        votes=run.votes,
        problems=tuple(problems),
    )


def score_summary(files: RunFiles, agent: str | None, min_coverage: float = 1.0) -> ScoreResult:
    head_to_head = bool(read_job(files).head_to_head)
    summary, name, value = headline(files, agent, head_to_head=head_to_head)
    unknown = (warning if min_coverage == 0 else RunProblem)(
        "coverage-unknown",
        f"coverage is unknown and there is no interval, as {summary.path.name} is only a summary. Name the job "
        "folder with its rollouts, or accept the figure as it is with --min-coverage 0",
    )
    return ScoreResult(
        run=str(summary.path),
        mode="summary",
        reportable=not has_error([unknown]),
        rehearsal=files.is_rehearsal,
        head_to_head=head_to_head,
        score=Score(name, value),
        elo=Estimate(summary.metrics[ELO]) if ELO in summary.metrics and not head_to_head else None,
        elo_difference=Estimate(lead_at(value)) if head_to_head else None,
        agent=agent,
        problems=(*rehearsal_notice(files), unknown),
    )


def _score_suite(run: str | Path, jobs: Sequence[Job], agent: str | None, min_coverage: float) -> ScoreResult:
    if len(jobs) == 1 and isinstance(jobs[0].document, NelcraftError):
        raise jobs[0].document
    scored = [score_benchmark(runs, min_coverage) for runs in by_benchmark(jobs).values()]
    scored += [_gym_job(job, agent, min_coverage) for job in jobs if job.is_gym]
    only, *others = benchmarks = tuple(each.score for each in scored)
    return ScoreResult(
        run=str(Path(run).expanduser().absolute()),
        mode="summary",
        reportable=all(benchmark.reportable for benchmark in benchmarks),
        rehearsal=any(job.files.is_rehearsal for job in jobs),
        score=Score("suite", None) if others else Score(only.metric or "unknown", only.value, only.ci95),
        tasks=None if others else only.questions,
        benchmarks=benchmarks,
        problems=tuple(problem for each in scored for problem in labelled(each.score.name, each.problems)),
    )


def _gym_job(job: Job, agent: str | None, min_coverage: float) -> Scored:
    """Its line among the other benchmarks."""
    line = BenchmarkScore(name=GDPVAL, jobs=(str(job.folder),))
    try:
        result = score(job.folder, agent=agent, min_coverage=min_coverage)
    except NelcraftError as error:
        return Scored(line, [RunProblem("job-unfinished", str(error))])
    line = replace(
        line,
        name=job.name if result.mode == "reward" else GDPVAL,
        reportable=result.reportable,
        metric=result.score.name,
        scale=(0, 1),
        value=result.score.value,
        ci95=result.score.ci95,
        error_from="rollouts" if result.score.ci95 else None,
        questions=result.tasks,
        runs=1,
    )
    return Scored(line, list(result.problems))


def _with_verdict(result: ScoreResult, margin: float) -> ScoreResult:
    if result.elo_difference is None:
        raise NelcraftError(
            "--margin needs a head-to-head run (`nelcraft new --against`); for two runs, use `nelcraft compare`"
        )
    return replace(
        result, margin=margin, verdict=decide(result.elo_difference, margin) if result.reportable else "INVALID"
    )
