"""Reaching a model: at its endpoint, or through a server that is started for the time it is needed."""

import re
import shlex
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from pathlib import Path

from nelcraft.base.errors import NelcraftError
from nelcraft.base.progress import Progress
from nelcraft.catalog.engines import Engine
from nelcraft.checkpoints.model_files import ModelSource, source_here
from nelcraft.config.inputs import Inputs
from nelcraft.drift.connection import connect
from nelcraft.launcher.preflight.variables import is_sendable
from nelcraft.launcher.writing.deployment import ServerSummary, plan_server
from nelcraft.launcher.writing.site import Site
from nelcraft.runner.routes import Route
from nelcraft.serving.completion import complete
from nelcraft.serving.engine_options import choose_engine, given_arguments
from nelcraft.serving.local_server import ServerFailure, program_folder, serving_model
from nelcraft.serving.model import Model
from nelcraft.serving.server_args import NO_PARSER

_KEY = "POLICY_API_KEY"
# More than a passage needs. A model's own context could take most of the memory.
_CONTEXT_TOKENS = 512
_API_PATH = re.compile(r"(/v1)?(/chat)?(/completions)?/*$")


def source_of(model: Model, progress: Progress) -> ModelSource:
    """Refuses a model that this machine cannot find or serve. Call it for all models before the first is loaded."""
    source = source_here(model.endpoint or model.checkpoint or "")
    if source.kind != "endpoint":
        program_folder(_server_for(model, source)[0], progress)
    return source


def reached(model: Model, environment: Mapping[str, str], progress: Progress) -> AbstractContextManager[Route]:
    source = source_of(model, progress)
    if source.kind == "endpoint":
        return _at_endpoint(source.location, model.name, environment.get(_KEY, ""))
    return _served_here(model, source, environment, progress)


@contextmanager
def _at_endpoint(url: str, name: str | None, key: str) -> Iterator[Route]:
    if key and not is_sendable(key):
        raise NelcraftError(f"{_KEY} holds a space, a line break or another character that no key has; correct it")
    yield connect(_API_PATH.sub("", url, count=1), key, name)


@contextmanager
def _served_here(
    model: Model, source: ModelSource, environment: Mapping[str, str], progress: Progress
) -> Iterator[Route]:
    engine, planned = _server_for(model, source)
    flags, gpus = shlex.split(planned.arguments), planned.tensor_parallel
    with (
        _log_file() as log,
        serving_model(engine, source.location, log, flags, environment, progress, gpus=gpus) as server,
    ):
        yield connect(server.url, server.key, None)


@contextmanager
def _log_file() -> Iterator[Path]:
    """It is kept if the server fails, since the message points at it."""
    folder, keep = Path(tempfile.mkdtemp(prefix="nelcraft-drift-")), False
    try:
        yield folder / "server.log"
    except ServerFailure:
        keep = True
        raise
    finally:
        if not keep:
            shutil.rmtree(folder)


def _server_for(model: Model, source: ModelSource) -> tuple[Engine, ServerSummary]:
    """As a study would serve it, except that the context is short and no reply is parsed."""
    engine, inputs = choose_engine(model, source, here=True), Inputs()
    own = given_arguments(model, engine, source, inputs, here=False)
    model = replace(
        model,
        name="model",
        instances=1,
        context=_CONTEXT_TOKENS if own.value("context") is None else None,
        tool_parser=NO_PARSER if own.value("tool_parser") is None else None,
        reasoning_parser=NO_PARSER if own.value("reasoning_parser") is None else None,
    )
    known = complete(model, inputs, calls_tools=False, here=True, needs_context=False, label=source.location)
    server = plan_server(known, Site({}), inputs, concurrency=1)
    inputs.settle("nothing was measured", has_site=False)
    return engine, server
