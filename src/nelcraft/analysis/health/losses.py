"""Whether a job loses rollouts, and whether that is grave."""

import re

from nelcraft.analysis.health.case import Case
from nelcraft.analysis.health.evidence import scored_rows
from nelcraft.analysis.health.secrets import without_secrets
from nelcraft.analysis.health.state import ENDED
from nelcraft.documents import Problem
from nelcraft.harnesses.launcher.logs import Event
from nelcraft.harnesses.launcher.signatures.kinds import Mark

# While a job runs, a few lost rows are no reason to stop it: a resume makes them good.
_TOLERATED_SHARE = 0.1
# Gym tries twice a second, and a rate limit may rightly last a minute or two.
_TOO_MANY = {"try": 300, "retry": 60}
_TRIES = re.compile(r"\b(try|retry)=(\d+)")
_LOST = ("failed-rollouts", "lost-votes")
_NOT_ARRIVED = ("missing-rollouts", "final-stage-missing", "no-rollouts")


def is_whole(case: Case) -> bool:
    """Every planned rollout is in, with all its votes: whatever went wrong on the way was made good."""
    run = case.run
    if not run.has_samples:
        return case.job.results.is_file() or run.stated is not None
    # Only the end shows that no stage, and no row of an unknown plan, is still to come.
    is_over = case.standing.state in ENDED or bool(case.logs.marked(Mark.GYM_FINISHED))
    is_planned = run.planned is not None and run.stage is None
    return (is_over or is_planned) and not any(code in case.gaps for code in _LOST + _NOT_ARRIVED)


def lost_rollouts(case: Case) -> int:
    """How many failed or lost votes. Until it ends, a resumed job answers only for the failures that it logged."""
    run = case.run
    logged = {event.match["task"] for event in case.logs.events if "task" in event.match.groupdict()} - {None}
    if case.standing.state not in ENDED and case.logs.resumed:
        return len(logged - {row.name for row in run.scored})
    short = sum(row.judgement.lacks_votes for row in scored_rows(run) if row.judgement)
    # A multistage run saves nothing before the end of a stage.
    unsaved = len(logged - {row.name for row in scored_rows(run)})
    return max(run.counts.failed, unsaved) + short


def is_harmed(case: Case) -> bool:
    """Whether the losses are past what a healthy job has."""
    if case.standing.state in ("finished", "failed"):
        return not is_whole(case)
    if case.standing.state not in ("running", "unknown"):
        return False
    lost = lost_rollouts(case)
    all_arrived = case.run.counts.missing == 0
    is_grave = all_arrived or lost > _TOLERATED_SHARE * (lost + len(scored_rows(case.run)))
    return bool(lost and is_grave) or any(_has_lasted(event) for event in current_waits(case))


def current_waits(case: Case) -> list[Event]:
    """Retries that still go on. Gym tries a dead endpoint for long or for ever, and meanwhile no row fails."""
    last_row = case.run.path.stat().st_mtime if scored_rows(case.run) else 0
    last_words = {event.server: event for event in case.logs.events}
    # The client log repeats a server's lines, but only the server's own log tells when it last wrote.
    last_words |= {event.server: event for event in case.logs.events if event.path.stem == event.server}
    return [
        event
        for event in last_words.values()
        if event.source in ("judge", "policy")
        and _TRIES.search(event.match.string)
        and event.path.stat().st_mtime >= last_row
    ]


def _has_lasted(event: Event) -> bool:
    return any(int(count) >= _TOO_MANY[kind] for kind, count in _TRIES.findall(event.match.string))


def losses_in_rows(case: Case) -> list[Problem]:
    """For when the logs do not say why."""
    run = case.run
    codes = _LOST + _NOT_ARRIVED if case.standing.state in ENDED else _LOST
    gap = next((case.gaps[code] for code in codes if code in case.gaps), None)
    if gap is None:
        return []
    if gap.code == "no-rollouts":
        return [case.at_end_of_log(gap.code, "the job ended without a rollout or a result; its log ends: {ending}")]
    message = without_secrets(gap.message, case.secrets)
    if gap.code == "failed-rollouts":
        row = next(row for row in run.samples if row.status == "failed" or (row.status == "scored" and row.cause))
        # An older Gym keeps failed rows among the others.
        path = run.failures_path if run.failures else run.path
        return [Problem(gap.code, message, str(path), row.at if type(row.at) is int else None)]
    if gap.code == "lost-votes":
        row = next(row for row in case.run.scored if row.judgement and row.judgement.lacks_votes)
        return [Problem(gap.code, message, str(run.path), row.at)]
    return [case.at_end_of_log(gap.code, message)]
