"""Reaching a model: at its endpoint, or through a server that is started for the time it is needed."""

import re
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from nelcraft.assemble.engine_options import choose_engine
from nelcraft.assemble.model import Model
from nelcraft.catalog.engines import Engine
from nelcraft.checkpoints.source import ModelSource, parse_source
from nelcraft.drift.connection import Connection, Unanswered
from nelcraft.drift.routes import TOP_TOKENS, Route, route_to
from nelcraft.errors import NelcraftError
from nelcraft.execute.local_server import ServerFailure, program_folder, serving_model
from nelcraft.execute.preflight.variables import is_sendable
from nelcraft.progress import Progress

_KEY = "POLICY_API_KEY"
_SECONDS_TO_EXIT = 5
# More than a passage needs. A model's own context could take most of the memory.
_CONTEXT_TOKENS = 512
_API_PATH = re.compile(r"(/v1)?(/chat)?(/completions)?/*$")


def source_of(model: Model, progress: Progress) -> ModelSource:
    """Refuses a model that this machine cannot find or serve. Call it for all models before the first is loaded."""
    source = parse_source(model.endpoint or model.checkpoint or "")
    if source.kind in ("folder", "gguf") and not (source.location and Path(source.location).exists()):
        raise NelcraftError(
            f"{source.location or 'an empty name'} does not exist on this machine; give a checkpoint folder, "
            "a GGUF file, a Hugging Face id or the URL of a running server"
        )
    if source.kind == "folder" and not Path(source.location).is_dir():
        raise NelcraftError(f"{source.location} is neither a checkpoint folder nor a .gguf file")
    if source.kind != "endpoint":
        engine = choose_engine(model, source, here=True)
        _arguments(model, engine)
        program_folder(engine, progress)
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
    yield route_to(Connection(_API_PATH.sub("", url, count=1), key), name)


@contextmanager
def _served_here(
    model: Model, source: ModelSource, environment: Mapping[str, str], progress: Progress
) -> Iterator[Route]:
    engine = choose_engine(model, source, here=True)
    with (
        _log_file() as log,
        serving_model(engine, source.location, log, _arguments(model, engine), environment, progress) as server,
    ):
        try:
            yield route_to(Connection(server.url, server.key), None)
        except Unanswered:
            with suppress(subprocess.TimeoutExpired):
                server.process.wait(_SECONDS_TO_EXIT)
            server.require_alive()
            raise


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


def _arguments(model: Model, engine: Engine) -> list[str]:
    """The user's own flags come last, so that they win."""
    arguments = [engine.flags["context"][0], str(_CONTEXT_TOKENS)]
    if model.gpus and engine.splits_tensors:
        arguments += [engine.flags["tensor_parallel"][0], str(model.gpus)]
    if engine.accepts("--max-logprobs"):
        arguments += ["--max-logprobs", str(TOP_TOKENS)]
    try:
        return arguments + shlex.split(model.engine_args)
    except ValueError as error:
        raise NelcraftError(f"--engine-args: {str(error).lower()}; write the flags as you would in a shell") from None
