"""The arguments of any NeMo Gym command, and the settings that look as if they reached it but do not."""

import re
from collections.abc import Iterator, Mapping

from nelcraft.config.spelling import did_you_mean, nearest
from nelcraft.config.text import is_known
from nelcraft.launcher.lint import gym_keys
from nelcraft.launcher.lint.gym import GymCall, GymSetting
from nelcraft.launcher.lint.gym_keys import RESOURCES, ValueKind
from nelcraft.launcher.lint.linted_config import LintedConfig
from nelcraft.launcher.lint.rule import GYM_BLOCK, PARAMS_BLOCK, Hit, line_of, rule
from nelcraft.launcher.lint.rules.gdpval import unused_by_gdpval
from nelcraft.launcher.lint.shell.state import MAYBE

_SERVER_NAMES = {path.partition(".")[0]: path for path in gym_keys.SERVERS}
_BOOLEANS = ("true", "false", "yes", "no", "on", "off", "1", "0", "t", "f", "y", "n")
_PIN_KEY = re.compile(r"(?:\w+_)?(?:commit|rev|revision|ref|sha|branch|tag|version)")
_INSTALLS_PIN = re.compile(
    r"\b(?:git\b[^\n;&|]*\b(?:checkout|switch|reset --hard)\b|pip install\b[^\n;&|]*(?i:nemo.gym|/Gym))[^\n;]*"
)
_HAS_CHECKOUT = r"(?:(?:\[+|test)\s+-[de]\s+\S*\.git\b|git\b[^\n;]*rev-parse)"
_CUTS_LINES = ("head", "sed", "shuf", "awk", "split")


@rule("bad-override", "error", GYM_BLOCK)
def bad_override(linted: LintedConfig) -> Iterator[Hit]:
    """The shell splits Gym's arguments at spaces and removes their quotes, and then Hydra parses each one. An argument
    that Hydra cannot parse ends the job, and the error message prints the whole argument.

    Before:
        overrides: ++count_failure_classes_as_zero=[skipped, timeout_exceeded]
    After:
        overrides: ++count_failure_classes_as_zero='[skipped, timeout_exceeded]'
    """
    for gym in linted.gym_calls:
        for word, why in gym.refused:
            key = re.match(r"[-+~]+[\w.-]+|[\w.]+(?==)", word)
            if not re.search(r"(?<!\$)\{\s*(?:config|target)\.", word):  # the `jinja` rule says this better
                fix = "write `++key=value`, in single quotes if the value holds a space, comma or brace"
                yield Hit(word.at(), f"{f'`{key[0]}`' if key else 'this argument'} {why}", fix)


@rule("duplicate-override", "warning", GYM_BLOCK)
def duplicate_override(linted: LintedConfig) -> Iterator[Hit]:
    """When a command gets the same key twice, the last value wins, so editing the first has no effect. If the later one
    has a single `+`, Hydra fails, which is an error.

    Before:
        overrides: ++num_repeats=2 ++num_repeats=1
    After:
        overrides: ++num_repeats=1
    """
    for gym in linted.gym_calls:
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
def unknown_gym_key(linted: LintedConfig) -> Iterator[Hit]:
    """`++` can add any key, and Gym ignores the keys that it does not know, so the default applies. A wrong server name
    loses every setting under it, which is an error. The keys are those of the Gym version that nelcraft pins.

    Before:
        overrides: ++gdpval_stirrup_agent.responses_api_agents.stirrup_agent.max_turns=100
    After:
        overrides: ++gdpval_stirrup_agent.responses_api_agents.stirrup_agent.agent_max_turns=100
    """
    for gym in linted.gym_calls:
        for setting in gym.settings.values():
            if is_known(setting.key) and (hit := _wrong_server(gym, setting) or _wrong_key(linted, gym, setting)):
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
        message = f"Gym reads nothing at `{given}`"
        return Hit(setting.at, message, f"the keys of this server are under `{path}`", severity="error")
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


def _wrong_key(linted: LintedConfig, gym: GymCall, setting: GymSetting) -> Hit | None:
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
    lists_every_key |= linted.template_name == "gdpval" and known is gym_keys.TOP_LEVEL and not gym.hidden
    if lists_every_key or nearest(key, known, 0.82) or key in ("limit_samples", "max_tokens", "max_new_tokens"):
        return Hit(setting.at, f"Gym has no key `{key}` here{did_you_mean(key, known)}")
    return None


def _is_short_for(key: str, full: str) -> bool:
    """As `max_turns` is for `agent_max_turns`."""
    return "_" in key and f"_{key}_" in f"_{full}_"


@rule("gym-value", "error", GYM_BLOCK)
def gym_value(linted: LintedConfig) -> Iterator[Hit]:
    """Gym checks its values only when its servers start, which is after the job has waited in the queue and loaded the
    model.

    Before:
        overrides: ++gdpval_resources_server.resources_servers.gdpval.reward_mode=rubrics
    After:
        overrides: ++gdpval_resources_server.resources_servers.gdpval.reward_mode=rubric
    """
    for gym in linted.gym_calls:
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


@rule("lost-parameter", "error", PARAMS_BLOCK)
def lost_parameter(linted: LintedConfig) -> Iterator[Hit]:
    """The evaluator passes nothing to Gym by itself. Unless the command forwards `limit_samples`, a trial run does all
    the tasks and pays the judge for them. Any other parameter that does not reach Gym, such as `temperature`, is a
    warning.

    Before:
        limit_samples: 2
    After:
        limit_samples: 2
        extra:
          nemo_gym:
            overrides: >-
              {% if config.params.limit_samples is not none %}++limit={{config.params.limit_samples}}{% endif %}
    """
    for run in linted.gym_calls:
        if not run.collects or run.hidden or run.job.command is None:
            continue
        limit = run.job.params.get("limit_samples")
        if limit.known and not _is_limited_to(run, limit.value):
            fix = "pass `++limit={{config.params.limit_samples}}`, guarded by `{% if ... is not none %}`"
            yield Hit(limit.key_at, "`limit_samples` never reaches Gym, so it limits nothing", fix)
        if run.is_gdpval:
            yield from unused_by_gdpval(linted, run)


def _is_limited_to(run: GymCall, limit: object) -> bool:
    given = run.get("limit")
    if given is not None:
        return not given.known or str(given.value) == str(limit)
    cutting = (call.words for call in run.container.effects.calls if call.program in _CUTS_LINES)
    texts = [str(run.value("multistage.stages")), *(" ".join(words) for words in cutting)]
    is_named = "limit_samples" in run.container.templates
    return is_named and any(re.search(rf"(?<![\d.]){re.escape(str(limit))}(?!\d)", text) for text in texts)


@rule("idle-pin", "warning", GYM_BLOCK)
def idle_pin(linted: LintedConfig) -> Iterator[Hit]:
    """A pinned commit matters only if the job installs it. NVIDIA's `nemo-gym` image is not a git checkout. If the
    checkout step is skipped for that reason, or fails silently, the image's own Gym produces the score.

    Before:
        commit: 4f2a9c1
    After:
        commit: 4f2a9c1
        command: |
          set -e
          git -C /opt/Gym checkout {{config.params.extra.nemo_gym.commit}}
          gym eval run --benchmark gdpval
    """
    fix = "install that version in the job, and stop the job if that fails"
    for run in (run for run in linted.gym_calls if run.collects):
        calls = run.container.effects.calls
        words = [word for call in calls if not call.is_builtin for word in call.words]
        is_baked = "eval-factory/nemo-gym" in run.job.node.get("container").text
        for path, pin in run.job.params.get("extra", "nemo_gym").walk():
            if path and _PIN_KEY.fullmatch(path[-1]) and pin.known and not pin.children:
                is_used = not is_baked if run.job.command is None else any(str(pin.value) in word for word in words)
                if not is_used:
                    yield Hit(pin.key_at, f"nothing installs this `{path[-1]}`, so the image's own Gym runs", fix)
        has_no_checkout = is_baked and not any({"clone", "init"} & set(call.words) for call in calls)
        for script in run.container.effects.scripts:
            for step in _INSTALLS_PIN.finditer(script):
                if _may_be_skipped(step) or (has_no_checkout and step[0].startswith("git")):
                    message = "the image's own Gym runs whenever this step is skipped or fails"
                    yield Hit(script.at(step.start()), message, fix)


def _may_be_skipped(step: re.Match[str]) -> bool:
    before, after = step.string[: step.start()], step.string[step.end() :]
    if re.search(r"\|\|\s*(?:true|:|echo\b)", step[0]) or re.search(rf"{_HAS_CHECKOUT}[^\n]*&&[^\n]*$", before):
        return True
    is_guarded = re.search(rf"\bif\s+{_HAS_CHECKOUT}", re.split(r"\bfi\b", before)[-1])
    otherwise = re.split(r"\bfi\b", after)[0].partition("else")[2]
    return bool(is_guarded) and not re.search(r"exit|clone|fail|die|install", otherwise)
