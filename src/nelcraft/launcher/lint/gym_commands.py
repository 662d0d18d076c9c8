"""Finding the Gym commands among those that a job runs, and reading their arguments."""

import re
from collections.abc import Iterator, Mapping

from nelcraft.config.launcher import JobConfig
from nelcraft.config.spelling import did_you_mean
from nelcraft.config.text import UNKNOWN, UNKNOWN_PART, LimitError, Text, is_known
from nelcraft.config.yaml_file import YamlError, compose_yaml
from nelcraft.launcher.lint import gym_keys
from nelcraft.launcher.lint.gym import GymCall, GymSetting
from nelcraft.launcher.lint.scripts import Container, job_container
from nelcraft.launcher.lint.shell.effects import Call
from nelcraft.launcher.lint.shell.overrides import OverrideError, parse_override
from nelcraft.launcher.lint.shell.state import MAYBE

MAX_ARGUMENTS = 2000
_LEGACY_PROGRAM = re.compile(r"(?:ng|nemo_gym)_\w+")


def gym_run(job: JobConfig, environment: Mapping[str, str] | None = None) -> GymCall | None:
    """The job's last command that collects rollouts. `environment` is the submitting host's."""
    runs = [call for call in gym_calls(job_container(job, environment or {}, [])) if call.collects]
    return runs[-1] if runs else None


def gym_calls(container: Container) -> Iterator[GymCall]:
    if not isinstance(container.owner, JobConfig):
        return
    for call in container.effects.calls:
        if command := _gym_command(call):
            name, arguments = command
            gym = GymCall(container.owner, container, call, collects=name == "eval run" or "collect_rollouts" in name)
            _read_arguments(gym, arguments, has_flags=" " in name)
            yield gym


def _gym_command(call: Call) -> tuple[str, list[Text]] | None:
    program, arguments = call.program, call.words[1:]
    if program.startswith("python") and arguments[:1] == ["-m"] and "".join(arguments[1:2]).startswith("nemo_gym"):
        program, arguments = "gym", arguments[2:]
    if _LEGACY_PROGRAM.fullmatch(program):
        return program, arguments
    while arguments and arguments[0] in ("-v", "--verbose"):
        arguments = arguments[1:]
    name = " ".join(arguments[:2])
    is_gym = program in ("gym", "ng") or not is_known(program)
    return (name, arguments[2:]) if is_gym and name in ("eval run", "eval prepare", "env start") else None


def _read_arguments(gym: GymCall, arguments: list[Text], *, has_flags: bool) -> None:
    if len(arguments) > MAX_ARGUMENTS:
        raise LimitError(f"{gym.at.file}: Gym gets over {MAX_ARGUMENTS:,} arguments; move them to a config file")
    pending = list(arguments)
    while pending:
        word = pending.pop(0)
        if word.startswith("-"):
            _read_flag(gym, word, pending, has_flags=has_flags)
        elif UNKNOWN_PART.search(word.partition("=")[0]) and "=" not in word:
            gym.hidden = gym.hidden or word
        else:
            _read_override(gym, word, pending)
    for setting in gym.overrides:
        if setting.key == "config_paths":
            for path in setting.value if isinstance(setting.value, list) else [setting.value]:
                _read_config(gym, str(path), setting.written)
    for setting in gym.overrides:
        gym.settings |= _spread(setting)


def _read_flag(gym: GymCall, word: Text, pending: list[Text], *, has_flags: bool) -> None:
    flag, has_value, value = word.removesuffix(MAYBE).partition("=")
    takes_value = not has_value and flag not in gym_keys.SWITCHES and pending and pending[0][:1] not in "-+~"
    written = pending.pop(0) if takes_value else word
    value = written if takes_value else value
    if flag in ("--help", "-h"):
        gym.collects = False
    elif not has_flags:
        gym.refused.append((word, "is a flag, but the `ng_*` commands accept only `++key=value`"))
    elif flag in ("--benchmark", "--environment", "--resources-server"):
        gym.config_paths.append(str(value))
    elif flag == "--config":
        _read_config(gym, value, word)
    elif flag in gym_keys.FLAGS:
        typed = int(value) if value.isdecimal() else str(value) if value else True
        gym.overrides.append(GymSetting(gym_keys.FLAGS[flag], typed, written))
    elif gym.collects and is_known(flag) and not any(known.startswith(flag) for known in gym_keys.ALL_FLAGS):
        gym.refused.append((word, f"is not a flag of `gym eval run`{did_you_mean(flag, gym_keys.ALL_FLAGS)}"))


def _read_override(gym: GymCall, word: Text, pending: list[Text]) -> None:
    try:
        parsed = parse_override(str(word).removesuffix(MAYBE))
    except OverrideError as error:
        gym.refused.append((word, str(error)))
        while pending and not re.match(r"[-+~]|[\w.]+=", pending[0]):
            pending.pop(0)  # the rest of a value that the shell split
        return
    if not word.startswith(("+", "~")) and not word.startswith("hydra"):
        gym.refused.append((word, "lacks `++`, and Gym starts from an empty config, so Hydra refuses it"))
    if not parsed.is_deletion:
        is_doubtful = word.endswith(MAYBE) and not isinstance(parsed.value, dict | list)
        gym.overrides.append(GymSetting(parsed.key, UNKNOWN if is_doubtful else parsed.value, word))


def _read_config(gym: GymCall, path: str, place: Text) -> None:
    gym.config_paths.append(path)
    if written := gym.container.effects.file(path):
        try:
            for key, node in compose_yaml(written, path).entries.items():
                gym.settings |= _spread(GymSetting(key, node.plain(), written.cut(node.span[0]).stand_in(key)))
            gym.config_paths += map(str, gym.value("config_paths") or ())
        except YamlError:
            gym.hidden = gym.hidden or place
    elif not re.search(gym_keys.OWN_CONFIG, path):
        gym.hidden = gym.hidden or place


def _spread(setting: GymSetting) -> dict[str, GymSetting]:
    if not (isinstance(setting.value, dict) and setting.value):
        return {setting.key: setting}
    inner = (GymSetting(f"{setting.key}.{key}", value, setting.written) for key, value in setting.value.items())
    return {key: leaf for each in inner for key, leaf in _spread(each).items()}
