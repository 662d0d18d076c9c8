"""A config's job on this machine, with its model server and the real judge and keys."""

import json
import secrets
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from nelcraft.base.errors import NelcraftError
from nelcraft.base.locks import locked
from nelcraft.base.progress import Progress
from nelcraft.catalog.engines import served_model
from nelcraft.config.launcher import RESULTS_DIR, LauncherConfig, load_config
from nelcraft.launcher import local_folder, local_job, nel
from nelcraft.launcher.nel import JobDescription
from nelcraft.launcher.task_file import read_task_file
from nelcraft.launcher.upload import copy_job_files
from nelcraft.machine import toolchain
from nelcraft.machine.container import Mount, in_container, require_system_programs
from nelcraft.machine.isolation import QUIET_ENVIRONMENT
from nelcraft.machine.processes import Command, require_linux
from nelcraft.machine.variables import with_local_key
from nelcraft.model.manifest import EXIT_STATUS
from nelcraft.runner.job import REMOTE_CODE_FLAG
from nelcraft.serving import local_server

# Called a few times a second with the job's folder, from the server's start to the job's end. True stops the job.
Watch = Callable[[Path], bool]
# Called before the job gets its server. The second argument raises when the job should not go on.
OnLoaded = Callable[[local_server.RunningServer, Callable[[], None]], None]

_OWN_TASKS = "/tasks/tasks.jsonl"
# How this machine reaches package indexes and endpoints; a cluster's image would hold the same.
_INHERITED_PREFIXES = ("UV_", "SSL_CERT_", "REQUESTS_CA_", "HF_HUB_", "HF_ENDPOINT", "APPTAINER_")
_INHERITED_SUFFIX = "_proxy"
_FAILED, _STOPPED = 1, 143


class _Stop(Exception):
    """The job is to be stopped before its end."""


@dataclass(frozen=True)
class LocalJob:
    path: Path
    config: LauncherConfig
    environment: Mapping[str, str]
    # GDPVal's `--tasks`: their rows, and the files that they refer to.
    tasks: Sequence[object] = ()
    input_files: Sequence[Path] = ()

    @classmethod
    def of(cls, path: Path, environment: Mapping[str, str], tasks: Path | None = None) -> "LocalJob":
        """Refuses a config that cannot run on this machine."""
        config = load_config(path, environment)
        environment = with_local_key(environment, config)
        gdpval = config.root.get("gdpval")
        if not config.self_installing_kind:
            raise NelcraftError(
                f"{path} cannot run on this machine, because it expects to find its programs in a container image. "
                "Write a config that installs them itself, with `nelcraft new gym --here` or `new gdpval --here`"
            )
        if len(config.jobs) > 1 or any(server.name != "deployment" for server in config.servers):
            raise NelcraftError(f"{path} has several jobs or servers, but --here runs one of each; split the config")
        if tasks is None:
            return cls(path, config, environment)
        if not gdpval.present:
            raise NelcraftError("`launch --tasks` is for GDPVal; for other tasks, use `nelcraft new gym --tasks FILE`")
        return cls(path, config, environment, *read_task_file(tasks, gdpval.get("mode").value == "rubric"))

    @property
    def needs_sandbox(self) -> bool:
        return self.config.root.get("gdpval").present

    def require_programs(self, progress: Progress) -> None:
        """Fail now if this machine lacks a program that the job or its server needs."""
        require_linux()
        for server in self.config.servers:
            local_server.program_folder(local_server.engine_for(str(server.node.get("command").text)), progress)
        if self.needs_sandbox:
            require_system_programs()

    def folder(self) -> Path | None:
        """Where it ran last, finished or not. A changed setting, task file or model file makes it a new job."""
        pattern = f"*-{local_folder.run_id(self.config, self.tasks)}/{self.config.jobs[0].name}.0"
        return max(local_folder.output_dir(self.config).glob(pattern), default=None)


def run_here(
    job: LocalJob,
    progress: Progress,
    *,
    overrides: Sequence[str] = (),
    again: bool = False,
    watch: Watch = lambda folder: False,
    folder: Path | None = None,
    on_loaded: OnLoaded = lambda server, look: None,
) -> Path:
    """Run the job, or resume it if it is unfinished, and return its folder. A finished job runs only with `again`.

    With `overrides`, as for a canary, it always runs in a new folder. `folder` is where it has run before, if
    the caller knows. Raises ServerFailure and AlreadyRunning.
    """
    if not (overrides or again or folder) and (earlier := job.folder()) and local_folder.is_finished(earlier):
        return earlier
    job.require_programs(progress)
    copy_job_files(job.path, job.config, None, progress)
    with ExitStack() as stack:
        port = stack.enter_context(local_server.reserved_port())
        results = RESULTS_DIR if job.needs_sandbox else local_job.RESULTS_LINK
        described = nel.describe_job(job.path, overrides, job.environment, progress, results=results, port=port)
        server = _server_command(job, described, progress) if job.config.servers else None
        variables = _variables(described.variables, job.environment)
        programs = [toolchain.job_python(progress), *([toolchain.apptainer(progress)] if job.needs_sandbox else [])]

        folder = folder or _choose_folder(job, fresh=bool(overrides), again=again, progress=progress)
        locks = [stack.enter_context(local_folder.occupied(folder))]
        # Another command may have finished it in the meantime.
        if local_folder.is_finished(folder):
            return folder
        attempt, look = local_job.next_attempt(folder), Lookout(folder, watch)
        stack.enter_context(recording_an_early_end(folder, resumable=not overrides))
        if server:
            engine = local_server.engine_for(described.config["deployment"]["command"])
            progress(f"{engine.title} is loading {served_model(described.config['deployment'])}")
            log = folder / "logs" / f"server-{attempt}.log"
            look.server = stack.enter_context(local_server.serving(engine, server, port, log, watch=look, locks=locks))
            on_loaded(look.server, look)
            if key_variable := job.config.jobs[0].endpoint.get("api_key_name").text:
                variables[str(key_variable)] = look.server.key
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="nelcraft-")))
        command = _job_command(job, described, folder, scratch, programs, variables)
        local_job.run_job(folder, command, progress, look, attempt=attempt, locks=locks)
    return folder


@dataclass
class Lookout:
    """Raises when the job should not go on."""

    folder: Path
    watch: Watch
    server: local_server.RunningServer | None = None

    def __call__(self) -> None:
        if self.server:
            self.server.require_alive()
        if local_folder.stop_requested(self.folder) or self.watch(self.folder):
            raise _Stop


@contextmanager
def recording_an_early_end(folder: Path, *, resumable: bool) -> Iterator[None]:
    """So that `check` can tell a stopped job from a failed or a running one."""
    status = folder / EXIT_STATUS
    status.unlink(missing_ok=True)
    try:
        yield
    except local_server.ServerFailure:
        status.write_text(f"{_FAILED}\n")
        raise
    except BaseException as reason:
        if not status.exists():
            status.write_text(f"{_STOPPED}\n")
        if isinstance(reason, KeyboardInterrupt) and resumable:
            reason.add_note(f"stopped; the same command resumes {folder}")
        if not isinstance(reason, _Stop):
            raise


def _choose_folder(job: LocalJob, *, fresh: bool, again: bool, progress: Progress) -> Path:
    parent, name = local_folder.output_dir(job.config), job.config.jobs[0].name
    parent.mkdir(parents=True, exist_ok=True)
    with locked(parent / ".new-job.lock", "another launch into the same folder", progress):
        earlier = None if fresh else job.folder()
        if earlier and not (again and local_folder.is_finished(earlier)):
            progress(f"resuming {earlier}")
            return earlier
        run = secrets.token_hex(8) if fresh else local_folder.run_id(job.config, job.tasks)
        folder = local_folder.new_job_folder(parent, run, name)
    progress(f"job folder: {folder}")
    return folder


def _job_command(
    job: LocalJob,
    described: JobDescription,
    folder: Path,
    scratch: Path,
    programs: Sequence[Path],
    variables: Mapping[str, str],
) -> Command:
    mounts = [*local_job.configured_mounts(described), local_job.results_mount(folder)]
    for mount in mounts:
        if mount.writable:
            mount.source.mkdir(parents=True, exist_ok=True)
    variables = {**QUIET_ENVIRONMENT, **inherited_variables(job.environment), **variables}
    if not job.needs_sandbox:
        return local_job.without_container(described, folder, scratch, programs[0], variables)
    mounts += [Mount(file, str(file)) for file in job.input_files]
    if job.tasks:
        (scratch / "tasks.jsonl").write_text("".join(json.dumps(row) + "\n" for row in job.tasks))
        mounts.append(Mount(scratch / "tasks.jsonl", _OWN_TASKS))
        variables[local_job.TASKS_VARIABLE] = _OWN_TASKS
    command = in_container(["bash", "-c", described.command], scratch, mounts, programs, variables, network=True)
    return replace(command, scratch=scratch)


def _server_command(job: LocalJob, described: JobDescription, progress: Progress) -> Command:
    deployment = described.config["deployment"]
    programs = local_server.program_folder(local_server.engine_for(deployment["command"]), progress)
    mounts = [Mount(Path(mount.host).absolute(), mount.container) for mount in job.config.servers[0].mounts]
    variables = local_job.with_host_paths(_variables(described.server_variables, job.environment), mounts)
    script = "\n".join([deployment.get("pre_cmd") or "", deployment["command"]])
    # The launcher's own commands have this flag. It stays only if the user has written it.
    if not REMOTE_CODE_FLAG.search(f"{job.path.read_text()} {deployment.get('extra_args')}"):
        script = REMOTE_CODE_FLAG.sub("", script)
    environment = local_server.server_environment(programs, job.environment) | variables
    return Command(["bash", "-c", local_server.on_this_machine(script, mounts)], environment)


def _variables(declared: Mapping[str, str], environment: Mapping[str, str]) -> dict[str, str]:
    def from_host(name: str) -> str:
        if name not in environment:
            raise NelcraftError(f"{name} is not set; put it in .env or export it")
        return environment[name]

    return local_job.variable_values(declared, from_host)


def inherited_variables(environment: Mapping[str, str]) -> dict[str, str]:
    inherited = {
        name: value
        for name, value in environment.items()
        if name.startswith(_INHERITED_PREFIXES) or name.lower().endswith(_INHERITED_SUFFIX)
    }
    # A proxy cannot reach the servers on this machine.
    direct = [inherited.get("no_proxy") or inherited.get("NO_PROXY"), local_server.HOST, "localhost"]
    return inherited | dict.fromkeys(("no_proxy", "NO_PROXY"), ",".join(filter(None, direct)))
