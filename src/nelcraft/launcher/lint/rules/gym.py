"""The arguments of any NeMo Gym command."""

import re
from collections.abc import Iterator, Mapping

from nelcraft.config.spelling import did_you_mean, nearest
from nelcraft.config.text import is_known
from nelcraft.launcher.lint import gym_keys
from nelcraft.launcher.lint.gym import GymCall, GymSetting
from nelcraft.launcher.lint.gym_keys import RESOURCES, ValueKind
from nelcraft.launcher.lint.rule import GYM_BLOCK, Hit, line_of, rule
from nelcraft.launcher.lint.shell.state import MAYBE
from nelcraft.launcher.lint.subject import Subject

_SERVER_NAMES = {path.partition(".")[0]: path for path in gym_keys.SERVERS}
_BOOLEANS = ("true", "false", "yes", "no", "on", "off", "1", "0", "t", "f", "y", "n")


@rule("bad-override", "error", GYM_BLOCK)
def bad_override(subject: Subject) -> Iterator[Hit]:
    """The shell splits Gym's arguments at spaces and removes their quotes, and then Hydra parses each one. An argument
    that Hydra cannot parse ends the job, and the error message prints the whole argument.

    Before:
        overrides: ++count_failure_classes_as_zero=[skipped, timeout_exceeded]
    After:
        overrides: ++count_failure_classes_as_zero='[skipped, timeout_exceeded]'
    """
    for gym in subject.gym_calls:
        for word, why in gym.refused:
            key = re.match(r"[-+~]+[\w.-]+|[\w.]+(?==)", word)
            if not re.search(r"(?<!\$)\{\s*(?:config|target)\.", word):  # the `jinja` rule says this better
                fix = "write `++key=value`, in single quotes if the value holds a space, comma or brace"
                yield Hit(word.at(), f"{f'`{key[0]}`' if key else 'this argument'} {why}", fix)


@rule("duplicate-override", "warning", GYM_BLOCK)
def duplicate_override(subject: Subject) -> Iterator[Hit]:
    """When a command gets the same key twice, the last value wins, so editing the first has no effect. If the later one
    has a single `+`, Hydra fails, which is an error.

    Before:
        overrides: ++num_repeats=2 ++num_repeats=1
    After:
        overrides: ++num_repeats=1
    """
    for gym in subject.gym_calls:
        seen: dict[str, GymSetting] = {}
        for setting in gym.overrides:
            merges = isinstance(setting.value, dict) or (setting.key == "config_paths" and gym.call.program == "gym")
            if merges or setting.written.endswith(MAYBE) or not is_known(setting.key):
                continue
            if earlier := seen.get(setting.key):
                message = f"`{setting.key}` is already set at {line_of(earlier.at, setting.at)}"
                fails = re.match(r"\+\w", setting.written)
                yield Hit(setting.at, message, "keep only one of the two", severity="error" if fails else None)
            seen[setting.key] = setting


@rule("unknown-gym-key", "warning", GYM_BLOCK)
def unknown_gym_key(subject: Subject) -> Iterator[Hit]:
    """`++` can add any key, and Gym ignores the keys that it does not know, so the default applies. A wrong server name
    loses every setting under it, which is an error. The keys are those of the Gym version that nelcraft pins.

    Before:
        overrides: ++gdpval_stirrup_agent.responses_api_agents.stirrup_agent.max_turns=100
    After:
        overrides: ++gdpval_stirrup_agent.responses_api_agents.stirrup_agent.agent_max_turns=100
    """
    for gym in subject.gym_calls:
        for setting in gym.settings.values():
            if is_known(setting.key) and (hit := _wrong_server(gym, setting) or _wrong_key(subject, gym, setting)):
                yield hit


def _wrong_server(gym: GymCall, setting: GymSetting) -> Hit | None:
    name, *rest = setting.key.split(".")
    defining = (".entrypoint", "._inherit_from", "._copy", "._delete_key")
    if not rest or any(key.startswith(f"{name}.") and key.endswith(defining) for key in gym.settings):
        return None
    if name in _SERVER_NAMES:
        path = _SERVER_NAMES[name]
        given = ".".join([name, *rest[:2]])
        is_other_model = (
            name == "policy_model" and rest[0] == "responses_api_models" and not nearest(given, [path], 0.96)
        )
        if f"{path}.".startswith(f"{given}.") or is_other_model:
            return None
        return Hit(
            setting.at, f"Gym reads nothing at `{given}`", f"the keys of this server are under `{path}`", None, "error"
        )
    is_server = rest[0].startswith(("responses_api_", "resources_server"))
    if (
        is_server
        and gym.is_gdpval
        and not gym.hidden
        and all("gdpval" in path or "_model" in path for path in gym.config_paths)
    ):
        message = f"GDPVal has no server `{name}`{did_you_mean(name, _SERVER_NAMES)}"
        return Hit(setting.at, message, severity="error" if nearest(name, _SERVER_NAMES, 0.85) else None)
    return None


def _key_table(setting: GymSetting) -> tuple[str, Mapping[str, ValueKind], bool]:
    """The last part of the key that we have a table for, that table, and whether it lists every key."""
    reference = re.fullmatch(rf"{RESOURCES}\.reference_models\..+\.(\w+)", setting.key)
    if reference:
        return reference[1], gym_keys.REFERENCE, True
    tables = {path: keys | gym_keys.EVERY_SERVER for path, keys in gym_keys.SERVERS.items()}
    tables |= {"multistage": gym_keys.MULTISTAGE, "responses_create_params": gym_keys.REQUEST}
    for path, keys in tables.items():
        if setting.key.startswith(f"{path}."):
            return setting.key[len(path) + 1 :].partition(".")[0], keys, True
    return setting.key.partition(".")[0], gym_keys.TOP_LEVEL, False


def _wrong_key(subject: Subject, gym: GymCall, setting: GymSetting) -> Hit | None:
    key, known, lists_every_key = _key_table(setting)
    is_referred_to = any(f"${{{key}" in word for word in gym.call.words)
    if key in known or key in _SERVER_NAMES or key.startswith("_") or is_referred_to:
        return None
    homes = [
        f"{path}.{its}"
        for path, keys in gym_keys.SERVERS.items()
        for its in keys
        if not path.startswith("policy") and (key == its or (known is gym_keys.TOP_LEVEL and _is_short_for(key, its)))
    ]
    if homes and gym.is_gdpval and known is not gym_keys.REQUEST:
        return Hit(setting.at, f"Gym does not read `{key}` here", f"write `++{homes[0]}`")
    # The template passes no config that could read a key of the user's own.
    lists_every_key |= subject.template_name == "gdpval" and known is gym_keys.TOP_LEVEL and not gym.hidden
    if lists_every_key or nearest(key, known, 0.82) or key in ("limit_samples", "max_tokens", "max_new_tokens"):
        return Hit(setting.at, f"Gym has no key `{key}` here{did_you_mean(key, known)}")
    return None


def _is_short_for(key: str, full: str) -> bool:
    """As `max_turns` is for `agent_max_turns`."""
    return "_" in key and f"_{key}_" in f"_{full}_"


@rule("gym-value", "error", GYM_BLOCK)
def gym_value(subject: Subject) -> Iterator[Hit]:
    """Gym checks its values only when its servers start, which is after the job has waited in the queue and loaded the
    model.

    Before:
        overrides: ++gdpval_resources_server.resources_servers.gdpval.reward_mode=rubrics
    After:
        overrides: ++gdpval_resources_server.resources_servers.gdpval.reward_mode=rubric
    """
    for gym in subject.gym_calls:
        for setting in filter(None, map(gym.get, [*gym.settings, *gym_keys.VARIABLES])):
            # A `None` from Jinja, and single braces, have rules of their own.
            is_from_jinja = setting.value == "None" and not setting.written.origin(len(setting.written) - 1).verbatim
            if setting.known and setting.value is not None and not is_from_jinja and (wanted := _wanted(setting)):
                yield Hit(setting.value_at, f"`{setting.key.rpartition('.')[2]}` must be {wanted}")
        for path in gym.config_paths:
            if path not in gym_keys.CONFIGS and (meant := _meant_config(path)):
                at = next((word.at(word.find(path)) for word in gym.call.words if path in word), gym.at)
                yield Hit(at, f"Gym has no `{path}`; did you mean `{meant}`?")


def _meant_config(path: str) -> str | None:
    """Only a typo of a letter or two, since Gym has many configs with similar names."""
    meant = nearest(path, gym_keys.CONFIGS, 0.94 if "/" in path else 0.8)
    return meant if meant and abs(len(meant) - len(path)) <= 2 else None


def _wanted(setting: GymSetting) -> str | None:
    key, known, _ = _key_table(setting)
    kind, value = known.get(key) if setting.key.endswith(key) else None, str(setting.value)
    if (choices := gym_keys.CHOICES.get(setting.key)) and value not in choices:
        return f"one of {', '.join(choices)}{did_you_mean(value, choices)}"
    if kind == "number" and not re.fullmatch(r"-?[\d_.]+(?:e[-+]?\d+)?|inf|null", value):
        return "a number"
    if kind == "switch" and value.lower() not in _BOOLEANS:
        return "true or false"
    if key == "judge_panel" and setting.key.endswith(key) and not isinstance(setting.value, list):
        return "a list, or `null` for a single judge"
    return None
