"""A baseline and its candidates, served and sampled alike so that only the weights differ."""

from collections.abc import Sequence
from dataclasses import replace

from nelcraft.checkpoints.file_differences import BaselineFiles
from nelcraft.checkpoints.model_files import parse_source
from nelcraft.config.inputs import Inputs
from nelcraft.serving.model import KnownModel, Model, choose_engine
from nelcraft.serving.server_args import Arguments


def as_baseline(model: Model) -> Model:
    """The model without the engine flags that quantize its weights or its KV cache."""
    if not model.checkpoint:
        return model
    engine = choose_engine(model, parse_source(model.checkpoint), here=False)
    try:
        return replace(model, engine_args=str(Arguments.parse(engine, model.engine_args).unquantized()))
    except ValueError:  # `complete` reports it
        return model


def align(models: Sequence[KnownModel], inputs: Inputs, *, compares_files: bool = True) -> list[KnownModel]:
    """The baseline, which comes first, and the candidates, with one context and one way of splitting among GPUs."""
    baseline, *candidates = models
    notes = _sizing_note(baseline)
    for candidate in candidates:
        notes += _compare(baseline, candidate, inputs)
        notes += _file_notes(baseline, candidate) if compares_files else []
    context = min((model.context for model in models if model.context), default=0)
    served = tuple(model.facts for model in models if not model.endpoint)
    return [replace(model, context=context, peers=served, notes=(*model.notes, *notes)) for model in models]


def _sizing_note(baseline: KnownModel) -> list[str]:
    if baseline.endpoint or baseline.here or baseline.given.gpus or baseline.facts.weight_bytes:
        return []
    estimate = baseline.facts.shape.estimated_bytes
    # An empty weight file has a note of its own.
    if baseline.facts.empty_weights or (estimate and baseline.source.kind == "hub"):
        return []
    assumed = f"estimated at {estimate / 1e9:,.1f} GB" if estimate else "unknown"
    return [
        f"the baseline's weight files are not on this machine, so their size is {assumed}; "
        "if they need more GPUs than chosen, give --gpus"
    ]


def _compare(baseline: KnownModel, candidate: KnownModel, inputs: Inputs) -> list[str]:
    """Refuses a pair that cannot be told apart, and returns a note on each difference in architecture or server."""
    is_same_server = baseline.name == candidate.name if baseline.endpoint else baseline.arguments == candidate.arguments
    if baseline.source.location and baseline.source.is_same(candidate.source) and is_same_server:
        inputs.refuse("--baseline", "is the candidate itself; name the model that it was quantized from")
    elif baseline.name and baseline.name == candidate.name and not baseline.endpoint:
        inputs.refuse("--baseline-name", f"both models are called {baseline.name}; rename one to tell their runs apart")

    notes = []
    types = baseline.facts.model_type, candidate.facts.model_type
    if all(types) and types[0] != types[1] and (baseline.source.kind == "gguf") == (candidate.source.kind == "gguf"):
        notes.append(f"the baseline is a {types[0]} and {candidate.name} is a {types[1]}; check both paths")
    return notes + _server_notes(baseline, candidate)


def _file_notes(baseline: KnownModel, candidate: KnownModel) -> list[str]:
    comparison = BaselineFiles(baseline.source).compare(candidate.source)
    return [
        f"{candidate.name} differs from the baseline in more than its weights: {difference.message}. Unless you "
        f"mean to test that too, give it the baseline's {difference.part}"
        for difference in comparison.differences
        if not (difference.part == "config.json" and comparison.is_another_model)
    ] + comparison.unchecked_notes(candidate.name)


def _server_notes(baseline: KnownModel, candidate: KnownModel) -> list[str]:
    before, after = baseline.arguments, candidate.arguments
    if before is None or after is None:
        return []
    if before.engine.name != after.engine.name:
        engines = f"{after.engine.title} serves {candidate.name} and {before.engine.title} the baseline"
        return [f"{engines}, so part of any difference may come from the engine"]
    added = tuple(group for group in after.groups if group not in before.groups)
    return [f"only {candidate.name}, not the baseline, is served with {Arguments(after.engine, added)}"] * bool(added)
