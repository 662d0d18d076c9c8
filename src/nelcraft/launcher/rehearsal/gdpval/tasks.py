"""The made-up tasks of a rehearsal, and the marks that scripted work on them carries.

A scripted deliverable states its own mark, and the scripted judge gives the mark that it finds. So the score is
right only if every file really travelled from the sandbox to the judge.
"""

import json
import random
from dataclasses import dataclass
from pathlib import Path

LOWEST_LEVEL, HIGHEST_LEVEL = 0.2, 0.8
INPUT_FILE = "reference_files/orders.csv"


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
