"""SmolLM2-135M-Instruct as GGUF files, the demo's tasks, and a real llama-server.

The first call for a model downloads or builds it, so make that call before entering a loopback-only namespace.
"""

import tempfile
from contextlib import contextmanager
from pathlib import Path

from msgspec.structs import replace

from examples.demo.models import HEAVY, LIGHT, ORIGINAL, gguf_file
from examples.demo.tasks import MAX_OUTPUT_TOKENS, WORDS, messages, write_tasks
from nelcraft.catalog.engines import ENGINES
from nelcraft.serving.local_server import serving_model

__all__ = ["HEAVY", "LIGHT", "MAX_OUTPUT_TOKENS", "ORIGINAL", "WORDS", "gguf_file", "messages", "write_tasks"]

# Idle threads spin, so on a busy machine several threads are slower than one.
ONE_THREAD = ("--threads", "1")


@contextmanager
def llama_server(precision, *arguments):
    """Its URL, up to /v1. It answers to any model name and needs no key, so call this on loopback."""
    engine = replace(ENGINES["llama.cpp"], key_variable="")
    flags = [*ONE_THREAD, "--ctx-size", "2048", "--offline", *arguments]
    with (
        tempfile.TemporaryDirectory() as folder,
        serving_model(engine, str(gguf_file(precision)), Path(folder, "server.log"), flags) as server,
    ):
        yield f"{server.url}/v1"
