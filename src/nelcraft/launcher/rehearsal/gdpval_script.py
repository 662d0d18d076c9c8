"""A GDPVal rehearsal's made-up tasks, and the scripted policy and judge that do and grade them.

A scripted deliverable states its own mark, and the scripted judge gives the mark that it finds. So the score is
right only if every file really travelled from the sandbox to the judge.
Only the scripted server's environment has the libraries for Office and PDF files, so they are imported late.
"""

import base64
import io
import json
import random
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

INPUT_FILE = "reference_files/orders.csv"

_MARK = re.compile(r"Mark:\s+(\d\.\d+)")
_SUBMISSION = re.compile(r"<SUBMISSION_([AB])_START>(.*?)<SUBMISSION_\1_END>", re.DOTALL)
_PDF = re.compile(r"data:application/pdf;base64,(.*)", re.DOTALL)
# A judge is not exact, and one that never erred would give an infinite Elo.
_NOISE = 0.12


@dataclass(frozen=True)
class Task:
    id: str
    sector: str
    occupation: str
    request: str
    deliverable: str
    # Added to the level of the work. These sum to zero, so the mean mark is the level.
    ease: float
    reads_input: bool = False


TASKS = (
    Task("budget", "Finance", "Accountant", "Draw up next quarter's budget for a bakery.", "budget.xlsx", 0.12),
    Task("orders", "Finance", "Analyst", "Sum up the attached orders by month.", "orders.md", -0.04, reads_input=True),
    Task("rota", "Health care", "Ward manager", "Plan a week's shifts for nine nurses.", "rota.md", 0.08),
    Task("leaflet", "Health care", "Pharmacist", "Write a leaflet on storing insulin.", "leaflet.docx", -0.12),
    Task("recall", "Manufacturing", "Quality engineer", "Draft a notice that recalls a kettle.", "recall.md", 0.0),
    Task("layout", "Manufacturing", "Planner", "Propose a floor plan for a second press.", "layout.md", -0.08),
    Task("lease", "Real estate", "Property manager", "Summarise a shop's lease on one page.", "lease.md", 0.04),
    Task("listing", "Real estate", "Sales agent", "Write the listing for a converted mill.", "listing.md", 0.0),
)
_LUCK = (0.03, -0.03, 0.02, -0.02, 0.01, -0.01, 0.0, 0.0)


def marks(level: float) -> dict[str, float]:
    """Each task's mark for work of this level. Luck differs among levels, as it does among real runs."""
    luck = random.Random(level).sample(_LUCK, len(TASKS))
    return {task.id: round(level + task.ease + bonus, 4) for task, bonus in zip(TASKS, luck, strict=True)}


def work_text(task: Task, mark: float) -> str:
    return f"Scripted work for a rehearsal. {task.request} Mark: {mark:.4f}"


def write_data_set(folder: Path, seen_at: str) -> None:
    """Write tasks.jsonl as the published data set has it, and its input file. The job sees `folder` at `seen_at`."""
    (folder / INPUT_FILE).parent.mkdir(parents=True, exist_ok=True)
    (folder / INPUT_FILE).write_text("month,orders\nMarch,41\nApril,57\n")
    rows = [
        {
            "task_id": task.id,
            "sector": task.sector,
            "occupation": task.occupation,
            "prompt": f"{task.request} Deliver {task.deliverable}.",
            "reference_files": [INPUT_FILE] * task.reads_input,
            "reference_file_urls": [f"file://{seen_at}/{INPUT_FILE}"] * task.reads_input,
            "rubric_json": json.dumps([{"criterion": "The deliverable does what was asked.", "score": 1}]),
            "rubric_pretty": "The deliverable does what was asked.",
        }
        for task in TASKS
    ]
    (folder / "tasks.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))


def write_deliverables(folder: Path, level: float) -> None:
    """A finished model's deliverables, as a reference or a judge-only job reads them."""
    mark_of = marks(level)
    for task in TASKS:
        repeat = folder / f"task_{task.id}" / "repeat_0"
        repeat.mkdir(parents=True)
        (repeat / "work.md").write_text(work_text(task, mark_of[task.id]))
        (repeat / "finish_params.json").write_text(json.dumps({"reason": "done", "paths": ["work.md"]}))


def has_deliverables(folder: Path) -> bool:
    """Whether an earlier rehearsal left its deliverables here."""
    return all((folder / f"task_{task.id}").is_dir() for task in TASKS)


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
    import docx
    import openpyxl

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
    import pypdf

    encoded = _PDF.match(part)
    if not encoded:
        return ""
    pages = pypdf.PdfReader(io.BytesIO(base64.b64decode(encoded[1]))).pages
    return "\n".join(page.extract_text() for page in pages)
