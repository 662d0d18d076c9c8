"""The places in which a config turns a model's thinking on or off."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from nelcraft.config.launcher import JobConfig
from nelcraft.config.text import Position, is_known
from nelcraft.config.tree import KeyPath, Node
from nelcraft.lint.gym_keys import AGENT
from nelcraft.lint.subject import Subject

THINKING_KEY = re.compile(r"(?:enable_)?(?:thinking|reasoning)(?:_mode|_effort|_enabled)?")
TEMPLATE_ARGUMENTS = "chat_template_kwargs"
# vLLM and SGLang look for these only among the chat template's arguments.
TEMPLATE_SWITCHES = ("enable_thinking", "thinking")
PUT_IT_IN_PLACE = f"put it under the adapter's `params_to_add.{TEMPLATE_ARGUMENTS}`"
_OFF = ("false", "0", "no", "off", "none", "disabled")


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


def request_fields(job: JobConfig) -> Iterator[tuple[KeyPath, Node]]:
    """Every value that the adapter adds to a request, with its path in the request."""
    for path, node in job.endpoint.get("adapter_config").walk():
        if "params_to_add" in path and not node.children:
            yield path[path.index("params_to_add") + 1 :], node


def is_misplaced(subject: Subject, path: KeyPath, node: Node) -> bool:
    """Another provider's endpoint may read the switch elsewhere."""
    is_a_switch = bool(path) and path[-1] in TEMPLATE_SWITCHES and isinstance(node.value, bool)
    return is_a_switch and path[:-1] != (TEMPLATE_ARGUMENTS,) and bool(subject.policy_commands)


def thinking_switches(subject: Subject, job: JobConfig) -> Iterator[ThinkingSwitch]:
    """Only those that reach the server."""
    for path, node in request_fields(job):
        if (any(map(THINKING_KEY.fullmatch, path)) or not is_known(node.value)) and not is_misplaced(
            subject, path, node
        ):
            yield ThinkingSwitch(node.key_at, "".join(path[-1:]), str(node.value))
    for _, node in job.endpoint.get("adapter_config").walk():
        if prompt := re.search(r"/(no_)?think|thinking (?:on|(off))", node.text):
            yield ThinkingSwitch(node.at, "", "off" if any(prompt.groups()) else "on")
    for run in (run for run in subject.gym_calls if run.job is job):
        for key, setting in run.settings.items():
            name, is_dropped = key.rpartition(".")[2], key.startswith(AGENT) and run.is_on(key)
            if THINKING_KEY.fullmatch(name) and "judge" not in key and not is_dropped:
                yield ThinkingSwitch(setting.at, name, str(setting.value))
    for command in subject.policy_commands:
        for flag, words in command.flags.items():
            switch = re.search(rf"({THINKING_KEY.pattern})\W+(\w+)", f"{flag} {' '.join(words)}")
            if "chat-template-kwargs" in flag and switch and words:
                yield ThinkingSwitch(words[0].at(), switch[1], switch[2])
