"""The scripted policy and judge behind OpenAI-compatible routes on loopback.

Usage: python -m nelcraft.execute.rehearsal.scripted_server --port P --model NAME --level L --log FILE [-- COMMAND...]

The judge is at /judge/v1 and the policy at /v1. Each insists on the key in SCRIPTED_JUDGE_KEY or SCRIPTED_POLICY_KEY
where that is set. With a command, the server lasts as long as the command and exits with its status.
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
from typing import Any

from nelcraft.execute.rehearsal import scripted_judge, scripted_policy


class ScriptedServer(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, port: int, model: str, level: float, log: Path) -> None:
        super().__init__(("127.0.0.1", port), Handler)
        self.model, self.level, self.log = model, level, log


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
        elif role == "policy" and request["model"] != self.server.model:
            self.send(HTTPStatus.NOT_FOUND, {"error": {"message": f"No model named {request['model']}."}})
        else:
            self.record(role, request)
            self.complete(role, request)

    def record(self, role: str, request: dict[str, Any]) -> None:
        task = scripted_policy.task_in(json.dumps(request["messages"]))
        settings = {name: value for name, value in request.items() if name not in ("messages", "tools")}
        entry = {"role": role, "task": task and task.id, "pdf": scripted_judge.saw_marked_pdf(request), **settings}
        with self.server.log.open("a") as log:
            log.write(json.dumps(entry) + "\n")

    def complete(self, role: str, request: dict[str, Any]) -> None:
        message = (
            scripted_judge.reply(request) if role == "judge" else scripted_policy.reply(request, self.server.level)
        )
        choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if role == "policy" else "stop"}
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


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--port", type=int, required=True)
    parser.add_argument("--model", required=True)
    parser.add_argument("--level", type=float, required=True)
    parser.add_argument("--log", type=Path, required=True)
    parser.add_argument("command", nargs="*")
    options = parser.parse_args()
    server = ScriptedServer(options.port, options.model, options.level, options.log)
    if not options.command:
        server.serve_forever()
    threading.Thread(target=server.serve_forever, daemon=True).start()
    # The job must get its keys and its imports by its own means.
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("SCRIPTED_", "PYTHONPATH"))}
    sys.exit(subprocess.run(options.command, env=inherited).returncode)


if __name__ == "__main__":
    main()
