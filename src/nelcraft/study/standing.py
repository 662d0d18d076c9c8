"""Where a study stands: what each model has so far, which verdicts are settled, and which jobs are still needed."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from nelcraft.analysis.compare.comparability import differences_of_setup
from nelcraft.analysis.compare.results import Comparison, SideSummary
from nelcraft.documents import Problem
from nelcraft.harnesses.search import read_runs
from nelcraft.model.margin import is_ambiguous
from nelcraft.model.problems import RunProblem, warning
from nelcraft.progress import Progress
from nelcraft.study.baseline import finished_baseline
from nelcraft.study.observe import Observer, Seen
from nelcraft.study.verdicts import Referee, Side
from nelcraft.study.workspace import Job, Workspace


class Standing:
    """Call `refresh` first, and again to see what has happened since."""

    def __init__(self, workspace: Workspace, progress: Progress, by: Sequence[str] = ()) -> None:
        study = workspace.study
        self.workspace = workspace
        self.observer = Observer(workspace)
        self.seen: dict[Job, Seen] = {}
        self.settled: set[str] = set()
        self._referees = {entry.name: Referee(study, workspace.benchmarks, by) for entry in study.candidates}
        self._given = study.baseline.run and finished_baseline(study, workspace.path, workspace.benchmarks, progress)

    def refresh(self, only: Collection[Job] | None = None) -> None:
        """`only` names the jobs that can have changed."""
        self.seen |= {job: self.observer.see(job) for job in (self.workspace.jobs if only is None else only)}
        baseline = self.baseline
        self.settled = {name for name, each in self._referees.items() if each.is_settled(baseline, self.side(name))}

    @property
    def baseline(self) -> Side:
        return Side(self._given, True) if self._given else self.side(self.workspace.study.baseline.name)

    def side(self, model: str) -> Side:
        seen = [self.seen[job] for job in self.workspace.jobs_of(model)]
        return Side([run for each in seen for run in each.runs], all(each.finished for each in seen))

    def failures(self, model: str) -> list[Problem]:
        return [failure for job in self.workspace.jobs_of(model) if (failure := self.workspace.entry(job).failure)]

    def is_needed(self, job: Job) -> bool:
        """Whether more samples of it could still matter. The baseline is needed as long as a candidate needs it."""
        if self.seen[job].finished:
            return False
        if not job.is_baseline:
            return job.model not in self.settled
        waiting = [name for name in self._referees if name not in self.settled]
        return any(
            not self.workspace.entry(other).failure for name in waiting for other in self.workspace.jobs_of(name)
        )

    def has_gaps(self, job: Job) -> bool:
        """Whether it has finished without some samples, for lack of which a verdict is INVALID."""
        if not self.seen[job].has_gaps or {"unequal-coverage", "incomplete-run"} & set(self.workspace.study.allow):
            return False
        return not all(map(self._stopped_early, self._referees if job.is_baseline else [job.model]))

    def _stopped_early(self, candidate: str) -> bool:
        return bool(self._referees[candidate].early_looks(self.baseline, self.side(candidate)))

    def setup_problem(self, job: Job, canary: Path) -> Problem | None:
        """How a candidate's first samples were made differently from those of a baseline that has run already."""
        if not self._given:
            return None
        pairs = ((before, run) for run in read_runs(canary) for before in self.baseline.of(run.benchmark))
        found = (problem for pair in pairs for problem in differences_of_setup(*pair))
        allowed = self.workspace.study.allow
        return next(
            (Problem(p.code, p.message) for p in found if p.severity == "error" and p.code not in allowed), None
        )

    def comparison(self, candidate: str) -> Comparison:
        """A candidate that is not settled is INCONCLUSIVE, or INVALID if one of its jobs or the baseline's failed."""
        no_runs = SideSummary(
            runs=(candidate,), folder=str(self.workspace.folder), mode="summary", model=None, agent=None, gym=None
        )
        pending = [] if candidate in self.settled else list(self._unsettled(candidate))
        result = self._referees[candidate].compare(self.baseline, self.side(candidate), pending, no_runs)
        return replace(
            result,
            candidate=replace(result.candidate, name=candidate),
            stopped_early=not pending and self._stopped_early(candidate),
            problems=(*result.problems, *self._odd_limits()),
        )

    def _odd_limits(self) -> Iterator[RunProblem]:
        for name, limit in (("margin", self.workspace.study.margin), ("cap", self.workspace.study.cap)):
            if limit and is_ambiguous(limit.number):
                message = (
                    f"the study's {name} of {limit} means {limit.size:g} points. If you meant {limit} points, "
                    f"write {limit}% in its file"
                )
                yield warning("odd-margin", message)

    def _unsettled(self, candidate: str) -> Iterator[RunProblem]:
        for model in (self.workspace.study.baseline.name, candidate):
            yield from (RunProblem(each.code, f"{model}: {each.message}") for each in self.failures(model))
            errors = (self.seen[job].error for job in self.workspace.jobs_of(model))
            yield from (RunProblem("unreadable-run", f"{model}: {error}") for error in errors if error)
        yield warning(
            "study-unfinished",
            f"the study is not finished, so any figures are on the tasks so far. "
            f"Run `nelcraft launch {self.workspace.path}`",
        )
