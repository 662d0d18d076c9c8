"""The demo: a study of one real model and two quantizations of it. Usage: python -m examples.demo FOLDER

It exits with an error unless the light quantization passes and the heavy one fails.
"""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

from examples.demo.models import HEAVY, LIGHT, ORIGINAL, gguf_file
from examples.demo.tasks import MAX_OUTPUT_TOKENS, write_tasks

NELCRAFT = Path(sys.executable).with_name("nelcraft")
EXPECTED = {LIGHT: "PASS", HEAVY: "FAIL"}
MARGIN = 0.05


def nelcraft(*words: object) -> int:
    """Show the command as a user would type it, and run it."""
    arguments = list(map(str, words))
    print(f"\n$ nelcraft {shlex.join(arguments)}", flush=True)
    return subprocess.run([NELCRAFT, *arguments]).returncode


def linked_model(precision: str) -> Path:
    link = Path("models", f"{precision}.gguf")
    link.parent.mkdir(exist_ok=True)
    link.unlink(missing_ok=True)
    link.symlink_to(gguf_file(precision, print))
    return link


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    os.chdir(folder)
    baseline, light, heavy = map(linked_model, (ORIGINAL, LIGHT, HEAVY))
    tasks = write_tasks(Path("capitals.jsonl"))
    # The three models run at once, and share the cores.
    threads = min(max(len(os.sched_getaffinity(0)) // 3, 1), 4)
    study = [
        *("--baseline", baseline, "--candidate", light, "--candidate", heavy, "--margin", MARGIN),
        *("--tasks", tasks, "--resources-server", "exact_answer", "--case-sensitive"),
        *("--temperature", 0, "--max-output-tokens", MAX_OUTPUT_TOKENS, "--context", 512),
        *("--here", "--parallel", 3, "--engine-args", f"--threads {threads}", "--no-drift", "--force"),
    ]
    if nelcraft("new", "study", *study) or nelcraft("launch", "study.yaml"):
        sys.exit("The demo could not run its study; the cause is above.")
    # It exits with 1, because one candidate fails.
    nelcraft("compare", "study.yaml")
    compared = subprocess.run([NELCRAFT, "compare", "study.yaml", "--format", "json"], stdout=subprocess.PIPE)
    verdicts = {each["candidate"]["name"]: each["verdict"] for each in json.loads(compared.stdout)["candidates"]}
    if verdicts != EXPECTED:
        sys.exit(f"The demo expected {EXPECTED}, but got {verdicts}.")


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
