"""A made-up GDPVal job folder, written line by line as the job would write it."""

import json
import os
import time

from nelcraft.analysis.health.examine import examine

AGENT = "gdpval_stirrup_agent"
RESOURCES = "gdpval_resources_server"
GPT = "gdpval_gpt55_judge_model"
CLAUDE = "gdpval_claude48_judge_model"
POLICY = "policy_model"
WORKER = "\x1b[36m(run_stirrup_agent_remote pid=71)\x1b[0m "
PANEL = ("gpt-5.5", "gemini-3.1-pro", "claude-opus-4.8")


class JobFolder:
    """`server_logs` says where the servers' lines go: to their "own" logs, the "client" log, or "both"."""

    def __init__(self, root, server_logs="both"):
        self.root = root / "nemo_gym.0"
        self.attempt = 98
        self.server_logs = server_logs
        (self.root / "logs").mkdir(parents=True)
        (self.root / "artifacts").mkdir()

    def append(self, name, *lines):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("a", newline="") as file:
            file.writelines(f"{line}\n" for line in lines)
        return self

    def log(self, kind, *lines):
        return self.append(f"logs/{kind}-{self.attempt}.log", *lines)

    def client(self, *lines):
        """The evaluator passes Gym's output through a terminal, which ends lines with CRLF."""
        return self.log("client", *(f"{line}\r" for line in lines))

    def model_server(self, *lines):
        return self.append(f"logs/server-0-{self.attempt}-0.log", *lines)

    def server(self, name, *lines):
        prefixed = [f"({name}) {line}" for line in lines]
        if self.server_logs != "client":
            self.append(f"artifacts/nemo_gym_logs/{name}.log", *prefixed)
        return self.client(*prefixed) if self.server_logs != "own" else self

    def plan(self, tasks=10, data_set=10):
        def row(index):
            return json.dumps(_planned(index))

        self.tasks = tasks
        self.append("artifacts/evaluator_rollouts/preprocessed_datasets/benchmark.jsonl", *map(row, range(data_set)))
        self.append("artifacts/evaluator_rollouts_materialized_inputs.jsonl", *map(row, range(tasks)))
        return self.append("artifacts/evaluator_rollouts.jsonl").append("artifacts/evaluator_rollouts_failures.jsonl")

    def start_gym(self, sandbox=True):
        for name in (AGENT, RESOURCES, GPT, CLAUDE, POLICY):
            self.server(name, "INFO:     Started server process [12]")
        self.bar(0, "00:00")
        return self.server(AGENT, "[gdpval] Using Apptainer container /sandbox/a.sif for task t0") if sandbox else self

    def bar(self, done, elapsed, total=None):
        return self.client(f"\rCollecting rollouts:   0%|    | {done}/{total or self.tasks} [{elapsed}<?, ?it/s]")

    def score(self, indexes, **features):
        return self.append("artifacts/evaluator_rollouts.jsonl", *(json.dumps(row(i, **features)) for i in indexes))

    def fail(self, indexes, kind="verify-judge_invalid", why="no verdict"):
        for index in indexes:
            failure = row(index) | {"_ng_failure_class": kind.removeprefix("verify-"), "error_message": why}
            self.append("artifacts/evaluator_rollouts_failures.jsonl", json.dumps(failure))
            self.server(AGENT, f"[stirrup-{kind}] t{index}: {why}")
        return self

    def finish(self):
        return self.client("Finished rollout collection! View results at:")

    def resume(self):
        self.attempt += 2
        return self.log("slurm", "previous SLURM_JOB_ID 98 finished with 'TIMEOUT' state. RESUMING...")

    def age(self, seconds):
        for path in self.root.rglob("*"):
            os.utime(path, (time.time() - seconds,) * 2)
        return self

    def check(self, status=None, **environment):
        return examine(self.root, agent=None, status=status, environment=environment)

    def line_of(self, problem):
        """The text that a problem points at."""
        return (self.root / problem.file).read_bytes().split(b"\n")[problem.line - 1].decode()


def _planned(index):
    return {"_ng_task_index": index, "_ng_rollout_index": 0, "task_id": f"t{index}", "occupation": "Editors"}


def row(index, thought="<think>Plan.</think>", tool="finish", judge=None, score=0.5, **fields):
    said = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": f"{thought}Done."}]}
    output = [said, *([{"type": "function_call", "name": tool}] if tool else [])]
    verdict = {"judge_name": judge or PANEL[index % 3], "overall_score": score}
    judged = {"verify_mode": "rubric", "judge_response": verdict, "reward": min(score, 1)}
    return _planned(index) | judged | {"response": {"output": output}} | fields


def codes(problems):
    return [problem.code for problem in problems]
