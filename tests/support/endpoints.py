"""A loopback server that plays policy, judge, search service and Hugging Face, and keeps what it was asked."""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

TOOL_CALL = [{"id": "1", "type": "function", "function": {"name": "code_exec", "arguments": "{}"}}]


def chat(finish_reason="stop", **message):
    return {"choices": [{"message": message, "finish_reason": finish_reason}]}


class Endpoints(ThreadingHTTPServer):
    """`replies` maps a model's name, "search" or the path of a GET to (status, body, headers).

    A value may also be a function of the request's body that gives these, or None for no answer at all.
    """

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.host = f"127.0.0.1:{self.server_port}"
        self.url = f"http://{self.host}"
        self.requests, self.replies = [], {}
        self.closing = threading.Event()

    def asked(self, model):
        (request,) = [request for request in self.requests if request["model"] == model]
        return request


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self._answer(body.get("model", "search"), body)

    def do_GET(self):
        self._answer(self.path, None)

    def _answer(self, model, body):
        self.server.requests.append(
            {"model": model, "path": self.path, "key": self.headers["Authorization"], "body": body}
        )
        good = {"results": []} if model == "search" else chat(content="OK", reasoning="391", tool_calls=TOOL_CALL)
        reply = self.server.replies.get(model, (200, good, {}))
        if reply is None:
            self.server.closing.wait()
            return
        status, content, headers = reply(body) if callable(reply) else reply
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write((content if isinstance(content, str) else json.dumps(content)).encode())

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def serving():
    with Endpoints() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.closing.set()
            server.shutdown()
