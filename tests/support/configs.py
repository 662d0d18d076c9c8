"""Configs made by `nelcraft new`, and reading them back as the launcher would."""

import json

from nelcraft.config.launcher import load_config
from tests.support.command import REPOSITORY, nelcraft

SITE = REPOSITORY / "examples" / "site.yaml"
CONFIG_JSON = REPOSITORY / "examples" / "checkpoint" / "config.json"
SERVED = ("--checkpoint", "/models/acme", "--model-config", CONFIG_JSON)
ENDPOINT = ("--endpoint", "https://policy.example.com/v1", "--name", "acme", "--context", 262144)


def try_new(folder, *options, site=SITE, name="gdpval.yaml"):
    return nelcraft("new", "gdpval", "--site", site, "--output", folder / name, *options)


def new(folder, *options, site=SITE, name="gdpval.yaml"):
    result = try_new(folder, *options, site=site, name=name)
    assert result.exit_code == 0, result.output
    return folder / name


def try_new_gym(folder, *options):
    return nelcraft("new", "gym", "--site", SITE, "--output", folder / "gym.yaml", *options)


def new_gym(folder, *options):
    result = try_new_gym(folder, *options)
    assert result.exit_code == 0, result.output
    return folder / "gym.yaml"


def resolved(config):
    return load_config(config, {"USER": "someone"}).root.plain()


def edit(config, old, new_text):
    text = config.read_text()
    assert text.count(old) == 1, old
    config.write_text(text.replace(old, new_text))
    return config


def manifest(folder, count):
    """Made-up references, 150 Elo points apart."""
    entries = {
        f"model{index}": {"deliverables": f"/references/of{index}", "elo": 800 + 150 * index, "source": "made up"}
        for index in range(count)
    }
    path = folder / "references.yaml"
    path.write_text(json.dumps({"format": 1, "references": entries}))
    return path


def checkpoint(folder, weight_gb=0, name="checkpoint", **config):
    """A checkpoint folder whose weights are a sparse file."""
    path = folder / name
    path.mkdir()
    (path / "config.json").write_text(json.dumps(json.loads(CONFIG_JSON.read_text()) | config))
    with (path / "model.safetensors").open("wb") as weights:
        weights.truncate(int(weight_gb * 1e9))
    return path
