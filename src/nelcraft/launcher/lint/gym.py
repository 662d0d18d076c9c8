"""What a job tells NeMo Gym, after Jinja, the shell and Hydra have processed it."""

import re
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from nelcraft.config.launcher import JobConfig
from nelcraft.config.text import UNKNOWN, Position, Text, is_known
from nelcraft.launcher.lint import gym_keys
from nelcraft.launcher.lint.gym_keys import AGENT, RESOURCES
from nelcraft.launcher.lint.scripts import Container
from nelcraft.launcher.lint.shell.effects import Call
from nelcraft.launcher.lint.shell.state import SECRET_MARK

LEFT_TO_GYM = re.compile(r"\$\{oc\.env:(\w+)(?:,([^{}]*))?\}")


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
    call: Call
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
