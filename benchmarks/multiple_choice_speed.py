"""A multiple-choice task on real vLLM: nelcraft beside lm-evaluation-harness, with one task file and one server.

Usage: python -m benchmarks.multiple_choice_speed DATA [QUESTIONS]. DATA has lines with `query`, `choices` and `gold`,
as ARC-Easy has in MosaicML's form. It exits with 1 if nelcraft takes longer, or gives another score.
"""

import json
import os
import subprocess
import time
from pathlib import Path

from benchmarks.shared import measure_on_loopback, write_task
from nelcraft.catalog.engines import ENGINES
from nelcraft.machine import toolchain
from nelcraft.serving.local_server import serving_model
from tests.support import real_vllm
from tests.support.command import PROGRAM
from tests.support.harness_programs import OFFLINE
from tests.support.lm_eval_tasks import Writer
from tests.support.logprob_servers import serving
from tests.support.real_exports import original

AT_ONCE = 64
TASK = {
    "output_type": "multiple_choice",
    "doc_to_text": "{{query}}\nAnswer:",
    "doc_to_choice": "choices",
    "doc_to_target": "gold",
}


def timed(*commands: list[object], key: str) -> float:
    start, environment = time.perf_counter(), os.environ | {"POLICY_API_KEY": key, "OPENAI_API_KEY": key}
    for command in commands:
        done = subprocess.run(list(map(str, command)), capture_output=True, text=True, env=environment)
        assert done.returncode == 0, done.stdout + done.stderr[-3000:]
    return time.perf_counter() - start


def run_study(url: str, key: str, limit: list[str]) -> tuple[float, float]:
    """A study needs two models. The second is scripted, and its time counts against nelcraft."""
    with serving(Writer()) as scripted:
        models = ["--baseline", f"model={url}/v1", "--candidate", f"acme={scripted}", "--concurrency", AT_ONCE]
        new = [PROGRAM, "new", "study", "choices", "--include-path=tasks", *limit, *models, "--margin=5", "--full"]
        seconds = timed([*new, "--no-drift"], [PROGRAM, "launch", "study.yaml"], key=key)
    figures = Path("study/runs/model/job/artifacts/choices/rollouts_aggregate_metrics.json")
    return seconds, json.loads(figures.read_text())[0]["agent_metrics"]["acc,none"]


def run_lm_eval(url: str, key: str, limit: list[str]) -> tuple[float, float]:
    server = f"model=model,base_url={url}/v1/completions,num_concurrent={AT_ONCE},timeout=3600"
    model = ["--model=local-completions", f"--model_args={server},tokenizer_backend=remote,auth_token={key}"]
    command = [toolchain.lm_eval(), "-m", "lm_eval", *model, "--tasks=choices", "--include_path=tasks", *limit]
    seconds = timed([*command, "--log_samples", "--output_path=lm-eval"], key=key)
    results = json.loads(next(Path("lm-eval").rglob("results*.json")).read_text())["results"]
    return seconds, results["choices"]["acc,none"]


def measure(data: Path, *questions: str) -> bool:
    write_task("choices", data, "acc", **TASK)
    limit, flags = [f"--limit={count}" for count in questions], [*real_vllm.FLAGS.split(), "--max-model-len=2048"]
    with serving_model(ENGINES["vllm"], str(original()), Path("server.log").absolute(), flags) as server:
        # nelcraft goes first, so it also pays for the server's warm-up.
        (ours, score), (theirs, their_score) = (
            run(server.url, server.key or "", limit) for run in (run_study, run_lm_eval)
        )
    print(f"accuracy: nelcraft {score:.4f}, lm-eval {their_score:.4f}")
    print(f"wall time: nelcraft {ours:.0f} s, lm-eval {theirs:.0f} s, ratio {ours / theirs:.2f}")
    # Batches differ between the two, which can turn a near tie.
    return ours <= theirs and abs(score - their_score) <= 0.01


def install() -> dict[str, str]:
    original()
    toolchain.lm_eval()
    return real_vllm.environment() | OFFLINE


if __name__ == "__main__":
    started_in = Path.cwd()
    measure_on_loopback(lambda data, *questions: measure(started_in / data, *questions), install)
