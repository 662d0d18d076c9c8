"""A baseline and its candidates, served and sampled alike so that only the weights differ."""

from collections.abc import Sequence
from dataclasses import replace

from nelcraft.assemble.inputs import Inputs
from nelcraft.assemble.model import KnownModel, Model, choose_engine
from nelcraft.assemble.server_args import Arguments
from nelcraft.checkpoints.differences import compare_checkpoints
from nelcraft.checkpoints.source import parse_source


def as_baseline(model: Model) -> Model:
    """The model without the engine flags that quantize its weights or its KV cache."""
    if not model.checkpoint:
        return model
    engine = choose_engine(model, parse_source(model.checkpoint), here=False)

    def kept(text: str) -> str:
        try:
            return str(Arguments.parse(engine, text).unquantized())
        except ValueError:  # `complete` reports it
            return text

    return replace(model, vllm_args=kept(model.vllm_args), engine_args=kept(model.engine_args))


def align(models: Sequence[KnownModel], inputs: Inputs) -> list[KnownModel]:
    """The baseline, which comes first, and the candidates, with one context and one way of splitting among GPUs."""
    baseline, *candidates = models
    notes = _sizing_note(baseline) + [
        note for candidate in candidates for note in _compare(baseline, candidate, inputs)
    ]
    context = min((model.context for model in models if model.context), default=0)
    served = tuple(model.facts for model in (baseline, *candidates) if not model.endpoint)
    return [
        replace(model, context=context, peers=served, notes=(*model.notes, *notes)) for model in (baseline, *candidates)
    ]


def _sizing_note(baseline: KnownModel) -> list[str]:
    if baseline.endpoint or baseline.here or baseline.given.gpus or baseline.facts.weight_bytes:
        return []
    estimate = baseline.facts.shape.estimated_bytes
    if estimate and baseline.source.kind == "hub":
        return []
    assumed = f"they are estimated at {estimate / 1e9:,.1f} GB, and " if estimate else ""
    return [f"the baseline's weights could not be measured; {assumed}if they need more GPUs than chosen, give --gpus"]


def _compare(baseline: KnownModel, candidate: KnownModel, inputs: Inputs) -> list[str]:
    """Refuses a pair that cannot be told apart, and returns a note on each difference besides the weights."""
    is_same_server = baseline.name == candidate.name if baseline.endpoint else baseline.arguments == candidate.arguments
    if baseline.source.location and baseline.source.is_same(candidate.source) and is_same_server:
        inputs.refuse("--baseline", "is the candidate itself; name the model that it was quantized from")
    elif baseline.name and baseline.name == candidate.name and not baseline.endpoint:
        inputs.refuse("--baseline-name", f"both models are called {baseline.name}; rename one to tell their runs apart")

    notes = []
    types = baseline.facts.model_type, candidate.facts.model_type
    if all(types) and types[0] != types[1] and (baseline.source.kind == "gguf") == (candidate.source.kind == "gguf"):
        notes.append(f"the baseline is a {types[0]} and {candidate.name} is a {types[1]}; check both paths")
    notes += _server_notes(baseline, candidate)
    comparison = compare_checkpoints(baseline.source, candidate.source)
    notes += [
        f"{candidate.name} differs from the baseline in more than its weights: {difference.message}. Unless you "
        f"mean to test that too, give it the baseline's {difference.part}"
        for difference in comparison.differences
    ]
    if not comparison.checked and not (baseline.endpoint or candidate.endpoint):
        notes.append(
            "the two models' tokenizer, chat template and generation_config.json were not compared, because they are "
            "not both on this machine; `nelcraft preflight` compares them on the cluster"
        )
    return notes


def _server_notes(baseline: KnownModel, candidate: KnownModel) -> list[str]:
    before, after = baseline.arguments, candidate.arguments
    if before is None or after is None:
        return []
    if before.engine.name != after.engine.name:
        engines = f"{after.engine.title} serves {candidate.name} and {before.engine.title} the baseline"
        return [f"{engines}, so part of any difference may come from the engine"]
    added = tuple(group for group in after.groups if group not in before.groups)
    return [f"only {candidate.name}, not the baseline, is served with {Arguments(after.engine, added)}"] * bool(added)
