"""A judge that gives the mark which a scripted deliverable states."""

import base64
import io
import json
import random
import re
from collections.abc import Iterator
from typing import Any

import pypdf

_MARK = re.compile(r"Mark:\s+(\d\.\d+)")
_SUBMISSION = re.compile(r"<SUBMISSION_([AB])_START>(.*?)<SUBMISSION_\1_END>", re.DOTALL)
_PDF = re.compile(r"data:application/pdf;base64,(.*)", re.DOTALL)
# A judge is not exact, and one that never erred would give an infinite Elo.
_NOISE = 0.12


def reply(request: dict[str, Any]) -> dict[str, Any]:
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


def saw_marked_pdf(request: dict[str, Any]) -> bool:
    """Whether a deliverable arrived as a PDF, which only LibreOffice can have made."""
    return any(_MARK.search(_pdf_text(part)) for part in _strings(request["messages"]))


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
