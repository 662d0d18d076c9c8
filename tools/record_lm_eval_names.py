"""Write catalog/lm_eval_names.txt: every task, group and tag of the pinned lm-eval, by the folders that define it."""

import subprocess

from nelcraft.catalog.lm_eval import NAMES_FILE
from nelcraft.machine import toolchain

_LIST = """
import collections, pathlib
import lm_eval.tasks

index, root = lm_eval.tasks.TaskManager().task_index, pathlib.Path(lm_eval.tasks.__file__).parent

def folders(item):
    if isinstance(item, list):
        return {folder for each in item for folder in folders(each)}
    if isinstance(item, dict):
        return folders(item.get("task")) | folders(item.get("group"))
    if (entry := index.get(item)) is None:
        return set()
    if entry.yaml_path is None:
        return folders(list(entry.tags))
    members = entry.cfg.get("task") if entry.kind.name == "GROUP" else None
    return {entry.yaml_path.relative_to(root).parts[0]} | folders(members if isinstance(members, list) else [])

names = collections.defaultdict(list)
for name in sorted(index):
    names[" ".join(sorted(folders(name)))].append(name)
for key in sorted(names):
    print(key, *names[key], sep="\\t")
"""


def names() -> str:
    return subprocess.run(
        [toolchain.lm_eval(), "-I", "-c", _LIST], stdout=subprocess.PIPE, text=True, check=True
    ).stdout


if __name__ == "__main__":
    NAMES_FILE.write_text(names(), encoding="utf-8")
