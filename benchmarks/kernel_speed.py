"""llama-server's CPU time for one of the demo's tasks, with conda-forge's kernels and with those built here.

Usage: python -m benchmarks.kernel_speed [TASKS]. It exits with 1 if the smallest model is not the fastest.
"""

import os
import sys
import tempfile
from pathlib import Path
from unittest.mock import patch

import psutil

from nelcraft.catalog.engines import ENGINES
from nelcraft.machine import toolchain
from nelcraft.runner.client import send
from nelcraft.serving.local_server import serving_model
from tests.support.real_models import HEAVY, LIGHT, MAX_OUTPUT_TOKENS, ONE_THREAD, ORIGINAL, WORDS, gguf_file, messages

MODELS = (ORIGINAL, LIGHT, HEAVY)


def server_seconds():
    return sum(sum(process.cpu_times()[:2]) for process in psutil.Process().children(recursive=True))


def seconds_for_a_task(programs, precision, tasks):
    flags = [*ONE_THREAD, "--ctx-size", "512", "--offline"]
    with (
        tempfile.TemporaryDirectory() as folder,
        patch.dict(os.environ, PATH=f"{programs}{os.pathsep}{os.environ['PATH']}"),
        serving_model(ENGINES["llama.cpp"], str(gguf_file(precision)), Path(folder, "server.log"), flags) as server,
    ):
        spent = []
        for word in WORDS[: tasks + 1]:
            request = {"messages": messages(word), "max_tokens": MAX_OUTPUT_TOKENS, "temperature": 0}
            assert send(f"{server.url}/v1/chat/completions", request, server.key, 600).status == 200
            spent.append(server_seconds())
    # The first task also reads the examples that all tasks share.
    return (spent[-1] - spent[0]) / tasks


def main(tasks=20):
    builds = toolchain.generic_llama_cpp(print) / "bin", toolchain.llama_cpp(print)
    native = {}
    for precision in MODELS:
        generic, native[precision] = (seconds_for_a_task(programs, precision, tasks) for programs in builds)
        ratio = generic / native[precision]
        print(f"{precision}: {generic:.3f} s generic, {native[precision]:.3f} s built here, {ratio:.1f} times as fast")
    return min(native, key=native.get) != HEAVY


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
