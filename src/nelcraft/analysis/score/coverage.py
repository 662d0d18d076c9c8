"""Whether a run covers its data set, what it lacks, and how far that could move its score."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from nelcraft.base.wording import counted, excerpt, some_of
from nelcraft.model.columns import Samples
from nelcraft.model.problems import RunProblem, has_error, warning
from nelcraft.model.run import Metric, Run
from nelcraft.model.sample import anchors_of, matchups
from nelcraft.readers.nested_errors import hides_cause
from nelcraft.stats.elo import Matchup, elo, win_rate

PARTIAL = "partial-data-set"
OR_ACCEPT = ", or accept it as it is with --min-coverage 0"


def coverage(run: Run) -> float | None:
    """The share of the data set's samples that were scored; in comparison mode, of its votes. None if unknown."""
    if not run.scored:
        return 0.0 if run.has_samples else None
    if run.planned is None or (run.limit and run.tasks_left_out is None):
        return None
    of_plan = 1 - run.votes.lost / run.votes.planned if run.votes else len(run.scored) / max(run.planned, 1)
    return min(of_plan, 1) / _data_set_per_plan(run)


def is_canary(run: Run) -> bool:
    return bool(run.limit or run.tasks_left_out)


def _data_set_per_plan(run: Run) -> float:
    return 1 + run.tasks_left_out / len(run.tasks) if run.tasks_left_out else 1


def coverage_problems(run: Run, min_coverage: float = 1) -> list[RunProblem]:
    """Why the run is not complete. Gaps that `min_coverage` allows are warnings."""
    has_a_score = bool(run.scored if run.has_samples else run.stated or run.figures)
    # A share such as 7/10 must meet 0.7, whatever the rounding.
    allowed = has_a_score and (coverage(run) or 0) >= min_coverage - 1e-12
    gaps = [replace(gap, severity="warning") if allowed else gap for gap in _gaps(run)]
    return [*gaps, *_errors_scored_as_zero(run)]


def _gaps(run: Run) -> Iterator[RunProblem]:
    counts, resume = run.counts, run.advice.resume
    if not run.samples and run.stage is not None:
        yield RunProblem(
            "final-stage-missing", f"the run has not reached stage {run.stage}, which gives the score; {resume}"
        )
        return
    if not run.has_samples and not run.stated and not run.figures and not has_error(run.problems):
        yield RunProblem("no-rollouts", "the run has no rollouts; run `nelcraft check` to find the cause")
        return
    of_all = f"of {run.planned or len(run.samples):,} {'' if run.stage is None else 'final-stage '}rollouts"
    if counts.failed:
        failed = _with_status(run, "failed")
        yield RunProblem(
            "failed-rollouts",
            f"{counts.failed:,} {of_all} failed {_which(failed)}. "
            f"If the config or a key must change, launch a new run; otherwise {resume}",
        )
    if counts.masked:
        masked = _with_status(run, "masked")
        yield RunProblem(
            "masked-rollouts",
            f"{counts.masked:,} {of_all} have no score {_which(masked)}. "
            "Resuming does not retry them, so fix the cause and launch a new run",
        )
    if counts.missing:
        names = _with_status(run, "missing").listed()
        yield RunProblem(
            "missing-rollouts",
            f"{counts.missing:,} {of_all} are missing{f' ({names})' if names else ''}. Wait if the job is still "
            f"running; otherwise {resume}",
        )
    yield from _lost_votes(run)
    yield from _beyond_the_plan(run)


def _with_status(run: Run, status: str) -> Samples:
    return run.columns.where(run.columns.have("status", status))


def _which(lost: Samples) -> str:
    causes = Counter(sample.cause or "no cause recorded" for sample in lost)
    commonest, count = min(causes.most_common(), key=lambda found: hides_cause(found[0]))
    share = "" if count == len(lost) else f", {count:,} of them with"
    return f"({lost.listed()}){share}: {excerpt(commonest).rstrip('.')}"


def _errors_scored_as_zero(run: Run) -> Iterator[RunProblem]:
    if errors := run.scored.where(run.scored.recorded("cause")):
        message = f"{counted(len(errors), 'rollout')} ended in an error, which the harness scored {_which(errors)}"
        yield RunProblem("failed-rollouts", f"{message}. Fix the cause and {run.advice.resume}")


def _lost_votes(run: Run) -> Iterator[RunProblem]:
    if run.votes and (short := [each for each in run.scored if each.judgement and each.judgement.lacks_votes]):
        errors = [error for judgement in run.judgements for error in judgement.vote_errors]
        cause = some_of(errors, 1, 200) if errors else "replies without a verdict"
        yield RunProblem(
            "lost-votes",
            f"only {run.votes.planned - run.votes.lost:,} of {run.votes.planned:,} votes were counted; "
            f"{counted(len(short), 'scored rollout')} lost some ({some_of(sample.name for sample in short)}): "
            f"{cause}. Fix the judge, then judge the deliverables again with strict_comparison_trials=true",
        )


def _beyond_the_plan(run: Run) -> Iterator[RunProblem]:
    full_run = "launch the full run into a new output folder"
    if run.planned is None and run.advice.get_plan and run.has_samples:
        yield RunProblem(
            "coverage-unknown",
            f"the run's plan (its list of tasks) is missing, so it may be incomplete; {run.advice.get_plan}{OR_ACCEPT}",
        )
    elif run.advice.get_plan and not run.has_samples:
        message = (
            f"{run.path.name} is only a summary, so the run may be incomplete; {run.advice.get_samples}{OR_ACCEPT}"
        )
        yield RunProblem("coverage-unknown", message)
    elif run.planned is None and run.has_samples:
        yield warning("coverage-unknown", f"{run.path.name} does not list the planned tasks, so some may be missing")
    if run.tasks_left_out and run.tasks:
        covered = f"{len(run.tasks):,} of the data set's {len(run.tasks) + run.tasks_left_out:,} tasks"
        step = f"For a score that can be reported, {full_run}"
        if run.stage is not None:
            step = "Its last stage must cover every task"
        yield RunProblem(PARTIAL, f"the run covers {covered}. {step}")
    elif run.limit:
        yield RunProblem(PARTIAL, f"the run has only part of the data set ({run.limit}); {full_run}")


def open_range(run: Run, metric: Metric) -> tuple[float, float] | None:
    """The score if all that is missing got the lowest, or the highest. None if nothing is missing or bounds it."""
    share = coverage(run)
    if not share or share >= 1:
        return None
    if run.votes:
        return _open_votes(run, metric, round((run.votes.planned - run.votes.lost) * (1 / share - 1)))
    # The weights of missing samples are not known.
    if metric.scale is None or not run.scored_tasks.weighting.is_equal:
        return None
    tasks = run.tasks
    each_task = len(run.samples) / (run.planned or 1) / _data_set_per_plan(run) / len(tasks)
    earned = each_task * float(tasks.means(tasks.samples.column("score")).sum())
    open_share = 1 - each_task * float(tasks.means(tasks.samples.have("status", "scored")).sum())
    low, high = metric.scale
    return earned * high + open_share * low, (earned + open_share) * high


def _open_votes(run: Run, metric: Metric, lacking: int) -> tuple[float, float] | None:
    cast, anchors = matchups(run.scored), anchors_of(run.scored).values()
    # Nothing lowers a rating more than losing to the weakest reference, or lifts it more than beating the best.
    extremes = Matchup(min(anchors), 0, lacking, 0), Matchup(max(anchors), lacking, 0, 0)
    low, high = ((elo if metric.kind == "elo" else win_rate)([[*cast, extreme]]).value for extreme in extremes)
    return None if low is None or high is None else (low, high)
