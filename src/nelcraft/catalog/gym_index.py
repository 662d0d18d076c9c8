"""Every benchmark and resources server of the pinned Gym, with what its config needs. The catalog has more detail."""

import functools
import tomllib

import msgspec

from nelcraft.base.locations import PACKAGE
from nelcraft.catalog.benchmarks import SecondModel


class GymConfig(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    repeats: int = 1
    second_models: tuple[SecondModel, ...] = ()
    # What its requests to the judge set.
    judge_fields: dict[str, float | int] = {}
    runs_code: bool = False
    # It does not start as it is: it lacks a setting such as a sandbox provider or a search key.
    needs_overrides: bool = False


class GymIndex(msgspec.Struct, frozen=True):
    benchmarks: dict[str, GymConfig]
    servers: dict[str, GymConfig]


@functools.cache
def gym_index() -> GymIndex:
    text = (PACKAGE / "catalog" / "gym_index.toml").read_text(encoding="utf-8")
    return msgspec.convert(tomllib.loads(text), GymIndex)
