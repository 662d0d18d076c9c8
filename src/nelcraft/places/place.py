"""What a study asks of a place, and what a place tells it."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Protocol

import msgspec

from nelcraft.base.documents import Problem
from nelcraft.base.errors import NelcraftError
from nelcraft.config.launcher import LauncherConfig
from nelcraft.launcher import local_folder
from nelcraft.launcher.check import check
from nelcraft.launcher.local_job import OnLoaded
from nelcraft.model.run import Run
from nelcraft.places.prices import Tariff
from nelcraft.readers import ReadOptions
from nelcraft.readers.job_folder import jobs_in
from nelcraft.readers.search import read_runs
from nelcraft.runner.job import Job, Tally
from nelcraft.runner.meter import Credit, Usage

Stage = Literal["canary", "run"]


@dataclass(frozen=True, kw_only=True)
class StudyJob:
    """One model on the benchmarks that share a server. It has a job for the runner, a launcher config, or both."""

    name: str
    model: str
    is_baseline: bool
    benchmarks: tuple[str, ...]
    # Its name in the record. It changes with any setting that could change a sample or a grade.
    key: str
    # The config if there is one, and otherwise the job.
    file: Path
    job: Job | None = field(default=None, compare=False)
    # The variables that hold the keys of its model, its judge and its simulated user, by role.
    key_variables: Mapping[str, str] = field(default_factory=dict, compare=False)

    @property
    def config(self) -> Path | None:
        return self.file if self.file.suffix == ".yaml" else None


class Submission(msgspec.Struct, kw_only=True):
    """Saved before a submit starts, so that a job whose id was never saved can be found on the cluster."""

    stage: Stage
    user: str
    host: str
    output_dir: str
    # The folders that were there already.
    earlier: list[str]


class Allowance(msgspec.Struct, kw_only=True):
    """What one start of a job may spend. The place holds it to that."""

    stage: Stage
    # Where its spending is booked: under its invocation id, or on this machine under the job's name.
    account: str | None
    # A hash of the budget and the prices. Empty without a budget.
    terms: str
    tariff: Tariff
    seconds: float | None
    credit: Credit | None
    # At that start: the study's time, and the account's time and starts.
    study_seconds: float
    seconds_before: float
    starts_before: int


@dataclass(frozen=True, kw_only=True)
class Reading:
    """What a run has used so far. Only a cluster knows more than the usage."""

    usage: Usage | None = None
    active: bool = False
    seconds: float = 0
    # It ended because its time was up.
    timed_out: bool = False


class JobRecord(msgspec.Struct, kw_only=True, omit_defaults=True):
    """The runs of one job with one set of settings."""

    # Invocation ids. On this machine, `run` is a folder inside the study's.
    canary: str | None = None
    run: str | None = None
    here: bool = False
    submitting: Submission | None = None
    canary_passed: bool = False
    # How often it was resumed, and the samples that it had at the last time.
    resumes: int = 0
    samples_at_resume: int = 0
    # The last look at which it stopped itself although it was still needed.
    overruled: int = -1
    # The copy of a finished run on this machine.
    copy: str | None = None
    # Why it cannot go on. The next `launch` tries again.
    failure: Problem | None = None
    # `launch --finish` has chosen it to run to its end, with the baseline.
    to_finish: bool = False
    # Its settings were edited, and its jobs have been cancelled.
    retired: bool = False
    # From its start until all that it spent is booked.
    allowance: Allowance | None = None
    # The budget stopped it, or did not let it start.
    out_of_budget: bool = False


@dataclass(frozen=True, kw_only=True)
class JobState:
    """One launch of a job, at one moment."""

    # It is queued or running.
    active: bool = False
    queued: bool = False
    # Something outside it ended it, so it can simply go on.
    interrupted: bool = False
    # The look at which it stopped itself, if it did.
    stopped_at: int | None = None
    # It ended with all its results.
    finished: bool = False
    # Why it ended, where the place saw that.
    failure: Problem | None = None
    # Why its files cannot be read.
    error: str | None = None
    # Where its files are on this machine.
    folder: Path | None = None
    tallies: Mapping[str, Tally] = field(default_factory=dict)
    answered_by: str | None = None
    slow: str | None = None
    # Reading the samples may cost far more than the rest, so a study asks only when it can use them.
    read_runs: Callable[[], Sequence[Run]] = tuple

    @property
    def scored(self) -> int:
        return sum(tally.scored for tally in self.tallies.values())

    @property
    def arrived(self) -> int:
        return sum(tally.scored + tally.failed for tally in self.tallies.values())

    @property
    def planned(self) -> int:
        return sum(tally.planned for tally in self.tallies.values())


class Ledger(Protocol):
    """A study's record, as far as a place writes to it."""

    # While the study is locked. A child process that is given it keeps the lock until it ends.
    lock_descriptor: int

    @property
    def folder(self) -> Path: ...

    def entry(self, job: StudyJob) -> JobRecord: ...

    def save(self) -> None: ...


class Place(Protocol):
    # Its jobs go on after `launch` has ended. They then have a canary of their own before the full run.
    is_remote: bool
    # Without any, a model's server runs on processors.
    has_gpus: bool
    # How many jobs run at once. None for any number.
    slots: int | None

    def running(self, on_loaded: Callable[[StudyJob], OnLoaded]) -> AbstractContextManager[object]:
        """Jobs that cannot outlive the command end with this block. Their servers are first lent to `on_loaded`."""

    def prepare(self, job: StudyJob) -> None:
        """Whatever a launch can do for the job without a model."""

    def observe(self, job: StudyJob, stage: Stage = "run") -> JobState: ...

    def run_of(self, job: StudyJob, stage: Stage = "run") -> str | None:
        """What `check` and `score` take, once it has been started."""

    def start(self, job: StudyJob, stage: Stage, canary_tasks: int) -> None: ...

    def resume(self, job: StudyJob, stage: Stage) -> None:
        """It keeps its samples. A job that has finished asks again for those that it lacks."""

    def limit(self, job: StudyJob, tasks: Mapping[str, int] | None) -> None:
        """Have it wait after the first tasks of each benchmark, if waiting costs nothing there."""

    def post(self, jobs: Sequence[StudyJob], files: Mapping[str, bytes]) -> None:
        """Put files into the folder that the jobs share, where they go on without a `launch`."""

    def stop(self, job: StudyJob, stage: Stage = "run") -> None:
        """Also for a job that has ended, to free what it still holds."""

    def retire(self, entry: JobRecord) -> None:
        """End the runs of settings that the study no longer has."""

    def reading(self, run: str | None) -> Reading:
        """`run` is as in a JobRecord."""

    def gpus(self, job: StudyJob) -> int:
        """For a job that serves its model."""

    def add_replies(self, job: StudyJob, folder: Path) -> None:
        """Give the job the stored replies and grades in this folder, which it then does not ask for."""

    def list_weights(self, job: StudyJob) -> str:
        """A line with each file's name, size and time, where only the place can see the model. Empty if unknown."""

    def wait(self) -> None:
        """Until another look at the jobs is worth while."""


def state_in(folder: Path, *, active: bool, queued: bool = False, interrupted: bool = False) -> JobState:
    """Of a job that the launcher ran, from its rows."""
    jobs = jobs_in(folder) if folder.is_dir() else []
    finished = not active and bool(jobs) and all(local_folder.is_finished(job.root) for job in jobs)
    runs = runs_in(folder, active=active, finished=finished)
    tallies: dict[str, Tally] = {}
    for run in runs:
        tally = tallies.setdefault(run.benchmark, Tally(len(run.tasks), 0, prefix=run.complete_prefix))
        tally.planned += run.planned or 0
        tally.scored += run.counts.scored
        tally.failed += run.counts.failed + run.counts.masked
    return JobState(
        active=active,
        queued=queued,
        interrupted=interrupted,
        finished=finished,
        folder=folder,
        tallies=tallies,
        answered_by=next((run.answered_by for run in runs if run.answered_by), None),
        read_runs=lambda: runs,
    )


def runs_in(folder: Path, *, active: bool, finished: bool, options: ReadOptions | None = None) -> list[Run]:
    try:
        return [run for run in read_runs(folder, options) if run.has_samples or finished]
    except NelcraftError:
        if not active:
            raise
        return []  # it may be writing its first files


def gpus_in(config: LauncherConfig) -> int:
    """What the servers of all its jobs hold."""
    execution = config.root.get("execution")
    if (per_node := str(execution.get("gres").plain()).rpartition(":")[2]).isdecimal():
        return len(config.jobs) * int(per_node) * int(str(execution.get("num_nodes").plain() or 1))
    sizes = [config.root.get("deployment", f"{kind}_parallel_size") for kind in ("tensor", "pipeline", "data")]
    return len(config.jobs) * math.prod(
        int(str(each.plain() or 1)) for each in (*sizes, execution.get("num_instances"))
    )


def health_problem(run: str, what_happened: str, ignored: Sequence[str] = (), *, has_ended: bool) -> Problem | None:
    """The first problem that `check` finds. A job that has ended must also have shown all the signs of health."""
    health = check(run)
    found = next((problem for problem in health.problems if problem.code not in ignored), None)
    unseen = [item.name for item in health.evidence if not item.seen] if has_ended and not health.problems else []
    if not (found or unseen):
        return None
    cause = found.message if found else f"it ended with no sign of: {', '.join(unseen)}"
    code = found.code if found else "job-unfinished"
    return Problem(code, f"{what_happened}: {cause} (details: `nelcraft check {run}`)")
