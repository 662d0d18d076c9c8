"""Finding what to lint: launcher configs, and parts of them in the YAML blocks of Markdown pages."""

import os
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from nelcraft.base.errors import NelcraftError
from nelcraft.config.text import Source
from nelcraft.config.tree import Node
from nelcraft.config.yaml_file import YamlFile

SUFFIXES = (".yaml", ".yml", ".md")

_SKIPPED_FOLDERS = ("node_modules", "site-packages", "__pycache__")
_TOOL_FOLDERS = re.compile(r"\.(?!agents$|claude$|cursor$|codex$).*")
_FENCE = re.compile(r"[ \t]*(`{3,}|~{3,})[ \t]*(\w*)")
# By text and not by parsing, so that a config with broken YAML is still recognised.
_LAUNCHER_GROUP = re.compile(
    r"""(?m)(?:^[ \t]*-[ \t]+|[\[,{][ \t]*)["']?/?execution["']?:[ \t]+["']?\S*(?:slurm|local|lepton)"""
)
_EVALUATION = re.compile(r"""(?m)^[ \t]*["']?evaluation["']?:""")
_TASKS = re.compile(r"""\btasks["']?:\s*(?:#.*\s*)*[-\[][\s{]*(?:&\w+\s+)?["']?(?:name|container)\b""")
_LAUNCHER_WORD = re.compile(r"\b(?:nemo_evaluator_config|served_model_name|auto_export|auxiliary_deployments)\b[\"']?:")
_TASK_KEYS = {"container", "nemo_evaluator_config"}


def files_in(path: Path) -> Iterator[Path]:
    if not path.exists():
        raise NelcraftError(f"{path} does not exist; check the path")
    if not path.is_dir():
        yield path
        return
    for folder, folders, names in os.walk(path):
        folders[:] = sorted(name for name in folders if name not in _SKIPPED_FOLDERS and not _TOOL_FOLDERS.match(name))
        files = (Path(folder, name) for name in sorted(names))
        yield from (file for file in files if file.suffix in SUFFIXES and file.is_file())


def is_for_the_launcher(text: str) -> bool:
    has_tasks = _EVALUATION.search(text) and _TASKS.search(text)
    return bool(has_tasks or _LAUNCHER_GROUP.search(text) or _LAUNCHER_WORD.search(text))


def yaml_blocks(page: Source) -> Iterator[Source]:
    """Each block, after as many empty lines as come before it, so that its positions are the page's."""
    lines = page.text.split("\n")
    opening, start = None, 0
    for number, line in enumerate(lines):
        fence = _FENCE.match(line)
        if fence and opening is None:
            opening, start = fence, number + 1
        elif fence and opening and fence[1].startswith(opening[1]) and not fence[2]:
            if opening[2] in ("yaml", "yml"):
                yield Source(page.file, "\n" * start + "\n".join([*lines[start:number], ""]))
            opening = None


def as_config(file: YamlFile) -> YamlFile:
    """A recipe often shows a task, or a part of `evaluation`, without the sections around it."""
    root = file.root
    if "name" in root.entries and _TASK_KEYS & root.entries.keys():
        root = Node([root], root.written)
    if root.items:
        root = root.nested("tasks")
    if "evaluation" not in root.entries and {"tasks", "nemo_evaluator_config"} & root.entries.keys():
        root = root.nested("evaluation")
    return replace(file, root=root)


def is_fragment(file: YamlFile) -> bool:
    sections = file.root.entries.keys()
    return "defaults" not in sections and not {"execution", "evaluation"} <= sections


def has_launcher_section(root: Node) -> bool:
    return bool({"execution", "deployment", "evaluation", "target", "export", "env_vars"} & root.entries.keys())


def starts_like_a_config(file: Path) -> bool:
    """For a file in a folder that cannot be read whole: a large YAML file is refused only if it is a config."""
    with file.open(errors="replace") as stream:
        return is_for_the_launcher(stream.read(100_000).replace("\0", ""))
