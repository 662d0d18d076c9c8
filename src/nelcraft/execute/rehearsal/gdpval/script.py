"""GDPVal's scripted policy and judge, as the scripted server calls them."""

import json
from dataclasses import dataclass
from typing import Any

from nelcraft.execute.rehearsal.gdpval import scripted_judge, scripted_policy


@dataclass(frozen=True)
class ScriptedWork:
    level: float

    def policy(self, request: dict[str, Any]) -> dict[str, Any]:
        return scripted_policy.reply(request, self.level)

    def judge(self, request: dict[str, Any]) -> dict[str, Any]:
        return scripted_judge.reply(request)

    def notes(self, request: dict[str, Any]) -> dict[str, Any]:
        task = scripted_policy.task_in(json.dumps(request["messages"]))
        return {"task": task and task.id, "pdf": scripted_judge.saw_marked_pdf(request)}
