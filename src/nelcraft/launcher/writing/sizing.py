"""How many nodes, GPUs and parallel requests a model gets. references/sizing.md gives the reasons."""

import math
from dataclasses import dataclass

from nelcraft.catalog.engines import Engine
from nelcraft.checkpoints import limits
from nelcraft.checkpoints.serving_facts import Shape
from nelcraft.config.inputs import Inputs
from nelcraft.launcher.writing.site import Site
from nelcraft.serving.model import KnownModel

REQUESTS_PER_INSTANCE = 32
# The rest of the GPUs' memory holds the cache of long contexts.
_MOST_WEIGHT_SHARE = 0.7
# Only to decide whether a site that does not state its GPUs' memory should be asked for it.
_COMMON_GPU_GB = 80


@dataclass(frozen=True)
class Serving:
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


def size_serving(model: KnownModel, engine: Engine, site: Site, inputs: Inputs) -> Serving:
    asked, instances = model.given.gpus, model.given.instances
    if (asked is not None and asked < 1) or instances < 1:
        inputs.refuse("--gpus and --instances", "must be 1 or more")
        return Serving()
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
        return Serving()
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
    return Serving(tensor, stages, nodes, instances, _spreads_experts(shapes, tensor, engine), tuple(notes), groups)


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


def size_concurrency(asked: int | None, instances: int, most_tasks: int, cpus: int | None, inputs: Inputs) -> int:
    """Gym gives each running task one CPU of the first node."""
    if asked is None:
        return min(REQUESTS_PER_INSTANCE * instances, most_tasks, cpus or most_tasks)
    if asked < 1:
        inputs.refuse("--concurrency", "must be 1 or more")
    elif cpus and asked > cpus:
        inputs.refuse("--concurrency", f"a node has {cpus} CPUs, and Gym runs no more tasks at once than that")
    return asked


def usual_concurrency(model: KnownModel, per_instance: int = REQUESTS_PER_INSTANCE) -> int:
    """How many requests to send at once when the user does not say."""
    most = model.engine.concurrency if model.engine else None
    return min(per_instance, most or per_instance) * model.given.instances
