"""The real lm-eval and Inspect, each in a cached environment, and running them beside scripted models."""

import os
import subprocess
import sys
from pathlib import Path

from nelcraft.machine import toolchain
from nelcraft.machine.environments import python_environment
from tests.support.command import REPOSITORY
from tests.support.loopback import on_loopback

PORT = 8911
SCRIPTED_URL = f"http://127.0.0.1:{PORT}/v1"
OFFLINE = {"HF_HUB_OFFLINE": "1", "HF_DATASETS_OFFLINE": "1"}
# lm-eval's command line, except that it does not first index its thousands of built-in tasks.
_LM_EVAL = """
from functools import partialmethod
from lm_eval.__main__ import cli_evaluate
from lm_eval.tasks import TaskManager
TaskManager.__init__ = partialmethod(TaskManager.__init__, include_defaults=False)
cli_evaluate()
"""


def _programs(name, *requirements):
    return python_environment(name, str(Path(sys.executable).resolve()), requirements) / "bin"


def lm_eval_command():
    """It knows only the tasks under --include_path."""
    return [toolchain.lm_eval(), "-c", _LM_EVAL]


def inspect_command():
    return [_programs("inspect", "inspect-ai==0.3.298", "openai") / "inspect"]


def run_on_loopback(folder, *command, env=None):
    environment = {"PATH": os.environ["PATH"], "HOME": str(folder), **OFFLINE, **(env or {})}
    done = subprocess.run(
        on_loopback(*command), cwd=folder, env=environment, capture_output=True, text=True, timeout=600
    )
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]


def run_beside_scripted_models(folder, *command, env=None):
    """The chat requests are logged to requests.jsonl in the folder."""
    models = [sys.executable, REPOSITORY / "tests/support/suite_files/models.py", PORT, folder / "requests.jsonl"]
    run_on_loopback(folder, *models, *command, env=env)
