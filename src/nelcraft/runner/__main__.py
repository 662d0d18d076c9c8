"""The runner as a program, in Gym's environment. Usage: python -m nelcraft.runner JOB_FILE CHAT_URL"""

import os
import signal
import sys
import traceback
from pathlib import Path
from typing import Any, cast

import msgspec

from nelcraft.base.errors import NelcraftError
from nelcraft.base.redaction import redact
from nelcraft.runner.job import Job
from nelcraft.runner.run import KEY_VARIABLES, Workplace, run_job
from nelcraft.runner.speed import Timing


def main(job: Job, url: str, key_variable: str = KEY_VARIABLES["policy"], **more: Any) -> None:
    """`more` holds fields of the Workplace."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    artifacts = Path(os.environ["JOB_RESULTS"])
    place = Workplace(
        artifacts=artifacts,
        replies=Path(os.environ.get("JOB_REPLIES") or artifacts / "replies"),
        tasks=Path(os.environ["JOB_TASKS"]),
        url=url,
        keys={role: os.environ.get(name) for role, name in (KEY_VARIABLES | {"policy": key_variable}).items()},
        log=lambda line: print(line, flush=True),
        examples=Path(folder) if (folder := os.environ.get("JOB_EXAMPLES")) else None,
        board=Path(file) if (file := os.environ.get("JOB_SCORES")) else None,
        timing=cast(Timing, os.environ.get("JOB_TIMING", "alone" if job.server else "") or None),
        **more,
    )
    try:
        status = run_job(job, place)
    except NelcraftError as error:
        sys.exit(redact(f"Job setup failed: {error}"))
    except Exception as error:
        sys.exit(redact(f"{traceback.format_exc()}Job setup failed: {type(error).__name__}: {error}"))
    if status.stopped_at is not None:
        # After a success, the launcher would take the run for a whole one, and export it.
        sys.exit("Stopped early: its study's verdict is known, so it has no score; `nelcraft compare STUDY` shows that")
    if status.failure:
        sys.exit("EVAL FAILED: a benchmark did not finish. Its replies are kept for a resume.")
    if not status.finished:
        sys.exit("Stopped early: its share of the study's budget is spent. Its replies are kept for a resume.")


if __name__ == "__main__":
    main(msgspec.json.decode(Path(sys.argv[1]).read_bytes(), type=Job), sys.argv[2], tick_seconds=0.1)
