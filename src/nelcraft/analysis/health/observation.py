"""All that is known of one benchmark in a job, and its log events as problems."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from nelcraft.analysis.score.benchmark import score_benchmark
from nelcraft.analysis.score.coverage import coverage_problems
from nelcraft.base.documents import Problem
from nelcraft.base.redaction import redact
from nelcraft.base.wording import excerpt, some_of
from nelcraft.model.problems import RunProblem
from nelcraft.model.run import Run
from nelcraft.readers.launcher.jobs import JobFolder
from nelcraft.readers.launcher.logs import Event, Logs, last_lines
from nelcraft.readers.launcher.signatures import SIGNATURES
from nelcraft.readers.launcher.signatures.kinds import LoggedFault, Weight
from nelcraft.readers.launcher.status import ExecutionStatus
from nelcraft.readers.nested_errors import hides_cause, innermost_cause

_LONGEST_QUOTE = 240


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

    def logged(self, weight: Weight, events: Iterable[Event] | None = None) -> list[Problem]:
        """One problem for each fault of that weight, by default in the latest attempt."""
        events = list(self.logs.events if events is None else events)
        # A server that only passes an error on may log it before the one that knows why.
        ranked = sorted(events, key=self._hides_cause) if weight is Weight.SYMPTOM else events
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
