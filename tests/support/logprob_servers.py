"""Stand-ins for the log-probability routes of vLLM 0.26.0 and SGLang 1.0.1, written from their source.

The model behind them has one token for each byte, and its next-token probabilities depend on the last token alone.
"""

import contextlib
import functools
import itertools
import json
import math
import random
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

VOCABULARY, BEGIN = 257, 256


@functools.cache
def log_probabilities(previous, noise):
    shape, disturbance = random.Random(previous), random.Random(-1 - previous)
    logits = [shape.gauss(0, 4) + disturbance.gauss(0, noise) for _ in range(VOCABULARY)]
    total = math.log(sum(map(math.exp, logits)))
    return dict(sorted(enumerate(logit - total for logit in logits), key=lambda entry: -entry[1]))


@dataclass
class StandIn:
    owned_by: str = "vllm"
    # The standard deviation of what is added to each logit.
    noise: float = 0.0
    models: tuple[str, ...] = ("acme",)
    max_logprobs: int = 20
    key: str | None = None
    ignores_request: bool = False
    gives_nan: bool = False
    # What is added to each log-probability, as in a logits mode.
    shift: float = 0.0
    adds_begin: bool = True
    prompts: list = field(default_factory=list)

    def answer(self, path, body):
        routes = {"/v1/models": self._models, "/tokenize": self._tokenize}
        routes |= {"/generate": self._generate} if self.owned_by == "sglang" else {"/v1/completions": self._complete}
        return routes[path](body) if path in routes else (404, {"detail": "Not Found"})

    def _models(self, _):
        return 200, {"data": [{"id": name, "object": "model", "owned_by": self.owned_by} for name in self.models]}

    def _tokenize(self, body):
        tokens = [BEGIN] * (self.adds_begin and body.get("add_special_tokens", True)) + list(body["prompt"].encode())
        return 200, {"tokens": tokens, "count": len(tokens), "max_model_len": 4096}

    def _ranked(self, previous):
        listed = log_probabilities(previous, self.noise)
        return [(token, None if self.gives_nan else value + self.shift) for token, value in listed.items()]

    def _complete(self, body):
        if body["model"] not in self.models:
            return 404, {"error": {"message": "no such model"}}
        top, prompt = body["prompt_logprobs"], body["prompt"]
        if top > self.max_logprobs:
            return 400, {"error": {"message": "too many prompt logprobs", "param": "prompt_logprobs"}}
        self.prompts.append(prompt)
        if self.gives_nan:
            return 400, {"error": {"message": "Out of range float values are not JSON compliant: nan", "code": 400}}
        positions = [None, *(self._position(previous, actual, top) for previous, actual in itertools.pairwise(prompt))]
        return 200, {"choices": [{"text": "?", "prompt_logprobs": None if self.ignores_request else positions}]}

    def _position(self, previous, actual, top):
        listed = log_probabilities(previous, self.noise)
        ranks = dict(zip(listed, range(1, top + 1), strict=False))
        ranks.setdefault(actual, [*listed].index(actual) + 1)
        return {
            str(token): {"logprob": listed[token] + self.shift, "rank": rank, "decoded_token": "?"}
            for token, rank in ranks.items()
        }

    def _generate(self, body):
        prompt, top = body["input_ids"], body["top_logprobs_num"]
        self.prompts.append(prompt)
        info = {"prompt_tokens": len(prompt)}
        if body["return_logprob"] and body.get("logprob_start_len", -1) == 0 and not self.ignores_request:
            listed = [[[value, token, None] for token, value in self._ranked(last)[:top]] for last in prompt[:-1]]
            own = [[dict(self._ranked(last))[token], token, None] for last, token in itertools.pairwise(prompt)]
            info |= {"input_top_logprobs": [None, *listed], "input_token_logprobs": [[None, prompt[0], None], *own]}
        return 200, {"text": "?", "meta_info": info}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        stand_in = self.server.stand_in
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"] or 0)) or "null")
        allowed = stand_in.key is None or self.headers["Authorization"] == f"Bearer {stand_in.key}"
        status, reply = stand_in.answer(self.path, body) if allowed else (401, {"error": "Unauthorized"})
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    do_GET = do_POST

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def serving(stand_in):
    """Its URL, up to and including /v1."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.stand_in = stand_in
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1"
        finally:
            server.shutdown()
