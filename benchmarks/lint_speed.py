"""Time `nelcraft lint` beside the launcher's own dry run, and on 10 to 100 files. Exits with 1 on a missed target."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from nelcraft.machine.environments import launcher_environment
from nelcraft.machine.processes import QUIET_ENVIRONMENT, without_network

ROUNDS = 5
LEAST_SPEEDUP = 6
FILE_COUNTS = (10, 55, 100)
# Linear growth makes the second 45 files cost what the first 45 did; quadratic growth, 2.4 times as much.
MOST_GROWTH = 1.5

EXAMPLES = Path(__file__).resolve().parents[1] / "examples"
NELCRAFT = Path(sys.executable).with_name("nelcraft")
MADE_UP = dict.fromkeys(("USER", "HF_TOKEN", "JUDGE_API_KEY", "TAVILY_API_KEY"), "made-up")


def seconds(folder: Path, *command: str | Path) -> float:
    environment = {"PATH": os.environ["PATH"], "HOME": str(folder)} | MADE_UP | QUIET_ENVIRONMENT
    isolated = [*without_network(), *command]
    start = time.perf_counter()
    subprocess.run(isolated, cwd=folder, env=environment, check=True, capture_output=True)
    return time.perf_counter() - start


def generated_config(folder: Path) -> Path:
    config = folder / "gdpval.yaml"
    model = ("--checkpoint", "/models/acme", "--model-config", EXAMPLES / "checkpoint/config.json")
    # The launcher looks any image but a .sqsh file up in its registry, and that wait is not its own time.
    image = ("--set", "images.job=/images/job.sqsh")
    seconds(folder, NELCRAFT, "new", "gdpval", "--site", EXAMPLES / "site.yaml", *model, *image, "-o", config)
    return config


def speedup(config: Path) -> float:
    commands = (NELCRAFT, "lint", config), (launcher_environment() / "bin/nel", "run", "--config", config, "--dry-run")
    pairs = [[seconds(config.parent, *command) for command in commands] for _ in range(ROUNDS + 1)][1:]
    ours, theirs = (statistics.median(times) for times in zip(*pairs, strict=True))
    ratio = statistics.median(dry_run / lint for lint, dry_run in pairs)
    print(f"one config: lint {ours:.2f} s, dry run {theirs:.2f} s, {ratio:.1f} times as fast")
    return ratio


def growth(config: Path) -> float:
    copies = [config.with_name(f"copy{number}.yaml") for number in range(max(FILE_COUNTS))]
    for number, copy in enumerate(copies):
        # Each copy gets scripts of its own, so that none is checked from a cache.
        copy.write_text(
            config.read_text().replace("setup failed", f"setup {number} failed").replace("acme", f"m{number}")
        )
    few, middle, many = (seconds(config.parent, NELCRAFT, "lint", *copies[:count]) for count in FILE_COUNTS)
    ratio = (many - middle) / (middle - few)
    print(f"{FILE_COUNTS} files: {few:.1f} s, {middle:.1f} s, {many:.1f} s; second step / first step = {ratio:.2f}")
    return ratio


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        config = generated_config(Path(scratch))
        results = speedup(config) >= LEAST_SPEEDUP, growth(config) <= MOST_GROWTH
    print(f"load average {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores")
    sys.exit(0 if all(results) else 1)
