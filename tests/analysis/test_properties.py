"""What must hold for any pair of runs."""

import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nelcraft import api
from tests.support.gym_runs import file_of, read_lines, write_lines, write_run

PLAN = "_materialized_inputs.jsonl"
QUICK = settings(max_examples=25, deadline=None, derandomize=True)
LOSSES = [None, {"reward": 0, "mask_sample": True}, {"_ng_failure_class": "timeout"}, {"reward": None}]


def made_up(draw, tasks, repeats, graded, prefix="t"):
    """A baseline, and a candidate that lost up to a third of its score."""
    levels = {f"{prefix}{task}": draw.uniform(0.4, 1) for task in range(tasks)}

    def attempts(level):
        return [
            round(level * draw.uniform(0.9, 1), 3) if graded else int(draw.random() < level) for _ in range(repeats)
        ]

    kept = draw.uniform(0.67, 1)
    return [{task: attempts(level * share) for task, level in levels.items()} for share in (1, kept)]


@QUICK
@given(seed=st.integers(0, 10**6), repeats=st.integers(1, 3), graded=st.booleans(), plans=st.booleans())
def test_losing_samples_never_turns_another_verdict_into_pass(tmp_path_factory, seed, repeats, graded, plans):
    draw, folder = random.Random(seed), tmp_path_factory.mktemp("lost")
    before, after = made_up(draw, 40, repeats, graded)
    # Losing the worst samples is what would flatter the candidate most.
    worst = sorted((reward, task, repeat) for task, some in after.items() for repeat, reward in enumerate(some))
    damaged = {task: list(some) for task, some in after.items()}
    loss = draw.choice(LOSSES)
    for _, task, repeat in worst[: draw.randint(1, len(worst) // 2)]:
        damaged[task][repeat] = loss
    runs = [write_run(folder / name, tasks) for name, tasks in (("a", before), ("b", after), ("c", damaged))]
    for run in () if plans else runs:
        file_of(run, PLAN).unlink()
    whole, partial = api.compare(*runs, margin=draw.choice([5, 10, 20])).candidates
    assert whole.verdict != "INVALID"
    assert partial.verdict == "INVALID"


def summary(result):
    (candidate,) = result.candidates
    rows = {row.name: (row.verdict, row.delta.value, *row.delta.ci95) for row in candidate.benchmarks}
    flips = [(flip.benchmark, flip.task, flip.direction) for flip in candidate.flips]
    return candidate.verdict, candidate.tasks, {problem.code for problem in candidate.problems}, flips, rows


@settings(QUICK, max_examples=12)
@given(seed=st.integers(0, 10**6), cap=st.sampled_from([None, 30]))
def test_the_order_of_rows_files_and_benchmarks_changes_nothing(tmp_path_factory, seed, cap):
    draw, folder = random.Random(seed), tmp_path_factory.mktemp("order")
    benchmarks = {name: made_up(draw, 15, 2, graded=name == "x", prefix=name) for name in "xyz"}
    again = {name: made_up(draw, 15, 2, graded=name == "x", prefix=name)[1] for name in benchmarks}
    models = {
        "base": {n: both[0] for n, both in benchmarks.items()},
        "one": {n: both[1] for n, both in benchmarks.items()},
    }

    def compare(root, arrange):
        for model, results in (models | {"two": again}).items():
            for index, name in enumerate(arrange(results)):
                tasks = dict(arrange(results[name].items()))
                job = write_run(root / model / f"nemo_gym.{index}", tasks, agent=name)
                for row in (rows := arrange(read_lines(file_of(job)))):
                    row["response"] = {"id": model}
                write_lines(file_of(job), rows)
        return summary(
            api.compare(root / "base", *arrange([root / "one", root / "two"]), pool=True, margin=15, cap=cap)
        )

    *plain, plain_rows = compare(folder / "plain", list)
    *shuffled, shuffled_rows = compare(folder / "shuffled", lambda items: draw.sample(list(items), len(items)))
    assert shuffled == plain
    assert shuffled_rows == {name: pytest.approx(row) for name, row in plain_rows.items()}
    assert plain[0] != "INVALID"
