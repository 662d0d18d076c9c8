"""The demo: a study of one real model and three quantizations of it. Usage: python -m examples.demo FOLDER

It exits with an error unless the light quantization passes, the heavy one fails, and one is recommended.
"""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

from examples.demo.models import HEAVY, LIGHT, MEDIUM, ORIGINAL, gguf_file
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
    baseline, *candidates = map(linked_model, (ORIGINAL, LIGHT, MEDIUM, HEAVY))
    tasks = write_tasks(Path("capitals.jsonl"))
    # The models run one at a time, so that their speeds can be compared.
    threads = min(len(os.sched_getaffinity(0)), 4)
    study = [
        *("--baseline", baseline, *(word for each in candidates for word in ("--candidate", each)), "--margin", MARGIN),
        *("--tasks", tasks, "--resources-server", "exact_answer", "--case-sensitive"),
        *("--temperature", 0, "--max-output-tokens", MAX_OUTPUT_TOKENS, "--context", 512),
        *("--here", "--engine-args", f"--threads {threads}", "--no-drift", "--force"),
    ]
    if nelcraft("new", "study", *study) or nelcraft("launch", "study.yaml"):
        sys.exit("The demo could not run its study; the cause is above.")
    compared = subprocess.run([NELCRAFT, "compare", "study.yaml", "--format", "json"], stdout=subprocess.PIPE)
    result = json.loads(compared.stdout)
    verdicts = {each["candidate"]["name"]: each["verdict"] for each in result["candidates"]}
    if not (EXPECTED.items() <= verdicts.items() and result["recommended"]):
        sys.exit(f"The demo expected {EXPECTED} and a recommendation, but got {verdicts}.")


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
