"""The time that a study predicts after its canary, over the time that the rest then takes, on real models.

Usage: python -m benchmarks.time_forecast [TASKS] [CASE...]. It exits with 1 if a prediction is more than 30% off.
The endpoints' canary takes 128 tasks, so give more than that.
"""

import json
import subprocess
import tempfile
import time
from contextlib import ExitStack, chdir
from pathlib import Path

from benchmarks.shared import measure_on_loopback
from examples.demo.downloads import fetch_all
from examples.demo.tasks import MAX_OUTPUT_TOKENS, WORDS, write_tasks
from tests.support.command import PROGRAM
from tests.support.real_models import HEAVY, LIGHT, ONE_THREAD, ORIGINAL, gguf_file, llama_server

MOST_ERROR = 0.3
# "served": the study loads the models, one after the other. "endpoints": they run at once, and share the processors.
CASES = "served", "endpoints"


def nelcraft(*words: object) -> str:
    done = subprocess.run([PROGRAM, *map(str, words)], stdout=subprocess.PIPE, text=True)
    assert done.returncode == 0, done.stdout
    return done.stdout


def ratio(case: str, tasks: int) -> float:
    with ExitStack() as stack:
        stack.enter_context(chdir(stack.enter_context(tempfile.TemporaryDirectory())))
        is_served = case == "served"
        baseline, *candidates = (
            f"{name}={gguf_file(name) if is_served else stack.enter_context(llama_server(name))}"
            for name in (ORIGINAL, LIGHT, HEAVY)
        )
        nelcraft(
            *("new", "study", "--here", "--full", "--no-drift", "--margin", "5%", "--baseline", baseline),
            *(f"--candidate={each}" for each in candidates),
            *("--tasks", write_tasks(Path("capitals.jsonl"), tasks), "--resources-server", "exact_answer"),
            *("--temperature", 0, "--max-output-tokens", MAX_OUTPUT_TOKENS, "--reasoning-parser", "none"),
            *("--engine-args", " ".join(ONE_THREAD), "--context", 2048) * is_served,
        )
        cost = json.loads(nelcraft("launch", "study.yaml", "--canary", "--format=json"))["cost"]
        predicted, start = 3600 * (cost["most"]["hours"] - cost["spent"]["hours"]), time.perf_counter()
        nelcraft("launch", "study.yaml")
        taken = time.perf_counter() - start
    print(f"{case}: predicted {predicted:.1f} s, took {taken:.1f} s, ratio {predicted / taken:.2f}")
    return predicted / taken


def measure(tasks: str = str(len(WORDS)), *cases: str) -> bool:
    ratios = [ratio(case, int(tasks)) for case in cases or CASES]
    return all(abs(each - 1) <= MOST_ERROR for each in ratios)


def install() -> dict[str, str]:
    fetch_all(print)
    return {}


if __name__ == "__main__":
    measure_on_loopback(measure, install)
