"""Fetch all that the demo needs, so that it can then run with no network. Usage: python -m examples.demo.downloads"""

from examples.demo.models import HEAVY, LIGHT, MEDIUM, ORIGINAL, gguf_file
from nelcraft.base.progress import Progress, silent
from nelcraft.machine import toolchain


def fetch_all(progress: Progress = silent) -> None:
    toolchain.llama_cpp(progress)
    for precision in (ORIGINAL, LIGHT, MEDIUM, HEAVY):
        gguf_file(precision, progress)


if __name__ == "__main__":
    fetch_all(print)
