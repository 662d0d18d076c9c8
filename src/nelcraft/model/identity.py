"""The ways to tell which task a row belongs to, for a harness whose rows have no single id."""

import msgspec

# In the order of trust: a name is often that of a whole family of tasks.
ID_FIELDS = (
    "_ng_task_id",
    "task_id",
    "instance_id",
    "problem_id",
    "verifier_metadata.task_id",
    "verifier_metadata.instance_id",
    "id",
    "uuid",
    "verifier_metadata.id",
    "task_name",
    "verifier_metadata.task_name",
)
# Identities that are no field of a row.
INPUTS = "inputs"
PLANNED_INPUTS = "planned inputs"
WHOLE_PLAN_ROW = "whole plan row"
POSITION = "position"
BY_CONTENT = (PLANNED_INPUTS, INPUTS, WHOLE_PLAN_ROW)


class TaskFacts(msgspec.Struct, gc=False):
    # By the name of a key. A value that differs among the task's repeats is None.
    identities: dict[str, str | None] = {}
    # The other numbers in its rows, with one value for each scored repeat.
    figures: dict[str, list[float]] = {}
