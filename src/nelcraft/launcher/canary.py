"""Turning a config into a canary: a few tasks of each benchmark, in a new job folder, and not exported."""

import json
from pathlib import PurePosixPath

from nelcraft.base.errors import NelcraftError
from nelcraft.config.launcher import JobConfig, LauncherConfig
from nelcraft.launcher.lint.gym import gym_run

DEFAULT_TASKS = 2


def canary_overrides(config: LauncherConfig, count: int) -> list[str]:
    """The launcher's overrides. Every invocation gets a new job folder, so nothing can resume from a canary."""
    if count < 1:
        raise NelcraftError("--canary takes a number of tasks, 1 or more")
    for job in config.jobs:
        _require_contained(job)
    overrides = [
        f"++evaluation.tasks.{index}.nemo_evaluator_config.config.params.limit_samples={count}"
        for index in range(len(config.jobs))
    ]
    return overrides + ["~execution.auto_export"] * config.root.get("execution", "auto_export").present


def _require_contained(job: JobConfig) -> None:
    run = gym_run(job)
    if run is None:
        return
    if "params.limit_samples" not in json.dumps(job.params.get("extra").plain()):
        raise NelcraftError(
            f"the command of {job.name} does not hand limit_samples to Gym, so a canary would run every task; add "
            "{% if config.params.limit_samples is not none %}++limit={{config.params.limit_samples}}{% endif %}"
        )
    if run.value("multistage.enabled") and "gdpval" not in job.params.get("extra").entries:
        raise NelcraftError(
            f"{job.name} runs in stages, which Gym's `limit` does not bound; lower each stage's num_tasks in a copy, "
            "or make the config with `nelcraft new gdpval --references`"
        )
    for _, what, path in run.outputs:
        if not PurePosixPath(path.value).is_relative_to("/results"):
            raise NelcraftError(
                f"a later run would resume from what a canary leaves in {path.value}; move {what} under /results"
            )
