"""Run by test_here.py on loopback: interrupt `launch --here` in its last stage, then let the same command finish.

Usage: interrupt_and_resume.py REQUESTS_LOG JUDGE_CALLS COMMAND...
"""

import signal
import subprocess
import sys
import time
from pathlib import Path

log, judge_calls, *command = sys.argv[1:]
with subprocess.Popen(command) as first:
    while not Path(log).exists() or Path(log).read_text().count('"role": "judge"') < int(judge_calls):
        assert first.poll() is None, "the run ended before it could be interrupted"
        time.sleep(0.05)
    first.send_signal(signal.SIGINT)
assert first.returncode == 130
with Path(log).open("a") as requests:
    requests.write('{"role": "interrupt"}\n')
Path("finished-before").write_text(" ".join(str(file) for file in Path("runs").rglob("finish_params.json")))
sys.exit(subprocess.run(command).returncode)
