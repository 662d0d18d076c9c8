"""The verdict on one job."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from nelcraft.analysis.health.case import Case, once_each
from nelcraft.analysis.health.causes import early_signs, root_causes
from nelcraft.analysis.health.evidence import Evidence, gather_evidence
from nelcraft.analysis.health.export import lost_export
from nelcraft.analysis.health.secrets import known_secrets, leaked_secrets
from nelcraft.analysis.health.spoilers import spoilers
from nelcraft.analysis.health.state import Rows, Standing, State, rows_of, seconds_left, standing_from_files
from nelcraft.documents import Document, Problem
from nelcraft.errors import NelcraftError
from nelcraft.harnesses import ReadOptions
from nelcraft.harnesses.launcher.jobs import JobFolder, job_around, jobs_in
from nelcraft.harnesses.launcher.logs import read_logs
from nelcraft.harnesses.search import locate, read_runs
from nelcraft.wording import some_of

Verdict = Literal["HEALTHY", "UNHEALTHY", "TOO_EARLY"]


@dataclass(frozen=True, kw_only=True)
class CheckReport(Document):
    """Any problem makes a run UNHEALTHY. Without one it is HEALTHY once all the evidence is seen."""

    verdict: Verdict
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


def job_of(run: str | Path) -> JobFolder:
    """The one job at a path: a file or folder of results, a job's folder, or an invocation."""
    path = locate(run)
    jobs = jobs_in(path) if path.is_dir() else []
    if len(jobs) > 1:
        raise NelcraftError(
            f"{path} holds {len(jobs)} jobs ({some_of(job.root.name for job in jobs)}); name one of them"
        )
    return jobs[0] if jobs else job_around(path)


def examine(
    run: str | Path, *, agent: str | None, standing: Standing | None, environment: Mapping[str, str]
) -> CheckReport:
    """`standing` is Slurm's view, if it has one. `environment` holds the keys to look for and to keep unquoted."""
    job, runs = job_of(run), read_runs(run, ReadOptions(agent=agent, pairing=False))
    logs = read_logs(job, standing.attempt if standing else None)
    standing = standing or standing_from_files(job, logs)
    secrets = known_secrets(job, environment)
    cases = [Case(job, each, logs, standing, secrets) for each in runs if not each.members]
    causes = once_each(cause for case in cases for cause in root_causes(case))
    spoiled: list[Problem] = []
    warnings = [] if causes else once_each(sign for case in cases for sign in early_signs(case))
    evidence: list[Evidence] = []
    for case in cases:
        label = f"{case.run.benchmark}: " * (len(cases) > 1)
        for found, into in zip(spoilers(case), (spoiled, warnings), strict=True):
            into += [replace(problem, message=label + problem.message) for problem in found]
        evidence += [replace(item, name=label + item.name) for item in gather_evidence(case.run, logs)]
    if any(cause.code.startswith("judge-") for cause in causes):
        warnings = [warning for warning in warnings if warning.code != "silent-judge"]
    each = [rows_of(case.run, logs, standing) for case in cases]
    planned = None if any(rows.planned is None for rows in each) else sum(rows.planned or 0 for rows in each)
    rows = Rows(sum(rows.done for rows in each), planned, sum(rows.failed for rows in each))
    problems = (*causes, *spoiled, *lost_export(cases[0]), *leaked_secrets(job, secrets))
    return CheckReport(
        verdict="UNHEALTHY" if problems else "HEALTHY" if all(item.seen for item in evidence) else "TOO_EARLY",
        folder=str(job.root),
        state=standing.state,
        state_detail=standing.detail,
        attempt=logs.attempt,
        rows=rows,
        seconds_left=seconds_left(logs, standing),
        walltime_seconds_left=standing.walltime_seconds_left,
        evidence=tuple(evidence),
        problems=problems,
        warnings=tuple(warnings),
    )
