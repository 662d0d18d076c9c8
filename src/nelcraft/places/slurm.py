"""A Slurm cluster, reached through the launcher and ssh. Every step may be interrupted, and taken again by anyone."""

import hashlib
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import replace
from pathlib import Path

from nelcraft.catalog.engines import served_model
from nelcraft.config.gym_section import BOARD_DIR
from nelcraft.config.launcher import LauncherConfig, load_config
from nelcraft.errors import NelcraftError
from nelcraft.execute import launcher, resubmit
from nelcraft.execute.canary import canary_overrides
from nelcraft.execute.remote import local_copy
from nelcraft.execute.slurm import chains
from nelcraft.execute.ssh import Login, Unreachable, last_words, run_script
from nelcraft.execute.stop import stop
from nelcraft.execute.upload import copy_job_files
from nelcraft.places.place import JobRecord, JobState, Ledger, Stage, StudyJob, Submission, state_in
from nelcraft.progress import Progress
from nelcraft.runner.status import read_status

_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 3.0, 60.0
# Hashing the weights would tie up a login node, so their sizes and times stand for them.
_LIST_WEIGHTS = r"""
find -L "$1" -maxdepth 1 -type f \( -name '*.safetensors' -o -name '*.gguf' -o -name '*.bin' \) -printf '%f %s %T@\n' |
    LC_ALL=C sort
"""
# Arguments: the folder, then pairs of a file's name and its text.
_POST = r"""
mkdir -p -- "$1" && cd "$1" && shift || exit
while (($#)); do printf %s "$2" >".$1.new" && mv ".$1.new" "$1" && shift 2 || exit; done
"""


def recover(entry: JobRecord) -> None:
    """Find out whether a submit that was interrupted has started a job."""
    if pending := entry.submitting:
        login = Login(pending.user, pending.host)
        new = [name for name in resubmit.job_folders(login, pending.output_dir) if name not in pending.earlier]
        if run := resubmit.adopt(login, pending.output_dir, new):
            setattr(entry, pending.stage, run)
        entry.submitting = None


class Slurm:
    is_remote = True
    slots: int | None = None

    def __init__(self, ledger: Ledger, environment: Callable[[], Mapping[str, str]], progress: Progress) -> None:
        self._ledger, self._environment, self._progress = ledger, environment, progress
        self._pause = _FIRST_PAUSE_SECONDS
        # A run that has ended is read only once.
        self._ended: dict[tuple[str, int], JobState] = {}
        self._posted: Mapping[str, bytes] = {}
        self._without_successor: set[tuple[str, int]] = set()

    def running(self, on_loaded: object) -> AbstractContextManager[object]:
        return nullcontext()

    def prepare(self, job: StudyJob) -> None:
        recover(self._ledger.entry(job))

    def run_of(self, job: StudyJob, stage: Stage = "run") -> str | None:
        entry = self._ledger.entry(job)
        return entry.run if stage == "run" else entry.canary

    def observe(self, job: StudyJob, stage: Stage = "run") -> JobState:
        """Raises Unreachable."""
        entry, run = self._ledger.entry(job), self.run_of(job, stage)
        if run is None:
            return JobState()
        if (state := self._ended.get((run, entry.resumes))) is None:
            copy = Path(entry.copy) if entry.copy and stage == "run" else None
            try:
                state = state_in(copy, active=False) if copy and copy.exists() else _state_on_cluster(run)
            except Unreachable:
                raise
            except NelcraftError as error:
                return JobState(error=str(error))
            if not state.active:
                self._ended[run, entry.resumes] = state
        return state

    def start(self, job: StudyJob, stage: Stage, canary_tasks: int) -> None:
        entry, config = self._ledger.entry(job), self._config(job)
        login, folder = _login(config), str(config.root.get("execution", "output_dir").plain())
        overrides = canary_overrides(config, canary_tasks) if stage == "canary" else []
        copy_job_files(job.file, config, login, self._progress)
        if board := _board(config):
            # These scores are of other settings or weights.
            run_script(login, 'rm -f -- "$1"', f"{board}/{job.name}.json")
        earlier = resubmit.job_folders(login, folder)
        entry.submitting = Submission(stage=stage, user=login.user, host=login.host, output_dir=folder, earlier=earlier)
        self._ledger.save()
        # The launcher keeps the lock, so if this process is killed, the next one waits for the launcher to end.
        locks = [self._ledger.lock_descriptor]
        run = launcher.submit(job.file, overrides, self._environment(), self._progress, locks=locks)
        setattr(entry, stage, run)
        entry.submitting = None
        self._ledger.save()
        self._progress(f"{job.name}: submitted the {'canary' if stage == 'canary' else 'full run'} as {run}")

    def resume(self, job: StudyJob, stage: Stage) -> None:
        entry, run = self._ledger.entry(job), self.run_of(job, stage) or ""
        state = self.observe(job, stage)
        self._cancel_successor(run, state)
        entry.resumes, entry.copy = entry.resumes + 1, None
        self._ledger.save()
        config = self._config(job)
        if job.job and any(each.references for each in job.job.benchmarks):
            # The baseline may have more references by now.
            copy_job_files(job.file, config, _login(config), self._progress)
        resubmit.resume(run, config, self._environment(), finished_too=state.finished)
        self._progress(f"{job.name}: resumed {run}")

    def limit(self, job: StudyJob, tasks: Mapping[str, int] | None) -> None:
        """A job that waited would hold its GPUs."""

    def post(self, jobs: Sequence[StudyJob], files: Mapping[str, bytes]) -> None:
        if not (new := {name: text for name, text in files.items() if self._posted.get(name) != text}):
            return
        # A config that an earlier release wrote has no such folder.
        if config := next(filter(_board, self._readable_configs(jobs)), None):
            words = (word for name, text in new.items() for word in (name, text.decode()))
            if (done := run_script(_login(config), _POST, _board(config), *words)).returncode:
                self._progress(f"warning: the jobs cannot stop by themselves: {last_words(done.stderr)}")
        self._posted = files

    def _readable_configs(self, jobs: Sequence[StudyJob]) -> Iterator[LauncherConfig]:
        for job in (job for job in jobs if job.job):
            with suppress(NelcraftError):
                yield self._config(job)

    def stop(self, job: StudyJob, stage: Stage = "run") -> None:
        entry, run, state = self._ledger.entry(job), self.run_of(job, stage), self.observe(job, stage)
        if run and state.active:
            self._progress(f"{job.name}: no verdict needs more of it; stopping {run}")
        # The successor of a job that has ended would otherwise stay in the queue for ever.
        if run and (stage == "canary" or state.active or (state.finished and entry.copy != str(state.folder))):
            stop(run)
        self._cancel_successor(run, state)
        if state.finished and stage == "run":
            entry.copy = str(state.folder)

    def _cancel_successor(self, run: str | None, state: JobState) -> None:
        """That of a job that has stopped itself would wait for GPUs only to exit, and would hold up a resume."""
        if run and state.stopped_at is not None and (run, state.stopped_at) not in self._without_successor:
            stop(run)
            self._without_successor.add((run, state.stopped_at))

    def retire(self, entry: JobRecord) -> None:
        recover(entry)
        if not entry.here and (run := entry.run or entry.canary):
            self._progress(f"{run} is no longer part of the study; cancelling what is left of it")
            stop(run)

    def stamp(self, job: StudyJob) -> str:
        config = self._config(job)
        path = served_model(config.root.get("deployment").plain() or {}) or ""
        listing = run_script(_login(config), _LIST_WEIGHTS, path).stdout if path.startswith("/") else ""
        return listing and hashlib.sha256(listing.encode(errors="replace")).hexdigest()[:16]

    def wait(self) -> None:
        time.sleep(self._pause)
        self._pause = min(self._pause * 1.1, _LONGEST_PAUSE_SECONDS)

    def _config(self, job: StudyJob) -> LauncherConfig:
        return load_config(job.file, self._environment())


def _login(config: LauncherConfig) -> Login:
    return Login(*(str(config.root.get("execution", key).plain()) for key in ("username", "hostname")))


def _board(config: LauncherConfig) -> str:
    return next((mount.host for job in config.jobs for mount in job.mounts if mount.container == BOARD_DIR), "")


def _state_on_cluster(run: str) -> JobState:
    # Slurm is asked first: the files of a job that it calls ended are then complete.
    found = chains(run)
    states = {chain.latest.state for chain in found if chain.latest}
    if states == {"PENDING"} and all(len(chain.slurm_jobs) == 1 for chain in found):
        return JobState(active=True, queued=True)
    active = any(chain.active for chain in found)
    folder = local_copy(run)
    state = state_in(folder, active=active, queued=states == {"PENDING"}, interrupted="CANCELLED" in states)
    status = None if active or state.finished else read_status(folder / "artifacts")
    if status and status.stopped_at is not None:
        return replace(state, interrupted=True, stopped_at=status.stopped_at)
    return state
