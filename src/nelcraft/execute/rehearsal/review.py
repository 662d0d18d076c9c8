"""Whether a finished rehearsal did what a real run must."""

import json
import math
import statistics
from pathlib import Path

from nelcraft.analysis.health.examine import examine
from nelcraft.analysis.score.score import score_runs
from nelcraft.documents import Problem
from nelcraft.execute.launcher import JobDescription
from nelcraft.execute.local_job import configured_mounts, gdpval_settings
from nelcraft.execute.rehearsal import tasks
from nelcraft.execute.rehearsal.stand_ins import GRADED
from nelcraft.harnesses.search import read_runs
from nelcraft.model.run import Run

REQUESTS_LOG = "scripted_requests.jsonl"


def review(folder: Path, job: JobDescription, status: int, level: float) -> tuple[float | None, list[Problem]]:
    """The score, and the problems."""
    if problems := list(examine(folder, agent=None, standing=None, environment={}).problems):
        return None, problems
    run, *_ = read_runs(folder)
    if status or not run.scored:
        message = f"the job ended with status {status} and scored {len(run.scored)} task(s); read its log from the end"
        return None, [Problem("job-failed", message, str(folder / "logs" / "client-1.log"))]
    if not _grades_earlier_work(job):
        problems += _wrong_marks(run, level)
    if not gdpval_settings(job).get("judge_only"):
        problems += _unseen_office_files(run, folder / "artifacts" / REQUESTS_LOG)
    return score_runs([run]).score.value, problems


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
