"""A study's cost in hours, tokens and money: what is spent, what the rest will take, and what each job may spend.

A job gets its share of the budget when it starts, and ends when that is used up, whether or not a `launch` is watching.
It is then unfinished like any job that was stopped, so no verdict changes. What a job leaves goes to later starts.
"""

import math
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

from nelcraft.base.errors import NelcraftError
from nelcraft.places.place import Allowance, JobRecord, Stage, StudyJob
from nelcraft.places.prices import GPU_HOUR, Budget, Tariff, missing_prices, require_countable
from nelcraft.runner.job import LM_EVAL, Tally, digest
from nelcraft.runner.meter import BenchmarkTiming, ByRole, Timed, Tokens, total
from nelcraft.stats.estimate import root
from nelcraft.study.plan import likely_share
from nelcraft.study.record import Account
from nelcraft.study.tracker import StudyTracker

# How far a server is taken to be from running requests side by side at no cost (0) towards running them in turn (1),
# until it has been seen under the full load. With 64 requests in place of 2, each then takes 2.4 times as long.
_IN_TURN = 0.25
_FEWEST_AT_FULL_LOAD = 8
# On this machine. The record is written after each reading.
_SECONDS_BETWEEN_READINGS = 0.25
# A job on this machine is stopped this long before its time is up: a share of that time, within these limits.
_STOPPING_SHARE, _LEAST_STOPPING_SECONDS, _MOST_STOPPING_SECONDS = 0.05, 1.0, 30.0
# Less than this, beyond two starts of the server, is not worth a start.
_LEAST_SECONDS_HERE, _LEAST_SECONDS_ON_A_CLUSTER = 1.5, 240


def _is_under_load(timing: BenchmarkTiming) -> bool:
    return timing.full.samples >= _FEWEST_AT_FULL_LOAD


def seconds_for_a_sample(timing: BenchmarkTiming) -> float:
    """What one more sample adds to a run at the full concurrency.

    A short run is mostly its cold start, and its end with few requests in flight, so both are left out.
    """
    shortest, longest = (timing.warm if timing.warm.samples else timing.shared).each, timing.busy.each
    if not _is_under_load(timing):
        return float(shortest ** (1 - _IN_TURN) * longest**_IN_TURN)
    # Replies that come in waves can make the time under load look shorter or longer than it could be.
    return min(max(timing.full.each, shortest), longest)


@dataclass(frozen=True)
class Work:
    """One job. Its methods give the rest of the way to a share of the tasks or, with `whole`, all the way."""

    # The seconds from its start to its first sample, mostly to load the model.
    start: float
    # Of the benchmarks that have been timed, and the samples that those have.
    timings: Mapping[str, BenchmarkTiming]
    done: Mapping[str, int]

    def _samples(self, share: float, whole: bool) -> Iterator[tuple[BenchmarkTiming, float]]:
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


def _work_of(tracker: StudyTracker) -> dict[StudyJob, Work]:
    """The jobs of which anything is known. A model that has not run a benchmark is taken to be like one that has."""
    jobs, accounts = tracker.workspace.jobs, tracker.workspace.record.accounts.values()
    timings: dict[StudyJob, dict[str, BenchmarkTiming]] = {job: {} for job in jobs}
    starts: dict[StudyJob, float] = {}
    for job in jobs:
        for account in (each for each in accounts if each.job == job.key):
            usage, found = account.usage, timings[job]
            if usage.starts and job not in starts:
                starts[job] = max(account.seconds - usage.working_seconds, 0) / usage.starts
            for name, timing in (usage.timings if job.job else _from_rows(tracker, job, account.seconds)).items():
                # On a cluster, the run takes over from the canary once it has more samples.
                if timing.busy.samples > (found[name].busy.samples if name in found else 0):
                    found[name] = timing
    others = {name: timing for job in reversed(jobs) for name, timing in timings[job].items()}
    work = {}
    for job in jobs:
        if known := {name: timings[job].get(name, others[name]) for name in job.benchmarks if name in others}:
            tallies = (tracker.states[job].tallies.get(name, Tally(0, 0)) for name in known)
            done = {name: tally.scored + tally.failed for name, tally in zip(known, tallies, strict=True)}
            work[job] = Work(starts.get(job, max(starts.values(), default=0)), known, done)
    return work


def _from_rows(tracker: StudyTracker, job: StudyJob, seconds: float) -> dict[str, BenchmarkTiming]:
    """For a job without the runner, whose canary says too little: the pace of its full run so far."""
    state, account = tracker.states[job], tracker.workspace.record.accounts.get(tracker.place.run_of(job) or "")
    pace = Timed(state.arrived, account.seconds if account else seconds)
    return {
        name: BenchmarkTiming(tally.tasks, tally.planned // tally.tasks, busy=pace, full=pace, shared=pace)
        for name, tally in state.tallies.items()
        if tally.tasks
    }


class Accounts:
    """Call `refresh` after the tracker's."""

    def __init__(self, tracker: StudyTracker) -> None:
        self.tracker, self._workspace, self._place = tracker, tracker.workspace, tracker.place
        study = self._workspace.study
        self.budget, self.prices = Budget.parse(study.budget), study.prices
        self._terms = digest(study.budget, study.prices) if study.budget else ""
        self._read_at: float | None = None
        self._has_started_a_job = False

    @contextmanager
    def timing(self) -> Iterator[None]:
        """On this machine, all of a launch counts if it starts a job. The caller holds the study's lock."""
        self._read_at, before = time.monotonic(), self._workspace.record.seconds
        try:
            yield
        finally:
            self.refresh()
            self._read_at = None
            if not self._has_started_a_job:
                self._workspace.record.seconds = before

    @cached_property
    def tariffs(self) -> dict[StudyJob, Tariff]:
        served = {entry.name for entry in self._workspace.study.models if not entry.is_endpoint}

        def gpus(job: StudyJob) -> int:
            try:
                return self._place.gpus(job) if job.model in served else 0
            except (NelcraftError, ValueError):
                return 1  # a config that cannot be read fails its own job, and no other

        return {job: Tariff.of(job.job, job.benchmarks, gpus(job)) for job in self._workspace.jobs}

    def require_countable(self) -> None:
        require_countable(self.budget, self.prices, self.tariffs.values())

    @property
    def money_spent(self) -> float:
        return sum(map(self._money_of, self._workspace.record.accounts.values()))

    def _money_of(self, account: Account) -> float:
        gpus = account.gpu_seconds / 3600 * self.prices.get(GPU_HOUR, 0)
        return gpus + account.tariff.credit(self.prices).cost(account.usage.tokens)

    def refresh(self, *, at_once: bool = True) -> None:
        record, passed = self._workspace.record, 0.0
        if self._read_at is not None:
            passed = time.monotonic() - self._read_at
            if passed < _SECONDS_BETWEEN_READINGS and not at_once:
                return
            self._read_at, record.seconds = self._read_at + passed, record.seconds + passed
        for key, entry in record.jobs.items():
            if entry.allowance and entry.here == self._workspace.study.here:
                self._read(key, entry, entry.allowance, passed)

    def _read(self, key: str, entry: JobRecord, allowance: Allowance, passed: float) -> None:
        record, is_remote, states = self._workspace.record, self._place.is_remote, self.tracker.states
        # A canary's id is forgotten when it fails.
        name = allowance.account = allowance.account or getattr(entry, allowance.stage)
        if name is None:
            entry.allowance = allowance if entry.submitting else None
            return
        account = record.accounts.setdefault(name, Account(job=key, tariff=allowance.tariff))
        reading = self._place.reading(name if is_remote else entry.run)
        is_active = reading.active if is_remote else any(each.active for job, each in states.items() if job.key == key)
        passed = max(reading.seconds - account.seconds, 0) if is_remote else passed
        account.seconds, account.usage = account.seconds + passed, reading.usage or account.usage
        account.gpu_seconds += passed * account.tariff.gpus
        # Jobs on a cluster run side by side, and their time in the queue does not count.
        record.seconds = max(record.seconds, allowance.study_seconds + account.seconds - allowance.seconds_before)
        if not is_active:
            was_refused = account.usage.refused and account.usage.starts > allowance.starts_before
            entry.out_of_budget |= bool(was_refused or (reading.timed_out and allowance.seconds))
            entry.allowance = None

    def must_stop(self, job: StudyJob) -> bool:
        """For an active job: whether its time is up, or it was started under another budget."""
        entry = self._workspace.entry(job)
        allowance = entry.allowance
        if (allowance.terms if allowance else "") != self._terms:
            entry.out_of_budget = True
        elif allowance and allowance.seconds and not self._place.is_remote:
            used = self._workspace.record.seconds - allowance.study_seconds
            stopping = min(max(allowance.seconds * _STOPPING_SHARE, _LEAST_STOPPING_SECONDS), _MOST_STOPPING_SECONDS)
            entry.out_of_budget |= used >= allowance.seconds - stopping
        return entry.out_of_budget

    def has_run_out(self, job: StudyJob) -> bool:
        """For a job that has ended: whether the budget ended it."""
        if self._workspace.entry(job).allowance:
            self.refresh()
        return self._workspace.entry(job).out_of_budget

    def allow(self, job: StudyJob, stage: Stage, waiting: Sequence[StudyJob]) -> bool:
        """Gives the job its share of what is left for all that are `waiting`, unless that is too little to start."""
        if not self._place.is_remote:
            self.refresh()
        record, entry, tariff = self._workspace.record, self._workspace.entry(job), self.tariffs[job]
        name = getattr(entry, stage) if self._place.is_remote else job.name
        account = record.accounts.get(name) or Account(job=job.key, tariff=tariff)
        seconds, money = math.inf, math.inf
        if self._terms:
            work = _work_of(self.tracker)
            seconds, money = self._share(job, {each: work.get(each) for each in (job, *waiting)})
            least = _LEAST_SECONDS_ON_A_CLUSTER if self._place.is_remote else _LEAST_SECONDS_HERE
            if seconds < least + 2 * (work[job].start if job in work else 0) or money <= 2 * account.usage.refused:
                entry.out_of_budget = True
                return False
        account.job, account.tariff = job.key, tariff
        if name:
            record.accounts[name] = account
        spent_on_tokens = tariff.credit(self.prices).cost(account.usage.tokens)
        entry.out_of_budget, self._has_started_a_job = False, True
        entry.allowance = Allowance(
            stage=stage,
            account=name,
            terms=self._terms,
            tariff=tariff,
            seconds=round(seconds, 3) if seconds < math.inf else None,
            credit=tariff.credit(self.prices, spent_on_tokens + money) if money < math.inf else None,
            study_seconds=record.seconds,
            seconds_before=account.seconds,
            starts_before=account.usage.starts,
        )
        return True

    def _share(self, job: StudyJob, work: dict[StudyJob, Work | None]) -> tuple[float, float]:
        """Its seconds, and its money for tokens."""
        record, slots, tariff = self._workspace.record, self._place.slots, self.tariffs[job]
        # What running jobs may still spend.
        promised_seconds, promised_money = 0.0, 0.0
        for allowance in filter(None, (entry.allowance for entry in record.jobs.values())):
            account = record.accounts.get(allowance.account or "") or Account(job="", tariff=allowance.tariff)
            left = max((allowance.seconds or 0) - account.seconds + allowance.seconds_before, 0)
            promised_seconds += left
            promised_money += allowance.tariff.cost(self.prices, left, {})
            if credit := allowance.credit:
                promised_money += max(credit.money - credit.cost(account.usage.tokens), 0)
        if self.budget.money == math.inf:
            left = self.budget.seconds - record.seconds
            if slots is None or slots >= len(self._workspace.jobs):
                return left, math.inf
            sizes = {each: known.seconds(1, whole=True) if known else 0 for each, known in work.items()}
            return min(self._level_share(job, left * slots - promised_seconds, sizes, work), left), math.inf
        sizes = {
            each: self.tariffs[each].cost(self.prices, known.seconds(1, whole=True), known.tokens(1, whole=True))
            if known
            else 0
            for each, known in work.items()
        }
        paying = {each: size for each, size in sizes.items() if not self.tariffs[each].is_free(self.prices)}
        if job not in paying:
            return math.inf, math.inf
        money = self._level_share(job, self.budget.money - self.money_spent - promised_money, paying, work)
        if not (rate := tariff.cost(self.prices, 1, {})):
            return math.inf, money
        if not any(map(any, tariff.credit(self.prices).prices.values())):
            return money / rate, math.inf
        # Both have their own limit, so neither may get nothing.
        known = work[job]
        for_gpus = min(max(rate * known.seconds(1, whole=True) / sizes[job], 0.1), 0.9) if known and sizes[job] else 0.5
        return money * for_gpus / rate, money * (1 - for_gpus)

    @staticmethod
    def _level_share(
        job: StudyJob, amount: float, sizes: dict[StudyJob, float], work: dict[StudyJob, Work | None]
    ) -> float:
        """Divides `amount` so that all jobs get equally far, since only the tasks that both sides have count.

        `sizes` has the cost of each whole job, or 0 if that is unknown.
        """
        known = list(filter(None, sizes.values())) or [1.0]
        sizes = {each: size or sum(known) / len(known) for each, size in sizes.items()}
        done = {each: found.share_done if (found := work[each]) else 0 for each in sizes}

        def needs(each: StudyJob, level: float) -> float:
            return sizes[each] * max(level - done[each], 0)

        highest = 1 + max(amount, 0) / min(sizes.values())
        return needs(job, root(lambda level: amount - sum(needs(each, level) for each in sizes), 0, highest))


@dataclass(frozen=True, kw_only=True)
class Cost:
    # On the clock, without any time in a cluster's queue.
    hours: float
    gpu_hours: float
    model_tokens: Tokens
    # With those of a simulated user.
    judge_tokens: Tokens
    # In dollars. Null unless the study has every price that it needs.
    money: float | None


@dataclass(frozen=True, kw_only=True)
class Costs:
    """The two totals include what is spent. They are null before the first samples, and once the study has ended."""

    spent: Cost
    # If every open candidate has lost nothing, and the study stops at the look where such a one does on average.
    likely: Cost | None
    # If every task runs.
    most: Cost | None
    # As in the study file, and whether it is less than the likely total.
    budget: str | None
    over_budget: bool
    missing_prices: tuple[str, ...]
    # Benchmarks that the totals leave out, since no model has run them yet, and those whose tokens are never counted.
    not_timed: tuple[str, ...]
    tokens_not_counted: tuple[str, ...]
    # Some benchmark has not run at the full concurrency yet, so its speed under that load is assumed.
    rough: bool


def costs_of(accounts: Accounts) -> Costs:
    tracker, work = accounts.tracker, _open_work(accounts)
    study, tariffs = tracker.workspace.study, accounts.tariffs.values()
    timings = {name: timing for each in work.values() for name, timing in each.timings.items()}
    needed = (name for job in tracker.workspace.jobs if tracker.is_needed(job) for name in job.benchmarks)
    likely = None
    if work:
        # lm-eval's tasks set their own temperature, which is 0 for nearly all.
        greedy = {each.name for job in work if job.job for each in job.job.benchmarks if each.server == LM_EVAL}
        sizes = {
            name: (each.tasks, each.repeats, not study.temperature or name in greedy) for name, each in timings.items()
        }
        reached = min(each.share_done for each in work.values())
        # Nothing passes early while a job of its own, such as GDPVal's, is still to come.
        may_stop = len(sizes) == len(tracker.workspace.benchmarks) and all(job.job for job in tracker.workspace.jobs)
        likely = _cost(accounts, work, likely_share(study, sizes, reached) if may_stop else 1)
    budget = accounts.budget
    return Costs(
        spent=_cost(accounts, {}, 0),
        likely=likely,
        most=_cost(accounts, work, 1) if work else None,
        budget=study.budget,
        over_budget=bool(likely and (likely.hours * 3600 > budget.seconds or (likely.money or 0) > budget.money)),
        missing_prices=tuple(missing_prices(study.prices, tariffs)) if study.prices else (),
        not_timed=tuple(dict.fromkeys(name for name in needed if work and name not in timings)),
        tokens_not_counted=tuple(dict.fromkeys(name for each in tariffs for name in each.uncounted)),
        rough=not all(_is_under_load(timing) for each in work.values() for timing in each.timings.values()),
    )


def seconds_left(accounts: Accounts) -> float | None:
    """If every task runs, or until the budget in hours is spent."""
    if not (work := _open_work(accounts)):
        return None
    in_budget = max(accounts.budget.seconds - accounts.tracker.workspace.record.seconds, 0)
    return min(_on_the_clock(accounts, _seconds(accounts, work, 1)), in_budget)


def _open_work(accounts: Accounts) -> dict[StudyJob, Work]:
    return {job: work for job, work in _work_of(accounts.tracker).items() if accounts.tracker.is_needed(job)}


def _seconds(accounts: Accounts, work: dict[StudyJob, Work], share: float) -> dict[StudyJob, float]:
    def is_loaded(job: StudyJob) -> bool:
        state = accounts.tracker.states[job]
        return state.active and bool(state.arrived)

    rest = {job: each.seconds(share) for job, each in work.items()}
    return {job: seconds and seconds + work[job].start * (not is_loaded(job)) for job, seconds in rest.items()}


def _on_the_clock(accounts: Accounts, seconds: dict[StudyJob, float]) -> float:
    """Each job takes the first slot that is free."""
    slots = [0.0] * (accounts.tracker.place.slots or len(seconds) or 1)
    for each in seconds.values():
        slots[slots.index(min(slots))] += each
    return max(slots)


def _cost(accounts: Accounts, work: dict[StudyJob, Work], share: float) -> Cost:
    record, prices, tariffs = accounts.tracker.workspace.record, accounts.prices, accounts.tariffs
    seconds, more = _seconds(accounts, work, share), {job: each.tokens(share) for job, each in work.items()}
    tokens = total(*(account.usage.tokens for account in record.accounts.values()), *more.values())
    gpu_seconds = sum(account.gpu_seconds for account in record.accounts.values())
    money = accounts.money_spent + math.fsum(tariffs[job].cost(prices, seconds[job], more[job]) for job in work)
    has_gpus = accounts.tracker.place.has_gpus or GPU_HOUR in prices
    return Cost(
        hours=(record.seconds + _on_the_clock(accounts, seconds)) / 3600,
        gpu_hours=has_gpus * (gpu_seconds + sum(seconds[job] * tariffs[job].gpus for job in work)) / 3600,
        model_tokens=tokens.get("policy", Tokens()),
        judge_tokens=tokens.get("judge", Tokens()) + tokens.get("user", Tokens()),
        money=None if missing_prices(prices, tariffs.values()) else money,
    )
