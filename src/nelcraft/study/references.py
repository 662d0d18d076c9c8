"""Tasks without answers: passing the baseline's references to the candidates, which can go no further than it has."""

import time

from nelcraft.config.gym_section import TASKS_FOLDER
from nelcraft.places.place import JobState, StudyJob
from nelcraft.runner.references import hand_on
from nelcraft.runner.status import Tally
from nelcraft.study.pacing import looks_passed
from nelcraft.study.standing import Standing

# Reading the rows of a running baseline may take this share of one processor.
_READING_SHARE = 0.05


class References:
    def __init__(self, standing: Standing) -> None:
        self._standing, jobs = standing, standing.workspace.jobs
        self._baseline = next((job for job in jobs if job.is_baseline and job.job), None)
        # By benchmark.
        self._files = {name: file for job in jobs for name, file in _files_of(job).items()}
        self._handed: object = None
        self._not_before = 0.0

    def hand_on(self) -> None:
        """Brings the candidates' files up to date. A job on a cluster gets them when it is submitted."""
        standing, began = self._standing, time.monotonic()
        if not self._files:
            return
        state = JobState(finished=True, read_runs=lambda: standing.given)
        if self._baseline:
            # The controller acts on what it saw last, so the files must hold at least that.
            state = standing.states.get(self._baseline) or standing.place.observe(self._baseline)
        stage = state.active, state.finished, state.scored, state.arrived
        if stage == self._handed or (state.active and began < self._not_before):
            return
        folder = standing.workspace.folder / TASKS_FOLDER
        if state.finished:
            for run in (run for run in state.read_runs() if run.benchmark in self._files):
                hand_on(run.path, None, folder / self._files[run.benchmark])
        elif not standing.place.is_remote:
            for name, file in self._files.items():
                rollouts = state.folder and state.folder / "artifacts" / name / "rollouts.jsonl"
                hand_on(rollouts, _settled(state, name), folder / file)
        self._handed, self._not_before = stage, began + (time.monotonic() - began) / _READING_SHARE

    def hold_back(self, job: StudyJob, *, is_retry: bool) -> bool:
        """Whether the job would only hold its server while it waits for references."""
        if not (self._baseline and _files_of(job)):
            return False
        baseline, own = self._standing.states[self._baseline], self._standing.states[job]
        if baseline.finished or (own.finished and not is_retry):
            return False
        if self._standing.place.is_remote or (is_retry and own.finished):
            return True
        has_none_left = (_settled(own, name) >= _settled(baseline, name) for name in _files_of(job))
        # Its other benchmarks first catch up with the baseline's last look, which may bring the verdict.
        return not baseline.active and any(has_none_left) and looks_passed(own) >= looks_passed(baseline)


def _files_of(job: StudyJob) -> dict[str, str]:
    return {each.name: each.references for each in (job.job.benchmarks if job.job else ()) if each.references}


def _settled(state: JobState, benchmark: str) -> int:
    return state.tallies.get(benchmark, Tally(0, 0)).prefix
