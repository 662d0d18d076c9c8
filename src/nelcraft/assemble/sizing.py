"""How many nodes, GPUs and parallel requests a model gets. references/sizing.md gives the reasons."""

import math
from dataclasses import dataclass

from nelcraft.assemble.inputs import Inputs
from nelcraft.assemble.model import KnownModel
from nelcraft.assemble.site import Site

REQUESTS_PER_INSTANCE = 32
# The rest of the GPUs' memory holds the cache of long contexts.
_MOST_WEIGHT_SHARE = 0.7


@dataclass(frozen=True)
class Serving:
    tensor_parallel: int
    nodes_per_instance: int
    instances: int
    expert_parallel: bool

    @property
    def nodes(self) -> int:
        return self.nodes_per_instance * self.instances

    def describe(self) -> str:
        parallel = f"tensor parallel {self.tensor_parallel}"
        if self.nodes_per_instance > 1:
            parallel += f", pipeline parallel {self.nodes_per_instance} over Ray"
        if self.expert_parallel:
            parallel += ", expert parallel"
        instances = f"{self.instances} instances, each " if self.instances > 1 else ""
        return f"{self.nodes * self.tensor_parallel} GPU(s) on {self.nodes} node(s): {instances}{parallel}"


def size_serving(model: KnownModel, site: Site, inputs: Inputs) -> Serving:
    asked, heads = model.given.gpus, model.facts.attention_heads
    per_node = site.get("cluster.gpus_per_node")
    if per_node is None and (asked is None or asked > 8):
        inputs.miss("cluster.gpus_per_node" + (" (or --gpus)" if asked is None else ""))
    if (asked is not None and asked < 1) or model.given.instances < 1:
        inputs.refuse("--gpus and --instances", "must be 1 or more")
        return Serving(1, 1, 1, False)
    per_node = per_node or asked or 1
    # vLLM splits the attention heads evenly among a node's GPUs.
    widest = math.gcd(heads or per_node, per_node)
    gpus = asked or widest * _nodes_for_weights(model, widest, site)
    tensor_parallel = gpus if gpus <= per_node else widest
    if gpus % tensor_parallel:
        inputs.refuse("--gpus", f"over several nodes it must be a multiple of {tensor_parallel}")
    elif heads and heads % tensor_parallel:
        inputs.refuse("--gpus", f"the model's {heads} attention heads cannot be split among {gpus} GPUs")
    expert_parallel = (model.facts.experts or 0) > 1 and tensor_parallel > 1
    return Serving(tensor_parallel, gpus // tensor_parallel, model.given.instances, expert_parallel)


def _nodes_for_weights(model: KnownModel, gpus_per_node: int, site: Site) -> int:
    memory_gb = site.get("cluster.gpu_memory_gb")
    if not memory_gb or not model.facts.weight_bytes:
        return 1
    nodes: int = math.ceil(model.facts.weight_bytes / (_MOST_WEIGHT_SHARE * memory_gb * 1e9 * gpus_per_node))
    return nodes


def size_concurrency(asked: int | None, instances: int, most_tasks: int, cpus: int | None, inputs: Inputs) -> int:
    """Gym gives each running task one CPU of the first node."""
    if asked is None:
        return min(REQUESTS_PER_INSTANCE * instances, most_tasks, cpus or most_tasks)
    if asked < 1:
        inputs.refuse("--concurrency", "must be 1 or more")
    elif cpus and asked > cpus:
        inputs.refuse("--concurrency", f"a node has {cpus} CPUs, and Gym runs no more tasks at once than that")
    return asked
