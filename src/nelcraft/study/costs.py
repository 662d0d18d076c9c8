"""A study's cost in hours, tokens and money: so far, the likely total, and the most."""

import math
from dataclasses import dataclass

from nelcraft.places.place import StudyJob
from nelcraft.places.prices import GPU_HOUR, missing_prices
from nelcraft.runner.job import LM_EVAL
from nelcraft.runner.meter import Tokens, total
from nelcraft.study.accounts import Accounts
from nelcraft.study.plan import likely_share
from nelcraft.study.work import Work, is_under_load, work_of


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
    standing, work = accounts.standing, _open_work(accounts)
    study, tariffs = standing.workspace.study, accounts.tariffs.values()
    timings = {name: timing for each in work.values() for name, timing in each.timings.items()}
    needed = (name for job in standing.workspace.jobs if standing.is_needed(job) for name in job.benchmarks)
    likely = None
    if work:
        # lm-eval's tasks set their own temperature, which is 0 for nearly all.
        greedy = {each.name for job in work if job.job for each in job.job.benchmarks if each.server == LM_EVAL}
        sizes = {
            name: (each.tasks, each.repeats, not study.temperature or name in greedy) for name, each in timings.items()
        }
        reached = min(each.share_done for each in work.values())
        # Nothing passes early while a job of its own, such as GDPVal's, is still to come.
        may_stop = len(sizes) == len(standing.workspace.benchmarks) and all(job.job for job in standing.workspace.jobs)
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
        rough=not all(is_under_load(timing) for each in work.values() for timing in each.timings.values()),
    )


def seconds_left(accounts: Accounts) -> float | None:
    """If every task runs, or until the budget in hours is spent."""
    if not (work := _open_work(accounts)):
        return None
    in_budget = max(accounts.budget.seconds - accounts.standing.workspace.record.seconds, 0)
    return min(_on_the_clock(accounts, _seconds(accounts, work, 1)), in_budget)


def _open_work(accounts: Accounts) -> dict[StudyJob, Work]:
    return {job: work for job, work in work_of(accounts.standing).items() if accounts.standing.is_needed(job)}


def _seconds(accounts: Accounts, work: dict[StudyJob, Work], share: float) -> dict[StudyJob, float]:
    def is_loaded(job: StudyJob) -> bool:
        state = accounts.standing.states[job]
        return state.active and bool(state.arrived)

    rest = {job: each.seconds(share) for job, each in work.items()}
    return {job: seconds and seconds + work[job].start * (not is_loaded(job)) for job, seconds in rest.items()}


def _on_the_clock(accounts: Accounts, seconds: dict[StudyJob, float]) -> float:
    """Each job takes the first slot that is free."""
    slots = [0.0] * (accounts.standing.place.slots or len(seconds) or 1)
    for each in seconds.values():
        slots[slots.index(min(slots))] += each
    return max(slots)


def _cost(accounts: Accounts, work: dict[StudyJob, Work], share: float) -> Cost:
    record, prices, tariffs = accounts.standing.workspace.record, accounts.prices, accounts.tariffs
    seconds, more = _seconds(accounts, work, share), {job: each.tokens(share) for job, each in work.items()}
    tokens = total(*(account.usage.tokens for account in record.accounts.values()), *more.values())
    gpu_seconds = sum(account.gpu_seconds for account in record.accounts.values())
    money = accounts.money_spent + math.fsum(tariffs[job].cost(prices, seconds[job], more[job]) for job in work)
    has_gpus = accounts.standing.place.has_gpus or GPU_HOUR in prices
    return Cost(
        hours=(record.seconds + _on_the_clock(accounts, seconds)) / 3600,
        gpu_hours=has_gpus * (gpu_seconds + sum(seconds[job] * tariffs[job].gpus for job in work)) / 3600,
        model_tokens=tokens.get("policy", Tokens()),
        judge_tokens=tokens.get("judge", Tokens()) + tokens.get("user", Tokens()),
        money=None if missing_prices(prices, tariffs.values()) else money,
    )
