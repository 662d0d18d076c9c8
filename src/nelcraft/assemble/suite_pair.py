"""A baseline and a candidate that are served and sampled alike, so that only the weights differ."""

import re
from dataclasses import replace
from pathlib import Path

from nelcraft.assemble.inputs import Inputs
from nelcraft.assemble.model import KnownModel, Model, locate

_QUANTIZING_OPTION = re.compile(r"(?<!\S)(--quantization|-q|--kv-cache-dtype)\b")


def pair(candidate: KnownModel, baseline: str | Path, name: str | None, inputs: Inputs) -> list[KnownModel]:
    """Candidate and baseline, each with the larger weights and the shorter context of the two."""
    if ("://" in str(baseline)) != bool(candidate.given.endpoint):
        inputs.refuse("--baseline", "must be a folder beside --checkpoint, and a URL beside --endpoint")
        return [candidate]
    given = Model(endpoint=str(baseline)) if candidate.given.endpoint else Model(checkpoint=baseline)
    checkpoint, endpoint, own = locate(given, "--baseline", inputs)
    name = inputs.name("--baseline-name", name) if name or candidate.given.endpoint else Path(checkpoint).name
    if (checkpoint and checkpoint == candidate.checkpoint) or (
        endpoint and (endpoint, name) == (candidate.endpoint, candidate.name)
    ):
        inputs.refuse("--baseline", "is the candidate itself; name the model that it was quantized from")
    elif checkpoint and name == candidate.name:
        inputs.refuse("--baseline-name", f"both models are called {name}; name one otherwise, to tell their runs apart")
    if candidate.given.context and own.context and candidate.given.context > own.context:
        inputs.refuse("--context", f"the baseline allows {own.context} tokens")

    notes = list(candidate.notes)
    if checkpoint and not own.weight_bytes and not candidate.given.gpus:
        notes.append("the baseline's weights are not on this machine; if they need more GPUs than chosen, give --gpus")
    if own.model_type and candidate.facts.model_type not in (None, own.model_type):
        notes.append(f"the baseline is a {own.model_type} and the candidate a {candidate.facts.model_type}: check both")
    if option := _QUANTIZING_OPTION.search(candidate.given.vllm_args):
        notes.append(f"{option[0]} of --vllm-args is in the baseline's config too; delete it there if it is not meant")
    shared = replace(
        candidate,
        facts=replace(candidate.facts, weight_bytes=max(candidate.facts.weight_bytes or 0, own.weight_bytes or 0)),
        context=min(candidate.context, own.context or candidate.context),
        notes=tuple(notes),
    )
    facts = replace(shared.facts, quantization=own.quantization)
    return [shared, replace(shared, checkpoint=checkpoint, endpoint=endpoint, name=name, facts=facts)]
