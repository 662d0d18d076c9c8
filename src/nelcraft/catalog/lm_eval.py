"""The tasks of the pinned lm-evaluation-harness, and the sets of them that model cards report."""

import functools
import tomllib

import msgspec

from nelcraft.base.locations import PACKAGE

PREFIX = "lm-eval:"
# For a study that names no benchmark and has no judge.
DEFAULT_SET = "default"
NAMES_FILE = PACKAGE / "catalog" / "lm_eval_names.txt"


class Recipe(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """All that decides a task's prompts and its score. Whatever is None is as the task has it."""

    task: str
    num_fewshot: int | None = None
    apply_chat_template: bool = False
    metric: str | None = None
    limit: int | None = None


class KnownTask(Recipe, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """It is greedy, and makes one benchmark of this many documents."""

    size: int
    # The id on Hugging Face of its data set, if that is gated.
    gated: str | None = None


_DATA = tomllib.loads((PACKAGE / "catalog" / "lm_eval.toml").read_text(encoding="utf-8"))
TASKS = {name: msgspec.convert({"task": name} | facts, KnownTask) for name, facts in _DATA["tasks"].items()}
SETS: dict[str, list[str]] = {name: [PREFIX + each for each in members] for name, members in _DATA["sets"].items()}


@functools.cache
def folders_by_name() -> dict[str, list[str]]:
    """Every task, group and tag, with the folders under lm-eval's tasks/ that define it."""
    lines = (line.split("\t") for line in NAMES_FILE.read_text(encoding="utf-8").splitlines())
    return {name: folders.split() for folders, *names in lines for name in names}
