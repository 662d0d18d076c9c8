"""The model under test: as the user described it, and completed from its checkpoint, its family and its engine."""

import os
import re
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from nelcraft.base.errors import NelcraftError
from nelcraft.base.wording import excerpt, some_of
from nelcraft.catalog.engines import ENGINES, Engine, Role, engine_named, flag_number
from nelcraft.catalog.families import ENABLE_THINKING, Family
from nelcraft.checkpoints import limits
from nelcraft.checkpoints.model_files import HubRefusalError, HubUnreachableError, ModelSource, parse_source
from nelcraft.checkpoints.serving_facts import CheckpointFacts, read_facts
from nelcraft.config.inputs import CHAT_ROUTE, Inputs, unfit_characters
from nelcraft.config.spelling import did_you_mean
from nelcraft.serving.local_server import flag_problem
from nelcraft.serving.server_args import NO_PARSER, Arguments, ModelToServe, server_arguments

# The GDPVal agent's own default. More would only cost cache memory.
LONGEST_CONTEXT = 262_144
# A workstation rarely has the memory for more.
LONGEST_CONTEXT_HERE = 32_768
# Engine flags that mean the same as one of the model's own fields.
_FIELDS: dict[Role, str] = {
    "context": "context",
    "tensor_parallel": "gpus",
    "tool_parser": "tool_parser",
    "reasoning_parser": "reasoning_parser",
}


@dataclass(frozen=True, kw_only=True)
class Model:
    """A checkpoint to serve, or an endpoint that serves one. What is left out is derived where it can be.

    `checkpoint` is a folder, a Hugging Face id or a GGUF file. `engine_args` holds more flags for the engine.
    """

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
    engine: str | None = None
    engine_args: str = ""


@dataclass(frozen=True, kw_only=True)
class KnownModel:
    """A model with nothing left open. An endpoint has no engine, and a context of 0 is left to the server."""

    given: Model
    source: ModelSource
    facts: CheckpointFacts
    family: Family | None
    name: str
    context: int
    thinking: Mapping[str, object]
    # Without the flags for context and size, which the config's own settings supply.
    arguments: Arguments | None
    here: bool
    notes: tuple[str, ...]
    # The facts of the models that it is compared with, which must be split among GPUs in the same way.
    peers: tuple[CheckpointFacts, ...] = ()

    @property
    def engine(self) -> Engine | None:
        return self.arguments.engine if self.arguments else None

    @property
    def endpoint(self) -> str:
        """The URL of its chat route, or nothing if the job serves it."""
        return self.source.location if self.source.kind == "endpoint" else ""


def parse_model(text: str, like: Model = Model()) -> Model:
    """`[NAME=]MODEL`, where MODEL is a folder, a Hugging Face id, a GGUF file or a URL. `like` gives the rest."""
    named = re.fullmatch(r"\s*([^=\s/~.][^=:]*(?::[\w.-]+)?)=(.+)", text)
    name, location = (named[1].strip(), named[2]) if named and not os.path.exists(text) else (None, text)  # noqa: PTH110
    if parse_source(location).kind == "endpoint":
        return replace(like, checkpoint=None, endpoint=location.strip(), name=name)
    return replace(like, checkpoint=location.strip(), endpoint=None, name=name)


def complete(
    model: Model,
    inputs: Inputs,
    *,
    calls_tools: bool = True,
    chats: bool = True,
    here: bool = False,
    needs_context: bool = True,
    allows_greedy: bool = True,
    label: str | None = None,
    like: KnownModel | None = None,
    derived_from: str = "",
) -> KnownModel:
    """The result is of use only if `inputs` then settles. `label` is the option that named the model.

    `like` is another form of the same model. It gives the family, and the facts if this one's files are out of reach.
    `derived_from` is its baseline's name, which often still shows the release when an export's name does not.
    """
    if model.checkpoint and model.endpoint:
        inputs.refuse("--endpoint", "give either a checkpoint to serve or an endpoint, not both")
    notes: list[str] = []
    source, facts = _locate(model, label, inputs, notes, here=here)
    if empty := facts.empty_weights:
        notes.append(
            f"{source.location} has empty weight files (0 bytes): {some_of(empty)}. No server can load them, so "
            "finish the download or the export before you launch"
        )
    if facts.lacks_tokenizer:
        inputs.refuse(
            label or "--checkpoint",
            f"{source.location} has no tokenizer, so it cannot read a prompt. Convert it again from a folder that has "
            "the tokenizer's files; if the model has several files, give its first or main one",
        )
    is_endpoint = source.kind == "endpoint"
    name = inputs.name("--name", model.name) if model.name or is_endpoint else _plain(source.name)
    if like and facts.model_type is None:
        facts = replace(
            like.facts, quantization=None, weight_bytes=None, empty_weights=(), shape=like.facts.shape.unquantized()
        )
    names = (source.name, name, facts.recorded_name, derived_from)
    family = like.family if like and like.facts.model_type == facts.model_type else facts.family(*names)
    if not (chats or family or model.reasoning_parser):
        # Plain prompts need no parser, and a base model has no template that would show one.
        model = replace(model, reasoning_parser=NO_PARSER)
    if problem := limits.temperature_problem(model.temperature, allows_greedy=allows_greedy):
        inputs.refuse("--temperature", problem)
    if problem := limits.top_p_problem(model.top_p):
        inputs.refuse("--top-p", problem)

    arguments = None
    if is_endpoint:
        _refuse_server_options(model, inputs)
    else:
        own = given_arguments(model, choose_engine(model, source, here=here), source, inputs, here=here)
        model, own = _adopt_flags(model, own, inputs)
        served = ModelToServe(own, facts, family, model.tool_parser, model.reasoning_parser, calls_tools)
        arguments = server_arguments(served, inputs, notes)
    longest = LONGEST_CONTEXT_HERE if here and not is_endpoint else LONGEST_CONTEXT
    if model.context is None and facts.context is None and needs_context:
        inputs.miss("--context (or --model-config with a copy of the checkpoint's config.json)")
    elif model.context is not None:
        _check_context(model.context, facts, arguments, inputs)
    # The model that this one is like has had its note already.
    has_release_name = like is not None or CheckpointFacts().family(*names) is not None
    return KnownModel(
        given=model,
        source=source,
        facts=facts,
        family=family,
        name=name,
        context=min(facts.context or 0, longest) if model.context is None else model.context,
        thinking=_thinking(model, facts, family, inputs, notes, has_release_name=has_release_name),
        arguments=arguments,
        here=here,
        notes=tuple(notes),
    )


def _plain(name: str) -> str:
    """A file's name may hold characters that a served name may not."""
    unfit = unfit_characters(name, "name")
    return "-".join("".join(" " if char in unfit and char != "-" else char for char in name).split()).lstrip("-")


def _locate(
    model: Model, label: str | None, inputs: Inputs, notes: list[str], *, here: bool
) -> tuple[ModelSource, CheckpointFacts]:
    """The model's place as a config takes it, and what its files say."""
    label = label or ("--endpoint" if model.endpoint else "--checkpoint (or --endpoint)")
    source = ModelSource("endpoint", model.endpoint) if model.endpoint else parse_source(model.checkpoint or "")
    if source.kind == "endpoint":
        url = inputs.url(label, source.location).removesuffix(CHAT_ROUTE)
        location = url and url + CHAT_ROUTE
    elif source.kind == "hub":
        location = inputs.name(label, source.location)
    else:
        location = inputs.path(label, source.location, here=here)
        if here and location and not os.path.exists(location):  # noqa: PTH110 - never raises
            inputs.refuse(label, f"{location} does not exist on this machine")
        elif source.kind == "folder" and os.path.isfile(location):  # noqa: PTH113 - never raises
            inputs.refuse(label, f"{location} is a file; give the checkpoint's folder, or a .gguf file")
        elif location and not here:
            notes += relative_path_notes(model.checkpoint or "")
    source = replace(source, location=location)
    try:
        return source, read_facts(source if location else None, Path(model.config_json) if model.config_json else None)
    except HubRefusalError as error:
        inputs.refuse(label, str(error))
    except HubUnreachableError as error:
        notes.append(f"{error}, so the model was not checked")
        if model.context is None:
            inputs.miss(f"--model-config or --context ({error})")
    return source, CheckpointFacts()


def relative_path_notes(checkpoint: str | Path) -> list[str]:
    """For a job on a cluster. A relative path was found on this machine, and the cluster may not have it."""
    location = parse_source(checkpoint).location
    if Path(checkpoint).is_absolute() or not location.startswith("/"):
        return []
    return [f"the cluster must see the checkpoint at {location}; if it does not, give its path there"]


def _check_context(context: int, facts: CheckpointFacts, arguments: Arguments | None, inputs: Inputs) -> None:
    is_extended = arguments is not None and arguments.value("config_override") is not None
    if context < 1:
        inputs.refuse("--context", "must be a number of tokens")
    elif not is_extended and (problem := limits.context_problem(facts, context)):
        inputs.refuse("--context", problem)


def _thinking(
    model: Model,
    facts: CheckpointFacts,
    family: Family | None,
    inputs: Inputs,
    notes: list[str],
    *,
    has_release_name: bool,
) -> Mapping[str, object]:
    if model.thinking is not None:
        inputs.text("--thinking", repr(model.thinking))
        return model.thinking
    if model.reasoning_parser == NO_PARSER or (not family and facts.template_thinks in ("never", "always")):
        return {}
    if family and family.by_template and facts.chat_template is None and not has_release_name:
        notes.append(
            f"its name and config.json do not show which {family.name} model this is, so it is taken to reason. If it "
            "comes from an Instruct or Coder release, every answer would be empty: give --reasoning-parser none"
        )
    if family is None and "enable_thinking" not in (facts.chat_template or ""):
        notes.append(
            "nelcraft does not know this model's family, so it turns thinking on with enable_thinking. Give --thinking "
            "if the model has another switch, or --reasoning-parser none if it does not reason"
        )
    return family.switch if family else ENABLE_THINKING


def choose_engine(model: Model, source: ModelSource, *, here: bool) -> Engine:
    """By default the first in the table that reads such weights; on this machine, one that is installed."""
    if model.engine:
        if engine := engine_named(model.engine):
            return engine
        advice = did_you_mean(model.engine, ENGINES) or f"; the engines are {', '.join(ENGINES)}"
        raise NelcraftError(f"there is no engine `{excerpt(model.engine, 40)}`{advice}")
    is_gguf = source.kind == "gguf" or (source.kind == "hub" and "gguf" in source.location.lower())
    fitting = [engine for engine in ENGINES.values() if (engine.weights == "gguf") == is_gguf]
    installed = [engine for engine in fitting if here and shutil.which(engine.program)]
    return (installed or fitting)[0]


def given_arguments(model: Model, engine: Engine, source: ModelSource, inputs: Inputs, *, here: bool) -> Arguments:
    if source.kind == "gguf" and engine.weights != "gguf":
        readers = " or ".join(name for name, other in ENGINES.items() if other.weights == "gguf")
        inputs.refuse("--engine", f"nelcraft serves a GGUF file with {readers}, not with {engine.title}")
    elif source.kind == "folder" and source.location and engine.weights == "gguf":
        inputs.refuse("--engine", f"{engine.title} needs a .gguf file, and {source.location} is a folder")
    try:
        own = Arguments.parse(engine, model.engine_args)
    except ValueError as error:
        inputs.refuse("--engine-args", str(error))
        return Arguments(engine)
    if own.groups:
        inputs.text("--engine-args", str(own))
    if here and (problem := flag_problem(engine, str(own), os.environ)):
        inputs.refuse("--engine-args", problem)
    return own


def _adopt_flags(model: Model, own: Arguments, inputs: Inputs) -> tuple[Model, Arguments]:
    """Move the engine flags that nelcraft has options for into those options, so that the config agrees with them."""
    adopted: dict[Role, Any] = {}
    for role, field in _FIELDS.items():
        text = own.value(role)
        value = (text or None) if role.endswith("parser") else flag_number(text)
        if value is None:
            continue
        adopted[role] = value * own.gpu_groups if role == "tensor_parallel" else value
        if getattr(model, field) not in (None, adopted[role]):
            flag, option = own.engine.flags[role][0], f"--{field.replace('_', '-')}"
            inputs.refuse(option, f"the engine's flags say {flag} {excerpt(text, 40)}; give only one of the two")
    return replace(model, **{_FIELDS[role]: value for role, value in adopted.items()}), own.without(adopted)


def _refuse_server_options(model: Model, inputs: Inputs) -> None:
    options = (model.gpus, model.tool_parser, model.engine, model.engine_args)
    if any(options) or model.instances != 1 or model.reasoning_parser not in (None, NO_PARSER):
        inputs.refuse(
            "--endpoint", "its server is already running, so leave out the options for GPUs, parsers and the engine"
        )
