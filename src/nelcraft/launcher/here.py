"""A config's job on this machine, with its model server and the real judge and keys."""

import hashlib
import json
import secrets
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from nelcraft.base.errors import NelcraftError
from nelcraft.base.locks import locked
from nelcraft.base.progress import Progress
from nelcraft.catalog.engines import served_model
from nelcraft.config.launcher import RESULTS_DIR, LauncherConfig, load_config
from nelcraft.config.variables import with_local_key
from nelcraft.launcher import local_folder, local_job, nel
from nelcraft.launcher.gdpval_tasks import TASKS_VARIABLE, read_task_file
from nelcraft.launcher.local_job import OnLoaded, Watch
from nelcraft.launcher.nel import JobDescription
from nelcraft.launcher.upload import copy_job_files
from nelcraft.machine import toolchain
from nelcraft.machine.container import BindMount, in_container, require_system_programs
from nelcraft.machine.processes import QUIET_ENVIRONMENT, Command, require_linux
from nelcraft.runner.job import REMOTE_CODE_FLAG
from nelcraft.serving import local_server

_OWN_TASKS = "/tasks/tasks.jsonl"

# Without a container, the launcher's command finds the artifacts through this link in its working folder.
_RESULTS_LINK = "results"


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
        pattern = f"*-{run_id(self.config, self.tasks)}/{self.config.jobs[0].name}.0"
        return max(_output_dir(self.config).glob(pattern), default=None)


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
        results = RESULTS_DIR if job.needs_sandbox else _RESULTS_LINK
        described = nel.describe_job(job.path, overrides, job.environment, progress, results=results, port=port)
        server = _server_command(job, described, progress) if job.config.servers else None
        variables = _variables(described.variables, job.environment)
        programs = [toolchain.job_python(progress), *([toolchain.apptainer(progress)] if job.needs_sandbox else [])]

        folder = folder or _choose_folder(job, fresh=bool(overrides), again=again, progress=progress)
        lock = stack.enter_context(local_folder.occupied(folder))
        # Another command may have finished it in the meantime.
        if local_folder.is_finished(folder):
            return folder
        attempt = stack.enter_context(local_job.attempting(folder, watch, lock, resumable=not overrides))
        if server:
            engine = local_server.engine_for(described.config["deployment"]["command"])
            progress(f"{engine.title} is loading {served_model(described.config['deployment'])}")
            serving = local_server.serving(
                engine, server, port, attempt.log("server"), watch=attempt.look, locks=[lock]
            )
            attempt.server = stack.enter_context(serving)
            on_loaded(attempt.server, attempt.look)
            if key_variable := job.config.jobs[0].endpoint.get("api_key_name").text:
                variables[str(key_variable)] = attempt.server.key
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="nelcraft-")))
        attempt.run(_job_command(job, described, folder, scratch, programs, variables), progress)
    return folder


def _choose_folder(job: LocalJob, *, fresh: bool, again: bool, progress: Progress) -> Path:
    parent, name = _output_dir(job.config), job.config.jobs[0].name
    parent.mkdir(parents=True, exist_ok=True)
    with locked(parent / ".new-job.lock", "another launch into the same folder", progress):
        earlier = None if fresh else job.folder()
        if earlier and not (again and local_folder.is_finished(earlier)):
            progress(f"resuming {earlier}")
            return earlier
        run = secrets.token_hex(8) if fresh else run_id(job.config, job.tasks)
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
    mounts = [*described.mounts, local_job.results_mount(folder)]
    for mount in mounts:
        if mount.writable:
            mount.source.mkdir(parents=True, exist_ok=True)
    variables = {**QUIET_ENVIRONMENT, **local_job.inherited_variables(job.environment), **variables}
    if not job.needs_sandbox:
        return _without_container(described, folder, scratch, programs[0], variables)
    mounts += [BindMount(file, str(file)) for file in job.input_files]
    if job.tasks:
        (scratch / "tasks.jsonl").write_text("".join(json.dumps(row) + "\n" for row in job.tasks))
        mounts.append(BindMount(scratch / "tasks.jsonl", _OWN_TASKS))
        variables[TASKS_VARIABLE] = _OWN_TASKS
    command = in_container(["bash", "-c", described.command], scratch, mounts, programs, variables, network=True)
    return replace(command, scratch=scratch)


def _server_command(job: LocalJob, described: JobDescription, progress: Progress) -> Command:
    deployment = described.config["deployment"]
    programs = local_server.program_folder(local_server.engine_for(deployment["command"]), progress)
    mounts = [BindMount(Path(mount.host).absolute(), mount.container) for mount in job.config.servers[0].mounts]
    variables = with_host_paths(_variables(described.server_variables, job.environment), mounts)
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

    return nel.variable_values(declared, from_host)


def run_id(config: LauncherConfig, gdpval_tasks: Sequence[object] = ()) -> str:
    """Changes with anything that would change the job's rows: a setting, a task file or the model's files."""
    parts = [config.root.plain(), list(gdpval_tasks), *_task_files(config), *_model_files(config)]
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


def _output_dir(config: LauncherConfig) -> Path:
    return Path(str(config.root.get("execution", "output_dir").text)).absolute()


def _task_files(config: LauncherConfig) -> Iterator[str]:
    names = [entry.get("tasks_file").text for entry in config.root.get("gym", "benchmarks").items]
    folders = [mount.host for mount in config.jobs[0].mounts if mount.container == "/tasks"]
    for path in (Path(folder, name) for folder in folders for name in names if name):
        if path.is_file():
            with path.open("rb") as file:
                yield hashlib.file_digest(file, "sha256").hexdigest()


def _model_files(config: LauncherConfig) -> Iterator[tuple[str, int, int]]:
    """Weights are too large to hash at each launch, so their sizes and times stand for them."""
    deployment = config.root.get("deployment")
    if folder := deployment.get("checkpoint_path").plain():
        name = deployment.get("model_file").plain()
        for path in [Path(folder, name)] if name else sorted(Path(folder).glob("*")):
            if path.is_file():
                yield path.name, path.stat().st_size, path.stat().st_mtime_ns


def _without_container(
    job: JobDescription, folder: Path, scratch: Path, python: Path, variables: Mapping[str, str]
) -> Command:
    """The job as an ordinary process with a home folder of its own. Describe it with `results=_RESULTS_LINK`."""
    (scratch / _RESULTS_LINK).symlink_to(folder / "artifacts")
    # A file, because the command holds the whole config twice and could exceed the limit for one argument.
    (scratch / "job.sh").write_text(job.command + "\n", encoding="utf-8")
    own = with_host_paths(variables, [*job.mounts, local_job.results_mount(folder)])
    return Command(["bash", "job.sh"], local_job.private_environment(scratch, python) | own, scratch)


def with_host_paths(values: Mapping[str, str], mounts: Sequence[BindMount]) -> dict[str, str]:
    """Without a container nothing is mounted, so a variable that names a path in a mount gets the path on the host."""

    def on_host(value: str) -> str:
        for mount in sorted(mounts, key=lambda mount: len(mount.target), reverse=True):
            if PurePosixPath(value).is_relative_to(mount.target):
                return str(mount.source / PurePosixPath(value).relative_to(mount.target))
        return value

    return {name: on_host(value) for name, value in values.items()}
