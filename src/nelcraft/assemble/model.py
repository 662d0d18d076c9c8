"""The model under test: what the user said of it, completed from its checkpoint."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from nelcraft.assemble.checkpoint import CheckpointFacts, read_checkpoint
from nelcraft.assemble.families import ENABLE_THINKING, Family, family_of
from nelcraft.assemble.inputs import Inputs

# The GDPVal agent's own default; more would only cost cache memory.
LONGEST_CONTEXT = 262_144
_CHAT_ROUTE = "/chat/completions"
_NO_REASONING = "none"


@dataclass(frozen=True, kw_only=True)
class Model:
    """A checkpoint to serve, or an endpoint that serves one. What is left out is derived where it can be."""

    checkpoint: str | Path | None = None
    endpoint: str | None = None
    name: str | None = None
    config_json: str | Path | None = None
    context: int | None = None
    gpus: int | None = None
    instances: int = 1
    tool_parser: str | None = None
    reasoning_parser: str | None = None
    thinking: Mapping[str, object] | None = None
    temperature: float = 1.0
    top_p: float = 0.95
    vllm_args: str = ""


@dataclass(frozen=True, kw_only=True)
class KnownModel:
    """A model with nothing left open. Of `checkpoint` and `endpoint`, one is empty."""

    given: Model
    facts: CheckpointFacts
    checkpoint: str
    endpoint: str
    name: str
    context: int
    thinking: Mapping[str, object]
    vllm_args: str
    notes: tuple[str, ...]


def complete(model: Model, inputs: Inputs, *, calls_tools: bool = True) -> KnownModel:
    if model.checkpoint and model.endpoint:
        inputs.refuse("--endpoint", "give either a checkpoint to serve or an endpoint, not both")
    checkpoint, endpoint, facts = locate(
        model, "--endpoint" if model.endpoint else "--checkpoint (or --endpoint)", inputs
    )
    name = inputs.name("--name", model.name) if model.name or model.endpoint else Path(checkpoint).name
    family = family_of(facts.model_type, f"{checkpoint} {name}")
    _check_sampling(model, inputs)

    notes, arguments = [], [family.vllm_args if family else "", _own_arguments(model, inputs)]
    if model.endpoint:
        if model.gpus or model.instances != 1 or model.tool_parser or model.reasoning_parser or model.vllm_args:
            inputs.refuse(
                "--endpoint", "it is served already, so GPUs, instances, parsers and vLLM options do not apply"
            )
    else:
        arguments[:0] = _parser_options(model, facts, family, inputs, calls_tools=calls_tools)
    if checkpoint and not Path(str(model.checkpoint)).is_absolute():
        notes.append(f"the cluster must see the checkpoint at {checkpoint}; if it does not, give its path there")
    if model.thinking is None and model.reasoning_parser == _NO_REASONING:
        model = replace(model, thinking={})
    if model.thinking is None and family is None:
        notes.append("thinking is turned on with enable_thinking; if this model has another switch, give --thinking")
    thinking = model.thinking if model.thinking is not None else family.thinking if family else ENABLE_THINKING
    inputs.text("--thinking", repr(thinking))
    return KnownModel(
        given=model,
        facts=facts,
        checkpoint=checkpoint,
        endpoint=endpoint,
        name=name,
        context=_context(model, facts, inputs),
        thinking=thinking,
        vllm_args=" ".join(filter(None, arguments)),
        notes=tuple(notes),
    )


def locate(model: Model, label: str, inputs: Inputs) -> tuple[str, str, CheckpointFacts]:
    """The checkpoint and the endpoint as a config takes them, and what the model's files say."""
    url = inputs.url(label, model.endpoint).removesuffix(_CHAT_ROUTE) if model.endpoint else ""
    checkpoint = "" if model.endpoint else inputs.path(label, _absolute(model.checkpoint))
    facts = read_checkpoint(
        Path(checkpoint) if checkpoint else None, Path(model.config_json) if model.config_json else None
    )
    return checkpoint, url and url + _CHAT_ROUTE, facts


def _parser_options(
    model: Model, facts: CheckpointFacts, family: Family | None, inputs: Inputs, *, calls_tools: bool
) -> list[str]:
    why = f"for model_type {facts.model_type}" if facts.model_type else "or --model-config"
    tools = model.tool_parser or (family and family.tool_parser)
    reasoning = model.reasoning_parser or (family and family.reasoning_parser)
    options = []
    if tools or calls_tools:
        options.append(f"--enable-auto-tool-choice --tool-call-parser {inputs.word(f'--tool-parser ({why})', tools)}")
    if reasoning != _NO_REASONING:
        options.append(f"--reasoning-parser {inputs.word(f'--reasoning-parser ({why})', reasoning)}")
    return options


def _absolute(checkpoint: str | Path | None) -> str | Path | None:
    """A relative path that exists here is meant for a cluster that shares this file system."""
    return Path(checkpoint).absolute() if checkpoint and Path(checkpoint).is_dir() else checkpoint


def _context(model: Model, facts: CheckpointFacts, inputs: Inputs) -> int:
    if model.context is None:
        if facts.context is None:
            inputs.miss("--context (or --model-config with a copy of the checkpoint's config.json)")
        return min(facts.context or 0, LONGEST_CONTEXT)
    if model.context < 1:
        inputs.refuse("--context", "must be a number of tokens")
    elif facts.context and model.context > facts.context and "--hf-overrides" not in model.vllm_args:
        inputs.refuse("--context", f"the checkpoint allows {facts.context} tokens, and vLLM refuses to start with more")
    return model.context


def _check_sampling(model: Model, inputs: Inputs) -> None:
    if not 0 < model.temperature <= 2:
        inputs.refuse("--temperature", "must be above 0 and at most 2; Gym silently replaces 0 by its default")
    if not 0 < model.top_p <= 1:
        inputs.refuse("--top-p", "must be above 0 and at most 1")


def _own_arguments(model: Model, inputs: Inputs) -> str:
    """The user's words, quoted again so that none of them is shell syntax."""
    try:
        words = shlex.join(shlex.split(model.vllm_args))
    except ValueError as error:
        inputs.refuse("--vllm-args", str(error))
        return ""
    return words and inputs.text("--vllm-args", words)
