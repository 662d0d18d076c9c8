"""`launch`, `check`, `stop` and `compare` on a study file."""

import shlex
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import msgspec

from nelcraft.analysis.compare.candidate import describe, footprint
from nelcraft.analysis.compare.compare import versions, with_choice
from nelcraft.analysis.compare.results import CompareResult, Reason
from nelcraft.analysis.provenance import settings_to_publish
from nelcraft.base.errors import NelcraftError
from nelcraft.base.progress import Progress, silent
from nelcraft.config.variables import submit_environment
from nelcraft.launcher.local_folder import is_running
from nelcraft.launcher.stop import StopResult, stop
from nelcraft.places.slurm import recover
from nelcraft.study.controller import Controller, Outdated
from nelcraft.study.drift import with_drift
from nelcraft.study.extensions import set_repeats
from nelcraft.study.file import portable_text
from nelcraft.study.readiness import LaunchOptions
from nelcraft.study.record import folder_of, locked, read_record, request_stop, write_record
from nelcraft.study.status import StudyReport, study_report
from nelcraft.study.tracker import StudyTracker
from nelcraft.study.workspace import Workspace, open_study


def launch_study(
    study: str | Path,
    *,
    wait: bool = False,
    here: bool = False,
    canary: int | None = None,
    repeats: int | Mapping[str, int] | None = None,
    finish: bool = False,
    env_file: str | Path | None = None,
    skip_preflight: bool = False,
    progress: Progress = silent,
) -> StudyReport:
    """Take every next step that is possible: lint, preflight, canaries, full runs, resuming and stopping.

    It is always safe to call again. `wait` goes on to the end, as a study on this machine always does.
    With `canary`, a number of tasks, no full run is started. `repeats` is first written into the study's file.
    `finish` waits, and then runs the recommended candidate and the baseline on all tasks, for scores to publish.
    """
    options = LaunchOptions(
        wait=wait,
        here=here,
        canary=canary,
        repeats=repeats,
        finish=finish,
        env_file=env_file,
        skip_preflight=skip_preflight,
    )
    return _launch(study, options, progress)[0]


def launch_and_compare(
    study: str | Path, options: LaunchOptions, progress: Progress
) -> tuple[StudyReport, CompareResult | None]:
    """With the comparison if the study has finished, from the samples that the launch has read already."""
    report, tracker = _launch(study, options, progress)
    return report, _compared(tracker) if report.finished else None


def _launch(study: str | Path, options: LaunchOptions, progress: Progress) -> tuple[StudyReport, StudyTracker]:
    if options.finish and options.canary:
        raise NelcraftError("--finish runs every task and --canary only a few; give one of them")
    if options.repeats is not None:
        # Looking at the samples so far also makes the study remember them as a try.
        set_repeats(_refreshed(open_study(study, progress), progress).workspace, options.repeats)
    while True:
        workspace = open_study(study, progress, to_launch=True)
        if options.here and not workspace.study.here:
            raise NelcraftError(f"{study} is set up for a cluster; to run it on this machine, add `here: true` to it")
        workspace.fetch_tasks(progress, options.env_file)
        tracker = StudyTracker(workspace, workspace.place(lambda: options.environment, progress), progress)
        with suppress(Outdated):
            Controller(tracker, options, progress).launch()
            tracker.refresh()
            report = study_report(tracker)
            if not (options.finish and report.finished and _choose_to_finish(tracker, progress)):
                return report, tracker


def _choose_to_finish(tracker: StudyTracker, progress: Progress) -> bool:
    """Returns whether that leaves anything to do."""
    workspace, result = tracker.workspace, _compared(tracker)
    chosen = next((each for each in result.candidates if each.candidate.name == result.recommended), None)
    if not (result.recommended and chosen):
        progress("no candidate is recommended, so none is finished; `stop_early: false` in the study finishes all")
        return False
    if not chosen.stopped_early or tracker.is_to_finish(result.recommended):
        return False
    if not (workspace.study.baseline.model or tracker.baseline.finished):
        raise NelcraftError("the reused baseline stopped early; to finish it, add its `model` to the study")
    progress(f"finishing {result.recommended} and {result.baseline.name}")
    with workspace.locked(progress):
        for job in workspace.jobs_of(result.recommended):
            workspace.entry(job).to_finish = True
    return True


def check_study(study: str | Path, *, progress: Progress = silent) -> StudyReport:
    """The progress and the health of every job. Nothing is started or stopped."""
    return study_report(_refreshed(open_study(study, progress), progress), with_health=True)


def _refreshed(workspace: Workspace, progress: Progress, by: Sequence[str] = ()) -> StudyTracker:
    tracker = StudyTracker(workspace, workspace.place(submit_environment, progress), progress, by)
    tracker.refresh()
    return tracker


def stop_study(study: str | Path, *, progress: Progress = silent) -> StopResult:
    """End every job, and every `launch` that is following the study. A later `launch` resumes it.

    It reads only the record, so it also works when the study file has a mistake.
    """
    folder = folder_of(Path(study))
    local = [folder / entry.run for entry in read_record(folder).jobs.values() if entry.here and entry.run]
    running_here = tuple(str(each) for each in dict.fromkeys(local) if is_running(each))
    request_stop(folder)
    with locked(folder, progress):
        record = read_record(folder)
        for entry in record.jobs.values():
            recover(entry)
        write_record(folder, record)
        # A `launch` on this machine holds the lock until it has stopped its jobs.
        runs = [entry.run or entry.canary for entry in record.jobs.values() if not entry.here and not entry.copy]
        results = [stop(run, progress=progress) for run in runs if run]
    return StopResult(
        stopped=all(result.stopped for result in results),
        jobs=[job for result in results for job in result.jobs],
        problems=[problem for result in results for problem in result.problems],
        stopped_here=running_here,
    )


def compare_study(
    study: str | Path, *, allow: Sequence[Reason] = (), by: Sequence[str] = (), progress: Progress = silent
) -> CompareResult:
    """Each candidate against the baseline, by the rule in the study file. No report is written."""
    workspace = open_study(study, progress)
    workspace.study = msgspec.structs.replace(workspace.study, allow=(*workspace.study.allow, *allow))
    tracker = _refreshed(workspace, progress, by)
    if not tracker.baseline.runs and not tracker.voided:
        raise NelcraftError(f"the baseline has no samples yet with the present settings; run `nelcraft launch {study}`")
    options = [*(f"--allow={each}" for each in allow), *(f"--by={each}" for each in by)]
    return _compared(tracker, options)


def _compared(tracker: StudyTracker, options: Sequence[str] = ()) -> CompareResult:
    workspace, runs = tracker.workspace, tracker.baseline.runs
    study, comparisons = workspace.study, []
    for entry in study.candidates:
        comparison = with_drift(tracker.comparison(entry.name), workspace, entry)
        comparisons.append(replace(comparison, size_bytes=workspace.size_of(entry)))
    baseline, served = describe(runs) if runs else tracker.without_runs(study.baseline.name), footprint(runs)
    if study.baseline.model:
        served = replace(served, size_bytes=workspace.size_of(study.baseline))
    result = CompareResult(
        command=shlex.join(["nelcraft", "compare", str(workspace.path), *options]),
        versions=versions(),
        rehearsal=any(comparison.rehearsal for comparison in comparisons),
        margin=study.margin.number,
        cap=study.cap.number if study.cap else None,
        baseline=replace(baseline, name=study.baseline.name, in_study=True),
        candidates=tuple(comparisons),
        baseline_footprint=served,
        settings=settings_to_publish(runs),
        study=str(workspace.path),
        study_file=portable_text(study, workspace.path),
    )
    return with_choice(result, study.prefer)
