"""Every model and benchmark of a study on one screen."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

from nelcraft.base.documents import Document, Problem
from nelcraft.base.progress import Count
from nelcraft.base.wording import duration, some_of
from nelcraft.launcher.check import check
from nelcraft.model.problems import RunProblem, warning
from nelcraft.places.place import StudyJob
from nelcraft.runner.job import Tally
from nelcraft.stats.verdict import Verdict
from nelcraft.study.costs import Accounts, Costs, costs_of
from nelcraft.study.drift import recorded_drift
from nelcraft.study.tracker import StudyTracker

BUDGET_SPENT = "budget-spent"

# "paused": it was started, is still needed, and waits for the next `launch`. "stopped": no verdict needs more of it.
State = Literal["not started", "canary", "queued", "running", "paused", "stopped", "finished", "failed"]


@dataclass(frozen=True)
class BenchmarkStatus:
    name: str
    # Rollouts. The plan is null until the job has written it.
    done: int
    planned: int | None


@dataclass(frozen=True, kw_only=True)
class JobStatus:
    name: str
    # Its launcher config or, if it has none, its job file.
    config: str
    state: State
    # What `check` and `score` take: an invocation id, or a folder on this machine.
    canary: str | None
    run: str | None
    benchmarks: tuple[BenchmarkStatus, ...]


@dataclass(frozen=True, kw_only=True)
class ModelStatus:
    name: str
    role: Literal["baseline", "candidate"]
    # Null for the baseline, and for a candidate whose verdict is not settled.
    verdict: Verdict | None = None
    stopped_early: bool = False
    drift: str | None = None
    # Empty for a baseline that had run already.
    jobs: tuple[JobStatus, ...]


@dataclass(frozen=True, kw_only=True)
class StudyReport(Document):
    """`passed`: no job has failed or is unhealthy. `finished`: every candidate has its verdict."""

    study: str
    passed: bool
    finished: bool
    # Some job is queued or running.
    active: bool
    here: bool
    models: tuple[ModelStatus, ...]
    problems: tuple[RunProblem, ...]
    cost: Costs


def study_report(tracker: StudyTracker, *, with_health: bool = False) -> StudyReport:
    """`with_health` also reads the logs of the jobs that have not finished."""
    workspace, accounts = tracker.workspace, Accounts(tracker)
    accounts.refresh()
    models, problems = [], list(_budget_problems(tracker))
    for entry in (workspace.study.baseline, *workspace.study.candidates):
        jobs = {job: _job_status(tracker, job) for job in workspace.jobs_of(entry.name)}
        role: Literal["baseline", "candidate"] = "baseline" if entry == workspace.study.baseline else "candidate"
        drift = recorded_drift(workspace, entry)
        model = ModelStatus(
            name=entry.name, role=role, drift=drift.summary if drift else None, jobs=tuple(jobs.values())
        )
        if drift and drift.alarm:
            problems.append(warning("drift-alarm", f"{entry.name}: {drift.summary}"))
        if entry.name in tracker.settled:
            result = tracker.comparison(entry.name)
            model = replace(model, verdict=result.verdict, stopped_early=result.stopped_early)
        models.append(model)
        if role == "candidate" and (short := tracker.short_baseline(entry.name)):
            problems.append(replace(short, message=f"{entry.name}: {short.message}"))
        problems += [RunProblem(each.code, each.message) for each in tracker.voided.get(entry.name, ())]
        for job, status in jobs.items():
            found = _problems(tracker, job, status, with_health)
            problems += [RunProblem(each.code, f"{job.name}: {each.message}", each.file, each.line) for each in found]
    return StudyReport(
        study=str(workspace.path),
        passed=all(problem.severity != "error" for problem in problems),
        finished=len(tracker.done) == len(workspace.study.candidates),
        active=any(job.state in ("canary", "queued", "running") for model in models for job in model.jobs),
        here=workspace.study.here,
        models=tuple(models),
        problems=tuple(dict.fromkeys(problems)),
        cost=costs_of(accounts),
    )


def _budget_problems(tracker: StudyTracker) -> Iterator[RunProblem]:
    workspace = tracker.workspace
    paused = [job.name for job in workspace.jobs if workspace.entry(job).out_of_budget and tracker.is_needed(job)]
    if paused and workspace.study.budget:
        yield warning(
            BUDGET_SPENT,
            f"the budget of {workspace.study.budget} has stopped {some_of(paused)}. The samples are kept, and "
            f"`nelcraft compare {workspace.path}` shows what they say so far",
        )


def progress_line(tracker: StudyTracker, left: float | None) -> str:
    """`left` is in seconds."""
    parts, done, planned = [], 0, 0
    for job in tracker.workspace.jobs:
        rows = _benchmarks(tracker, job)
        has, needs = sum(row.done for row in rows), sum(row.planned or 0 for row in rows)
        state = _state(tracker, job, ask=False)
        parts.append(f"{job.name} {has:,}/{needs:,}" if state == "running" and needs else f"{job.name} {state}")
        done, planned = done + (needs if state == "stopped" else has), planned + needs
    bound = "up to" if tracker.workspace.study.stop_early else "about"
    text = (f"{bound} {duration(left)} left: " if left and done else "") + ", ".join(parts)
    return Count.of(done, planned, text) if planned else text


def _job_status(tracker: StudyTracker, job: StudyJob) -> JobStatus:
    return JobStatus(
        name=job.name,
        config=str(job.file),
        state=_state(tracker, job, ask=True),
        canary=tracker.workspace.entry(job).canary,
        run=tracker.place.run_of(job),
        benchmarks=_benchmarks(tracker, job),
    )


def _benchmarks(tracker: StudyTracker, job: StudyJob) -> tuple[BenchmarkStatus, ...]:
    tallies = {name: tracker.states[job].tallies.get(name, Tally(0, 0)) for name in job.benchmarks}
    return tuple(BenchmarkStatus(name, each.scored, each.planned or None) for name, each in tallies.items())


def _state(tracker: StudyTracker, job: StudyJob, *, ask: bool) -> State:
    """`ask` has Slurm say whether a canary is still running."""
    entry, state = tracker.workspace.entry(job), tracker.states[job]
    is_settled = len(tracker.done) == len(tracker.workspace.study.candidates) or job.model in tracker.done
    # A small baseline may finish although its first tasks failed, and the candidates then wait for it.
    if state.finished and not (job.is_baseline and entry.failure and not entry.canary_passed and not is_settled):
        return "finished"
    if state.active:
        return "queued" if state.queued else "running"
    if is_settled or job.model in tracker.voided:
        return "stopped"
    if entry.failure or state.error:
        return "failed"
    if entry.canary and not entry.canary_passed and (not ask or tracker.place.observe(job, "canary").active):
        return "canary"
    return "paused" if entry.run or entry.canary or entry.submitting else "not started"


def _problems(tracker: StudyTracker, job: StudyJob, status: JobStatus, with_health: bool) -> Iterator[Problem]:
    entry, state = tracker.workspace.entry(job), tracker.states[job]
    if status.state == "failed":
        yield entry.failure or Problem("unreadable-run", state.error or "")
    elif state.stopped_at is not None or entry.out_of_budget:
        return
    elif with_health and status.state in ("canary", "running", "paused") and (run := status.run or status.canary):
        # A job that was cancelled or interrupted is only paused.
        health = check(run)
        # The verdict allows for the samples that the runner gives up.
        found = [each for each in health.problems if not (job.job and each.code == "failed-rollouts")]
        yield from found[:1] if health.state != "cancelled" else ()
