"""What a job tells NeMo Gym, after Jinja, the shell and Hydra have processed it."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from nelcraft.config.launcher import JobConfig
from nelcraft.config.spelling import did_you_mean
from nelcraft.config.text import UNKNOWN, UNKNOWN_PART, LimitError, Position, Text, is_known
from nelcraft.config.yaml_file import YamlError, compose_yaml
from nelcraft.lint import gym_keys
from nelcraft.lint.gym_keys import AGENT, RESOURCES
from nelcraft.lint.scripts import Container, job_container
from nelcraft.shell.effects import Call
from nelcraft.shell.overrides import OverrideError, parse_override
from nelcraft.shell.state import MAYBE, SECRET_MARK

MAX_ARGUMENTS = 2000
LEFT_TO_GYM = re.compile(r"\$\{oc\.env:(\w+)(?:,([^{}]*))?\}")
_LEGACY_PROGRAM = re.compile(r"(?:ng|nemo_gym)_\w+")


class Setting(NamedTuple):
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
    call: Call
    collects: bool
    # In the order given. `settings` has the last value of each key, with maps spread into dotted keys.
    overrides: list[Setting] = field(default_factory=list)
    settings: dict[str, Setting] = field(default_factory=dict)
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

    def get(self, key: str) -> Setting | None:
        """From the arguments, or else from the variable that GDPVal's own config reads for this key."""
        setting = self.settings.get(key)
        if setting is None:
            values = (self.call.environment.get(name) for name in gym_keys.VARIABLES.get(key, ()))
            return next((Setting(key, str(value), value) for value in values if value), None)
        if left := LEFT_TO_GYM.fullmatch(str(setting.value)):
            value = self.call.environment.get(left[1])
            return Setting(key, str(value), value) if value else setting._replace(value=left[2] or UNKNOWN)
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
    def references(self) -> dict[str, Setting]:
        """Each reference's id, and its folder in the container."""
        pattern = re.compile(rf"{RESOURCES}\.(?:reference_deliverables_dir|reference_models\.(.+)\.deliverables_dir)")
        found = ((pattern.fullmatch(key), self.get(key)) for key in self.settings)
        return {match[1] or "reference": setting for match, setting in found if match and setting and setting.value}

    @property
    def paths(self) -> dict[str, Setting]:
        """The files and folders that GDPVal is pointed to, each under a description."""
        inputs = self.call.environment.get("GDPVAL_REF_FILES_DIR")
        found = {
            "the sandbox image": self.get(f"{AGENT}.gdpval_container_path") if self.generates else None,
            "the deliverables folder": self.get(f"{AGENT}.persist_deliverables_dir"),
            "the input folder": Setting("GDPVAL_REF_FILES_DIR", str(inputs), inputs) if inputs else None,
            "the rollouts file": self.get("output_jsonl_fpath"),
            **{f"the reference `{name}`": setting for name, setting in self.references.items()},
        }
        return {what: setting for what, setting in found.items() if setting and setting.value}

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
        single = self.value(f"{RESOURCES}.judge_model_server.name", gym_keys.SINGLE_JUDGE)
        panel = self.value(f"{RESOURCES}.judge_panel", [{"model_server": {"name": name}} for name in gym_keys.PANEL])
        members = [member for member in panel if isinstance(member, dict)] if isinstance(panel, list) else []
        servers = [member.get("model_server") for member in members] or [None]
        names = dict.fromkeys(str(server.get("name") if isinstance(server, dict) else single) for server in servers)
        return [] if self.is_on(f"{AGENT}.execute_only") else [self._judge(name) for name in names]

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
        gym.overrides.append(Setting(gym_keys.FLAGS[flag], typed, written))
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
        gym.overrides.append(Setting(parsed.key, UNKNOWN if is_doubtful else parsed.value, word))


def _read_config(gym: GymCall, path: str, place: Text) -> None:
    gym.config_paths.append(path)
    if written := gym.container.effects.file(path):
        try:
            for key, node in compose_yaml(written, path).entries.items():
                gym.settings |= _spread(Setting(key, node.plain(), written.cut(node.span[0]).stand_in(key)))
            gym.config_paths += map(str, gym.value("config_paths") or ())
        except YamlError:
            gym.hidden = gym.hidden or place
    elif not re.search(gym_keys.OWN_CONFIG, path):
        gym.hidden = gym.hidden or place


def _spread(setting: Setting) -> dict[str, Setting]:
    if not (isinstance(setting.value, dict) and setting.value):
        return {setting.key: setting}
    inner = (Setting(f"{setting.key}.{key}", value, setting.written) for key, value in setting.value.items())
    return {key: leaf for each in inner for key, leaf in _spread(each).items()}
