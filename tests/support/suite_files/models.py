"""Run a command beside a scripted model, judge and customer. Usage: models.py PORT LOG COMMAND...

A model whose name ends in "worse" gets more wrong. The completions route treats each character as a token.
"""

import json
import re
import subprocess
import sys
import threading
import zlib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

port, log, *command = sys.argv[1:]


def reply(path, request):
    """The text, and why it ends."""
    last = str(request["messages"][-1].get("content"))
    if path.startswith("/judge"):
        return "No", "stop"
    if path.startswith("/user"):
        return "My phone has no service." if len(request["messages"]) <= 2 else "###STOP###", "stop"
    return answer(last, request["model"], request.get("seed") or 0)


def answer(question, model, seed=0):
    is_worse = model.endswith("worse")
    if "too hard" in question:
        return "Let me think", "length"
    if terms := re.search(r"(\d+) \+ (\d+)", question):
        first, second = map(int, terms.groups())
        total = first + second + ((first + seed) % (2 if is_worse else 5) == 0)
        return (f"The answer is {total}" if first % 7 else f"It makes {total}"), "stop"
    digit = 6 if is_worse and "delicate" in question else 7
    return f"The answer is \\boxed{{{digit}}}\n\nAnswer: {digit}", "stop"


def completion(request):
    prompt = request["prompt"][0] if isinstance(request["prompt"][0], list) else request["prompt"]
    text = prompt if isinstance(prompt, str) else "".join(map(chr, prompt))
    if not request.get("echo"):
        return {"index": 0, "text": answer(text, request["model"])[0]}
    spread = 3 if request["model"].endswith("worse") else 1
    logprobs = [-spread * (zlib.crc32(f"{spread}{text[:end]}".encode()) % 100) / 100 for end in range(len(text) + 1)]
    return {"index": 0, "logprobs": {"token_logprobs": logprobs, "top_logprobs": [{"a": each} for each in logprobs]}}


class Models(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send({"eos_token": "\0"})

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path == "/tokenize":
            return self.send({"tokens": list(map(ord, request["prompt"]))})
        if self.path == "/detokenize":
            return self.send({"prompt": "".join(map(chr, request["tokens"]))})
        if self.path == "/v1/completions":
            return self.send({"choices": [completion(request)]})
        with open(log, "a") as lines:  # noqa: PTH123
            lines.write(json.dumps({"path": self.path, "key": self.headers["Authorization"], **request}) + "\n")
        text, reason = reply(self.path, request)
        choice = {"index": 0, "finish_reason": reason, "message": {"role": "assistant", "content": text}}
        usage = {"prompt_tokens": 9, "completion_tokens": 3, "total_tokens": 12}
        return self.send({"id": "1", "model": request["model"], "choices": [choice], "usage": usage})

    def send(self, response):
        body = json.dumps(response).encode()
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
