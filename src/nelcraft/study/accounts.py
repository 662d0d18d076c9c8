"""What a study's jobs have spent in all their launches, and what each may spend next.

A job gets its share of the budget when it starts, and ends when that is used up, whether or not a `launch` is watching.
It is then unfinished like any job that was stopped, so no verdict changes. What a job leaves goes to later starts.
"""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property

from nelcraft.base.errors import NelcraftError
from nelcraft.places.place import Allowance, JobRecord, Stage, StudyJob
from nelcraft.places.prices import GPU_HOUR, Budget, Tariff, require_countable
from nelcraft.runner.job import digest
from nelcraft.stats.estimate import root
from nelcraft.study.record import Account
from nelcraft.study.standing import Standing
from nelcraft.study.work import Work, work_of

# On this machine. The record is written after each reading.
_SECONDS_BETWEEN_READINGS = 0.25
# A job on this machine is stopped this long before its time is up: a share of that time, within these limits.
_STOPPING_SHARE, _LEAST_STOPPING_SECONDS, _MOST_STOPPING_SECONDS = 0.05, 1.0, 30.0
# Less than this, beyond two starts of the server, is not worth a start.
_LEAST_SECONDS_HERE, _LEAST_SECONDS_ON_A_CLUSTER = 1.5, 240


class Accounts:
    """Call `refresh` after the standing's."""

    def __init__(self, standing: Standing) -> None:
        self.standing, self._workspace, self._place = standing, standing.workspace, standing.place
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
        record, is_remote, states = self._workspace.record, self._place.is_remote, self.standing.states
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
            work = work_of(self.standing)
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
