#!/usr/bin/env bash
# Unpacks job_files.
JOB_FILES=$(mktemp -d)
export JOB_FILES JOB_CONFIG="$PWD/config_ef.yaml" PYTHONPATH="$JOB_FILES"
python - <<'PYTHON' || fail "could not unpack job_files"
import os, pathlib, yaml
config = yaml.load(open(os.environ["JOB_CONFIG"]), yaml.CSafeLoader)["metadata"]["launcher_resolved_config"]
for name, text in config["job_files"].items():
    path = pathlib.Path(os.environ["JOB_FILES"], name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")
PYTHON
# Without this file in its home folder, Ray asks cloud metadata addresses where it runs.
export HOME="$JOB_FILES" RAY_USAGE_STATS_ENABLED=0 HF_HUB_DISABLE_TELEMETRY=1
echo 'min_workers: 0' >"$HOME/ray_bootstrap_config.yaml"
