"""A model that answers "What is A plus B?". It is called as `vllm serve` is, and logs each request that it answers.

It gets a sum wrong when A's last digit is below the digit at the end of its name: "acme-3" loses 30 points.
These files in the folder that $CONTROLS names turn faults on:
  slow    it answers as many requests as the file says, and keeps the others waiting
  refuse  it answers 400 to the tasks whose A is the number in the file
"""

import argparse
import itertools
import json
import os
import re
import time
from contextlib import suppress
from http import HTTPStatus
from pathlib import Path

from nelcraft.launcher.rehearsal.scripted_server import Handler, ScriptedServer
from tests.support.lm_eval_tasks import Writer

CONTROLS = Path(os.environ["CONTROLS"])
arrivals = itertools.count()


def control(name):
    with suppress(FileNotFoundError, ValueError):
        return int((CONTROLS / name).read_text())


def weakness(name):
    return int(name[-1]) if name[-1].isdigit() else 0


def terms(request):
    found = re.search(r"What is (\d+) plus (\d+)", json.dumps(request["messages"]))
    return tuple(map(int, found.groups())) if found else (None, None)


class Adding:
    def policy(self, request):
        first, second = terms(request)
        if first is None:
            return {"role": "assistant", "content": "Hello."}
        return {
            "role": "assistant",
            "content": f"\\boxed{{{first + second + (first % 10 < weakness(request['model']))}}}",
        }

    def notes(self, request):
        return {"task": terms(request), "prompt": request["messages"][-1]["content"]}


class FaultyHandler(Handler):
    def do_POST(self):
        if self.path.endswith("/chat/completions"):
            return super().do_POST()
        # The other routes are for lm-eval's tasks.
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        name = options.served_model_name
        return self.send(
            *Writer(models=(name,), loses=10 * weakness(name), noise=weakness(name)).answer(self.path, body)
        )

    def record(self, role, request):
        """Logged in `complete`, once it is certain that the request is answered."""

    def complete(self, role, request):
        first = terms(request)[0]
        if first is not None and first == control("refuse"):
            return self.send(HTTPStatus.BAD_REQUEST, {"error": {"message": "This request is refused."}})
        number = next(arrivals)
        if control("slow") is not None and number >= control("slow"):
            # The job is about to be ended, and this request with it.
            time.sleep(3600)
        super().record(role, request)
        return super().complete(role, request)


parser = argparse.ArgumentParser()
parser.add_argument("--port", type=int)
parser.add_argument("--served-model-name", default="")
options, _ = parser.parse_known_args()
server = ScriptedServer(options.port, options.served_model_name, Adding(), CONTROLS / "requests.jsonl")
server.RequestHandlerClass = FaultyHandler
server.serve_forever()
