"""Write catalog/engine_names/ENGINE.json: the flags and parser names in the wheel that engines.toml pins.

The wheels are downloaded once (350 MB) without their dependencies. Their source is parsed, never imported.
"""

import ast
import json
import sys
from collections.abc import Callable, Iterator
from itertools import permutations
from pathlib import Path

from uv import find_uv_bin

from nelcraft.catalog.engines import ENGINES, NAMES_FOLDER
from nelcraft.machine.environments import cached, run_installer

Names = dict[str, list[str]]


def unpacked(package: str) -> Path:
    def build(folder: Path) -> None:
        platform = ("--python-version", "3.12", "--python-platform", "x86_64-manylinux_2_34")
        options = ("--python", sys.executable, "--no-deps", "--no-cache", "--only-binary", ":all:", *platform)
        run_installer(find_uv_bin(), "pip", "install", *options, "--target", folder, package)
        for library in folder.rglob("*.so"):
            library.unlink()

    return cached("engine-source", [package], build)


def nodes(*files: Path) -> Iterator[ast.AST]:
    for file in files:
        yield from ast.walk(ast.parse(file.read_text(encoding="utf-8")))


def strings(node: ast.AST) -> list[str]:
    return [part.value for part in ast.walk(node) if isinstance(part, ast.Constant) and isinstance(part.value, str)]


def added_flags(*files: Path) -> Iterator[str]:
    for node in nodes(*files):
        if isinstance(node, ast.Call) and getattr(node.func, "attr", "") == "add_argument":
            yield from (name for argument in node.args for name in strings(argument) if name.startswith("-"))


def field_flags(*files: Path) -> Iterator[str]:
    """Both projects turn the fields of some classes into flags."""
    for node in nodes(*files):
        for field in node.body if isinstance(node, ast.ClassDef) else ():
            if isinstance(field, ast.AnnAssign) and isinstance(field.target, ast.Name):
                options = {k.arg: k.value for k in ast.walk(field.annotation) if isinstance(k, ast.keyword)}
                if "no_cli" not in options and not field.target.id.startswith("_"):
                    own = strings(options["cli_name"]) if "cli_name" in options else []
                    yield from own or ["--" + field.target.id.replace("_", "-")]
                    yield from strings(options["aliases"]) if "aliases" in options else ()


def registry(file: Path, variable: str) -> list[str]:
    """The keys of the dictionary, or the items of the list, that is assigned to `variable`."""
    assignments = (node for node in nodes(file) if isinstance(node, ast.Assign))
    return sorted(
        next(ast.literal_eval(node.value) for node in assignments if ast.unparse(node.targets[0]) == variable)
    )


def vllm_names(root: Path) -> Names:
    # It has moved between releases, and other commands have files of the same name.
    (server,) = (file for file in root.glob("vllm/**/cli_args.py") if "class FrontendArgs" in file.read_text())
    flags = {*added_flags(root / "vllm/engine/arg_utils.py", server), *field_flags(server)}
    # Its parser gives each --enable-x a --disable-x, and the reverse.
    for one, other in permutations(("--enable-", "--disable-")):
        flags |= {flag.replace(one, other) for flag in flags}
    cache = (node for node in nodes(root / "vllm/config/cache.py") if isinstance(node, ast.Assign))
    return {
        "flags": sorted(flags),
        "cache_types": sorted(next(strings(node) for node in cache if ast.unparse(node.targets[0]) == "CacheDType")),
        "tool_parsers": registry(root / "vllm/tool_parsers/__init__.py", "_TOOL_PARSERS_TO_REGISTER"),
        "reasoning_parsers": registry(root / "vllm/reasoning/__init__.py", "_REASONING_PARSERS_TO_REGISTER"),
    }


def sglang_names(root: Path) -> Names:
    server = root / "sglang/srt"
    flags = {*added_flags(server / "server_args.py"), *field_flags(*(server / "arg_groups/fields").glob("*.py"))}
    (reasoning,) = (server / "parser").glob("*names.py")
    return {
        "flags": sorted(flags),
        "tool_parsers": ["auto", *registry(server / "function_call/parser_names.py", "TOOL_CALL_PARSER_NAMES")],
        "reasoning_parsers": ["auto", *registry(reasoning, "REASONING_PARSER_NAMES")],
    }


READERS: dict[str, Callable[[Path], Names]] = {"vllm": vllm_names, "sglang": sglang_names}


def names_in_wheel(engine: str) -> Names:
    return READERS[engine](unpacked(ENGINES[engine].package))


if __name__ == "__main__":
    for name in READERS:
        (NAMES_FOLDER / f"{name}.json").write_text(json.dumps(names_in_wheel(name), indent=1) + "\n")
