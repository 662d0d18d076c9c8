"""Running a study to its end on this machine, one model at a time or several at once."""

import time
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from pathlib import Path
from threading import Event

from nelcraft.analysis.score.soundness import BROKEN
from nelcraft.documents import Problem
from nelcraft.errors import NelcraftError
from nelcraft.execute import local_folder
from nelcraft.execute.check import check
from nelcraft.execute.here import LocalJob, run_here
from nelcraft.execute.variables import submit_environment
from nelcraft.progress import Count, Progress
from nelcraft.redaction import redact
from nelcraft.study import pacing
from nelcraft.study.drafts import is_endpoint
from nelcraft.study.readiness import LaunchOptions, failure_of, obstacle
from nelcraft.study.record import last_stop, locked
from nelcraft.study.standing import Standing
from nelcraft.study.workspace import Job

# Each job has a Gym of its own.
_MOST_ENDPOINTS_AT_ONCE = 4
# Its first samples are a job's canary: this share of them, within these limits.
_CANARY_SHARE, _FEWEST_CANARY_SAMPLES, _MOST_CANARY_SAMPLES = 0.05, 2, 40
# Reading the samples may take this share of one processor.
_SHORTEST_PAUSE_SECONDS, _READING_SHARE = 0.5, 0.05


@dataclass
class _Worker:
    """A job that runs in a thread. It shares only these fields with the main thread."""

    halt: Event = field(default_factory=Event)
    folder: Path | None = None

    def watch(self, folder: Path) -> bool:
        self.folder = folder
        return self.halt.is_set()


class LocalController:
    """`first` is called before the first job starts."""

    def __init__(
        self, standing: Standing, options: LaunchOptions, progress: Progress, first: Callable[[], None]
    ) -> None:
        self._first = first
        self.standing, self.workspace = standing, standing.workspace
        self.options, self.progress = options, progress
        self.environment = submit_environment(options.env_file)
        self._stop = last_stop(self.workspace.folder)
        self._running: dict[Job, tuple[_Worker, Future[Path]]] = {}
        study = self.workspace.study
        all_served = all(map(is_endpoint, study.models))
        self._at_once = study.parallel or (_MOST_ENDPOINTS_AT_ONCE if all_served else 1)

    def run(self, describe: Callable[[], str]) -> None:
        workspace, standing = self.workspace, self.standing
        with locked(workspace.folder, self.progress):
            workspace.reload()
            standing.refresh()
            for job in filter(standing.has_gaps, workspace.jobs):
                self._reopen(job)
            standing.refresh()
            # Candidates are probed first: if none can run, the baseline is not needed.
            for job in reversed(workspace.jobs):
                workspace.entry(job).failure = None
                if standing.is_needed(job):
                    workspace.entry(job).failure = obstacle(workspace, job, self.options, self.progress)
            workspace.save()
            if any(map(self._may_run, workspace.jobs)):
                self._first()
            if self._at_once == 1 and pacing.is_paced(workspace):
                self._turn(describe, is_first=True)
            self._turn(describe, is_first=False)

    def _reopen(self, job: Job) -> None:
        """Without its summary the job counts as unfinished, and runs the samples that it lacks."""
        if folder := self.standing.seen[job].folder:
            (folder / "artifacts" / "results.yml").unlink()
            self.workspace.entry(job).resumes += 1

    def _may_run(self, job: Job) -> bool:
        """If the baseline cannot run, the fix may change every config, so the candidates wait."""
        blocked = self.workspace.entry(job).failure or self.standing.failures(self.workspace.study.baseline.name)
        is_stopped = last_stop(self.workspace.folder) != self._stop
        return self.standing.is_needed(job) and not blocked and not is_stopped

    def _turn(self, describe: Callable[[], str], *, is_first: bool) -> None:
        """Give each job one start. In a first turn they stop part of the way, since the rest may not be needed."""
        waiting, shown = list(self.workspace.jobs), ""
        with ThreadPoolExecutor(self._at_once) as pool:
            try:
                while waiting or self._running:
                    started = time.thread_time()
                    self._look(is_first)
                    pause = max((time.thread_time() - started) / _READING_SHARE, _SHORTEST_PAUSE_SECONDS)
                    while waiting and len(self._running) < self._at_once:
                        if self._may_run(job := waiting.pop(0)) and not self._has_had_enough(job, is_first):
                            worker = _Worker()
                            self._running[job] = worker, pool.submit(self._run_job, job, worker)
                    if (
                        any(seen.samples for seen in self.standing.seen.values())
                        and self._running
                        and (line := describe()) != shown
                    ):
                        self.progress(shown := line)
                    wait([future for _, future in self._running.values()], min(pause, 30), FIRST_COMPLETED)
            finally:
                for worker, _ in self._running.values():
                    worker.halt.set()

    def _run_job(self, job: Job, worker: _Worker) -> Path:
        def progress(message: str) -> None:
            if not isinstance(message, Count):
                self.progress(f"{job.name}: {message}")

        return run_here(LocalJob.of(job.config, self.environment), progress, watch=worker.watch)

    def _look(self, is_first_turn: bool) -> None:
        ended = {job: self._running.pop(job) for job, (_, future) in list(self._running.items()) if future.done()}
        for job, (worker, future) in (self._running | ended).items():
            if folder := future.result() if job in ended and not future.exception() else worker.folder:
                self._note_folder(job, folder)
        self.standing.refresh(only=self._running | ended)
        for job, (worker, future) in ended.items():
            self._note_end(job, worker, future.exception())
        for job, (worker, _) in self._running.items():
            if self._may_run(job):
                self._judge_canary(job)
            is_done = not self._may_run(job) or self._has_had_enough(job, is_first_turn)
            if is_done and not self.standing.seen[job].has_all_samples:
                worker.halt.set()
        going_on = [job for job, (worker, _) in self._running.items() if not worker.halt.is_set()]
        for job in going_on:
            if folder := self._running[job][0].folder:
                local_folder.set_paused(folder, pacing.should_pause(self.standing, job, going_on))

    def _note_folder(self, job: Job, folder: Path) -> None:
        entry, base = self.workspace.entry(job), self.workspace.folder
        run = str(folder.relative_to(base) if folder.is_relative_to(base) else folder)
        if entry.run != run:
            entry.run, entry.canary_passed = run, False
            self.workspace.save()

    def _note_end(self, job: Job, worker: _Worker, error: BaseException | None) -> None:
        entry, run = self.workspace.entry(job), self.standing.observer.run_of(job)
        if isinstance(error, NelcraftError):
            entry.failure = Problem("launch-failed", redact(str(error)))
        elif error:
            raise error
        elif run and not worker.halt.is_set() and self.standing.is_needed(job):
            entry.failure = failure_of(run, check(run), "the run ended early")
        self.workspace.save()

    def _judge_canary(self, job: Job) -> None:
        entry, seen = self.workspace.entry(job), self.standing.seen[job]
        planned = sum(run.planned or 0 for run in seen.runs)
        arrived = planned - sum(run.counts.missing or 0 for run in seen.runs)
        enough = min(max(planned * _CANARY_SHARE, _FEWEST_CANARY_SAMPLES), _MOST_CANARY_SAMPLES)
        if entry.canary_passed or not seen.folder or arrived < enough:
            return
        health = check(str(seen.folder))
        if {problem.code for problem in health.problems} == {BROKEN} and self._waits_for_more(job, arrived):
            return
        if health.verdict == "UNHEALTHY":
            entry.failure = failure_of(str(seen.folder), health, "its first tasks failed")
        else:
            entry.failure = self.standing.setup_problem(job, seen.folder)
        entry.canary_passed = entry.failure is None
        self.workspace.save()

    def _waits_for_more(self, job: Job, arrived: int) -> bool:
        """A few empty or cut-off answers can be bad luck. If a candidate keeps giving them, the next look fails it."""
        has_looks = self.workspace.study.stop_early and not job.is_baseline and not self.options.canary
        return has_looks or arrived < _MOST_CANARY_SAMPLES

    def _has_had_enough(self, job: Job, is_first_turn: bool) -> bool:
        if self.options.canary:
            return self.workspace.entry(job).canary_passed
        return is_first_turn and pacing.has_had_its_first_turn(self.standing, job)
