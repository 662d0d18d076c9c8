"""The health of a run, wherever it is."""

import os
from dataclasses import replace
from pathlib import Path

from nelcraft.analysis.health.examine import CheckReport, examine, job_of
from nelcraft.analysis.health.state import Standing, State
from nelcraft.documents import Problem
from nelcraft.errors import NelcraftError
from nelcraft.execute.remote import local_copy
from nelcraft.execute.slurm import RESUMED_AFTER, Chain, chains
from nelcraft.execute.variables import submit_environment
from nelcraft.progress import Progress, silent

_STATES: dict[str, State] = {"PENDING": "pending", "COMPLETED": "finished", "CANCELLED": "cancelled"}


def check(run: str | Path, *, agent: str | None = None, progress: Progress = silent) -> CheckReport:
    """Say from logs, rows and Slurm whether a running or finished run is healthy, and if not, why.

    `run` is a path, or a launcher id, which is read over ssh. `agent` chooses among several in one run.
    """
    # Slurm is asked first: the files of a job that it calls ended are then complete.
    unasked: tuple[Problem, ...] = ()
    try:
        found = chains(run)
    except NelcraftError as error:
        found, unasked = [], (Problem("slurm-unknown", f"judged by the logs alone; {error}"),)
    path = local_copy(run, progress)
    name = job_of(path).root.resolve().name
    chain = next((chain for chain in found if chain.job.folder.name == name), None)
    report = examine(path, agent=agent, standing=_standing(chain) if chain else None, environment=_environment())
    return replace(report, warnings=report.warnings + unasked)


def _standing(chain: Chain) -> Standing | None:
    latest, export = chain.latest, chain.export
    if latest is None or latest.state == "UNKNOWN":
        return None
    state = "resuming" if chain.resuming else _STATES.get(latest.state, "failed" if latest.ended else "running")
    return Standing(
        state=state,
        attempt=latest.id,
        detail=latest.reason or (latest.state if state in ("failed", "resuming") else None),
        walltime_seconds_left=latest.seconds_left,
        cut_off=latest.state in RESUMED_AFTER,
        export_end=export.state if export and export.ended else None,
    )


def _environment() -> dict[str, str]:
    try:
        return submit_environment()
    except NelcraftError:
        return dict(os.environ)  # a fault in ./.env is for preflight to report
