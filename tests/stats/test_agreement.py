"""False PASS on tasks without answers, with the runner's seeds, its grader, and the study's looks. `-s` prints it."""

import functools
import random

from nelcraft.model.manifest import ServedModel
from nelcraft.runner.grading import Grader, Reply
from nelcraft.runner.job import Job, JobBenchmark
from nelcraft.runner.source import SamplePlan
from nelcraft.stats.looks import Schedule, verdicts
from nelcraft.stats.verdict import Evidence, Rule
from tests.support.stats import compare_rewards

TRIALS, TASKS, MARGIN = 1000, 120, 0.2
# The baseline gives one of two labels, and the likelier one this often. So it agrees with itself in 82%.
LIKELIER, AGREEMENT = 0.9, 0.82
GRADER = Grader({"grader": "auto"}, [])


@functools.cache
def agrees(reply, reference):
    row = {"responses_create_params": {"input": "?"}, "expected_answer": reference}
    return float(GRADER.agreement(Reply(reply), row).is_right)


def label(seed):
    return "yes" if seed % 1000 < LIKELIER * 1000 else "no"


def passes(seed, rng):
    """For a candidate that shares the baseline's noise, and whose agreement is lower by exactly the margin."""
    benchmark, rows = JobBenchmark(name="log"), ({"responses_create_params": {"input": f"{n}?"}} for n in range(TASKS))
    plan = SamplePlan(Job(model=ServedModel(), benchmarks=(), seed=seed), benchmark, rows, "agent", 1, {})
    baseline, candidate = [], []
    for sample in plan:
        reference, reply = label(plan.reference(sample).seed), label(sample.seed)
        baseline.append([agrees(reply, reference)])
        candidate.append([agrees("unsure" if rng.random() < MARGIN / AGREEMENT else f"{reply.title()}.", reference)])

    def evidence_at(look):
        first = slice(look.each["log"].tasks)
        return {"log": Evidence(gain=compare_rewards(baseline[first], candidate[first]))}

    found = (verdict for _, verdict in verdicts(Schedule().looks({"log": TASKS}), evidence_at, Rule(MARGIN)))
    return next((verdict for verdict in found if verdict != "INCONCLUSIVE"), None) == "PASS"


def test_a_candidate_at_the_margin_seldom_passes():
    rng = random.Random(0)
    share = sum(passes(seed, rng) for seed in range(TRIALS)) / TRIALS
    print(f"false PASS: {share:.1%}")
    assert 0.005 < share <= 0.035
