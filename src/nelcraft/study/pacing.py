"""Keeping a study's models in step. This changes the cost, never a verdict.

None runs tasks that a verdict may never need, and a candidate goes no further than the baseline's references.
"""

import time
from collections.abc import Mapping

import msgspec

from nelcraft.catalog.benchmarks import Headline, on_gym
from nelcraft.config.gym_section import TASKS_FOLDER
from nelcraft.model.run import Run
from nelcraft.places.place import JobState, StudyJob
from nelcraft.runner.board import GIVEN_BASELINE, ORDERS, Orders, PostedScores, RowScoring
from nelcraft.runner.job import JobBenchmark, Tally
from nelcraft.runner.own_questions import hand_on
from nelcraft.stats.looks import SHARES, tasks_at_looks
from nelcraft.study.tracker import StudyTracker, live_tallies
from nelcraft.study.verdicts import rule_of
from nelcraft.study.workspace import Workspace

# Taking turns costs one more start of each server, which a smaller study cannot win back.
_FEWEST_SAMPLES_FOR_TURNS = 500
_FIRST_TURN_OF_BASELINE, _FIRST_TURN_OF_CANDIDATE = 1 / 4, 1 / 2
# Reading the rows of a running baseline may take this share of one processor.
_READING_SHARE = 0.05


def is_paced(workspace: Workspace) -> bool:
    return workspace.study.stop_early and bool(workspace.study.baseline.model)


def has_had_its_first_turn(tracker: StudyTracker, job: StudyJob) -> bool:
    """For models that run one at a time."""
    tallies = live_tallies(tracker.states[job])
    if sum(each.planned for each in tallies.values()) < _FEWEST_SAMPLES_FOR_TURNS:
        return False
    share = _FIRST_TURN_OF_BASELINE if job.is_baseline else _FIRST_TURN_OF_CANDIDATE
    is_ahead = job.is_baseline or not tracker.baseline.has_finished(job.benchmarks)
    passed = list(_looks(tallies))[:-1][: looks_passed(tracker.states[job])]
    return is_ahead and any(SHARES[number] >= share for number in passed)


def task_limit(tracker: StudyTracker, job: StudyJob) -> dict[str, int] | None:
    """By benchmark, the next look that this model, or every running one on the other side, has yet to reach.

    It may go beyond that by the requests that it has in flight, so that one slow task leaves no server idle.
    """
    if not (job.job and tracker.workspace.study.stop_early):
        return None
    if not (tallies := live_tallies(tracker.states[job])):
        return dict.fromkeys(job.benchmarks, job.job.concurrency)
    others = (
        other
        for other, state in tracker.states.items()
        if state.active and other.job and other.is_baseline != job.is_baseline
    )
    own, planned = _share_arrived(tallies), sum(each.planned for each in tallies.values())
    arrived = min(own, max((_share_arrived(live_tallies(tracker.states[other])) for other in others), default=own))
    for look in list(_looks(tallies).values())[:-1]:
        if sum(look[name] * each.planned // each.tasks for name, each in tallies.items()) / planned > arrived:
            return {
                name: look[name] + (job.job.concurrency - 1) * each.tasks // planned for name, each in tallies.items()
            }
    return None


def looks_passed(state: JobState) -> int:
    tallies = live_tallies(state)
    looks = _looks(tallies).values() if tallies else ()
    return sum(all(look[name] <= each.prefix for name, each in tallies.items()) for look in looks)


def _looks(tallies: Mapping[str, Tally]) -> dict[int, dict[str, int]]:
    return tasks_at_looks({name: each.tasks for name, each in tallies.items()})


def _share_arrived(tallies: Mapping[str, Tally]) -> float:
    planned = sum(each.planned for each in tallies.values())
    return sum(each.scored + each.failed for each in tallies.values()) / (planned or 1)


def board_files(tracker: StudyTracker) -> dict[str, bytes]:
    """What the runner's jobs need in their shared folder to take the looks themselves, by file name."""
    workspace, study = tracker.workspace, tracker.workspace.study
    jobs = {job.model: job for job in workspace.jobs if job.job}
    if not (first := next((job.job for job in jobs.values()), None)):
        return {}
    schedules = tracker.open_schedules() if study.stop_early else {}
    orders = Orders(
        rule=rule_of(study, len(workspace.benchmarks)),
        baseline=jobs[study.baseline.name].name if study.baseline.name in jobs else GIVEN_BASELINE,
        candidates={jobs[name].name: schedule for name, schedule in schedules.items() if name in jobs},
        scoring={each.name: _scoring(each) for each in first.benchmarks},
        overruled={job.name: workspace.entry(job).overruled for job in jobs.values()},
    )
    names = [each.name for each in first.benchmarks]
    given = {run.benchmark: _scores(run) for run in tracker.given if run.benchmark in names and run.seed == first.seed}
    files = {ORDERS: orders, **({f"{GIVEN_BASELINE}.json": given} if given else {})}
    return {name: msgspec.json.encode(content) for name, content in files.items()}


def _scoring(benchmark: JobBenchmark) -> RowScoring:
    known = on_gym(benchmark.config) if benchmark.config else None
    line = known.gym.headline if known and known.gym else Headline()
    lowest, chance = line.scale[0] / line.scale[1], (known and known.chance) or 0
    return RowScoring(line.field, line.values, line.total, line.stratum, lowest, chance)


def _scores(run: Run) -> PostedScores:
    tasks = list(run.tasks)[: run.complete_prefix]
    return PostedScores(
        len(run.tasks),
        [[sample.score if sample.status == "scored" else None for sample in task] for task in tasks],
        [[bool(sample.cut_off) for sample in task] for task in tasks],
        [task[0].weight for task in tasks],
        [task[0].stratum or "" for task in tasks],
    )


class ReferenceRelay:
    def __init__(self, tracker: StudyTracker) -> None:
        self._tracker, jobs = tracker, tracker.workspace.jobs
        self._baseline = next((job for job in jobs if job.is_baseline and job.job), None)
        # By benchmark.
        self._files = {name: file for job in jobs for name, file in _files_of(job).items()}
        self._handed: object = None
        self._not_before = 0.0

    def hand_on(self) -> None:
        """Brings the candidates' files up to date. A job on a cluster gets them when it is submitted."""
        tracker, began = self._tracker, time.monotonic()
        if not self._files:
            return
        state = JobState(finished=True, read_runs=lambda: tracker.given)
        if self._baseline:
            # The controller acts on what it saw last, so the files must hold at least that.
            state = tracker.states.get(self._baseline) or tracker.place.observe(self._baseline)
        stage = state.active, state.finished, state.scored, state.arrived
        if stage == self._handed or (state.active and began < self._not_before):
            return
        folder = tracker.workspace.folder / TASKS_FOLDER
        if state.finished:
            for run in (run for run in state.read_runs() if run.benchmark in self._files):
                hand_on(run.path, None, folder / self._files[run.benchmark])
        elif not tracker.place.is_remote:
            for name, file in self._files.items():
                rollouts = state.folder and state.folder / "artifacts" / name / "rollouts.jsonl"
                hand_on(rollouts, _settled(state, name), folder / file)
        self._handed, self._not_before = stage, began + (time.monotonic() - began) / _READING_SHARE

    def hold_back(self, job: StudyJob, *, is_retry: bool) -> bool:
        """Whether the job would only hold its server while it waits for references."""
        if not (self._baseline and _files_of(job)):
            return False
        baseline, own = self._tracker.states[self._baseline], self._tracker.states[job]
        if baseline.finished or (own.finished and not is_retry):
            return False
        if self._tracker.place.is_remote or (is_retry and own.finished):
            return True
        has_none_left = (_settled(own, name) >= _settled(baseline, name) for name in _files_of(job))
        # Its other benchmarks first catch up with the baseline's last look, which may bring the verdict.
        return not baseline.active and any(has_none_left) and looks_passed(own) >= looks_passed(baseline)


def _files_of(job: StudyJob) -> dict[str, str]:
    return {each.name: each.references for each in (job.job.benchmarks if job.job else ()) if each.references}


def _settled(state: JobState, benchmark: str) -> int:
    return state.tallies.get(benchmark, Tally(0, 0)).prefix
