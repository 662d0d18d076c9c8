"""Finding and resuming jobs on the real Slurm. The batch scripts are made up, in the launcher's layout."""

import sys

import pytest

from tests.support.cluster import wait_until

pytestmark = pytest.mark.live

SCRIPT = """#!/bin/bash
#SBATCH --time 00:05:00
#SBATCH --account research
#SBATCH --partition batch
#SBATCH --output {job}/logs/slurm-%A.log
TASK_DIR="{job}"
_max_walltime="120:00:00"
echo "$_max_walltime" >"$TASK_DIR/most"
echo $SLURM_JOB_ID >>"$TASK_DIR/.slurm_job_id.list"
source "$TASK_DIR/.secrets.env"
echo "$SLURM_JOB_PARTITION $JUDGE_API_KEY_a3f1_NEMO_GYM_0 $MODE_a3f1_NEMO_GYM_0" >>"$TASK_DIR/seen"
sleep 600
"""
CONFIG = """
defaults: [{execution: slurm/default}, {deployment: none}, _self_]
execution: {hostname: login, account: research, partition: cpu, walltime: "00:10:00", output_dir: /unused}
evaluation:
  env_vars: {JUDGE_API_KEY: "host:NEW_KEY", MODE: "lit:new"}
  tasks: [{name: nemo_gym}]
"""
PRELUDE = """
import os, sys
from pathlib import Path
from nelcraft.config.launcher import load_config
from nelcraft.launcher.resubmit import *
login, runs = Login("root", "login"), sys.argv[1]
"""


def write_job(runs, invocation):
    job = runs / f"20250101_000000-{invocation}" / "nemo_gym.0"
    (job / "logs").mkdir(parents=True)
    (job / "run.sub").write_text(SCRIPT.format(job=job))
    (job / ".secrets.env").write_text(
        'export JUDGE_API_KEY_a3f1_NEMO_GYM_0="old"\nexport MODE_a3f1_NEMO_GYM_0="kept"\n'
    )
    return job


def test_a_lost_job_is_found_and_resumed_once_with_the_present_settings(cluster):
    runs = cluster.root / "runs"
    submitted, unsubmitted = write_job(runs, "a" * 16), write_job(runs, "b" * 16)
    (cluster.root / "config.yaml").write_text(CONFIG)

    def python(code):
        return cluster.output(sys.executable, "-c", PRELUDE + code, runs, env={"NEW_KEY": 'a $new "key"'}).split()

    def starts():
        return (submitted / "seen").read_text().splitlines() if (submitted / "seen").exists() else []

    first = cluster.output("sbatch", "--parsable", submitted / "run.sub").strip()
    assert python("for each in job_folders(login, runs): print(adopt(login, runs, [each]))") == ["a" * 16, "None"]
    assert not (unsubmitted / "run.sub").exists()

    wait_until(starts)
    cluster.output("scancel", first)
    wait_until(lambda: not cluster.queue())
    times = {"walltime": "00:07:00", "max_walltime": "00:00:01"}
    python(f"for _ in 'ab': resume('a' * 16, load_config(Path('config.yaml'), os.environ), os.environ, times={times})")
    wait_until(lambda: len(starts()) == 2)
    assert (starts(), len(cluster.queue())) == (["batch old kept", 'cpu a $new "key" kept'], 1)
    assert (cluster.output("squeue", "--noheader", "--format=%l"), (submitted / "most").read_text()) == (
        "7:00\n",
        "00:00:01\n",
    )
    assert (submitted / ".secrets.env").stat().st_mode & 0o077 == 0
