"""A Slurm cluster, reached through the launcher and ssh. Every step may be interrupted, and taken again by anyone."""

import math
import time
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import replace
from pathlib import Path

import msgspec

from nelcraft.base.errors import NelcraftError
from nelcraft.base.progress import Progress
from nelcraft.catalog.engines import served_model
from nelcraft.config.gym_section import BOARD_DIR, REPLIES_DIR, gym_section
from nelcraft.config.launcher import LauncherConfig, load_config
from nelcraft.launcher import nel, resubmit
from nelcraft.launcher.launch import canary_overrides
from nelcraft.launcher.launched import local_copy
from nelcraft.launcher.slurm import chains, seconds_in
from nelcraft.launcher.ssh import Login, Unreachable, last_words, rsync, run_script
from nelcraft.launcher.stop import stop
from nelcraft.launcher.upload import copy_job_files, local_files, mounted_at, slurm_login
from nelcraft.places.place import JobRecord, JobState, Ledger, Reading, Stage, StudyJob, Submission, gpus_in, state_in
from nelcraft.runner.attempts import STORES
from nelcraft.runner.job import read_status
from nelcraft.runner.meter import CREDIT, read_usage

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
# Slurm notices a job's time limit up to a minute late, and then gives it 30 s to end.
_SECONDS_PAST_A_WALLTIME = 120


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
    has_gpus = True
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
        login, folder = slurm_login(config), str(config.root.get("execution", "output_dir").plain())
        overrides = canary_overrides(config, canary_tasks) if stage == "canary" else []
        overrides += [f"++execution.{key}='{value}'" for key, value in self._hold_to_allowance(job, config).items()]
        copy_job_files(job.file, config, login, self._progress)
        if board := mounted_at(config, BOARD_DIR):
            # These scores are of other settings or weights.
            run_script(login, 'rm -f -- "$1"', f"{board}/{job.name}.json")
        earlier = resubmit.job_folders(login, folder)
        entry.submitting = Submission(stage=stage, user=login.user, host=login.host, output_dir=folder, earlier=earlier)
        self._ledger.save()
        # The launcher keeps the lock, so if this process is killed, the next one waits for the launcher to end.
        locks = [self._ledger.lock_descriptor]
        run = nel.submit(job.file, overrides, self._environment(), self._progress, locks=locks)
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
            copy_job_files(job.file, config, slurm_login(config), self._progress)
        times = self._hold_to_allowance(job, config)
        resubmit.resume(run, config, self._environment(), finished_too=state.finished, times=times)
        self._progress(f"{job.name}: resumed {run}")

    def _hold_to_allowance(self, job: StudyJob, config: LauncherConfig) -> dict[str, str]:
        """The runner keeps to the money, and Slurm to the time. Returns the keys of `execution` that do the latter."""
        allowance, folder = self._ledger.entry(job).allowance, mounted_at(config, REPLIES_DIR)
        credit = allowance and allowance.credit
        if credit and not (folder and _counts_tokens(job.file, config)):
            raise NelcraftError(
                f"{job.file} was edited or is from an earlier nelcraft, so its job cannot keep to a budget in money; "
                "delete it, and the study writes it again"
            )
        if folder:
            done = run_script(slurm_login(config), _POST, folder, CREDIT, msgspec.json.encode(credit).decode())
            if done.returncode:
                raise NelcraftError(f"could not write {folder}/{CREDIT}: {last_words(done.stderr)}")
        return _times_within(allowance.seconds, config) if allowance and allowance.seconds else {}

    def limit(self, job: StudyJob, tasks: Mapping[str, int] | None) -> None:
        """A job that waited would hold its GPUs."""

    def post(self, jobs: Sequence[StudyJob], files: Mapping[str, bytes]) -> None:
        if not (new := {name: text for name, text in files.items() if self._posted.get(name) != text}):
            return
        # A config that an earlier release wrote has no such folder.
        if config := next((each for each in self._readable_configs(jobs) if mounted_at(each, BOARD_DIR)), None):
            words = (word for name, text in new.items() for word in (name, text.decode()))
            if (done := run_script(slurm_login(config), _POST, mounted_at(config, BOARD_DIR), *words)).returncode:
                self._progress(f"warning: the jobs cannot stop by themselves: {last_words(done.stderr)}")
        self._posted = files

    def _readable_configs(self, jobs: Sequence[StudyJob]) -> Iterator[LauncherConfig]:
        for job in (job for job in jobs if job.job):
            with suppress(NelcraftError):
                yield self._config(job)

    def stop(self, job: StudyJob, stage: Stage = "run") -> None:
        entry, run, state = self._ledger.entry(job), self.run_of(job, stage), self.observe(job, stage)
        if run and state.active:
            why = "the budget has changed" if entry.out_of_budget else "no verdict needs more of it"
            self._progress(f"{job.name}: {why}; stopping {run}")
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

    def reading(self, run: str | None) -> Reading:
        try:
            found, usage = chains(run or ""), read_usage(local_copy(run or "") / "artifacts")
        except Unreachable:
            raise
        except NelcraftError:
            return Reading()  # `observe` reports why
        return Reading(
            usage=usage,
            active=any(chain.active for chain in found),
            # Without accounting, Slurm soon forgets a job.
            seconds=max([usage.working_seconds if usage else 0, *(chain.seconds for chain in found)]),
            timed_out=any(chain.timed_out for chain in found),
        )

    def gpus(self, job: StudyJob) -> int:
        return gpus_in(self._config(job))

    def add_replies(self, job: StudyJob, folder: Path) -> None:
        login, target = slurm_login(config := self._config(job)), mounted_at(config, REPLIES_DIR)
        files = [str(folder / name) for name in STORES if (folder / name).is_file()]
        run_script(login, 'mkdir -p -- "$1"', target)
        if (done := rsync(target, "--ignore-existing", "--copy-links", "--", *files, f"{login}:./")).returncode:
            raise NelcraftError(f"could not copy the replies in {folder} to the cluster: {last_words(done.stderr)}")

    def list_weights(self, job: StudyJob) -> str:
        config = self._config(job)
        path = served_model(config.root.get("deployment").plain() or {}) or ""
        return run_script(slurm_login(config), _LIST_WEIGHTS, path).stdout if path.startswith("/") else ""

    def wait(self) -> None:
        time.sleep(self._pause)
        self._pause = min(self._pause * 1.1, _LONGEST_PAUSE_SECONDS)

    def _config(self, job: StudyJob) -> LauncherConfig:
        return load_config(job.file, self._environment())


def _counts_tokens(path: Path, config: LauncherConfig) -> bool:
    """A config keeps the runner that it was written with."""
    files = local_files(path, section) if (section := gym_section(config)) else []
    return any(zipfile.Path(file, "nelcraft/runner/meter.py").exists() for file in files if file.suffix == ".zip")


def _times_within(seconds: float, config: LauncherConfig) -> dict[str, str]:
    """Equal attempts, none longer than the config's. The launcher starts another only if all of it would fit."""
    execution = config.root.get("execution")
    usual, most = (seconds_in(str(execution.get(key).plain())) or seconds for key in ("walltime", "max_walltime"))
    each = seconds / math.ceil(seconds / (usual + _SECONDS_PAST_A_WALLTIME))
    limits = {"walltime": max((each - _SECONDS_PAST_A_WALLTIME) // 60, 1) * 60}
    limits |= {"max_walltime": min(seconds - each + 1, most)}
    if execution.get("sbatch_extra_flags", "time").present:
        limits["sbatch_extra_flags.time"] = limits["walltime"]
    return {key: f"{int(s // 3600):02}:{int(s // 60 % 60):02}:{int(s % 60):02}" for key, s in limits.items()}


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
