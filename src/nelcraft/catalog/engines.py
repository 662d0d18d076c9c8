"""The programs that serve a model, as engines.toml describes them."""

import re
import shlex
import tomllib
from collections.abc import Mapping
from functools import cache
from pathlib import PurePosixPath
from typing import Any, Literal

import msgspec

from nelcraft.base.locations import PACKAGE

NAMES_FOLDER = PACKAGE / "catalog" / "engine_names"

# What a flag is for, whatever an engine calls it.
Role = Literal[
    "model",
    "name",
    "context",
    "sequences",
    "tensor_parallel",
    "pipeline_parallel",
    "data_parallel",
    "tool_parser",
    "reasoning_parser",
    "chat_template",
    "cache_type",
    "quantization",
    "config_override",
    "revision",
    "remote_code",
]
ParserRole = Literal["tool_parser", "reasoning_parser"]
# With this, SGLang divides the tensor-parallel GPUs among its data-parallel copies instead of adding more.
DP_ATTENTION = "--enable-dp-attention"
# The image of a config for this machine, which is served by whatever version is installed.
INSTALLED = "installed"
_MULTIPLIERS = {"": 1, "k": 1000, "K": 1024, "m": 1000**2, "M": 1024**2}


class KnownNames(msgspec.Struct, frozen=True):
    """All that the pinned version accepts. The sets are empty for an engine whose wheel is not read."""

    flags: frozenset[str] = frozenset()
    tool_parsers: frozenset[str] = frozenset()
    reasoning_parsers: frozenset[str] = frozenset()
    cache_types: frozenset[str] = frozenset()


class FamilyNeeds(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """What one engine needs in order to serve one model family."""

    args: str = ""
    # Added only when a benchmark calls tools.
    tool_args: str = ""
    # The server starts only with a KV cache type that begins with this.
    cache_type: str = ""
    reasoning_parser: str = ""


class Engine(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    name: str
    title: str
    # Its executable, the wheel whose names are checked, and a regular expression that finds it in a command.
    program: str
    package: str = ""
    pattern: str
    weights: Literal["safetensors", "gguf"] = "safetensors"
    health: str = "/health"
    # The launcher's `deployment` group. An empty image or command leaves that group's own.
    deployment: str
    image: str = ""
    command: str = ""
    hub_command: str = ""
    # Shell lines that go before the command on a cluster.
    setup: str = ""
    # One server over several nodes takes either another command or more arguments. Without both it is refused.
    nodes_command: str = ""
    nodes_args: str = ""
    # True if `launch --here` installs it when it is not on PATH.
    installed_on_demand: bool = False
    # A bare server on this machine, outside any config.
    start: str
    hub_start: str = ""
    # The command that lists the installed version's flags.
    help: str = ""
    # A file that only its build for CPUs has, as a pattern from the folder above bin/, and what that build needs.
    cpu_build: str = ""
    cpu_args: str = ""
    # A regular expression for the line of its log after which it prints the error that ends it.
    fatal: str = ""
    # How it gets a key without an argument that holds it: in a variable, or as a line of the file for `--config`.
    key_variable: str = ""
    key_file: str = ""
    # Arguments for every model, for parsing tool calls, and for spreading experts over GPUs.
    args: str = ""
    tool_args: str = ""
    expert_args: str = ""
    # False if it spreads whole layers over the GPUs that it sees, so that any number of them works.
    splits_tensors: bool = True
    # If set, the server runs this many sequences at once and divides its context among them.
    slots: int | None = None
    # The most requests at once that are worth sending to one server.
    concurrency: int | None = None
    # False if it refuses a request that has a field it does not know.
    ignores_unknown_fields: bool = True
    # Of the fields that nelcraft adds to each request.
    refused_fields: tuple[str, ...] = ()
    # Every spelling of each flag. nelcraft writes the first.
    flags: dict[Role, list[str]]
    # Its names for parsers, where they differ from those in families.toml, and the name that makes it choose one.
    tool_parsers: dict[str, str] = {}
    reasoning_parsers: dict[str, str] = {}
    any_parser: str = ""
    families: dict[str, FamilyNeeds] = {}
    # Shown by `new` unless the site profile names an image.
    note: str = ""

    @property
    def known(self) -> KnownNames:
        return _known_names(self.name)

    @property
    def image_key(self) -> str:
        """The key of the site profile that replaces its image."""
        return f"images.{self.name.replace('.', '_')}"

    def role_of(self, flag: str) -> Role | None:
        written = flag.replace("_", "-")
        return next(
            (role for role, flags in self.flags.items() if written in (f.replace("_", "-") for f in flags)), None
        )

    def completions(self, flag: str, flags: frozenset[str] = frozenset()) -> list[str]:
        """The flags that this one is short for. It is empty for a flag that is written in full."""
        name, flags = flag.replace("_", "-"), flags or self.known.flags
        return [] if name in flags else sorted(known for known in flags if known.startswith(name))

    def accepts(self, flag: str, flags: frozenset[str] = frozenset()) -> bool | None:
        """Whether the version with these `flags`, or else the pinned one, has this flag. None if that is not known."""
        if not (flags := flags or self.known.flags):
            return None
        # Both take a unique prefix. vLLM also takes underscores, `--no-SWITCH` and `--json-flag.key`.
        name = flag.partition("=")[0].partition(".")[0].replace("_", "-")
        return name in flags or name.replace("--no-", "--", 1) in flags or len(self.completions(name, flags)) == 1

    def parsers(self, role: ParserRole) -> frozenset[str]:
        return self.known.tool_parsers if role == "tool_parser" else self.known.reasoning_parsers

    def parser_name(self, role: ParserRole, name: str) -> str:
        """Its own name for a parser of families.toml."""
        renamed = self.tool_parsers if role == "tool_parser" else self.reasoning_parsers
        return renamed.get(name) or (name if name in self.parsers(role) else self.any_parser or name)

    def start_command(self, model: str, name: str, port: int, *, from_hub: bool = False) -> list[str]:
        start = self.hub_start if from_hub and self.hub_start else self.start
        return [word.format(model=model, name=name, port=port) for word in shlex.split(start)]

    @property
    def remote_code_advice(self) -> str:
        flag = self.flags["remote_code"][0]
        return f"nelcraft runs a checkpoint's own Python only if you ask: if you trust it, give --engine-args={flag}"


@cache
def _known_names(engine: str) -> KnownNames:
    file = NAMES_FOLDER / f"{engine}.json"
    return msgspec.json.decode(file.read_bytes(), type=KnownNames) if file.exists() else KnownNames()


_DATA = tomllib.loads((PACKAGE / "catalog" / "engines.toml").read_text(encoding="utf-8"))
ENGINES = {name: msgspec.convert(facts | {"name": name}, Engine) for name, facts in _DATA.items()}


def engine_named(text: str) -> Engine | None:
    """By its name, title or program, in any case and with any punctuation."""

    def letters(word: str) -> str:
        return "".join(filter(str.isalnum, word.lower()))

    return next((e for e in ENGINES.values() if letters(text) in map(letters, (e.name, e.title, e.program))), None)


def engine_of(command: str) -> Engine | None:
    """The engine that a command, such as a resolved `deployment.command`, starts."""
    return next((engine for engine in ENGINES.values() if re.search(engine.pattern, command)), None)


def flag_number(text: str | None) -> int | None:
    """The value of a flag that counts something. vLLM takes `64k` for 64,000 and `64K` for 65,536."""
    match = re.fullmatch(r"(\d{1,12}(?:\.\d+)?)([kKmM]?)", text or "")
    return int(float(match[1]) * _MULTIPLIERS[match[2]]) if match else None


def served_model(deployment: Mapping[str, Any]) -> str | None:
    """The Hugging Face id, folder or GGUF file that a resolved `deployment` section serves, as the host names it."""
    folder = deployment.get("checkpoint_path")
    path = str(PurePosixPath(str(folder), str(deployment.get("model_file") or ""))) if folder else None
    return deployment.get("hf_model_handle") or path
