"""Responses as Gym records them."""

import json

from tests.support.gym_runs import said, write_run

LOOP = "Wait, let me check that sum once more before I answer. " * 40
ADD = {
    "type": "function",
    "name": "add",
    "parameters": {"type": "object", "properties": {"a": {"type": "integer"}}, "required": ["a"]},
}


def reasoning(text):
    return {"type": "reasoning", "summary": [{"type": "summary_text", "text": text}]}


def call(**arguments):
    return {"type": "function_call", "name": "add", "arguments": json.dumps(arguments)}


def reply(text):
    return {"type": "function_call_output", "output": text}


def response(*items, tokens=10, cut_off=False):
    details = {"reason": "max_output_tokens"} if cut_off else None
    return {"output": list(items), "usage": {"output_tokens": tokens}, "incomplete_details": details}


def write_model(folder, *, cut=0, tokens=100, benchmarks=("algebra", "law"), tasks=200):
    """One Gym job for each benchmark. It gets four tasks in five right, but for `cut` more of the last benchmark's."""
    for number, name in enumerate(benchmarks):
        rows = {}
        for task in range(tasks):
            is_cut = name == benchmarks[-1] and task % 5 == 1 and task < 5 * cut
            text = said(f"{folder.name} on {task}")
            length = tokens if name == benchmarks[-1] else 100
            reward = float(task % 5 > 0 and not is_cut)
            rows[f"{name}-{task}"] = {"reward": reward, "response": response(text, tokens=length, cut_off=is_cut)}
        write_run(folder / f"nemo_gym.{number}", rows, agent=name)
    return folder
