"""A budget, and what a job's time and tokens cost."""

import math
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from nelcraft.base.errors import NelcraftError
from nelcraft.base.wording import excerpt, some_of
from nelcraft.runner.job import Job
from nelcraft.runner.meter import ByRole, Credit

GPU_HOUR = "gpu_hour"
# For a million tokens, by role. A simulated user costs what the judge does.
_JUDGE = "judge_input", "judge_output"
_TOKEN_PRICES = {"policy": ("input", "output"), "judge": _JUDGE, "user": _JUDGE}
PRICES = (GPU_HOUR, *_TOKEN_PRICES["policy"], *_JUDGE)
_SECONDS_IN = {"h": 3600, "hour": 3600, "hours": 3600, "m": 60, "min": 60, "minutes": 60, "s": 1}
_AMOUNT = re.compile(r"(\$)?(\d{1,3}(?:,\d{3})+(?:\.\d+)?|\d*\.?\d+)(\$|[a-z]*)")


@dataclass(frozen=True)
class Budget:
    """One of the two is infinite."""

    seconds: float = math.inf
    money: float = math.inf

    @classmethod
    def parse(cls, given: object) -> "Budget":
        if given is None:
            return cls()
        found = _AMOUNT.fullmatch("".join(str(given).lower().split()))
        amount, unit = (float(found[2].replace(",", "")), (found[1] or "") + found[3]) if found else (0, "")
        if amount and unit in ("$", "usd"):
            return cls(money=amount)
        if amount and unit in _SECONDS_IN:
            return cls(seconds=amount * _SECONDS_IN[unit])
        raise NelcraftError(
            f"the budget `{excerpt(given, 40)}` must be a time or a sum above 0, such as 4h, 90min or $50. "
            "A shell removes a `$` and the digit after it, so there write '$50' or 50usd"
        )


@dataclass(frozen=True)
class Tariff:
    """What one job pays for: the GPUs of a model that it serves, or an endpoint's tokens, and any second model's."""

    gpus: int
    roles: tuple[str, ...]
    # The benchmarks of a job without the runner. Nothing counts their tokens.
    uncounted: tuple[str, ...] = ()

    @classmethod
    def of(cls, job: Job | None, benchmarks: Sequence[str], gpus: int) -> "Tariff":
        if job is None:
            return cls(gpus, (), tuple(benchmarks))
        second = [role for role in ("judge", "user") if getattr(job, role)]
        return cls(gpus, (*["policy"] * (not gpus), *second))

    @property
    def price_names(self) -> list[str]:
        return [*[GPU_HOUR] * bool(self.gpus), *(name for role in self.roles for name in _TOKEN_PRICES[role])]

    def is_free(self, prices: dict[str, float]) -> bool:
        return not any(map(prices.get, self.price_names))

    def credit(self, prices: dict[str, float], money: float = 0) -> Credit:
        names = {role: _TOKEN_PRICES[role] for role in self.roles}
        return Credit(money, {role: (prices.get(a, 0), prices.get(b, 0)) for role, (a, b) in names.items()})

    def cost(self, prices: dict[str, float], seconds: float, tokens: ByRole) -> float:
        return seconds / 3600 * self.gpus * prices.get(GPU_HOUR, 0) + self.credit(prices).cost(tokens)


def missing_prices(prices: dict[str, float], tariffs: Collection[Tariff]) -> list[str]:
    return list(dict.fromkeys(name for tariff in tariffs for name in tariff.price_names if name not in prices))


def require_countable(budget: Budget, prices: dict[str, float], tariffs: Collection[Tariff]) -> None:
    """Refuses a budget in money that could be overspent unnoticed."""
    if budget.money == math.inf:
        return
    if uncounted := [name for tariff in tariffs for name in tariff.uncounted]:
        raise NelcraftError(
            f"a budget in money cannot hold for {some_of(uncounted)}, whose requests nelcraft does not send itself; "
            "give the budget in hours, or leave that out"
        )
    if missing := missing_prices(prices, tariffs):
        example = ", ".join(f"{name}: 2.5" for name in missing)
        raise NelcraftError(
            f"a budget in money needs the price of {', '.join(missing)}. Give `--price {missing[0]}=2.5` for each, or "
            f"`prices: {{{example}}}` in the study: dollars for a GPU hour or a million tokens, and 0 for what is free"
        )
