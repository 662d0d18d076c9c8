"""Taking a study's next steps on a Slurm cluster. Every step may be interrupted, and taken again by anyone."""

import time
from collections import Counter
from collections.abc import Callable
from dataclasses import replace

from nelcraft.config.launcher import load_config
from nelcraft.documents import Problem
from nelcraft.errors import NelcraftError
from nelcraft.execute import launcher, resubmit
from nelcraft.execute.canary import DEFAULT_TASKS, canary_overrides
from nelcraft.execute.check import check
from nelcraft.execute.ssh import Login, Unreachable
from nelcraft.execute.stop import stop
from nelcraft.execute.upload import copy_job_files
from nelcraft.execute.variables import submit_environment
from nelcraft.progress import Progress
from nelcraft.redaction import redact
from nelcraft.study import observe
from nelcraft.study.readiness import LaunchOptions, failure_of, obstacle
from nelcraft.study.record import JobRecord, Stage, Submission, last_stop, locked
from nelcraft.study.standing import Standing
from nelcraft.study.workspace import Job

_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 3.0, 60.0
_MOST_FAILURES_IN_A_ROW = 10
# By one command. A job that keeps ending needs a person.
_MOST_RESUMES = 3


def recover(entry: JobRecord) -> None:
    """Find out whether a submit that was interrupted has started a job."""
    if pending := entry.submitting:
        login = Login(pending.user, pending.host)
        new = [name for name in resubmit.job_folders(login, pending.output_dir) if name not in pending.earlier]
        if run := resubmit.adopt(login, pending.output_dir, new):
            setattr(entry, pending.stage, run)
        entry.submitting = None


class Controller:
    """`first` is called in the first step that has a job to start."""

    def __init__(
        self, standing: Standing, options: LaunchOptions, progress: Progress, first: Callable[[], None]
    ) -> None:
        self._first: Callable[[], None] | None = first
        self.standing, self.workspace = standing, standing.workspace
        self.options, self.progress = options, progress
        self.environment = submit_environment(options.env_file)
        self._stop = last_stop(self.workspace.folder)
        self._lock = -1
        self._is_first_step = True
        # Jobs that have passed lint and preflight, and those that this command tries again after a failure.
        self._ready: set[Job] = set()
        self._retried: set[Job] = set()
        self._resumes: Counter[Job] = Counter()

    def follow(self, describe: Callable[[], str]) -> bool:
        """Take steps until nothing is left to wait for, or return False as soon as the study has been edited."""
        pause, failures, shown = _FIRST_PAUSE_SECONDS, 0, ""
        while not self.workspace.is_edited():
            try:
                if not self.step():
                    return True
                failures = 0
                if (line := describe()) != shown:
                    self.progress(shown := line)
            except Unreachable:
                if self._is_first_step or (failures := failures + 1) == _MOST_FAILURES_IN_A_ROW:
                    raise
                self.progress("the login host does not answer; trying again")
            time.sleep(pause)
            pause = min(pause * 1.1, _LONGEST_PAUSE_SECONDS)
        return False

    def step(self) -> bool:
        """Do all that can be done now. Returns whether there is a job to wait for."""
        workspace = self.workspace
        with locked(workspace.folder, self.progress) as self._lock:
            if self._is_stopped() or workspace.is_edited():
                return not self._is_stopped()
            workspace.reload()
            try:
                self._tidy()
                self.standing.refresh()
                # Candidates are probed first: if none can run, the baseline is not needed.
                for job in reversed(workspace.jobs):
                    self._check_readiness(job)
                if self._ready and self._first:
                    self._first()
                    self._first = None
                waiting = [self._advance(job) for job in workspace.jobs if not self._is_stopped()]
            finally:
                workspace.save()
        self._is_first_step = False
        return any(waiting)

    def _is_stopped(self) -> bool:
        return last_stop(self.workspace.folder) != self._stop

    def _tidy(self) -> None:
        current = {job.key: job for job in self.workspace.jobs}
        for key, entry in self.workspace.record.jobs.items():
            recover(entry)
            if key not in current and not entry.retired and not entry.here and (run := entry.run or entry.canary):
                self.progress(f"{run} is no longer part of the study; cancelling what is left of it")
                stop(run)
            entry.retired = key not in current
            if key in current and entry.failure and self._is_first_step:
                entry.failure = None
                self._retried.add(current[key])

    def _check_readiness(self, job: Job) -> None:
        entry = self.workspace.entry(job)
        if not entry.canary and not entry.failure and self.standing.is_needed(job):
            self._is_ready(job)

    def _is_ready(self, job: Job) -> bool:
        if job not in self._ready:
            entry = self.workspace.entry(job)
            entry.failure = obstacle(self.workspace, job, self.options, self.progress)
            self._ready |= set() if entry.failure else {job}
        return job in self._ready

    def _advance(self, job: Job) -> bool:
        entry, seen = self.workspace.entry(job), self.standing.seen[job]
        try:
            if self._is_first_step and entry.run and self.standing.has_gaps(job):
                return self._resume(job, entry, entry.run, seen.samples, finished_too=True)
            if seen.finished:
                self._close(entry, seen)
                return False
            if not self.standing.is_needed(job):
                return self._halt(job, entry, seen)
            if entry.failure:
                return False
            if not entry.canary_passed and (is_busy := self._advance_canary(job, entry)) is not None:
                return is_busy
            return not self.options.canary and self._advance_run(job, entry, seen)
        except Unreachable:
            raise
        except NelcraftError as error:
            entry.failure = Problem("launch-failed", redact(str(error)))
            return False

    def _close(self, entry: JobRecord, seen: observe.Seen) -> None:
        if entry.run and entry.copy != str(seen.folder):
            # Its successor would otherwise stay in the queue for ever.
            stop(entry.run)
            entry.copy = str(seen.folder)

    def _halt(self, job: Job, entry: JobRecord, seen: observe.Seen) -> bool:
        """A job that has all its samples is left to write its results. So is a canary, which is small."""
        if entry.run and seen.active and not seen.has_all_samples:
            self.progress(f"{job.name}: no verdict needs more of it; stopping {entry.run}")
            stop(entry.run)
        return seen.active

    def _advance_canary(self, job: Job, entry: JobRecord) -> bool | None:
        """Whether it must be waited for, or None once it has passed."""
        if entry.canary is None:
            return self._submit(job, entry, "canary")
        try:
            seen = observe.see_on_cluster(entry.canary)
        except Unreachable:
            raise
        except NelcraftError:
            entry.canary = None  # its folder may be gone, and a new canary costs little
            raise
        if seen.active:
            return True
        if seen.cancelled and not seen.finished and self._resumes[job] < _MOST_RESUMES:
            return self._resume(job, entry, entry.canary, 0)
        health = check(entry.canary)
        stop(entry.canary)
        if not seen.finished or not seen.folder or health.verdict != "HEALTHY":
            entry.failure = failure_of(entry.canary, health, "the canary failed")
        else:
            entry.failure = self.standing.setup_problem(job, seen.folder)
        if entry.failure:
            entry.canary = None
            return self._baseline_is_active()
        entry.canary_passed = True
        return None

    def _advance_run(self, job: Job, entry: JobRecord, seen: observe.Seen) -> bool:
        if entry.run is None:
            # If the baseline cannot run, the fix may change every config.
            baselines = [
                other for other in self.workspace.jobs if other.is_baseline and other.benchmarks == job.benchmarks
            ]
            return all(self.workspace.entry(other).canary_passed for other in baselines) and self._submit(
                job, entry, "run"
            )
        if seen.error:
            raise NelcraftError(f"{seen.error}. To run {job.model} again from the start, rename it in the study")
        if seen.active:
            return True
        may_help = seen.cancelled or seen.samples > entry.samples_at_resume or job in self._retried
        if may_help and self._resumes[job] < _MOST_RESUMES:
            return self._resume(job, entry, entry.run, seen.samples)
        entry.failure = failure_of(entry.run, check(entry.run), "the run ended early")
        return self._baseline_is_active()

    def _baseline_is_active(self) -> bool:
        """After a candidate's failure, the next step may find that the baseline is not needed."""
        return any(seen.active for job, seen in self.standing.seen.items() if job.is_baseline)

    def _submit(self, job: Job, entry: JobRecord, stage: Stage) -> bool:
        if not self._is_ready(job):
            return False
        config = load_config(job.config, self.environment)
        user, host, folder = (
            str(config.root.get("execution", key).plain()) for key in ("username", "hostname", "output_dir")
        )
        overrides = canary_overrides(config, self.options.canary or DEFAULT_TASKS) if stage == "canary" else []
        copy_job_files(job.config, config, Login(user, host), self.progress)
        earlier = resubmit.job_folders(Login(user, host), folder)
        entry.submitting = Submission(stage=stage, user=user, host=host, output_dir=folder, earlier=earlier)
        self.workspace.save()
        # The launcher keeps the lock, so if this process is killed, the next one waits for the launcher to end.
        run = launcher.submit(job.config, overrides, self.environment, self.progress, locks=[self._lock])
        setattr(entry, stage, run)
        entry.submitting = None
        self.workspace.save()
        if stage == "run":
            self.standing.seen[job] = observe.Seen(active=True, queued=True)
        self.progress(f"{job.name}: submitted the {'canary' if stage == 'canary' else 'full run'} as {run}")
        return True

    def _resume(self, job: Job, entry: JobRecord, run: str, samples: int, *, finished_too: bool = False) -> bool:
        if not self._is_ready(job):
            return False
        self._retried.discard(job)
        self._resumes[job] += 1
        entry.resumes, entry.samples_at_resume = entry.resumes + 1, samples
        entry.copy = None
        self.workspace.save()
        resubmit.resume(run, load_config(job.config, self.environment), self.environment, finished_too=finished_too)
        if run == entry.run:
            self.standing.seen[job] = replace(self.standing.seen[job], active=True, queued=True, finished=False)
        self.progress(f"{job.name}: resumed {run}")
        return True
