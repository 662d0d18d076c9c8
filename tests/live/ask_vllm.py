"""Starts vLLM as a study does, asks it what the runner may ask, kills it with a request, and prints what came back.

Usage: ask_vllm.py MODEL LOG FLAG...
"""

import asyncio
import json
import sys
from pathlib import Path

from nelcraft.base.errors import NelcraftError
from nelcraft.catalog.engines import ENGINES
from nelcraft.model.manifest import ServedModel
from nelcraft.runner.client import new_session
from nelcraft.runner.endpoint import Endpoint, Pace, chat_fields, refused_fields
from nelcraft.runner.job import Job
from nelcraft.serving.local_server import serving_model
from tests.live.score_texts import scored

SAMPLING = {"temperature": 1.0, "top_p": 0.95, "max_output_tokens": 16}
JOB = Job(model=ServedModel(name="model"), benchmarks=(), seed=1, sampling=SAMPLING)
# With these it splits a prompt of more than 64 tokens, which its build for CPUs does not survive.
SPLITS_PROMPTS = ("--max-model-len", "256", "--enable-chunked-prefill", "--max-num-batched-tokens", "64")


def ask(server, text="Tell me a story.", key=None, **fields):
    async def once():
        body = chat_fields(JOB.sent()) | {"seed": 1, "messages": [{"role": "user", "content": text}]} | fields
        async with new_session() as session:
            endpoint = Endpoint(session, f"{server.url}/v1/chat/completions", "model", key or server.key, Pace())
            return await endpoint.ask("sample", body, stop_if_unavailable)

    attempt = asyncio.run(once())
    return {"end": attempt.end, "text": attempt.text, "cause": attempt.cause}


def stop_if_unavailable(attempt):
    if attempt.end == "unavailable":
        raise NelcraftError(attempt.cause)


def main(model, log, *flags):
    seen = {}
    try:
        with serving_model(ENGINES["vllm"], model, Path(log), [*flags, *SPLITS_PROMPTS, "--max-num-seqs=4"]) as server:
            seen["refused fields"] = refused_fields(JOB, f"{server.url}/v1/chat/completions", server.key)
            seen["seeds"] = [ask(server, seed=seed) for seed in (1, 1, 2)]
            seen["scored"] = scored(server.url, "model", server.key)
            seen["another key"] = ask(server, key="made-up-key")
            # It has one wording for too many tokens, and another for a text that it does not even tokenize.
            seen["too long"] = [ask(server, "word " * count) for count in (300, 30_000)]
            seen["high limits"] = [ask(server, "Say yes.", max_tokens=limit, temperature=0) for limit in (250, 1000)]
            ask(server, "word " * 100)
    except NelcraftError as error:
        seen["death"] = str(error)
    print(json.dumps(seen))


if __name__ == "__main__":
    main(*sys.argv[1:])
