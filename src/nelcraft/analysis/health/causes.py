"""Why a job fails or loses rollouts: the root causes, each named once, and none of their symptoms."""

from dataclasses import replace

from nelcraft.analysis.health.evidence import Evidence, unanswered_calls
from nelcraft.analysis.health.losses import (
    current_waits,
    is_harmed,
    is_whole,
    losses_in_rows,
    lost_rollouts,
    unrecovered_failures,
)
from nelcraft.analysis.health.observation import Observation, once_each, telling_first
from nelcraft.base.documents import Problem
from nelcraft.base.wording import counted
from nelcraft.readers.launcher.signatures.kinds import Mark, Weight
from nelcraft.readers.launcher.status import ENDED, seconds_of_silence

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


def root_causes(observed: Observation) -> list[Problem]:
    state = observed.status.state
    if is_whole(observed) and state not in ("failed", "cancelled"):
        # Another member may have judged in the place of one that is shut out.
        return observed.logged(Weight.FATAL, unanswered_calls(observed.run, observed.logs)) + _hung(observed)
    harmed = state == "failed" or is_harmed(observed)
    causes = observed.logged(Weight.FATAL) + (observed.logged(Weight.CAUSE) if harmed else []) + _server_exit(observed)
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
    signs = observed.logged(Weight.CAUSE, current_waits(observed))
    if lost_rollouts(observed):
        signs = observed.logged(Weight.CAUSE) or _why_rows_are_lost(observed)
    return signs + _silent_for(observed, _QUIET_SECONDS)


def sign_of_life(observed: Observation) -> list[Evidence]:
    """Rows that have arrived do not show that an unfinished job is still at work."""
    status = observed.status
    if status.state in ENDED:
        return []
    if status.is_observed:
        is_held = status.state == "pending" and observed.run.counts.scored
        return [Evidence("activity", False, f"the job is on hold ({status.detail})")] if is_held else []
    silence = seconds_of_silence(observed.run, observed.logs)
    if silence < _RECENT_SECONDS:
        return []
    return [Evidence("activity", False, f"nothing was written for {counted(int(silence // 60), 'minute')}")]


def _why_rows_are_lost(observed: Observation) -> list[Problem]:
    symptoms = observed.logged(Weight.SYMPTOM)
    of_rows = [symptom for symptom in symptoms if symptom.code in _OF_ONE_ROW]
    return telling_first([*of_rows, *losses_in_rows(observed), *symptoms])[:1]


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
    found = observed.logged(Weight.CRASH, events) or observed.logged(Weight.SYMPTOM, events)
    ending = found[:1] or [observed.at_end_of_log("job-failed", f"the job failed{how}; its log ends with: {{ending}}")]
    if not unrecovered_failures(observed.run):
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
        problem for weight in (Weight.CAUSE, Weight.CRASH, Weight.FATAL) for problem in observed.logged(weight, own)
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
