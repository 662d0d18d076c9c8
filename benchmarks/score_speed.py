"""Time `nelcraft score` beside `gym eval profile` and a bare json.loads loop, on the same files.

    .venv/bin/python benchmarks/score_speed.py [--gym PATH] [--rounds N] [--behaviour-only]

It also measures what behaviour (loops, tool calls and so on) adds, beside the last commit that scored without it.
Without --gym, the pinned Gym is installed into nelcraft's cache. The files take 2.5 GB of temporary space.
Exits 1 if a target is missed.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import NamedTuple

from nelcraft.base import pins
from nelcraft.machine.environments import python_environment
from nelcraft.machine.processes import QUIET_ENVIRONMENT, without_network
from nelcraft.machine.toolchain import job_python

NELCRAFT = Path(sys.executable).with_name("nelcraft")
BARE_LOOP = "import json, sys; print(sum(json.loads(line)['reward'] for line in open(sys.argv[1])))"
# The peak at ten times the transcript size may exceed the other by a few rows' worth, not by the file's.
MOST_GROWTH_MIB = 64
BEFORE_BEHAVIOUR = "ffadfbe"
MOST_COST_OF_BEHAVIOUR = 2
VOCABULARY = "so the total of each row must equal its ledger entry but wait we should check that sum again first"
TOOL = {
    "type": "function",
    "name": "code_exec",
    "parameters": {"type": "object", "properties": {"cmd": {"type": "string"}}, "required": ["cmd"]},
}


class Shape(NamedTuple):
    name: str
    tasks: int
    repeats: int
    turns: int
    # Of the reasoning before the answer.
    words: int = 0


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    mib: float


# A program's first run compiles its modules, and does not count.
TINY = Shape("warm-up", 2, 1, 0)
LONG = Shape("220 transcripts of 1 MB", 220, 1, 500)
SHORT = Shape("100,000 short rows", 12_500, 8, 0)
LONGER = Shape("220 transcripts of 10 MB", 220, 1, 5000)
THOUGHTFUL = Shape("2,000 responses of 20,000 words", 250, 8, 0, 20_000)
LEAST_SPEEDUP = {LONG: 5, SHORT: 30}


def response_of(shape: Shape, rng: random.Random) -> dict:
    """No two turns are alike and every call is valid, so no check can stop at its first finding."""

    def said(words: int) -> dict:
        text = f"<think>{' '.join(rng.choices(VOCABULARY.split(), k=words))}.</think>Done."
        return {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]}

    output = []
    for turn in range(shape.turns):
        arguments = json.dumps({"cmd": f"cat totals_{turn}.csv"})
        call = {"type": "function_call", "name": "code_exec", "call_id": "1", "arguments": arguments}
        result = {"type": "function_call_output", "call_id": "1", "output": '"Zürich",2031,17.25\n' * 60}
        output += [said(5), call, result]
    return {"output": [*output, said(shape.words or 5)], "usage": {"output_tokens": 30 * shape.turns + shape.words + 9}}


def write_run(folder: Path, shape: Shape) -> tuple[Path, Path]:
    """Rollouts and their plan."""
    rng = random.Random(0)
    response = response_of(shape, rng)
    tools = {"tools": [TOOL]} if shape.turns else {}
    rollouts, plan = folder / "rollouts.jsonl", folder / "rollouts_materialized_inputs.jsonl"
    with rollouts.open("w") as rows, plan.open("w") as planned:
        for task in range(shape.tasks):
            for repeat in range(shape.repeats):
                row = {
                    "task_id": f"task-{task}",
                    "responses_create_params": {"input": [{"role": "user", "content": f"Check {task}."}]} | tools,
                    "agent_ref": {"name": "clerk"},
                    "_ng_task_index": task,
                    "_ng_rollout_index": repeat,
                }
                print(json.dumps(row), file=planned)
                print(json.dumps(row | {"response": response, "reward": rng.random()}), file=rows)
    return rollouts, plan


def cost_of(folder: Path, *command: str | Path) -> Cost:
    """Wall time, CPU time and peak memory of a whole process, start-up included."""
    environment = os.environ | QUIET_ENVIRONMENT | {"HOME": str(folder), "HF_HUB_OFFLINE": "1"}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    with tempfile.TemporaryFile("w+") as log:
        start = time.perf_counter()
        process = subprocess.Popen([*without_network(), *command], cwd=folder, env=environment, stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        if status:
            log.seek(0)
            sys.exit(f"{command[0]} failed:\n{log.read()[-2000:]}")
    return Cost(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def earlier_program(folder: Path) -> list[str | Path]:
    """nelcraft as it was before it read behaviour, from this repository's history."""
    source = subprocess.check_output(["git", "archive", BEFORE_BEHAVIOUR, "src"], cwd=Path(__file__).parents[1])
    subprocess.run(["tar", "-x", "-C", folder], input=source, check=True)
    return ["env", f"PYTHONPATH={folder / 'src'}", NELCRAFT]


def measure(shape: Shape, gym: Path | None, earlier: list[str | Path], rounds: int) -> dict[str, Cost]:
    """The programs take turns, so that a busy spell slows them alike."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        rollouts, plan = write_run(folder, shape)
        commands = {
            "nelcraft score": [NELCRAFT, "score", rollouts],
            "before behaviour": [*earlier, "score", rollouts],
            "json.loads loop": [sys.executable, "-c", BARE_LOOP, rollouts],
        }
        if gym:
            commands["gym eval profile"] = [gym, "eval", "profile", "--inputs", plan, "--rollouts", rollouts]
        costs = [{name: cost_of(folder, *command) for name, command in commands.items()} for _ in range(rounds)]
        print(f"{shape.name} ({rollouts.stat().st_size / 1e6:,.0f} MB)")
    medians = {name: Cost(*map(median, zip(*(one[name] for one in costs), strict=True))) for name in commands}
    for name, cost in medians.items():
        ours = medians["nelcraft score"]
        wall = f"{cost.seconds:7.2f} s ({cost.seconds / ours.seconds:5.2f}x)"
        cpu = f"{cost.cpu_seconds:7.2f} s of CPU ({cost.cpu_seconds / ours.cpu_seconds:5.2f}x)"
        print(f"  {name:<17} {wall} {cpu} {cost.mib:6.0f} MiB", flush=True)
    return medians


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--gym", type=lambda text: Path(text).absolute(), help="an installed `gym` command")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--behaviour-only", action="store_true", help="skip Gym and the largest file")
    options = parser.parse_args()
    shapes, gym = [LONG, THOUGHTFUL], None
    if not options.behaviour_only:
        shapes += [SHORT, LONGER]
        packages = [f"nemo-gym=={pins.GYM}"]
        gym = options.gym or python_environment("gym", str(job_python(print)), packages, print) / "bin/gym"

    with tempfile.TemporaryDirectory() as scratch:
        earlier = earlier_program(Path(scratch))
        measure(TINY, gym, earlier, rounds=1)
        costs = {one: measure(one, gym if one in LEAST_SPEEDUP else None, earlier, options.rounds) for one in shapes}
    missed = [
        f"{shape.name}: behaviour makes scoring more than {MOST_COST_OF_BEHAVIOUR} times as slow"
        for shape in (LONG, THOUGHTFUL)
        if costs[shape]["nelcraft score"].seconds > MOST_COST_OF_BEHAVIOUR * costs[shape]["before behaviour"].seconds
    ]
    if gym:
        missed += [
            f"{shape.name}: less than {least} times as fast as Gym"
            for shape, least in LEAST_SPEEDUP.items()
            if costs[shape]["gym eval profile"].seconds < least * costs[shape]["nelcraft score"].seconds
        ]
        if costs[LONGER]["nelcraft score"].mib > costs[LONG]["nelcraft score"].mib + MOST_GROWTH_MIB:
            missed.append("memory grows with the transcripts")
    sys.exit("\n".join(missed) or 0)


if __name__ == "__main__":
    main()
