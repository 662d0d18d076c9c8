"""Faults that Gym passes over: the rows arrive, and measure something else than they should."""

import re
from collections.abc import Iterator

from nelcraft.analysis.health.case import Case
from nelcraft.analysis.health.evidence import generates, scored_rows
from nelcraft.documents import Problem
from nelcraft.harnesses.launcher.logs import numbered_lines
from nelcraft.harnesses.launcher.responses import COUNTS
from nelcraft.harnesses.launcher.signatures.kinds import Mark, Weight
from nelcraft.wording import counted, some_of

_OFFICE_FILE = re.compile(rb"\w\.(?:docx|xlsx|pptx)\b")
# Of what `score` says. The rest qualifies a figure, or is what a canary or an unfinished job is expected to have.
_GRAVE = (
    *("broken-run", "broken-line", "unplanned-rows", "no-headline"),
    *("no-reasoning", "judge-score-out-of-range", "ties-without-verdict"),
)
_LESSER = (
    *("out-of-turns", "silent-judge", "uneven-references"),
    *("cut-off", "refused-requests", "off-scale", "replayed-responses", "at-chance"),
)


def spoilers(case: Case) -> tuple[list[Problem], list[Problem]]:
    """Errors and warnings. An earlier attempt counts here, since its rows stay."""
    events = case.logs.earlier_events + case.logs.events
    errors: list[Problem] = []
    warnings = case.logged(Weight.NOTICE, events)
    for problem in case.logged(Weight.LASTING, events):
        is_harmless = problem.code == "libreoffice-missing" and not _has_office_files(case)
        (warnings if is_harmless else errors).append(problem)
    for found in case.findings:
        # Without samples, this comes from the harness's own count.
        is_grave = found.code in _GRAVE or (found.code == "failed-rollouts" and not case.run.counts.failed)
        # Outside GDPVal, the thinking switch may be set for a model that never thinks.
        is_grave = is_grave and (found.code != "no-reasoning" or case.run.mode != "reward")
        if is_grave or found.code in (*_LESSER, "no-reasoning"):
            (errors if is_grave else warnings).append(Problem(found.code, found.message, found.file, found.line))
    return [*errors, *_mostly_refused(case), *_no_tool_calls(case), *_resumed_from_a_canary(case)], warnings


def _mostly_refused(case: Case) -> Iterator[Problem]:
    responses = case.run.responses
    if responses and sum(responses.refused.values()) > responses.answered:
        message = (
            f"the server refuses most requests (status {some_of(sorted(responses.refused))}); "
            "read logs/server-*.log, and check the model's name, the key and the context"
        )
        yield Problem("policy-refused", message, str(case.job.artifacts / COUNTS))


def _has_office_files(case: Case) -> bool:
    return any(_OFFICE_FILE.search(line) for path in case.run.task_files for _, line in numbered_lines(path))


def _no_tool_calls(case: Case) -> Iterator[Problem]:
    rows = [row for row in scored_rows(case.run) if row.reasons is not None]
    idle = [row for row in rows if row.last_tool is None]
    if generates(case.run, case.logs) and len(idle) > len(rows) / 2:
        message = (
            f"{len(idle):,} of {counted(len(rows), 'transcript')} end without a tool call, so nothing was delivered; "
            "start the server with --enable-auto-tool-choice and this model's --tool-call-parser, and launch a new run"
        )
        yield Problem("no-tool-calls", message, str(case.run.path), idle[0].at)


def _resumed_from_a_canary(case: Case) -> Iterator[Problem]:
    run, idle = case.run, case.logs.marked(Mark.NOTHING_TO_RUN)
    if idle and run.tasks_left_out and run.limit is None:
        message = (
            f"the run resumed a canary's plan, did nothing and leaves out {counted(run.tasks_left_out, 'task')}; "
            "launch the full run into a new output folder"
        )
        yield idle[0].problem("canary-resumed", message)
