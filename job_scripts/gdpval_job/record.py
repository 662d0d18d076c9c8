"""Writes GDPVal's manifest. Given the prepared tasks, it also counts them, and shuffles them if there is a seed."""

import os
import sys
from pathlib import Path

import job_manifest
from job_manifest import CONFIG, PARAMS, Json


def main(tasks_file: str | None = None) -> None:
    section, limit = CONFIG["gdpval"], PARAMS.get("limit_samples")
    if len(section["judge_models"]) not in (1, 3):
        sys.exit("Job setup failed: judge_models takes one name or three")
    if limit is not None and limit < 1:
        sys.exit("Job setup failed: limit_samples is a number of tasks, 1 or more")
    judge = {"url": os.environ["JUDGE_BASE_URL"], "models": section["judge_models"]}
    own_tasks = bool(os.environ.get("GDPVAL_TASKS_FILE"))
    settings = {key: section[key] for key in ("mode", "judge_only", "references", "judge_media", "max_turns")}
    settings["head_to_head"] = list(section["references"]) == ["baseline"]
    benchmark: Json = {"name": "gdpval", "rollouts": "evaluator_rollouts.jsonl", "repeats": 1, "own_tasks": own_tasks}
    if tasks_file:
        tasks = Path(tasks_file).read_bytes().splitlines(keepends=True)
        benchmark |= job_manifest.ordered(tasks, section["seed"])
        Path(tasks_file).write_bytes(b"".join(tasks[task] for task in benchmark["order"]))
    manifest = job_manifest.describe(section, [benchmark | {"judge": judge, "settings": settings}])
    # A job that only grades does not know how the deliverables were made.
    job_manifest.write(manifest | ({"sampling": {}, "context_tokens": None} if section["judge_only"] else {}))


if __name__ == "__main__":
    main(*sys.argv[1:])
