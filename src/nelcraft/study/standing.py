"""Where a study stands: what each model has so far, which verdicts are settled, and which jobs are still needed."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from nelcraft.analysis.compare.comparability import differences_of_setup
from nelcraft.analysis.compare.results import Comparison, SideSummary
from nelcraft.documents import Problem
from nelcraft.errors import NelcraftError
from nelcraft.model.margin import is_ambiguous
from nelcraft.model.problems import RunProblem, warning
from nelcraft.model.run import Run
from nelcraft.model.sample import TOO_LONG
from nelcraft.places.place import JobState, Place, StudyJob
from nelcraft.progress import Progress
from nelcraft.study.baseline import finished_baseline
from nelcraft.study.endpoints import endpoint_problems
from nelcraft.study.verdicts import Referee, Side, looks_at
from nelcraft.study.workspace import Workspace


class Standing:
    """Call `refresh` first, and again to see what has happened since."""

    def __init__(self, workspace: Workspace, place: Place, progress: Progress, by: Sequence[str] = ()) -> None:
        study = workspace.study
        self.workspace, self.place = workspace, place
        self.states: dict[StudyJob, JobState] = {}
        self.settled: set[str] = set()
        # By candidate: what is wrong with its endpoint or the baseline's. It then has no verdict, and does not run.
        self.voided: dict[str, list[Problem]] = {}
        # The runs of a baseline that has run already.
        self.given = (
            finished_baseline(study, workspace.path, workspace.benchmarks, progress) if study.baseline.run else []
        )
        self._referees = {entry.name: Referee(study, workspace.benchmarks, by) for entry in study.candidates}
        # Each job's samples, and how far it had come when they were read.
        self._runs: dict[StudyJob, tuple[object, Sequence[Run]]] = {}
        self._decided: set[str] = set()
        # Kept apart from `states`, which the controller updates when it resumes a job.
        self._finished: set[StudyJob] | None = None

    def refresh(self, *, for_looks: bool = False) -> None:
        """With `for_looks`, a running job's samples are read again only once it has reached another look."""
        study, has_changed = self.workspace.study, False
        for job in self.workspace.jobs:
            state = self.states[job] = self.place.observe(job)
            has_changed |= self._read(job, state, for_looks)
        finished = {job for job, state in self.states.items() if state.finished}
        if has_changed or finished != self._finished:
            baseline, self._finished = self.baseline, finished
            self._decided = {
                name for name, each in self._referees.items() if each.is_settled(baseline, self.side(name))
            }
        answered_by = {job.model: state.answered_by for job, state in self.states.items() if state.answered_by}
        self.voided = {
            entry.name: problems
            for entry in study.candidates
            if (problems := list(endpoint_problems(study, self.workspace.record, entry, answered_by)))
        }
        self.settled = self._decided - self.voided.keys()

    def _read(self, job: StudyJob, state: JobState, for_looks: bool) -> bool:
        known, runs = self._runs.get(job, (None, ()))
        stage: object = state.active, state.finished, state.folder, state.scored, state.arrived
        if for_looks and state.active:
            stage = self._looks_reached(state) or known
        if stage != known:
            try:
                runs = state.read_runs()
            except NelcraftError as error:
                self.states[job], runs, stage = JobState(error=str(error)), (), None
        self._runs[job] = stage, runs
        return stage != known

    def _looks_reached(self, state: JobState) -> int:
        study, count = self.workspace.study, len(self.workspace.benchmarks)
        tallies = state.tallies.values() if study.stop_early else ()
        return sum(look.tasks <= each.prefix for each in tallies for look in looks_at(study, each.tasks, count)[:-1])

    @property
    def baseline(self) -> Side:
        return Side(self.given, True) if self.given else self.side(self.workspace.study.baseline.name)

    def side(self, model: str) -> Side:
        jobs = self.workspace.jobs_of(model)
        runs = [run for job in jobs for run in self._runs[job][1]]
        return Side(runs, all(self.states[job].finished for job in jobs))

    def is_needed(self, job: StudyJob) -> bool:
        """Whether more samples of it could still matter. The baseline is needed as long as a candidate needs it."""
        waiting = self._referees.keys() - self.settled - self.voided.keys()
        if self.states[job].finished or not job.is_baseline:
            return not self.states[job].finished and job.model in waiting
        return any(
            not self.workspace.entry(other).failure for name in waiting for other in self.workspace.jobs_of(name)
        )

    def has_gaps(self, job: StudyJob) -> bool:
        """Whether it has finished without some samples that asking again may bring, and a verdict lacks them."""

        def lacks_some(run: Run) -> bool:
            # An endpoint may have a longer context by now. A server of ours has the same one.
            hopeless = int(run.columns.have("ended", TOO_LONG).sum()) if job.job and job.job.server else 0
            return bool(run.counts.missing or run.counts.failed > hopeless)

        is_allowed = {"unequal-coverage", "incomplete-run"} & set(self.workspace.study.allow)
        if is_allowed or not self.states[job].finished or not any(map(lacks_some, self._runs[job][1])):
            return False
        candidates = {*(self._referees if job.is_baseline else [job.model])} - self.voided.keys()
        return any(self.comparison(name).verdict not in ("PASS", "FAIL") for name in candidates)

    def setup_problem(self, job: StudyJob, canary: JobState) -> Problem | None:
        """How a candidate's first samples were made differently from those of a baseline that has run already."""
        if not self.given:
            return None
        pairs = ((before, run) for run in canary.read_runs() for before in self.baseline.of(run.benchmark))
        found = (problem for pair in pairs for problem in differences_of_setup(*pair))
        allowed = self.workspace.study.allow
        return next(
            (Problem(p.code, p.message) for p in found if p.severity == "error" and p.code not in allowed), None
        )

    def comparison(self, candidate: str) -> Comparison:
        """A candidate that is not settled is INCONCLUSIVE, or INVALID if one of its jobs or the baseline's failed."""
        pending = [] if candidate in self.settled else list(self._unsettled(candidate))
        referee, side = self._referees[candidate], self.side(candidate)
        result = referee.compare(self.baseline, side, pending, self.without_runs(candidate))
        return replace(
            result,
            candidate=replace(result.candidate, name=candidate),
            stopped_early=not pending and bool(referee.early_looks(self.baseline, side)),
            problems=(*result.problems, *self._odd_limits()),
        )

    def without_runs(self, model: str) -> SideSummary:
        folder = str(self.workspace.folder)
        return SideSummary(runs=(model,), folder=folder, mode="summary", model=None, agent=None, gym=None)

    def _odd_limits(self) -> Iterator[RunProblem]:
        for name, limit in (("margin", self.workspace.study.margin), ("cap", self.workspace.study.cap)):
            if limit and is_ambiguous(limit.number):
                message = (
                    f"the study's {name} of {limit} means {limit.size:g} points. If you meant {limit} points, "
                    f"write {limit}% in its file"
                )
                yield warning("odd-margin", message)

    def _unsettled(self, candidate: str) -> Iterator[RunProblem]:
        if candidate in self.voided:
            yield from (RunProblem(each.code, each.message) for each in self.voided[candidate])
            return
        for model in (self.workspace.study.baseline.name, candidate):
            failures = (self.workspace.entry(job).failure for job in self.workspace.jobs_of(model))
            yield from (RunProblem(each.code, f"{model}: {each.message}") for each in failures if each)
            errors = (self.states[job].error for job in self.workspace.jobs_of(model))
            yield from (RunProblem("unreadable-run", f"{model}: {error}") for error in errors if error)
        yield warning(
            "study-unfinished",
            f"the study is not finished, so any figures are on the tasks so far. "
            f"Run `nelcraft launch {self.workspace.path}`",
        )
