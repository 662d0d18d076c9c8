"""Run by the pinned launcher's Python: print, as JSON, what its Slurm executor would start for the first job.

Usage: job_description_script.py CONFIG RESULTS_FOLDER SERVER_PORT [OVERRIDE...]    (port 0 keeps the config's)
"""

import json
import sys
from typing import Any

from nemo_evaluator_launcher.api.types import RunConfig
from nemo_evaluator_launcher.common import helpers
from nemo_evaluator_launcher.common.env_vars import collect_deployment_env_vars, collect_eval_env_vars
from nemo_evaluator_launcher.common.mapping import get_task_definition_for_job
from omegaconf import OmegaConf


def with_prefixes(variables: dict[str, Any]) -> dict[str, str]:
    return {name: value.PREFIX + next(iter(vars(value).values())) for name, value in variables.items()}


def main(path: str, results: str, port: str, *overrides: str) -> None:
    config = RunConfig.from_hydra(config=path, hydra_overrides=list(overrides))
    helpers.CONTAINER_RESULTS_DIR = results
    if int(port) and config.deployment.type != "none":
        config.deployment.port = int(port)
    task = config.evaluation.tasks[0]
    # An image named *.sqsh is not looked up in a registry.
    definition = get_task_definition_for_job(task_query=task.name, base_mapping={}, container="here.sqsh")
    description = {
        "task": task.name,
        "model": helpers.get_served_model_name(config),
        "command": helpers.get_eval_factory_command(config, task, definition).cmd,
        "variables": with_prefixes(collect_eval_env_vars(config, task, helpers.get_api_key_name(config))),
        "config": OmegaConf.to_container(config, resolve=True),
        "server_variables": with_prefixes(collect_deployment_env_vars(config)),
    }
    print(json.dumps(description))


if __name__ == "__main__":
    main(*sys.argv[1:])
