"""What a GDPVal rehearsal mounts in place of the cluster's folders, and what it checks afterwards."""

import json
import math
import re
import shutil
import statistics
import subprocess
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from nelcraft.base import pins
from nelcraft.base.documents import Problem
from nelcraft.base.errors import NelcraftError
from nelcraft.base.progress import Progress, silent
from nelcraft.launcher.gdpval_tasks import TASKS_VARIABLE
from nelcraft.launcher.nel import JobDescription
from nelcraft.launcher.rehearsal.gdpval_script import TASKS, has_deliverables, marks, write_data_set, write_deliverables
from nelcraft.launcher.rehearsal.stage import (
    DATA,
    HIGHEST_LEVEL,
    JUDGE_URL,
    LOWEST_LEVEL,
    REQUESTS_LOG,
    Rehearsal,
    StandIns,
    empty_stand_in,
)
from nelcraft.machine import toolchain
from nelcraft.machine.container import BindMount
from nelcraft.machine.environments import cached, python_environment, run_installer
from nelcraft.model.run import Run

_GRADED = "/graded"
_REFERENCES = PurePosixPath("/references")
# A reference with an Elo of 1000 works at this level, and each 0.1 of level is worth 200 points.
_LEVEL_AT_1000, _ELO_PER_LEVEL = 0.6, 2000
# What the sandbox image holds.
_PROGRAMS = ("base64", "bash", "cat", "cp", "dirname", "ls", "mkdir", "mv", "rm", "sh", "stat", "timeout", "touch")
_FOLDERS = ("bin", "dev", "etc", "proc", "root", "sys", "tmp", "var/tmp", "workspace_io", ".singularity.d")


def stage(rehearsal: Rehearsal, progress: Progress) -> StandIns:
    apptainer = toolchain.apptainer(progress, rehearsal.pins.apptainer)
    scripted = scripted_environment(rehearsal.python, progress)
    mounts = [_stand_in(mount, rehearsal) for mount in rehearsal.job.mounts]
    image = small_sandbox_image(apptainer, progress, rehearsal.pins.gym)
    _place_sandbox_image(image, rehearsal.variables.get("GDPVAL_CONTAINER_PATH", ""), mounts, rehearsal.scratch)
    write_data_set(rehearsal.scratch / "data", DATA)
    return StandIns(
        mounts=[*mounts, BindMount(scripted, str(scripted))],
        variables={
            # There is no /dev/fuse to mount the image with.
            "APPTAINER_UNSQUASH": "1",
            "JUDGE_BASE_URL": JUDGE_URL,
            TASKS_VARIABLE: f"{DATA}/tasks.jsonl",
        },
        server_python=scripted / "bin" / "python",
        programs=[apptainer],
    )


def _stand_in(mount: BindMount, rehearsal: Rehearsal) -> BindMount:
    """A new folder, with deliverables where the job expects some. An earlier rehearsal's work is used as it is."""
    if has_deliverables(mount.source):
        return BindMount(mount.source, mount.target)
    stand_in, target = empty_stand_in(mount, rehearsal), PurePosixPath(mount.target)
    references = rehearsal.job.config["gdpval"]["references"]
    if mount.target == _GRADED:
        write_deliverables(stand_in.source, rehearsal.level)
    elif target.parent == _REFERENCES and target.name in references:
        anchored = _LEVEL_AT_1000 + (references[target.name] - 1000) / _ELO_PER_LEVEL
        write_deliverables(stand_in.source, min(max(anchored, LOWEST_LEVEL), HIGHEST_LEVEL))
    return stand_in


def _place_sandbox_image(image: Path, wanted_at: str, mounts: list[BindMount], scratch: Path) -> None:
    """Put the image where the config looks for it. If no mount covers that place it is missing, as on the cluster."""
    for mount in mounts:
        if mount.source.is_relative_to(scratch) and PurePosixPath(wanted_at).parent.is_relative_to(mount.target):
            copy = (mount.source / PurePosixPath(wanted_at).relative_to(mount.target)).resolve()
            if copy.is_relative_to(mount.source):
                copy.parent.mkdir(parents=True, exist_ok=True)
                copy.write_bytes(image.read_bytes())


def review(folder: Path, job: JobDescription, runs: Sequence[Run], level: float) -> list[Problem]:
    """Whether the deliverables reached the judge as they should."""
    grades_earlier_work = any(mount.target == _GRADED and has_deliverables(mount.source) for mount in job.mounts)
    problems = [] if grades_earlier_work else _wrong_marks(runs[0], level)
    if not job.config["gdpval"].get("judge_only"):
        problems += _unseen_office_files(runs[0], folder / "artifacts" / REQUESTS_LOG)
    return problems


def _wrong_marks(run: Run, level: float) -> list[Problem]:
    if run.mode != "rubric":
        return []
    stated = marks(level)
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
    office_tasks = {task.id for task in TASKS if not task.deliverable.endswith(".md")}
    judged = office_tasks & {rollout.name for rollout in run.scored}
    requests = map(json.loads, log.read_text().splitlines()) if log.exists() else ()
    if not judged or any(request["pdf"] for request in requests):
        return []
    message = "no Office deliverable reached the judge as a PDF; check that LibreOffice converts files in this job"
    return [Problem("office-files-unseen", message)]


def scripted_environment(python: Path, progress: Progress = silent) -> Path:
    """What the scripted policy and judge import."""
    requirements = ["python-docx==1.2.0", "openpyxl==3.1.5", "pypdf>=5"]
    return python_environment("scripted-models", str(python), requirements, progress)


def small_sandbox_image(apptainer: Path, progress: Progress = silent, gym: str = pins.GYM) -> Path:
    """An image of a few megabytes: this machine's bash and the tools that the agent's file handling calls.

    Its label names the Gym version, which the job checks.
    """

    def build(folder: Path) -> None:
        root = folder / "root"
        _copy_programs(root)
        (root / ".singularity.d" / "labels.json").write_text(f'{{"nelcraft.gym": "{gym}"}}')
        run_installer(apptainer, "-q", "build", folder / "sandbox.sif", root)
        shutil.rmtree(root)

    return cached("sandbox-image", [gym, *_PROGRAMS], build, progress) / "sandbox.sif"


def _copy_programs(root: Path) -> None:
    for folder in _FOLDERS:
        (root / folder).mkdir(parents=True)
    for name in ("passwd", "group"):
        (root / "etc" / name).touch()
    for name in _PROGRAMS:
        program = shutil.which(name, path="/usr/bin:/bin")
        if program is None:
            raise NelcraftError(f"{name} is not in /usr/bin or /bin; install coreutils and bash")
        shutil.copy(program, root / "bin" / name)
        linked = subprocess.run(["ldd", program], capture_output=True, text=True).stdout
        for library in re.findall(r"(/\S+) \(0x", linked):
            copy = root / library.lstrip("/")
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(library, copy)
