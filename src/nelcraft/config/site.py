"""The site profile: what all runs at one site share."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nelcraft.base.errors import NelcraftError
from nelcraft.base.locations import cache_dir
from nelcraft.catalog.benchmarks import SecondModel
from nelcraft.config.inputs import CHAT_ROUTE, NO_CLUSTER, Inputs
from nelcraft.config.stored import validate, without_blanks
from nelcraft.config.yaml_file import load_yaml

DEFAULT_PROFILE = Path("site.yaml")


@dataclass(frozen=True)
class Site:
    data: Mapping[str, Any]

    def get(self, key: str, default: Any = None) -> Any:
        """The value of a dotted key, such as `cluster.account`."""
        value: Any = self.data
        for part in key.split("."):
            if part not in value:
                return default
            value = value[part]
        return value

    @property
    def is_this_machine(self) -> bool:
        return bool(self.get("cluster.account") == self.get("cluster.partition") == NO_CLUSTER)


def load_site(path: str | Path | None, settings: Mapping[str, object], *, use_default: bool = True) -> Site:
    """The profile, or ./site.yaml if there is one, with `settings` (by dotted key) put over it."""
    if path is None and use_default and DEFAULT_PROFILE.exists():
        path = DEFAULT_PROFILE
    data = without_blanks(load_yaml(Path(path)) or {}) if path else {}
    if not isinstance(data, dict):
        raise NelcraftError(f"{path} is not a site profile: it must be a map with keys such as `cluster` and `paths`")
    for key, value in settings.items():
        *sections, name = key.split(".")
        section = data
        for part in sections:
            section = section.setdefault(part, {})
            if not isinstance(section, dict):
                raise NelcraftError(f"--set {key}: `{part}` is a value, not a section")
        section[name] = value
    data = without_blanks(data)
    origins = [str(path)] * bool(path) + ["what --set gives"] * bool(settings)
    validate(data, "site-profile", " with ".join(origins))
    return Site(data)


def this_machine(site: Site) -> Site:
    """The profile for `--here`. `launch --here` reads no Slurm setting, but the launcher needs each of them filled."""
    cluster = {"hostname": "localhost", "account": NO_CLUSTER, "partition": NO_CLUSTER, "cpus_per_node": os.cpu_count()}
    paths = {"output": str(Path.cwd() / "runs"), "cache": str(cache_dir() / "jobs")} | site.get("paths", {})
    return Site({**site.data, "cluster": cluster, "paths": paths, "mlflow": {}})


def second_model(role: SecondModel, site: Site, inputs: Inputs) -> tuple[str, str]:
    """Its address and name. Where the profile says nothing about the simulated user, the judge's settings apply."""
    own_address = role == "user" and site.get("user_simulator.url")
    url_key = "user_simulator.url" if own_address else "judge.url"
    url = inputs.url(url_key, site.get(url_key)).removesuffix(CHAT_ROUTE)
    if own_address or (role == "user" and site.get("user_simulator.model")):
        return url, inputs.name("user_simulator.model", site.get("user_simulator.model"))
    if name := site.get("judge.suite_model"):
        return url, inputs.name("judge.suite_model", name)
    panel = site.get("judge.models")
    return url, inputs.name("judge.models", next(iter(panel), None) if isinstance(panel, list) else panel)
