"""How long the rest of each job will take and how many tokens it will use, from the samples so far."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from nelcraft.places.place import StudyJob
from nelcraft.runner.meter import ByRole, Timed, Timing, total
from nelcraft.runner.status import Tally
from nelcraft.study.standing import Standing

# How far a server is taken to be from running requests side by side at no cost (0) towards running them in turn (1),
# until it has been seen under the full load. With 64 requests in place of 2, each then takes 2.4 times as long.
_IN_TURN = 0.25
_FEWEST_AT_FULL_LOAD = 8


def is_under_load(timing: Timing) -> bool:
    return timing.full.samples >= _FEWEST_AT_FULL_LOAD


def seconds_for_a_sample(timing: Timing) -> float:
    """What one more sample adds to a run at the full concurrency.

    A short run is mostly its cold start, and its end with few requests in flight, so both are left out.
    """
    shortest, longest = (timing.warm if timing.warm.samples else timing.shared).each, timing.busy.each
    if not is_under_load(timing):
        return float(shortest ** (1 - _IN_TURN) * longest**_IN_TURN)
    # Replies that come in waves can make the time under load look shorter or longer than it could be.
    return min(max(timing.full.each, shortest), longest)


@dataclass(frozen=True)
class Work:
    """One job. Its methods give the rest of the way to a share of the tasks or, with `whole`, all the way."""

    # The seconds from its start to its first sample, mostly to load the model.
    start: float
    # Of the benchmarks that have been timed, and the samples that those have.
    timings: Mapping[str, Timing]
    done: Mapping[str, int]

    def _samples(self, share: float, whole: bool) -> Iterator[tuple[Timing, float]]:
        for name, timing in self.timings.items():
            yield timing, max(share * timing.tasks * timing.repeats - self.done[name] * (not whole), 0)

    def seconds(self, share: float, *, whole: bool = False) -> float:
        return sum(count * seconds_for_a_sample(timing) for timing, count in self._samples(share, whole))

    def tokens(self, share: float, *, whole: bool = False) -> ByRole:
        return total(
            *(
                {role: tokens.times(count / timing.busy.samples) for role, tokens in timing.tokens.items()}
                for timing, count in self._samples(share, whole)
            )
        )

    @property
    def share_done(self) -> float:
        return 1 - self.seconds(1) / (self.seconds(1, whole=True) or 1)


def work_of(standing: Standing) -> dict[StudyJob, Work]:
    """The jobs of which anything is known. A model that has not run a benchmark is taken to be like one that has."""
    jobs, accounts = standing.workspace.jobs, standing.workspace.record.accounts.values()
    timings: dict[StudyJob, dict[str, Timing]] = {job: {} for job in jobs}
    starts: dict[StudyJob, float] = {}
    for job in jobs:
        for account in (each for each in accounts if each.job == job.key):
            usage, found = account.usage, timings[job]
            if usage.starts and job not in starts:
                starts[job] = max(account.seconds - usage.working_seconds, 0) / usage.starts
            for name, timing in (usage.timings if job.job else _from_rows(standing, job, account.seconds)).items():
                # On a cluster, the run takes over from the canary once it has more samples.
                if timing.busy.samples > (found[name].busy.samples if name in found else 0):
                    found[name] = timing
    others = {name: timing for job in reversed(jobs) for name, timing in timings[job].items()}
    work = {}
    for job in jobs:
        if known := {name: timings[job].get(name, others[name]) for name in job.benchmarks if name in others}:
            tallies = (standing.states[job].tallies.get(name, Tally(0, 0)) for name in known)
            done = {name: tally.scored + tally.failed for name, tally in zip(known, tallies, strict=True)}
            work[job] = Work(starts.get(job, max(starts.values(), default=0)), known, done)
    return work


def _from_rows(standing: Standing, job: StudyJob, seconds: float) -> dict[str, Timing]:
    """For a job without the runner, whose canary says too little: the pace of its full run so far."""
    state, account = standing.states[job], standing.workspace.record.accounts.get(standing.place.run_of(job) or "")
    pace = Timed(state.arrived, account.seconds if account else seconds)
    return {
        name: Timing(tally.tasks, tally.planned // tally.tasks, busy=pace, full=pace, shared=pace)
        for name, tally in state.tallies.items()
        if tally.tasks
    }
