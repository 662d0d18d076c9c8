"""Whether a run covers its data set, what it lacks, and how far that could move its score."""

import math
from collections import Counter
from collections.abc import Iterator
from statistics import fmean

from nelcraft.model.problems import RunProblem, warning
from nelcraft.runs.accounting import Run, by_task
from nelcraft.runs.estimates import matchups, metric_of
from nelcraft.runs.rollouts import Status
from nelcraft.stats.elo import Matchup, elo, win_rate
from nelcraft.wording import counted, some_of

# `check` repeats these messages, less this sentence.
SEE_CHECK = "`nelcraft check` finds the root cause. "
_RESUME = "resume the run (`nel resume ID`, or the same `nelcraft launch --here` command)"


def coverage(run: Run) -> float | None:
    """The share of the data set's rollouts that were scored; in comparison mode, of its votes. None if unknown."""
    if not run.scored:
        return 0.0
    if run.planned is None or _cut_by_unknown_amount(run):
        return None
    of_plan = 1 - run.votes.lost / run.votes.planned if run.votes else len(run.scored) / run.planned
    return of_plan / _data_set_per_plan(run)


def _cut_by_unknown_amount(run: Run) -> bool:
    return run.tasks_left_out is None and run.job.limit is not None and run.job.limit <= len(run.rollouts)


def _data_set_per_plan(run: Run) -> float:
    return 1 + run.tasks_left_out / len(by_task(run.rollouts)) if run.tasks_left_out else 1


def coverage_problems(run: Run, min_coverage: float = 1) -> list[RunProblem]:
    """Why the run is not whole. Gaps that `min_coverage` allows are warnings; damaged files stay errors."""
    # A share such as 7/10 must meet 0.7, whatever the rounding.
    allowed = bool(run.scored) and (coverage(run) or 0) >= min_coverage - 1e-12
    gaps = [warning(gap.code, gap.message, gap.file, gap.line) if allowed else gap for gap in _gaps(run)]
    return [*gaps, *_damage(run)]


def _gaps(run: Run) -> Iterator[RunProblem]:
    counts = run.counts
    if not run.rollouts and run.stage is not None:
        yield RunProblem(
            "final-stage-missing", f"the run has not reached stage {run.stage}, which gives the score; {_RESUME}"
        )
        return
    if not run.rollouts and run.planned is None:
        yield RunProblem("no-rollouts", "the run has no rollouts; `nelcraft check` reads its logs for the cause")
        return
    of_all = f"of {run.planned or len(run.rollouts):,} {'' if run.stage is None else 'final-stage '}rollouts"
    if counts.failed:
        yield RunProblem(
            "failed-rollouts",
            f"{counts.failed:,} {of_all} failed {_which(run, 'failed')}. {SEE_CHECK}"
            f"If the config or a key must change, launch anew; otherwise {_RESUME}",
        )
    if counts.masked:
        yield RunProblem(
            "masked-rollouts",
            f"{counts.masked:,} {of_all} are masked {_which(run, 'masked')}. Gym takes them for done: "
            f"mend the cause, delete those rows and {_RESUME}",
        )
    if counts.missing:
        names = some_of(rollout.name for rollout in run.rollouts if rollout.status == "missing")
        yield RunProblem(
            "missing-rollouts",
            f"{counts.missing:,} {of_all} never arrived{f' ({names})' if names else ''}. Wait if the job is still "
            f"running; otherwise {_RESUME}",
        )
    yield from _lost_votes(run)
    yield from _beyond_the_plan(run)


def _which(run: Run, status: Status) -> str:
    lost = [rollout for rollout in run.rollouts if rollout.status == status]
    causes = Counter(rollout.cause or "no cause recorded" for rollout in lost)
    commonest, count = causes.most_common(1)[0]
    share = "" if count == len(lost) else f", {count:,} of them with"
    return f"({some_of(rollout.name for rollout in lost)}){share}: {commonest.rstrip('.')}"


def _lost_votes(run: Run) -> Iterator[RunProblem]:
    short = [rollout for rollout in run.scored if rollout.judgement and rollout.judgement.lacks_votes]
    if run.votes and short:
        errors = [error for judgement in run.judgements for error in judgement.vote_errors]
        cause = some_of(errors, 1, 200) if errors else "replies without a verdict"
        yield RunProblem(
            "lost-votes",
            f"only {run.votes.planned - run.votes.lost:,} of {run.votes.planned:,} votes were counted; "
            f"{counted(len(short), 'scored rollout')} lost some ({some_of(rollout.name for rollout in short)}): "
            f"{cause}. Mend the judge, then judge the deliverables again with strict_comparison_trials=true",
        )


def _beyond_the_plan(run: Run) -> Iterator[RunProblem]:
    full_run = "launch the full run into a new output folder, since resuming keeps this plan"
    if run.planned is None:
        yield RunProblem(
            "coverage-unknown",
            "coverage is unknown, as the run's plan (*_materialized_inputs.jsonl or *_multistage_state.jsonl) is not "
            "beside the rollouts. Copy it there, or accept the rows as they are with --min-coverage 0",
        )
    if run.tasks_left_out:
        tasks = len(by_task(run.rollouts))
        yield RunProblem(
            "partial-data-set",
            f"the run takes in {tasks:,} of the data set's {tasks + run.tasks_left_out:,} tasks, as a canary does. "
            + (f"For a score, {full_run}" if run.stage is None else "Its last stage must run, and on every task"),
        )
    elif _cut_by_unknown_amount(run):
        yield RunProblem("partial-data-set", f"the run was limited to {run.job.limit} tasks. For a score, {full_run}")


def _damage(run: Run) -> Iterator[RunProblem]:
    for line in run.broken_lines:
        where = f"{line.path.name}:{line.number}"
        if line.torn and line.path in (run.files.rollouts, run.files.failures):
            message = f"{where} is cut short, as when a job is killed or still writing; it does not count"
            yield warning("torn-line", message, str(line.path), line.number)
        else:
            message = f"{where} is broken ({line.reason}) and does not count; restore the line or delete it"
            yield RunProblem("broken-line", message, str(line.path), line.number)
    if run.unplanned:
        yield RunProblem(
            "unplanned-rows",
            f"left out: {counted(len(run.unplanned), 'row')} that the plan does not hold "
            f"({some_of(row.name for row in run.unplanned)}). Rows and plan come from different runs; "
            "give each run an output folder of its own",
            str(run.files.rollouts),
            run.unplanned[0].line,
        )
    if run.duplicates:
        yield warning(
            "duplicate-rows",
            f"left out: {counted(len(run.duplicates), 'duplicate row')}, as after a resume "
            f"({some_of(row.name for row in run.duplicates)}); the last scored row of each rollout counts",
            str(run.files.rollouts),
            run.duplicates[0].line,
        )


def open_range(run: Run) -> tuple[float, float] | None:
    """The score, were all that is lacking to go worst or best. None if nothing lacks or nothing bounds it."""
    share = coverage(run)
    if not share or share >= 1:
        return None
    if run.votes:
        return _open_votes(run, round((run.votes.planned - run.votes.lost) * (1 / share - 1)))
    if not all(0 <= rollout.reward <= 1 for rollout in run.scored):
        return None
    tasks = by_task(run.rollouts).values()
    named = len(run.rollouts) / (run.planned or 1) / _data_set_per_plan(run)
    earned = named * fmean(math.fsum(rollout.reward for rollout in task) / len(task) for task in tasks)
    settled = named * fmean(sum(rollout.status == "scored" for rollout in task) / len(task) for task in tasks)
    return earned, earned + 1 - settled


def _open_votes(run: Run, lacking: int) -> tuple[float, float] | None:
    cast = matchups(run.scored)
    # Nothing lowers a rating more than losing to the weakest reference, or lifts it more than beating the best.
    extremes = Matchup(min(run.anchors.values()), 0, lacking, 0), Matchup(max(run.anchors.values()), lacking, 0, 0)
    low, high = ((elo if metric_of(run) == "elo" else win_rate)([[*cast, extreme]]).value for extreme in extremes)
    return None if low is None or high is None else (low, high)
