"""Time `nelcraft compare` on lm-eval's files beside a bare json.loads loop over both sides.

    .venv/bin/python benchmarks/compare_speed.py [--rounds N] [--keep FOLDER]

The files are made up, with the layout and the row sizes of 5-shot MMLU and GSM8K. They take 3.2 GB of temporary
space. Exits 1 if a target is missed. Targets are judged by CPU time.
"""

import argparse
import hashlib
import json
import random
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import fmean, median
from typing import Any

from score_speed import NELCRAFT, Cost, cost_of

BARE_LOOP = """
import json, sys
for path in sys.argv[1:]:
    for line in open(path):
        json.loads(line)
"""
QUESTIONS = 14_000
MOST_TIMES_THE_LOOP = 3
MOST_MIB = 200
# For ten times the questions. Above 10, to allow for noise.
MOST_GROWTH = 12
TIME = "2026-03-01T10-00-00.000001"
WORDS = ["which", "of", "the", "following", "best", "describes", "a", "rate", "price", "cell", "when", "is", "total"]

Row = dict[str, Any]
Rows = Callable[[int, str, bool], Iterator[Row]]


def prose(seed: object, words: int) -> str:
    return " ".join(random.Random(str(seed)).choices(WORDS, k=words))


def row_of(position: int, document: Row, prompt: str) -> Row:
    hashes = {"doc_hash": json.dumps(document), "prompt_hash": prompt, "target_hash": "0"}
    digests = {name: hashlib.sha256(text.encode()).hexdigest() for name, text in hashes.items()}
    return {"doc_id": position, "doc": document, "target": "0"} | digests


EXAMPLES = "\n\n".join(prose(number, 85) for number in range(5))


def multiple_choice(position: int, task: str, is_right: bool) -> Iterator[Row]:
    question = f"{position} {prose((task, position), 50)}"
    document = {"question": question, "subject": task, "choices": [prose(n, 6) for n in range(4)], "answer": 0}
    prompt = f"{EXAMPLES}\n\n{question}\nAnswer:"
    likelihoods = [[str(-random.random() - (at != (not is_right))), "False"] for at in range(4)]
    yield row_of(position, document, prompt) | {
        "arguments": {f"gen_args_{at}": {"arg_0": prompt, "arg_1": f" {'ABCD'[at]}"} for at in range(4)},
        "resps": [[each] for each in likelihoods],
        "filtered_resps": likelihoods,
        "filter": "none",
        "metrics": ["acc"],
        "acc": float(is_right),
    }


def generated(position: int, task: str, is_right: bool) -> Iterator[Row]:
    question, answer = f"{position} {prose(position, 50)}", str(int(not is_right))
    prompt = f"{EXAMPLES}\n\nQuestion: {question}\nAnswer:"
    row = row_of(position, {"question": question, "answer": prose(-position, 55)}, prompt) | {
        "arguments": {"gen_args_0": {"arg_0": prompt, "arg_1": {"until": ["Question:"], "do_sample": False}}},
        "resps": [[f"{prose(random.random(), 55)}\n#### {answer}"]],
        "filtered_resps": [answer],
        "metrics": ["exact_match"],
        "exact_match": float(is_right),
    }
    return (row | {"filter": name} for name in ("strict-match", "flexible-extract"))


def write_side(folder: Path, rows_of: Rows, tasks: int, questions: int) -> None:
    """The two sides disagree on about 6% of the questions."""
    folder.mkdir(parents=True)
    results: Row = {}
    sizes = {f"subject_{at}": len(range(at, questions, tasks)) for at in range(tasks)}
    for task, size in sizes.items():
        values: dict[str, list[float]] = {}
        with (folder / f"samples_{task}_{TIME}.jsonl").open("w") as file:
            for position in range(size):
                for row in rows_of(position, task, (position % 3 > 0) != (random.random() < 0.03)):
                    print(json.dumps(row), file=file)
                    values.setdefault(f"{row['metrics'][0]},{row['filter']}", []).append(row[row["metrics"][0]])
        results[task] = {figure: fmean(each) for figure, each in values.items()}
    parts = {f"part_{at}": list(sizes)[at::4] for at in range(4)} if tasks > 1 else {}
    for group, names in (parts | {"all": list(sizes)} if parts else {}).items():
        results[group] = {"acc,none": fmean([results[name]["acc,none"] for name in names], [sizes[n] for n in names])}
    summary = {
        "results": results,
        "group_subtasks": parts | {"all": list(parts)},
        "configs": {task: {"task": task, "num_fewshot": 5} for task in sizes},
        "n-samples": {task: {"original": size, "effective": size} for task, size in sizes.items()},
        "config": {"model": "vllm", "model_args": {"pretrained": folder.name}},
    }
    (folder / f"results_{TIME}.json").write_text(json.dumps(summary))


def measure(folder: Path, rounds: int) -> tuple[Cost, Cost]:
    """The programs take turns, so that a busy spell slows them alike."""
    commands = (
        [NELCRAFT, "compare", "bf16", "int4", "--margin", "0.05", "--output-dir", "report"],
        [sys.executable, "-c", BARE_LOOP, *folder.glob("*/samples_*.jsonl")],
    )
    costs = [[cost_of(folder, *command) for command in commands] for _ in range(rounds)]
    ours, loop = (Cost(*map(median, zip(*each, strict=True))) for each in zip(*costs, strict=True))
    return ours, loop


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--keep", type=Path, help="write the files here, and use them again next time")
    options = parser.parse_args()
    random.seed(0)
    missed = []
    for name, rows_of, tasks in (("mmlu", multiple_choice, 57), ("gsm8k", generated, 1)):
        seconds = []
        for questions in (QUESTIONS, 10 * QUESTIONS):
            with tempfile.TemporaryDirectory() as scratch:
                folder = (options.keep or Path(scratch)).absolute() / f"{name}-{questions}"
                for side in () if folder.exists() else ("bf16", "int4"):
                    write_side(folder / side, rows_of, tasks, questions)
                ours, loop = measure(folder, options.rounds)
            ratio = ours.cpu_seconds / loop.cpu_seconds
            print(
                f"like {name:<5} {questions:>7,} questions: compare {ours.cpu_seconds:5.2f} s of CPU, "
                f"the loop {loop.cpu_seconds:5.2f} s ({ratio:.1f}x), {ours.mib:.0f} MiB",
                flush=True,
            )
            seconds.append(ours.cpu_seconds)
            if questions == QUESTIONS and (ratio > MOST_TIMES_THE_LOOP or ours.mib > MOST_MIB):
                missed.append(f"{name}: over {MOST_TIMES_THE_LOOP} times the loop, or over {MOST_MIB} MiB")
        if seconds[1] > MOST_GROWTH * seconds[0]:
            missed.append(f"{name}: time grows faster than the number of questions")
    sys.exit("\n".join(missed) or 0)


if __name__ == "__main__":
    main()
