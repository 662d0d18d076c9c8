"""The verdict on one job."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from nelcraft.documents import Document, Problem
from nelcraft.runs.accounting import read_run
from nelcraft.runs.health.benchmark import benchmark_signs
from nelcraft.runs.health.case import Case
from nelcraft.runs.health.causes import early_signs, root_causes
from nelcraft.runs.health.evidence import Evidence, gather_evidence
from nelcraft.runs.health.export import lost_export
from nelcraft.runs.health.logs import read_logs
from nelcraft.runs.health.secrets import known_secrets, leaked_secrets
from nelcraft.runs.health.spoilers import spoilers
from nelcraft.runs.health.state import Rows, Standing, State, rows_of, seconds_left, standing_from_files
from nelcraft.runs.locate import RunFiles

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


def examine(
    files: RunFiles, *, agent: str | None, standing: Standing | None, environment: Mapping[str, str]
) -> CheckReport:
    """`standing` is Slurm's view, if it has one. `environment` holds the keys to look for and to keep unquoted."""
    logs = read_logs(files, standing.attempt if standing else None)
    standing = standing or standing_from_files(files, logs)
    case = Case(read_run(files, agent), logs, standing, known_secrets(files, environment))
    causes = root_causes(case)
    spoiled, warnings = spoilers(case)
    if any(cause.code.startswith("judge-") for cause in causes):
        warnings = [warning for warning in warnings if warning.code != "silent-judge"]
    evidence, rows = tuple(gather_evidence(case.run, logs)), rows_of(case.run, logs, standing)
    if signs := benchmark_signs(files):
        evidence, rows = tuple(signs.evidence), Rows(signs.responses, None, 0)
        spoiled, warnings = spoiled + signs.problems, warnings + signs.warnings
    problems = (*causes, *spoiled, *lost_export(case), *leaked_secrets(files, case.secrets))
    return CheckReport(
        verdict="UNHEALTHY" if problems else "HEALTHY" if all(item.seen for item in evidence) else "TOO_EARLY",
        folder=str(files.root),
        state=standing.state,
        state_detail=standing.detail,
        attempt=logs.attempt,
        rows=rows,
        seconds_left=seconds_left(logs, standing),
        walltime_seconds_left=standing.walltime_seconds_left,
        evidence=evidence,
        problems=problems,
        warnings=(*([] if causes else early_signs(case)), *warnings),
    )
