"""The tasks that the pinned launcher knows. tools/generate_launcher_tasks.py writes the table."""

from functools import cache

import msgspec

from nelcraft.base.locations import PACKAGE

TABLE = PACKAGE / "config" / "launcher_tasks.json"


class LauncherHarness(msgspec.Struct, frozen=True):
    tasks: frozenset[str]
    # The keys that it reads under `params.extra`, dotted down to the second level.
    extra: frozenset[str]


@cache
def launcher_harnesses() -> dict[str, LauncherHarness]:
    return msgspec.json.decode(TABLE.read_bytes(), type=dict[str, LauncherHarness])


def harnesses_of(name: str) -> list[str]:
    """Those that have this task. The name may start with a harness, as in `nemo_skills.ns_gpqa`."""
    prefix, _, task = name.rpartition(".")
    return [
        harness for harness, known in launcher_harnesses().items() if task in known.tasks and prefix in ("", harness)
    ]
