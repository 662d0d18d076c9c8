"""Responses as Gym records them."""

import json

LOOP = "Wait, let me check that sum once more before I answer. " * 40
ADD = {
    "type": "function",
    "name": "add",
    "parameters": {"type": "object", "properties": {"a": {"type": "integer"}}, "required": ["a"]},
}


def said(text):
    return {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]}


def reasoning(text):
    return {"type": "reasoning", "summary": [{"type": "summary_text", "text": text}]}


def call(**arguments):
    return {"type": "function_call", "name": "add", "arguments": json.dumps(arguments)}


def reply(text):
    return {"type": "function_call_output", "output": text}


def response(*items, tokens=10, cut_off=False):
    details = {"reason": "max_output_tokens"} if cut_off else None
    return {"output": list(items), "usage": {"output_tokens": tokens}, "incomplete_details": details}
