"""Filling the sections that all templates have in common: execution, requests and export."""

import re
from collections.abc import Mapping
from pathlib import PurePosixPath

from nelcraft.config.inputs import Inputs
from nelcraft.launcher.lint.footnotes import NodeNote, note_lines
from nelcraft.launcher.writing.site import Site
from nelcraft.launcher.writing.template import Template
from nelcraft.serving.model import KnownModel

PARAMS = "evaluation.nemo_evaluator_config.config.params"
MOUNTS = "execution.mounts.evaluation"
ADAPTER = "evaluation.nemo_evaluator_config.target.api_endpoint.adapter_config"
_REQUEST_FIELDS = f"{ADAPTER}.params_to_add"
_STORE_ON_DISK = re.compile(r"(?:(?P<files>file:(?://)?)|sqlite:///)(?P<path>.+)")


def fill_execution(template: Template, site: Site, inputs: Inputs, *, needs_gpus: bool) -> None:
    """The cache takes the place of all the template's mounts."""
    template.get(MOUNTS).clear()
    template.add_entry(MOUNTS, inputs.path("paths.cache", site.get("paths.cache"), here=site.is_this_machine), "/cache")
    for key in ("hostname", "account"):
        template.set(f"execution.{key}", inputs.word(f"cluster.{key}", site.get(f"cluster.{key}")))
    partition = "cluster.partition" if needs_gpus else _cpu_partition(site)
    template.set("execution.partition", inputs.word(partition, site.get(partition)))
    template.set(
        "execution.output_dir", inputs.path("paths.output", site.get("paths.output"), here=site.is_this_machine)
    )
    memory, cpus = site.get("cluster.gpu_memory_gb"), site.get("cluster.cpus_per_node")
    if (memory or cpus) and not site.is_this_machine:
        template.footnotes += note_lines(NodeNote(1, template.get("execution.partition"), memory, cpus))
    if username := site.get("cluster.username"):
        template.set("execution.username", inputs.word("cluster.username", username))
    if walltime := site.get("cluster.walltime"):
        template.set("execution.walltime", walltime)
    flags = site.get("cluster.sbatch_flags", {})
    if not needs_gpus:
        template.set("execution.gres", None)
        flags = {"exclusive": False} | flags
    for flag, value in flags.items():
        label = f"cluster.sbatch_flags.{flag}"
        admitted = inputs.text(label, value) if isinstance(value, str) else value
        template.add_entry("execution.sbatch_extra_flags", inputs.word(label, flag.removeprefix("--")), admitted)


def _cpu_partition(site: Site) -> str:
    return "cluster.cpu_partition" if site.get("cluster.cpu_partition") else "cluster.partition"


def fill_requests(template: Template, model: KnownModel, more_fields: Mapping[str, object] = {}) -> None:
    """Sampling, thinking and the key: all that goes with each request to the model."""
    template.set(f"{PARAMS}.temperature", model.given.temperature)
    template.set(f"{PARAMS}.top_p", model.given.top_p)
    if fields := {**model.thinking, **more_fields}:
        template.set(_REQUEST_FIELDS, fields)
    else:
        template.delete(_REQUEST_FIELDS)
    if model.endpoint:
        template.set("evaluation.env_vars.POLICY_API_KEY", "host:POLICY_API_KEY")


def model_tags(model: KnownModel) -> dict[str, str]:
    tags = {"model": model.name, "temperature": str(model.given.temperature), "top_p": str(model.given.top_p)}
    return tags | ({"quantization": model.facts.quantization} if model.facts.quantization else {})


def fill_export(template: Template, site: Site, inputs: Inputs, recipe: str, tags: Mapping[str, str]) -> None:
    if not site.get("mlflow"):
        template.delete("execution.cpu_partition", "execution.auto_export", "export")
        return
    partition = _cpu_partition(site)
    template.set("execution.cpu_partition", inputs.word(partition, site.get(partition)))
    if image := site.get("images.export"):
        template.set("execution.auto_export.export_image", inputs.name("images.export", image), after="destinations")
    _fill_store(template, site.get("mlflow.tracking_uri"), inputs)
    experiment = inputs.text("mlflow.experiment", site.get("mlflow.experiment", recipe))
    template.set("export.mlflow.experiment_name", experiment)
    admitted = {tag: value and inputs.text(f"the MLflow tag {tag}", value) for tag, value in tags.items()}
    template.set("export.mlflow.tags", admitted)


def _fill_store(template: Template, uri: str | None, inputs: Inputs) -> None:
    """A store on disk must be mounted into the export job, or the export goes into its container and is lost."""
    label = "mlflow.tracking_uri"
    on_disk = _STORE_ON_DISK.fullmatch(uri or "")
    if not on_disk:
        template.set("export.mlflow.tracking_uri", inputs.url(label, uri))
        return
    path = PurePosixPath(inputs.path(label, on_disk["path"]))
    template.set("export.mlflow.tracking_uri", uri)
    if not path.is_relative_to(template.get("execution.output_dir")):
        template.set("execution.auto_export.export_mounts", {str(path.parent): str(path.parent)}, after="destinations")
    if on_disk["files"]:
        template.set("export.env_vars", {"MLFLOW_ALLOW_FILE_STORE": "lit:true"})
