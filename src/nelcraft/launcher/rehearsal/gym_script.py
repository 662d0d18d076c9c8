"""A policy and a judge for Gym benchmarks. The policy looks each answer up in the job's plan."""

import json
import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

Json = dict[str, Any]
# Made-up tasks carry the reply that solves them, and a text by which their requests are recognised.
REPLY, CUE = "scripted_reply", "scripted_cue"
_CLAIM = re.compile(r"Scripted (right|wrong) reply to (\S+) task")
_USUAL_VERDICTS = ("CORRECT", "INCORRECT")


def answers_right(position: int, level: float) -> bool:
    """Of every ten tasks, the share `level` is answered correctly, and they are spread out."""
    return position * 3 % 10 < round(level * 10)


class ScriptedAnswers:
    def __init__(self, artifacts: Path, level: float, verdicts: Mapping[str, Sequence[str]]) -> None:
        self._artifacts, self._level, self._verdicts = artifacts, level, verdicts

    @cached_property
    def _tasks(self) -> list[tuple[str, Json]]:
        """The job writes every plan before its first request."""
        plans = sorted(self._artifacts.glob("*/rollouts_materialized_inputs.jsonl"))
        rows = [(plan.parent.name, json.loads(line)) for plan in plans for line in plan.read_bytes().splitlines()]
        return [(name, row) for name, row in rows if row["_ng_rollout_index"] == 0]

    def policy(self, request: Json) -> Json:
        name, row = self._task_of(request)
        right = bool(row) and answers_right(row["_ng_task_index"], self._level)
        claim = f"Scripted {'right' if right else 'wrong'} reply to {name} task {row.get('_ng_task_index')}."
        if right and (calls := row.get("expected_tool_calls")):
            return {"role": "assistant", "content": None, "tool_calls": list(map(_as_call, calls))}
        return {"role": "assistant", "content": _solution(row, claim) if right else claim}

    def judge(self, request: Json) -> Json:
        claim = _CLAIM.search(json.dumps(request["messages"]))
        right, wrong = self._verdicts.get(claim[2] if claim else "", _USUAL_VERDICTS)
        return {"role": "assistant", "content": right if claim and claim[1] == "right" else wrong}

    def notes(self, request: Json) -> Json:
        name, row = self._task_of(request)
        return {"benchmark": name, "task": row.get("_ng_task_index")}

    def _task_of(self, request: Json) -> tuple[str, Json]:
        asked = _texts(request["messages"])
        # Benchmarks run in turn and may share an example, so the one that has started last comes first.
        for name, row in sorted(self._tasks, key=lambda task: -self._started(task[0])):
            planned = _texts(row["responses_create_params"].get("input") or [])
            if row[CUE] in "".join(asked) if CUE in row else planned == asked[: len(planned)]:
                return name, row
        return "an unknown", {}

    def _started(self, name: str) -> float:
        logs = self._artifacts / name / "nemo_gym_logs"
        return logs.stat().st_mtime if logs.exists() else 0.0


def _texts(messages: str | list[Json]) -> list[str]:
    contents = [messages] if isinstance(messages, str) else [message.get("content") or "" for message in messages]
    return [text if isinstance(text, str) else "".join(part.get("text", "") for part in text) for text in contents]


def _as_call(call: Json) -> Json:
    arguments = call["arguments"] if isinstance(call["arguments"], str) else json.dumps(call["arguments"])
    return {"id": "call", "type": "function", "function": {"name": call["name"], "arguments": arguments}}


def _solution(row: Json, claim: str) -> str:
    if REPLY in row:
        return str(row[REPLY])
    answer = str(row.get("expected_answer", row.get("answer", "")))
    # These verifiers compare the whole reply.
    if row["agent_ref"]["name"].startswith(("exact_answer", "mrcr")):
        return answer or claim
    return f"{claim}\n\\boxed{{{answer}}}\nAnswer: {answer}"
