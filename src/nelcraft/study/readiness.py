"""What must hold before a job may spend anything, and why one has failed."""

from dataclasses import dataclass
from pathlib import Path

from nelcraft.analysis.health.examine import CheckReport
from nelcraft.checkpoints.differences import compare_checkpoints
from nelcraft.checkpoints.source import parse_source
from nelcraft.documents import Problem
from nelcraft.errors import NelcraftError
from nelcraft.execute.preflight.engine import preflight
from nelcraft.lint.engine import lint
from nelcraft.model.problems import RunProblem, warning
from nelcraft.progress import Progress
from nelcraft.study.file import Study, beside
from nelcraft.study.workspace import Job, Workspace


@dataclass(frozen=True, kw_only=True)
class LaunchOptions:
    env_file: str | Path | None = None
    skip_preflight: bool = False
    # A number of tasks. The launch then ends with the canaries.
    canary: int | None = None


def obstacle(workspace: Workspace, job: Job, options: LaunchOptions, progress: Progress) -> Problem | None:
    """The first error of lint, or the first probe of preflight that fails."""
    if errors := [finding for finding in lint(job.config).findings if finding.severity == "error"]:
        return Problem("lint-failed", f"{errors[0].message} [{errors[0].rule}]", str(job.config), errors[0].line)
    if options.skip_preflight:
        return None
    try:
        probes = preflight(
            job.config,
            env_file=options.env_file,
            here=workspace.study.here,
            baseline=workspace.baseline_config(job),
            progress=lambda line: progress(f"{job.name}: {line}"),
        ).probes
    except NelcraftError as error:
        return Problem("preflight-failed", str(error))
    failed = [probe for probe in probes if probe.status == "failed"]
    more = f" ({len(failed) - 1} more: `nelcraft preflight {job.config}`)" * (len(failed) > 1)
    return Problem("preflight-failed", f"{failed[0].target}: {failed[0].message}{more}") if failed else None


def compare_model_files(study: Study, path: Path) -> tuple[list[RunProblem], list[str]]:
    """A warning for each difference from the baseline that preflight will refuse, and notes on what is unknown."""
    if not study.baseline.model:
        return [], ["the baseline is a finished run, so no tokenizer or chat template was compared with its own"]
    problems, notes = [], []
    baseline = parse_source(beside(path, study.baseline.model))
    for entry in study.candidates:
        comparison = compare_checkpoints(baseline, parse_source(beside(path, entry.model or "")))
        notes += comparison.unchecked_notes(entry.name)
        for difference in comparison.differences:
            found = f"{entry.name} differs from the baseline in more than its weights: {difference.message}"
            advice = f"`launch` refuses it until it has the baseline's {difference.part}, or the study says"
            if "other-setup" in study.allow:
                notes.append(f"{found}. The study allows that")
            else:
                problems.append(warning("other-checkpoint-files", f"{found}. {advice} `allow: [other-setup]`"))
    return problems, notes


def failure_of(run: str, health: CheckReport, stage: str) -> Problem:
    """The first problem that `check` found in a job that cannot go on."""
    found = health.problems[0] if health.problems else None
    unseen = [item.name for item in health.evidence if not item.seen]
    cause = found.message if found else f"it ended with no sign of: {', '.join(unseen) or 'its results'}"
    return Problem(found.code if found else "job-unfinished", f"{stage}: {cause} (details: `nelcraft check {run}`)")
