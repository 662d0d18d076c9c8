"""Time `nelcraft drift` on two GGUF files beside llama-perplexity's own two steps.

Usage: python -m benchmarks.drift_speed [ROUNDS]. It exits with 1 on a missed target.
"""

import json
import os
import re
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from examples.demo.models import HEAVY, ORIGINAL, gguf_file
from nelcraft.base.locations import PACKAGE
from nelcraft.base.progress import silent
from nelcraft.drift.exact import exact_program
from nelcraft.drift.measure import DEFAULT_POSITIONS
from nelcraft.drift.scores import PASSAGE_TOKENS, SCORED_TOKENS
from nelcraft.machine.processes import without_network
from nelcraft.serving.model import Model

MOST_COST = 1.5
NELCRAFT = Path(sys.executable).with_name("nelcraft")


def timed(*commands: list[object]) -> tuple[float, float, str]:
    """The seconds on the clock and on the processor, and what the last command printed."""

    def clocks() -> tuple[float, float]:
        return time.perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    before = clocks()
    for command in commands:
        done = subprocess.run([*without_network(), *map(str, command)], check=True, capture_output=True, text=True)
    after = clocks()
    return after[0] - before[0], after[1] - before[1], done.stdout


def one_round(logits: Path) -> tuple[float, float]:
    baseline, candidate = gguf_file(ORIGINAL), gguf_file(HEAVY)
    theirs = [exact_program(Model(checkpoint=str(baseline)), silent), "--threads", 1, "--no-warmup"]
    theirs += ["--ctx-size", PASSAGE_TOKENS, "--kl-divergence-base", logits, "--model"]
    text = ["--file", PACKAGE / "drift/default_text.txt", "--chunks", DEFAULT_POSITIONS // SCORED_TOKENS]
    their_wall, their_cpu, printed = timed([*theirs, baseline, *text], [*theirs, candidate, "--kl-divergence"])
    wall, cpu, result = timed([NELCRAFT, "drift", baseline, candidate, "--engine-args=--threads 1", "--format=json"])
    kl, their_kl = json.loads(result)["candidates"][0]["kl"]["value"], re.findall(r"Mean +KLD: +([\d.]+)", printed)[0]
    print(f"drift {wall:.1f} s ({cpu:.1f} s of CPU), KL {kl:.6f}; ", end="")
    print(f"llama-perplexity {their_wall:.1f} s ({their_cpu:.1f} s of CPU), KL {their_kl}")
    return wall / their_wall, cpu / their_cpu


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        rounds = [one_round(Path(scratch, "logits")) for _ in range(int(sys.argv[1]) if sys.argv[1:] else 3)]
    wall, cpu = map(statistics.median, zip(*rounds, strict=True))
    print(f"drift takes {wall:.2f} times the time and {cpu:.2f} times the CPU time (target: at most {MOST_COST})")
    print(f"load average {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores")
    sys.exit(0 if max(wall, cpu) <= MOST_COST else 1)
