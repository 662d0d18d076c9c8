"""Run a command beside a scripted model, judge and customer. Usage: models.py PORT LOG COMMAND..."""

import json
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

port, log, *command = sys.argv[1:]


def reply(path, request):
    """The text, and why it ends."""
    last = str(request["messages"][-1].get("content"))
    if path.startswith("/judge"):
        return "No", "stop"
    if path.startswith("/user"):
        return "My phone has no service." if len(request["messages"]) <= 2 else "###STOP###", "stop"
    if "too hard" in last:
        return "Let me think", "length"
    return "The answer is \\boxed{7}\n\nAnswer: 7", "stop"


class Models(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        with open(log, "a") as lines:  # noqa: PTH123
            lines.write(json.dumps({"path": self.path, "key": self.headers["Authorization"], **request}) + "\n")
        text, reason = reply(self.path, request)
        choice = {"index": 0, "finish_reason": reason, "message": {"role": "assistant", "content": text}}
        usage = {"prompt_tokens": 9, "completion_tokens": 3, "total_tokens": 12}
        body = json.dumps({"id": "1", "model": request["model"], "choices": [choice], "usage": usage}).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 256


threading.Thread(target=Server(("127.0.0.1", int(port)), Models).serve_forever, daemon=True).start()
sys.exit(subprocess.call(command))
