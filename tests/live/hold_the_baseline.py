"""Run by test_study_pacing.py on loopback: a study whose baseline stalls until its candidate has come to rest.

Usage: hold_the_baseline.py PROGRAM TASKS. It prints how many answers the candidate had then, and in the end.
"""

import subprocess
import sys
import time
from pathlib import Path

from tests.support import quiz_models

PORT, BASELINE, CANDIDATE = 8932, "loses-0", "loses-2"
program, tasks = sys.argv[1:]


def answers():
    return sum(model == CANDIDATE for model, _ in quiz_models.answers(Path()).elements())


quiz_models.write_questions(Path("quiz.csv"), int(tasks))
(hold := Path(f"hold-{BASELINE}")).write_text("10")
# The PID namespace ends the server.
subprocess.Popen([sys.executable, quiz_models.__file__, str(PORT), "."])
while not Path("answers.log").exists():
    time.sleep(0.05)
url = f"http://127.0.0.1:{PORT}/v1"
new = ["new", "study", "--here", "--tasks=quiz.csv", f"--baseline={BASELINE}={url}", f"--candidate={CANDIDATE}={url}"]
options = ["--margin=0.05", "--temperature=0", "--reasoning-parser=none", "--concurrency=1", "--no-drift"]
subprocess.run([program, *new, *options], stdout=sys.stderr, check=True)
with subprocess.Popen([program, "launch", "study.yaml"], stdout=sys.stderr) as launch:
    earlier = 0
    while launch.poll() is None and (not (at_rest := answers()) or at_rest != earlier):
        earlier = at_rest
        time.sleep(3)
    hold.unlink()
print(at_rest, answers())
sys.exit(launch.returncode)
