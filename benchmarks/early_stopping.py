"""Seeded simulations of a study's looks and extensions, on made-up rewards with the sizes of `aa`.

Usage: python -m benchmarks.early_stopping [TRIALS]. It exits with 1 if a loss of 6 points costs over 25% of the work,
a lossless model passes under 75% of the time or 5 points off the plan's figure, or over 3.5% of false PASSes get by.
"""

import sys
from statistics import fmean

import numpy as np

from nelcraft.stats.verdict import Rule
from tests.support.simulated_studies import AA, Benchmark, SimulatedStudy, planned_chance

RULE, LATER = Rule(0.02, 0.05), ("gdpval",)
LOSSES = {
    "none": {},
    **{f"{points} points on each": dict.fromkeys(AA, points / 100) for points in (2, 4, 6)},
    "15 on tau2": {"tau2": 0.15},
}
# Each with a factor on the trials. In the last two only one condition stands in the way, which is the worst case.
AT_THE_LIMIT = {
    "aa, 2 points on each": (AA, dict.fromkeys(AA, 0.02), RULE, 1 / 2),
    "hle alone, at the cap": ({"hle": AA["hle"]}, {"hle": 0.05}, Rule(0.05), 4),
    "one of 300 x 2, at a margin of 5": ({"own": Benchmark(300, 2)}, {"own": 0.05}, Rule(0.05), 4),
}
EXTENSIONS = (SimulatedStudy.as_advised, SimulatedStudy.with_twice_the_repeats, SimulatedStudy.with_twice_the_tasks)


def studies(trials, *design):
    return (SimulatedStudy(np.random.default_rng(seed), *design) for seed in range(round(trials)))


def main(trials=1000):
    passed, work, false_passes = {}, {}, []
    for name, losses in LOSSES.items():
        found, shares = zip(*(study.run(later=LATER) for study in studies(trials, AA, losses, RULE)), strict=True)
        passed[name], work[name] = found.count("PASS") / trials, fmean(shares)
        print(f"loss {name}: PASS {passed[name]:.1%}, FAIL {found.count('FAIL') / trials:.1%}, work {work[name]:.0%}")
    print(f"the plan's chance without a loss: {(planned := planned_chance(AA, RULE)):.1%}")

    for name, (benchmarks, losses, rule, times) in AT_THE_LIMIT.items():
        later = [each for each in LATER if each in benchmarks]
        for extend in EXTENSIONS if "own" in benchmarks else EXTENSIONS[:1]:
            found = [study.extended(extend, later=later) for study in studies(trials * times, benchmarks, losses, rule)]
            false_passes.append(found.count("PASS") / len(found))
            print(f"{name}, extended {extend.__name__.replace('_', ' ')}: false PASS {false_passes[-1]:.1%}")

    undecided = [study for study in studies(trials, AA, {}, RULE) if study.run(later=LATER)[0] == "INCONCLUSIVE"]
    advised = [(chance, study.run(1, LATER)[0]) for study in undecided if (chance := study.as_advised(1))]
    said, decided = fmean(chance for chance, _ in advised), fmean(found != "INCONCLUSIVE" for _, found in advised)
    print(f"{len(advised)} of {len(undecided)} undecided lossless models got an extension", end=" ")
    print(f"with a chance of {said:.0%}, which decided {decided:.0%}")
    is_cheap, is_as_planned = work["6 points on each"] <= 0.25, abs(passed["none"] - planned) <= 0.05
    return not (is_cheap and is_as_planned and passed["none"] >= 0.75 and max(false_passes) <= 0.035)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
