"""A model server on this machine: its flags, its command, waiting until it answers, and why it ended."""

import functools
import os
import re
import secrets
import shlex
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from nelcraft.base.errors import NelcraftError
from nelcraft.base.files import write_atomically
from nelcraft.base.locations import cache_dir
from nelcraft.base.progress import Progress, silent
from nelcraft.base.redaction import redact, remember, without_secret_variables
from nelcraft.catalog.engines import ENGINES, Engine, engine_of
from nelcraft.checkpoints.model_files import parse_source
from nelcraft.config.spelling import did_you_mean
from nelcraft.machine import toolchain
from nelcraft.machine.container import BindMount
from nelcraft.machine.processes import QUIET_ENVIRONMENT, Command, Process, require_linux, started
from nelcraft.runner.client import NoResponse, send
from nelcraft.runner.job import digest

HOST = "127.0.0.1"
# Enough to download and load a large model.
_MINUTES_TO_START = 120
_SECONDS_FOR_HELP, _SECONDS_TO_EXIT = 180, 20
_LOG_LINES_SHOWN = 6
_LOG_TAIL_BYTES = 2_000_000
_KILLED = 137
_FLAG = re.compile(r"(?<![\w-])--[A-Za-z][\w-]*")
# What vLLM puts before each line: a colour, the process, the level, the time and the place in its source.
_LOG_PREFIX = re.compile(r"\x1b\[[\d;]*m|\(\w+ pid=\d+\) ?|ERROR [\d: -]+\[\S+\] ?")
# An exception, a refusal of the arguments, or llama.cpp's kind of error.
_ERROR = re.compile(r"[\w.]*(?:Error|Exception)(?:: |$)|(?:[\w .-]+: )?error(?:: | while | loading )")


class ServerFailure(NelcraftError):
    """The model server did not start, or ended while it was needed."""


@dataclass(frozen=True)
class RunningServer:
    engine: Engine
    # Without /v1.
    url: str
    key: str = field(repr=False)
    process: Process
    log: Path

    def require_alive(self) -> None:
        if (status := self.process.poll()) is not None:
            if status == _KILLED:
                raise ServerFailure(f"the model server was killed, perhaps for lack of memory. Its log is {self.log}")
            # vLLM exits with 0 when its engine has died.
            how = f" with status {status}" * bool(status)
            raise ServerFailure(f"the model server exited{how}. {_cause(self.engine, self.log)}")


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


def flag_problem(engine: Engine, arguments: str, environment: Mapping[str, str]) -> str | None:
    """Names a flag that the installed version lacks. None also if it is not on PATH or does not list its flags."""
    # Asking takes vLLM many seconds, and every version has the usual flags.
    usual = {*engine.args.split(), engine.tool_args, *(spellings[0] for spellings in engine.flags.values())}
    given = [flag for flag in re.findall(rf"(?<!\S){_FLAG.pattern}", arguments) if flag not in usual]
    if not (given and engine.help and (found := shutil.which(engine.program, path=environment.get("PATH")))):
        return None
    program = Path(found).absolute()
    saved = cache_dir() / "engine-flags" / digest(str(program), program.stat().st_mtime_ns)
    # A wrapper stays the same when its engine is upgraded, so a saved list never refuses a flag.
    if saved.exists() and all(engine.accepts(flag, frozenset(saved.read_text().split())) for flag in given):
        return None
    variables = server_environment(program.parent, environment)
    known = _listed_flags(engine.help, frozenset(variables.items()), saved)
    if engine.flags["context"][0].replace("_", "-") not in known:
        return None
    with suppress(OSError, NelcraftError):
        write_atomically(saved, "\n".join(sorted(known)))
    unknown = next((flag for flag in given if not engine.accepts(flag, known)), None)
    return unknown and f"the installed {engine.title} ({program}) has no flag `{unknown}`{did_you_mean(unknown, known)}"


@functools.cache
def _listed_flags(command: str, variables: frozenset[tuple[str, str]], _version: Path) -> frozenset[str]:
    with tempfile.NamedTemporaryFile() as output:
        with started(Command(shlex.split(command), dict(variables)), Path(output.name)) as process:
            if not _ends_within(process, _SECONDS_FOR_HELP) or process.returncode:
                return frozenset()
        return frozenset(_FLAG.findall(output.read().decode(errors="replace").replace("_", "-")))


def on_this_machine(command: str, mounts: Sequence[BindMount]) -> str:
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
    command = _for_its_build(engine, command)
    with _with_key(engine, command) as (command, key), started(command, log, locks=locks) as process:
        server = RunningServer(engine, f"http://{HOST}:{port}", key, process, log)
        while not _is_ready(server.url + engine.health, key):
            server.require_alive()
            watch()
            if time.monotonic() > deadline:
                raise ServerFailure(
                    f"the model server is not ready after {_MINUTES_TO_START} min. {_cause(engine, log)}"
                )
            time.sleep(0.1)
        try:
            yield server
        except NelcraftError as error:
            # A dying server first fails its requests, and only then exits.
            if not isinstance(error, ServerFailure) and not _is_ready(server.url + engine.health, key):
                _ends_within(process, _SECONDS_TO_EXIT)
                server.require_alive()
            raise


def _ends_within(process: Process, seconds: float) -> bool:
    with suppress(subprocess.TimeoutExpired):
        process.wait(seconds)
    return process.returncode is not None


def _for_its_build(engine: Engine, command: Command) -> Command:
    """Adds what a build for CPUs needs, unless the user has set that switch either way."""
    found = engine.cpu_build and shutil.which(engine.program, path=command.environment.get("PATH"))
    is_set = engine.cpu_args.removeprefix("--no-enable") in " ".join(command.arguments).replace("_", "-")
    if found and not is_set and any(Path(found).resolve().parent.parent.glob(engine.cpu_build)):
        return _with_arguments(command, engine.cpu_args.split())
    return command


def _with_arguments(command: Command, words: Sequence[str]) -> Command:
    *first, last = command.arguments
    rest = [f"{last.rstrip()} {shlex.join(words)}"] if first == ["bash", "-c"] else [last, *words]
    return replace(command, arguments=[*first, *rest])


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
            yield _with_arguments(command, ["--config", private.name]), key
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
    gpus: int = 1,
    watch: Callable[[], object] = lambda: None,
    locks: Sequence[int] = (),
) -> Iterator[RunningServer]:
    """Serve a folder, a Hugging Face id or a GGUF file without any config."""
    variables = server_environment(program_folder(engine, progress), environment)
    progress(f"{engine.title} is loading {model}")
    with reserved_port() as port:
        start = engine.start_command(model, name, port, from_hub=parse_source(model).kind == "hub")
        start += [engine.flags["tensor_parallel"][0], str(gpus)] if gpus > 1 else []
        with serving(engine, Command([*start, *arguments], variables), port, log, watch=watch, locks=locks) as server:
            yield server


def _is_ready(url: str, key: str) -> bool:
    with suppress(NoResponse, TimeoutError):
        return send(url, None, key, 5).status == 200
    return False


def _cause(engine: Engine, log: Path) -> str:
    """The error that ended the server. Hundreds of lines about its consequences may follow it in the log."""
    with log.open("rb") as file:
        file.seek(max(log.stat().st_size - _LOG_TAIL_BYTES, 0))
        lines = _LOG_PREFIX.sub("", file.read().decode(errors="replace")).strip().splitlines()
    errors = [number for number, line in enumerate(lines) if _ERROR.match(line)]
    fatal = next((n for n, line in enumerate(lines) if engine.fatal and re.search(engine.fatal, line)), None)
    # An error before that line may be that of one request only.
    after = errors[-1:] if fatal is None else [number for number in errors if number > fatal]
    if not after:
        return _quoted(f"Its log, {log}, ends with:", lines[-_LOG_LINES_SHOWN:])
    # pydantic gives its reason on the next line.
    shown = lines[after[0] : after[0] + (2 if " validation error" in lines[after[0]] else 1)]
    text = _quoted(f"The cause in its log, {log}:", shown)
    needs_code = "remote_code" in engine.flags and "trust_remote_code=True" in " ".join(lines[after[0] :][:4])
    return f"{text}\n{engine.remote_code_advice}" if needs_code else text


def _quoted(heading: str, lines: Sequence[str]) -> str:
    return "\n  ".join([heading, *(line.strip()[:400] for line in redact("\n".join(lines)).splitlines())])
