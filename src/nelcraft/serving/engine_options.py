"""Choosing a model's engine, and reconciling the engine flags that the user gave with the options of `new`."""

import os
import shutil
from dataclasses import replace
from typing import Any

from nelcraft.base.errors import NelcraftError
from nelcraft.base.wording import excerpt
from nelcraft.catalog.engines import ENGINES, Engine, Role, engine_named, flag_number
from nelcraft.checkpoints.model_files import ModelSource
from nelcraft.config.inputs import Inputs
from nelcraft.config.spelling import did_you_mean
from nelcraft.serving.local_server import flag_problem
from nelcraft.serving.model import Model
from nelcraft.serving.server_args import NO_PARSER, Arguments

# Engine flags that mean the same as one of the model's own fields.
_FIELDS: dict[Role, str] = {
    "context": "context",
    "tensor_parallel": "gpus",
    "tool_parser": "tool_parser",
    "reasoning_parser": "reasoning_parser",
}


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


def adopt_flags(model: Model, own: Arguments, inputs: Inputs) -> tuple[Model, Arguments]:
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


def refuse_server_options(model: Model, inputs: Inputs) -> None:
    options = (model.gpus, model.tool_parser, model.engine, model.engine_args)
    if any(options) or model.instances != 1 or model.reasoning_parser not in (None, NO_PARSER):
        inputs.refuse(
            "--endpoint", "its server is already running, so leave out the options for GPUs, parsers and the engine"
        )
