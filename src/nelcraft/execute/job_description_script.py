"""Run by the pinned launcher's Python: print, as JSON, what its Slurm executor would start in the task's container.

Usage: job_description_script.py CONFIG [OVERRIDE...]
"""

import json
import sys

from nemo_evaluator_launcher.api.types import RunConfig
from nemo_evaluator_launcher.common.env_vars import collect_eval_env_vars
from nemo_evaluator_launcher.common.helpers import get_api_key_name, get_eval_factory_command, get_served_model_name
from nemo_evaluator_launcher.common.mapping import get_task_definition_for_job
from omegaconf import OmegaConf


def main(path: str, *overrides: str) -> None:
    config = RunConfig.from_hydra(config=path, hydra_overrides=list(overrides))
    task = config.evaluation.tasks[0]
    # An image named *.sqsh is not looked up in a registry.
    definition = get_task_definition_for_job(task_query=task.name, base_mapping={}, container="here.sqsh")
    variables = collect_eval_env_vars(config, task, get_api_key_name(config))
    description = {
        "task": task.name,
        "model": get_served_model_name(config),
        "command": get_eval_factory_command(config, task, definition).cmd,
        "variables": {name: value.PREFIX + next(iter(vars(value).values())) for name, value in variables.items()},
        "config": OmegaConf.to_container(config, resolve=True),
    }
    print(json.dumps(description))


if __name__ == "__main__":
    main(*sys.argv[1:])
