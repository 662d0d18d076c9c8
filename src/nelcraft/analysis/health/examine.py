"""The verdict on one job."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from nelcraft.analysis.health.causes import early_signs, root_causes, sign_of_life
from nelcraft.analysis.health.evidence import Evidence, gather_evidence
from nelcraft.analysis.health.export import lost_export
from nelcraft.analysis.health.losses import is_whole
from nelcraft.analysis.health.observation import Observation, once_each
from nelcraft.analysis.health.progress import Rows, count_rows, seconds_left, sum_of_rows
from nelcraft.analysis.health.silent_faults import silent_faults
from nelcraft.documents import Document, Problem
from nelcraft.harnesses import ReadOptions
from nelcraft.harnesses.launcher.jobs import JobFolder, job_around, jobs_in
from nelcraft.harnesses.launcher.leaks import known_secrets, leaked_secrets
from nelcraft.harnesses.launcher.logs import read_logs
from nelcraft.harnesses.launcher.status import ExecutionStatus, State, latest_status
from nelcraft.harnesses.search import locate, read_runs

Health = Literal["HEALTHY", "UNHEALTHY", "TOO_EARLY"]


@dataclass(frozen=True, kw_only=True)
class JobHealth:
    """Any problem makes a job UNHEALTHY. Without one it is HEALTHY once all the evidence is seen."""

    verdict: Health
    folder: str
    state: State
    state_detail: str | None
    attempt: str | None
    rows: Rows
    seconds_left: int | None
    walltime_seconds_left: int | None
    evidence: tuple[Evidence, ...]
    problems: tuple[Problem, ...]
    warnings: tuple[Problem, ...]


@dataclass(frozen=True, kw_only=True)
class CheckReport(JobHealth, Document):
    """For an invocation of several jobs, `jobs` has each of them, and the other fields sum them up."""

    jobs: tuple[JobHealth, ...] = ()


def jobs_at(run: str | Path) -> list[JobFolder]:
    """The jobs at a path: a file or folder of results, a job's folder, or an invocation."""
    path = locate(run)
    return (jobs_in(path) if path.is_dir() else []) or [job_around(path)]


def examine(
    run: str | Path, *, agent: str | None, status: ExecutionStatus | None, environment: Mapping[str, str]
) -> CheckReport:
    """The health of one job. `status` is Slurm's view, if it has one. `environment` holds the keys to look for."""
    job, runs = jobs_at(run)[0], read_runs(run, ReadOptions(agent=agent, pairing=False))
    logs = read_logs(job, status.attempt if status else None)
    status = latest_status(status, job, logs)
    secrets = known_secrets(job, environment)
    observations = [Observation(job, each, logs, status, secrets) for each in runs if not each.members]
    causes = once_each(cause for observed in observations for cause in root_causes(observed))
    faults: list[Problem] = []
    warnings = [] if causes else once_each(sign for observed in observations for sign in early_signs(observed))
    evidence: list[Evidence] = []
    for observed in observations:
        label = f"{observed.run.benchmark}: " * (len(observations) > 1)
        for found, into in zip(silent_faults(observed), (faults, warnings), strict=True):
            into += [replace(problem, message=label + problem.message) for problem in found]
        evidence += [replace(item, name=label + item.name) for item in gather_evidence(observed.run, logs)]
    if any(cause.code.startswith("judge-") for cause in causes):
        warnings = [warning for warning in warnings if warning.code != "silent-judge"]
    # A job runs one benchmark after another, so it is alive if any unfinished one is.
    signs = [sign_of_life(observed) for observed in observations if not is_whole(observed)]
    evidence += signs[0] if signs and all(signs) else []
    # A cause that the rows show is also among what `score` says of them.
    faults = [fault for fault in faults if fault.code not in {cause.code for cause in causes}]
    problems = (*causes, *faults, *lost_export(observations[0]), *leaked_secrets(job, secrets))
    return CheckReport(
        verdict="UNHEALTHY" if problems else "HEALTHY" if all(item.seen for item in evidence) else "TOO_EARLY",
        folder=str(job.root),
        state=status.state,
        state_detail=status.detail,
        attempt=logs.attempt,
        rows=sum_of_rows([count_rows(observed.run, logs, status) for observed in observations]),
        seconds_left=seconds_left(logs, status),
        walltime_seconds_left=status.walltime_seconds_left,
        evidence=tuple(evidence),
        problems=problems,
        warnings=tuple(warnings),
    )
