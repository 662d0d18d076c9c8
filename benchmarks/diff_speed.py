"""Time `nelcraft diff` on a made-up checkpoint of 4 GB and its NVFP4 export, beside `sha256sum` of the same files.

Usage: python -m benchmarks.diff_speed. It needs 6 GB of disk, and exits with 1 on a missed target.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

from nelcraft.checkpoints.export_check import Served, check_export
from nelcraft.checkpoints.model_files import parse_source
from nelcraft.checkpoints.tensors import read_tensors
from tests.support import exports
from tests.support.command import PROGRAM

BLOCKS, SHAPE, FORM = 60, (8192, 4096), "NVFP4"
MOST_TIMES_THE_HASH, MOST_MEGABYTES, MOST_SHARE_READ = 3, 500, 0.01


def write_models(baseline, candidate):
    weight = np.random.default_rng(0).standard_normal(SHAPE, np.float32).astype(exports.BF16)
    stored = {baseline: {".weight": weight}, candidate: exports.quantized({"_proj.weight": weight}, FORM)}
    for folder, form in ((baseline, None), (candidate, FORM)):
        (exports.export(folder, form, config={"num_hidden_layers": BLOCKS}) / "model.safetensors").unlink()
        for block in range(BLOCKS):
            layer = f"model.layers.{block}.mlp.up_proj"
            tensors = {f"{layer}.{name.rpartition('.')[2]}": values for name, values in stored[folder].items()}
            exports.save(tensors, folder / f"model-{block}.safetensors")


def cost_of(*command):
    """CPU seconds, wall seconds and megabytes. A small process starts it, since a child inherits the peak memory."""
    began = time.monotonic()
    measure = "import os, sys; _, status, use = os.wait4(os.spawnvp(os.P_NOWAIT, sys.argv[1], sys.argv[1:]), 0); "
    measure += "print(use.ru_utime + use.ru_stime, use.ru_maxrss / 1024); sys.exit(bool(status))"
    printed = subprocess.run([sys.executable, "-c", measure, *command], capture_output=True, text=True, check=True)
    cpu, megabytes = map(float, printed.stdout.splitlines()[-1].split())
    return cpu, time.monotonic() - began, megabytes


def main():
    with tempfile.TemporaryDirectory() as folder:
        baseline, candidate = Path(folder, "bf16"), Path(folder, "nvfp4")
        write_models(baseline, candidate)
        os.sync()
        files = list(Path(folder).glob("*/*.safetensors"))
        size = sum(file.stat().st_size for file in files)
        hashing, ours = cost_of("sha256sum", *files), cost_of(PROGRAM, "diff", baseline, candidate)

        before = psutil.Process().io_counters().read_chars
        assert not check_export(
            "nvfp4", *(Served(parse_source(each), "vllm") for each in (candidate, baseline))
        ).problems
        read = psutil.Process().io_counters().read_chars - before
        scales = sum(tensor.size for tensor in read_tensors(candidate).values() if "scale" in tensor.name)
    for name, cost in (("sha256sum", hashing), ("nelcraft diff", ours)):
        print(f"{name:<14} {size / 1e9:.1f} GB: {cost[0]:5.1f} CPU s, {cost[1]:5.1f} s, {cost[2]:4.0f} MB")
    share = (read - scales) / size
    targets = {
        f"CPU time against sha256sum: {ours[0] / hashing[0]:.2f}": ours[0] <= MOST_TIMES_THE_HASH * hashing[0],
        f"memory: {ours[2]:.0f} MB": ours[2] <= MOST_MEGABYTES,
        f"read before a study, besides scales: {share:.3%}": share < MOST_SHARE_READ,
    }
    for text, is_met in targets.items():
        print(f"{'met   ' if is_met else 'MISSED'} {text}")
    return not all(targets.values())


if __name__ == "__main__":
    sys.exit(main())
