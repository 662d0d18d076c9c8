"""Scripted models for a study, and their questions. Usage: quiz_models.py PORT FOLDER

A model is called `loses-N`, with any prefix, and gets N more questions in 100 wrong than `loses-0`.
Each answer is logged in FOLDER/answers.log. While FOLDER/hold-MODEL exists, that model stops at its number of answers.
"""

import json
import re
import sys
import time
import zlib
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

RIGHT_IN_100 = 80
GIVEN = Counter()


def is_right(model, question):
    return zlib.crc32(str(question).encode()) % 100 < RIGHT_IN_100 - int(re.search(r"loses-(\d+)", model)[1])


def write_questions(path, count):
    path.write_text("question,answer\n" + "".join(f"What follows {number}?,{number + 1}\n" for number in range(count)))
    return path


def write_choices(path, count):
    """Rows for Gym's multiple-choice server, whose right answer is always A."""
    rows = (
        {
            "responses_create_params": {"input": [{"role": "user", "content": f"Pick what follows {number}?"}]},
            "options": [{"A": str(number + 1)}, {"B": "0"}],
            "expected_answer": "A",
        }
        for number in range(1000, 1000 + count)
    )
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


def answers(folder):
    """How often each model has answered each question."""
    return Counter(tuple(line.split()) for line in (folder / "answers.log").read_text().splitlines())


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_error(404)

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        asked = re.search(r"(Pick|What) (?:what )?follows (\d+)\?", json.dumps(request.get("messages")))
        text = self.answer(request["model"], asked[1], int(asked[2])) if asked else "OK"
        choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": text}}
        usage = {"prompt_tokens": 9, "completion_tokens": 3, "total_tokens": 12}
        reply = {"id": "quiz", "object": "chat.completion", "created": 0, "model": request.get("model", "")}
        body = json.dumps(reply | {"choices": [choice], "usage": usage}).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def answer(self, model, kind, number):
        GIVEN[model] += 1
        place, hold = GIVEN[model], FOLDER / f"hold-{model}"
        while hold.exists() and place > int(hold.read_text() or 0):
            time.sleep(0.2)
        with (FOLDER / "answers.log").open("a") as log:
            log.write(f"{model} {number}\n")
        if kind == "What":
            return str(number + 1 if is_right(model, number) else number)
        letter = "A" if is_right(model, number) else "B"
        return f"\\boxed{{{letter}}}\nAnswer: {letter}"

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 256

    def handle_error(self, *_):
        """A job that is cancelled drops its connections."""


if __name__ == "__main__":
    FOLDER = Path(sys.argv[2])
    (FOLDER / "answers.log").touch()
    Server(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
