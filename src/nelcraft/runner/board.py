"""A folder in which the jobs of a study on a cluster post their scores, so that each can stop with no `launch` running.

A job sees only scores, and may stop where the study, which sees the runs, has no verdict. The study then resumes it.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from nelcraft.base.errors import NelcraftError
from nelcraft.base.files import write_atomically
from nelcraft.model.fields import field_at
from nelcraft.runner.job import Tally
from nelcraft.runner.source import Outcome, PlannedSample, SamplePlan
from nelcraft.stats.arrays import Array
from nelcraft.stats.difference import Difference, compare_rewards
from nelcraft.stats.looks import JointLook, Schedule, reached, tasks_at_looks, verdicts
from nelcraft.stats.rewards import Rewards, Weighting, mean_reward
from nelcraft.stats.verdict import Evidence, Rule

# A job's name has no capitals.
ORDERS, GIVEN_BASELINE = "ORDERS.json", "BASELINE"


class RowScoring(msgspec.Struct, frozen=True, omit_defaults=True):
    """How a row gives its score, as in the catalog's Headline, and the shares of a wrong answer and of guessing."""

    field: str = "reward"
    values: dict[str, float] = {}
    total: str | None = None
    stratum: str | None = None
    lowest: float = 0
    chance: float = 0
    higher_is_better: bool = True


class Orders(msgspec.Struct, frozen=True, kw_only=True):
    """What the study asks of its jobs, each of which it names by its file on the board."""

    rule: Rule
    baseline: str
    # Those that have no verdict yet.
    candidates: dict[str, Schedule]
    scoring: dict[str, RowScoring]
    # By job: the last look at which it stopped itself in vain.
    overruled: dict[str, int] = {}


class PostedScores(msgspec.Struct):
    """The first tasks of one benchmark. Each list has a row for each task, and a column for each repeat."""

    tasks: int
    # None for a sample that was given up.
    scores: list[list[float | None]]
    cut_off: list[list[bool]]
    # One for each task.
    weights: list[float]
    strata: list[str]


class Board:
    """One job's part. `file` is its own, in the shared folder."""

    def __init__(self, file: Path, plans: Sequence[SamplePlan]) -> None:
        self._file, self._folder = file, file.parent
        self._looks = tasks_at_looks({plan.benchmark.name: plan.tasks for plan in plans})
        orders = self._read(ORDERS, Orders)
        self._scoring: dict[str, RowScoring] = orders.scoring if orders else {}
        # Only the job has read lm-eval's description of a task.
        for plan in (plan for plan in plans if plan.benchmark.verifier.get("higher_is_better") is False):
            self._scoring[plan.benchmark.name] = RowScoring(higher_is_better=False)
        self._own = {plan.benchmark.name: _blank(plan.tasks, plan.repeats) for plan in plans}
        self._posted: object = None
        self._judged: object = None

    def note(self, name: str, sample: PlannedSample, outcome: Outcome) -> None:
        own, scoring, row = self._own[name], self._scoring.get(name, RowScoring()), outcome.row
        found = field_at(row, scoring.field)
        value = scoring.values.get(str(found)) if scoring.values else found
        total = field_at(row, scoring.total) if scoring.total else 1
        if outcome.end.is_the_models and isinstance(value, int | float) and isinstance(total, int | float):
            own.scores[sample.position][sample.repeat] = value / total if total > 0 else 0
            own.cut_off[sample.position][sample.repeat] = bool(field_at(row, "response.incomplete_details"))
            own.weights[sample.position] = max(total, 0) * row.get("_ng_weight", 1)
            own.strata[sample.position] = str(field_at(row, scoring.stratum or "_ng_stratum"))

    def post(self, tallies: Mapping[str, Tally]) -> None:
        """Whenever a benchmark has reached another look."""
        passed = [[at[name] <= each.prefix for at in self._looks.values()] for name, each in tallies.items()]
        if passed != self._posted:
            firsts = {name: _first(own, tallies[name].prefix) for name, own in self._own.items()}
            # Trouble with the board must not end a job. The study can still stop it.
            with suppress(NelcraftError):
                write_atomically(self._file, msgspec.json.encode(firsts))
                self._posted = passed

    def stopping_look(self, tallies: Mapping[str, Tally]) -> int | None:
        """The look after which no verdict needs more of this job, if there is one yet."""
        self.post(tallies)
        with suppress(OSError, ValueError, ArithmeticError):
            files = [(file.name, file.stat().st_mtime_ns) for file in sorted(self._folder.glob("*.json"))]
            if files != self._judged and (orders := self._read(ORDERS, Orders)):
                self._judged = files
                return self._look_to_stop_at(orders, tallies)
        return None

    def _read(self, name: str, shape: Any) -> Any:
        with suppress(OSError, msgspec.DecodeError):
            return msgspec.json.decode((self._folder / name).read_bytes(), type=shape)
        return None

    def _look_to_stop_at(self, orders: Orders, tallies: Mapping[str, Tally]) -> int | None:
        own = self._file.stem
        if own != orders.baseline:
            return next(self._deciding_looks(orders, own), None) if own in orders.candidates else None
        done = (number for number, at in self._looks.items() if all(at[name] <= tallies[name].prefix for name in at))
        look = max(done, default=-1)
        is_over = all(next(self._deciding_looks(orders, name), None) is not None for name in orders.candidates)
        return look if orders.candidates and is_over and look > orders.overruled.get(own, -1) else None

    def _deciding_looks(self, orders: Orders, candidate: str) -> Iterator[int]:
        before, after = (
            self._read(f"{name}.json", dict[str, PostedScores]) or {} for name in (orders.baseline, candidate)
        )
        sizes = {name: own.tasks for name, own in self._own.items()}
        if any({name: each.tasks for name, each in side.items()} != sizes for side in (before, after)):
            return

        def evidence_at(look: JointLook) -> dict[str, Evidence]:
            return {
                name: _evidence(before[name], after[name], own.tasks, self._scoring.get(name, RowScoring()))
                for name, own in look.each.items()
            }

        complete = {name: min(len(before[name].scores), len(after[name].scores)) for name in sizes}
        early = reached(orders.candidates[candidate].looks(sizes)[:-1], complete)
        for look, verdict in verdicts(early, evidence_at, orders.rule):
            if verdict in ("PASS", "FAIL") and look.number > orders.overruled.get(candidate, -1):
                yield look.number


def _blank(tasks: int, repeats: int) -> PostedScores:
    def table(value: Any) -> list[list[Any]]:
        return [[value] * repeats for _ in range(tasks)]

    return PostedScores(tasks, table(None), table(False), [1] * tasks, [""] * tasks)


def _first(all_of: PostedScores, tasks: int | None) -> PostedScores:
    first = slice(tasks)
    return PostedScores(
        all_of.tasks, all_of.scores[first], all_of.cut_off[first], all_of.weights[first], all_of.strata[first]
    )


def _evidence(baseline: PostedScores, candidate: PostedScores, tasks: int | None, scoring: RowScoring) -> Evidence:
    """As in `compare`, a sample without a grade counts against either verdict, and a cut-off baseline against PASS."""
    baseline, candidate = _first(baseline, tasks), _first(candidate, tasks)
    before, after = (np.array(side.scores, float) for side in (baseline, candidate))
    # A task that neither side has answered is most likely too long for both.
    kept = ~(np.isnan(before).all(axis=1) & np.isnan(after).all(axis=1))
    is_off_scale = any(((side < scoring.lowest) | (side > 1)).any() for side in (before, after))
    if kept.sum() < 2 or is_off_scale or not scoring.higher_is_better:
        return Evidence(gain=Difference(), is_invalid=True)
    strata = np.unique(baseline.strata, return_inverse=True)[1]
    weighting = Weighting(np.maximum(baseline.weights, candidate.weights)[kept], strata[kept])

    def rewards(scores: Array, ungraded: float) -> Rewards:
        values = np.nan_to_num(scores[kept], nan=ungraded)
        return Rewards(values.ravel(), np.repeat(np.arange(len(values)), values.shape[1]))

    is_damaged = np.array(baseline.cut_off) & ~np.any(candidate.cut_off, axis=1, keepdims=True)
    floor = mean_reward(low := rewards(before, scoring.lowest), weighting).ci95
    return Evidence(
        gain=compare_rewards(rewards(np.where(is_damaged, 1, before), 1), rewards(after, scoring.lowest), weighting),
        hopeful_gain=compare_rewards(low, rewards(after, 1), weighting),
        headroom=floor[0] - (scoring.chance or scoring.lowest) if floor else 0,
        stopped_early=len(before) < baseline.tasks,
    )
