"""Whether the variables that a config takes from the submitting shell will reach the job intact."""

import os
import re
from collections.abc import Iterable

from nelcraft.base.redaction import is_secret_name
from nelcraft.launcher.preflight.probe import Host, Probe, Subject

# The launcher writes each value between double quotes in a file that bash reads, and escapes nothing.
_CORRUPTED = re.compile(r'[$"\\`]')
_NOT_IN_A_KEY = re.compile(r"[^!-~]|^'.*'$")


def probe_variables(names: Iterable[str], setting: Host) -> list[Probe]:
    probes = []
    for name in names:
        subject = Subject("variable", name)
        fault = _fault(name, setting)
        probes.append(subject.failed(fault) if fault else subject.passed("set"))
    return probes


def _fault(name: str, setting: Host) -> str | None:
    value = setting.environment.get(name)
    if value is None:
        return "is not set; put it in .env, or export it"
    if not value.strip():
        shadows = " (the shell's value goes before that of .env, so unset it there)" if name in os.environ else ""
        return f"is empty; give it a value{shadows}"
    if not setting.here and _CORRUPTED.search(value):
        return 'holds one of $ " \\ `, which the launcher corrupts; use a value without them'
    if is_secret_name(name) and not is_sendable(value.replace(", ", ",")):
        return "holds a space, a line break, quotes or a character outside ASCII; paste the key again"
    return None


def is_sendable(key: str) -> bool:
    """Whether it can be a key in an HTTP header."""
    return bool(key) and not _NOT_IN_A_KEY.search(key)
