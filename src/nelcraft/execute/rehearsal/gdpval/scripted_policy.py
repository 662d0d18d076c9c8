"""A policy that thinks, writes its task's deliverable in the sandbox, and finishes."""

import base64
import io
import json
from typing import Any

import docx
import openpyxl

from nelcraft.execute.rehearsal.gdpval.tasks import INPUT_FILE, TASKS, Task, marks, work_text


def task_in(text: str) -> Task | None:
    return next((task for task in TASKS if task.request in text), None)


def reply(request: dict[str, Any], level: float) -> dict[str, Any]:
    """The next assistant message."""
    task = task_in(json.dumps(request["messages"]))
    arguments: dict[str, Any]
    if task is None:
        # Not an episode but a probe, which only wants to see a tool call.
        tools = request.get("tools") or [{"function": {"name": "finish"}}]
        tool, arguments = tools[0]["function"]["name"], {}
    elif any(message["role"] == "assistant" for message in request["messages"]):
        tool, arguments = "finish", {"reason": "The file is written.", "paths": [task.deliverable]}
    else:
        tool, arguments = "code_exec", {"cmd": _command(task, marks(level)[task.id])}
    call = {"id": f"call-{tool}", "type": "function", "function": {"name": tool, "arguments": json.dumps(arguments)}}
    message = {"role": "assistant", "content": "", "tool_calls": [call]}
    thinking = request.get("chat_template_kwargs") or {}
    if False not in (thinking.get("enable_thinking"), thinking.get("thinking")):
        message["reasoning"] = f"I work at level {level}. My next step is {tool}."
    return message


def _command(task: Task, mark: float) -> str:
    content = base64.b64encode(_file(task.deliverable, work_text(task, mark))).decode()
    write = f"echo {content} | base64 -d > {task.deliverable}"
    return f"cat {INPUT_FILE} && {write}" if task.reads_input else write


def _file(name: str, text: str) -> bytes:
    buffer = io.BytesIO()
    if name.endswith(".docx"):
        document = docx.Document()
        document.add_paragraph(text)
        document.save(buffer)
    elif name.endswith(".xlsx"):
        workbook = openpyxl.Workbook()
        for line in text.split(". "):
            workbook.worksheets[0].append([line])
        workbook.save(buffer)
    else:
        buffer.write(text.encode())
    return buffer.getvalue()
