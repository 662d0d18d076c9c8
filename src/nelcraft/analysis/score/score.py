"""The `score` command: the runs at a path, each benchmark's score, and whether they may be reported."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from nelcraft.analysis.behaviour import Behaviour, behaviour_of
from nelcraft.analysis.matching import by_benchmark, counted_in, require_metric
from nelcraft.analysis.provenance import differences
from nelcraft.analysis.score.estimates import Breakdown, break_down, posterior, require_fields
from nelcraft.analysis.score.scored import ErrorSource, Scored, score_benchmark
from nelcraft.analysis.score.soundness import coverage, open_range
from nelcraft.base.documents import Document
from nelcraft.base.errors import NelcraftError
from nelcraft.model.margin import ELO_PER_POINT, Margin
from nelcraft.model.problems import Doubt, RunProblem, has_error, labelled
from nelcraft.model.run import Mode, RolloutCounts, Run, VoteCounts
from nelcraft.readers import ReadOptions
from nelcraft.readers.search import read_runs
from nelcraft.stats.difference import Difference
from nelcraft.stats.elo import lead_at, normalized
from nelcraft.stats.estimate import Estimate
from nelcraft.stats.rewards import Posterior
from nelcraft.stats.verdict import Evidence, Rule, Verdict, decide

SUITE = "suite"


@dataclass(frozen=True)
class Score:
    """The headline: mean_reward, normalized_elo, win_rate for a head-to-head run, or the benchmark's own figure."""

    name: str
    value: float | None
    ci95: tuple[float, float] | None = None
    # Where the score would end if every missing sample got the lowest, or the highest, score.
    open_range: tuple[float, float] | None = None


@dataclass(frozen=True, kw_only=True)
class BenchmarkScore:
    """Without a known headline, `metric` and `value` are null and `metrics` has all that the job wrote."""

    name: str
    jobs: tuple[str, ...]
    reportable: bool = False
    metric: str | None = None
    scale: tuple[int, int] | None = None
    lower_is_better: bool = False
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
    # The other figures that --metric can choose.
    other_metrics: tuple[str, ...] = ()
    # The group whose row includes this one's tasks.
    part_of: str | None = None
    behaviour: Behaviour | None = None


@dataclass(frozen=True, kw_only=True)
class ScoreResult(Document):
    """A score that is not `reportable` is provisional, and the errors among `problems` say why."""

    run: str
    mode: Mode | Literal["summary"]
    reportable: bool
    rehearsal: bool
    head_to_head: bool = False
    score: Score
    # The other figures that --metric can choose.
    other_metrics: tuple[str, ...] = ()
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
    behaviour: Behaviour | None = None
    breakdowns: tuple[Breakdown, ...] = ()
    # For several benchmarks, or a job of the suite. With several, `score` has no value, as their scales differ.
    benchmarks: tuple[BenchmarkScore, ...] = ()
    problems: tuple[RunProblem, ...] = ()


def score(
    run: str | Path,
    *,
    agent: str | None = None,
    min_coverage: float = 1.0,
    by: Sequence[str] = (),
    margin: float | str | None = None,
    bayes_at_n: bool = False,
    metric: str | None = None,
    key: str | None = None,
) -> ScoreResult:
    """Score a run from its samples, or from its summaries when it has none.

    `run` is a file of results, or a folder above one. The result is reportable when at least the share
    `min_coverage` of the data set was scored. `margin`, in Elo points, asks for a verdict on a head-to-head run.
    `metric` chooses among a run's figures, and `key` names the column that identifies a table's tasks.
    """
    if not 0 <= min_coverage <= 1:
        raise NelcraftError("--min-coverage is a share from 0 to 1, such as 0.95")
    limit = None if margin is None else Margin.parse(margin).in_elo()
    options = ReadOptions(agent=agent, metric=metric, key=key, pairing=False)
    runs = read_runs(run, options)
    if max(Counter(each.benchmark for each in runs if each.has_samples).values(), default=0) > 1:
        runs = read_runs(run, replace(options, pairing=True))
    require_results(runs)
    require_metric(runs, metric)
    result = score_runs(runs, min_coverage)
    if by or bayes_at_n:
        result = _with_details(result, runs, by, bayes_at_n)
    return result if limit is None else _with_verdict(result, runs, limit)


def require_results(runs: Sequence[Run]) -> None:
    """A path with nothing to score is wrong usage, unless it is known to be a job of the suite."""
    if len(runs) == 1 and runs[0].unfinished and not (runs[0].has_samples or runs[0].job):
        raise NelcraftError(f"{runs[0].unfinished}; run `nelcraft check` to see how the job is doing")


def is_table(benchmarks: int, runs: Sequence[Run]) -> bool:
    """Whether a result has a row for each benchmark."""
    return benchmarks > 1 or any(run.job for run in runs)


def score_runs(runs: Sequence[Run], min_coverage: float = 1.0) -> ScoreResult:
    grouped = {name: some for name, (some,) in by_benchmark(runs).items()}
    scores = {name: score_benchmark(some, min_coverage) for name, some in grouped.items()}
    problems = {name: [*scored.problems, *_mixed_setups(scored.runs)] for name, scored in scores.items()}
    (name, first), *others = scores.items()
    whole = Path(runs[0].given or runs[0].path).expanduser().absolute()
    result = ScoreResult(
        run=str(whole),
        mode="summary",
        reportable=not any(map(has_error, problems.values())),
        rehearsal=any(run.rehearsal for run in runs),
        score=Score(SUITE, None),
    )
    if not others:
        result = _with_score(result, first)
    if not is_table(len(scores), runs):
        return replace(result, run=str(runs[0].path if len(runs) == 1 else whole), problems=tuple(problems[name]))
    groups = counted_in({name: some[0].members for name, some in grouped.items()})
    return replace(
        result,
        benchmarks=tuple(_row(name, grouped[name], scores[name], problems[name], groups[name]) for name in scores),
        problems=labelled(
            {name: found for name, found in problems.items() if groups[name] == name or has_error(found)}
        ),
    )


def _mixed_setups(runs: Sequence[Run]) -> Iterator[RunProblem]:
    found = (each for other in runs[1:] for kind, each in differences(runs[0], other) if kind != "server")
    if first := next(found, None):
        message = f"{first.name} is {first.baseline} in one run and {first.candidate} in another; score each separately"
        yield RunProblem("mixed-runs", f"its runs are not repeats of one another: {message}")


def _headline(scored: Scored) -> Score:
    if scored.metric is None:
        return Score("unknown", None)
    bounds = open_range(scored.runs[0], scored.metric) if len(scored.runs) == 1 else None
    if scored.metric.kind != "elo":
        return Score(scored.metric.name, scored.estimate.value, scored.estimate.ci95, bounds)
    shown = scored.estimate.mapped(normalized)
    return Score("normalized_elo", shown.value, shown.ci95, bounds and (normalized(bounds[0]), normalized(bounds[1])))


def _with_score(result: ScoreResult, scored: Scored) -> ScoreResult:
    kind = scored.metric and scored.metric.kind
    result = replace(
        result,
        score=_headline(scored),
        other_metrics=other_metrics(scored),
        head_to_head=kind == "win_rate",
        elo=scored.estimate if kind == "elo" else None,
        elo_difference=scored.estimate.mapped(lead_at) if kind == "win_rate" else None,
        tasks=scored.tasks,
        behaviour=behaviour_of(scored.scored_tasks),
        agent=scored.runs[0].agent if scored.runs else None,
    )
    if not scored.has_samples:
        return result
    run, *pooled = scored.runs
    result = replace(result, mode=run.mode, final_stage=run.stage)
    return result if pooled else replace(result, coverage=coverage(run), rollouts=run.counts, votes=run.votes)


def other_metrics(scored: Scored) -> tuple[str, ...]:
    return tuple(name for name in scored.runs[0].metrics if name != scored.metric.name) if scored.metric else ()


def _row(
    name: str, runs: Sequence[Run], scored: Scored, problems: list[RunProblem], group: str | None
) -> BenchmarkScore:
    metric, headline = scored.metric, _headline(scored)
    cut_off, responses = scored.cut_off()
    is_rating = metric is not None and metric.kind != "mean"
    return BenchmarkScore(
        name=name,
        jobs=tuple(str(run.job or run.folder or run.path.parent) for run in runs),
        reportable=not has_error(problems),
        metric=headline.name if metric else None,
        scale=(0, 1) if is_rating else metric.scale if metric else None,
        lower_is_better=bool(metric and metric.lower_is_better),
        value=headline.value,
        ci95=headline.ci95,
        standard_error=scored.measured.error if scored.measured and not is_rating else None,
        error_from=scored.error_from,
        questions=scored.tasks,
        repeats=scored.repeats,
        runs=len(scored.runs),
        responses=responses,
        cut_off=cut_off,
        metrics=dict(scored.runs[0].figures) if scored.runs and not metric else {},
        other_metrics=other_metrics(scored),
        part_of=None if group == name else group,
        behaviour=behaviour_of(scored.scored_tasks),
    )


def _with_details(result: ScoreResult, runs: Sequence[Run], by: Sequence[str], bayes_at_n: bool) -> ScoreResult:
    """A group stands for its members."""
    members = {member for run in runs for member in run.members}
    tops = [run for run in runs if run.benchmark not in members]
    given, is_pooled = tops[0].given, len(by_benchmark(tops)) < len(tops)
    if is_pooled or (bayes_at_n and len(tops) > 1):
        option = "--bayes-at-n is for one run" if bayes_at_n else "--by is for one run of each benchmark"
        raise NelcraftError(f"{option}, and {given} has several; name the files of one")
    measured = [(run, run.metric) for run in tops if run.has_samples and run.metric]
    if not measured:
        raise NelcraftError(f"--by and --bayes-at-n need the samples, and {given} has only summaries")
    breakdowns = tuple(
        replace(break_down(run, metric, field), benchmark=run.benchmark if len(tops) > 1 else None)
        for run, metric in measured
        for field in dict.fromkeys(by)
    )
    if any(run.scored for run in tops):
        require_fields(by, {each.by for each in breakdowns if each.groups}, tops)
    result = replace(result, breakdowns=breakdowns)
    if not bayes_at_n:
        return result
    bayes, refusals = posterior(tops[0])
    return replace(result, bayes=bayes, problems=(*refusals, *result.problems))


def _with_verdict(result: ScoreResult, runs: Sequence[Run], margin: Margin) -> ScoreResult:
    if result.elo_difference is None:
        raise NelcraftError(
            "--margin needs a head-to-head run (`nelcraft new --against`); for two runs, use `nelcraft compare`"
        )
    lead = result.elo_difference.mapped(lambda elo: elo / ELO_PER_POINT / 100)
    ends = lead.ci95
    gain = Difference(lead.value, (lambda _tail: ends) if ends else None)
    flattery = sum(problem.may_raise for run in runs for problem in run.problems if isinstance(problem, Doubt))
    evidence = Evidence(gain=gain, cautious_gain=gain.lowered(flattery / len(runs)), is_invalid=not result.reportable)
    verdict = decide([evidence], Rule(margin.share())).overall.verdict
    return replace(result, margin=round(margin.share() * 100 * ELO_PER_POINT, 9), verdict=verdict)
