"""Whether Gym graded the scripted model's replies as it should."""

import json
import math
from collections.abc import Sequence
from pathlib import Path

from nelcraft.config.gym_section import parse_section
from nelcraft.documents import Problem
from nelcraft.execute.launcher import JobDescription
from nelcraft.execute.rehearsal.gym.script import answers_right
from nelcraft.model.run import Run
from nelcraft.runner.job import EXACT_ANSWER


def review(folder: Path, job: JobDescription, runs: Sequence[Run], level: float) -> list[Problem]:
    """The script knows how to answer only the catalog's benchmarks and the user's questions."""
    problems = []
    for entry in parse_section(job.config["gym"]).benchmarks:
        path = folder / "artifacts" / entry.name / "rollouts.jsonl"
        if path.exists() and (entry.known or entry.server == EXACT_ANSWER):
            rows = [json.loads(line) for line in path.read_bytes().splitlines()]
            wrong = [
                row for row in rows if math.isclose(row["reward"], 1) != answers_right(row["_ng_task_index"], level)
            ]
            if wrong:
                message = (
                    f"{entry.name}: {len(wrong)} of {len(rows)} scripted replies were graded wrongly; check its "
                    "`overrides` and `verifier` settings, and read those rows"
                )
                problems.append(Problem("wrong-score", message, str(path), rows.index(wrong[0]) + 1))
    return problems
