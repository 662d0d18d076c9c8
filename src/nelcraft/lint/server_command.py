"""The flags with which a deployment starts vLLM, SGLang or TensorRT-LLM."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from nelcraft.config.launcher import Server
from nelcraft.config.text import Position, Text, is_known
from nelcraft.lint.scripts import Container
from nelcraft.shell.state import MAYBE

_ENGINES = {
    "vllm": r"(?:^|[/ ])vllm serve\b|\bvllm\.entrypoints\.",
    "sglang": r"\bsglang(?:\.launch_server| serve)\b",
    "trtllm": r"\btrtllm-serve\b",
}
_SPELLINGS = {
    "tensor-parallel-size": ("tp", "tp-size"),
    "pipeline-parallel-size": ("pp", "pp-size"),
    "data-parallel-size": ("dp", "dp-size"),
    "max-model-len": ("context-length", "max-seq-len"),
    "model": ("model-path", "serve"),
}
_CANONICAL = {spelling: name for name, spellings in _SPELLINGS.items() for spelling in spellings}
_TOOL_FLAGS = {"vllm": ("enable-auto-tool-choice", "tool-call-parser"), "sglang": ("tool-call-parser",)}
_MULTIPLIERS = {"": 1, "k": 1000, "K": 1024, "m": 1000**2, "M": 1024**2}


@dataclass(frozen=True)
class ServerCommand:
    server: Server
    engine: str
    # Each flag, under vLLM's name and without its dashes, with the words that follow it.
    flags: dict[str, list[Text]]
    # Where a flag would be added.
    at: Position
    # False when flags may also come from a file or a variable.
    sees_all: bool

    @property
    def missing_tool_flags(self) -> list[str]:
        """Those that the server surely lacks, of the flags that make it parse tool calls."""
        return [f"--{flag}" for flag in _TOOL_FLAGS.get(self.engine, ()) if self.sees_all and flag not in self.flags]

    @property
    def lacks_reasoning_parser(self) -> bool:
        return self.sees_all and "reasoning-parser" not in self.flags

    def text(self, flag: str) -> Text | None:
        """The flag's value, if it is given and known."""
        values = self.flags.get(flag)
        return values[0] if values and is_known(values[0]) else None

    def number(self, flag: str) -> int | None:
        match = re.fullmatch(r"(\d{1,12}(?:\.\d+)?)([kKmM]?)", self.text(flag) or "")
        return int(float(match[1]) * _MULTIPLIERS[match[2]]) if match else None


def server_commands(container: Container) -> Iterator[ServerCommand]:
    if not isinstance(container.owner, Server):
        return
    extra_args = container.owner.node.get("extra_args")
    for call in container.effects.calls:
        start = " ".join(call.words[:8])
        engine = next((name for name, pattern in _ENGINES.items() if re.search(pattern, start)), None)
        if engine and not call.is_builtin:
            flags = _flags(call.words)
            is_packaged = not call.words[0].origin().verbatim
            at = extra_args.at if is_packaged and extra_args.text else call.words[0].at()
            # An unknown word after a flag's one value, or after a switch, may hold more flags.
            loose = [word for name, words in flags.items() for word in words[0 if _is_switch(name) else 1 :]]
            yield ServerCommand(container.owner, engine, flags, at, "config" not in flags and all(map(is_known, loose)))


def _is_switch(name: str) -> bool:
    return name.startswith(("enable-", "disable-", "no-", "trust-", "enforce-"))


def _flags(words: list[Text]) -> dict[str, list[Text]]:
    flags: dict[str, list[Text]] = {}
    values: list[Text] = []
    for word in words:
        if word == "serve" or re.match(r"--?[A-Za-z]", word):
            written, has_value, _ = word.partition("=")
            name = written.removesuffix(MAYBE).lstrip("-").replace("_", "-")
            values = [word.cut(len(written) + 1)] if has_value else []
            flags[_CANONICAL.get(name, name)] = values
        else:
            values.append(word)
    return flags
