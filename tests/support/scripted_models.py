"""Scripted models on loopback for the runner, which answer the questions of quiz_models.py unless a test steps in.

As a program it stands in for `vllm serve FOLDER`: the model is whatever `loses-N` its weights end with.
"""

import contextlib
import json
import os
import re
import sys
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

from tests.support.logprob_servers import StandIn
from tests.support.quiz_models import is_right


def error(status, message, **headers):
    return status, {"error": {"message": message}}, {name.replace("_", "-"): value for name, value in headers.items()}


class Models(ThreadingHTTPServer):
    """Model NAME is at `url(NAME)`, and by its name at /v1.

    `step_in(asked)` may give a text, a message, an `error(...)`, or None for the usual answer."""

    request_queue_size = 256

    def __init__(self, port=0):
        super().__init__(("127.0.0.1", port), _Handler)
        self.asked, self.tries, self.lock = [], Counter(), threading.Lock()
        self.step_in = self.refuse = lambda asked: None
        # What the replies and the list of models say, by the name in the URL.
        self.names, self.listed = {}, {}
        # What answers drift's requests, also by that name.
        self.scorers = {}
        # The model of each request that measured its speed.
        self.streamed = []
        self.host = f"127.0.0.1:{self.server_port}"
        self.closing = threading.Event()

    def url(self, name):
        return f"http://{self.host}/{name}/v1"

    def questions(self, model):
        return [asked.number for asked in self.asked if asked.model == model]

    def handle_error(self, *_):
        """A job that is stopped drops its connections."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True
    # A reply's head and body leave together, so that the client wakes once.
    wbufsize = -1

    def do_GET(self):
        model = self.path.split("/")[1]
        if model == "version":
            return self.send(200, {"version": os.environ.get("VLLM_VERSION", "0.1")})
        entry = {"id": self.server.names.get(model, model)} | self.server.listed.get(model, {})
        return self.send(200, {"data": [{"id": name} for name in self.server.names] if model == "v1" else [entry]})

    def do_POST(self):
        server, model = self.server, self.path.split("/")[1]
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        model = body["model"] if model in ("v1", "tokenize") else model
        if body.get("stream"):
            server.streamed.append(model)
            return self.stream(body["max_tokens"])
        if "messages" not in body:
            refusal = server.refuse(SimpleNamespace(model=model, body=body, key=self.headers["Authorization"]))
            return self.send(*refusal or server.scorers[model].answer(self.path.removeprefix(f"/{model}"), body))
        found = re.search(r"(Pick|What) (?:what )?follows (\d+)\?", json.dumps(body["messages"]))
        asked = SimpleNamespace(
            model=model, body=body, key=self.headers["Authorization"], number=found and int(found[2])
        )
        said = server.refuse(asked)
        if found and not said:
            with server.lock:
                server.tries[model, asked.number] += 1
                asked.tries = server.tries[model, asked.number]
                server.asked.append(asked)
            said = server.step_in(asked)
        if isinstance(said, tuple):
            return self.send(*said)
        name = server.names.get(model, model)
        if said is None and found:
            is_solved = is_right(name, asked.number)
            said = str(asked.number + is_solved) if found[1] == "What" else f"\\boxed{{{'BA'[is_solved]}}}"
        choice = {"finish_reason": "stop", "message": {"role": "assistant", "content": "OK" if said is None else said}}
        choice["message"] |= said if isinstance(said, dict) else {}
        usage = {"prompt_tokens": 9, "completion_tokens": 3}
        return self.send(200, {"model": name, "choices": [choice], "usage": usage})

    def stream(self, tokens):
        self.send_response(200)
        self.send_header("Connection", "close")
        self.end_headers()
        for event in [{"choices": [{"text": "1"}]}] * tokens + [{"usage": {"completion_tokens": tokens}}]:
            self.wfile.write(f"data: {json.dumps(event)}\n\n".encode())
            self.wfile.flush()
            self.server.closing.wait(0.002)

    def send(self, status, content, headers=()):
        body = json.dumps(content).encode()
        self.send_response(status)
        for name, value in {**dict(headers), "Content-Length": len(body)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def serving(port=0):
    with Models(port) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.closing.set()
            server.shutdown()


def _serve_as_vllm():
    """Notes each start, with its arguments and key, and each question, in the file that $VLLM_LOG names."""
    if "--help=all" in sys.argv:
        print("--max-model-len --max-logprobs --trust-remote-code", os.environ.get("VLLM_FLAGS", ""))
        return
    server, key = Models(int(sys.argv[sys.argv.index("--port") + 1])), os.environ["VLLM_API_KEY"]
    name = sys.argv[sys.argv.index("--served-model-name") + 1]
    weights = re.search(rb"loses-(\d+)$", Path(sys.argv[2], "model.safetensors").read_bytes())
    server.names[name] = weights[0].decode()
    server.scorers[name] = StandIn(noise=int(weights[1]) / 10, models=(name,))

    def log(**entry):
        with Path(os.environ["VLLM_LOG"]).open("a") as file:
            print(json.dumps(entry | {"model": Path(sys.argv[2]).name}), file=file)

    log(arguments=sys.argv, key=key)
    server.refuse = lambda asked: None if asked.key == f"Bearer {key}" else error(401, "wrong key")
    server.step_in = lambda asked: log(number=asked.number)
    server.serve_forever()


if __name__ == "__main__":
    _serve_as_vllm()
