"""This machine. Each job runs in a thread of `launch`, and ends with it."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from threading import Event

import msgspec

from nelcraft.base.documents import Problem
from nelcraft.base.errors import NelcraftError
from nelcraft.base.files import write_atomically
from nelcraft.base.progress import Count, Notice, Progress
from nelcraft.base.redaction import redact
from nelcraft.config.launcher import load_config
from nelcraft.launcher import local_folder
from nelcraft.launcher.here import LocalJob, OnLoaded, run_here
from nelcraft.places.local_runner import RunnerFolders, grade_stored_replies, run_job_here
from nelcraft.places.place import JobRecord, JobState, Ledger, Reading, Stage, StudyJob, gpus_in, runs_in, state_in
from nelcraft.readers import ReadOptions
from nelcraft.runner.attempts import STORES
from nelcraft.runner.meter import CREDIT, read_usage
from nelcraft.runner.speed import Timing
from nelcraft.runner.status import read_status, write_task_limit

_TICK_SECONDS = 0.1
# Reading the rows of a launcher's job may take this share of one processor.
_SHORTEST_PAUSE_SECONDS, _READING_SHARE = 0.5, 0.05


@dataclass
class _Worker:
    """A job's thread shares only these fields with the main thread."""

    folder: Path | None
    halt: Event = field(default_factory=Event)
    ended: Future[object] = field(default_factory=Future)

    def watch(self, folder: Path) -> bool:
        self.folder = folder
        return self.halt.is_set()


class ThisMachine:
    is_remote = False

    def __init__(
        self,
        ledger: Ledger,
        environment: Callable[[], Mapping[str, str]],
        progress: Progress,
        slots: int,
        cache: Path,
        *,
        times_endpoints: bool,
    ) -> None:
        self._ledger, self._environment, self._progress, self._cache = ledger, environment, progress, cache
        self.slots: int | None = slots
        self._times_endpoints = times_endpoints
        self._pool = ThreadPoolExecutor(slots)
        self._workers: dict[StudyJob, _Worker] = {}
        self._reading = ReadOptions()
        self._limits: dict[StudyJob, Mapping[str, int] | None] = {}
        self._last_read: dict[StudyJob, tuple[float, JobState]] = {}

    @contextmanager
    def running(self, on_loaded: Callable[[StudyJob], OnLoaded]) -> Iterator[None]:
        self._reading, self._on_loaded = ReadOptions(memo={}), on_loaded
        try:
            yield
        finally:
            for worker in self._workers.values():
                worker.halt.set()
            wait([worker.ended for worker in self._workers.values()])

    def prepare(self, job: StudyJob) -> None:
        entry, folders = self._ledger.entry(job), self._folders(job)
        if job.job and not self.observe(job).folder and grade_stored_replies(job.job, folders):
            entry.run = self._relative(folders.job)

    def run_of(self, job: StudyJob, stage: Stage = "run") -> str | None:
        run = self._ledger.entry(job).run if stage == "run" else None
        return run and str(self._ledger.folder / run)

    def observe(self, job: StudyJob, stage: Stage = "run") -> JobState:
        worker = self._workers.get(job)
        # Asked first, so that the files of a job that has ended are complete.
        is_working = worker is not None and not worker.ended.done()
        if worker and worker.folder:
            self._ledger.entry(job).run = self._relative(worker.folder)
        state = JobState(active=is_working)
        try:
            if run := self.run_of(job):
                state = self._state(job, Path(run), is_working or local_folder.is_running(Path(run)))
        except NelcraftError as error:
            state = JobState(error=str(error))
        if worker is None or is_working:
            return replace(state, interrupted=True, failure=None)
        if isinstance(reason := worker.ended.exception(), NelcraftError | OSError):
            return replace(state, failure=Problem("launch-failed", redact(str(reason))))
        worker.ended.result()
        return replace(state, interrupted=worker.halt.is_set())

    def _state(self, job: StudyJob, folder: Path, active: bool) -> JobState:
        if job.job and folder == self._folders(job).job:
            status = read_status(folder / "artifacts")
            if status is None or status.fingerprint != job.job.fingerprint:
                return JobState(active=active)
            finished = status.finished and not active
            return JobState(
                active=active,
                finished=finished,
                failure=status.failure,
                folder=folder,
                tallies=status.benchmarks,
                answered_by=status.answered_by,
                slow=status.slow if active else None,
                read_runs=lambda: runs_in(folder, active=active, finished=finished, options=self._reading),
            )
        until, state = self._last_read.get(job, (0.0, JobState()))
        if (state.folder, state.active) != (folder, active) or (active and time.monotonic() > until):
            began, state = time.thread_time(), state_in(folder, active=active)
            pause = max((time.thread_time() - began) / _READING_SHARE, _SHORTEST_PAUSE_SECONDS)
            self._last_read[job] = time.monotonic() + pause, state
        return state

    def start(self, job: StudyJob, stage: Stage, canary_tasks: int = 0) -> None:
        run, environment, on_loaded = self.run_of(job), self._environment(), self._on_loaded(job)
        self._last_read.pop(job, None)

        def progress(message: str) -> None:
            if not isinstance(message, Count):
                self._progress(message if isinstance(message, Notice) else f"{job.name}: {message}")

        if job.job:
            folders, allowance = self._folders(job), self._ledger.entry(job).allowance
            write_atomically(folders.replies / CREDIT, msgspec.json.encode(allowance and allowance.credit))
            keys = {role: environment.get(name) for role, name in job.key_variables.items()}
            # A user may pay for each request to an endpoint.
            is_timed = job.job.server or self._times_endpoints
            timing: Timing = None if not is_timed else "alone" if self.slots == 1 else "shared"
            worker = _Worker(folders.job)
            worker.ended = self._pool.submit(
                run_job_here, job.job, folders, environment, keys, progress, worker.watch, on_loaded, timing
            )
        else:
            earlier = Path(run) if run and Path(run).is_dir() else None
            if earlier:
                # Without its summary the job counts as unfinished, and runs the samples that it lacks.
                (earlier / "artifacts" / "results.yml").unlink(missing_ok=True)
            local, worker = LocalJob.of(job.file, environment), _Worker(earlier)
            worker.ended = self._pool.submit(
                run_here, local, progress, watch=worker.watch, folder=earlier, on_loaded=on_loaded
            )
        self._workers[job] = worker

    def resume(self, job: StudyJob, stage: Stage) -> None:
        self.start(job, stage)

    def limit(self, job: StudyJob, tasks: Mapping[str, int] | None) -> None:
        if job.job and (job not in self._limits or self._limits[job] != tasks):
            write_task_limit(self._folders(job).job / "artifacts", tasks)
            self._limits[job] = tasks

    def post(self, jobs: Sequence[StudyJob], files: Mapping[str, bytes]) -> None:
        """No job outlives the `launch` that takes its looks."""

    def stop(self, job: StudyJob, stage: Stage = "run") -> None:
        if worker := self._workers.get(job):
            worker.halt.set()

    def retire(self, entry: JobRecord) -> None:
        """Its job ended with the launch that started it."""

    def reading(self, run: str | None) -> Reading:
        return Reading(usage=read_usage(self._ledger.folder / run / "artifacts") if run else None)

    def gpus(self, job: StudyJob) -> int:
        return job.job.gpus if job.job else gpus_in(load_config(job.file, self._environment()))

    def add_replies(self, job: StudyJob, folder: Path) -> None:
        for name in filter(lambda name: (folder / name).is_file(), STORES):
            # The last line with a key counts, so the job's own come last.
            own = self._folders(job).replies / name
            write_atomically(own, b"\n".join(file.read_bytes() for file in (folder / name, own) if file.exists()))

    def list_weights(self, job: StudyJob) -> str:
        return ""

    def wait(self) -> None:
        if working := [worker.ended for worker in self._workers.values() if not worker.ended.done()]:
            wait(working, _TICK_SECONDS, FIRST_COMPLETED)
        else:
            time.sleep(_TICK_SECONDS / 10)

    def _folders(self, job: StudyJob) -> RunnerFolders:
        return RunnerFolders.in_study(self._ledger.folder, job.name, self._cache)

    def _relative(self, folder: Path) -> str:
        base = self._ledger.folder
        return str(folder.relative_to(base) if folder.is_relative_to(base) else folder)
