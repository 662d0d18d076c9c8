"""Taking a study through its steps, wherever its jobs run. Every step may be interrupted and taken again."""

import math
from collections import Counter
from collections.abc import Sequence

import msgspec

from nelcraft.analysis.score.soundness import BROKEN, unanswered
from nelcraft.base.documents import Problem
from nelcraft.base.errors import NelcraftError
from nelcraft.base.progress import Progress
from nelcraft.base.redaction import redact
from nelcraft.launcher.launch import DEFAULT_TASKS
from nelcraft.launcher.ssh import Unreachable
from nelcraft.model.run import Run
from nelcraft.model.sample import TOO_LONG
from nelcraft.places.place import JobState, Stage, StudyJob, health_problem
from nelcraft.runner.job import Job
from nelcraft.stats.estimate import Estimate
from nelcraft.study import endpoints, pacing
from nelcraft.study.baseline import stored_replies
from nelcraft.study.costs import Accounts, seconds_left
from nelcraft.study.drift import StudyDrift
from nelcraft.study.pacing import ReferenceRelay
from nelcraft.study.readiness import LaunchOptions, obstacle
from nelcraft.study.record import last_stop
from nelcraft.study.status import progress_line
from nelcraft.study.tracker import StudyTracker

_MOST_FAILURES_IN_A_ROW = 10
# By one command. A job that keeps ending needs a person.
_MOST_RESUMES = 3
# On this machine, a job's first samples are its canary: this share of them, within these limits.
_CANARY_SHARE, _FEWEST_CANARY_SAMPLES, _MOST_CANARY_SAMPLES = 0.05, 2, 40
_CANARY_SAMPLES_OF_EACH_BENCHMARK = 5


def _are_only_too_hard(runs: Sequence[Run]) -> bool:
    """Whether the model answers everywhere and scores somewhere. The verdict leaves out what it cannot do at all."""
    return any(run.scored.column("score").any() for run in runs) and not any(
        unanswered(run, Estimate()) for run in runs
    )


class Outdated(Exception):
    """The study's jobs must be written again before it can go on."""


class Controller:
    def __init__(self, tracker: StudyTracker, options: LaunchOptions, progress: Progress) -> None:
        self.tracker, self.workspace, self.place = tracker, tracker.workspace, tracker.place
        self.options, self.progress = options, progress
        self._drift = StudyDrift(tracker, options, progress)
        self._references = ReferenceRelay(tracker)
        self._accounts = Accounts(tracker)
        self._stop = last_stop(self.workspace.folder)
        self._is_first_step = self._needs_drift = True
        # With one slot, each model first runs only part of the way, since the rest may not be needed.
        self._is_first_turn = self.place.slots == 1 and pacing.is_paced(self.workspace) and not options.canary
        # Jobs that have passed lint and preflight, and those that this command starts whatever happened to them.
        self._ready: set[StudyJob] = set()
        self._to_retry: set[StudyJob] = set()
        self._resumes: Counter[StudyJob] = Counter()
        self._shown: dict[StudyJob | None, str] = {}

    def launch(self) -> None:
        """Take every step that is possible now and, if it is to wait, go on to the end. Raises Outdated."""
        self._accounts.require_countable()
        if self.place.is_remote:
            self._follow() if self.options.wait or self.options.finish else self._step()
            return
        with self.workspace.locked(self.progress), self._accounts.timing(), self.place.running(self._drift.on_loaded):
            self._follow()

    def _follow(self) -> None:
        failures = 0
        while True:
            try:
                if not self._step():
                    break
                failures = 0
                self._show_progress()
            except Unreachable:
                if self._is_first_step or (failures := failures + 1) == _MOST_FAILURES_IN_A_ROW:
                    raise
                self.progress("the login host does not answer; trying again")
            self.place.wait()
        if self._ready:
            with self.workspace.locked(self.progress):
                endpoints.note_what_they_serve(self.workspace, self.options.environment)

    def _step(self) -> bool:
        """Returns whether there is a job to wait for."""
        workspace, tracker = self.workspace, self.tracker
        with workspace.locked(self.progress):
            if self._is_stopped():
                return False
            if self.place.is_remote and workspace.is_edited():
                self.progress(f"{workspace.path} has changed; going on with the new settings")
                raise Outdated
            if self._is_first_step:
                self._take_over_replies()
            for job in workspace.jobs if self._is_first_step or self.place.is_remote else ():
                if not job.is_baseline:
                    self._references.hand_on()
                self.place.prepare(job)
            tracker.refresh(for_looks=not self._is_first_step)
            if self._is_first_step:
                self._begin()
            self._keep_to_budget()
            self._overrule_needless_stops()
            self._references.hand_on()
            # Candidates are probed first: if none can run, the baseline is not needed.
            for job in reversed(workspace.jobs):
                if not workspace.entry(job).canary and tracker.is_needed(job):
                    self._is_ready(job)
            if self._ready and self._needs_drift:
                self._needs_drift = False
                self._drift.begin()
            self._drift.record_results()
            if self.place.is_remote and any(map(tracker.is_needed, workspace.jobs)):
                self.place.post(workspace.jobs, pacing.board_files(tracker))
            is_busy = any([self._advance(job) for job in workspace.jobs if not self._is_stopped()])  # noqa: C419
            workspace.save()
        self._is_first_step = False
        if self._is_first_turn and not is_busy:
            self._is_first_turn, is_busy = False, True
        return is_busy

    def _is_stopped(self) -> bool:
        return last_stop(self.workspace.folder) != self._stop

    def _take_over_replies(self) -> None:
        """A baseline that has both a run and a model goes on from that run."""
        for job in (job for job in self.workspace.jobs if job.is_baseline and not self.workspace.entry(job).run):
            if job.job and (folder := stored_replies(self.tracker.given, job.job)):
                self.place.add_replies(job, folder)

    def _begin(self) -> None:
        workspace, tracker, environment = self.workspace, self.tracker, self.options.environment
        endpoints.note_what_they_serve(workspace, environment)
        tracker.refresh(for_looks=True)
        is_outdated = workspace.note_stamps(self.place.list_weights)
        needed = [
            job for job in workspace.jobs if not tracker.states[job].finished and job.model not in tracker.settled
        ]
        if len(tracker.settled) < len(workspace.study.candidates):
            is_outdated |= endpoints.agree_on_requests(workspace, needed, tracker.given, environment, self.progress)
        if is_outdated:
            raise Outdated
        workspace.record.launched = msgspec.json.decode(msgspec.json.encode(workspace.study))
        current = {job.key for job in workspace.jobs}
        for key, entry in workspace.record.jobs.items():
            if key not in current and not entry.retired:
                self.place.retire(entry)
            entry.retired = key not in current
        for job in workspace.jobs:
            if workspace.entry(job).failure or tracker.has_gaps(job):
                self._to_retry.add(job)
        for job in self._to_retry:
            workspace.entry(job).failure = None

    def _overrule_needless_stops(self) -> None:
        """A job that has stopped itself although it is still needed goes on, and passes that look by."""
        tracker = self.tracker
        known: dict[StudyJob, int] = {}

        def stopped_in_vain() -> dict[StudyJob, int]:
            looks = {job: state.stopped_at for job, state in tracker.states.items() if state.stopped_at is not None}
            return {
                job: at
                for job, at in looks.items()
                if at > self.workspace.entry(job).overruled and tracker.is_needed(job)
            }

        # It may have seen samples of another job that came after that job was observed.
        while (found := stopped_in_vain()) and found != known:
            known = found
            tracker.refresh(for_looks=True)
        for job, look in found.items():
            self.workspace.entry(job).overruled = look
            self._resumes[job] = 0

    def _keep_to_budget(self) -> None:
        """A job that is stopped because the budget has changed starts again with its new share."""
        self._accounts.refresh(at_once=self._is_first_step)
        for job in self.workspace.jobs:
            allowance = self.workspace.entry(job).allowance
            if (allowance or self.tracker.states[job].active) and self._accounts.must_stop(job):
                self.place.stop(job, allowance.stage if allowance else "run")
                if self.place.is_remote:
                    self.tracker.refresh(for_looks=True)
                    self._accounts.refresh()

    def _is_ready(self, job: StudyJob) -> bool:
        entry = self.workspace.entry(job)
        if job not in self._ready and not entry.failure:
            entry.failure = obstacle(self.workspace, job, self.options, self.progress)
            self._ready |= set() if entry.failure else {job}
        return job in self._ready

    def _advance(self, job: StudyJob) -> bool:
        """Returns whether the job must be waited for."""
        try:
            return self._next_step(job)
        except Unreachable:
            raise
        except NelcraftError as error:
            self.workspace.entry(job).failure = Problem("launch-failed", redact(str(error)))
            return self._halt(job)

    def _next_step(self, job: StudyJob) -> bool:
        entry, state = self.workspace.entry(job), self.tracker.states[job]
        if self._references.hold_back(job, is_retry=job in self._to_retry):
            return self._halt(job)
        if state.finished and job in self._to_retry and self.tracker.has_gaps(job):
            return self._keep_running(job, "run", state)
        if not self._should_run(job):
            return self._halt(job)
        if not entry.canary_passed:
            if self.place.is_remote:
                canary = self.place.observe(job, "canary")
                if not canary.finished:
                    return self._keep_running(job, "canary", canary)
                self._judge_canary(job, "canary", canary)
            elif state.active and self._has_its_canary(job, state):
                self._judge_canary(job, "run", state)
            if not self._should_run(job):
                return self._halt(job)
        if not entry.run and self.place.is_remote and not self._baselines_canary_has_passed(job):
            return False
        self.place.limit(job, self._task_limit(job))
        return self._keep_running(job, "run", state)

    def _should_run(self, job: StudyJob) -> bool:
        entry, tracker = self.workspace.entry(job), self.tracker
        if entry.failure or not tracker.is_needed(job) or (self.options.canary and entry.canary_passed):
            return False
        if tracker.must_wait(job) and not self.options.canary:
            return False
        # If the baseline cannot run at all, the fix may change every job.
        baselines = (self.workspace.entry(other) for other in self.workspace.jobs if other.is_baseline)
        if not self.place.is_remote and any(each.failure and not each.canary_passed for each in baselines):
            return False
        return bool(tracker.finishing) or not (self._is_first_turn and pacing.has_had_its_first_turn(tracker, job))

    def _has_work(self, job: StudyJob) -> bool:
        return self.tracker.is_needed(job) and not self.workspace.entry(job).failure

    def _baselines_canary_has_passed(self, job: StudyJob) -> bool:
        baselines = (other for other in self.workspace.jobs if other.is_baseline and other.benchmarks == job.benchmarks)
        return all(self.workspace.entry(other).canary_passed for other in baselines)

    def _task_limit(self, job: StudyJob) -> dict[str, int] | None:
        if self.options.canary:
            return dict.fromkeys(job.benchmarks, self._canary_tasks(job.job)) if job.job else None
        return None if self.tracker.finishing else pacing.task_limit(self.tracker, job)

    def _halt(self, job: StudyJob) -> bool:
        """A job that has all its samples is left to write its results. So is a canary, which is small."""
        state = self.tracker.states[job]
        if not state.active or not 0 < state.planned == state.scored:
            self.place.stop(job)
        return state.active

    def _keep_running(self, job: StudyJob, stage: Stage, state: JobState) -> bool:
        entry, run, states = self.workspace.entry(job), self.place.run_of(job, stage), self.tracker.states
        if state.active:
            return True
        is_paused = self._accounts.has_run_out(job) and not state.error
        if not is_paused and (state.failure or state.error or (run and not self._may_resume(job, stage, state))):
            entry.failure = state.failure or self._why_it_ended(job, stage, state)
            if stage == "canary":
                if not state.error:
                    self.place.stop(job, stage)
                entry.canary = None  # a new one costs little
            return False
        if not self._is_ready(job):
            return False
        if self.place.slots and sum(each.active for each in states.values()) >= self.place.slots:
            return True
        waiting = [each for each in states if not self.workspace.entry(each).allowance and self._has_work(each)]
        if not self._accounts.allow(job, stage, waiting):
            return False
        self._to_retry.discard(job)
        if run:
            self._resumes[job] += not is_paused
            entry.samples_at_resume = state.scored if stage == "run" else 0
            self.place.resume(job, stage)
        else:
            self.place.start(job, stage, self.options.canary or DEFAULT_TASKS)
        if stage == "run":
            self.tracker.note_started(job)
        return True

    def _may_resume(self, job: StudyJob, stage: Stage, state: JobState) -> bool:
        has_advanced = self.place.is_remote and state.scored > self.workspace.entry(job).samples_at_resume
        may_help = state.interrupted or (stage == "run" and (has_advanced or job in self._to_retry))
        return may_help and self._resumes[job] < _MOST_RESUMES

    def _why_it_ended(self, job: StudyJob, stage: Stage, state: JobState) -> Problem:
        if state.error:
            advice = f". To run {job.model} again from the start, rename it in the study" * (stage == "run")
            return Problem("launch-failed", redact(state.error + advice))
        what_happened = "the canary failed" if stage == "canary" else "the run ended early"
        found = health_problem(self.place.run_of(job, stage) or "", what_happened, has_ended=True)
        return found or Problem("job-unfinished", f"{what_happened}, without its results")

    def _canary_tasks(self, job: Job) -> int:
        """For `--canary` on this machine: enough to time the server under its full load. The run keeps the samples."""
        samples = max(
            _MOST_CANARY_SAMPLES, _CANARY_SAMPLES_OF_EACH_BENCHMARK * len(job.benchmarks), 2 * job.concurrency
        )
        return max(math.ceil(samples / sum(each.repeats or 1 for each in job.benchmarks)), self.options.canary or 0)

    def _has_its_canary(self, job: StudyJob, state: JobState) -> bool:
        # Cutting off its slowest samples would make the run look faster than it is.
        if self.options.canary and state.tallies and job.job:
            tasks = self._canary_tasks(job.job)
            return all(each.is_given_up or each.prefix >= min(tasks, each.tasks) for each in state.tallies.values())
        return state.arrived >= self._canary_size(job, state)

    def _canary_size(self, job: StudyJob, state: JobState) -> float:
        if job.job:
            # The runner ends by itself if nothing works, and a few empty answers can be bad luck.
            wanted = max(_MOST_CANARY_SAMPLES, _CANARY_SAMPLES_OF_EACH_BENCHMARK * len(job.benchmarks))
            return min(max(state.planned, 1), wanted)
        return min(max(state.planned * _CANARY_SHARE, _FEWEST_CANARY_SAMPLES), _MOST_CANARY_SAMPLES)

    def _judge_canary(self, job: StudyJob, stage: Stage, state: JobState) -> None:
        entry, is_apart = self.workspace.entry(job), stage == "canary"
        ignored = []
        runs = state.read_runs() if is_apart else ()
        if job.job and all(run.scored or run.columns.have("ended", TOO_LONG).all() for run in runs):
            # The verdict allows for the samples that the runner gives up.
            ignored.append("failed-rollouts")
        if not is_apart and self.workspace.study.stop_early and not job.is_baseline and not self.options.canary:
            # A candidate that keeps giving empty or cut-off answers fails at its first look.
            ignored.append(BROKEN)
        elif job.job and len(job.benchmarks) > 1 and _are_only_too_hard(state.read_runs()):
            ignored.append(BROKEN)
        what_happened = "the canary failed" if is_apart else "its first tasks failed"
        problem = health_problem(self.place.run_of(job, stage) or "", what_happened, ignored, has_ended=is_apart)
        if problem and problem.code == BROKEN and not is_apart and not job.job and state.arrived < _MOST_CANARY_SAMPLES:
            return
        entry.failure = problem or self.tracker.setup_problem(job, state)
        entry.canary_passed = entry.failure is None
        if is_apart:
            self.place.stop(job, stage)
            entry.canary = entry.canary if entry.canary_passed else None

    def _show_progress(self) -> None:
        states = self.tracker.states
        lines: dict[StudyJob | None, str] = {
            job: f"{job.name}: {each.slow}" for job, each in states.items() if each.slow
        }
        if self.place.is_remote or any(state.arrived for state in states.values()):
            lines[None] = progress_line(self.tracker, None if self.options.canary else seconds_left(self._accounts))
        for about, line in lines.items():
            # A slow request is named once, and again only after it has ended.
            if line != self._shown.get(about) and (about is None or about not in self._shown):
                self.progress(line)
        self._shown = lines
