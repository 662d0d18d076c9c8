"""Has a real server score a few texts, as lm-eval's tasks need it, and write one. `scored` gives plain data."""

import asyncio

from nelcraft.runner.client import new_session
from nelcraft.runner.endpoint import Endpoint, Pace
from nelcraft.runner.lm_eval.likelihoods import Scorer, as_chat

QUESTION = "Question: Is the sea salty?\nA. Yes\nB. No\nAnswer:"
BEGUN = [{"role": "user", "content": "Count to five."}, {"role": "assistant", "content": "One, two,"}]
DOCUMENTS = {
    "letters": [{"prompt": QUESTION, "continuation": text} for text in (" A", " B")],
    # The llama's first token is only part of a character.
    "words": [{"prompt": "It is a ", "continuation": text} for text in ("red door", "red \N{LLAMA}")],
    "chat": [{"prompt": BEGUN[:1], "continuation": "One"}, {"prompt": BEGUN, "continuation": " three"}],
    # With a context of 8 tokens it takes two windows.
    "rolling": [{"prompt": "The keeper lit the lamp at dusk, as always."}],
}
# Of SmolLM2-135M-Instruct in float32, from transformers.
EXPECTED = {"letters": [-3.75, -4.22], "words": [-17.56, -27.54], "chat": [-4.4, -0.04], "rolling": [-70.26]}


def scored(url, name, key):
    async def ask_all():
        async with new_session() as session:
            endpoint, scorer = Endpoint(session, f"{url}/v1/chat/completions", name, key, Pace()), Scorer(8, {})
            found = {kind: await scorer.attempt(kind, requests, endpoint) for kind, requests in DOCUMENTS.items()}
            greedy = {"temperature": 0, "max_tokens": 6, "stop": [" five"]}
            written = [await endpoint.ask("", each | greedy) for each in ({"prompt": "One, two,"}, as_chat(BEGUN))]
        return {kind: [value for value, _ in each.likelihoods] for kind, each in found.items()}, [
            each.text for each in written
        ]

    return asyncio.run(ask_all())
