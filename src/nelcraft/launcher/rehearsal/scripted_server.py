"""The scripted policy and judge behind OpenAI-compatible routes on loopback.

Usage: python -m nelcraft.launcher.rehearsal.scripted_server --port P --model NAME --level L --log FILE
    [--verdicts FILE] [-- COMMAND...]

The judge is at /judge/v1 and the policy at /v1. Each insists on the key in SCRIPTED_JUDGE_KEY or SCRIPTED_POLICY_KEY
where that is set.
It plays GDPVal, or with --verdicts the benchmarks of a Gym job whose artifacts folder holds the log.
With a command, the server lasts as long as the command and exits with its status.
"""

import argparse
import json
import os
import subprocess
import sys
import threading
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, Protocol

from nelcraft.launcher.rehearsal.gdpval_script import ScriptedWork
from nelcraft.launcher.rehearsal.gym_script import ScriptedAnswers


class Script(Protocol):
    """Gives the reply to a request, and what the log should say about it."""

    def policy(self, request: dict[str, Any]) -> dict[str, Any]: ...
    def judge(self, request: dict[str, Any]) -> dict[str, Any]: ...
    def notes(self, request: dict[str, Any]) -> dict[str, Any]: ...


class ScriptedServer(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, port: int, model: str, script: Script, log: Path) -> None:
        super().__init__(("127.0.0.1", port), Handler)
        self.model, self.script, self.log = model, script, log


class Handler(BaseHTTPRequestHandler):
    server: ScriptedServer

    def do_GET(self) -> None:
        self.send(HTTPStatus.OK, {"object": "list", "data": [{"id": self.server.model, "object": "model"}]})

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        role = "judge" if self.path.startswith("/judge/") else "policy"
        key = os.environ.get(f"SCRIPTED_{role.upper()}_KEY")
        if key and self.headers["Authorization"] != f"Bearer {key}":
            self.send(HTTPStatus.UNAUTHORIZED, {"error": {"message": "Wrong key.", "code": "invalid_api_key"}})
        elif self.path.endswith("/v1/completions"):
            self.send(HTTPStatus.NOT_FOUND, {"error": {"message": "A scripted model has no speed to measure."}})
        elif role == "policy" and request["model"] != self.server.model:
            self.send(HTTPStatus.NOT_FOUND, {"error": {"message": f"No model named {request['model']}."}})
        else:
            self.record(role, request)
            self.complete(role, request)

    def record(self, role: str, request: dict[str, Any]) -> None:
        settings = {name: value for name, value in request.items() if name not in ("messages", "tools")}
        entry = {"role": role, **self.server.script.notes(request), **settings}
        with self.server.log.open("a") as log:
            log.write(json.dumps(entry) + "\n")

    def complete(self, role: str, request: dict[str, Any]) -> None:
        message = self.server.script.judge(request) if role == "judge" else self.server.script.policy(request)
        choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if "tool_calls" in message else "stop"}
        usage = {"prompt_tokens": 100, "completion_tokens": 20, "total_tokens": 120}
        completion = {"id": "scripted", "object": "chat.completion", "created": 0, "model": request["model"]}
        self.send(HTTPStatus.OK, completion | {"choices": [choice], "usage": usage})

    def send(self, status: HTTPStatus, body: dict[str, Any]) -> None:
        encoded = json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(encoded)))
        self.end_headers()
        self.wfile.write(encoded)

    def log_message(self, format: str, *args: object) -> None:
        """Requests would clutter the job's log."""


def _script(options: argparse.Namespace) -> Script:
    if options.verdicts:
        return ScriptedAnswers(options.log.parent, options.level, json.loads(options.verdicts.read_text()))
    return ScriptedWork(options.level)


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--port", type=int, required=True)
    parser.add_argument("--model", required=True)
    parser.add_argument("--level", type=float, required=True)
    parser.add_argument("--log", type=Path, required=True)
    parser.add_argument("--verdicts", type=Path)
    parser.add_argument("command", nargs="*")
    options = parser.parse_args()
    server = ScriptedServer(options.port, options.model, _script(options), options.log)
    if not options.command:
        server.serve_forever()
    threading.Thread(target=server.serve_forever, daemon=True).start()
    # The job must get its keys and its imports by its own means.
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("SCRIPTED_", "PYTHONPATH"))}
    sys.exit(subprocess.run(options.command, env=inherited).returncode)


if __name__ == "__main__":
    main()
