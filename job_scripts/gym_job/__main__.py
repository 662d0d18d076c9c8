"""Usage: python -m gym_job CHAT_COMPLETIONS_URL"""

import gc
import json
import os
import signal
import sys
import traceback

# Importing Gym makes millions of objects and no garbage, so collecting meanwhile only costs time.
gc.disable()

import job_manifest  # noqa: E402
from gym_job import JobError, collect, plan, resume, wiring  # noqa: E402
from job_manifest import CONFIG, MANIFEST, PARAMS  # noqa: E402


def main(url: str) -> None:
    # The servers are forks of this process. Frozen objects stay shared, and no collection scans them.
    gc.freeze()
    gc.enable()
    section, limit = CONFIG["gym"], PARAMS.get("limit_samples")
    if limit is not None and (limit < 1 or limit != int(limit)):
        raise JobError("limit_samples must be a whole number of tasks, 1 or more")
    # Everything is planned first, so that a mistake in the last benchmark shows before the first is paid for.
    entries = [entry for entry in section["benchmarks"] if entry["name"] not in os.environ.get("JOB_SKIP", "").split()]
    benchmarks = [wiring.wire(entry, section, url) for entry in entries]
    plans = [plan.draw_up(benchmark, section["seed"], limit and int(limit)) for benchmark in benchmarks]
    manifest = job_manifest.describe(section, [planned.record for planned in plans])
    is_resumed = MANIFEST.exists() and any(planned.has_rows for planned in plans)
    if is_resumed and (changed := resume.changed_settings(json.loads(MANIFEST.read_text()), manifest)):
        raise JobError(f"this folder holds rollouts made with other settings ({', '.join(changed)}); use a new one")
    job_manifest.write(manifest)
    for planned in plans:
        planned.adopt()
    failed = []
    for benchmark, planned in zip(benchmarks, plans, strict=True):
        try:
            collect.run(benchmark, planned, benchmark.entry.get("concurrency") or section["concurrency"])
        except JobError as error:
            print(f"Benchmark {benchmark.name} failed: {error}", file=sys.stderr)
            failed.append(benchmark.name)
    if failed:
        sys.exit(f"EVAL FAILED: {', '.join(failed)} did not finish. Finished rollouts are kept for a resume.")


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    try:
        main(sys.argv[1])
    except JobError as error:
        sys.exit(f"Job setup failed: {error}")
    except Exception as error:
        traceback.print_exc()
        sys.exit(f"Job setup failed: {type(error).__name__}: {error}")
