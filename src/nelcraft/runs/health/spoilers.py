"""Faults that Gym passes over: the rows arrive, and measure something else than they should."""

import re
from collections.abc import Iterator

from nelcraft.documents import Problem
from nelcraft.runs.cautions import SEE_JUDGES_LOGS, cautions
from nelcraft.runs.health.case import Case
from nelcraft.runs.health.evidence import generates, scored_rows
from nelcraft.runs.health.logs import numbered_lines
from nelcraft.runs.health.signatures.kinds import Mark, Weight
from nelcraft.wording import counted

_OFFICE_FILE = re.compile(rb"\w\.(?:docx|xlsx|pptx)\b")
_DAMAGE = ("broken-line", "unplanned-rows")
# Of the cautions of `score`. The others qualify a figure, and say nothing of the job's health.
_GRAVE_CAUTIONS = ("no-reasoning", "judge-score-out-of-range", "ties-without-verdict")
_LESSER_CAUTIONS = ("out-of-turns", "silent-judge", "uneven-references")


def spoilers(case: Case) -> tuple[list[Problem], list[Problem]]:
    """Errors and warnings. An earlier attempt counts here, since its rows stay."""
    events = case.logs.earlier_events + case.logs.events
    errors: list[Problem] = []
    warnings = case.logged(Weight.NOTICE, events)
    for problem in case.logged(Weight.LASTING, events):
        is_harmless = problem.code == "libreoffice-missing" and not _has_office_files(case)
        (warnings if is_harmless else errors).append(problem)
    for caution in cautions(case.run) if case.run.mode != "reward" else []:
        if caution.code in _GRAVE_CAUTIONS + _LESSER_CAUTIONS:
            message = caution.message.replace(SEE_JUDGES_LOGS, "try each with `nelcraft preflight`")
            problem = Problem(caution.code, message, str(case.run.files.rollouts), _line_of(case, caution.code))
            (errors if caution.code in _GRAVE_CAUTIONS else warnings).append(problem)
    damage = [case.gaps[code] for code in _DAMAGE if code in case.gaps]
    errors += [Problem(problem.code, problem.message, problem.file, problem.line) for problem in damage]
    return [*errors, *_no_tool_calls(case), *_resumed_from_a_canary(case)], warnings


def _line_of(case: Case, code: str) -> int | None:
    """The first row that shows the fault, where one row can."""
    for row in scored_rows(case.run):
        shows = {
            "no-reasoning": row.transcript and not row.transcript.reasons,
            "judge-score-out-of-range": row.judgement and row.judgement.was_clamped,
            "ties-without-verdict": row.judgement and row.judgement.ties_without_verdict,
        }
        if shows.get(code):
            return row.line
    return None


def _has_office_files(case: Case) -> bool:
    files = case.run.files
    paths = filter(None, (files.data_set, files.plan, files.rollouts))
    return any(_OFFICE_FILE.search(line) for path in paths for _, line in numbered_lines(path))


def _no_tool_calls(case: Case) -> Iterator[Problem]:
    rows = [row for row in scored_rows(case.run) if row.transcript]
    idle = [row for row in rows if row.transcript and row.transcript.last_tool is None]
    if generates(case.run, case.logs) and len(idle) > len(rows) / 2:
        message = (
            f"{len(idle):,} of {counted(len(rows), 'transcript')} end without a tool call, so nothing was delivered; "
            "start the server with --enable-auto-tool-choice and this model's --tool-call-parser, and launch a new run"
        )
        yield Problem("no-tool-calls", message, str(case.run.files.rollouts), idle[0].line)


def _resumed_from_a_canary(case: Case) -> Iterator[Problem]:
    run, idle = case.run, case.logs.marked(Mark.NOTHING_TO_RUN)
    if idle and run.tasks_left_out and run.job.limit is None:
        message = (
            f"the run resumed a canary's plan, did nothing and leaves out {counted(run.tasks_left_out, 'task')}; "
            "launch the full run into a new output folder"
        )
        yield idle[0].problem("canary-resumed", message)
