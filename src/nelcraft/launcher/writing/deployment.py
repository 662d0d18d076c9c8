"""Filling a template's `deployment` section, for any engine."""

import math
import shutil
from dataclasses import dataclass, replace
from pathlib import PurePosixPath

from nelcraft.catalog.engines import INSTALLED, Engine
from nelcraft.config.inputs import Inputs
from nelcraft.launcher.lint.footnotes import ModelUnderTest, checkpoint_note
from nelcraft.launcher.writing.site import Site
from nelcraft.launcher.writing.sizing import Serving, size_serving
from nelcraft.launcher.writing.template import Template
from nelcraft.serving.model import KnownModel
from nelcraft.serving.server_args import Arguments

_CACHE = "/cache"


@dataclass(frozen=True)
class ServerSummary:
    """What serves the model, in words for the summary of `new`."""

    description: str
    # The engine's name and the flags that were derived or given. Empty for an endpoint.
    flags: dict[str, str]
    notes: tuple[str, ...] = ()
    # For a server that starts without a config: all its flags, and the GPUs among which it splits the model.
    arguments: str = ""
    tensor_parallel: int = 1


def plan_server(model: KnownModel, site: Site, inputs: Inputs, concurrency: int) -> ServerSummary:
    if (own := model.arguments) is None:
        return ServerSummary(model.endpoint, {})
    engine = own.engine
    serving = size_serving(model, engine, site, inputs)
    notes = list(serving.notes)
    if model.here:
        description = f"{engine.title} on this machine"
        if not engine.installed_on_demand and not shutil.which(engine.program):
            notes.append(
                f"`{engine.program}` is not on PATH, and `launch --here` needs it. Without a GPU, give a GGUF file "
                "instead: nelcraft installs llama.cpp for it"
            )
    elif engine.splits_tensors:
        description = f"{engine.title}, {serving.describe()}"
    else:
        description = f"{engine.title}, {serving.nodes * serving.gpus_per_node} GPU(s) on {serving.nodes} node(s)"
    derived = _derived_flags(model, own, serving, concurrency, model.context, concurrency)
    derived = derived.replace("${deployment.tensor_parallel_size}", str(serving.tensor_parallel))
    flags = {engine.name: str(own)} if own.groups else {}
    return ServerSummary(description, flags, tuple(notes), f"{derived} {own}".strip(), serving.tensor_parallel)


def fill_server(
    template: Template, model: KnownModel, site: Site, inputs: Inputs, *, section: str, concurrency: int
) -> ServerSummary:
    """The flags refer to `context_tokens` and `concurrency` in the template's own `section`, which the caller sets."""
    summary = plan_server(model, site, inputs, concurrency)
    if model.arguments is None:
        use_endpoint(template, model.endpoint, model.name)
        return summary
    engine = model.arguments.engine
    serving = size_serving(model, engine, site, inputs)
    template.set("defaults.1.deployment", engine.deployment)
    template.set("deployment.served_model_name", model.name)
    notes = _fill_image(template, engine, site, inputs, here=model.here)
    _fill_size(template, engine, serving)
    references = f"${{{section}.context_tokens}}", f"${{{section}.concurrency}}"
    derived = _derived_flags(model, model.arguments, serving, concurrency, *references)
    nodes = engine.nodes_args * (serving.nodes_per_instance > 1)
    template.set_words("deployment.extra_args", derived, str(model.arguments), nodes)
    _fill_command(template, model, engine, serving)
    notes += _fill_weights(template, model, site)
    template.footnotes += checkpoint_note(model.source, ModelUnderTest(model.facts, model.family))
    return replace(summary, notes=(*summary.notes, *notes))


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


def _fill_size(template: Template, engine: Engine, serving: Serving) -> None:
    if serving.gpus_per_node != serving.tensor_parallel or not engine.splits_tensors:
        template.set("execution.gres", f"gpu:{serving.gpus_per_node}")
    if not engine.splits_tensors:
        template.delete("deployment.tensor_parallel_size")
    else:
        template.set("deployment.tensor_parallel_size", serving.tensor_parallel)
        if serving.pipeline_parallel > 1:
            template.set("deployment.pipeline_parallel_size", serving.pipeline_parallel, after="tensor_parallel_size")
    if serving.instances > 1:
        template.set("execution.num_instances", serving.instances, after="gres")
    if serving.nodes > 1:
        template.set("execution.num_nodes", serving.nodes, after="gres")


def _derived_flags(
    model: KnownModel, own: Arguments, serving: Serving, concurrency: int, context: object, sequences: object
) -> str:
    """For the context, the number of sequences and the experts, unless the user gave them.

    `context` and `sequences` are how to write the model's context and the concurrency.
    """
    engine, asked = own.engine, own.value("sequences")
    shared = sequences if serving.instances == 1 else math.ceil(concurrency / serving.instances)
    slots = int(asked) if engine.slots and asked and asked.isdecimal() else engine.slots or 1
    context = context if slots == 1 else model.context * slots
    words = [f"{engine.flags['context'][0]} {context}"] if model.context and own.value("context") is None else []
    words += [f"{engine.flags['sequences'][0]} {engine.slots or shared}"] * (asked is None)
    return " ".join(words + [engine.expert_args] * serving.expert_parallel).strip()


def _fill_command(template: Template, model: KnownModel, engine: Engine, serving: Serving) -> None:
    command = (model.source.kind == "hub" and engine.hub_command) or engine.command
    if engine.deployment != "vllm":
        template.delete("deployment.base_command")
    if serving.nodes_per_instance > 1:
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
