"""How many nodes, GPUs and parallel requests a model gets, and the flags for that. references/sizing.md says why."""

import math
import shutil
from dataclasses import dataclass

from nelcraft.catalog.engines import Engine
from nelcraft.checkpoints import limits
from nelcraft.checkpoints.serving_facts import Shape
from nelcraft.config.inputs import Inputs
from nelcraft.config.site import Site
from nelcraft.serving.model import KnownModel
from nelcraft.serving.server_args import Arguments

REQUESTS_PER_INSTANCE = 32
# The rest of the GPUs' memory holds the cache of long contexts.
_MOST_WEIGHT_SHARE = 0.7
# Only to decide whether a site that does not state its GPUs' memory should be asked for it.
_COMMON_GPU_GB = 80


@dataclass(frozen=True)
class GpuLayout:
    tensor_parallel: int = 1
    pipeline_parallel: int = 1
    nodes_per_instance: int = 1
    instances: int = 1
    expert_parallel: bool = False
    notes: tuple[str, ...] = ()
    # The user's own engine flags may ask for several times the GPUs above.
    groups: int = 1

    @property
    def nodes(self) -> int:
        return self.nodes_per_instance * self.instances

    @property
    def gpus_per_node(self) -> int:
        return self.tensor_parallel * self.pipeline_parallel * self.groups // self.nodes_per_instance

    def describe(self) -> str:
        parallel = f"tensor parallel {self.tensor_parallel}"
        if self.pipeline_parallel > 1:
            parallel += f", pipeline parallel {self.pipeline_parallel}"
        if self.groups > 1:
            parallel += f" in each of {self.groups} groups"
        if self.expert_parallel:
            parallel += ", expert parallel"
        instances = f"{self.instances} instances, each " if self.instances > 1 else ""
        return f"{self.nodes * self.gpus_per_node} GPU(s) on {self.nodes} node(s): {instances}{parallel}"


@dataclass(frozen=True)
class ServerPlan:
    """What serves the model. An endpoint has only a description."""

    description: str
    # For the summary of `new`: the engine's name, and the flags that were derived or given.
    flags: dict[str, str]
    notes: tuple[str, ...] = ()
    # All its flags, for a server that starts without a config.
    arguments: str = ""
    layout: GpuLayout = GpuLayout()


def plan_server(model: KnownModel, site: Site, inputs: Inputs, concurrency: int) -> ServerPlan:
    if (own := model.arguments) is None:
        return ServerPlan(model.endpoint, {})
    engine = own.engine
    layout = size_serving(model, engine, site, inputs)
    notes = list(layout.notes)
    if model.here:
        description = f"{engine.title} on this machine"
        if not engine.installed_on_demand and not shutil.which(engine.program):
            notes.append(
                f"`{engine.program}` is not on PATH, and `launch --here` needs it. Without a GPU, give a GGUF file "
                "instead: nelcraft installs llama.cpp for it"
            )
    elif engine.splits_tensors:
        description = f"{engine.title}, {layout.describe()}"
    else:
        description = f"{engine.title}, {layout.nodes * layout.gpus_per_node} GPU(s) on {layout.nodes} node(s)"
    derived = sizing_flags(model, own, layout, concurrency, model.context, concurrency)
    derived = derived.replace("${deployment.tensor_parallel_size}", str(layout.tensor_parallel))
    flags = {engine.name: str(own)} if own.groups else {}
    return ServerPlan(description, flags, tuple(notes), f"{derived} {own}".strip(), layout)


def sizing_flags(
    model: KnownModel, own: Arguments, layout: GpuLayout, concurrency: int, context: object, sequences: object
) -> str:
    """For the context, the number of sequences and the experts, unless the user gave them.

    `context` and `sequences` are how to write the model's context and the concurrency.
    """
    engine, asked = own.engine, own.value("sequences")
    shared = sequences if layout.instances == 1 else math.ceil(concurrency / layout.instances)
    slots = int(asked) if engine.slots and asked and asked.isdecimal() else engine.slots or 1
    context = context if slots == 1 else model.context * slots
    words = [f"{engine.flags['context'][0]} {context}"] if model.context and own.value("context") is None else []
    words += [f"{engine.flags['sequences'][0]} {engine.slots or shared}"] * (asked is None)
    return " ".join(words + [engine.expert_args] * layout.expert_parallel).strip()


def size_serving(model: KnownModel, engine: Engine, site: Site, inputs: Inputs) -> GpuLayout:
    asked, instances = model.given.gpus, model.given.instances
    if (asked is not None and asked < 1) or instances < 1:
        inputs.refuse("--gpus and --instances", "must be 1 or more")
        return GpuLayout()
    if model.here:
        asked = asked or 1
        if instances > 1:
            inputs.refuse("--instances", "a job on this machine runs one server")
    per_node = asked if model.here else site.get("cluster.gpus_per_node")
    if per_node is None and (asked is None or asked > 8) and (engine.splits_tensors or asked):
        inputs.miss("cluster.gpus_per_node" + (" (or --gpus)" if asked is None else ""))
    per_node = per_node or asked or 1
    groups = model.arguments.gpu_groups if model.arguments else 1
    if (asked or per_node) % groups or (groups > 1 and (asked or 0) > per_node):
        problem = f"the engine's flags ask for {groups} equal groups of GPUs on one node, which has {per_node}"
        inputs.refuse("--gpus", f"{problem}; for more nodes, use --gpus and --instances without those flags")
        return GpuLayout()
    asked, per_node = asked and asked // groups, per_node // groups

    everyone = model.peers or (model.facts,)
    shapes = [facts.shape for facts in everyone]
    weights = max(facts.weight_bytes or facts.shape.estimated_bytes or 0 for facts in everyone)
    memory_gb = None if model.here else site.get("cluster.gpu_memory_gb")
    on_node = min(asked or per_node, per_node)
    tensor, notes = _tensor_parallel(shapes, on_node, engine) if engine.splits_tensors else (1, [])
    if asked is None and groups > 1:
        stages = nodes = 1
    elif asked is None:
        stages = math.ceil(weights / (_MOST_WEIGHT_SHARE * memory_gb * 1e9 * tensor)) if memory_gb and weights else 1
        nodes = math.ceil(stages / (per_node // tensor))
        stages = nodes * math.ceil(stages / nodes)
    else:
        stages, nodes = _spread(asked, tensor, per_node, shapes if engine.splits_tensors else [], inputs)
    if nodes > 1 and not (engine.nodes_command or engine.nodes_args):
        inputs.refuse("--engine", f"the model needs {nodes} nodes, and nelcraft starts {engine.title} on only one")
    if not model.here:
        notes += _check_memory(model, weights, tensor * stages * groups, memory_gb, inputs)
    return GpuLayout(tensor, stages, nodes, instances, _spreads_experts(shapes, tensor, engine), tuple(notes), groups)


def _spreads_experts(shapes: list[Shape], tensor: int, engine: Engine) -> bool:
    counts = [shape.experts for shape in shapes if shape.experts]
    return bool(engine.expert_args and counts) and tensor > 1 and not any(count % tensor for count in counts)


def _tensor_parallel(shapes: list[Shape], gpus: int, engine: Engine) -> tuple[int, list[str]]:
    """The largest divisor of `gpus` that every model can be split by, and why not more if quantization limits it."""
    notes: list[str] = []
    for tensor in (size for size in range(gpus, 1, -1) if gpus % size == 0):
        experts = _spreads_experts(shapes, tensor, engine)
        problems = (limits.tensor_parallel_problem(shape, tensor, expert_parallel=experts) for shape in shapes)
        problem = next(filter(None, problems), None)
        if problem is None:
            return tensor, notes
        if not notes and not any(limits.heads_problem(shape, tensor) for shape in shapes):
            notes.append(f"tensor parallelism is reduced because {problem}")
    return 1, notes


def _spread(asked: int, tensor: int, per_node: int, shapes: list[Shape], inputs: Inputs) -> tuple[int, int]:
    """The pipeline stages and nodes that use exactly the GPUs asked for."""
    if asked <= per_node:
        if problem := next(filter(None, (limits.heads_problem(shape, asked) for shape in shapes)), None):
            inputs.refuse("--gpus", problem)
        return asked // tensor, 1
    if asked % tensor:
        inputs.refuse("--gpus", f"over several nodes it must be a multiple of {tensor}")
        return 1, 1
    stages = asked // tensor
    on_each = next(count for count in range(per_node // tensor, 0, -1) if stages % count == 0)
    return stages, stages // on_each


def _check_memory(model: KnownModel, weights: int, gpus: int, memory_gb: float | None, inputs: Inputs) -> list[str]:
    if memory_gb is None:
        problem = limits.weights_problem(weights, gpus, _COMMON_GPU_GB * _MOST_WEIGHT_SHARE)
        advice = "set cluster.gpu_memory_gb so that nelcraft can choose enough GPUs"
        return [f"the weights take about {weights / 1e9:,.0f} GB on {gpus} GPU(s); {advice}"] if problem else []
    problem = limits.weights_problem(weights, gpus, memory_gb)
    # An estimate can be wrong, and an engine's own flags can offload or quantize weights while loading them.
    if problem and (model.facts.weight_bytes is None or model.given.engine_args):
        return [f"{problem}; raise --gpus, or leave it out"]
    if problem:
        inputs.refuse("--gpus", f"{problem}; raise it, or leave it out")
    return []


def usual_concurrency(model: KnownModel, per_instance: int = REQUESTS_PER_INSTANCE) -> int:
    """How many requests to send at once when the user does not say."""
    most = model.engine.concurrency if model.engine else None
    return min(per_instance, most or per_instance) * model.given.instances
