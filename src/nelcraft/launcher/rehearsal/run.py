"""Running a rehearsal, and reporting on it."""

import json
import secrets
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from nelcraft.analysis.health.examine import examine
from nelcraft.analysis.score.score import score_runs
from nelcraft.base.documents import Document, Problem
from nelcraft.base.errors import NelcraftError
from nelcraft.base.locations import PACKAGE
from nelcraft.base.progress import Progress, silent
from nelcraft.base.redaction import is_secret_name, without_secret_variables
from nelcraft.config.gym_section import gym_section
from nelcraft.config.launcher import RESULTS_DIR, LauncherConfig, load_config
from nelcraft.config.variables import submit_environment
from nelcraft.launcher import local_folder, local_job, nel
from nelcraft.launcher.rehearsal import gdpval_stage, gym_stage
from nelcraft.launcher.rehearsal.stage import (
    DATA,
    HIGHEST_LEVEL,
    LOWEST_LEVEL,
    POLICY_URL,
    PORT,
    REQUESTS_LOG,
    JobPins,
    MadeUpKeys,
    Rehearsal,
    StandIns,
    job_cache,
    offline_variables,
)
from nelcraft.machine import toolchain
from nelcraft.machine.container import BindMount, in_container, require_system_programs
from nelcraft.machine.processes import QUIET_ENVIRONMENT, Command
from nelcraft.model.run import Run
from nelcraft.readers.search import read_runs

DEFAULT_LEVEL = 0.7
_POLICY_OVERRIDE = f"++evaluation.nemo_evaluator_config.target.api_endpoint.url={POLICY_URL}/chat/completions"
_LIBRARY = "/rehearsal/lib"
# How to stage and to review a job, by the section that its template has.
_KINDS = {"gdpval": (gdpval_stage.stage, gdpval_stage.review), "gym": (gym_stage.stage, gym_stage.review)}


@dataclass(frozen=True, kw_only=True)
class RehearsalReport(Document):
    """The scores come from a scripted model, and say nothing about a real one."""

    passed: bool
    job_folder: str
    level: float
    seconds: float
    problems: tuple[Problem, ...]
    # By benchmark: the headline of each that ran, and the reason for each that cannot run without a network.
    scores: dict[str, float] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)


def rehearse(
    config: str | Path,
    *,
    output_dir: str | Path = "rehearsals",
    level: float = DEFAULT_LEVEL,
    progress: Progress = silent,
) -> RehearsalReport:
    """Run the config's job with no network, made-up keys, and a scripted model that should score about `level`."""
    if not LOWEST_LEVEL <= level <= HIGHEST_LEVEL:
        raise NelcraftError(f"the level must be between {LOWEST_LEVEL} and {HIGHEST_LEVEL}")
    begun, keys, loaded = time.monotonic(), MadeUpKeys(), load_config(Path(config))
    kind = _kind(loaded, config)
    overrides = [_POLICY_OVERRIDE, *_gym_overrides(loaded)]
    require_system_programs(office=kind == "gdpval")
    progress("asking the launcher what it would run")
    job = nel.describe_job(Path(config), overrides, _host_environment(loaded, keys), progress)
    job_pins = JobPins.of(str(job.config[kind]["packages"]), loaded.jobs[0].pre_cmd)
    python = toolchain.job_python(progress, job_pins.python)
    cache = job_cache(job_pins.packages, python, progress)
    folder = local_folder.new_job_folder(Path(output_dir), secrets.token_hex(8), job.task)
    stage, review = _KINDS[kind]
    with tempfile.TemporaryDirectory(prefix="nelcraft-rehearsal-") as temporary:
        scratch, variables = Path(temporary).resolve(), nel.variable_values(job.variables, keys.value)
        (scratch / "data").mkdir()
        rehearsal = Rehearsal(
            config=Path(config),
            job=job,
            pins=job_pins,
            python=python,
            cache=cache,
            scratch=scratch,
            variables=variables,
            level=level,
        )
        stand_ins = stage(rehearsal, progress)
        marker = {"format": 1, "level": level, "note": "Scripted policy and judge: this is no model's score."}
        (folder / "artifacts" / "rehearsal.json").write_text(json.dumps(marker) + "\n")
        attempt = local_job.JobAttempt(folder, lambda _: keys.look_at_processes())
        status = attempt.run(_command(rehearsal, stand_ins, folder), progress)
    runs, problems = _outcome(folder, status)
    problems += review(folder, job, runs, level) if runs else []
    problems += keys.problems(folder)
    scores = {run.benchmark: value for run in runs if (value := score_runs([run]).score.value) is not None}
    return RehearsalReport(
        passed=not problems,
        job_folder=str(folder),
        level=level,
        seconds=round(time.monotonic() - begun, 1),
        problems=tuple(problems),
        scores=scores,
        skipped=dict(stand_ins.skipped),
    )


def _kind(config: LauncherConfig, path: str | Path) -> str:
    kind = config.self_installing_kind
    if kind is None or not config.jobs:
        raise NelcraftError(
            f"{path} cannot be rehearsed, because it has no `gym.packages` or `gdpval.packages` and so expects to find "
            "its programs in a container image. Test it with `nelcraft launch --canary` instead."
        )
    return kind


def _gym_overrides(config: LauncherConfig) -> list[str]:
    if (section := gym_section(config)) is None:
        return []
    obstacles = gym_stage.offline_obstacles(section)
    if len(obstacles) == len(section.benchmarks):
        reasons = "; ".join(f"{name}: {reason}" for name, reason in obstacles.items())
        raise NelcraftError(f"a rehearsal has no network ({reasons}). Use `nelcraft launch --canary` instead.")
    return gym_stage.overrides(section)


def _host_environment(config: LauncherConfig, keys: MadeUpKeys) -> dict[str, str]:
    """The submitting shell as the launcher gets it, with a made-up value for each key that the config reads there."""
    environment = without_secret_variables(submit_environment())
    names = [read.name for read in config.resolution.host_reads]
    return environment | {name: keys.value(name) for name in names if is_secret_name(name)}


def _command(rehearsal: Rehearsal, stand_ins: StandIns, folder: Path) -> Command:
    """The scripted server, which starts the job, in a container with no network."""
    mounts = [
        *stand_ins.mounts,
        local_job.results_mount(folder),
        BindMount(rehearsal.scratch / "data", DATA),
        BindMount(PACKAGE, f"{_LIBRARY}/nelcraft"),
    ]
    variables = {
        **rehearsal.variables,
        **QUIET_ENVIRONMENT,
        **offline_variables(),
        **stand_ins.variables,
        "HF_HUB_OFFLINE": "1",
        "PYTHONPATH": _LIBRARY,
        "SCRIPTED_JUDGE_KEY": rehearsal.variables.get("JUDGE_API_KEY", "a key that the config does not pass"),
        "SCRIPTED_POLICY_KEY": rehearsal.variables.get("POLICY_API_KEY", ""),
    }
    server = [
        str(stand_ins.server_python),
        "-m",
        "nelcraft.launcher.rehearsal.scripted_server",
        *stand_ins.server_options,
    ]
    server += [f"--port={PORT}", f"--model={rehearsal.job.model}", f"--level={rehearsal.level}"]
    command = [*server, f"--log={RESULTS_DIR}/{REQUESTS_LOG}", "--", "bash", "-c", rehearsal.job.command]
    return in_container(
        command, rehearsal.scratch, mounts, [rehearsal.python, *stand_ins.programs], variables, network=False
    )


def _outcome(folder: Path, status: int) -> tuple[Sequence[Run], list[Problem]]:
    """The job's runs if it was healthy, or else its problems."""
    if problems := list(examine(folder, agent=None, status=None, environment={}).problems):
        return [], problems
    runs = read_runs(folder)
    if status or not all(run.scored for run in runs):
        scored = sum(len(run.scored) for run in runs)
        message = f"the job ended with status {status} and scored {scored} task(s); read its log from the end"
        return [], [Problem("job-failed", message, str(folder / "logs" / "client-1.log"))]
    return runs, []
