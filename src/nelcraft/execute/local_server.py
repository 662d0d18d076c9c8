"""A model server on this machine: its port, its command, and waiting until it answers."""

import os
import re
import shlex
import shutil
import socket
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import httpx

from nelcraft.catalog.engines import ENGINES, Engine, engine_of
from nelcraft.errors import NelcraftError
from nelcraft.execute import toolchain
from nelcraft.execute.container import Mount
from nelcraft.execute.isolation import QUIET_ENVIRONMENT
from nelcraft.execute.processes import Command, Process, require_linux, started
from nelcraft.progress import Progress, silent
from nelcraft.redaction import redact, without_secret_variables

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
    with started(command, log, locks=locks) as process:
        server = RunningServer(f"http://{HOST}:{port}", process, log)
        with httpx.Client(trust_env=False, timeout=5) as client:
            while not _is_ready(client, server.url + engine.health):
                server.require_alive()
                watch()
                if time.monotonic() > deadline:
                    raise ServerFailure(f"the model server is not ready after {_MINUTES_TO_START} min. {_end_of(log)}")
                time.sleep(0.2)
        yield server


@contextmanager
def serving_model(
    engine: Engine,
    model: str,
    log: Path,
    arguments: Sequence[str] = (),
    environment: Mapping[str, str] = os.environ,
    progress: Progress = silent,
) -> Iterator[RunningServer]:
    """Serve a folder, a Hugging Face id or a GGUF file without any config."""
    variables = server_environment(program_folder(engine, progress), environment)
    with reserved_port() as port:
        command = Command([*engine.start_command(model, "model", port), *arguments], variables)
        with serving(engine, command, port, log) as server:
            yield server


def _is_ready(client: httpx.Client, url: str) -> bool:
    with suppress(httpx.TransportError):
        return client.get(url).is_success
    return False


def _end_of(log: Path) -> str:
    with log.open("rb") as file:
        file.seek(max(log.stat().st_size - _LOG_TAIL_BYTES, 0))
        lines = redact(file.read().decode(errors="replace")).strip().splitlines()[-_LOG_LINES_SHOWN:]
    return "\n  ".join([f"Its log, {log}, ends with:", *(line[:300] for line in lines)])
