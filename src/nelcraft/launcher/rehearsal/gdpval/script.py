"""GDPVal's scripted policy and judge, as the scripted server calls them."""

import base64
import io
import json
import random
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import docx
import openpyxl
import pypdf

from nelcraft.launcher.rehearsal.gdpval.tasks import INPUT_FILE, TASKS, Task, marks, work_text

_MARK = re.compile(r"Mark:\s+(\d\.\d+)")
_SUBMISSION = re.compile(r"<SUBMISSION_([AB])_START>(.*?)<SUBMISSION_\1_END>", re.DOTALL)
_PDF = re.compile(r"data:application/pdf;base64,(.*)", re.DOTALL)
# A judge is not exact, and one that never erred would give an infinite Elo.
_NOISE = 0.12


@dataclass(frozen=True)
class ScriptedWork:
    level: float

    def policy(self, request: dict[str, Any]) -> dict[str, Any]:
        """It thinks, writes its task's deliverable in the sandbox, and finishes."""
        task = task_in(json.dumps(request["messages"]))
        arguments: dict[str, Any]
        if task is None:
            # Not an episode but a probe, which only wants to see a tool call.
            tools = request.get("tools") or [{"function": {"name": "finish"}}]
            tool, arguments = tools[0]["function"]["name"], {}
        elif any(message["role"] == "assistant" for message in request["messages"]):
            tool, arguments = "finish", {"reason": "The file is written.", "paths": [task.deliverable]}
        else:
            tool, arguments = "code_exec", {"cmd": _command(task, marks(self.level)[task.id])}
        function = {"name": tool, "arguments": json.dumps(arguments)}
        call = {"id": f"call-{tool}", "type": "function", "function": function}
        message = {"role": "assistant", "content": "", "tool_calls": [call]}
        thinking = request.get("chat_template_kwargs") or {}
        if False not in (thinking.get("enable_thinking"), thinking.get("thinking")):
            message["reasoning"] = f"I work at level {self.level}. My next step is {tool}."
        return message

    def judge(self, request: dict[str, Any]) -> dict[str, Any]:
        """It gives the mark which a scripted deliverable states."""
        text = "\n".join(_pdf_text(part) or part for part in _strings(request["messages"]))
        submissions = dict(_SUBMISSION.findall(text))
        if submissions:
            first, second = _mark(submissions["A"]), _mark(submissions["B"])
            lead = first - second + random.Random(f"{first} {second} {request['model']}").gauss(0, _NOISE)
            content = f"The marks are {first} and {second}. BOXED[{'A' if lead > 0 else 'B'}]"
        else:
            mark = _mark(text)
            rationale = f"Scripted judge: the deliverable states a mark of {mark}."
            content = json.dumps({"criteria_scores": [], "overall_rationale": rationale, "overall_score": mark})
        return {"role": "assistant", "content": content}

    def notes(self, request: dict[str, Any]) -> dict[str, Any]:
        """`pdf` says whether a deliverable arrived as a PDF, which only LibreOffice can have made."""
        task = task_in(json.dumps(request["messages"]))
        saw_marked_pdf = any(_MARK.search(_pdf_text(part)) for part in _strings(request["messages"]))
        return {"task": task and task.id, "pdf": saw_marked_pdf}


def task_in(text: str) -> Task | None:
    return next((task for task in TASKS if task.request in text), None)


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


def _mark(text: str) -> float:
    found = _MARK.search(text)
    return float(found[1]) if found else 0.0


def _strings(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _strings(item)


def _pdf_text(part: str) -> str:
    encoded = _PDF.match(part)
    if not encoded:
        return ""
    pages = pypdf.PdfReader(io.BytesIO(base64.b64decode(encoded[1]))).pages
    return "\n".join(page.extract_text() for page in pages)
