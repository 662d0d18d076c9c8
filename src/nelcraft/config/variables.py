"""The variables that a submit sees, and those that a config takes from it."""

import getpass
import os
import re
import shlex
import stat
import warnings
from collections.abc import Mapping
from pathlib import Path

from nelcraft.base.env_file import read_variables
from nelcraft.base.errors import NelcraftWarning
from nelcraft.base.redaction import DEFAULT_ENV_FILE, MIN_SECRET_LENGTH, remember, secret_values
from nelcraft.config.launcher import LauncherConfig

_LOOPBACK_URL = re.compile(r"https?://(?:localhost|127(?:\.\d+){3}|\[::1\])(?::\d+)?/", re.IGNORECASE)
_NOT_IN_A_KEY = re.compile(r"[^!-~]|^'.*'$")


def submit_environment(env_file: str | Path | None = None) -> dict[str, str]:
    """The process environment over the .env file, as the launcher reads them. The default, ./.env, may be absent."""
    environment = _read_env_file(env_file) | dict(os.environ)
    # The launcher needs USER, which not every shell sets.
    return environment if "USER" in environment else environment | {"USER": getpass.getuser()}


def with_local_key(environment: Mapping[str, str], config: LauncherConfig) -> dict[str, str]:
    """A server on this machine rarely wants a key, so a placeholder stands in for one that is not set."""
    placeholders = {}
    for job in config.jobs:
        key = job.env_vars.get(str(job.endpoint.get("api_key_name").text))
        if key and key.prefix == "host" and is_on_this_machine(job.endpoint.get("url").text):
            placeholders[str(key.value)] = "dummy"
    return placeholders | dict(environment)


def is_on_this_machine(url: str) -> bool:
    return bool(_LOOPBACK_URL.match(url))


def _read_env_file(env_file: str | Path | None) -> dict[str, str]:
    path = DEFAULT_ENV_FILE if env_file is None else Path(env_file).expanduser()
    if env_file is None and not path.is_file():
        return {}
    variables = read_variables(path)
    keys = [value for value in secret_values(variables) if len(value) >= MIN_SECRET_LENGTH]
    remember(keys)
    if keys and path.is_file() and path.stat().st_mode & (stat.S_IRGRP | stat.S_IROTH):
        advice = f"other users can read the keys in {path}. Run: chmod 600 {shlex.quote(str(path))}"
        warnings.warn(advice, NelcraftWarning, stacklevel=1)
    return variables


def host_variables(config: LauncherConfig) -> list[str]:
    """The variables that the launcher takes from the submitting shell."""
    groups = [task.env_vars for task in config.jobs] + [server.env_vars for server in config.servers]
    names = {str(setting.value) for group in groups for setting in group.values() if setting.prefix == "host"}
    exported = config.root.get("export", "env_vars").plain() or {}
    names |= {value.removeprefix("host:") for value in map(str, exported.values()) if value.startswith("host:")}
    return sorted(names)


def which_are_set(config: LauncherConfig, environment: Mapping[str, str]) -> dict[str, bool]:
    return {name: bool(environment.get(name)) for name in host_variables(config)}


def listed_variables(variables: Mapping[str, bool]) -> str:
    return ", ".join(f"{name} ({'set' if is_set else 'NOT SET'})" for name, is_set in variables.items())


def is_sendable(key: str) -> bool:
    """Whether it can be a key in an HTTP header."""
    return bool(key) and not _NOT_IN_A_KEY.search(key)
