"""Run by test_here_gym.py in namespaces of its own: end `launch --here` in several ways, then let it finish.

Prints, as JSON, what was found after each ending.

Usage: kill_and_resume.py NELCRAFT CONFIG
"""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

nelcraft, config = sys.argv[1:]
LAUNCH = [nelcraft, "launch", config, "--here", "--format", "json"]


def rows():
    return [
        line
        for file in Path("runs").glob("*/*/artifacts/*/rollouts.jsonl")
        for line in file.read_text().split("\n")[:-1]
    ]


def processes():
    found = set()
    for stat in Path("/proc").glob("[0-9]*/stat"):
        try:
            name, _, fields = stat.read_text().partition("(")[2].rpartition(") ")
        except OSError:
            continue
        if not fields.startswith("Z"):
            found.add((int(stat.parent.name), name))
    return found


def within(seconds, condition):
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.05)


def ended_by(number):
    before, had = processes(), len(rows())
    with subprocess.Popen(LAUNCH, stderr=subprocess.PIPE, text=True) as launch:
        within(600, lambda: len(rows()) >= had + 2 or launch.poll() is not None)
        running = sorted({name for _, name in processes() - before})
        launch.send_signal(number)
        said = launch.stderr.read()
    # A killed nelcraft cannot wait for the others.
    within(60 if number == signal.SIGKILL else 0, lambda: processes() <= before)
    [folder] = Path("runs").glob("*/nemo_gym.0")
    checked = subprocess.run([nelcraft, "check", folder, "--format", "json"], stdout=subprocess.PIPE).stdout
    return {
        "status": launch.returncode,
        "said": said,
        "running": running,
        "left": sorted(processes() - before),
        "scratch": os.listdir(os.environ["TMPDIR"]),  # noqa: PTH208
        "rows": rows(),
        "state": json.loads(checked)["state"],
    }


def finished():
    done = subprocess.run(LAUNCH, capture_output=True, text=True)
    return {"status": done.returncode, "said": done.stderr, "report": json.loads(done.stdout), "rows": rows()}


# From here on, no process of this namespace may make a user namespace, so bubblewrap could not work.
Path("/proc/sys/user/max_user_namespaces").write_text("0")
print(json.dumps([ended_by(signal.SIGINT), ended_by(signal.SIGKILL), finished()]))
