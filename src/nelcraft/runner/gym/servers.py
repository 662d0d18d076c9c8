"""Starts a benchmark's Gym servers as forks of this process, which has imported Gym already."""
# `gym eval run` starts a Ray cluster and a new interpreter for each server, which takes several times as long.

import functools
import gc
import importlib
import multiprocessing
import os
import runpy
import shlex
import socket
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from importlib.metadata import PackageNotFoundError, version
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

import nemo_gym.base_responses_api_agent
import nemo_gym.responses_converter  # noqa: F401 - imported once, for all the forks
import psutil
import yaml
from nemo_gym import base_responses_api_model, openai_utils, rollout_correlation, server_utils
from nemo_gym.cli.setup_command import get_venv_path, setup_env_command
from packaging.requirements import InvalidRequirement, Requirement

from nelcraft.runner.gym import roles
from nelcraft.runner.gym.wiring import find
from nelcraft.runner.job import JobError, Json

_START_SECONDS = 1800
ROLLOUT_HEADER = "X-Rollout"


@contextmanager
def forked(name: str, function: Callable[..., None], *arguments: object) -> Iterator[BaseProcess]:
    process = multiprocessing.get_context("fork").Process(target=function, args=arguments, name=name)
    process.start()
    try:
        yield process
    finally:
        with suppress(psutil.NoSuchProcess):
            for child in psutil.Process(process.pid).children(recursive=True) if process.is_alive() else []:
                with suppress(psutil.NoSuchProcess):
                    child.kill()
        process.kill()
        process.join()


@contextmanager
def running(config: Json, logs: Path) -> Iterator[list[BaseProcess]]:
    logs.mkdir(exist_ok=True)
    # Frozen objects stay shared with the forks, and no collection scans them.
    gc.freeze()
    servers = roles.servers(config)
    relays = [servers.pop(name)[2] for name, (_, program, _) in list(servers.items()) if program == "legacy_agent"]
    with ExitStack() as stack:
        for _, _, settings in servers.values():
            # Bound but not listening: the server can take this port, and no other job can be given it.
            reserved = stack.enter_context(socket.socket())
            reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            reserved.bind(("127.0.0.1", 0))
            settings["host"], settings["port"] = reserved.getsockname()
        # A relay would only pass each request on to its agent, so the agent answers at its address.
        for relay in relays:
            relay |= {key: servers[relay["agent_server"]["name"]][2][key] for key in ("host", "port")}
        processes = [stack.enter_context(forked(name, _serve, name, config, logs)) for name in servers]
        deadline = time.monotonic() + _START_SECONDS
        for name, (_, _, settings) in servers.items():
            while not answers(settings["host"], settings["port"]):
                require_alive(processes, logs)
                if time.monotonic() > deadline:
                    raise JobError(f"the server {name} did not start in time; see {logs / name}.log")
                time.sleep(0.05)
        yield processes


def answers(host: str, port: int) -> bool:
    with suppress(OSError), socket.create_connection((host, port), timeout=10):
        return True
    return False


def require_alive(processes: list[BaseProcess], logs: Path) -> None:
    for process in processes:
        if not process.is_alive():
            tail = (logs / f"{process.name}.log").read_text(errors="replace").splitlines()[-20:]
            raise JobError("\n".join([f"Process `{process.name}` finished unexpectedly! Its log ends:", *tail]))


def _serve(name: str, config: Json, logs: Path) -> None:
    log = os.open(logs / f"{name}.log", os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
    os.dup2(log, 1)
    os.dup2(log, 2)
    kind, program, settings = roles.servers(config)[name]
    entrypoint = find(f"{kind}/{program}/{settings['entrypoint']}")
    folder = find(f"{kind}/{program}")
    if entrypoint is None or folder is None:
        sys.exit(f"Gym has no server {kind}/{program}")
    os.chdir(folder)
    # With this switch, an agent names the rollout in the path of each request that it makes.
    os.environ["NEMO_GYM_CONFIG_DICT"] = yaml.safe_dump(config | {"observability_enabled": kind == roles.AGENTS})
    if kind == roles.MODELS:
        _pass_on_the_rollouts_name()
    os.environ |= {"NEMO_GYM_CONFIG_PATH": name, "PYTHONPATH": f"{folder}:{os.environ['PYTHONPATH']}"}
    if kind == roles.MODELS or _has_its_packages(folder):
        sys.path.insert(0, str(folder))
        server_utils._get_ray = _ray_without_dashboard
        runpy.run_path(str(entrypoint), run_name="__main__")
    else:
        start = shlex.join([str(get_venv_path(folder, config) / "bin" / "python"), str(entrypoint)])
        os.execvp("bash", ["bash", "-c", f"{setup_env_command(folder, config, name)} && exec {start}"])


def _pass_on_the_rollouts_name() -> None:
    """The runner needs it for the seed and the stored reply, but Gym's model server would drop it."""
    request = openai_utils.request

    async def named(headers: Json, **options: Any) -> Any:
        return await request(
            headers=headers | {ROLLOUT_HEADER: rollout_correlation.current_rollout_id() or ""}, **options
        )

    def install(app: Any, *_: object, **__: object) -> None:
        app.add_middleware(rollout_correlation.RolloutContextMiddleware)

    openai_utils.request, base_responses_api_model.install_model_call_capture = named, install


def _ray_without_dashboard() -> Any:
    """A server that needs Ray starts it by itself. The dashboard would cost a dozen more processes."""
    ray: Any = importlib.import_module("ray")
    ray.init = functools.partial(ray.init, include_dashboard=False)
    return ray


def _has_its_packages(folder: Path) -> bool:
    """If not, Gym installs them into an environment of the server's own."""
    try:
        lines = [line.partition(" #")[0].strip() for line in (folder / "requirements.txt").read_text().splitlines()]
        # `datasets` is only for preparing data.
        wanted = [Requirement(line) for line in lines if line and not line.startswith(("#", "-e nemo-gym", "datasets"))]
        return all(not needed.url and version(needed.name) in needed.specifier for needed in wanted)
    except (FileNotFoundError, InvalidRequirement, PackageNotFoundError):
        return False
