"""A model server on this machine: its port, its command, and waiting until it answers."""

import os
import re
import secrets
import shlex
import shutil
import socket
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from nelcraft.catalog.engines import ENGINES, Engine, engine_of
from nelcraft.checkpoints.source import parse_source
from nelcraft.errors import NelcraftError
from nelcraft.execute import toolchain
from nelcraft.execute.container import Mount
from nelcraft.execute.isolation import QUIET_ENVIRONMENT
from nelcraft.execute.processes import Command, Process, require_linux, started
from nelcraft.progress import Progress, silent
from nelcraft.redaction import redact, remember, without_secret_variables
from nelcraft.runner.client import NoResponse, send

HOST = "127.0.0.1"
# Enough to download and load a large model.
_MINUTES_TO_START = 120
_LOG_LINES_SHOWN = 6
_LOG_TAIL_BYTES = 20_000


class ServerFailure(NelcraftError):
    """The model server did not start, or ended while it was needed."""


@dataclass(frozen=True)
class RunningServer:
    # Without /v1.
    url: str
    key: str = field(repr=False)
    process: Process
    log: Path

    def require_alive(self) -> None:
        if (status := self.process.poll()) is not None:
            raise ServerFailure(f"the model server exited with status {status}. {_end_of(self.log)}")


@contextmanager
def reserved_port() -> Iterator[int]:
    """A free port that a server can listen on, but that the system gives to no other run while the block lasts."""
    with socket.socket() as holder:
        holder.bind((HOST, 0))
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        yield holder.getsockname()[1]


def engine_for(command: str) -> Engine:
    if engine := engine_of(command):
        return engine
    raise NelcraftError(
        f"deployment.command starts none of {', '.join(engine.title for engine in ENGINES.values())}, so it cannot "
        "be served on this machine; start the server yourself and make a config with --endpoint URL"
    )


def program_folder(engine: Engine, progress: Progress = silent) -> Path:
    """Where the engine's program is. One on PATH wins, since it may be built for this machine's GPU."""
    require_linux()
    if found := shutil.which(engine.program):
        return Path(found).absolute().parent
    if engine.weights == "gguf":
        return toolchain.llama_cpp(progress)
    raise NelcraftError(
        f"`{engine.program}` is not on PATH, so {engine.title} cannot serve the model here. Activate the environment "
        "that has it, give the URL of a running server, or use a GGUF file, which needs no installed server"
    )


def server_environment(folder: Path, environment: Mapping[str, str]) -> dict[str, str]:
    """The user's own, which CUDA needs. Of the keys it gets only the one for gated models."""
    keys = {name: environment[name] for name in ["HF_TOKEN"] if name in environment}
    # The engine's folder comes first, so that `python3 -m ...` is the Python that has the engine.
    path = os.pathsep.join([str(folder), environment.get("PATH", os.defpath)])
    return without_secret_variables(environment) | keys | QUIET_ENVIRONMENT | {"PATH": path}


def on_this_machine(command: str, mounts: Sequence[Mount]) -> str:
    """A `deployment.command` with the host's paths for the container's, and listening on loopback only."""
    sources = {mount.target: shlex.quote(str(mount.source)) for mount in mounts}
    if sources:
        targets = "|".join(map(re.escape, sorted(sources, key=len, reverse=True)))
        command = re.sub(rf"(?<=[\s=])(?:{targets})(?=[/\s]|$)", lambda found: sources[found[0]], command)
    command, hosts = re.subn(r"(?<=\s)--host[=\s]+\S+", f"--host {HOST}", command)
    return command if hosts else re.sub(r"(?<=\s)--port(?=[=\s])", f"--host {HOST} --port", command)


@contextmanager
def serving(
    engine: Engine,
    command: Command,
    port: int,
    log: Path,
    *,
    watch: Callable[[], object] = lambda: None,
    locks: Sequence[int] = (),
) -> Iterator[RunningServer]:
    """Start a server and wait until it is ready. `watch` is called during the wait, and raises to give up."""
    deadline = time.monotonic() + 60 * _MINUTES_TO_START
    with _with_key(engine, command) as (command, key), started(command, log, locks=locks) as process:
        server = RunningServer(f"http://{HOST}:{port}", key, process, log)
        while not _is_ready(server.url + engine.health, key):
            server.require_alive()
            watch()
            if time.monotonic() > deadline:
                raise ServerFailure(f"the model server is not ready after {_MINUTES_TO_START} min. {_end_of(log)}")
            time.sleep(0.1)
        yield server


@contextmanager
def _with_key(engine: Engine, command: Command) -> Iterator[tuple[Command, str]]:
    """Other users of the machine can reach the port. They can also read arguments, so the key is in none."""
    key = secrets.token_hex(24)
    remember([key])
    if engine.key_variable:
        yield replace(command, environment={**command.environment, engine.key_variable: key}), key
    elif engine.key_file:
        with tempfile.NamedTemporaryFile("w", suffix=".yaml") as private:
            print(engine.key_file.format(key=key), file=private, flush=True)
            *first, last = command.arguments
            is_script = first == ["bash", "-c"]
            rest = [f"{last.rstrip()} --config {private.name}"] if is_script else [last, "--config", private.name]
            yield replace(command, arguments=[*first, *rest]), key
    else:
        yield command, key


@contextmanager
def serving_model(
    engine: Engine,
    model: str,
    log: Path,
    arguments: Sequence[str] = (),
    environment: Mapping[str, str] = os.environ,
    progress: Progress = silent,
    *,
    name: str = "model",
    watch: Callable[[], object] = lambda: None,
    locks: Sequence[int] = (),
) -> Iterator[RunningServer]:
    """Serve a folder, a Hugging Face id or a GGUF file without any config."""
    variables = server_environment(program_folder(engine, progress), environment)
    progress(f"{engine.title} is loading {model}")
    with reserved_port() as port:
        start = engine.start_command(model, name, port, from_hub=parse_source(model).kind == "hub")
        with serving(engine, Command([*start, *arguments], variables), port, log, watch=watch, locks=locks) as server:
            yield server


def _is_ready(url: str, key: str) -> bool:
    with suppress(NoResponse, TimeoutError):
        return send(url, None, key, 5).status == 200
    return False


def _end_of(log: Path) -> str:
    with log.open("rb") as file:
        file.seek(max(log.stat().st_size - _LOG_TAIL_BYTES, 0))
        lines = redact(file.read().decode(errors="replace")).strip().splitlines()[-_LOG_LINES_SHOWN:]
    return "\n  ".join([f"Its log, {log}, ends with:", *(line[:300] for line in lines)])
