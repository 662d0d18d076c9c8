"""What is wrong with a job: why it fails or loses rollouts, and the faults that do not stop it.

Each root cause is named once, and none of its symptoms.
"""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from nelcraft.analysis.health.observation import (
    HealthSign,
    Observation,
    generates,
    once_each,
    scored_rows,
    telling_first,
    unanswered_calls,
)
from nelcraft.base.documents import Problem
from nelcraft.base.redaction import redact
from nelcraft.base.wording import counted, some_of
from nelcraft.model.run import Run
from nelcraft.model.sample import Sample
from nelcraft.readers.job_folder.logs import Event, Impact, LoggedFault, Mark
from nelcraft.readers.job_folder.status import ENDED, seconds_of_silence
from nelcraft.readers.job_folder.summary import COUNTS
from nelcraft.readers.jsonl import lines_of
from nelcraft.readers.nested_errors import hides_cause

# Longer than Gym lets a task take.
_STALLED_SECONDS = 4 * 3600
_QUIET_SECONDS = 3600
# Without Slurm to ask, only recent output shows that a job is alive.
_RECENT_SECONDS = 10 * 60
# Ample time for the evaluator to write its results after Gym has finished.
_HUNG_SECONDS = 15 * 60
# The launcher starts Gym once the model server is ready, so no endpoint should still be loading.
_ENDPOINT_SECONDS = 60
_SERVER_DIED = "model-server-died"
_OF_ONE_ROW = ("judge-failed", "task-failed")
_OF_LOST_ROWS = (*_OF_ONE_ROW, "gym-server-failed", "rows-lost")
# While a job runs, a few lost rows are no reason to stop it: a resume runs them again.
_TOLERATED_SHARE = 0.1
# Gym tries twice a second, and a rate limit may rightly last a minute or two.
_TOO_MANY = {"try": 300, "retry": 60}
_TRIES = re.compile(r"\b(try|retry)=(\d+)")
_LOST = ("failed-rollouts", "lost-votes")
_NOT_ARRIVED = ("missing-rollouts", "final-stage-missing", "no-rollouts")
_OFFICE_FILE = re.compile(rb"\w\.(?:docx|xlsx|pptx)\b")
# Of what `score` says. The rest qualifies a figure, or is what a canary or an unfinished job is expected to have.
_ERRORS = (
    *("broken-run", "broken-line", "unplanned-rows", "no-headline"),
    *("no-reasoning", "judge-score-out-of-range", "ties-without-verdict"),
)
_WARNINGS = (
    *("out-of-turns", "silent-judge", "uneven-references"),
    *("cut-off", "refused-requests", "off-scale", "replayed-responses", "at-chance", "unparsable-output"),
)
_EXPORT_AGAIN = "the results are not lost; fix the cause, then run `sbatch export.sbatch` in the job's folder"


def root_causes(observed: Observation) -> list[Problem]:
    state = observed.status.state
    if is_whole(observed) and state not in ("failed", "cancelled"):
        # Another member may have judged in the place of one that is shut out.
        return observed.logged(Impact.FATAL, unanswered_calls(observed.run, observed.logs)) + _hung(observed)
    harmed = state == "failed" or _is_harmed(observed)
    causes = observed.logged(Impact.FATAL) + (observed.logged(Impact.CAUSE) if harmed else []) + _server_exit(observed)
    causes += _endpoint_down(observed)
    causes = _with_the_servers_own_words(observed, once_each(causes))
    if state == "cancelled":
        return [*causes, _cancelled(observed)]
    if causes:
        return causes
    if state == "failed":
        return _why_it_failed(observed)
    if harmed:
        return _why_rows_are_lost(observed)
    return _silent_for(observed, _STALLED_SECONDS) if state == "running" or not observed.status.is_observed else []


def early_signs(observed: Observation) -> list[Problem]:
    """What may yet recover, in a job at work that has no root cause."""
    if observed.status.state not in ("running", "unknown") or is_whole(observed):
        return []
    signs = observed.logged(Impact.CAUSE, _current_waits(observed))
    if _lost_rollouts(observed):
        signs = observed.logged(Impact.CAUSE) or _why_rows_are_lost(observed)
    return signs + _silent_for(observed, _QUIET_SECONDS)


def sign_of_life(observed: Observation) -> list[HealthSign]:
    """Rows that have arrived do not show that an unfinished job is still at work."""
    status = observed.status
    if status.state in ENDED:
        return []
    if status.is_observed:
        is_held = status.state == "pending" and observed.run.counts.scored
        return [HealthSign("activity", False, f"the job is on hold ({status.detail})")] if is_held else []
    silence = seconds_of_silence(observed.run, observed.logs)
    if silence < _RECENT_SECONDS:
        return []
    return [HealthSign("activity", False, f"nothing was written for {counted(int(silence // 60), 'minute')}")]


def _why_rows_are_lost(observed: Observation) -> list[Problem]:
    symptoms = observed.logged(Impact.SYMPTOM)
    of_rows = [symptom for symptom in symptoms if symptom.code in _OF_ONE_ROW]
    return telling_first([*of_rows, *_losses_in_rows(observed), *symptoms])[:1]


def _why_it_failed(observed: Observation) -> list[Problem]:
    detail = observed.status.detail
    if observed.status.cut_off:
        message = f"Slurm ended the job ({detail}) and no job is queued to continue it; {observed.job.how_to_resume}"
        return [observed.at_end_of_log("chain-ended", message)]
    # A model server may log an error for one request and live on.
    events = [event for event in observed.logs.events if event.source != "model"]
    # What was printed before Gym went to work did not stop it.
    bars = observed.logs.marked(Mark.COLLECTING)
    events = [event for event in events if not bars or event.path != bars[0].path or event.line > bars[0].line]
    how = f" ({detail})" if detail else ""
    found = observed.logged(Impact.CRASH, events) or observed.logged(Impact.SYMPTOM, events)
    ending = found[:1] or [observed.at_end_of_log("job-failed", f"the job failed{how}; its log ends with: {{ending}}")]
    if not _unrecovered_failures(observed.run):
        return ending
    # Gym ends with an error of its own when rows have failed, and that error does not say why they did.
    lost = _why_rows_are_lost(observed)
    return once_each(lost + (ending if ending[0].code not in _OF_LOST_ROWS else []))


def _server_exit(observed: Observation) -> list[Problem]:
    """The batch script ends with its client, so a step that fails while the job runs on is a server."""
    steps = observed.logs.marked(Mark.STEP_FAILED)
    if observed.status.state != "running" or not steps or observed.logs.marked(Mark.EVALUATOR_FAILED):
        return []
    message = (
        "the model server has exited but the job is still running; read logs/server-*.log, and `nelcraft stop` the run"
    )
    return [steps[0].problem(_SERVER_DIED, message)]


def _endpoint_down(observed: Observation) -> list[Problem]:
    """Before it starts, Gym waits ten minutes for an endpoint that refuses connections."""
    awaited, waits = observed.logs.marked(Mark.ENDPOINT_AWAITED), observed.logs.marked(Mark.STILL_WAITING)
    seconds = int(waits[-1].match["seconds"]) if waits else 0
    if not awaited or seconds < _ENDPOINT_SECONDS or observed.logs.marked(Mark.COLLECTING):
        return []
    message = (
        f"Gym has had no answer for {seconds} s from {observed.quoted(awaited[0].match['urls'])}; "
        "correct the URL of the judge or the model, or let compute nodes connect to it"
    )
    return [awaited[0].problem("endpoint-unreachable", message)]


def _with_the_servers_own_words(observed: Observation, causes: list[Problem]) -> list[Problem]:
    """The batch script and Gym see only that the model server is gone. Its own log says why."""
    death = next((cause for cause in causes if cause.code == _SERVER_DIED), None)
    if death is None:
        return causes
    own = [event for event in observed.logs.events if event.source == "model"]
    reasons = [
        problem for weight in (Impact.CAUSE, Impact.CRASH, Impact.FATAL) for problem in observed.logged(weight, own)
    ]
    others = [cause for cause in causes if cause is not death and not cause.code.startswith("policy-")]
    return [replace(reasons[0], code=_SERVER_DIED) if reasons else death, *others]


def _cancelled(observed: Observation) -> Problem:
    message = f"the job was cancelled and will not resume by itself; {observed.job.how_to_resume}"
    said = observed.logs.marked(Mark.CANCELLED)
    return said[0].problem("job-cancelled", message) if said else observed.at_end_of_log("job-cancelled", message)


def _silent_for(observed: Observation, seconds: int) -> list[Problem]:
    silence = seconds_of_silence(observed.run, observed.logs)
    if silence < seconds:
        return []
    hours = counted(int(silence // 3600), "hour")
    message = f"the job has written nothing for {hours}; if it hangs or was killed, {observed.job.how_to_resume}"
    return [observed.at_end_of_log("job-stalled", message)]


def _hung(observed: Observation) -> list[Problem]:
    ends = observed.logs.marked(Mark.GYM_FINISHED)
    if (
        observed.status.state != "running"
        or not ends
        or seconds_of_silence(observed.run, observed.logs) < _HUNG_SECONDS
    ):
        return []
    message = (
        "Gym has finished but the job still holds its nodes, which happens when Ray's workers outlive it; "
        "every row is saved, so `nelcraft stop` the run and score it"
    )
    return [ends[0].problem("job-hung", message)]


def is_whole(observed: Observation) -> bool:
    """Every planned rollout is in, with all its votes: whatever went wrong on the way was recovered."""
    run = observed.run
    if not run.has_samples:
        return observed.job.results.is_file() or run.stated is not None
    # Only the end shows that no stage, and no row of an unknown plan, is still to come.
    is_over = observed.status.state in ENDED or bool(observed.logs.marked(Mark.GYM_FINISHED))
    is_planned = run.planned is not None and run.stage is None
    return (is_over or is_planned) and not any(code in observed.gaps for code in _LOST + _NOT_ARRIVED)


def _lost_rollouts(observed: Observation) -> int:
    """How many failed or lost votes. Until it ends, a resumed job answers only for the failures that it logged."""
    run = observed.run
    logged = {event.match["task"] for event in observed.logs.events if "task" in event.match.groupdict()} - {None}
    if observed.status.state not in ENDED and observed.logs.resumed:
        return len(logged - {row.name for row in run.scored})
    short = sum(row.judgement.lacks_votes for row in scored_rows(run) if row.judgement)
    # A multistage run saves nothing before the end of a stage.
    unsaved = len(logged - {row.name for row in scored_rows(run)})
    return max(run.counts.failed, len(_unrecovered_failures(run)), unsaved) + short


def _unrecovered_failures(run: Run) -> list[Sample]:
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


def _is_harmed(observed: Observation) -> bool:
    """Whether the losses are past what a healthy job has."""
    if observed.status.state in ("finished", "failed"):
        return not is_whole(observed)
    if observed.status.state not in ("running", "unknown"):
        return False
    lost = _lost_rollouts(observed)
    awaits_final_stage = observed.run.stage is not None and not observed.run.samples
    all_arrived = observed.run.counts.missing == 0 and not awaits_final_stage
    is_serious = all_arrived or lost > _TOLERATED_SHARE * (lost + len(scored_rows(observed.run)))
    return bool(lost and is_serious) or any(_has_lasted(event) for event in _current_waits(observed))


def _current_waits(observed: Observation) -> list[Event]:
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


def _losses_in_rows(observed: Observation) -> list[Problem]:
    """For when the logs do not say why."""
    run = observed.run
    codes = _LOST + _NOT_ARRIVED if observed.status.state in ENDED else _LOST
    if "failed-rollouts" not in observed.gaps and (failed := _unrecovered_failures(run)):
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


def silent_faults(observed: Observation) -> tuple[list[Problem], list[Problem]]:
    """Errors and warnings. An earlier attempt counts here, since its rows stay."""
    events = observed.logs.earlier_events + observed.logs.events
    errors: list[Problem] = []
    warnings = observed.logged(Impact.NOTICE, events)
    for problem in observed.logged(Impact.LASTING, events):
        is_harmless = problem.code == "libreoffice-missing" and not _has_office_files(observed)
        (warnings if is_harmless else errors).append(problem)
    for found in observed.findings:
        # Without samples, this comes from the harness's own count.
        is_error = found.code in _ERRORS or (found.code == "failed-rollouts" and not observed.run.counts.failed)
        # Outside GDPVal, the thinking switch may be set for a model that never thinks.
        is_error = is_error and (found.code != "no-reasoning" or observed.run.mode != "reward")
        if is_error or found.code in (*_WARNINGS, "no-reasoning"):
            (errors if is_error else warnings).append(Problem(found.code, found.message, found.file, found.line))
    return [*errors, *_mostly_refused(observed), *_no_tool_calls(observed), *_resumed_from_a_canary(observed)], warnings


def _mostly_refused(observed: Observation) -> Iterator[Problem]:
    responses = observed.run.responses
    if responses and sum(responses.refused.values()) > responses.answered:
        message = (
            f"the server refuses most requests (status {some_of(sorted(responses.refused))}); "
            "read logs/server-*.log, and check the model's name, the key and the context"
        )
        yield Problem("policy-refused", message, str(observed.job.artifacts / COUNTS))


def _has_office_files(observed: Observation) -> bool:
    return any(_OFFICE_FILE.search(line) for path in observed.run.task_files for line in lines_of(path))


def _no_tool_calls(observed: Observation) -> Iterator[Problem]:
    rows = [row for row in scored_rows(observed.run) if row.reasons is not None]
    idle = [row for row in rows if row.last_tool is None]
    if generates(observed.run, observed.logs) and len(idle) > len(rows) / 2:
        message = (
            f"{len(idle):,} of {counted(len(rows), 'transcript')} end without a tool call, so nothing was delivered; "
            "start the server with --enable-auto-tool-choice and this model's --tool-call-parser, and launch a new run"
        )
        yield Problem("no-tool-calls", message, str(observed.run.path), idle[0].at)


def _resumed_from_a_canary(observed: Observation) -> Iterator[Problem]:
    run, idle = observed.run, observed.logs.marked(Mark.NOTHING_TO_RUN)
    if idle and run.tasks_left_out and run.limit is None:
        message = (
            f"the run resumed from a canary's folder, so it skipped {counted(run.tasks_left_out, 'task')}; "
            "launch the full run into a new output folder"
        )
        yield idle[0].problem("canary-resumed", message)


def lost_export(observed: Observation) -> list[Problem]:
    """Whether the result reached its store. The export job exits 0 even when it did not."""
    logs, end = observed.logs, observed.status.export_end
    unsubmitted = [e for e in logs.events if isinstance(e.meaning, LoggedFault) and e.meaning.code == "export-lost"]
    # A later export, started by hand, makes up for one that could not be submitted.
    found = observed.logged(Impact.CRASH, logs.export_events if logs.export_log else unsubmitted)
    has_failed = any(problem.code == "export-lost" for problem in found)
    has_completed = any(event.meaning is Mark.EXPORTED for event in logs.export_events)
    if not has_failed and (has_completed or end is None):
        return []
    if found:
        message = f"the export failed: {found[0].message}; {_EXPORT_AGAIN}"
        return [replace(found[0], code="export-lost", message=message)]
    message = f"the export job ended ({end}) without exporting; {_EXPORT_AGAIN}"
    return [Problem("export-lost", message, str(logs.export_log) if logs.export_log else None)]
