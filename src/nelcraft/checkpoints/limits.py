"""What a server refuses, or answers wrongly, for a given model. `new` and `lint` both ask here.

Each function returns the reason as a clause, or None if nothing is known to be wrong.
"""

import re

from nelcraft.catalog.engines import Engine, FamilyNeeds
from nelcraft.catalog.families import Family
from nelcraft.checkpoints.serving_facts import CheckpointFacts, Shape

SKILLS_TOP_P = 0.95


def heads_problem(shape: Shape, tensor_parallel: int) -> str | None:
    if shape.heads and shape.heads % tensor_parallel:
        return f"the model's {shape.heads} attention heads cannot be split among {tensor_parallel} GPUs"
    # With more GPUs than key-value heads, each head is copied to an equal number of GPUs.
    if shape.kv_heads and shape.kv_heads % tensor_parallel and tensor_parallel % shape.kv_heads:
        return f"the model's {shape.kv_heads} key-value heads cannot be split among {tensor_parallel} GPUs"
    if uneven := [heads for heads in shape.other_heads if heads % tensor_parallel]:
        return f"the model's {uneven[0]} linear-attention heads cannot be split among {tensor_parallel} GPUs"
    return None


def tensor_parallel_problem(shape: Shape, tensor_parallel: int, *, expert_parallel: bool) -> str | None:
    """With expert parallelism each expert stays whole on one GPU."""
    if tensor_parallel <= 1:
        return None
    if problem := heads_problem(shape, tensor_parallel):
        return problem
    if not shape.splittable:
        return "the weights of a bitsandbytes checkpoint cannot be split among GPUs"
    for layer, width in shape.widths:
        # A layer that holds no whole number of groups to begin with was left unquantized.
        if not shape.group or width % shape.group or (layer == "expert" and expert_parallel):
            continue
        if (groups := width // shape.group) % tensor_parallel:
            return (
                f"each {layer} layer holds {groups} quantization groups of {shape.group} weights, "
                f"which cannot be split among {tensor_parallel} GPUs"
            )
    return None


def weights_problem(weight_bytes: int | None, gpus: int, gpu_memory_gb: float | None) -> str | None:
    if weight_bytes and gpu_memory_gb and weight_bytes > gpus * gpu_memory_gb * 1e9:
        held = f"{gpus} GPU(s) hold {gpus * gpu_memory_gb:,g} GB"
        return f"the weights take about {weight_bytes / 1e9:,.0f} GB, and {held}"
    return None


def context_problem(facts: CheckpointFacts, context: int) -> str | None:
    """It does not apply if a flag with the role `config_override` extends the model's context."""
    if facts.context and context > facts.context:
        return f"the checkpoint allows {facts.context} tokens, and the server does not serve more"
    return None


def temperature_problem(temperature: float, *, allows_greedy: bool = True) -> str | None:
    if not 0 <= temperature <= 2:
        return "must be between 0 and 2"
    if temperature == 0 and not allows_greedy:
        return "must be above 0 for GDPVal, whose agent silently replaces 0 with its default"
    return None


def top_p_problem(top_p: float) -> str | None:
    return None if 0 < top_p <= 1 else "must be above 0 and at most 1"


def needs_of(engine: Engine, family: Family | None) -> FamilyNeeds:
    return engine.families.get(family.name, FamilyNeeds()) if family else FamilyNeeds()


def reasoning_parser_problem(family: Family | None, facts: CheckpointFacts) -> str | None:
    """For a server that has a reasoning parser."""
    thinks = family.thinks if family else facts.template_thinks
    if thinks == "never" and facts.template_thinks in ("never", None):
        return (
            "this model never reasons, so a reasoning parser can take its whole reply for reasoning "
            "and return an empty answer"
        )
    return None


def cache_type_problem(engine: Engine, family: Family | None, cache_type: str | None) -> str | None:
    """`cache_type` is the value of the flag with that role, or None if it is left out."""
    required = needs_of(engine, family).cache_type
    if family and required and not (cache_type or "").startswith(required):
        return f"{engine.title} serves {family.name} only with {engine.flags['cache_type'][0]} {required}"
    return None


def tool_template_problem(family: Family | None, facts: CheckpointFacts) -> str | None:
    """For a server that is given no chat template, when a benchmark calls tools."""
    template = facts.chat_template
    hides_tools = family and family.hides_tools if template is None else "tools" not in template
    return "the model's chat template never lists the tools, so the model cannot call them" if hides_tools else None


def judge_sampling_problem(judge: str, temperature: float | None, top_p: float | None) -> str | None:
    """For a judge that nemo-skills calls. None stands for a setting that is left out."""
    is_reasoning_model = re.search(r"gpt-5|(^|/)o\d", judge, re.IGNORECASE)
    if is_reasoning_model and (temperature not in (None, 0) or top_p not in (None, SKILLS_TOP_P)):
        return f"nemo-skills calls a GPT-5 or o-series judge only with temperature 0 and top_p {SKILLS_TOP_P}"
    return None
