"""All that is known of one benchmark in a job: its log events as problems, and the signs that it is at work."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from nelcraft.analysis.score.scored import score_benchmark
from nelcraft.analysis.score.soundness import coverage_problems
from nelcraft.base.documents import Problem
from nelcraft.base.redaction import redact
from nelcraft.base.wording import counted, excerpt, some_of
from nelcraft.model.problems import RunProblem
from nelcraft.model.run import Run
from nelcraft.model.sample import Sample
from nelcraft.readers.job_folder import JobFolder
from nelcraft.readers.job_folder.logs import SIGNATURES, Event, Impact, LoggedFault, Logs, Mark, last_lines
from nelcraft.readers.job_folder.status import ExecutionStatus
from nelcraft.readers.nested_errors import hides_cause, innermost_cause

_LONGEST_QUOTE = 240
# gdpval_gemini31_judge_model serves the panel member gemini-3.1-pro.
_SEAT = re.compile(r"gdpval_([a-z]+)\d*_judge_model")


@dataclass(frozen=True)
class Observation:
    job: JobFolder
    run: Run
    logs: Logs
    status: ExecutionStatus
    secrets: Mapping[str, str]

    @cached_property
    def gaps(self) -> dict[str, Problem]:
        """What `score` would find missing from the rows, by code."""
        return {problem.code: problem for problem in coverage_problems(self.run)}

    @cached_property
    def findings(self) -> list[RunProblem]:
        """All else that `score` would say of the run."""
        is_empty = self.run.unfinished and not self.run.has_samples
        return [] if is_empty else score_benchmark([replace(self.run, unfinished=None)]).problems

    def logged(self, weight: Impact, events: Iterable[Event] | None = None) -> list[Problem]:
        """One problem for each fault of that weight, by default in the latest attempt."""
        events = list(self.logs.events if events is None else events)
        # A server that only passes an error on may log it before the one that knows why.
        ranked = sorted(events, key=self._hides_cause) if weight is Impact.SYMPTOM else events
        first = {event.signature: event for event in reversed(ranked)}
        problems = [
            self._problem(first[signature], signature.meaning, events)
            for signature in SIGNATURES
            if signature in first and isinstance(signature.meaning, LoggedFault) and signature.meaning.weight is weight
        ]
        return once_each(telling_first(problems))

    @staticmethod
    def _hides_cause(event: Event) -> bool:
        return isinstance(event.meaning, LoggedFault) and hides_cause(innermost_cause(event.match.string))

    def _problem(self, event: Event, fault: LoggedFault, events: list[Event]) -> Problem:
        servers = {other.server for other in events if other.signature is event.signature and other.server}
        fields = {name: self.quoted(value or "") for name, value in event.match.groupdict().items()} | {
            "server": some_of(sorted(servers)),
            "quote": self.quoted(event.match.string),
            "context": self.quoted(event.match.string, *event.following),
            "following": self.quoted(*event.following[:1]) or "no reason given",
        }
        return event.problem(fault.code, fault.message.format_map(fields))

    def quoted(self, *lines: str) -> str:
        return excerpt(innermost_cause(redact(" ".join(lines), self.secrets)), _LONGEST_QUOTE).rstrip(".")

    def at_end_of_log(self, code: str, message: str) -> Problem:
        """A problem that no line states. `{ending}` in the message becomes the log's last words."""
        for path in self.logs.paths:
            number, tail = last_lines(path)
            if tail:
                return Problem(code, message.replace("{ending}", self.quoted(*tail)), str(path), number)
        return Problem(code, message.replace("{ending}", "(no log was written)"))


def telling_first(problems: Iterable[Problem]) -> list[Problem]:
    return sorted(problems, key=lambda problem: hides_cause(problem.message))


def once_each(problems: Iterable[Problem]) -> list[Problem]:
    first: dict[str, Problem] = {}
    for problem in problems:
        first.setdefault(problem.code, problem)
    return list(first.values())


@dataclass(frozen=True)
class HealthSign:
    """Something that has to be seen before a job is called healthy."""

    name: str
    seen: bool
    detail: str


def scored_rows(run: Run) -> list[Sample]:
    return [*(row for row in run.earlier_stages if row.status == "scored"), *run.scored]


def generates(run: Run, logs: Logs) -> bool:
    """Whether this is GDPVal with a policy at work, and no second judging of old deliverables."""
    return run.mode != "reward" and not (run.judged_again or logs.ever_marked(Mark.JUDGE_ONLY))


def gather_evidence(run: Run, logs: Logs) -> list[HealthSign]:
    rows = scored_rows(run)
    if run.mode == "reward" and not run.has_samples and (run.job or run.responses or run.path.is_file()):
        return _without_samples(run)
    evidence = []
    if generates(run, logs):
        evidence += [_logged("sandbox", logs, Mark.SANDBOX, "no task has started a sandbox yet"), *_policy(run, logs)]
    if run.mode != "reward":
        evidence.append(_judges(run, logs))
    waiting = "none yet" if run.stage is None else "none yet; a multistage run saves them at the end of a stage"
    return [*evidence, HealthSign("rows", bool(rows), f"{len(rows):,} scored" if rows else waiting)]


def _without_samples(run: Run) -> list[HealthSign]:
    """Some harnesses write nothing until they end, so only the adapter's counts show that the model answers."""
    responses, evidence = run.responses, []
    if responses and responses.answered:
        answers = f"{counted(responses.answered, 'response')}, {responses.cut_off or 0:,} cut off"
        evidence.append(HealthSign("responses", True, answers))
    is_over = not run.unfinished if run.job else run.path.is_file()
    return [*evidence, HealthSign("results", is_over, f"in {run.path.name}" if is_over else "none until the job ends")]


def _logged(name: str, logs: Logs, mark: Mark, otherwise: str) -> HealthSign:
    if events := logs.ever_marked(mark):
        return HealthSign(name, True, f"{events[0].path.name}:{events[0].line}")
    return HealthSign(name, False, otherwise if logs.paths else "the run has no logs, or they were not copied")


def _policy(run: Run, logs: Logs) -> list[HealthSign]:
    transcripts = [row for row in scored_rows(run) if row.reasons is not None]
    if not transcripts:
        # A row whose deliverable was judged again has no transcript, but the failure before it has.
        transcripts = [row for row in run.failures if row.reasons is not None]

    def evidence(name: str, count: int, mark: Mark) -> HealthSign:
        if transcripts:
            return HealthSign(name, bool(count), f"in {count:,} of {counted(len(transcripts), 'transcript')}")
        return _logged(name, logs, mark, "no transcript shows it yet")

    return [
        evidence("reasoning", sum(bool(transcript.reasons) for transcript in transcripts), Mark.REASONED),
        evidence("tool calls", sum(bool(transcript.last_tool) for transcript in transcripts), Mark.TOOL_CALLED),
    ]


def _judges(run: Run, logs: Logs) -> HealthSign:
    waiting = sorted({str(event.server) for event in unanswered_calls(run, logs)})
    if waiting and not logs.marked(Mark.GYM_FINISHED):
        return HealthSign("judges", False, f"still waiting for an answer from: {some_of(waiting)}")
    if not any(row.judgement for row in scored_rows(run)):
        return HealthSign("judges", False, "no verdict yet")
    return HealthSign("judges", True, f"answered: {some_of(_answered(run), 5) or 'the judge'}")


def _answered(run: Run) -> list[str]:
    return sorted({name for row in scored_rows(run) if row.judgement for name in row.judgement.judges})


def unanswered_calls(run: Run, logs: Logs) -> list[Event]:
    """Of panel members that have given no verdict. A proxy logs only the calls that go wrong."""
    answered = _answered(run)
    return [
        event
        for event in logs.events
        if event.meaning is not Mark.SERVER_START
        and (seat := _SEAT.fullmatch(event.server or ""))
        and not any(name.startswith(seat[1]) for name in answered)
    ]
