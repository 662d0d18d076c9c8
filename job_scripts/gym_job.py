"""Turns the config into a job for nelcraft's runner, and runs it. Usage: python -m gym_job CHAT_COMPLETIONS_URL"""

import os
import sys
from pathlib import Path

import msgspec

import job_manifest
from job_manifest import CONFIG, ENDPOINT, PARAMS

SECTION, LIMIT = CONFIG["gym"], PARAMS.get("limit_samples")
RUNNER = Path(os.environ["JOB_TASKS"], SECTION["runner"])
if not RUNNER.is_file():
    sys.exit(f"Job setup failed: {RUNNER} is missing; `nelcraft upload CONFIG` copies it to the cluster")
if LIMIT is not None and (LIMIT < 1 or int(LIMIT) != LIMIT):
    sys.exit("Job setup failed: limit_samples must be a whole number of tasks, 1 or more")
sys.path.insert(0, str(RUNNER))

from nelcraft.runner.__main__ import main  # noqa: E402
from nelcraft.runner.endpoint import refused_fields  # noqa: E402
from nelcraft.runner.job import Job  # noqa: E402

entries = [entry for entry in SECTION["benchmarks"] if entry["name"] not in os.environ.get("JOB_SKIP", "").split()]
data = SECTION | job_manifest.describe(SECTION, entries) | {"limit": LIMIT and int(LIMIT)}
for role in ("judge", "user"):
    if SECTION.get(f"{role}_url") and SECTION.get(f"{role}_model"):
        data[role] = {"url": SECTION[f"{role}_url"].rstrip("/"), "models": [SECTION[f"{role}_model"]]}
deployment = CONFIG["deployment"]
data["server_setup"] = " ".join(str(deployment.get(key)) for key in ("pre_cmd", "command", "env_vars"))
job, url, variable = msgspec.convert(data, Job), sys.argv[1], ENDPOINT.get("api_key_name") or "POLICY_API_KEY"
if job.server is None and "left_out" not in SECTION:
    job = msgspec.structs.replace(job, left_out=tuple(refused_fields(job, url, os.environ.get(variable))))
main(job, url, key_variable=variable, versions=data["versions"])
