"""Time `nelcraft compare` on two CSV files of a million rows, beside a bare csv.DictReader loop over both.

    .venv/bin/python benchmarks/table_speed.py [--rounds N]

The files are made up. Exits 1 if a target is missed. Targets are judged by CPU time.
"""

import argparse
import csv
import random
import sys
import tempfile
import uuid
from collections.abc import Callable
from pathlib import Path
from statistics import median

from score_speed import NELCRAFT, Cost, cost_of

ROWS = 1_000_000
MOST_TIMES_THE_LOOP, MOST_MB = 5, 500
BARE_LOOP = """
import csv, sys
for path in sys.argv[1:]:
    for row in csv.DictReader(open(path, newline="")):
        pass
"""


def is_right(task: int) -> int:
    return int((task % 10 < 7) != (random.random() < 0.03))


def scores_alone(task: int) -> dict[str, object]:
    return {"id": f"q{task}", "correct": is_right(task)}


def with_replies(task: int) -> dict[str, object]:
    right = is_right(task)
    asked = {"id": f"q{task}", "question": f"What is {task} + 7?", "expected": task + 7}
    replied = {
        "response": f"It is {task + 8 - right}.",
        "output_tokens": random.randint(3, 40),
        "finish_reason": "stop",
    }
    return asked | replied | {"correct": right}


def graded(task: int) -> dict[str, object]:
    score = min(max(task % 1000 / 1000 + random.gauss(0, 0.1), 0), 1)
    return {"id": uuid.uuid5(uuid.NAMESPACE_OID, str(task)), "subject": f"s{task % 57}", "score": round(score, 4)}


def write_side(path: Path, row_of: Callable[[int], dict[str, object]]) -> None:
    """Each side has its own order."""
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(row_of(0)))
        writer.writeheader()
        writer.writerows(map(row_of, random.sample(range(ROWS), ROWS)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=3)
    rounds, missed = parser.parse_args().rounds, []
    random.seed(0)
    for row_of in (scores_alone, with_replies, graded):
        with tempfile.TemporaryDirectory() as scratch:
            sides = [Path(scratch, name) for name in ("bf16.csv", "int4.csv")]
            for side in sides:
                write_side(side, row_of)
            commands = [NELCRAFT, "compare", *sides, "--margin", "5%"], [sys.executable, "-c", BARE_LOOP, *sides]
            # The programs take turns, so that a busy spell slows them alike.
            costs = [[cost_of(Path(scratch), *command) for command in commands] for _ in range(rounds)]
        ours, loop = (Cost(*map(median, zip(*each, strict=True))) for each in zip(*costs, strict=True))
        name, ratio, megabytes = (
            row_of.__name__.replace("_", " "),
            ours.cpu_seconds / loop.cpu_seconds,
            ours.mib * 1.0486,
        )
        print(
            f"{name:<13} compare {ours.cpu_seconds:5.2f} s of CPU, the loop {loop.cpu_seconds:5.2f} s ({ratio:.1f}x), "
            f"{megabytes:.0f} MB",
            flush=True,
        )
        if ratio > MOST_TIMES_THE_LOOP or megabytes > MOST_MB:
            missed.append(f"{name}: over {MOST_TIMES_THE_LOOP} times the loop, or over {MOST_MB} MB")
    sys.exit("\n".join(missed) or 0)


if __name__ == "__main__":
    main()
