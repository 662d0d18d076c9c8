"""Inline the files of job_scripts/ into the Gym and GDPVal templates. A test checks that they are current."""

import ast
import re
import textwrap
from pathlib import Path

from nelcraft.base.locations import SKILL
from nelcraft.runner.bundle import runner_bundle

SCRIPTS = Path(__file__).parents[1] / "job_scripts"
EXAMPLES = SKILL / "recipes" / "examples"
_ORIGIN = "pre_cmd unpacks these. They are copies, without comments, of job_scripts/ in nelcraft's repository."
_SHARED = ("job_manifest.py", "core_evals")
# For each template, the scripts that make its pre_cmd, and the files and folders of its job_files.
TEMPLATES = {
    "gym": (("install.sh", "unpack.sh"), (*_SHARED, "gym_job.py")),
    "gdpval": (("install.sh", "gdpval_tools.sh", "unpack.sh"), (*_SHARED, "gdpval_job")),
}


def source(path: Path) -> str:
    """Without its first-line interpreter, and with `${` escaped, since the launcher would resolve it."""
    text = re.sub(r"\A#!.*\n", "", path.read_text(encoding="utf-8"))
    return (bare_code(text) if path.suffix == ".py" else text).replace("${", "\\${")


def bare_code(python: str) -> str:
    """Only the first docstring, and no comment or blank line: run.sub holds the config three times, in 128 KiB."""
    statements = [node for node in ast.walk(ast.parse(python)) if isinstance(node, ast.Expr) and node.lineno > 1]
    docstrings = [node for node in statements if isinstance(node.value, ast.Constant)]
    lines = python.splitlines(keepends=True)
    for node in docstrings:
        lines[node.lineno - 1 : node.end_lineno] = [""] * len(lines[node.lineno - 1 : node.end_lineno])
    code = [line for line in lines if line.strip() and not line.lstrip().startswith("#")]
    return "".join(line[(len(line) - len(line.lstrip())) // 2 :] for line in code)


def block(key: str, text: str, depth: int) -> str:
    return textwrap.indent(f"{key}: |\n" + textwrap.indent(text, "  "), "  " * depth)


def job_files(names: tuple[str, ...]) -> str:
    paths = [path for name in names for path in [SCRIPTS / name, *sorted((SCRIPTS / name).rglob("*"))]]
    files = [path for path in paths if path.is_file() and "__pycache__" not in path.parts]
    blocks = [block(path.relative_to(SCRIPTS).as_posix(), source(path), 1) for path in files]
    return f"job_files:  # {_ORIGIN}\n" + "".join(blocks)


def replaced(text: str, key: str, depth: int, new: str) -> str:
    """The text with `new` in place of that key and all that is indented below it."""
    indent = "  " * depth
    old = re.compile(rf"^{indent}{key}:.*\n(?:\n*{indent} .*\n)*", re.MULTILINE)
    return old.sub(lambda _: new, text, count=1)


def generated_files() -> dict[Path, str]:
    generated = {}
    for name, (setup, files) in TEMPLATES.items():
        path = EXAMPLES / f"{name}.yaml"
        pre_cmd = block("pre_cmd", "".join(source(SCRIPTS / script) for script in setup), 1)
        text = replaced(path.read_text(encoding="utf-8"), "pre_cmd", 1, pre_cmd)
        text = re.sub(r"(?m)^(  runner: )\S+", rf"\g<1>{runner_bundle()[0]}", text)
        generated[path] = replaced(text, "job_files", 0, job_files(files))
    return generated


if __name__ == "__main__":
    for path, text in generated_files().items():
        path.write_text(text, encoding="utf-8")
