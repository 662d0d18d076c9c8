"""The cost of a verdict: a study beside lm-evaluation-harness, on the same real models, tasks and servers.

Usage: python -m benchmarks.verdict_cost [TASKS]. It exits with 1 on a missed target.
"""

import json
import re
import subprocess
import time
from contextlib import ExitStack
from itertools import islice
from pathlib import Path

from gguf import GGUFReader

from benchmarks.shared import measure_on_loopback, write_questions
from examples.demo.downloads import fetch_all
from examples.demo.models import HEAVY, LIGHT, ORIGINAL, gguf_file
from examples.demo.tasks import MAX_OUTPUT_TOKENS, gym_row, messages
from tests.support.command import PROGRAM
from tests.support.harness_programs import OFFLINE, lm_eval_command
from tests.support.real_models import llama_server

# As many as ARC-Easy has.
TASKS, MARGIN = 2376, 0.05
MODELS = ORIGINAL, LIGHT, HEAVY
MOST_SHARE_OF_ROLLOUTS = 0.2
# How the vocabulary writes the space before a word.
SPACE = "\u0120"


def words(count: int) -> list[str]:
    """Distinct words: the commonest of 4 to 8 letters in the model's own vocabulary, apart from the examples."""
    tokens = GGUFReader(gguf_file(HEAVY)).fields["tokenizer.ggml.tokens"].contents()
    found = (token[1:] for token in tokens if re.fullmatch(f"{SPACE}[a-z]{{4,8}}", token))
    examples = {message["content"] for message in messages("")}
    return list(islice((word for word in found if word not in examples), count))


def run_study(urls: dict[str, str], tasks: list[str]) -> float:
    baseline, *candidates = (f"{name}={url}" for name, url in urls.items())
    Path("words.jsonl").write_text("".join(json.dumps(gym_row(word)) + "\n" for word in tasks))
    new = [
        *("new", "study", "--here", "--baseline", baseline, *(f"--candidate={each}" for each in candidates)),
        *("--tasks", "words.jsonl", "--resources-server", "exact_answer"),
        *("--case-sensitive", "--temperature", 0, "--max-output-tokens", MAX_OUTPUT_TOKENS, "--margin", MARGIN),
        *("--reasoning-parser", "none", "--concurrency", 2, "--no-drift"),
    ]
    start = time.perf_counter()
    for command in (new, ["launch", "study.yaml"], ["compare", "study.yaml"]):
        done = subprocess.run([PROGRAM, *map(str, command)], stdout=subprocess.PIPE, text=True)
        # `compare` exits with 1 for the candidate that fails.
        assert done.returncode == 0 or command[0] == "compare", done.stdout
    return time.perf_counter() - start


def run_lm_eval(urls: dict[str, str], tasks: list[str]) -> float:
    """All models at once, as the study runs them."""
    system, *examples, _ = (message["content"] for message in messages(""))
    shots, documents = (
        [{"question": word, "answer": word.upper()} for word in each] for each in (examples[::2], tasks)
    )
    write_questions(
        "capitals",
        documents,
        num_fewshot=len(shots),
        fewshot_config={"sampler": "first_n", "samples": shots},
        generation_kwargs={"until": [], "max_gen_toks": MAX_OUTPUT_TOKENS, "temperature": 0},
    )
    shared = [
        *(*lm_eval_command(), "--model", "local-chat-completions", "--include_path", "tasks", "--tasks", "capitals"),
        *("--apply_chat_template", "--system_instruction", system, "--log_samples", "--output_path", "lm-eval"),
    ]
    start = time.perf_counter()
    with Path("lm-eval.log").open("w") as log:
        arguments = (f"model={name},base_url={url}/chat/completions,num_concurrent=2" for name, url in urls.items())
        running = [subprocess.Popen([*shared, "--model_args", each], stdout=log, stderr=log) for each in arguments]
        statuses = [process.wait() for process in running]
    assert not any(statuses), Path("lm-eval.log").read_text()[-3000:]
    return time.perf_counter() - start


def result_of(*command: object) -> dict:
    return json.loads(subprocess.run([PROGRAM, *map(str, command), "--format=json"], stdout=subprocess.PIPE).stdout)


def measure(given: str = str(TASKS)) -> bool:
    count = int(given)
    tasks = words(count)
    with ExitStack() as servers:
        urls = {name: servers.enter_context(llama_server(name)) for name in MODELS}
        ours, theirs = run_study(urls, tasks), run_lm_eval(urls, tasks)
    models = {model["name"]: model for model in result_of("check", "study.yaml")["models"]}
    rollouts = {name: model["jobs"][0]["benchmarks"][0]["done"] for name, model in models.items()}
    in_full = result_of("compare", *(f"lm-eval/{name}" for name in MODELS), "--margin", MARGIN)["candidates"]

    print(f"{ORIGINAL}: {rollouts[ORIGINAL]:,} of {count:,} rollouts")
    for name, full in zip(MODELS[1:], in_full, strict=True):
        print(
            f"{name}: {models[name]['verdict']} after {rollouts[name]:,} rollouts ({rollouts[name] / count:.0%}); "
            f"on all of lm-eval's, {full['verdict']} with a difference of {100 * full['delta']['value']:+.1f} points"
        )
    print(f"wall time: study {ours:.0f} s, lm-eval {theirs:.0f} s, ratio {ours / theirs:.2f}")
    is_cheap = models[HEAVY]["verdict"] == "FAIL" and rollouts[HEAVY] <= MOST_SHARE_OF_ROLLOUTS * count
    return is_cheap and ours < theirs


def install() -> dict[str, str]:
    fetch_all(print)
    lm_eval_command()
    return OFFLINE


if __name__ == "__main__":
    measure_on_loopback(measure, install)
