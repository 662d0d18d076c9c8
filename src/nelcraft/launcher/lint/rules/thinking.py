"""Whether the model thinks as the config means it to, and has a parser and enough tokens for that."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from nelcraft.catalog.families import FAMILIES, Family
from nelcraft.checkpoints import limits
from nelcraft.config.launcher import JobConfig
from nelcraft.config.pinned_launcher import harnesses_of, launcher_harnesses
from nelcraft.config.spelling import misspelling_of
from nelcraft.config.text import Position, is_known
from nelcraft.config.tree import KeyPath, Node
from nelcraft.launcher.lint.gym_keys import AGENT, TOKEN_LIMITS
from nelcraft.launcher.lint.linted_config import LintedConfig
from nelcraft.launcher.lint.rule import PARAMS_BLOCK, Hit, rule

_THINKING_KEY = re.compile(r"(?:enable_)?(?:thinking|reasoning)(?:_mode|_effort|_enabled)?")
TEMPLATE_ARGUMENTS = "chat_template_kwargs"
# vLLM and SGLang look for these only among the chat template's arguments.
TEMPLATE_SWITCHES = ("enable_thinking", "thinking")
PUT_IT_IN_PLACE = f"put it under the adapter's `params_to_add.{TEMPLATE_ARGUMENTS}`"
_OFF = ("false", "0", "no", "off", "none", "disabled")
_ADAPTER_BLOCK = "evaluation.nemo_evaluator_config.target.api_endpoint.adapter_config"
# Below this, a reasoning model is cut off on many hard tasks.
_FEWEST_THINKING_TOKENS = 16_384
_LIMIT_FIELDS = ("max_tokens", "max_completion_tokens", "max_output_tokens")


class ThinkingSwitch(NamedTuple):
    at: Position
    # Empty for a switch in the system prompt.
    key: str
    value: str

    @property
    def is_off(self) -> bool:
        return self.value.lower() in _OFF

    @property
    def is_on(self) -> bool:
        return is_known(self.value) and not self.is_off


def _request_fields(job: JobConfig) -> Iterator[tuple[KeyPath, Node]]:
    """Every value that the adapter adds to a request, with its path in the request."""
    for path, node in job.endpoint.get("adapter_config").walk():
        if "params_to_add" in path and not node.children:
            yield path[path.index("params_to_add") + 1 :], node


def _is_misplaced(linted: LintedConfig, path: KeyPath, node: Node) -> bool:
    """Another provider's endpoint may read the switch elsewhere."""
    is_a_switch = bool(path) and path[-1] in TEMPLATE_SWITCHES and isinstance(node.value, bool)
    return is_a_switch and path[:-1] != (TEMPLATE_ARGUMENTS,) and bool(linted.policy_commands)


def _thinking_switches(linted: LintedConfig, job: JobConfig) -> Iterator[ThinkingSwitch]:
    """Only those that reach the server."""
    for path, node in _request_fields(job):
        may_be_a_switch = any(map(_THINKING_KEY.fullmatch, path)) or not is_known(node.value)
        if may_be_a_switch and not _is_misplaced(linted, path, node):
            yield ThinkingSwitch(node.key_at, "".join(path[-1:]), str(node.value))
    for _, node in job.endpoint.get("adapter_config").walk():
        if prompt := re.search(r"/(no_)?think|thinking (?:on|(off))", node.text):
            yield ThinkingSwitch(node.at, "", "off" if any(prompt.groups()) else "on")
    for run in (run for run in linted.gym_calls if run.job is job):
        for key, setting in run.settings.items():
            name, is_dropped = key.rpartition(".")[2], key.startswith(AGENT) and run.is_on(key)
            if _THINKING_KEY.fullmatch(name) and "judge" not in key and not is_dropped:
                yield ThinkingSwitch(setting.at, name, str(setting.value))
    for command in linted.policy_commands:
        for flag, words in command.flags.items():
            switch = re.search(rf"({_THINKING_KEY.pattern})\W+(\w+)", f"{flag} {' '.join(words)}")
            if "chat-template-kwargs" in flag and switch and words:
                yield ThinkingSwitch(words[0].at(), switch[1], switch[2])


def _possible_families(linted: LintedConfig) -> list[Family]:
    """The model's own family if it is known, and else all that use the server's reasoning parser."""
    return [linted.model.family] if linted.model.family else _families_of_parser(linted)


def _families_of_parser(linted: LintedConfig) -> list[Family]:
    return [
        family
        for command in linted.policy_commands
        for family in FAMILIES.values()
        if family.reasoning_parser and (parser := command.text("reasoning_parser")) != command.engine.any_parser
        if parser == command.engine.parser_name("reasoning_parser", family.reasoning_parser)
    ]


def _always_think(families: list[Family]) -> bool:
    return bool(families) and all(family.thinks == "always" for family in families)


@rule("thinking-off", "warning", _ADAPTER_BLOCK)
def thinking_off(linted: LintedConfig) -> Iterator[Hit]:
    """A model that does not think loses most GDPVal comparisons, so its score says little about it. Gym drops the
    agent's own thinking flag, so the adapter, Gym's policy proxy or the server must set it. A model that always or
    never thinks needs no switch.

    Before:
        params_to_add:
          chat_template_kwargs: {enable_thinking: false}
    After:
        params_to_add:
          chat_template_kwargs: {enable_thinking: true}
    """
    has_no_switch = linted.model.thinks in ("always", "never") or _always_think(_possible_families(linted))
    # A server with no reasoning parser is taken to serve a model that does not think.
    is_unparsed = any(command.lacks_reasoning_parser for command in linted.policy_commands)
    for run in [] if has_no_switch else linted.generating_gdpval_runs:
        switches = list(_thinking_switches(linted, run.job))
        for switch in (switch for switch in switches if switch.is_off):
            yield Hit(switch.at, "thinking is off, which costs a model most of its GDPVal score", "turn it on")
        if not switches and not is_unparsed and linted.is_complete and not run.hidden:
            at = run.job.endpoint.get("adapter_config", "params_to_add").key_at
            fix = f"set the model's switch, such as `enable_thinking`, in the adapter's `{TEMPLATE_ARGUMENTS}`"
            yield Hit(at, "nothing turns thinking on", fix)


@rule("thinking-switch", "warning", _ADAPTER_BLOCK)
def thinking_switch(linted: LintedConfig) -> Iterator[Hit]:
    """The server silently ignores a thinking switch that is in the wrong place, misspelled, or meant for another model
    family. A chat template also takes the text `"false"` for true. The model then keeps its default.

    Before:
        params_to_add:
          enable_thinking: true
    After:
        params_to_add:
          chat_template_kwargs: {enable_thinking: true}
    """
    for job in linted.config.jobs:
        yield from _unread_fields(linted, job)
        yield from _switches_of_other_families(linted, job)
        yield from _unsent_extras(linted, job)
    for run in linted.gdpval_runs:
        dropped = run.get(f"{AGENT}.enable_thinking")
        if dropped and run.is_on(dropped.key):
            yield Hit(dropped.at, "Gym never sends the agent's `enable_thinking` to the model", PUT_IT_IN_PLACE)


def _unsent_extras(linted: LintedConfig, job: JobConfig) -> Iterator[Hit]:
    """Only for a harness whose settings are known, or for a Gym command that the config itself holds."""
    rendered = [run.container for run in linted.gym_calls if run.job is job and run.container.rendering]
    templates = " ".join(container.templates for container in rendered)
    harnesses = [launcher_harnesses()[name] for name in harnesses_of(job.name)]
    for key in (*TEMPLATE_SWITCHES, TEMPLATE_ARGUMENTS) if linted.template_name or rendered or harnesses else ():
        is_read = f"extra.{key}" in templates or any(key in harness.extra for harness in harnesses)
        if (node := job.params.get("extra", key)).present and not is_read:
            yield Hit(node.key_at, f"the harness does not send `{key}` to the model", PUT_IT_IN_PLACE)


def _unread_fields(linted: LintedConfig, job: JobConfig) -> Iterator[Hit]:
    for path, node in _request_fields(job):
        in_template = path[:-1] == (TEMPLATE_ARGUMENTS,)
        meant = misspelling_of(path[-1], TEMPLATE_SWITCHES) if path else None
        if _is_misplaced(linted, path, node):
            yield Hit(node.key_at, f"the server does not look for `{path[-1]}` here", PUT_IT_IN_PLACE)
        elif in_template and meant not in (None, path[-1]):
            yield Hit(node.key_at, f"the chat template does not read `{path[-1]}`; did you mean `{meant}`?")
        elif in_template and meant and node.known and not isinstance(node.value, bool):
            message = "the chat template expects a boolean, and takes any text for true"
            yield Hit(node.at, message, "write true or false unquoted")


def _switches_of_other_families(linted: LintedConfig, job: JobConfig) -> Iterator[Hit]:
    families, switches = _possible_families(linted), list(_thinking_switches(linted, job))
    used = {switch.key for switch in switches}
    fields = (field for family in families for field in Node.of(family.switch, job.node.written).walk())
    own = {path[-1] for path, node in fields if path and not node.children}
    for switch in (switch for switch in switches if switch.key in TEMPLATE_SWITCHES and families):
        if _always_think(families) and switch.is_off:
            yield Hit(switch.at, "this model always thinks, so it cannot be turned off", "delete the switch")
        elif own and not own & used:
            names = " or ".join(f"`{name}`" for name in sorted(own))
            basis = "this model" if linted.model.family else "a model with this reasoning parser"
            yield Hit(switch.at, f"{basis} does not read `{switch.key}`", f"use {names}")


@rule("reasoning-parser", "warning", "deployment")
def reasoning_parser(linted: LintedConfig) -> Iterator[Hit]:
    """Without a reasoning parser, the model's reasoning is graded as part of its answer. With one, a model that does
    not think can have its whole reply taken for reasoning, so that every answer is empty. That is an error when the
    checkpoint's chat template proves it.

    Before:
        checkpoint_path: /shared/models/Qwen3-Coder-30B-A3B-Instruct
    After:
        checkpoint_path: /shared/models/Qwen3-30B-A3B
    """
    switches = [switch for job in linted.config.jobs for switch in _thinking_switches(linted, job)]
    facts, family = linted.model
    is_on = any(switch.is_on and switch.key for switch in switches) and linted.model.thinks != "never"
    for command in linted.policy_commands:
        parser = command.text("reasoning_parser")
        if command.lacks_reasoning_parser and linted.is_complete and (is_on or linted.model.thinks == "always"):
            message = "the model thinks, but the server does not separate its reasoning from its answer"
            yield Hit(command.at, message, f"add `{command.engine.flags['reasoning_parser'][0]}`")
        elif parser and (problem := limits.reasoning_parser_problem(family, facts)):
            yield Hit(parser.at(), problem, "remove the parser", severity="error" if facts.template_thinks else None)
        elif parser and any(switch.is_off for switch in switches) and _always_think(_families_of_parser(linted)):
            message = "thinking is off, but this parser expects reasoning first, so the answers can come back empty"
            yield Hit(parser.at(), message, "turn thinking on, or remove the parser")


@rule("thinking-budget", "warning", PARAMS_BLOCK)
def thinking_budget(linted: LintedConfig) -> Iterator[Hit]:
    """Reasoning counts toward the token limit of a response. With fewer than 16,384 tokens, many answers are cut off
    and count as wrong. A limit of half the context or more is accepted, since it cannot be raised much.

    Before:
        max_new_tokens: 2048
    After:
        max_new_tokens: 65536
    """
    contexts = [command.context for command in linted.policy_commands]
    contexts.append(linted.own_section.get("context_tokens").value)
    enough = min([_FEWEST_THINKING_TOKENS, *(context // 2 for context in contexts if isinstance(context, int))])
    for job in linted.config.jobs:
        if not _thinks(linted, job):
            continue
        nodes = [job.params.get("max_new_tokens")]
        nodes += [node for path, node in _request_fields(job) if "".join(path) in _LIMIT_FIELDS]
        nodes += [entry.get("max_output_tokens") for entry in linted.root.get("gym", "benchmarks").items]
        given = [(node.at, node.value) for node in nodes]
        settings = (run.get(key) for run in linted.gym_calls if run.job is job for key in TOKEN_LIMITS)
        given += [(setting.value_at, setting.value) for setting in settings if setting]
        for at, limit in given:
            if type(limit) is int and 0 < limit < enough:
                message = f"the model thinks, and with {limit:,} tokens for a response many answers will be cut off"
                yield Hit(at, message, f"allow at least {enough:,} tokens, or turn thinking off")


def _thinks(linted: LintedConfig, job: JobConfig) -> bool:
    switches = list(_thinking_switches(linted, job))
    if linted.model.thinks == "never" or any(switch.is_off for switch in switches):
        return linted.model.thinks == "always"
    has_parser = any("reasoning_parser" in command.flags for command in linted.policy_commands)
    return has_parser or linted.model.thinks == "always" or any(switch.is_on for switch in switches)
