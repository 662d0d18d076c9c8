"""Filling the sections that all templates have in common: execution, deployment, requests and export."""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import PurePosixPath

from nelcraft.catalog.engines import INSTALLED, Engine
from nelcraft.config.inputs import Inputs
from nelcraft.config.site import Site
from nelcraft.launcher.lint.footnotes import ModelUnderTest, NodeNote, checkpoint_note, note_lines
from nelcraft.launcher.writing.template import Template
from nelcraft.serving.model import KnownModel
from nelcraft.serving.sizing import GpuLayout, ServerPlan, plan_server, sizing_flags

PARAMS = "evaluation.nemo_evaluator_config.config.params"
MOUNTS = "execution.mounts.evaluation"
ADAPTER = "evaluation.nemo_evaluator_config.target.api_endpoint.adapter_config"
_REQUEST_FIELDS = f"{ADAPTER}.params_to_add"
_STORE_ON_DISK = re.compile(r"(?:(?P<files>file:(?://)?)|sqlite:///)(?P<path>.+)")
_CACHE = "/cache"


def fill_execution(template: Template, site: Site, inputs: Inputs, *, needs_gpus: bool) -> None:
    """The cache takes the place of all the template's mounts."""
    template.get(MOUNTS).clear()
    template.add_entry(MOUNTS, inputs.path("paths.cache", site.get("paths.cache"), here=site.is_this_machine), _CACHE)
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


def fill_server(
    template: Template, model: KnownModel, site: Site, inputs: Inputs, *, section: str, concurrency: int
) -> ServerPlan:
    """The flags refer to `context_tokens` and `concurrency` in the template's own `section`, which the caller sets."""
    server = plan_server(model, site, inputs, concurrency)
    if model.arguments is None:
        use_endpoint(template, model.endpoint, model.name)
        return server
    engine, layout = model.arguments.engine, server.layout
    template.set("defaults.1.deployment", engine.deployment)
    template.set("deployment.served_model_name", model.name)
    notes = _fill_image(template, engine, site, inputs, here=model.here)
    _fill_size(template, engine, layout)
    references = f"${{{section}.context_tokens}}", f"${{{section}.concurrency}}"
    derived = sizing_flags(model, model.arguments, layout, concurrency, *references)
    nodes = engine.nodes_args * (layout.nodes_per_instance > 1)
    template.set_words("deployment.extra_args", derived, str(model.arguments), nodes)
    _fill_command(template, model, engine, layout)
    notes += _fill_weights(template, model, site)
    template.footnotes += checkpoint_note(model.source, ModelUnderTest(model.facts, model.family))
    return replace(server, notes=(*server.notes, *notes))


def use_endpoint(template: Template, url: str, name: str) -> None:
    template.set("defaults.1.deployment", "none")
    template.set("target", {"api_endpoint": {"url": url, "model_id": name}}, after="deployment")
    template.delete("deployment")


def _fill_image(template: Template, engine: Engine, site: Site, inputs: Inputs, *, here: bool) -> list[str]:
    own = INSTALLED if here else site.get(engine.image_key)
    if image := inputs.name(engine.image_key, own) if own else engine.image:
        template.set("deployment.image", image)
    else:
        template.delete("deployment.image")
    return [engine.note] if engine.note and not own else []


def _fill_size(template: Template, engine: Engine, layout: GpuLayout) -> None:
    if layout.gpus_per_node != layout.tensor_parallel or not engine.splits_tensors:
        template.set("execution.gres", f"gpu:{layout.gpus_per_node}")
    if not engine.splits_tensors:
        template.delete("deployment.tensor_parallel_size")
    else:
        template.set("deployment.tensor_parallel_size", layout.tensor_parallel)
        if layout.pipeline_parallel > 1:
            template.set("deployment.pipeline_parallel_size", layout.pipeline_parallel, after="tensor_parallel_size")
    if layout.instances > 1:
        template.set("execution.num_instances", layout.instances, after="gres")
    if layout.nodes > 1:
        template.set("execution.num_nodes", layout.nodes, after="gres")


def _fill_command(template: Template, model: KnownModel, engine: Engine, layout: GpuLayout) -> None:
    command = (model.source.kind == "hub" and engine.hub_command) or engine.command
    if engine.deployment != "vllm":
        template.delete("deployment.base_command")
    if layout.nodes_per_instance > 1:
        command = engine.nodes_command or command
    if command:
        template.set_script(
            "deployment.command", ("" if model.here else engine.setup) + command, after="served_model_name"
        )


def _fill_weights(template: Template, model: KnownModel, site: Site) -> list[str]:
    location = model.source.location
    if model.source.kind == "gguf":
        # The launcher mounts only folders.
        template.set("deployment.checkpoint_path", str(PurePosixPath(location).parent))
        template.set("deployment.model_file", PurePosixPath(location).name, after="checkpoint_path")
    elif model.source.kind == "folder":
        template.set("deployment.checkpoint_path", location)
    else:
        template.set("deployment.checkpoint_path", None)
        template.set("deployment.hf_model_handle", location, after="checkpoint_path")
        if not model.here:
            # Every job then finds the weights that the first one downloaded.
            template.set("execution.mounts.deployment", {str(site.get("paths.cache")).rstrip("/"): _CACHE})
            variables = {"HF_TOKEN": "host:HF_TOKEN", "HF_HOME": f"lit:{_CACHE}/huggingface"}
            template.set("deployment.env_vars", variables, after="hf_model_handle")
            return [f"the first job downloads {location} from Hugging Face into paths.cache while it holds its GPUs"]
    return []
