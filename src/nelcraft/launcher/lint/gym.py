"""What a job tells NeMo Gym: its Gym commands, with their arguments as Jinja, the shell and Hydra leave them."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache, lru_cache
from typing import Any, Literal, NamedTuple

from nelcraft.config.launcher import JobConfig
from nelcraft.config.spelling import did_you_mean
from nelcraft.config.text import UNKNOWN, UNKNOWN_PART, LimitError, Position, Text, is_known
from nelcraft.config.yaml_file import YamlError, compose_yaml
from nelcraft.launcher.lint import gym_keys
from nelcraft.launcher.lint.containers import Container, job_container
from nelcraft.launcher.lint.gym_keys import AGENT, RESOURCES
from nelcraft.launcher.lint.shell.state import MAYBE, SECRET_MARK, ShellCall

LEFT_TO_GYM = re.compile(r"\$\{oc\.env:(\w+)(?:,([^{}]*))?\}")
MAX_ARGUMENTS = 2000
_LEGACY_PROGRAM = re.compile(r"(?:ng|nemo_gym)_\w+")
MAX_OVERRIDE_LENGTH = 20_000


class GymSetting(NamedTuple):
    """A value that reaches Gym, with the text that sets it: an argument, or a variable's value."""

    key: str
    value: Any
    written: Text

    @property
    def at(self) -> Position:
        return self.written.at()

    @property
    def value_at(self) -> Position:
        return self.written.at(self.written.find("=") + 1)

    @property
    def known(self) -> bool:
        return is_known(self.value) and "${" not in str(self.value)


PathKind = Literal["sandbox", "deliverables", "inputs", "rollouts", "reference"]


class JobPath(NamedTuple):
    kind: PathKind
    # How a message names it.
    title: str
    setting: GymSetting


class Judge(NamedTuple):
    """None stands for Gym's default, and text that is not `is_known` for what only the job knows."""

    server: str
    url: str | None
    model: str | None
    key_variable: str | None


@dataclass
class GymCall:
    """One Gym command."""

    job: JobConfig
    container: Container
    call: ShellCall
    collects: bool
    # In the order given. `settings` has the last value of each key, with maps spread into dotted keys.
    overrides: list[GymSetting] = field(default_factory=list)
    settings: dict[str, GymSetting] = field(default_factory=dict)
    refused: list[tuple[Text, str]] = field(default_factory=list)
    config_paths: list[str] = field(default_factory=list)
    # The first argument or config file that we cannot see into. With one, an absent key proves nothing.
    hidden: Text | None = None

    @property
    def at(self) -> Position:
        return self.call.words[0].at()

    @property
    def is_gdpval(self) -> bool:
        return any("gdpval" in name.lower() for name in (*self.config_paths, *self.settings))

    def get(self, key: str) -> GymSetting | None:
        """From the arguments, or else from the variable that GDPVal's own config reads for this key."""
        setting = self.settings.get(key)
        if setting is None:
            values = (self.call.environment.get(name) for name in gym_keys.VARIABLES.get(key, ()))
            return next((GymSetting(key, str(value), value) for value in values if value), None)
        if left := LEFT_TO_GYM.fullmatch(str(setting.value)):
            value = self.call.environment.get(left[1])
            return GymSetting(key, str(value), value) if value else setting._replace(value=left[2] or UNKNOWN)
        return setting

    def value(self, key: str, default: Any = None) -> Any:
        setting = self.get(key)
        return default if setting is None else setting.value

    def is_on(self, key: str) -> bool:
        """True also when only the job will know."""
        return str(self.value(key, False)).lower() not in ("false", "0", "no", "off", "none")

    @property
    def generates(self) -> bool:
        return not self.is_on(f"{AGENT}.judge_only")

    @property
    def mode(self) -> str:
        return str(self.value(f"{RESOURCES}.reward_mode", "rubric"))

    @property
    def references(self) -> dict[str, GymSetting]:
        """Each reference's id, and its folder in the container."""
        pattern = re.compile(rf"{RESOURCES}\.(?:reference_deliverables_dir|reference_models\.(.+)\.deliverables_dir)")
        found = ((pattern.fullmatch(key), self.get(key)) for key in self.settings)
        return {match[1] or "reference": setting for match, setting in found if match and setting and setting.value}

    @property
    def paths(self) -> list[JobPath]:
        """The files and folders that GDPVal is pointed to."""
        inputs = self.call.environment.get("GDPVAL_REF_FILES_DIR")
        found: list[tuple[PathKind, str, GymSetting | None]] = [
            ("sandbox", "the sandbox image", self.get(f"{AGENT}.gdpval_container_path") if self.generates else None),
            ("deliverables", "the deliverables folder", self.get(f"{AGENT}.persist_deliverables_dir")),
            ("inputs", "the input folder", GymSetting("GDPVAL_REF_FILES_DIR", str(inputs), inputs) if inputs else None),
            ("rollouts", "the rollouts file", self.get("output_jsonl_fpath")),
            *(("reference", f"the reference `{name}`", setting) for name, setting in self.references.items()),
        ]
        return [JobPath(kind, title, setting) for kind, title, setting in found if setting and setting.value]

    @property
    def outputs(self) -> list[JobPath]:
        """The paths that a later run would resume from."""
        return [path for path in self.paths if path.kind in ("deliverables", "rollouts")]

    def sampling(self, name: str) -> float | None:
        """The `temperature` or `top_p` that GDPVal's agent will use; None when that is not known."""
        agents_own = self.value(f"{AGENT}.{name}", gym_keys.DEFAULT_SAMPLING[name])
        try:
            return float(self.value(f"responses_create_params.{name}") or agents_own)
        except (TypeError, ValueError):
            return None

    @property
    def judges(self) -> list[Judge]:
        """The judges that GDPVal will call."""
        names = dict.fromkeys(server for server, _ in self.panel)
        return [] if self.is_on(f"{AGENT}.execute_only") else [self._judge(name) for name in names]

    @property
    def panel(self) -> list[tuple[str, dict[str, Any]]]:
        """Each member's proxy, and its entry in `judge_panel`. The single judge is a panel of one."""
        single = self.value(f"{RESOURCES}.judge_model_server.name", gym_keys.SINGLE_JUDGE)
        panel = self.value(f"{RESOURCES}.judge_panel", [{"model_server": {"name": name}} for name in gym_keys.PANEL])
        members = [member for member in panel if isinstance(member, dict)] if isinstance(panel, list) else []
        seats = ((member.get("model_server"), member) for member in members or [{}])
        return [(str(server.get("name") if isinstance(server, dict) else single), member) for server, member in seats]

    def _judge(self, server: str) -> Judge:
        url, model, key = (
            self.value(f"{server}.{gym_keys.PROXY}.openai_{part}") for part in ("base_url", "model", "api_key")
        )
        variable = SECRET_MARK.fullmatch(str(key))
        return Judge(server, url, model, variable[1] if variable else None)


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


def _gym_command(call: ShellCall) -> tuple[str, list[Text]] | None:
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
        key, value, is_deletion = _parse_override(str(word).removesuffix(MAYBE))
    except _OverrideError as error:
        gym.refused.append((word, str(error)))
        while pending and not re.match(r"[-+~]|[\w.]+=", pending[0]):
            pending.pop(0)  # the rest of a value that the shell split
        return
    if not word.startswith(("+", "~")) and not word.startswith("hydra"):
        gym.refused.append((word, "lacks `++`, and Gym starts from an empty config, so Hydra refuses it"))
    if not is_deletion:
        is_doubtful = word.endswith(MAYBE) and not isinstance(value, dict | list)
        gym.overrides.append(GymSetting(key, UNKNOWN if is_doubtful else value, word))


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


class _OverrideError(Exception):
    """The message never repeats the override, which may hold a secret."""


@cache
def _parser() -> Any:
    from hydra.core.override_parser.overrides_parser import OverridesParser

    return OverridesParser.create()


@lru_cache(maxsize=4096)
def _parse_override(word: str) -> tuple[str, Any, bool]:
    """The key, the value and whether it is a deletion, as Hydra's own parser reads them."""
    from hydra.errors import HydraException

    if len(word) > MAX_OVERRIDE_LENGTH:
        raise _OverrideError(f"is longer than {MAX_OVERRIDE_LENGTH:,} characters, too long to check")
    try:
        override = _parser().parse_overrides([word])[0]
    except HydraException:
        raise _OverrideError(_why_unparsable(word)) from None
    if override.is_sweep_override():
        raise _OverrideError("has an unquoted comma, which Hydra reads as a list of values to run in turn")
    return override.key_or_group, override.value(), override.is_delete()


def _why_unparsable(word: str) -> str:
    if "=" not in word:
        return "is not of the form `key=value`, so Hydra refuses it"
    if word.count("[") > word.count("]") or word.count("{") > word.count("}"):
        return "ends inside a bracket, because the shell splits an unquoted value at its spaces"
    return "has a value that Hydra cannot parse after the shell has removed its quotes"
