"""How far a study's jobs have come, wherever they run."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from nelcraft.errors import NelcraftError
from nelcraft.execute import local_folder
from nelcraft.execute.remote import local_copy
from nelcraft.execute.slurm import chains
from nelcraft.execute.ssh import Unreachable
from nelcraft.harnesses.launcher.jobs import jobs_in
from nelcraft.harnesses.search import read_runs
from nelcraft.model.run import Run
from nelcraft.study.workspace import Job, Workspace


@dataclass(frozen=True, kw_only=True)
class Seen:
    """One launch of a config, at one moment."""

    # It is queued or running.
    active: bool = False
    queued: bool = False
    cancelled: bool = False
    # It ended with all its results.
    finished: bool = False
    runs: Sequence[Run] = ()
    # Where its files are on this machine.
    folder: Path | None = None
    # Why its files cannot be read.
    error: str | None = None

    @property
    def samples(self) -> int:
        return sum(len(run.scored) for run in self.runs)

    @property
    def has_all_samples(self) -> bool:
        return bool(self.runs) and all(run.counts.missing == 0 for run in self.runs)

    @property
    def has_gaps(self) -> bool:
        """It has finished, but some samples failed, as when the judge was down for a while."""
        return self.finished and any(run.counts.failed or run.counts.missing for run in self.runs)


@dataclass
class Observer:
    """Reads a run that has ended only once."""

    workspace: Workspace
    _ended: dict[tuple[str, int], Seen] = field(default_factory=dict)

    def run_of(self, job: Job) -> str | None:
        """What `check` and `score` take for its full run."""
        entry = self.workspace.entry(job)
        return str(self.workspace.folder / entry.run) if entry.run and entry.here else entry.run

    def see(self, job: Job) -> Seen:
        """Its full run. Raises Unreachable."""
        entry, run = self.workspace.entry(job), self.run_of(job)
        if run is None:
            return Seen()
        if (seen := self._ended.get((run, entry.resumes))) is None:
            copy = run if entry.here else entry.copy
            try:
                seen = see_folder(Path(copy)) if copy and (entry.here or Path(copy).exists()) else see_on_cluster(run)
            except Unreachable:
                raise
            except NelcraftError as error:
                return Seen(error=str(error))
            if not seen.active and (seen.finished or not entry.here):
                self._ended[run, entry.resumes] = seen
        return seen


def see_folder(folder: Path) -> Seen:
    active = local_folder.is_running(folder)
    return _with_files(folder, active=active, queued=False, cancelled=False)


def see_on_cluster(run: str) -> Seen:
    # Slurm is asked first: the files of a job that it calls ended are then complete.
    found = chains(run)
    states = {chain.latest.state for chain in found if chain.latest}
    if states == {"PENDING"} and all(len(chain.slurm_jobs) == 1 for chain in found):
        return Seen(active=True, queued=True)
    active = any(chain.active for chain in found)
    return _with_files(local_copy(run), active=active, queued=states == {"PENDING"}, cancelled="CANCELLED" in states)


def _with_files(folder: Path, *, active: bool, queued: bool, cancelled: bool) -> Seen:
    jobs = jobs_in(folder) if folder.is_dir() else []
    finished = not active and bool(jobs) and all(local_folder.is_finished(job.root) for job in jobs)
    try:
        runs = [run for run in read_runs(folder) if run.has_samples or finished]
    except NelcraftError:
        if not active:
            raise
        runs = []  # it may be writing its first files
    return Seen(active=active, queued=queued, cancelled=cancelled, finished=finished, runs=runs, folder=folder)
