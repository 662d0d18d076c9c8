"""A user's own GDPVal tasks, checked and put into the form of the published data set."""

import json
import re
from pathlib import Path
from typing import Any

from nelcraft.base.errors import NelcraftError
from nelcraft.tasks.records import read_records

TASKS_VARIABLE = "GDPVAL_TASKS_FILE"

_ID = re.compile(r"[A-Za-z0-9][\w.-]*")


def read_task_file(path: Path, needs_rubric: bool) -> tuple[list[dict[str, Any]], list[Path]]:
    """The rows, and the input files on this machine that they name."""
    rows: dict[str, dict[str, Any]] = {}
    inputs: list[Path] = []
    for record in read_records(path, ("task_id", "prompt")):
        try:
            row = _row(record.fields, needs_rubric)
            if rows.setdefault(row["task_id"], row) is not row:
                raise ValueError(f"task_id {row['task_id']} is used twice")
            inputs += _locate_inputs(row, path.parent)
        except ValueError as error:
            raise NelcraftError(f"{record.place}: {error}") from None
    return list(rows.values()), inputs


def _row(task: dict[str, Any], needs_rubric: bool) -> dict[str, Any]:
    if not isinstance(task.get("prompt"), str) or not task["prompt"].strip():
        raise ValueError("the task has no `prompt`")
    if not _ID.fullmatch(str(task.get("task_id") or "")):
        raise ValueError("`task_id` names a folder, so it must be letters, digits, `.`, `_` and `-`")
    rubric = task.get("rubric_json") or ""
    if needs_rubric and not rubric and not task.get("rubric_pretty"):
        raise ValueError("rubric mode needs `rubric_pretty` or `rubric_json`")
    return {
        "task_id": str(task["task_id"]),
        "prompt": task["prompt"],
        "sector": str(task.get("sector") or "Other"),
        "occupation": str(task.get("occupation") or "Other"),
        "rubric_pretty": str(task.get("rubric_pretty") or ""),
        "rubric_json": rubric if isinstance(rubric, str) else json.dumps(rubric),
        "reference_files": _strings(task, "reference_files"),
        "reference_file_urls": _strings(task, "reference_file_urls"),
    }


def _strings(task: dict[str, Any], key: str) -> list[str]:
    """In a spreadsheet's cell, they are separated by `|`."""
    values = task.get(key) or []
    values = [name.strip() for name in values.split("|") if name.strip()] if isinstance(values, str) else values
    if not isinstance(values, list) or not all(isinstance(value, str) for value in values):
        raise ValueError(f"`{key}` must be a list of strings")
    return values


def _locate_inputs(row: dict[str, Any], folder: Path) -> list[Path]:
    """Gym scores a task whose input it could not fetch, so a missing file is refused here."""
    names, sources = row["reference_files"], row["reference_file_urls"] or row["reference_files"]
    if len(names) != len(sources):
        raise ValueError("`reference_files` and `reference_file_urls` differ in length")
    if any(".." in Path(name).parts for name in names):
        raise ValueError("`reference_files` are names inside the sandbox, and cannot hold `..`")
    local = {
        source: (folder / source.removeprefix("file://")).resolve()
        for source in sources
        if not source.startswith(("http://", "https://"))
    }
    if absent := [str(file) for file in local.values() if not file.is_file()]:
        raise ValueError(f"input file {absent[0]} does not exist")
    row["reference_file_urls"] = [f"file://{local[source]}" if source in local else source for source in sources]
    return list(local.values())
