"""Run by the pinned launcher's Python: the `nel` command, and one more that describes a config's first job.

Usage: nel_script.py NEL_ARGUMENT...
       nel_script.py describe CONFIG RESULTS_FOLDER SERVER_PORT [OVERRIDE...]    (port 0 keeps the config's)
"""

import functools
import json
import sys
from typing import Any

import yaml


def with_prefixes(variables: dict[str, Any]) -> dict[str, str]:
    return {name: value.PREFIX + next(iter(vars(value).values())) for name, value in variables.items()}


def describe(path: str, results: str, port: str, *overrides: str) -> None:
    """Print, as JSON, what the Slurm executor would start."""
    from nemo_evaluator_launcher.api.types import RunConfig
    from nemo_evaluator_launcher.common import helpers
    from nemo_evaluator_launcher.common.env_vars import collect_deployment_env_vars, collect_eval_env_vars
    from nemo_evaluator_launcher.common.mapping import get_task_definition_for_job
    from omegaconf import OmegaConf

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
    # With the parser in Python, most of a launch goes into reading the launcher's own table of tasks.
    yaml.safe_load = functools.partial(yaml.load, Loader=yaml.CSafeLoader)
    if sys.argv[1] == "describe":
        describe(*sys.argv[2:])
    else:
        from nemo_evaluator_launcher.cli.main import main

        sys.exit(main())
