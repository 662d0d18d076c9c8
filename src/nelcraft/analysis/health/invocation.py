"""One verdict on the several jobs of an invocation."""

from collections.abc import Sequence
from dataclasses import fields, replace
from pathlib import Path

from nelcraft.analysis.health.evidence import Evidence
from nelcraft.analysis.health.examine import CheckReport, Health, JobHealth
from nelcraft.analysis.health.progress import Rows, sum_of_rows
from nelcraft.documents import Problem
from nelcraft.harnesses.launcher.jobs import JobFolder
from nelcraft.harnesses.launcher.status import State

_WORST_FIRST: tuple[Health, ...] = ("UNHEALTHY", "TOO_EARLY", "HEALTHY")
# An invocation has ended only when all its jobs have.
_LEAST_ENDED_FIRST: tuple[State, ...] = ("running", "resuming", "pending", "unknown", "failed", "cancelled", "finished")


def summed_up(reports: Sequence[CheckReport]) -> CheckReport:
    if len(reports) == 1:
        return reports[0]
    return CheckReport(
        verdict=min((report.verdict for report in reports), key=_WORST_FIRST.index),
        folder=str(Path(reports[0].folder).parent),
        state=min((report.state for report in reports), key=_LEAST_ENDED_FIRST.index),
        state_detail=None,
        attempt=None,
        rows=sum_of_rows([report.rows for report in reports]),
        seconds_left=max(filter(None, (report.seconds_left for report in reports)), default=None),
        walltime_seconds_left=None,
        evidence=tuple(
            replace(item, name=_label(report) + item.name) for report in reports for item in report.evidence
        ),
        problems=tuple(_labelled(report, problem) for report in reports for problem in report.problems),
        warnings=tuple(_labelled(report, problem) for report in reports for problem in report.warnings),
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
        evidence=(Evidence("folder", False, "the config lists this job, but its folder was not copied"),),
        problems=(),
        warnings=(),
    )


def _label(report: JobHealth) -> str:
    return f"{Path(report.folder).name}: "


def _labelled(report: JobHealth, problem: Problem) -> Problem:
    return replace(problem, message=_label(report) + problem.message)


def _without_version(report: CheckReport) -> JobHealth:
    return JobHealth(**{field.name: getattr(report, field.name) for field in fields(JobHealth)})
