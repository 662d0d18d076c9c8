"""The flags with which an engine serves one model: the user's own, the parsers, and what its family needs."""

import re
import shlex
from collections.abc import Collection
from dataclasses import dataclass

from nelcraft.catalog.engines import DP_ATTENTION, Engine, ParserRole, Role, flag_number
from nelcraft.catalog.families import Family
from nelcraft.checkpoints import limits
from nelcraft.checkpoints.serving_facts import CheckpointFacts
from nelcraft.config.inputs import Inputs

NO_PARSER = "none"
_GROUP_ROLES: tuple[Role, ...] = ("pipeline_parallel", "data_parallel")
# Less common ways to quantize: by a flag's name, by a load format, or by overriding config.json.
_QUANTIZING = re.compile(
    r"^[\w-]*(?:quant|torchao|kv[-_](?:cache[-_]d|scales)|fp[48])|^-q\w"
    r"|load[-_]format[ =](?:bitsandbytes|gguf)|quantization_config"
)


@dataclass(frozen=True)
class Arguments:
    """Words for one engine, grouped so that each group is a flag and its values."""

    engine: Engine
    groups: tuple[tuple[str, ...], ...] = ()

    @classmethod
    def parse(cls, engine: Engine, text: str) -> "Arguments":
        """Raises ValueError for an unclosed quotation mark."""
        groups: list[tuple[str, ...]] = []
        for word in shlex.split(text):
            if re.match(r"--?[A-Za-z]", word) or not groups:
                groups.append((word,))
            else:
                groups[-1] += (word,)
        return cls(engine, tuple(groups))

    def value(self, role: Role) -> str | None:
        """The value of the last flag with this role, which is the one that counts, or None if there is none."""
        given = [group for group in self.groups if self._role(group) == role]
        return (given[-1][0].partition("=")[2] or " ".join(given[-1][1:])) if given else None

    @property
    def gpu_groups(self) -> int:
        """How many tensor-parallel groups of GPUs these flags ask for, as pipeline stages or as copies of the model."""
        stages, copies = (flag_number(self.value(role)) or 1 for role in _GROUP_ROLES)
        return stages if (DP_ATTENTION,) in self.groups else stages * copies

    def without(self, roles: Collection[Role]) -> "Arguments":
        return Arguments(self.engine, tuple(group for group in self.groups if self._role(group) not in roles))

    def unquantized(self) -> "Arguments":
        """Without the flags that quantize the weights or the KV cache."""
        groups = self.without(("quantization", "cache_type")).groups
        return Arguments(self.engine, tuple(group for group in groups if not _QUANTIZING.search(" ".join(group))))

    def over(self, defaults: "Arguments") -> "Arguments":
        """These, after those of `defaults` that they do not replace."""
        given = {self._name(group) for group in self.groups}
        return Arguments(self.engine, (*(g for g in defaults.groups if self._name(g) not in given), *self.groups))

    def __str__(self) -> str:
        """Quoted, so that no word is shell syntax."""
        return shlex.join(word for group in self.groups for word in group)

    def _role(self, group: tuple[str, ...]) -> Role | None:
        return self.engine.role_of(re.split("[=.]", group[0])[0])

    def _name(self, group: tuple[str, ...]) -> str:
        return group[0].partition("=")[0].replace("_", "-")


@dataclass(frozen=True)
class ModelToServe:
    own: Arguments
    facts: CheckpointFacts
    family: Family | None
    tool_parser: str | None
    reasoning_parser: str | None
    calls_tools: bool


def server_arguments(served: ModelToServe, inputs: Inputs, notes: list[str]) -> Arguments:
    engine = served.own.engine
    needs = limits.needs_of(engine, served.family)
    words = [*_tool_words(served, inputs, notes), *_reasoning_words(served, inputs, notes), engine.args, needs.args]
    arguments = served.own.over(Arguments.parse(engine, " ".join(words)))
    if problem := limits.cache_type_problem(engine, served.family, arguments.value("cache_type")):
        inputs.refuse("--engine-args", problem)
    if served.facts.has_own_code and "remote_code" in engine.flags and arguments.value("remote_code") is None:
        notes.append(
            f"config.json names Python files of its own, which {engine.title} needs unless it has this model "
            f"built in. {engine.remote_code_advice}"
        )
    return arguments


def _tool_words(served: ModelToServe, inputs: Inputs, notes: list[str]) -> list[str]:
    engine, family = served.own.engine, served.family
    words = []
    known = family and family.tool_parser and engine.parser_name("tool_parser", family.tool_parser)
    if served.tool_parser == NO_PARSER and served.calls_tools:
        inputs.refuse("--tool-parser", "a chosen benchmark calls tools, so the server must parse tool calls")
    elif served.tool_parser != NO_PARSER and (served.tool_parser or known or served.calls_tools):
        flag = _parser_flag(served, "tool_parser", served.tool_parser, known or engine.any_parser, inputs)
        words += [engine.tool_args, flag] if flag else []
    if served.calls_tools and served.own.value("chat_template") is None:
        problem = limits.tool_template_problem(family, served.facts)
        replacement = limits.needs_of(engine, family).tool_args
        if problem and replacement:
            words.append(replacement)
        elif problem:
            flag = next(iter(engine.flags.get("chat_template", ())), "another template")
            notes.append(f"{problem}; give one that does, with --engine-args '{flag} FILE'")
    return words


def _reasoning_words(served: ModelToServe, inputs: Inputs, notes: list[str]) -> list[str]:
    engine, family, asked = served.own.engine, served.family, served.reasoning_parser
    problem = limits.reasoning_parser_problem(family, served.facts)
    if asked == NO_PARSER or (problem and not asked):
        if family and family.thinks == "always":
            notes.append("this model always reasons, so without a reasoning parser its reasoning is graded as well")
        return []
    if problem and served.facts.template_thinks == "never":
        inputs.refuse("--reasoning-parser", f"{problem}; leave the option out")
    elif problem:
        notes.append(f"going by its name, {problem}; leave out --reasoning-parser unless it was trained to reason")
    known = limits.needs_of(engine, family).reasoning_parser or (
        family and family.reasoning_parser and engine.parser_name("reasoning_parser", family.reasoning_parser)
    )
    return [_parser_flag(served, "reasoning_parser", asked, known or engine.any_parser, inputs)]


def _parser_flag(served: ModelToServe, role: ParserRole, asked: str | None, known: str, inputs: Inputs) -> str:
    engine, option = served.own.engine, "--" + role.replace("_", "-")
    if role not in engine.flags:
        if asked:
            inputs.refuse(option, f"{engine.title} has no such parser; it follows the model's chat template")
        return ""
    model_type = served.facts.model_type
    why = f"nelcraft knows none for model_type {model_type}" if model_type else "or --model-config"
    hint = "; `none` if the model does not reason" if role == "reasoning_parser" else ""
    name = inputs.word(option, asked) if asked else inputs.word(f"{option} ({why}{hint})", known)
    return f"{engine.flags[role][0]} {name}"
