"""Fetch all that the demo needs, so that it can then run with no network. Usage: python -m examples.demo.downloads"""

import sys
import tempfile
from pathlib import Path

from examples.demo.models import HEAVY, LIGHT, ORIGINAL, gguf_file
from examples.demo.tasks import write_tasks
from nelcraft import api
from nelcraft.execute.here import LocalJob, run_here
from nelcraft.execute.variables import submit_environment
from nelcraft.model.manifest import EXIT_STATUS
from nelcraft.progress import Progress, silent

# The job ends as soon as it has installed Gym.
_ONLY_INSTALL = "++evaluation.tasks.0.pre_cmd='${evaluation.pre_cmd}\nexit 0'"


def fetch_all(progress: Progress = silent) -> None:
    models = [gguf_file(precision, progress) for precision in (ORIGINAL, LIGHT, HEAVY)]
    install_programs(models[-1], progress)


def install_programs(model: Path, progress: Progress = silent) -> None:
    """What a first `launch --here` of a GGUF file installs: the launcher, Python, llama.cpp and Gym."""
    with tempfile.TemporaryDirectory() as name:
        config = Path(name, "gym.yaml")
        api.new_gym(
            [],
            model=api.Model(checkpoint=model, context=512),
            tasks=write_tasks(Path(name, "tasks.jsonl"), 1),
            resources_server="exact_answer",
            here=True,
            settings={"paths.output": name},
            output=config,
        )
        progress("installing Gym, unless it is in the cache")
        folder = run_here(LocalJob.of(config, submit_environment()), silent, overrides=[_ONLY_INSTALL])
        if int((folder / EXIT_STATUS).read_text()):
            sys.exit((folder / "logs" / "client-1.log").read_text())


if __name__ == "__main__":
    fetch_all(print)
