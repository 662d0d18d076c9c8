"""The model under test: as the user described it, and with nothing left open."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from nelcraft.catalog.engines import Engine
from nelcraft.catalog.families import Family
from nelcraft.checkpoints.model_files import ModelSource, parse_source
from nelcraft.checkpoints.serving_facts import CheckpointFacts
from nelcraft.serving.server_args import Arguments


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
