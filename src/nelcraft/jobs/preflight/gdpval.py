"""What a GDPVal task will ask of its judges, its sandbox and its references."""

from dataclasses import dataclass, field
from typing import Any

from nelcraft.config.launcher import Task
from nelcraft.jobs.preflight.probe import Setting

_MAX_TOKENS = 65535
# What Gym's config adds to the requests of each panel member. None takes a field away.
PANEL_FIELDS: dict[str, dict[str, Any]] = {
    "GPT": {"reasoning_effort": "medium"},
    "GEMINI": {"reasoning_effort": "high"},
    "CLAUDE": {
        "temperature": None,
        "thinking": {"type": "adaptive"},
        "output_config": {"effort": "high"},
        "timeout": 900,
        "request_timeout": 900,
    },
}


@dataclass(frozen=True)
class Judge:
    model: str
    url: str | None
    body: dict[str, Any]
    key: str | None = field(repr=False)


@dataclass(frozen=True, kw_only=True)
class Gdpval:
    """Paths are those inside the container."""

    judges: list[Judge]
    judge_only: bool
    sandbox_image: str | None
    references: dict[str, str]
    graded: str | None
    task_file: str | None
    limit: int | None


def gdpval_of(setting: Setting, task: Task) -> Gdpval | None:
    job = task.params.get("extra", "gdpval")
    if not job.entries:
        return None
    base = {"temperature": 0.1 if job.get("mode").value == "rubric" else 1.0, "max_tokens": _MAX_TOKENS}
    seats = PANEL_FIELDS if len(job.get("judge_models").items) > 1 else {"GPT": {}}
    judges = [
        Judge(
            setting.variable(task, f"JUDGE_{seat}_MODEL") or seat,
            setting.variable(task, "JUDGE_BASE_URL"),
            {name: value for name, value in (base | fields).items() if value is not None},
            setting.variable(task, "JUDGE_API_KEY") or "",
        )
        for seat, fields in seats.items()
    ]
    judge_only = job.get("judge_only").value is True
    limit = task.params.get("limit_samples").value
    return Gdpval(
        judges=judges,
        judge_only=judge_only,
        sandbox_image=setting.variable(task, "GDPVAL_CONTAINER_PATH"),
        references={name: f"/references/{name}" for name in job.get("references").entries},
        graded="/graded" if judge_only else None,
        task_file=setting.variable(task, "GDPVAL_TASKS_FILE"),
        limit=limit if isinstance(limit, int) and limit > 0 else None,
    )
