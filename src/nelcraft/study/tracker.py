"""Where a study stands: what each model has so far, which verdicts are settled, and which jobs are still needed."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import msgspec

from nelcraft.analysis.compare.comparability import differences_of_setup
from nelcraft.analysis.compare.results import Comparison, RepeatsNeeded, SideSummary
from nelcraft.base.documents import Problem
from nelcraft.base.errors import NelcraftError
from nelcraft.base.progress import Progress
from nelcraft.model.margin import is_ambiguous
from nelcraft.model.problems import RunProblem, warning
from nelcraft.model.run import Run
from nelcraft.model.sample import TOO_LONG
from nelcraft.places.place import JobState, Place, StudyJob
from nelcraft.runner.job import Tally
from nelcraft.stats.looks import Schedule, pass_rate, reached
from nelcraft.study.baseline import given_baseline, how_to_go_on, is_whole, looks_reached
from nelcraft.study.endpoints import endpoint_problems
from nelcraft.study.extensions import Tries, cheapest_extension
from nelcraft.study.verdicts import DecidingLook, SequentialTest, Side
from nelcraft.study.workspace import Workspace

SHORT_BASELINE = "short-baseline"
# Without a verdict, a study counts as a try once both sides have this share of a benchmark, and more than a canary.
_SHARE_OF_A_TRY, _FEWEST_TASKS_OF_A_TRY = 1 / 4, 50


class StudyTracker:
    """Call `refresh` first, and again to see what has happened since."""

    def __init__(self, workspace: Workspace, place: Place, progress: Progress, by: Sequence[str] = ()) -> None:
        study = workspace.study
        self.workspace, self.place = workspace, place
        self.states: dict[StudyJob, JobState] = {}
        self.settled: set[str] = set()
        # By candidate: what is wrong with its endpoint or the baseline's. It then has no verdict, and does not run.
        self.voided: dict[str, list[Problem]] = {}
        # The runs of a baseline that has run already.
        self.given: list[Run] = []
        if study.baseline.run:
            job, tasks = workspace.jobs[0].job, workspace.task_files()
            self.given = given_baseline(study, workspace.path, workspace.benchmarks, job, tasks, progress)
        # Those of them that stopped early, unless the study has the model and goes on with it.
        self._partial = [run for run in self.given if not (study.baseline.model or is_whole(run, study))]
        self._tries = Tries(workspace)
        groups = list(dict.fromkeys(job.benchmarks for job in workspace.jobs))
        self._tests = {
            entry.name: SequentialTest(study, groups, self._tries.schedule(entry), by) for entry in study.candidates
        }
        # Each job's samples, and how far it had come when they were read.
        self._runs: dict[StudyJob, tuple[object, Sequence[Run]]] = {}
        self._deciding: dict[str, DecidingLook] = {}

    def refresh(self, *, for_looks: bool = False) -> None:
        """With `for_looks`, a running job's samples are read again only once it has reached another look."""
        has_changed = False
        for job in self.workspace.jobs:
            had_finished = job in self.states and self.states[job].finished
            state = self.states[job] = self.place.observe(job)
            has_changed |= self._read(job, state, for_looks) or self.states[job].finished != had_finished
        if has_changed:
            self._take_looks()
        self._settle()

    def note_started(self, job: StudyJob) -> None:
        """A job that had finished takes back the verdicts that rested on its end."""
        before = self.states[job]
        self.states[job] = replace(before, active=True, queued=self.place.is_remote, finished=False)
        if before.finished:
            self._take_looks()
            self._settle()

    def _settle(self) -> None:
        study = self.workspace.study
        answered_by = {job.model: state.answered_by for job, state in self.states.items() if state.answered_by}
        self.voided = {
            entry.name: problems
            for entry in study.candidates
            if (problems := list(endpoint_problems(study, self.workspace.record, entry, answered_by)))
        }
        self.settled = self._deciding.keys() - self.voided.keys()

    def _take_looks(self) -> None:
        baseline, self._deciding = self.baseline, {}
        for entry in self.workspace.study.candidates:
            side = self.side(entry.name)
            if deciding := self._tests[entry.name].deciding_look(baseline, side):
                self._deciding[entry.name] = deciding
            is_a_try = deciding.verdict != "INVALID" if deciding else _far_into(baseline) & _far_into(side)
            if is_a_try:
                self._tries.note(entry, passed=bool(deciding and deciding.verdict == "PASS"))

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

    def _looks_reached(self, state: JobState) -> list[int]:
        """The number of benchmarks in each look that a job's own samples allow."""
        tallies = live_tallies(state)
        if not (tallies and self.workspace.study.stop_early):
            return []
        *early, _ = Schedule(len(tallies)).looks({name: each.tasks for name, each in tallies.items()})
        return [len(look.each) for look in reached(early, {name: each.prefix for name, each in tallies.items()})]

    @property
    def baseline(self) -> Side:
        entry = self.workspace.study.baseline
        return self.side(entry.name) if entry.model else Side(self.given, not self._partial)

    def short_baseline(self, candidate: str) -> RunProblem | None:
        """For a candidate that has no verdict after the last look that the given baseline allows."""
        if not self._partial or candidate in self.settled:
            return None
        names = self.workspace.jobs_of(candidate)[0].benchmarks
        ours, theirs = (
            [run for run in runs if run.benchmark in names] for runs in (self.side(candidate).runs, self.given)
        )
        if len(ours) < len(theirs) or looks_reached(ours) < looks_reached(theirs):
            return None
        return warning(SHORT_BASELINE, f"the verdict needs more tasks, but {how_to_go_on(self._partial)}")

    def side(self, model: str) -> Side:
        jobs = self.workspace.jobs_of(model)
        runs = [run for job in jobs for run in self._runs[job][1]]
        over = [name for job in jobs if self.states[job].finished for name in job.benchmarks]
        return Side(runs, all(self.states[job].finished for job in jobs), over)

    def open_schedules(self) -> dict[str, Schedule]:
        """The looks of each candidate that may yet get a verdict."""
        return {
            name: test.schedule
            for name, test in self._tests.items()
            if name not in (*self.settled, *self.voided)
            and not all(self.workspace.entry(job).failure for job in self.workspace.jobs_of(name))
        }

    def must_wait(self, job: StudyJob) -> bool:
        """A job that cannot stop itself starts only for a candidate that the runner's benchmarks have not failed."""
        first = self.workspace.jobs_of(job.model)[0]
        if job == first or not (first.job and self.workspace.study.stop_early) or self.workspace.entry(job).run:
            return False
        waiting = [name for name in self.open_schedules() if job.is_baseline or name == job.model]
        sides = ([self.baseline, self.side(name)] for name in waiting)
        return bool(waiting) and not any(all(side.has_finished(first.benchmarks) for side in both) for both in sides)

    def is_to_finish(self, candidate: str) -> bool:
        return any(self.workspace.entry(job).to_finish for job in self.workspace.jobs_of(candidate))

    @property
    def finishing(self) -> set[str]:
        """The candidates that have their verdict, but go on to the last task with the baseline."""
        chosen = filter(self.is_to_finish, self.settled)
        return {name for name in chosen if not (self.baseline.finished and self.side(name).finished)}

    @property
    def done(self) -> set[str]:
        return self.settled - self.finishing

    def is_needed(self, job: StudyJob) -> bool:
        """Whether more samples of it could still matter. The baseline is needed as long as a candidate needs it."""
        waiting = self._tests.keys() - self.done - self.voided.keys()
        if self.states[job].finished or not job.is_baseline:
            return not self.states[job].finished and job.model in waiting and not self.short_baseline(job.model)
        return any(
            not self.workspace.entry(other).failure for name in waiting for other in self.workspace.jobs_of(name)
        )

    def has_gaps(self, job: StudyJob) -> bool:
        """Whether it has finished without some samples that asking again may bring, and a verdict lacks them."""

        def lacks_some(run: Run) -> bool:
            # An endpoint may have a longer context by now. A server of ours has the same one.
            hopeless = int(run.columns.have("ended", TOO_LONG).sum()) if job.job and job.job.server else 0
            return bool(run.counts.missing or run.counts.failed > hopeless)

        may_count = self.states[job].finished and not self.workspace.study.allows_gaps
        if not (may_count and any(map(lacks_some, self._runs[job][1]))):
            return False
        candidates = {*(self._tests if job.is_baseline else [job.model])} - self.voided.keys()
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
        test, side = self._tests[candidate], self.side(candidate)
        deciding = None if pending else self._deciding[candidate]
        if candidate in self.done and self.is_to_finish(candidate):
            # A published verdict must fit the published scores. This one can only take an early PASS back.
            test = replace(test, study=msgspec.structs.replace(test.study, stop_early=False))
            deciding = test.deciding_look(self.baseline, side)
        result = test.compare(self.baseline, side, pending, self.without_runs(candidate))
        if deciding and deciding.verdict == result.verdict == "INCONCLUSIVE" and not result.no_pass_because:
            judged = test.judged(self.baseline, side, deciding.look)
            found = cheapest_extension(self.workspace, judged, test.schedule)
            repeats = RepeatsNeeded(max(found.repeats.values(), default=None), found.best_case) if found else None
            result = replace(
                result,
                extension=found,
                repeats_needed=result.repeats_needed and (repeats or RepeatsNeeded(None, False)),
            )
        return replace(
            result,
            candidate=replace(result.candidate, name=candidate, in_study=True),
            stopped_early=bool(deciding and deciding.is_early),
            problems=(*result.problems, *self._odd_limits(), *_on_extensions(test.schedule.extensions, result)),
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
        jobs = (*self.workspace.jobs_of(self.workspace.study.baseline.name), *self.workspace.jobs_of(candidate))
        is_spent = self.workspace.study.budget and any(self.workspace.entry(job).out_of_budget for job in jobs)
        yield self.short_baseline(candidate) or warning(
            "study-unfinished",
            f"the study is not finished, so any figures are on the tasks so far. "
            f"{'Raise its `budget` and run' if is_spent else 'Run'} `nelcraft launch {self.workspace.path}`",
        )


def live_tallies(state: JobState) -> dict[str, Tally]:
    """Of the benchmarks that are planned, and that the job has not given up."""
    return {name: each for name, each in state.tallies.items() if each.tasks and not each.is_given_up}


def _far_into(side: Side) -> set[str]:
    def is_far(run: Run) -> bool:
        return run.complete_prefix >= max(len(run.tasks) * _SHARE_OF_A_TRY, _FEWEST_TASKS_OF_A_TRY)

    return {run.benchmark for run in side.runs if is_far(run)}


def _on_extensions(count: int, result: Comparison) -> Iterator[RunProblem]:
    if count and result.verdict == "INCONCLUSIVE":
        message = (
            f"this is try {count + 1} for this candidate, and each is another chance of a false PASS. So a PASS now "
            f"needs the {100 - 200 * pass_rate(count):g}% interval, which is wider than the one shown"
        )
        yield warning("study-extended", message)
