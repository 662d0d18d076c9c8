"""Faults that do not stop a job: the rows arrive, but do not measure what they should, or are not exported."""

import re
from collections.abc import Iterator
from dataclasses import replace

from nelcraft.analysis.health.evidence import generates, scored_rows
from nelcraft.analysis.health.observation import Observation
from nelcraft.base.documents import Problem
from nelcraft.base.wording import counted, some_of
from nelcraft.readers.launcher.logs import numbered_lines
from nelcraft.readers.launcher.signatures.kinds import LoggedFault, Mark, Weight
from nelcraft.readers.launcher.summary import COUNTS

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


def silent_faults(observed: Observation) -> tuple[list[Problem], list[Problem]]:
    """Errors and warnings. An earlier attempt counts here, since its rows stay."""
    events = observed.logs.earlier_events + observed.logs.events
    errors: list[Problem] = []
    warnings = observed.logged(Weight.NOTICE, events)
    for problem in observed.logged(Weight.LASTING, events):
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
    return any(_OFFICE_FILE.search(line) for path in observed.run.task_files for _, line in numbered_lines(path))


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
    found = observed.logged(Weight.CRASH, logs.export_events if logs.export_log else unsubmitted)
    has_failed = any(problem.code == "export-lost" for problem in found)
    has_completed = any(event.meaning is Mark.EXPORTED for event in logs.export_events)
    if not has_failed and (has_completed or end is None):
        return []
    if found:
        message = f"the export failed: {found[0].message}; {_EXPORT_AGAIN}"
        return [replace(found[0], code="export-lost", message=message)]
    message = f"the export job ended ({end}) without exporting; {_EXPORT_AGAIN}"
    return [Problem("export-lost", message, str(logs.export_log) if logs.export_log else None)]
