"""Whether GDPVal's deliverables reached the judge as they should."""

import json
import math
import statistics
from collections.abc import Sequence
from pathlib import Path

from nelcraft.documents import Problem
from nelcraft.execute.launcher import JobDescription
from nelcraft.execute.local_job import configured_mounts
from nelcraft.execute.rehearsal.gdpval import tasks
from nelcraft.execute.rehearsal.gdpval.stage import GRADED
from nelcraft.execute.rehearsal.stage import REQUESTS_LOG
from nelcraft.model.run import Run


def review(folder: Path, job: JobDescription, runs: Sequence[Run], level: float) -> list[Problem]:
    problems = [] if _grades_earlier_work(job) else _wrong_marks(runs[0], level)
    if not job.config["gdpval"].get("judge_only"):
        problems += _unseen_office_files(runs[0], folder / "artifacts" / REQUESTS_LOG)
    return problems


def _grades_earlier_work(job: JobDescription) -> bool:
    return any(mount.target == GRADED and tasks.has_deliverables(mount.source) for mount in configured_mounts(job))


def _wrong_marks(run: Run, level: float) -> list[Problem]:
    if run.mode != "rubric":
        return []
    stated = tasks.marks(level)
    rewards = {rollout.name: rollout.score for rollout in run.scored}
    wrong = [name for name, reward in rewards.items() if not math.isclose(reward, stated.get(name, math.nan))]
    if not wrong:
        return []
    message = (
        f"the mean is {statistics.fmean(rewards.values()):.4f}, but the judge did not get the deliverable of "
        f"{', '.join(wrong)} as it was written; look for those tasks in the logs"
    )
    return [Problem("wrong-score", message)]


def _unseen_office_files(run: Run, log: Path) -> list[Problem]:
    """In comparison mode one panel member takes pages as images, so a single PDF is all that can be asked for."""
    office_tasks = {task.id for task in tasks.TASKS if not task.deliverable.endswith(".md")}
    judged = office_tasks & {rollout.name for rollout in run.scored}
    requests = map(json.loads, log.read_text().splitlines()) if log.exists() else ()
    if not judged or any(request["pdf"] for request in requests):
        return []
    message = "no Office deliverable reached the judge as a PDF; check that LibreOffice converts files in this job"
    return [Problem("office-files-unseen", message)]
