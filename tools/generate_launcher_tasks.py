"""Write the names of the pinned launcher's tasks, and the `extra` settings that each harness reads."""

import json
import re
from collections.abc import Iterator

import yaml

from nelcraft.config.pinned_launcher import TABLE
from nelcraft.machine.environments import launcher_environment


def dotted_keys(extra: dict[str, object]) -> Iterator[str]:
    for key, value in extra.items():
        yield key
        yield from (f"{key}.{inner}" for inner in (value if isinstance(value, dict) else ()))


def table() -> str:
    (file,) = launcher_environment().glob("lib/*/site-packages/nemo_evaluator_launcher/resources/all_tasks_irs.yaml")
    harnesses: dict[str, dict[str, set[str]]] = {}
    for task in yaml.load(file.read_bytes(), yaml.CSafeLoader)["tasks"]:
        harness = harnesses.setdefault(task["harness"], {"tasks": set(), "extra": set()})
        harness["tasks"].add(task["name"])
        harness["extra"].update(dotted_keys(task["defaults"]["config"]["params"].get("extra") or {}))
        harness["extra"].update(re.findall(r"params\.extra\.(\w+(?:\.\w+\b(?!\())?)", task["defaults"]["command"]))
    lines = (f"{json.dumps(name)}: {json.dumps(facts, default=sorted)}" for name, facts in sorted(harnesses.items()))
    return "{\n" + ",\n".join(lines) + "\n}\n"


if __name__ == "__main__":
    TABLE.write_text(table(), encoding="utf-8")
