"""The flags with which a deployment starts its serving engine."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from nelcraft.catalog.engines import DP_ATTENTION, Engine, engine_of, flag_number
from nelcraft.config.launcher import Deployment
from nelcraft.config.text import Position, Text, is_known
from nelcraft.launcher.lint.containers import Container
from nelcraft.launcher.lint.shell.state import MAYBE

PARALLEL_FLAGS = ("tensor_parallel", "pipeline_parallel", "data_parallel")
_READ_A_FILE = {"config", "extra-llm-api-options"}


class Flag(NamedTuple):
    # Up to any `=`.
    written: Text
    values: list[Text]

    @property
    def name(self) -> str:
        return self.written.removesuffix(MAYBE).lstrip("-").replace("_", "-")

    @property
    def is_switch(self) -> bool:
        return self.name.startswith(("enable-", "disable-", "no-", "trust-", "enforce-"))


@dataclass(frozen=True)
class ServerCommand:
    server: Deployment
    engine: Engine
    # In the order given.
    given: list[Flag]
    # The values of each flag, under its role where it has one (such as `context`), and else under its name.
    flags: dict[str, list[Text]]
    # Where a flag would be added.
    at: Position
    # False when flags may also come from a file or a variable.
    sees_all: bool

    @property
    def missing_tool_flags(self) -> list[str]:
        """The flags for parsing tool calls that the server certainly lacks."""
        needed = {flag.lstrip("-"): flag for flag in self.engine.tool_args.split()}
        if "tool_parser" in self.engine.flags:
            needed["tool_parser"] = self.engine.flags["tool_parser"][0]
        return [flag for key, flag in needed.items() if self.sees_all and key not in self.flags]

    @property
    def lacks_reasoning_parser(self) -> bool:
        return self.sees_all and "reasoning_parser" in self.engine.flags and "reasoning_parser" not in self.flags

    @property
    def context(self) -> int | None:
        """The tokens that one request may use."""
        total = self.number("context")
        return total and total // ((self.engine.slots and self.number("sequences")) or 1)

    def text(self, flag: str) -> Text | None:
        """The flag's value, if it is given and known."""
        values = self.flags.get(flag)
        return values[0] if values and is_known(values[0]) else None

    def number(self, flag: str) -> int | None:
        return flag_number(self.text(flag))

    @property
    def gpus(self) -> int | None:
        """How many the server uses, if its flags settle that."""
        flags = [flag for flag in PARALLEL_FLAGS if flag in self.flags]
        if DP_ATTENTION.lstrip("-") in self.flags:
            flags = [flag for flag in flags if flag != "data_parallel"]
        sizes = [self.number(flag) for flag in flags]
        is_settled = self.sees_all and self.engine.splits_tensors and None not in sizes
        return math.prod(filter(None, sizes)) if is_settled else None


def server_commands(container: Container) -> Iterator[ServerCommand]:
    if not isinstance(container.owner, Deployment):
        return
    extra_args = container.owner.node.get("extra_args")
    for call in container.effects.calls:
        starts = (number for number in range(min(len(call.words), 8)) if engine_of(" ".join(call.words[: number + 1])))
        start = None if call.is_builtin or call.words[1:2] == ["-v"] else next(starts, None)
        if start is None or not (engine := engine_of(" ".join(call.words[: start + 1]))):
            continue
        model, given = _flags([word for word in call.words[start + 1 :] if word != "serve"])
        flags = {"model": model} if model else {}
        flags |= {engine.role_of(flag.written.removesuffix(MAYBE)) or flag.name: flag.values for flag in given}
        if flags.keys() & {"version", "help"}:
            continue
        at = extra_args.at if is_default(container.owner, call.words[0]) and extra_args.text else call.words[0].at()
        # An unknown word after a flag's one value, or after a switch, may hold more flags.
        loose = [*model[1:], *(word for flag in given for word in flag.values[0 if flag.is_switch else 1 :])]
        sees_all = not _READ_A_FILE & flags.keys() and all(map(is_known, loose))
        yield ServerCommand(container.owner, engine, given, flags, at, sees_all)


def is_default(server: Deployment, word: Text) -> bool:
    """Whether the word is from the launcher's command or from `base_command`, to which `extra_args` adds."""
    base = server.node.get("base_command")
    return not word.origin().verbatim or (base.present and word.origin().scalar is base.written.origin().scalar)


def vllm_minor_version(image: str) -> int | None:
    """The 26 of `vllm/vllm-openai:v0.26.0`, or of a .sqsh file that is named after that image."""
    version = re.search(r"vllm-openai[:+_-]v?0\.(\d+)", image)
    return int(version[1]) if version else None


def _flags(words: list[Text]) -> tuple[list[Text], list[Flag]]:
    """The words before the first flag, and the flags."""
    leading: list[Text] = []
    flags: list[Flag] = []
    for word in words:
        if re.match(r"--?[A-Za-z]", word):
            written, has_value, _ = word.partition("=")
            flags.append(Flag(word.cut(0, len(written)), [word.cut(len(written) + 1)] if has_value else []))
        else:
            (flags[-1].values if flags else leading).append(word)
    return leading, flags
