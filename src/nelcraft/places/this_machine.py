"""This machine. Each job runs in a thread of `launch`, and ends with it."""

import shlex
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from threading import Event

import msgspec

from nelcraft.base.documents import Problem
from nelcraft.base.errors import NelcraftError
from nelcraft.base.files import write_atomically
from nelcraft.base.progress import Count, Notice, Progress, silent
from nelcraft.base.redaction import redact
from nelcraft.catalog.engines import ENGINES
from nelcraft.config.gym_section import TASKS_FOLDER
from nelcraft.config.launcher import load_config
from nelcraft.launcher import local_folder, local_job
from nelcraft.launcher.here import LocalJob, run_here
from nelcraft.launcher.local_job import OnLoaded, Watch
from nelcraft.machine import toolchain
from nelcraft.machine.processes import QUIET_ENVIRONMENT, Command
from nelcraft.model.manifest import EXIT_STATUS
from nelcraft.places.place import JobRecord, JobState, Ledger, Reading, Stage, StudyJob, gpus_in, runs_in, state_in
from nelcraft.readers import ReadOptions
from nelcraft.runner.attempts import STORES
from nelcraft.runner.bundle import runner_bundle
from nelcraft.runner.job import LM_EVAL, Job, read_status, write_task_limit
from nelcraft.runner.meter import CREDIT, read_usage
from nelcraft.runner.run import KEY_VARIABLES, Workplace, run_job
from nelcraft.runner.speed import Timing
from nelcraft.serving import local_server

# NVIDIA's and AMD's.
_GPU_DEVICES = Path("/dev/nvidiactl"), Path("/dev/kfd")
_TICK_SECONDS = 0.1
# Reading the rows of a launcher's job may take this share of one processor.
_SHORTEST_PAUSE_SECONDS, _READING_SHARE = 0.5, 0.05


@dataclass(frozen=True)
class RunnerFolders:
    # With artifacts/ and logs/, like a launcher's.
    job: Path
    replies: Path
    tasks: Path
    # For Gym's data and the environments of its servers.
    cache: Path

    @classmethod
    def in_study(cls, study: Path, name: str, cache: Path = Path()) -> "RunnerFolders":
        return cls(study / "runs" / name / "job", study / "runs" / name / "replies", study / TASKS_FOLDER, cache)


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
        self.has_gpus = any(device.exists() for device in _GPU_DEVICES)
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
        if job.job and not self.observe(job).folder and _grade_stored_replies(job.job, folders):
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
                _run_job_here, job.job, folders, environment, keys, progress, worker.watch, on_loaded, timing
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


def _grade_stored_replies(job: Job, folders: RunnerFolders) -> bool:
    """Write the job's rows without a model, if it has stored replies and needs no Gym to grade them."""
    if any(benchmark.needs_gym for benchmark in job.benchmarks) or not folders.replies.is_dir():
        return False
    with local_folder.occupied(local_folder.laid_out(folders.job)):
        status = run_job(job, _workplace(folders, None, {}, silent))
        (folders.job / EXIT_STATUS).unlink(missing_ok=True)
        if status.finished:
            (folders.job / EXIT_STATUS).write_text("0\n")
    return True


def _run_job_here(
    job: Job,
    folders: RunnerFolders,
    environment: Mapping[str, str],
    keys: Mapping[str, str | None],
    progress: Progress,
    watch: Watch,
    on_loaded: OnLoaded,
    timing: Timing,
) -> None:
    """Run a job of the runner, with its model server. Only a Gym benchmark needs another Python.

    `keys` are by role. Raises ServerFailure and AlreadyRunning; any other failure is in the job's status.
    """
    folder, url = folders.job, job.model.source or ""
    gym = toolchain.gym(progress) if any(benchmark.needs_gym for benchmark in job.benchmarks) else None
    lm_eval = toolchain.lm_eval(progress) if any(each.server == LM_EVAL for each in job.benchmarks) else ""
    with ExitStack() as stack:
        lock = stack.enter_context(local_folder.occupied(local_folder.laid_out(folder)))
        attempt = stack.enter_context(local_job.attempting(folder, watch, lock, resumable=False))
        if job.server:
            engine, log = ENGINES[job.server.engine or ""], attempt.log("server")
            arguments, name = shlex.split(job.server.flags or ""), job.model.name or ""
            serving = local_server.serving_model(
                engine,
                url,
                log,
                arguments,
                environment,
                progress,
                name=name,
                gpus=job.gpus,
                watch=attempt.look,
                locks=[lock],
            )
            attempt.server = server = stack.enter_context(serving)
            on_loaded(server, attempt.look)
            url, keys = f"{server.url}/v1/chat/completions", {**keys, "policy": server.key}
        if gym:
            scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="nelcraft-")))
            command = _in_gym(job, url, folders, gym, scratch, environment, keys, lm_eval)
            attempt.run(replace(command, environment={**command.environment, "JOB_TIMING": timing or ""}), progress)
            return
        output = stack.enter_context(attempt.log("client").open("w", buffering=1))
        place = _workplace(folders, url, keys, lambda line: print(redact(line), file=output))
        status = run_job(job, replace(place, watch=attempt.look, timing=timing))
        attempt.look()
        (folder / EXIT_STATUS).write_text(f"{int(not status.finished)}\n")


def _workplace(folders: RunnerFolders, url: str | None, keys: Mapping[str, str | None], log: Progress) -> Workplace:
    artifacts, replies, tasks = folders.job / "artifacts", folders.replies, folders.tasks
    return Workplace(
        artifacts=artifacts,
        replies=replies,
        tasks=tasks,
        url=url,
        keys=keys,
        log=log,
        tick_seconds=_TICK_SECONDS,
        lm_eval=toolchain.lm_eval,
    )


def _in_gym(
    job: Job,
    url: str,
    folders: RunnerFolders,
    gym: Path,
    scratch: Path,
    environment: Mapping[str, str],
    keys: Mapping[str, str | None],
    lm_eval: Path | str,
) -> Command:
    (scratch / "runner.zip").write_bytes(runner_bundle()[1])
    (scratch / "job.json").write_bytes(msgspec.json.encode(job))
    folders.cache.mkdir(parents=True, exist_ok=True)
    given = {KEY_VARIABLES[role]: key for role, key in keys.items()} | {"HF_TOKEN": environment.get("HF_TOKEN")}
    paths = {
        "PYTHONPATH": scratch / "runner.zip",
        "GYM_ENV": gym,
        "JOB_RESULTS": folders.job / "artifacts",
        "JOB_REPLIES": folders.replies,
        "JOB_TASKS": folders.tasks,
        "JOB_LM_EVAL": lm_eval,
        "JOB_CACHE": folders.cache,
        "HF_HOME": folders.cache / "huggingface",
        "UV_CACHE_DIR": folders.cache / "uv",
    }
    variables = {
        **local_job.private_environment(scratch, gym / "bin" / "python"),
        **QUIET_ENVIRONMENT,
        **local_job.inherited_variables(environment),
        **{name: value for name, value in given.items() if value},
        **{name: str(path) for name, path in paths.items()},
    }
    return Command([str(gym / "bin" / "python"), "-m", "nelcraft.runner", "job.json", url], variables, scratch)
