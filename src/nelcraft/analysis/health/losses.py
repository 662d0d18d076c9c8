"""Whether a job loses rollouts, and whether that is serious."""

import re
from collections import Counter

from nelcraft.analysis.health.evidence import scored_rows
from nelcraft.analysis.health.observation import Observation
from nelcraft.base.documents import Problem
from nelcraft.base.redaction import redact
from nelcraft.base.wording import counted, some_of
from nelcraft.model.run import Run
from nelcraft.model.sample import Sample
from nelcraft.readers.launcher.logs import Event
from nelcraft.readers.launcher.signatures.kinds import Mark
from nelcraft.readers.launcher.status import ENDED
from nelcraft.readers.nested_errors import hides_cause

# While a job runs, a few lost rows are no reason to stop it: a resume runs them again.
_TOLERATED_SHARE = 0.1
# Gym tries twice a second, and a rate limit may rightly last a minute or two.
_TOO_MANY = {"try": 300, "retry": 60}
_TRIES = re.compile(r"\b(try|retry)=(\d+)")
_LOST = ("failed-rollouts", "lost-votes")
_NOT_ARRIVED = ("missing-rollouts", "final-stage-missing", "no-rollouts")


def is_whole(observed: Observation) -> bool:
    """Every planned rollout is in, with all its votes: whatever went wrong on the way was recovered."""
    run = observed.run
    if not run.has_samples:
        return observed.job.results.is_file() or run.stated is not None
    # Only the end shows that no stage, and no row of an unknown plan, is still to come.
    is_over = observed.status.state in ENDED or bool(observed.logs.marked(Mark.GYM_FINISHED))
    is_planned = run.planned is not None and run.stage is None
    return (is_over or is_planned) and not any(code in observed.gaps for code in _LOST + _NOT_ARRIVED)


def lost_rollouts(observed: Observation) -> int:
    """How many failed or lost votes. Until it ends, a resumed job answers only for the failures that it logged."""
    run = observed.run
    logged = {event.match["task"] for event in observed.logs.events if "task" in event.match.groupdict()} - {None}
    if observed.status.state not in ENDED and observed.logs.resumed:
        return len(logged - {row.name for row in run.scored})
    short = sum(row.judgement.lacks_votes for row in scored_rows(run) if row.judgement)
    # A multistage run saves nothing before the end of a stage.
    unsaved = len(logged - {row.name for row in scored_rows(run)})
    return max(run.counts.failed, len(unrecovered_failures(run)), unsaved) + short


def unrecovered_failures(run: Run) -> list[Sample]:
    """The last failure of each rollout that has no score. Earlier stages count until the final one has a score."""
    if run.stage is None:
        return [row for row in run.samples if row.status == "failed"]
    failed = [row for row in (*run.failures, *run.earlier_stages, *run.samples) if row.status == "failed"]
    if run.scored:
        failed = [row for row in failed if _stage_of(row) in (None, str(run.stage))]
    # A failure that names no stage may be of any, so only a score in the latest one makes up for it.
    scored = scored_rows(run)
    latest = max((_stage_of(row) for row in (*scored, *failed)), key=lambda stage: int(stage or 0), default=None)
    done = {(_stage_of(row), row.name, row.repeat) for row in scored}
    last = {(_stage_of(row) or latest, row.name, row.repeat): row for row in failed}
    return [row for place, row in last.items() if place not in done]


def _stage_of(row: Sample) -> str | None:
    return (row.fields or {}).get("stage")


def is_harmed(observed: Observation) -> bool:
    """Whether the losses are past what a healthy job has."""
    if observed.status.state in ("finished", "failed"):
        return not is_whole(observed)
    if observed.status.state not in ("running", "unknown"):
        return False
    lost = lost_rollouts(observed)
    awaits_final_stage = observed.run.stage is not None and not observed.run.samples
    all_arrived = observed.run.counts.missing == 0 and not awaits_final_stage
    is_serious = all_arrived or lost > _TOLERATED_SHARE * (lost + len(scored_rows(observed.run)))
    return bool(lost and is_serious) or any(_has_lasted(event) for event in current_waits(observed))


def current_waits(observed: Observation) -> list[Event]:
    """Retries that still go on. Gym tries a dead endpoint for long or for ever, and meanwhile no row fails."""
    last_row = observed.run.path.stat().st_mtime if scored_rows(observed.run) else 0
    last_words = {event.server: event for event in observed.logs.events}
    # The client log repeats a server's lines, but only the server's own log tells when it last wrote.
    last_words |= {event.server: event for event in observed.logs.events if event.path.stem == event.server}
    return [
        event
        for event in last_words.values()
        if event.source in ("judge", "policy")
        and _TRIES.search(event.match.string)
        and event.path.stat().st_mtime >= last_row
    ]


def _has_lasted(event: Event) -> bool:
    return any(int(count) >= _TOO_MANY[kind] for kind, count in _TRIES.findall(event.match.string))


def losses_in_rows(observed: Observation) -> list[Problem]:
    """For when the logs do not say why."""
    run = observed.run
    codes = _LOST + _NOT_ARRIVED if observed.status.state in ENDED else _LOST
    if "failed-rollouts" not in observed.gaps and (failed := unrecovered_failures(run)):
        return [_failed_outside_the_final_stage(observed, failed)]
    gap = next((observed.gaps[code] for code in codes if code in observed.gaps), None)
    if gap is None:
        return []
    if gap.code == "no-rollouts":
        return [observed.at_end_of_log(gap.code, "the job ended without a rollout or a result; its log ends: {ending}")]
    message = redact(gap.message, observed.secrets)
    if gap.code == "failed-rollouts":
        row = next(row for row in run.samples if row.status == "failed" or (row.status == "scored" and row.cause))
        return [_at_row(run, row, message)]
    if gap.code == "lost-votes":
        row = next(row for row in observed.run.scored if row.judgement and row.judgement.lacks_votes)
        return [Problem(gap.code, message, str(run.path), row.at)]
    return [observed.at_end_of_log(gap.code, message)]


def _failed_outside_the_final_stage(observed: Observation, failed: list[Sample]) -> Problem:
    """`score` looks only at the final stage, which such failures can keep a run from reaching."""
    causes = Counter(row.cause or "" for row in failed)
    row = min(failed, key=lambda row: (hides_cause(row.cause or ""), -causes[row.cause or ""]))
    stage = "" if _stage_of(row) is None else f" in stage {_stage_of(row)}"
    message = (
        f"{counted(len(failed), 'rollout')} failed ({some_of(each.name for each in failed)}), such as {row.name}"
        f"{stage}: {(row.cause or 'no cause recorded').rstrip('.')}. "
        f"If the config or a key must change, launch a new run; otherwise {observed.run.advice.resume}"
    )
    return _at_row(observed.run, row, redact(message, observed.secrets))


def _at_row(run: Run, row: Sample, message: str) -> Problem:
    # An older Gym keeps failed rows among the others.
    path = run.failures_path if any(row is failure for failure in run.failures) else run.path
    return Problem("failed-rollouts", message, str(path), row.at if type(row.at) is int else None)
