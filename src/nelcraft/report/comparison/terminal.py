"""A comparison as text that fits one screen: the verdicts, any errors, the table, and one candidate in detail."""

import textwrap
from collections.abc import Iterator
from dataclasses import replace

from nelcraft.analysis.compare.results import CompareResult, Comparison, Flip, ShownReply
from nelcraft.base.wording import one_line
from nelcraft.model.problems import RunProblem
from nelcraft.report import behaviour
from nelcraft.report.comparison import details, words
from nelcraft.report.comparison.table import Candidate, Overview
from nelcraft.report.figures import REHEARSAL, first_rows, problem_lines, table

_WIDTH = 120
_REGRESSIONS_SHOWN = 3
_EVIDENCE_LINES_SHOWN = 2
_METRICS_SHOWN = 4
_MOST_EXPLAINED = 3
_GROUPS_SHOWN = 12
# A longer table leaves no room for the tables of behaviour and other metrics.
_SHORT_TABLE = 12


def as_text(result: CompareResult, *, in_detail: bool = True) -> str:
    overview = Overview(result)
    rows = table(overview.table())
    lines = [
        line for candidate in overview.candidates for line in _verdict(candidate, _is_explained(candidate, overview))
    ]
    problems = list(_problems(overview))
    lines += problem_lines(problem for problem in problems if problem.severity == "error")
    lines += ["", *rows, *_note_lines(overview.notes())]
    if drifts := details.drift_table(overview):
        lines += ["", *table(drifts)]
    if advice := words.recommendation(overview):
        why, *command = advice.splitlines()
        lines += ["", *textwrap.wrap(why, _WIDTH, break_on_hyphens=False), *command]
    if in_detail and (shown := _in_detail(overview)):
        several = len(overview.candidates) > 1
        lines += ["", *[f"{shown.name} in detail:"] * several]
        lines += _facts(shown.comparison)
        if len(rows) <= _SHORT_TABLE:
            lines += _tables(shown.comparison, with_metrics=not several)
        lines += _regressions(shown)
        for title, groups in details.breakdowns(shown, only_requested=True):
            lines += ["", *first_rows(details.group_table(title, groups), _GROUPS_SHOWN)]
    elif in_detail and (unknown := words.unchecked_settings(*result.candidates)):
        lines += ["", f"  not checked  {unknown}"]
    lines += problem_lines(problem for problem in problems if problem.severity == "warning")
    pages = [path for path in result.reports if path.endswith(".html")]
    copies = "; each candidate has a copy" * (len(pages) > 1)
    return "\n".join([*lines, *(f"report: {page} (also .md and .json{copies})" for page in pages[:1])])


def _is_explained(candidate: Candidate, overview: Overview) -> bool:
    """Of many candidates, only those whose explanation can change what is shipped."""
    result, comparison = overview.result, candidate.comparison
    deciding = result.recommended, result.choice and result.choice.undecided
    is_wanted = comparison.candidate.name in deciding or comparison.verdict == "INVALID"
    return len(overview.candidates) <= _MOST_EXPLAINED or is_wanted or candidate is _in_detail(overview)


def _verdict(candidate: Candidate, is_explained: bool) -> Iterator[str]:
    comparison = candidate.comparison
    yield f"{REHEARSAL * comparison.rehearsal}{comparison.verdict or 'NO VERDICT'}. {words.headline(candidate)}"
    for sentences in words.under_headline(comparison) if is_explained else ():
        yield from _wrapped(sentences)
    if comparison.extension and is_explained:
        yield f"    {comparison.extension.command}"


def _wrapped(text: str) -> list[str]:
    return textwrap.wrap(text, _WIDTH, initial_indent="  ", subsequent_indent="  ", break_on_hyphens=False)


def _note_lines(notes: list[str]) -> list[str]:
    """A note that does not fit on the line starts a new one, so that a footnote's mark is easy to find."""
    lines: list[str] = []
    for note in notes:
        if lines and len(lines[-1]) + len(note) < _WIDTH:
            lines[-1] += f" {note}"
        else:
            lines += _wrapped(note)
    return lines


def _in_detail(overview: Overview) -> Candidate | None:
    """The only candidate, or else the one that most needs explaining. An INVALID one has only its errors."""
    paired = [each for each in overview.candidates if each.comparison.verdict != "INVALID"]
    if len(overview.candidates) > 1 and not any(each.comparison.breakdowns for each in paired):
        paired = [each for each in paired if each.comparison.verdict != "PASS" and each.comparison.tasks.paired]
    return min(
        paired, key=lambda each: (each.comparison.verdict != "FAIL", each.comparison.delta.value or 0), default=None
    )


def _facts(comparison: Comparison) -> Iterator[str]:
    labelled = {
        "tasks": comparison.key and words.task_summary(comparison),
        "answers": comparison.behaviour and behaviour.answers_changed(comparison.behaviour),
        **words.setup(comparison),
    }
    yield from (f"  {label:<12} {text}" for label, text in labelled.items() if text)


def _tables(comparison: Comparison, *, with_metrics: bool) -> Iterator[str]:
    if comparison.behaviour and (rows := behaviour.comparison_table(comparison.behaviour)):
        yield from ["", *table(rows)]
    if with_metrics and (rows := details.metric_table(comparison, only_changed=True)):
        yield from ["", *first_rows(rows, _METRICS_SHOWN)]


def _regressions(candidate: Candidate) -> Iterator[str]:
    if worst := [flip for flip in candidate.comparison.flips[:_REGRESSIONS_SHOWN] if flip.direction == "regressed"]:
        title = "changed replies" if candidate.comparison.is_agreement else "worst regressions"
        yield f"\n  {title}{words.scale_of_tasks(candidate)}"
    for flip in worst:
        yield from _regression(flip, is_agreement=candidate.comparison.is_agreement)


def _regression(flip: Flip, *, is_agreement: bool) -> Iterator[str]:
    example = flip.example
    remarks = "".join(f", {behaviour.NAMES[fault]}" for fault in flip.faults)
    remarks += f", agent error: {flip.agent_error}" if flip.agent_error else ""
    question = f"  {one_line(example.question, 70)}" if example and example.question else ""
    yield f"  {one_line(words.title_of(flip))}: {flip.baseline:.4g} -> {flip.candidate:.4g}{remarks}{question}"
    if example and is_agreement:
        texts = _from_first_difference(example.baseline.answer or example.expected, example.candidate.answer)
        yield from (f"    {side:<10} {text}" for side, text in zip(("baseline", "candidate"), texts, strict=True))
    elif example and (example.candidate.answer or not flip.evidence):
        expected = [f'expected "{one_line(example.expected, 24)}"'] if example.expected else []
        before, after = _answer(example.baseline), _answer(example.candidate)
        # Two agents often end with the same words, which say nothing about their work.
        replies = [f"{side} {text}" for side, text in (("baseline", before), ("candidate", after)) if text]
        if expected or before != after:
            yield f"    {', '.join([*expected, *replies])}"
    else:
        yield from (
            f"    | {one_line(line, 110)}" for line in (flip.evidence or "").splitlines()[-_EVIDENCE_LINES_SHOWN:]
        )


def _from_first_difference(*replies: str | None) -> list[str]:
    lines = [" ".join((reply or "").split()) for reply in replies]
    same = next((at for at, (one, other) in enumerate(zip(*lines, strict=False)) if one != other), min(map(len, lines)))
    start = max(same - 40, 0)
    return [one_line("..." * bool(start) + line[start:], 100) or "gave nothing" for line in lines]


def _answer(attempt: ShownReply) -> str | None:
    """The extracted answer, or else the end of the response, where the answer usually is. None if neither was read."""
    is_extracted = not {"not_extracted", "empty"} & set(attempt.faults)
    if not (line := " ".join(((is_extracted and attempt.answer) or attempt.response or "").split())):
        return None if attempt.response is None else "gave nothing"
    return f'"{line}"' if len(line) <= 32 else f'"...{line[-29:]}"'


def _problems(overview: Overview) -> Iterator[RunProblem]:
    """A problem that all candidates have is listed once."""
    holders: dict[RunProblem, list[str]] = {}
    for candidate in overview.candidates:
        # These stand under the verdict already.
        shown = words.obstacles(candidate.comparison)
        for problem in dict.fromkeys(each for each in candidate.comparison.problems if each not in shown):
            holders.setdefault(problem, []).append(candidate.name)
    for problem, names in holders.items():
        is_shared = len(names) == len(overview.candidates)
        yield problem if is_shared else replace(problem, message=f"{', '.join(names)}: {problem.message}")
