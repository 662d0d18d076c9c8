"""What `launch` itself costs, beside a bare HTTP client and lm-evaluation-harness, against one instant server.

Usage: python -m benchmarks.launch_speed [ROLLOUTS]. It exits with 1 on a missed target.
"""

import asyncio
import importlib
import json
import os
import re
import ssl
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

ROLLOUTS, IN_FLIGHT, MANY_IN_FLIGHT = 20_000, 64, 512
MOST_CPU_RATIO, MOST_MEGABYTES, MOST_SECONDS_TO_START, MOST_GROWTH = 2, 200, 2, 1.3
PORT = 8940  # in a network namespace of its own
URL = f"http://127.0.0.1:{PORT}/v1"
FIRST_REQUEST = Path("first-request")


def question(number):
    return f"A warehouse holds {number} boxes, and a van brings 7 more. How many are there? Reply with the number."


class InstantModel(asyncio.Protocol):
    """It gets four in five questions right. The model `other` loses as many as the margin, so no look decides."""

    def connection_made(self, transport):
        self.transport, self.received, self.is_first = transport, b"", True

    def data_received(self, data):
        head, ended, body = (self.received + data).partition(b"\r\n\r\n")
        length = re.search(rb"(?i)content-length: (\d+)", head)
        if not ended or len(body) < int(length[1] if length else 0):
            self.received += data
            return
        self.received, asked = b"", re.search(rb"holds (\d+) boxes", body)
        if asked and self.is_first and not FIRST_REQUEST.exists():
            FIRST_REQUEST.write_text(str(time.time()))
        self.is_first &= not asked
        number, model = int(asked[1]) if asked else 0, "other" if b'"other"' in body else "base"
        is_right = number % 5 and not (model == "other" and number % 50 == 1)
        choice = {
            "index": 0,
            "finish_reason": "stop",
            "message": {"role": "assistant", "content": str(number + 7 * bool(is_right))},
        }
        usage = {"prompt_tokens": 30, "completion_tokens": 3, "total_tokens": 33}
        reply = json.dumps({"id": "1", "model": model, "choices": [choice], "usage": usage}).encode()
        self.transport.write(
            b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n%s" % (len(reply), reply)
        )


async def serve():
    server = await asyncio.get_running_loop().create_server(InstantModel, "127.0.0.1", PORT, backlog=4096)
    print(flush=True)
    await server.serve_forever()


async def bare_client(library, count, in_flight):
    numbers, right = iter(range(count)), []
    module, context = importlib.import_module(library), ssl.create_default_context()

    async def work():
        # One client for each request in flight. httpx is several times slower when they share its pool.
        async with module.AsyncClient(verify=context) if library == "httpx" else module.ClientSession() as client:
            for number in numbers:
                body = {"model": "base", "messages": [{"role": "user", "content": question(number)}]}
                response = await client.post(f"{URL}/chat/completions", json=body)
                reply = response.json() if library == "httpx" else await response.json()
                right.append(reply["choices"][0]["message"]["content"] == str(number + 7))

    await asyncio.gather(*(work() for _ in range(in_flight)))
    assert sum(right) == count * 4 // 5


class Cost(NamedTuple):
    cpu: float
    wall: float
    megabytes: float
    start: float


def measured(name, *command):
    FIRST_REQUEST.unlink(missing_ok=True)
    began = time.time()
    with Path("output.log").open("w") as log:
        process = subprocess.Popen(list(map(str, command)), stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, Path("output.log").read_text()[-3000:]
    cpu, start = usage.ru_utime + usage.ru_stime, float(FIRST_REQUEST.read_text()) - began
    cost = Cost(cpu, time.time() - began, usage.ru_maxrss / 1024, start)
    print(f"{name:<44}{cost.cpu:8.1f}{cost.wall:8.1f}{cost.megabytes:8.0f}{cost.start:8.2f}", flush=True)
    return cost


def of_bare_client(library, count, in_flight):
    name = f"{library}, {count:,} requests, {in_flight} in flight"
    return measured(name, sys.executable, Path(__file__).resolve(), "--client", library, count, in_flight)


def of_launch(rollouts):
    from tests.support.command import PROGRAM

    rows = "".join(f'"{question(number)}",{number + 7}\n' for number in range(rollouts // 2))
    Path("boxes.csv").write_text(f"question,answer\n{rows}")
    study = f"study-{rollouts}.yaml"
    new = [PROGRAM, "new", "study", "--here", "--tasks=boxes.csv", f"--baseline=base={URL}", f"--candidate=other={URL}"]
    options = ["--margin=2%", "--temperature=0", f"--concurrency={IN_FLIGHT // 2}", "--no-drift", "-o", study]
    subprocess.run([*new, *options], check=True, stdout=subprocess.DEVNULL)
    cost = measured(f"nelcraft launch, {rollouts:,} rollouts", PROGRAM, "launch", study, "--format=json")
    report = json.loads(Path("output.log").read_text().partition("\n{")[2].join("{ "))
    assert sum(model["jobs"][0]["benchmarks"][0]["done"] for model in report["models"]) == rollouts
    return cost


def of_lm_eval(count):
    from benchmarks.shared import write_questions
    from tests.support.harness_programs import lm_eval_command

    documents = ({"question": question(number), "answer": str(number + 7)} for number in range(count))
    write_questions("boxes", documents, generation_kwargs={"until": [], "temperature": 0})
    return measured(
        f"lm-evaluation-harness, {count:,} requests",
        *(*lm_eval_command(), "--model", "local-chat-completions", "--include_path", "tasks", "--tasks", "boxes"),
        *("--apply_chat_template", "--log_samples", "--output_path", "lm-eval"),
        *("--model_args", f"model=base,base_url={URL}/chat/completions,num_concurrent={IN_FLIGHT}"),
    )


def measure(given=ROLLOUTS):
    rollouts = int(given)
    # The PID namespace ends the server.
    server = ["prlimit", "--data=1000000000", sys.executable, Path(__file__).resolve(), "--server"]
    subprocess.Popen(server, stdout=subprocess.PIPE).stdout.readline()
    print(f"{'':<44}{'CPU s':>8}{'wall s':>8}{'MB':>8}{'start s':>8}")
    for library in ("httpx", "aiohttp"):
        of_bare_client(library, rollouts // 4, MANY_IN_FLIGHT)
    bare, ours, theirs = of_bare_client("httpx", rollouts, IN_FLIGHT), of_launch(rollouts), of_lm_eval(rollouts)
    growth = of_launch(10 * rollouts).wall / ours.wall / 10
    targets = {
        f"CPU against the bare httpx client: {ours.cpu / bare.cpu:.2f}": ours.cpu <= MOST_CPU_RATIO * bare.cpu,
        f"CPU against lm-evaluation-harness: {ours.cpu / theirs.cpu:.2f}": ours.cpu < theirs.cpu,
        f"memory: {ours.megabytes:.0f} MB": ours.megabytes <= MOST_MEGABYTES,
        f"first question after {ours.start:.2f} s": ours.start <= MOST_SECONDS_TO_START,
        f"time for a rollout, with ten times as many: {growth:.2f}": growth <= MOST_GROWTH,
    }
    for text, is_met in targets.items():
        print(f"{'met   ' if is_met else 'MISSED'} {text}")
    return all(targets.values())


def install():
    from tests.support.harness_programs import OFFLINE, lm_eval_command

    lm_eval_command()
    return OFFLINE


def main(mode=None, *words):
    if mode == "--server":
        return asyncio.run(serve())
    if mode == "--client":
        return asyncio.run(bare_client(words[0], *map(int, words[1:])))
    # Imported late, so that the bare client's time and memory are its own.
    from benchmarks.shared import measure_on_loopback

    return measure_on_loopback(measure, install)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
