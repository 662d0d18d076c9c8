"""What a GDPVal rehearsal mounts in place of the cluster's folders, and what it checks afterwards."""

import json
import math
import statistics
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from nelcraft.base.documents import Problem
from nelcraft.base.progress import Progress
from nelcraft.launcher import local_job
from nelcraft.launcher.nel import JobDescription
from nelcraft.launcher.rehearsal import packages
from nelcraft.launcher.rehearsal.gdpval import tasks
from nelcraft.launcher.rehearsal.stage import DATA, JUDGE_URL, REQUESTS_LOG, Stage, Venue, empty_stand_in
from nelcraft.machine import toolchain
from nelcraft.machine.container import Mount
from nelcraft.model.run import Run

_GRADED = "/graded"
_REFERENCES = PurePosixPath("/references")
# A reference with an Elo of 1000 works at this level, and each 0.1 of level is worth 200 points.
_LEVEL_AT_1000, _ELO_PER_LEVEL = 0.6, 2000


def stage(venue: Venue, progress: Progress) -> Stage:
    apptainer = toolchain.apptainer(progress, venue.pins.apptainer)
    scripted = packages.scripted_environment(venue.python, progress)
    mounts = [_stand_in(mount, venue) for mount in local_job.configured_mounts(venue.job)]
    image = packages.small_sandbox_image(apptainer, progress, venue.pins.gym)
    _place_sandbox_image(image, venue.variables.get("GDPVAL_CONTAINER_PATH", ""), mounts, venue.scratch)
    tasks.write_data_set(venue.scratch / "data", DATA)
    return Stage(
        mounts=[*mounts, Mount(scripted, str(scripted))],
        variables={
            # There is no /dev/fuse to mount the image with.
            "APPTAINER_UNSQUASH": "1",
            "JUDGE_BASE_URL": JUDGE_URL,
            local_job.TASKS_VARIABLE: f"{DATA}/tasks.jsonl",
        },
        server_python=scripted / "bin" / "python",
        programs=[apptainer],
    )


def _stand_in(mount: Mount, venue: Venue) -> Mount:
    """A new folder, with deliverables where the job expects some. An earlier rehearsal's work is used as it is."""
    if tasks.has_deliverables(mount.source):
        return Mount(mount.source, mount.target)
    stand_in, target = empty_stand_in(mount, venue), PurePosixPath(mount.target)
    references = venue.job.config["gdpval"]["references"]
    if mount.target == _GRADED:
        tasks.write_deliverables(stand_in.source, venue.level)
    elif target.parent == _REFERENCES and target.name in references:
        anchored = _LEVEL_AT_1000 + (references[target.name] - 1000) / _ELO_PER_LEVEL
        tasks.write_deliverables(stand_in.source, min(max(anchored, tasks.LOWEST_LEVEL), tasks.HIGHEST_LEVEL))
    return stand_in


def _place_sandbox_image(image: Path, wanted_at: str, mounts: list[Mount], scratch: Path) -> None:
    """Put the image where the config looks for it. If no mount covers that place it is missing, as on the cluster."""
    for mount in mounts:
        if mount.source.is_relative_to(scratch) and PurePosixPath(wanted_at).parent.is_relative_to(mount.target):
            copy = (mount.source / PurePosixPath(wanted_at).relative_to(mount.target)).resolve()
            if copy.is_relative_to(mount.source):
                copy.parent.mkdir(parents=True, exist_ok=True)
                copy.write_bytes(image.read_bytes())


def review(folder: Path, job: JobDescription, runs: Sequence[Run], level: float) -> list[Problem]:
    """Whether the deliverables reached the judge as they should."""
    mounts = local_job.configured_mounts(job)
    grades_earlier_work = any(mount.target == _GRADED and tasks.has_deliverables(mount.source) for mount in mounts)
    problems = [] if grades_earlier_work else _wrong_marks(runs[0], level)
    if not job.config["gdpval"].get("judge_only"):
        problems += _unseen_office_files(runs[0], folder / "artifacts" / REQUESTS_LOG)
    return problems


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
