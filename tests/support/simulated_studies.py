"""Studies on made-up rewards, judged and extended by nelcraft's own statistics."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from nelcraft.catalog.benchmarks import CATALOG, SETS
from nelcraft.stats.difference import compare_rewards
from nelcraft.stats.looks import Schedule, verdicts
from nelcraft.stats.power import (
    WANTED_CHANCES,
    Design,
    Growth,
    cheapest_growth,
    paired_noise,
    pass_chance,
    with_more_repeats,
)
from nelcraft.stats.rewards import EQUAL, Rewards
from nelcraft.stats.verdict import Evidence, decide

# With this ease of tasks, the score is 0.6 and the variance of a right or wrong answer within a task is 0.12.
EASE, SCORE, VARIANCE = (0.6, 0.4), 0.6, 0.12


class Benchmark(NamedTuple):
    tasks: int
    repeats: int
    # A reward is the share of this many parts that are right, on a scale from `lowest` to 1.
    parts: int = 1
    lowest: int = 0


# SciCode's problems have about four steps. The other two get the variances that a study's plan assumes.
_REWARDS = {"scicode": (4, 0), "gdpval": (6, 0), "omniscience": (2, -1)}
AA = {
    name: Benchmark(gym.tasks, gym.repeats, *_REWARDS.get(name, ()))
    for name in SETS["aa"]
    if (gym := CATALOG[name].gym)
}


def rollouts(benchmarks):
    return sum(each.tasks * each.repeats for each in benchmarks.values())


def planned_chance(benchmarks, rule):
    schedule = Schedule(len(benchmarks), rule.cap is not None)
    designs = [
        Design(
            each.tasks,
            each.repeats,
            VARIANCE * (1 - each.lowest) ** 2 / each.parts,
            SCORE,
            binary=each.parts == 1,
            pass_tail=schedule.last_pass_tail(each.tasks),
        )
        for each in benchmarks.values()
    ]
    return pass_chance(designs, rule.margin, rule.cap)


@dataclass
class SimulatedStudy:
    """`losses` are by benchmark. When `benchmarks` grows, the samples so far are kept."""

    rng: np.random.Generator
    benchmarks: dict
    losses: dict
    rule: object
    # Each task's ease, and both sides' rewards.
    drawn: dict = field(default_factory=dict)
    # For each size that a benchmark has had, the count of extensions when it got it.
    since: dict = field(default_factory=dict)

    def rewards(self, name, tasks):
        size = self.benchmarks[name]
        ease, old = self.drawn.get(name, (np.zeros((0, 1)), np.zeros((2, 0, 0))))
        if old.shape[1:] != size[:2]:
            ease = np.concatenate([ease, self.rng.beta(*EASE, (size.tasks - len(ease), 1))])
            kept = np.array([1, 1 - self.losses.get(name, 0) / (1 - size.lowest) / SCORE])[:, None, None]
            right = (self.rng.random((size.parts, 2, *size[:2])) < ease * kept).mean(axis=0)
            new = size.lowest + (1 - size.lowest) * right
            new[:, : old.shape[1], : old.shape[2]] = old
            self.drawn[name] = ease, new
        owner = np.repeat(np.arange(tasks), size.repeats)
        return [Rewards(side[:tasks].ravel(), owner) for side in self.drawn[name][1]]

    def evidence(self, name, tasks):
        is_part = tasks < self.benchmarks[name].tasks
        return Evidence(gain=compare_rewards(*self.rewards(name, tasks)), stopped_early=is_part)

    def looks(self, extensions=0, names=None, earlier={}):  # noqa: B006 - never changed
        since = {name: self.since.setdefault((name, size), extensions) for name, size in self.benchmarks.items()}
        schedule = Schedule(len(self.benchmarks), self.rule.cap is not None, True, extensions, since)
        return schedule.looks({name: self.benchmarks[name].tasks for name in names or self.benchmarks}, earlier)

    def run(self, extensions=0, later=()):
        """The verdict, and the share of the work that it took. The `later` benchmarks have a job of their own."""
        looks = self.looks(extensions, [name for name in self.benchmarks if name not in later])
        looks += self.looks(extensions, later, looks[-1].each) if later else []

        def evidence_at(look):
            return {name: self.evidence(name, own.tasks) for name, own in look.each.items()}

        for look, verdict in verdicts(looks, evidence_at, self.rule):  # noqa: B007
            if verdict != "INCONCLUSIVE":
                break
        self.last_look = look
        done = {name: self.benchmarks[name]._replace(tasks=own.tasks) for name, own in look.each.items()}
        return verdict, rollouts(done) / rollouts(self.benchmarks)

    def as_advised(self, extensions):
        """Returns the chance of a verdict that it promises, or None if no repeats are advised."""
        schedule = Schedule(len(self.benchmarks), self.rule.cap is not None, extensions=extensions)
        last, growths, counts = schedule.looks({name: each.tasks for name, each in self.benchmarks.items()})[-1], [], []
        for name, each in self.benchmarks.items():
            noise = paired_noise(*self.rewards(name, each.tasks), EQUAL) if name != "gdpval" else 0
            sizes = with_more_repeats(each.tasks, each.repeats, noise)
            evidence = self.last_look.each[name].applied_to(self.evidence(name, each.tasks))
            has_passed = decide([evidence], self.rule).each[0].on_score == "PASS"
            growths.append(Growth(evidence, list(sizes.values()), last.each[name], has_passed, SCORE))
            counts.append(list(sizes))
        advice = (cheapest_growth(growths, self.rule, last.rates.of_mean, wanted) for wanted in WANTED_CHANCES)
        if not (found := next(filter(None, advice), None)):
            return None
        chosen = zip(self.benchmarks.items(), counts, found[0], strict=True)
        self.benchmarks = {name: each._replace(repeats=some[at]) for (name, each), some, at in chosen}
        return found[1]

    def with_twice_the_repeats(self, _extensions):
        self.benchmarks = {name: each._replace(repeats=2 * each.repeats) for name, each in self.benchmarks.items()}
        return True

    def with_twice_the_tasks(self, _extensions):
        self.benchmarks = {name: each._replace(tasks=2 * each.tasks) for name, each in self.benchmarks.items()}
        return True

    def extended(self, extend, *, times=3, remembers=True, later=()):
        """The verdict, if each INCONCLUSIVE is followed by an extension."""
        study = replace(self)
        for count in range(times + 1):
            verdict, _ = study.run(count * remembers, later)
            if verdict != "INCONCLUSIVE" or count == times or not extend(study, count + 1):
                break
        return verdict
