"""The verdict on one job and how far it has come, and one verdict on the several jobs of an invocation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Literal

from nelcraft.analysis.health.diagnosis import (
    early_signs,
    is_whole,
    lost_export,
    root_causes,
    sign_of_life,
    silent_faults,
)
from nelcraft.analysis.health.observation import HealthSign, Observation, gather_evidence, once_each
from nelcraft.base.documents import Document, Problem
from nelcraft.model.run import Run
from nelcraft.readers import ReadOptions
from nelcraft.readers.job_folder import JobFolder, job_around, jobs_in
from nelcraft.readers.job_folder.leaks import known_secrets, leaked_secrets
from nelcraft.readers.job_folder.logs import Logs, Mark, read_logs
from nelcraft.readers.job_folder.status import ENDED, ExecutionStatus, State, latest_status
from nelcraft.readers.search import locate, read_runs

Health = Literal["HEALTHY", "UNHEALTHY", "TOO_EARLY"]

_WORST_FIRST: tuple[Health, ...] = ("UNHEALTHY", "TOO_EARLY", "HEALTHY")
# An invocation has ended only when all its jobs have.
_LEAST_ENDED_FIRST: tuple[State, ...] = ("running", "resuming", "pending", "unknown", "failed", "cancelled", "finished")


@dataclass(frozen=True)
class Rows:
    """Rollouts of the whole run or, in a multistage run, of the stage at hand."""

    done: int
    planned: int | None
    failed: int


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
    evidence: tuple[HealthSign, ...]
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
    evidence: list[HealthSign] = []
    for observed in observations:
        label = f"{observed.run.benchmark}: " * (len(observations) > 1)
        for found, into in zip(silent_faults(observed), (faults, warnings), strict=True):
            into += _labelled(label, found)
        evidence += [replace(item, name=label + item.name) for item in gather_evidence(observed.run, logs)]
    if any(cause.code.startswith("judge-") for cause in causes):
        warnings = [warning for warning in warnings if warning.code != "silent-judge"]
    # A job is alive if any of its unfinished benchmarks is.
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
        rows=_sum_of_rows([_count_rows(observed.run, logs, status) for observed in observations]),
        seconds_left=_seconds_left(logs, status),
        walltime_seconds_left=status.walltime_seconds_left,
        evidence=tuple(evidence),
        problems=problems,
        warnings=tuple(warnings),
    )


def _count_rows(run: Run, logs: Logs, status: ExecutionStatus) -> Rows:
    counts = run.counts
    if not run.has_samples and run.responses:
        return Rows(run.responses.answered, None, 0)
    bars = [bar for bar in logs.marked(Mark.COLLECTING) if bar.match["total"]]
    # A multistage run saves its rows at the end of a stage. Until then, only the progress bar counts them.
    if run.stage is not None and status.state not in ENDED and bars and not counts.scored:
        return Rows(int(bars[-1].match["done"]), int(bars[-1].match["total"]), counts.failed)
    return Rows(counts.scored + counts.masked, counts.planned, counts.failed)


def _sum_of_rows(each: Sequence[Rows]) -> Rows:
    planned = None if any(rows.planned is None for rows in each) else sum(rows.planned or 0 for rows in each)
    return Rows(sum(rows.done for rows in each), planned, sum(rows.failed for rows in each))


def _seconds_left(logs: Logs, status: ExecutionStatus) -> int | None:
    """At the mean pace of the latest attempt or stage."""
    bars = [bar.match for bar in logs.marked(Mark.COLLECTING) if bar.match["total"] and int(bar.match["done"])]
    begun = logs.marked(Mark.COLLECTING)[-1].match["total"] if bars else None
    if status.state not in ("running", "unknown") or not bars or bars[-1]["total"] != begun:
        return None
    done, total = int(bars[-1]["done"]), int(bars[-1]["total"])
    parts = reversed(bars[-1]["elapsed"].split(":"))
    elapsed = sum(int(part or 0) * unit for part, unit in zip(parts, (1, 60, 3600), strict=False))
    return max(round(elapsed * (total - done) / done), 0)


def summed_up(reports: Sequence[CheckReport]) -> CheckReport:
    if len(reports) == 1:
        return reports[0]
    named = [(f"{Path(report.folder).name}: ", report) for report in reports]
    return CheckReport(
        verdict=min((report.verdict for report in reports), key=_WORST_FIRST.index),
        folder=str(Path(reports[0].folder).parent),
        state=min((report.state for report in reports), key=_LEAST_ENDED_FIRST.index),
        state_detail=None,
        attempt=None,
        rows=_sum_of_rows([report.rows for report in reports]),
        seconds_left=max(filter(None, (report.seconds_left for report in reports)), default=None),
        walltime_seconds_left=None,
        evidence=tuple(replace(item, name=label + item.name) for label, report in named for item in report.evidence),
        problems=tuple(problem for label, report in named for problem in _labelled(label, report.problems)),
        warnings=tuple(problem for label, report in named for problem in _labelled(label, report.warnings)),
        jobs=tuple(map(_without_version, reports)),
    )


def absent(job: JobFolder) -> CheckReport:
    """A job that the launcher's config lists, but that this copy of the invocation lacks."""
    return CheckReport(
        verdict="TOO_EARLY",
        folder=str(job.root),
        state="unknown",
        state_detail=None,
        attempt=None,
        rows=Rows(0, None, 0),
        seconds_left=None,
        walltime_seconds_left=None,
        evidence=(HealthSign("folder", False, "the config lists this job, but its folder was not copied"),),
        problems=(),
        warnings=(),
    )


def _labelled(label: str, problems: Sequence[Problem]) -> list[Problem]:
    return [replace(problem, message=label + problem.message) for problem in problems]


def _without_version(report: CheckReport) -> JobHealth:
    return JobHealth(**{field.name: getattr(report, field.name) for field in fields(JobHealth)})
