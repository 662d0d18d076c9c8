"""Why a job fails or loses rollouts: the root causes, each named once, and none of their symptoms."""

from dataclasses import replace

from nelcraft.analysis.health.case import HOW_TO_RESUME, Case, once_each
from nelcraft.analysis.health.evidence import unanswered_calls
from nelcraft.analysis.health.losses import current_waits, is_harmed, is_whole, losses_in_rows, lost_rollouts
from nelcraft.analysis.health.state import seconds_of_silence
from nelcraft.documents import Problem
from nelcraft.harnesses.launcher.signatures.kinds import Mark, Weight
from nelcraft.wording import counted

# Longer than Gym lets a task take.
_STALLED_SECONDS = 4 * 3600
_QUIET_SECONDS = 3600
# Ample time for the evaluator to write its results after Gym has finished.
_HUNG_SECONDS = 15 * 60
# The launcher starts Gym once the model server is ready, so no endpoint should still be loading.
_ENDPOINT_SECONDS = 60
_SERVER_DIED = "model-server-died"
_OF_ONE_ROW = ("judge-failed", "task-failed")


def root_causes(case: Case) -> list[Problem]:
    state = case.standing.state
    if is_whole(case) and state not in ("failed", "cancelled"):
        # Another member may have judged in the place of one that is shut out.
        return case.logged(Weight.FATAL, unanswered_calls(case.run, case.logs)) + _hung(case)
    harmed = state == "failed" or is_harmed(case)
    causes = case.logged(Weight.FATAL) + (case.logged(Weight.CAUSE) if harmed else []) + _server_exit(case)
    causes += _endpoint_down(case)
    causes = _with_the_servers_own_words(case, once_each(causes))
    if state == "cancelled":
        return [*causes, _cancelled(case)]
    if causes:
        return causes
    if state == "failed":
        return [_why_it_failed(case)]
    if harmed:
        return _why_rows_are_lost(case)
    return _silent_for(case, _STALLED_SECONDS) if state == "running" else []


def early_signs(case: Case) -> list[Problem]:
    """What may yet recover, in a job at work that has no root cause."""
    if case.standing.state not in ("running", "unknown") or is_whole(case):
        return []
    signs = case.logged(Weight.CAUSE, current_waits(case))
    if lost_rollouts(case):
        signs = case.logged(Weight.CAUSE) or _why_rows_are_lost(case)
    return signs + _silent_for(case, _QUIET_SECONDS)


def _why_rows_are_lost(case: Case) -> list[Problem]:
    symptoms = case.logged(Weight.SYMPTOM)
    of_rows = [symptom for symptom in symptoms if symptom.code in _OF_ONE_ROW]
    return (of_rows or losses_in_rows(case) or symptoms)[:1]


def _why_it_failed(case: Case) -> Problem:
    detail = case.standing.detail
    if case.standing.cut_off:
        message = f"the job was cut off ({detail}) and no successor is queued; {HOW_TO_RESUME}"
        return case.at_end_of_log("chain-ended", message)
    # A model server may log an error for one request and live on.
    events = [event for event in case.logs.events if event.source != "model"]
    # What was printed before Gym went to work did not stop it.
    bars = case.logs.marked(Mark.COLLECTING)
    events = [event for event in events if not bars or event.path != bars[0].path or event.line > bars[0].line]
    if found := case.logged(Weight.CRASH, events) or case.logged(Weight.SYMPTOM, events):
        return found[0]
    how = f" ({detail})" if detail else ""
    return case.at_end_of_log("job-failed", f"the job failed{how}; mend what its log ends with: {{ending}}")


def _server_exit(case: Case) -> list[Problem]:
    """The batch script ends with its client, so a step that fails while the job runs on is a server."""
    steps = case.logs.marked(Mark.STEP_FAILED)
    if case.standing.state != "running" or not steps or case.logs.marked(Mark.EVALUATOR_FAILED):
        return []
    message = "the model server has exited while the job runs on; read logs/server-*.log, and `nelcraft stop` the run"
    return [steps[0].problem(_SERVER_DIED, message)]


def _endpoint_down(case: Case) -> list[Problem]:
    """Before it starts, Gym waits ten minutes for an endpoint that refuses connections."""
    awaited, waits = case.logs.marked(Mark.ENDPOINT_AWAITED), case.logs.marked(Mark.STILL_WAITING)
    seconds = int(waits[-1].match["seconds"]) if waits else 0
    if not awaited or seconds < _ENDPOINT_SECONDS or case.logs.marked(Mark.COLLECTING):
        return []
    message = (
        f"Gym has had no answer for {seconds} s from {case.quoted(awaited[0].match['urls'])}; "
        "correct the judge's or the policy's URL, or let compute nodes connect to it"
    )
    return [awaited[0].problem("endpoint-unreachable", message)]


def _with_the_servers_own_words(case: Case, causes: list[Problem]) -> list[Problem]:
    """The batch script and Gym see only that the model server is gone. Its own log says why."""
    death = next((cause for cause in causes if cause.code == _SERVER_DIED), None)
    if death is None:
        return causes
    own = [event for event in case.logs.events if event.source == "model"]
    reasons = [problem for weight in (Weight.CAUSE, Weight.CRASH, Weight.FATAL) for problem in case.logged(weight, own)]
    others = [cause for cause in causes if cause is not death and not cause.code.startswith("policy-")]
    return [replace(reasons[0], code=_SERVER_DIED) if reasons else death, *others]


def _cancelled(case: Case) -> Problem:
    message = f"the job was cancelled and will not resume by itself; {HOW_TO_RESUME}"
    said = case.logs.marked(Mark.CANCELLED)
    return said[0].problem("job-cancelled", message) if said else case.at_end_of_log("job-cancelled", message)


def _silent_for(case: Case, seconds: int) -> list[Problem]:
    silence = seconds_of_silence(case.run, case.logs)
    if silence < seconds:
        return []
    hours = counted(int(silence // 3600), "hour")
    message = f"the job has written nothing for {hours}; if it hangs or was killed, {HOW_TO_RESUME}"
    return [case.at_end_of_log("job-stalled", message)]


def _hung(case: Case) -> list[Problem]:
    ends = case.logs.marked(Mark.GYM_FINISHED)
    if case.standing.state != "running" or not ends or seconds_of_silence(case.run, case.logs) < _HUNG_SECONDS:
        return []
    message = (
        "Gym has finished but the job holds its nodes, as when Ray's workers outlive it; "
        "every row is saved, so `nelcraft stop` the run and score it"
    )
    return [ends[0].problem("job-hung", message)]
