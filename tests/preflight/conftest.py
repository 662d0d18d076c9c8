import os

import pytest
import yaml

from nelcraft.launcher.preflight.run import preflight
from tests.support.command import nelcraft
from tests.support.endpoints import serving

KEYS = {"JUDGE_API_KEY": "key-of-the-judge", "TAVILY_API_KEY": "key-of-the-search", "HF_TOKEN": "key-of-the-hub"}


class Desk:
    """A working folder whose .env and configs name only the loopback server."""

    def __init__(self, root, server):
        self.root, self.server = root, server
        self.config = root / "gdpval.yaml"
        self.keys(POLICY_API_KEY="key-of-the-policy")
        (root / "sandbox").mkdir()

    def keys(self, **changes):
        lines = [f"{name}='{value}'\n" for name, value in (KEYS | changes).items() if value is not None]
        (self.root / ".env").write_text("".join(lines))

    def new(self, *options, models=("gpt", "gemini", "claude")):
        paths = {name: str(self.root / name) for name in ("output", "cache", "sandbox")}
        site = {"paths": paths, "judge": {"url": f"{self.server.url}/judge/v1", "models": list(models)}}
        (self.root / "site.yaml").write_text(yaml.safe_dump(site))
        policy = ["--endpoint", f"{self.server.url}/v1", "--name", "policy", "--context", 262144]
        made = nelcraft("new", "gdpval", "--here", "--force", *([] if "--rejudge" in options else policy), *options)
        assert made.exit_code == 0, made.output
        return self

    def edit(self, old, new):
        assert old in self.config.read_text()
        self.config.write_text(self.config.read_text().replace(old, new))
        return self

    def write(self, tasks=({"name": "mmlu"},), **sections):
        """A config of the launcher's own kind."""
        config = {
            "defaults": [{"execution": "local"}, {"deployment": "none"}, "_self_"],
            "execution": {"output_dir": str(self.root / "output")},
            "target": {"api_endpoint": {"url": f"{self.server.url}/v1/chat/completions", "model_id": "policy"}},
            "evaluation": {"tasks": list(tasks)},
        }
        self.config.write_text(yaml.safe_dump(config | sections))
        return self

    def probes(self, name, **options):
        """Those of one kind, by target."""
        report = preflight(self.config, **{"here": True, **options})
        return {probe.target: probe for probe in report.probes if probe.name == name}

    def probe(self, name, **options):
        (probe,) = self.probes(name, **options).values()
        return probe


@pytest.fixture
def desk(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("USER", "tester")
    for name in [
        *KEYS,
        "POLICY_API_KEY",
        "HF_HUB_OFFLINE",
        *(name for name in os.environ if name.lower().endswith("_proxy")),
    ]:
        monkeypatch.delenv(name, raising=False)
    with serving() as server:
        monkeypatch.setenv("NELCRAFT_SEARCH_URL", f"{server.url}/search")
        monkeypatch.setenv("HF_ENDPOINT", server.url)
        yield Desk(tmp_path, server)
