"""A launcher config as its job will see it: composed, resolved, and merged for each job and server."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nelcraft.base.documents import UnknownFormatError, require_known
from nelcraft.base.files import read_text
from nelcraft.config.compose import Composition, Reader, compose
from nelcraft.config.resolve import Resolution, resolve
from nelcraft.config.text import UNKNOWN, Fault, Position, SourceFile, Text
from nelcraft.config.tree import Node
from nelcraft.config.yaml_file import YamlError, YamlFile, parse_yaml

if TYPE_CHECKING:
    from nelcraft.config.render import Rendering

# The top-level sections in which nelcraft's own templates keep their settings.
LATEST_FORMATS = {"gdpval": 1, "suite": 1, "gym": 2}
# The programs that a template carries for its job: the text of each file, by its path.
JOB_FILES = "job_files"
RESULTS_DIR = "/results"
PREFIXES = ("host", "lit", "runtime")
PARAMS = (
    "limit_samples",
    "max_new_tokens",
    "max_retries",
    "parallelism",
    "request_timeout",
    "task",
    "temperature",
    "top_p",
)


@dataclass(frozen=True)
class EnvVar:
    """One entry of `env_vars`. `prefix` is `host`, `lit`, `runtime`, or None when it lacks one."""

    prefix: str | None
    # The literal, or the name of the variable that is read.
    value: Text
    node: Node

    @classmethod
    def of(cls, node: Node) -> "EnvVar":
        text = node.text or node.written.stand_in(str(node.plain()))
        prefix = text.partition(":")[0]
        if prefix in PREFIXES and ":" in text:
            return cls(prefix, text.cut(len(prefix) + 1), node)
        return cls(None, text, node)


@dataclass(frozen=True)
class Mount:
    host: str
    container: str
    read_only: bool = False
    # Of its entry under `execution.mounts`.
    at: Position | None = field(default=None, compare=False)


@dataclass(frozen=True)
class Deployment:
    """The deployment (named `deployment`), or an auxiliary one."""

    name: str
    node: Node
    env_vars: dict[str, EnvVar]
    mounts: list[Mount]


@dataclass(frozen=True)
class JobConfig:
    """One entry of `evaluation.tasks`. The launcher calls it a task, and runs it as one job."""

    name: str
    node: Node
    env_vars: dict[str, EnvVar]
    # `nemo_evaluator_config`, merged, with the URL, model and output folder that the launcher adds.
    evaluator_config: Node
    pre_cmd: Text
    post_cmd: Text
    # Without /results, which is always there.
    mounts: list[Mount]
    files: dict[str, Text]

    @property
    def params(self) -> Node:
        return self.evaluator_config.get("config", "params")

    @property
    def own_params(self) -> Node:
        """Without those that all jobs share, which may be meant for another."""
        return self.node.get("nemo_evaluator_config", "config", "params")

    def place(self, setting: Node | None = None) -> Position:
        """The position of the setting or, if it is missing, of the job that lacks it."""
        return setting.at if setting and setting.present else self.node.get("name").at

    @property
    def endpoint(self) -> Node:
        return self.evaluator_config.get("target", "api_endpoint")

    @cached_property
    def rendering(self) -> "Rendering | None":
        """Of the `command` under `params.extra`, where the config brings one."""
        extra = self.params.get("extra")
        holders = [extra.get("nemo_gym"), extra, *extra.entries.values()]
        template = next((holder.get("command").text for holder in holders if holder.get("command").text), None)
        return None if template is None else self.render(template)

    @property
    def command(self) -> Text | None:
        return self.rendering.text if self.rendering else None

    def render(self, template: Text) -> "Rendering":
        from nelcraft.config.render import render

        unset = {
            **dict.fromkeys(("command", "framework_name", "pkg_name"), UNKNOWN),
            "config": {
                "params": dict.fromkeys(PARAMS) | {"extra": {}},
                "supported_endpoint_types": [UNKNOWN],
                "required_capabilities": None,
            },
            "target": {"api_endpoint": {"api_key_name": None, "stream": None, "adapter_config": {}}},
        }
        return render(template, Node.of(unset, template).merged(self.evaluator_config).plain(Text))


@dataclass(frozen=True)
class LauncherConfig:
    composition: Composition
    resolution: Resolution

    @classmethod
    def of(
        cls,
        file: YamlFile,
        environment: Mapping[str, str] | None = None,
        *,
        partial: bool = False,
        read: Reader = read_text,
    ) -> "LauncherConfig":
        composition = compose(file, read)
        return cls(composition, resolve(composition.root, environment, partial=partial or not composition.complete))

    @property
    def root(self) -> Node:
        """Composed and resolved. `???` has become UNKNOWN."""
        return self.resolution.root

    @cached_property
    def template_name(self) -> str | None:
        """Which of nelcraft's templates the config was made from, if any. Its own section has that name."""
        marks = {"format", "context_tokens"}
        return next((name for name in LATEST_FORMATS if marks & self.root.get(name).entries.keys()), None)

    @property
    def faults(self) -> list[Fault]:
        return [*self._format_faults(), *self.composition.faults, *self.resolution.faults]

    def _format_faults(self) -> Iterator[Fault]:
        if name := self.template_name:
            version = self.root.get(name, "format")
            try:
                require_known(version.value if version.known else None, LATEST_FORMATS[name], f"the `{name}` section")
            except UnknownFormatError as error:
                yield Fault("config-format", version.at, str(error))

    @property
    def self_installing_kind(self) -> str | None:
        """`gdpval` or `gym`, if the job installs its own programs and so can run outside its container image."""
        return next((kind for kind in ("gdpval", "gym") if self.root.get(kind, "packages").present), None)

    @cached_property
    def servers(self) -> list[Deployment]:
        mounts = self.root.get("execution", "mounts")
        found = [("deployment", self.root.get("deployment"), mounts.get("deployment"))]
        for name, node in self.root.get("auxiliary_deployments").entries.items():
            found.append((name, node, mounts.get("auxiliary", name)))
        return [
            Deployment(name, node, self.env_vars(node), _mounts(extra) + _model_mounts(node))
            for name, node, extra in found
            if node.entries and node.get("type").value != "none"
        ]

    @cached_property
    def jobs(self) -> list[JobConfig]:
        return [self._job(node) for node in self.root.get("evaluation", "tasks").items if node.entries]

    @property
    def jobs_and_servers(self) -> list[JobConfig | Deployment]:
        return [*self.jobs, *self.servers]

    def env_vars(self, *sections: Node) -> dict[str, EnvVar]:
        """The top-level variables, then those of each section."""
        tables = (section.get("env_vars") for section in (self.root, *sections))
        return {name: EnvVar.of(node) for table in tables for name, node in table.entries.items()}

    def _job(self, node: Node) -> JobConfig:
        evaluation = self.root.get("evaluation")
        merged = Node.of(self._launcher_additions(node), node.written)
        for level in (evaluation, node):
            if level.get("nemo_evaluator_config").entries:
                merged = merged.merged(level.get("nemo_evaluator_config"))
        env_vars = self.env_vars(evaluation, node)
        if key_name := self.root.get("target", "api_endpoint", "api_key_name").text:
            env_vars.setdefault(str(key_name), EnvVar("host", key_name, Node.of(key_name, key_name)))
        mounts = _mounts(self.root.get("execution", "mounts", "evaluation"))
        if dataset_dir := node.get("dataset_dir").text:
            mounts.append(Mount(str(dataset_dir), str(node.get("dataset_mount_path").text or "/datasets")))
        pre_cmd, post_cmd = (node.get(key).text or evaluation.get(key).text for key in ("pre_cmd", "post_cmd"))
        files = {path: file.text for path, file in self.root.get(JOB_FILES).entries.items()}
        return JobConfig(str(node.get("name").text), node, env_vars, merged, pre_cmd, post_cmd, mounts, files)

    def _launcher_additions(self, job: Node) -> dict[str, Any]:
        deployment, target = self.root.get("deployment"), self.root.get("target", "api_endpoint")
        kind = job.get("endpoint_type").text or "chat"
        url: str = target.get("url").text or UNKNOWN
        model = target.get("model_id").text
        if deployment.get("type").value not in ("none", None):
            model = deployment.get("served_model_name").text
            port = deployment.get("port")
            if self.root.get("execution", "num_instances").value not in (1, None):
                port = self.root.get("execution", "proxy", "config", "haproxy_port")
            url = target.get("url").text or f"http://127.0.0.1:{port.value}{deployment.get('endpoints', kind).text}"
        endpoint = {"url": url, "model_id": model or UNKNOWN, "type": kind}
        if key_name := target.get("api_key_name").text:
            endpoint["api_key_name"] = key_name
        config = {"type": job.get("name").text, "output_dir": RESULTS_DIR}
        return {"config": config, "target": {"api_endpoint": endpoint}}


def load_config(path: Path, environment: Mapping[str, str] | None = None) -> LauncherConfig:
    """Raises a NelcraftError for what would keep the launcher from loading the file.

    `${oc.env:...}` reads `environment`; with None it gives its default, or UNKNOWN.
    """
    config = LauncherConfig.of(parse_yaml(SourceFile(str(path), read_text(path))), environment)
    for fault in config.faults:
        if fault.kind != "unchecked":
            raise YamlError(fault)
    return config


def _mounts(table: Node) -> list[Mount]:
    targets = {host: node.text.split(":") for host, node in table.entries.items()}
    return [Mount(host, target[0], "ro" in target[1:], table.get(host).at) for host, target in targets.items()]


def _model_mounts(server: Node) -> list[Mount]:
    checkpoint = Mount(str(server.get("checkpoint_path").text), "/checkpoint", read_only=True)
    return [mount for mount in (checkpoint, Mount(str(server.get("cache_path").text), "/cache")) if mount.host]
