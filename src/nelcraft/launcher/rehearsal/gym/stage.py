"""The tasks and folders of a rehearsal of Gym benchmarks, and whether Gym graded its replies as it should."""

import json
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from nelcraft.base.documents import Problem
from nelcraft.base.progress import Progress
from nelcraft.config.gym_section import TASKS_DIR, BenchmarkEntry, GymSection, parse_section
from nelcraft.launcher import local_job
from nelcraft.launcher.nel import JobDescription
from nelcraft.launcher.rehearsal.gym import tasks
from nelcraft.launcher.rehearsal.gym.script import answers_right
from nelcraft.launcher.rehearsal.stage import DATA, JUDGE_URL, Stage, Venue, empty_stand_in
from nelcraft.launcher.upload import local_files
from nelcraft.machine.container import Mount
from nelcraft.machine.environments import python_environment, run_installer
from nelcraft.model.run import Run
from nelcraft.runner.grading import REGEX
from nelcraft.runner.job import EXACT_ANSWER, LM_EVAL


def overrides(section: GymSection) -> list[str]:
    """For the launcher. A judge that the config lacks stays missing, so that the rehearsal fails as the run would."""
    limit = f"++evaluation.tasks.0.nemo_evaluator_config.config.params.limit_samples={tasks.TASKS}"
    urls = {"judge": section.judge_url, "user": section.user_url}
    return [limit, *(f"++gym.{role}_url={JUDGE_URL}" for role, url in urls.items() if url)]


def offline_obstacles(section: GymSection) -> dict[str, str]:
    """Why a benchmark cannot be rehearsed, by its name."""
    on_gym = {entry.name: entry.known.gym for entry in section.benchmarks if entry.known}
    scored = {
        entry.name: "the scripted model cannot do lm-eval's tasks"
        for entry in section.benchmarks
        if entry.server == LM_EVAL
    }
    return scored | {name: gym.needs_network for name, gym in on_gym.items() if gym and gym.needs_network}


def stage(venue: Venue, progress: Progress) -> Stage:
    section, data = parse_section(venue.job.config["gym"]), venue.scratch / "data"
    verdicts: dict[str, tuple[str, str]] = {}
    for entry in section.benchmarks:
        _write_made_up_tasks(entry, data / f"{entry.name}.jsonl")
        if gym := entry.known.gym if entry.known else None:
            verdicts |= {entry.name: gym.verdicts} if gym.verdicts else {}
            if gym.manual_file:
                _write_targets(venue.cache / section.data_folder / gym.manual_file, venue.python, progress)
    (data / "verdicts.json").write_text(json.dumps(verdicts))
    # The user's own tasks are used if they are on this machine.
    files = local_files(venue.config, section)
    mounts = [
        Mount(folder, mount.target)
        if mount.target == TASKS_DIR and (folder := files[0].parent if files else mount.source).is_dir()
        else empty_stand_in(mount, venue)
        for mount in local_job.configured_mounts(venue.job)
    ]
    skipped = offline_obstacles(section)
    return Stage(
        mounts=mounts,
        variables={"JOB_EXAMPLES": DATA, "JOB_SKIP": " ".join(skipped)},
        server_python=venue.python,
        server_options=[f"--verdicts={DATA}/verdicts.json"],
        skipped=skipped,
    )


def _write_made_up_tasks(entry: BenchmarkEntry, path: Path) -> None:
    """Without this file, the job takes the examples that come with Gym."""
    make: Callable[[int], dict[str, Any]]
    if entry.server == EXACT_ANSWER:
        make, count = tasks.question, tasks.TASKS
    elif entry.known and entry.known.name in tasks.MADE_UP:
        make, count = tasks.MADE_UP[entry.known.name]
    else:
        return
    path.write_text("".join(json.dumps(make(number)) + "\n" for number in range(count)))


def _write_targets(path: Path, python: Path, progress: Progress) -> None:
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        h5py = python_environment("h5py", str(python), ["h5py"], progress)
        run_installer(h5py / "bin" / "python", "-c", tasks.SCICODE_TARGETS, path)


def review(folder: Path, job: JobDescription, runs: Sequence[Run], level: float) -> list[Problem]:
    """The script knows how to answer only the catalog's benchmarks and the user's questions."""
    problems = []
    for entry in parse_section(job.config["gym"]).benchmarks:
        path = folder / "artifacts" / entry.name / "rollouts.jsonl"
        is_answerable = entry.grader and not entry.is_agreement and not entry.grader.startswith(REGEX)
        if path.exists() and (entry.known or is_answerable):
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
